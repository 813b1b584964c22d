//! The trait that every format is used through, and its one implementation for JSON envelopes.

use std::marker::PhantomData;
use std::sync::Arc;

use binspool_types::change::{Changes, Content, Ordinal, StatementKinds};
use binspool_types::error::ChangeError;
use binspool_types::print::Output;
use binspool_types::row::RowsHead;
use binspool_types::value::Result;
use binspool_types::value::source::RowSource;

use crate::connect::{ColumnDefaults, PreambleCache, Preambles, RecordSchemas};
use crate::context::ChangeContext;
use crate::envelope::{Envelope, RowAction, RowChange, label};
use crate::fit::require_fit;
use crate::json;
use crate::options::EncoderOptions;
use crate::record::{Destination, RecordWriter};
use crate::row::JsonRow;
use crate::template::TABLE_FIELD;
use crate::visit::{RowVisitor, visit_rows};

/// Turns typed changes into records. It must get a transaction's changes in order, and all the
/// encoders of one reader must have the same options.
pub trait Encoder {
    /// The statements that get a record. The reader must leave out the others, so that it can tell
    /// which change is a transaction's last.
    fn statements(&self) -> StatementKinds;

    /// Whether a run of rows comes out the same without the runs before it.
    fn is_stateless(&self) -> bool;

    /// Says which schemas the next changes have. Avro needs that; a JSON encoder that is never told works them out.
    fn set_preambles(&mut self, preambles: Arc<Preambles>);

    fn encode(
        &mut self,
        changes: &mut Changes,
        to: Destination,
    ) -> std::result::Result<(), ChangeError>;

    /// Forgets the last `encode`, whose records were dropped, so that its changes can come again.
    fn take_back(&mut self) {}

    /// Notes changes that an earlier process wrote, in the transaction that this one resumes.
    fn skip(&mut self, changes: &Changes);

    /// The marker that takes back all of `txn`, for eager delivery in the `json` format.
    fn encode_undo(&mut self, txn: u64, to: Destination) -> std::result::Result<(), ChangeError>;
}

pub struct EnvelopeEncoder<E> {
    /// An encoder's state lasts for one transaction.
    envelope: E,
    /// The state before the last `encode`.
    earlier: E,
    context: ChangeContext,
    starts: Vec<usize>,
    /// The record that is on its way to a [`Destination::Records`].
    record: Output<'static>,
    /// `None` if the records have no schemas, or the caller gives them.
    preambles: Option<PreambleCache>,
}

impl<E: Envelope> EnvelopeEncoder<E> {
    pub fn new(options: EncoderOptions) -> Self {
        Self {
            envelope: E::default(),
            earlier: E::default(),
            preambles: options.schemas.then(PreambleCache::default),
            context: ChangeContext::new(options, E::ESCAPE),
            starts: Vec::new(),
            record: Output::growing(),
        }
    }

    #[inline]
    fn enter_transaction(&mut self, changes: &Changes) {
        if self.context.transaction != *changes.transaction {
            self.context.begin(changes.transaction);
            self.envelope = E::default();
        }
    }

    #[inline]
    fn enter_changes(&mut self, changes: &Changes) {
        self.enter_transaction(changes);
        if let Some(cache) = &mut self.preambles {
            self.context.preambles = preambles_of(&changes.content, cache, &self.context.options);
        }
    }
}

fn preambles_of(
    content: &Content,
    cache: &mut PreambleCache,
    options: &EncoderOptions,
) -> Arc<Preambles> {
    let layout = match content {
        Content::Rows(rows) => &rows.table.layout,
        Content::Statement(statement) => {
            let schemas = RecordSchemas::of_statement(statement.kind, options);
            return Arc::new(Preambles::of_json(&schemas));
        }
    };
    cache.get(layout).unwrap_or_else(|| {
        let schemas = RecordSchemas::of_rows(layout, &ColumnDefaults::new(), options);
        cache.insert(layout, Preambles::of_json(&schemas))
    })
}

impl<E: Envelope> Encoder for EnvelopeEncoder<E> {
    fn statements(&self) -> StatementKinds {
        E::statements(&self.context.options)
    }

    fn is_stateless(&self) -> bool {
        E::IS_STATELESS
    }

    fn set_preambles(&mut self, preambles: Arc<Preambles>) {
        (self.context.preambles, self.preambles) = (preambles, None);
    }

