//! The events of NiFi's CaptureChangeMySQL in position mode, with begin, commit and DDL on.

use binspool_types::change::{Statement, StatementKind};
use binspool_types::row::{ColumnLayout, TableName};
use binspool_types::value::Result;
use binspool_types::value::cells::Cell;
use binspool_types::value::source::Source;

use super::{Action, Change, jdbc};
use crate::context::Context;
use crate::output::Output;
use crate::row::{Row, Side};

/// Encloses a transaction's rows in `begin` and `commit`.
#[derive(Default)]
pub struct Brackets {
    open: bool,
    /// That of the transaction's first row.
    db: String,
}

impl Brackets {
    pub fn forget(&mut self) {
        self.open = false;
    }

    pub fn note_open(&mut self, db: &str) {
        if !std::mem::replace(&mut self.open, true) {
            db.clone_into(&mut self.db);
        }
    }

    pub fn open(
        &mut self,
        context: &Context,
        db: &str,
        timestamp: u32,
        out: &mut Output,
    ) -> Result {
        if self.open {
            return Ok(());
        }
        self.note_open(db);
        self.write(context, "begin", timestamp, context.begin_position, out)
    }

    pub fn close(&mut self, context: &Context, out: &mut Output) -> Result {
        if !std::mem::take(&mut self.open) {
            return Ok(());
        }
        self.write(
            context,
            "commit",
            context.timestamp,
            context.commit_position,
            out,
        )
    }

    fn write(
        &self,
        context: &Context,
        kind: &str,
        timestamp: u32,
        position: u64,
        out: &mut Output,
    ) -> Result {
        context.notice(
            out,
            |out| out.null(),
            |out| {
                opening(context, kind, timestamp, position, out);
                out.text(&self.db);
                out.byte(b'}');
            },
        )
    }
}

pub fn heading(name: &TableName, out: &mut Output) {
    out.text(&name.db);
    out.fixed(b",\"table_name\":");
    out.text(&name.table);
    out.fixed(b",\"table_id\":");
}

pub fn column_label(index: usize, column: &ColumnLayout, out: &mut Output) {
    out.fixed(b"{\"id\":");
    out.unsigned(index as u64 + 1);
    out.fixed(b",\"name\":");
    out.text(&column.name);
    out.fixed(b",\"column_type\":");
    out.signed(jdbc::driver_type(column).into());
}

pub fn change(change: &Change, row: &mut Row<impl Source>, out: &mut Output) -> Result {
    let kind = match change.action {
        Action::Create(_) | Action::Read => "insert",
        Action::Update => "update",
        Action::Delete => "delete",
    };
    let (head, side) = (change.head, change.action.latest());
    opening(change.context, kind, head.timestamp, head.position, out);
    out.snippet(&row.plan.heading);
    out.unsigned(head.table_id);
    out.fixed(b",\"columns\":[");
    let mut comma = false;
    for column in row.plan.columns.iter() {
        if row.cell(side, column) == Cell::Absent {
            continue;
        }
        out.prefix(b",", usize::from(std::mem::replace(&mut comma, true)));
        out.snippet(&column.label);
        if change.action == Action::Update && row.cell(Side::First, column) != Cell::Absent {
            out.fixed(b",\"last_value\":");
            row.value(column, Side::First, out)?;
        }
        out.fixed(b",\"value\":");
        row.value(column, side, out)?;
        out.byte(b'}');
    }
    out.fixed(b"]}");
    Ok(())
}

pub fn emits(kind: StatementKind) -> bool {
    use StatementKind::{AlterDatabase, CreateDatabase, CreateIndex, DropIndex};
    !matches!(
        kind,
        CreateDatabase | AlterDatabase | CreateIndex | DropIndex
    )
}

pub fn statement(context: &Context, statement: &Statement, out: &mut Output) -> Result {
    context.notice(
        out,
        |out| out.null(),
        |out| {
            opening(context, "ddl", statement.timestamp, statement.position, out);
            out.text(&statement.default_db);
            out.fixed(b",\"table_name\":null,\"table_id\":null,\"query\":");
            out.text(&statement.sql);
            out.byte(b'}');
        },
    )
}

fn opening(context: &Context, kind: &str, timestamp: u32, position: u64, out: &mut Output) {
    out.fixed(b"{\"type\":");
    out.text(kind);
    out.fixed(b",\"timestamp\":");
    out.millis(timestamp);
    out.fixed(b",\"binlog_filename\":");
    out.bytes(&context.file);
    out.fixed(b",\"binlog_position\":");
    out.unsigned(position);
    out.fixed(b",\"database\":");
}
