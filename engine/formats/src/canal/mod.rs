//! Canal's flat messages, with one row in each.

use binspool_types::change::{Ordinal, Statement, StatementKind, StatementKinds};
use binspool_types::charset::Charset;
use binspool_types::print::Output;
use binspool_types::row::{ColumnLayout, Presence, TableLayout};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Cell, Result, ValueType};

use crate::context::ChangeContext;
use crate::envelope::{Envelope, RowAction, RowChange, first_table, label};
use crate::jdbc;
use crate::options::EncoderOptions;
use crate::plan::Field;
use crate::record::RecordWriter;
use crate::row::JsonRow;
use crate::value::{MemberStyle, Style};

#[derive(Default)]
pub struct Canal;

impl Envelope for Canal {
    fn statements(_: &EncoderOptions) -> StatementKinds {
        StatementKinds::FROM_SOURCE
    }

    /// Every value is a string.
    fn style(_: &ColumnLayout, value_type: ValueType, _: &EncoderOptions) -> Style {
        use ValueType::{Bit, Decimal, Double, Enum, Float, Int, Set, UInt, Vector, Year};
        Style {
            is_quoted: matches!(
                value_type,
                Int | UInt | Year | Bit | Float | Double | Decimal { .. } | Enum | Set | Vector
            ),
            year_digits: 4,
            bytes_as: Some(Charset::Binary),
            members: MemberStyle::Number,
            ..Style::BASE
        }
    }

    fn columns_heading(layout: &TableLayout, out: &mut Output) {
        out.fixed(b",\"isDdl\":false,\"mysqlType\":{");
        let shown = layout
            .columns
            .iter()
            .filter(|column| column.presence == Presence::Shown);
        for (nth, column) in shown.enumerate() {
            out.prefix(b",", usize::from(nth > 0));
            label(&column.name, out);
            out.text(&column.declared);
        }
        out.byte(b'}');
    }

    #[inline]
    fn row(change: &RowChange, row: &mut JsonRow<impl RowSource>, out: &mut Output) -> Result {
        let (table, plan, side) = (row.layout(), row.columns, change.action.latest());
        out.fixed(b"{\"data\":[");
        row.image(Some(side), out)?;
        out.byte(b']');
        origin(change.context, &table.name.db, change.head.timestamp, out);
        out.snippet(&plan.heading);
        out.fixed(b",\"old\":");
        if change.action != RowAction::Update {
            out.null();
        } else if row.old_values(b"[{", out)? {
            out.fixed(b"}]");
        } else {
            out.fixed(b"[{}]");
        }
        out.fixed(b",\"pkNames\":");
        key_names(table, &plan.key, out);
        out.fixed(b",\"sql\":\"\",\"sqlType\":{");
        for (nth, column) in plan.fields.iter().enumerate() {
            let layout = &table.columns[column.index];
            let top_bit = match row.cell(side, column) {
                Cell::Value(span) if layout.unsigned => row.row.source.signed(span)? < 0,
                _ => false,
            };
            out.prefix(b",", usize::from(nth > 0));
            out.snippet(&column.label);
            out.signed(jdbc::canal_type(layout, top_bit).into());
        }
        out.byte(b'}');
        let kind = match change.action {
            RowAction::Create(_) | RowAction::Read => "INSERT",
            RowAction::Update => "UPDATE",
            RowAction::Delete => "DELETE",
        };
        closing(&table.name.table, change.head.timestamp, kind, out);
        Ok(())
    }

    fn statement(
        context: &ChangeContext,
        statement: &Statement,
        _: Ordinal,
        records: &mut RecordWriter,
    ) -> Result {
        let kind = match statement.kind {
            StatementKind::CreateDatabase
            | StatementKind::AlterDatabase
            | StatementKind::DropDatabase => "QUERY",
            StatementKind::CreateTable => "CREATE",
            StatementKind::AlterTable => "ALTER",
            StatementKind::RenameTable => "RENAME",
            StatementKind::DropTable => "ERASE",
            StatementKind::CreateIndex => "CINDEX",
            StatementKind::DropIndex => "DINDEX",
            StatementKind::Truncate => "TRUNCATE",
            StatementKind::CopyBegin
            | StatementKind::CopyEnd
            | StatementKind::SnapshotBegin
            | StatementKind::SnapshotEnd
            | StatementKind::RowRepair => return Ok(()),
        };
        context.notice(records, |out| {
            out.fixed(b"{\"data\":null");
            origin(context, &statement.db, statement.timestamp, out);
            out.fixed(b",\"isDdl\":true,\"mysqlType\":null,\"old\":null,\"pkNames\":null,\"sql\":");
            out.text(&statement.sql);
            out.fixed(b",\"sqlType\":null");
            closing(
                first_table(statement).unwrap_or(""),
                statement.timestamp,
                kind,
                out,
            );
        })
    }
}

fn key_names(layout: &TableLayout, key: &[Field], out: &mut Output) {
    for (nth, column) in key.iter().enumerate() {
        out.byte(if nth == 0 { b'[' } else { b',' });
        out.text(&layout.columns[column.index].name);
    }
    out.bytes(if key.is_empty() { b"null" } else { b"]" });
}

fn origin(context: &ChangeContext, db: &str, timestamp: u32, out: &mut Output) {
    out.fixed(b",\"database\":");
    out.text(db);
    out.fixed(b",\"es\":");
    out.millis(timestamp);
    out.fixed(b",\"gtid\":");
    out.bytes(if context.gtid.is_empty() {
        b"\"\""
    } else {
        &context.gtid
    });
    out.fixed(b",\"id\":");
    out.unsigned(context.transaction.txn);
}

fn closing(table: &str, timestamp: u32, kind: &str, out: &mut Output) {
    out.fixed(b",\"table\":");
    out.text(table);
    out.fixed(b",\"ts\":");
    out.millis(timestamp);
    out.fixed(b",\"type\":");
    out.text(kind);
    out.byte(b'}');
}
