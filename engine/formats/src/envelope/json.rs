//! binspool's own format.

use binspool_types::change::{Ordinal, Statement, StatementKind};
use binspool_types::value::Result;
use binspool_types::value::source::Source;

use super::{Change, first_table};
use crate::context::Context;
use crate::output::Output;
use crate::row::Row;

pub fn heading(db: &str, table: Option<&str>, out: &mut Output) {
    out.fixed(b",\"source\":{\"db\":");
    out.text(db);
    out.fixed(b",\"table\":");
    out.text_or_null(table);
    out.byte(b',');
}

#[inline]
pub fn change(change: &Change, row: &mut Row<impl Source>, out: &mut Output) -> Result {
    out.fixed(b"{\"op\":\"");
    out.byte(change.action.letter());
    out.fixed(b"\",");
    row.before_and_after(change.action.before(), change.action.after(), out)?;
    out.snippet(&row.plan.heading);
    place(
        change.context,
        change.head.position,
        change.head.timestamp,
        change.ordinal,
        out,
    );
    Ok(())
}

pub fn statement(
    context: &Context,
    statement: &Statement,
    ordinal: Ordinal,
    out: &mut Output,
) -> Result {
    context.notice(
        out,
        |out| out.null(),
        |out| {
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
            place(
                context,
                statement.position,
                statement.timestamp,
                ordinal,
                out,
            );
        },
    )
}

fn place(context: &Context, position: u64, timestamp: u32, ordinal: Ordinal, out: &mut Output) {
    out.bytes(&context.origin);
    out.unsigned(position);
    out.fixed(b",\"ts_ms\":");
    out.millis(timestamp);
    out.fixed(b"},\"txn\":");
    out.unsigned(context.txn);
    out.fixed(b",\"index\":");
    out.unsigned(ordinal.index);
    out.fixed(b",\"last\":");
    out.boolean(ordinal.last);
    out.byte(b'}');
}
