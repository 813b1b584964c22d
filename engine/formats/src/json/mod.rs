//! binspool's own format.

mod cascades;

use binspool_types::change::{Ordinal, Statement, StatementKind, StatementKinds};
use binspool_types::print::{Notation, Output};
use binspool_types::row::{ColumnLayout, TableName};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Result, ValueType};

use crate::context::ChangeContext;
use crate::envelope::{Envelope, RowChange, first_table};
use crate::options::EncoderOptions;
use crate::record::RecordWriter;
use crate::row::JsonRow;
use crate::value::{GeometryStyle, Style, TemporalStyle};

#[derive(Default)]
pub struct Json;

impl Envelope for Json {
    fn statements(_: &EncoderOptions) -> StatementKinds {
        StatementKinds::ALL
    }

    fn style(_: &ColumnLayout, value_type: ValueType, _: &EncoderOptions) -> Style {
        Style {
            is_quoted: matches!(value_type, ValueType::Decimal { .. }),
            notation: Notation::Shortest,
            temporal: TemporalStyle::Iso,
            geometry: GeometryStyle::Wkb {
                with_coordinates: false,
            },
            ..Style::BASE
        }
    }

    fn table_heading(name: &TableName, out: &mut Output) {
        heading(&name.db, Some(&name.table), out);
    }

    #[inline]
    fn row(change: &RowChange, row: &mut JsonRow<impl RowSource>, out: &mut Output) -> Result {
        out.fixed(b"{\"op\":\"");
        out.byte(change.action.letter());
        out.fixed(b"\",");
        row.before_and_after(change.action.before(), change.action.after(), out)?;
        // Where a change of key is two records, the delete has the field.
        if let Some(cascades) = &row.layout().cascades
            && change.action.before().is_some()
        {
            cascades::write(cascades, change.head, row, out)?;
        }
        out.snippet(&row.table.heading);
        closing(
            change.context,
            change.head.position,
            change.head.timestamp,
            change.ordinal,
            out,
        );
        Ok(())
    }

    fn statement(
        context: &ChangeContext,
        statement: &Statement,
        ordinal: Ordinal,
        records: &mut RecordWriter,
    ) -> Result {
        context.notice(records, |out| {
            out.fixed(b"{\"op\":");
            let op = match statement.kind {
                StatementKind::Truncate => "t",
                StatementKind::CopyBegin => "copy_begin",
                StatementKind::CopyEnd => "copy_end",
                _ => "ddl",
            };
            out.text(op);
            out.fixed(b",\"before\":null,\"after\":null");
            if op == "ddl" {
                out.fixed(b",\"sql\":");
                out.text(&statement.sql);
            }
            heading(&statement.db, first_table(statement), out);
            closing(
                context,
                statement.position,
                statement.timestamp,
                ordinal,
                out,
            );
        })
    }
}

/// The marker names no position in the source, since a restart forgets that.
pub fn undo(context: &ChangeContext, txn: u64, records: &mut RecordWriter) -> Result {
    context.notice(records, |out| {
        out.bytes(br#"{"op":"undo","before":null,"after":null,"source":{"db":null,"table":null,"#);
        out.bytes(br#""server_id":null,"gtid":null,"file":null,"pos":null,"ts_ms":null},"txn":"#);
        out.unsigned(txn);
        out.bytes(br#","index":0,"last":false}"#);
    })
}

fn heading(db: &str, table: Option<&str>, out: &mut Output) {
    out.fixed(b",\"source\":{\"db\":");
    out.text(db);
    out.fixed(b",\"table\":");
    out.text_or_null(table);
    out.byte(b',');
}

fn closing(
    context: &ChangeContext,
    position: u64,
    timestamp: u32,
    ordinal: Ordinal,
    out: &mut Output,
) {
    out.bytes(&context.origin);
    out.unsigned(position);
    out.fixed(b",\"ts_ms\":");
    out.millis(timestamp);
    out.fixed(b"},\"txn\":");
    out.unsigned(context.transaction.txn);
    out.fixed(b",\"index\":");
    out.unsigned(ordinal.index);
    out.fixed(b",\"last\":");
    out.boolean(ordinal.last);
    out.byte(b'}');
}
