//! The records of Debezium's MySQL connector, in JSON.

use binspool_types::change::{Ordinal, Statement, StatementKind, StatementKinds};
use binspool_types::print::{DocumentStyle, Escape, Output};
use binspool_types::row::{ColumnLayout, Special, TableName};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Result, ValueType};

use crate::connect::{DELETED_FIELD, is_boolean, is_wide_integer};
use crate::context::ChangeContext;
use crate::envelope::{Envelope, RowAction, RowChange, first_table, label};
use crate::options::{DecimalMode, EncoderOptions};
use crate::record::RecordWriter;
use crate::row::JsonRow;
use crate::value::{BitStyle, GeometryStyle, Style, TemporalStyle};

/// The release that the format follows.
pub const VERSION: &str = "3.6.3.Final";

#[derive(Default)]
pub struct Debezium;

impl Envelope for Debezium {
    const ESCAPE: Escape = Escape {
        surrogates: true,
        ..Escape::MINIMAL
    };
    const SPLITS_KEY_CHANGES: bool = true;

    /// This format's consumers expect rows alone, so statements need a topic of their own.
    fn statements(options: &EncoderOptions) -> StatementKinds {
        if options.keyed {
            StatementKinds::FROM_SOURCE
        } else {
            StatementKinds::NONE
        }
    }

    fn style(column: &ColumnLayout, value_type: ValueType, options: &EncoderOptions) -> Style {
        let is = |special| column.special == Some(special);
        let is_unscaled = options.decimal == DecimalMode::Precise;
        Style {
            escape: Self::ESCAPE,
            is_quoted: matches!(value_type, ValueType::Decimal { .. }) && !is_unscaled,
            is_boolean: is_boolean(column),
            is_wide_integer: is_wide_integer(column, options),
            bits: BitStyle::Base64,
            widens_float: is(Special::ScaledFloat),
            is_unscaled,
            temporal: TemporalStyle::Epoch {
                nullable: column.nullable,
            },
            document: DocumentStyle {
                is_quoted: true,
                is_as_server: false,
            },
            geometry: GeometryStyle::Wkb {
                with_coordinates: is(Special::Point),
            },
            ..Style::BASE
        }
    }

    fn table_heading(name: &TableName, out: &mut Output) {
        out.text(&name.table);
    }

    #[inline]
    fn row(change: &RowChange, row: &mut JsonRow<impl RowSource>, out: &mut Output) -> Result {
        if change.context.options.is_flat {
            return flat_row(change, row, out);
        }
        out.byte(b'{');
        row.before_and_after(change.action.before(), change.action.after(), out)?;
        out.byte(b',');
        let origin = SourceObject {
            snapshot: change.action == RowAction::Read,
            timestamp: Seconds::new(change.head.timestamp),
            position: change.head.position,
            row: change.row,
            db: |out: &mut Output| out.snippet(&row.table.db),
            table: |out: &mut Output| out.snippet(&row.table.heading),
        };
        origin.write(change.context, out);
        closing(change.action.letter(), origin.timestamp, out);
        Ok(())
    }

    fn statement(
        context: &ChangeContext,
        statement: &Statement,
        _: Ordinal,
        records: &mut RecordWriter,
    ) -> Result {
        let origin = SourceObject {
            snapshot: false,
            timestamp: Seconds::new(statement.timestamp),
            position: statement.position,
            row: 0,
            db: |out: &mut Output| out.text(&statement.db),
            table: |out: &mut Output| out.text_or_null(first_table(statement)),
        };
        if statement.kind == StatementKind::Truncate {
            return context.notice(records, |out| {
                out.fixed(b"{\"before\":null,\"after\":null,");
                origin.write(context, out);
                closing(b't', origin.timestamp, out);
            });
        }
        let key = |out: &mut Output| {
            out.fixed(b"{\"databaseName\":");
            out.text(&statement.db);
            out.byte(b'}');
        };
        context.keyed_notice(records, key, |out| {
            out.byte(b'{');
            origin.write(context, out);
            out.fixed(b",\"ts_ms\":");
            out.millis(statement.timestamp);
            out.fixed(b",\"databaseName\":");
            out.text(&statement.db);
            out.fixed(b",\"schemaName\":null,\"ddl\":");
            out.string(&statement.sql, Self::ESCAPE);
            out.fixed(b",\"tableChanges\":[]}");
        })
    }
}

/// What Debezium's `ExtractNewRecordState` leaves of a record.
#[inline(never)]
fn flat_row(change: &RowChange, row: &mut JsonRow<impl RowSource>, out: &mut Output) -> Result {
    let fields = &row.columns.fields;
    out.byte(b'{');
    row.fields(fields, change.action.latest(), false, out)?;
    if change.context.options.marks_deletes() {
        out.prefix(b",", usize::from(!fields.is_empty()));
        label(DELETED_FIELD, out);
        out.quoted(b'"', |out| out.boolean(change.action == RowAction::Delete));
    }
    out.byte(b'}');
    Ok(())
}

/// The `source` object.
struct SourceObject<Db, Table> {
    snapshot: bool,
    timestamp: Seconds,
    position: u64,
    row: u64,
    db: Db,
    table: Table,
}

/// A record has its time six times over, so the digits are worked out once.
#[derive(Clone, Copy)]
struct Seconds {
    /// Followed by zeros.
    digits: [u8; 24],
    count: usize,
}

impl Seconds {
    fn new(seconds: u32) -> Self {
        let (mut digits, mut buffer) = ([b'0'; 24], itoa::Buffer::new());
        let text = buffer.format(seconds).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        Self {
            digits,
            count: text.len(),
        }
    }

    #[inline(always)]
    fn write(&self, zeros: usize, out: &mut Output) {
        let is_zero = self.digits[0] == b'0';
        out.prefix(&self.digits, if is_zero { 1 } else { self.count + zeros });
    }
}

impl<Db: Fn(&mut Output), Table: Fn(&mut Output)> SourceObject<Db, Table> {
    fn write(&self, context: &ChangeContext, out: &mut Output) {
        out.fixed(b"\"source\":{\"version\":\"3.6.3.Final\",\"connector\":\"mysql\",\"name\":");
        out.snippet(&context.name);
        out.fixed(b",\"ts_ms\":");
        self.timestamp.write(3, out);
        out.fixed(b",\"snapshot\":\"");
        out.boolean(self.snapshot);
        out.fixed(b"\",\"db\":");
        (self.db)(out);
        out.fixed(b",\"sequence\":null");
        finer_times(self.timestamp, out);
        out.fixed(b",\"table\":");
        (self.table)(out);
        out.byte(b',');
        out.bytes(&context.origin);
        out.unsigned(self.position);
        out.fixed(b",\"row\":");
        out.unsigned(self.row);
        out.fixed(b",\"thread\":null,\"query\":null}");
    }
}

fn closing(op: u8, timestamp: Seconds, out: &mut Output) {
    out.fixed(b",\"transaction\":null,\"op\":\"");
    out.byte(op);
    out.fixed(b"\",\"ts_ms\":");
    timestamp.write(3, out);
    finer_times(timestamp, out);
    out.byte(b'}');
}

fn finer_times(seconds: Seconds, out: &mut Output) {
    out.fixed(b",\"ts_us\":");
    seconds.write(6, out);
    out.fixed(b",\"ts_ns\":");
    seconds.write(9, out);
}
