//! Debezium's records in Avro's binary encoding, as Confluent's converter writes them.

mod binary;
mod reader;
mod schema;
mod value;

use std::sync::Arc;

use binspool_types::change::{
    Changes, Content, Statement, StatementKind, StatementKinds, Transaction,
};
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::RowsHead;
use binspool_types::value::source::RowSource;
use binspool_types::value::{Result, Side};

use self::binary::Writer;
pub use self::reader::AvroReader;
pub use self::schema::{AvroSchema, avro_field_name};
use crate::connect::Preambles;
use crate::debezium::{Debezium, VERSION};
use crate::encoder::Encoder;
use crate::envelope::{RowAction, first_table};
use crate::fit::require_fit;
use crate::options::EncoderOptions;
use crate::plan::Field;
use crate::record::{Destination, EachRecord, Record};
use crate::row::JsonRow;
use crate::template::topic_name;
use crate::visit::{RowVisitor, visit_rows};

/// Confluent's framing: a zero, and the schema's id in the registry.
pub fn avro_preamble(schema_id: u32) -> Vec<u8> {
    [&[0], &schema_id.to_be_bytes()[..]].concat()
}

/// The schema's id, and what follows it.
pub fn split_avro_preamble(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (id, rest) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), rest))
}

pub struct AvroEncoder {
    options: EncoderOptions,
    preambles: Arc<Preambles>,
    starts: Vec<usize>,
    key: Writer,
    value: Writer,
}

impl AvroEncoder {
    pub fn new(options: EncoderOptions) -> Self {
        Self {
            options,
            preambles: Arc::default(),
            starts: Vec::new(),
            key: Writer::default(),
            value: Writer::default(),
        }
    }

    fn statement(
        &mut self,
        transaction: &Transaction,
        statement: &Statement,
        each: &mut EachRecord,
    ) -> std::result::Result<(), Error> {
        let source = Source {
            name: &self.options.name,
            transaction,
            gtid: transaction.gtid.as_ref().map(ToString::to_string),
            timestamp: statement.timestamp,
            position: statement.position,
            db: &statement.db,
            table: first_table(statement),
        };
        let (key, value) = (&mut self.key, &mut self.value);
        let is_truncate = statement.kind == StatementKind::Truncate;
        value.start(&self.preambles.value);
        if is_truncate {
            value.null();
            value.null();
            source.write(false, 0, value);
            source.close_envelope(b't', value);
        } else {
            key.start(&self.preambles.key);
            key.text(&statement.db);
            source.write(false, 0, value);
            value.long(source.time(1000));
            value.optional_text(Some(&statement.db));
            value.null();
            value.optional_text(Some(&statement.sql));
            // No `tableChanges`.
            value.long(0);
        }
        each(Record {
            topic: &topic_name(&self.options.name),
            key: (!is_truncate).then(|| key.written()),
            value: Some(value.written()),
        })
    }
}

impl Encoder for AvroEncoder {
    fn statements(&self) -> StatementKinds {
        StatementKinds::FROM_SOURCE
    }

    fn is_stateless(&self) -> bool {
        true
    }

    fn set_preambles(&mut self, preambles: Arc<Preambles>) {
        self.preambles = preambles;
    }

    fn encode(
        &mut self,
        changes: &mut Changes,
        to: Destination,
    ) -> std::result::Result<(), ChangeError> {
        let (Destination::Records(each), false) = (to, self.preambles.value.is_empty()) else {
            return Err(EncoderOptions::avro_needs_kafka().into());
        };
        let transaction = changes.transaction;
        let rows = match &mut changes.content {
            Content::Statement(statement) => {
                return Ok(self.statement(transaction, statement, each)?);
            }
            Content::Rows(rows) => rows,
        };
        let (name, head) = (&rows.table.layout.name, rows.head);
        let visitor = &mut AvroRecords {
            source: Source {
                name: &self.options.name,
                transaction,
                gtid: transaction.gtid.as_ref().map(ToString::to_string),
                timestamp: head.timestamp,
                position: head.position,
                db: &name.db,
                table: Some(&name.table),
            },
            topic: self.options.topic.topic(&self.options.name, name),
            head,
            options: &self.options,
            preambles: &self.preambles,
            key: &mut self.key,
            value: &mut self.value,
            each,
        };
        visit_rows::<Debezium>(rows, &self.options, &mut self.starts, visitor)?;
        self.value.start(&[]);
        Ok(())
    }

    fn skip(&mut self, _: &Changes) {}