    fn encode(
        &mut self,
        changes: &mut Changes,
        to: Destination,
    ) -> std::result::Result<(), ChangeError> {
        self.enter_changes(changes);
        self.envelope.save_to(&mut self.earlier);
        let (envelope, context, ordinal) = (&mut self.envelope, &self.context, changes.ordinal);
        with_writer(to, &mut self.record, &context.options, |records| {
            match &mut changes.content {
                Content::Statement(statement) => {
                    E::statement(context, statement, ordinal, records)?
                }
                Content::Rows(rows) => {
                    let (db, head) = (&rows.table.layout.name.db, rows.head);
                    if rows.skipped > 0 {
                        envelope.skip_rows(db);
                    }
                    envelope.before_rows(context, db, head, records)?;
                    let visitor = &mut RowRecords {
                        envelope: PhantomData::<E>,
                        context,
                        head,
                        ordinal,
                        records,
                    };
                    visit_rows::<E>(rows, &context.options, &mut self.starts, visitor)?;
                }
            }
            if ordinal.last {
                envelope.after_transaction(context, records)?;
            }
            Ok(())
        })
    }

    fn take_back(&mut self) {
        self.earlier.save_to(&mut self.envelope);
    }

    fn skip(&mut self, changes: &Changes) {
        self.enter_transaction(changes);
        if let Content::Rows(rows) = &changes.content {
            self.envelope.skip_rows(&rows.table.shown().name.db);
        }
    }

    fn encode_undo(&mut self, txn: u64, to: Destination) -> std::result::Result<(), ChangeError> {
        with_writer(to, &mut self.record, &self.context.options, |records| {
            json::undo(&self.context, txn, records)
        })
    }
}

#[inline]
fn with_writer(
    to: Destination,
    record: &mut Output<'static>,
    options: &EncoderOptions,
    write: impl FnOnce(&mut RecordWriter) -> Result,
) -> std::result::Result<(), ChangeError> {
    match to {
        Destination::Lines(out) => {
            write(&mut RecordWriter::lines(out, options.keyed)).inspect_err(|_| out.abandon_line())
        }
        Destination::Records(each) => write(&mut RecordWriter::records(record, each)),
    }
    .map_err(ChangeError::from)
}

/// Writes the records of a run of rows: one for each row, and in a keyed stream a tombstone after a delete.
struct RowRecords<'a, 'b, 'writer, E> {
    envelope: PhantomData<E>,
    context: &'a ChangeContext,
    head: &'a RowsHead<'a>,
    ordinal: Ordinal,
    records: &'a mut RecordWriter<'b, 'writer>,
}

impl<E: Envelope> RowRecords<'_, '_, '_, E> {
    fn start_keyed(&mut self, row: &mut JsonRow<impl RowSource>, action: RowAction) -> Result {
        row.require_key(action.latest())?;
        self.records.start(&row.table.topic);
        if !row.columns.key.is_empty() {
            Preambles::enclose(
                &self.context.preambles.key,
                self.records.out,
                |out| -> Result {
                    E::open_key(row, action.latest(), out)?;
                    if let Some(id) = &row.table.id {
                        out.byte(b',');
                        label(TABLE_FIELD, out);
                        out.text(id);
                    }
                    out.byte(b'}');
                    Ok(())
                },
            )?;
        }
        self.records.end_key();
        Ok(())
    }
}

impl<E: Envelope> RowVisitor for RowRecords<'_, '_, '_, E> {
    fn splits_key_changes(&self) -> bool {
        E::SPLITS_KEY_CHANGES || self.records.is_keyed()
    }

    fn visit(
        &mut self,
        row: &mut JsonRow<impl RowSource>,
        action: RowAction,
        is_final: bool,
    ) -> Result {
        let (head, number, is_keyed) = (self.head, row.row.number, self.records.is_keyed());
        let change = RowChange {
            context: self.context,
            head,
            action,
            row: head.first_row.wrapping_add(number),
            ordinal: Ordinal {
                index: self.ordinal.index.wrapping_add(number),
                last: self.ordinal.last && is_final && number + 1 == head.count,
            },
        };
        let ChangeContext {
            options, preambles, ..
        } = self.context;
        if options.schemas || options.is_flat {
            require_fit(row, action, options)?;
        }
        if !action.is_tombstone_alone(options) {
            if is_keyed {
                self.start_keyed(row, action)?;
            }
            Preambles::enclose(&preambles.value, self.records.out, |out| {
                E::row(&change, row, out)
            })?;
            self.records.end()?;
        }
        if is_keyed && action == RowAction::Delete && options.has_tombstones {
            self.start_keyed(row, action)?;
            self.records.end()?;
        }
        Ok(())
    }
}
