//! Maxwell's records, with its default settings.

use binspool_types::change::{Statement, StatementKind};
use binspool_types::row::ColumnLayout;
use binspool_types::value::Result;
use binspool_types::value::source::Source;

use super::{Action, Change, first_table};
use crate::context::Context;
use crate::output::Output;
use crate::row::{Row, Side};

/// The start of a record, and of its key.
pub fn heading(db: &str, table: Option<&str>, out: &mut Output) {
    out.fixed(b"{\"database\":");
    out.text(db);
    if let Some(table) = table {
        out.fixed(b",\"table\":");
        out.text(table);
    }
}

pub fn key_name(column: &ColumnLayout) -> String {
    format!("pk.{}", column.name.to_lowercase())
}

pub fn key(row: &mut Row<impl Source>, side: Side, out: &mut Output) -> Result {
    out.snippet(&row.plan.heading);
    row.fields(&row.plan.key, side, true, out)?;
    out.byte(b'}');
    Ok(())
}

pub fn change(change: &Change, row: &mut Row<impl Source>, out: &mut Output) -> Result {
    out.snippet(&row.plan.heading);
    out.fixed(b",\"type\":");
    out.text(match change.action {
        Action::Create(_) => "insert",
        Action::Update => "update",
        Action::Delete => "delete",
        // Flink's reader fails on any other type in a topic.
        Action::Read if change.context.options.keyed => "insert",
        Action::Read => "bootstrap-insert",
    });
    out.fixed(b",\"ts\":");
    out.unsigned(change.head.timestamp.into());
    if change.action != Action::Read {
        if let Some(xid) = change.context.xid {
            out.fixed(b",\"xid\":");
            out.unsigned(xid);
        }
        if change.ordinal.last {
            out.fixed(b",\"commit\":true");
        } else {
            out.fixed(b",\"xoffset\":");
            out.unsigned(change.ordinal.index);
        }
    }
    out.fixed(b",\"data\":");
    row.image(Some(change.action.latest()), out)?;
    if change.action == Action::Update && row.old_values(b",\"old\":{", out)? {
        out.byte(b'}');
    }
    out.byte(b'}');
    Ok(())
}

pub fn statement(context: &Context, statement: &Statement, out: &mut Output) -> Result {
    let kind = match statement.kind {
        StatementKind::CreateDatabase => "database-create",
        StatementKind::AlterDatabase => "database-alter",
        StatementKind::DropDatabase => "database-drop",
        StatementKind::CreateTable => "table-create",
        StatementKind::AlterTable
        | StatementKind::RenameTable
        | StatementKind::CreateIndex
        | StatementKind::DropIndex => "table-alter",
        StatementKind::DropTable => "table-drop",
        StatementKind::Truncate => "table-truncate",
        StatementKind::CopyBegin | StatementKind::CopyEnd => return Ok(()),
    };
    context.notice(
        out,
        |out| out.null(),
        |out| {
            heading(&statement.db, first_table(statement), out);
            out.fixed(b",\"type\":");
            out.text(kind);
            out.fixed(b",\"ts\":");
            out.millis(statement.timestamp);
            out.fixed(b",\"sql\":");
            out.text(&statement.sql);
            out.byte(b'}');
        },
    )
}
