//! Canal's flat messages, with one row in each.

use binspool_types::change::{Statement, StatementKind};
use binspool_types::row::{Presence, TableLayout};
use binspool_types::value::Result;
use binspool_types::value::cells::Cell;
use binspool_types::value::source::Source;

use super::{Action, Change, first_table, jdbc};
use crate::context::Context;
use crate::output::Output;
use crate::plan::{Column, label};
use crate::row::Row;

pub fn heading(layout: &TableLayout, out: &mut Output) {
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

pub fn change(change: &Change, row: &mut Row<impl Source>, out: &mut Output) -> Result {
    let (plan, side) = (row.plan, change.action.latest());
    out.fixed(b"{\"data\":[");
    row.image(Some(side), out)?;
    out.byte(b']');
    origin(
        change.context,
        &plan.layout.name.db,
        change.head.timestamp,
        out,
    );
    out.snippet(&plan.heading);
    out.fixed(b",\"old\":");
    if change.action != Action::Update {
        out.null();
    } else if row.old_values(b"[{", out)? {
        out.fixed(b"}]");
    } else {
        out.fixed(b"[{}]");
    }
    out.fixed(b",\"pkNames\":");
    key_names(&plan.layout, &plan.key, out);
    out.fixed(b",\"sql\":\"\",\"sqlType\":{");
    for (nth, column) in plan.columns.iter().enumerate() {
        let layout = &plan.layout.columns[column.index];
        let top_bit = match row.cell(side, column) {
            Cell::Value(span) if layout.unsigned => row.speller.source.signed(span)? < 0,
            _ => false,
        };
        out.prefix(b",", usize::from(nth > 0));
        out.snippet(&column.label);
        out.signed(jdbc::canal_type(layout, top_bit).into());
    }
    out.byte(b'}');
    let kind = match change.action {
        Action::Create(_) | Action::Read => "INSERT",
        Action::Update => "UPDATE",
        Action::Delete => "DELETE",
    };
    closing(&plan.layout.name.table, change.head.timestamp, kind, out);
    Ok(())
}

pub fn statement(context: &Context, statement: &Statement, out: &mut Output) -> Result {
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
        StatementKind::CopyBegin | StatementKind::CopyEnd => return Ok(()),
    };
    context.notice(
        out,
        |out| out.null(),
        |out| {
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
        },
    )
}

fn key_names(layout: &TableLayout, key: &[Column], out: &mut Output) {
    for (nth, column) in key.iter().enumerate() {
        out.byte(if nth == 0 { b'[' } else { b',' });
        out.text(&layout.columns[column.index].name);
    }
    out.bytes(if key.is_empty() { b"null" } else { b"]" });
}

fn origin(context: &Context, db: &str, timestamp: u32, out: &mut Output) {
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
    out.unsigned(context.txn);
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