    fn encode_undo(&mut self, _: u64, _: Destination) -> std::result::Result<(), ChangeError> {
        let cause = "the sink is owed an undo marker, which the avro format lacks";
        Err(Error::needs_person(cause, "Let it catch up in the json format first").into())
    }
}

/// What the `source` of each record of an event has in common.
struct Source<'a> {
    name: &'a str,
    transaction: &'a Transaction,
    gtid: Option<String>,
    timestamp: u32,
    position: u64,
    db: &'a str,
    table: Option<&'a str>,
}

impl Source<'_> {
    fn time(&self, per_second: i64) -> i64 {
        i64::from(self.timestamp) * per_second
    }

    fn write(&self, is_snapshot: bool, row: u64, out: &mut Writer) {
        out.text(VERSION);
        out.text("mysql");
        out.text(self.name);
        out.long(self.time(1000));
        // This field has a default, so its type comes before null in its union.
        out.long(0);
        out.text(if is_snapshot { "true" } else { "false" });
        out.text(self.db);
        out.null();
        self.finer_times(out);
        out.optional_text(self.table);
        out.long(self.transaction.server_id.into());
        out.optional_text(self.gtid.as_deref());
        out.text(&self.transaction.file);
        out.long(self.position.cast_signed());
        out.long(i32::try_from(row).unwrap_or(i32::MAX).into());
        // No `thread` and no `query`.
        out.null();
        out.null();
    }

    fn finer_times(&self, out: &mut Writer) {
        for per_second in [1_000_000, 1_000_000_000] {
            out.present();
            out.long(self.time(per_second));
        }
    }

    fn close_envelope(&self, op: u8, out: &mut Writer) {
        // No `transaction`.
        out.null();
        out.bytes(&[op]);
        out.present();
        out.long(self.time(1000));
        self.finer_times(out);
    }
}

struct AvroRecords<'a, 'b> {
    source: Source<'a>,
    topic: String,
    head: &'a RowsHead<'a>,
    options: &'a EncoderOptions,
    preambles: &'a Preambles,
    key: &'a mut Writer,
    value: &'a mut Writer,
    each: &'a mut EachRecord<'b>,
}

impl AvroRecords<'_, '_> {
    fn write_value(&mut self, row: &mut JsonRow<impl RowSource>, action: RowAction) -> Result {
        let (fields, out) = (&*row.columns.fields, &mut *self.value);
        out.start(&self.preambles.value);
        if self.options.is_flat {
            write_fields(row, fields, action.latest(), self.options, out)?;
            if self.options.marks_deletes() {
                let is_deleted = action == RowAction::Delete;
                out.optional_text(Some(if is_deleted { "true" } else { "false" }));
            }
            return Ok(());
        }
        for side in [action.before(), action.after()] {
            let Some(side) = side else {
                out.null();
                continue;
            };
            out.present();
            write_fields(row, fields, side, self.options, out)?;
        }
        let number = self.head.first_row.wrapping_add(row.row.number);
        self.source.write(action == RowAction::Read, number, out);
        self.source.close_envelope(action.letter(), out);
        Ok(())
    }

    fn send(&mut self, has_key: bool, has_value: bool) -> Result {
        Ok((self.each)(Record {
            topic: &self.topic,
            key: has_key.then(|| self.key.written()),
            value: has_value.then(|| self.value.written()),
        })?)
    }
}

impl RowVisitor for AvroRecords<'_, '_> {
    fn splits_key_changes(&self) -> bool {
        true
    }

    fn visit(&mut self, row: &mut JsonRow<impl RowSource>, action: RowAction, _: bool) -> Result {
        require_fit(row, action, self.options)?;
        let key = &*row.columns.key;
        self.key.start(&self.preambles.key);
        write_fields(row, key, action.latest(), self.options, self.key)?;
        if let Some(id) = &row.table.id {
            self.key.text(id);
        }
        if !action.is_tombstone_alone(self.options) {
            self.write_value(row, action)?;
            self.send(!key.is_empty(), true)?;
        }
        if action == RowAction::Delete && self.options.has_tombstones {
            self.send(!key.is_empty(), false)?;
        }
        Ok(())
    }
}

fn write_fields(
    row: &mut JsonRow<impl RowSource>,
    fields: &[Field],
    side: Side,
    options: &EncoderOptions,
    out: &mut Writer,
) -> Result {
    let columns = &row.layout().columns;
    fields.iter().try_for_each(|field| {
        let value = row.row.value(side, field.index)?;
        value::write(&mut row.row, &columns[field.index], value, options, out)
    })
}
