//! The records of Debezium's MySQL connector, with schemas off.

use binspool_types::change::{Statement, StatementKind};
use binspool_types::row::TableName;
use binspool_types::value::Result;
use binspool_types::value::source::Source;

use super::{Action, Change, first_table};
use crate::context::Context;
use crate::output::Output;
use crate::row::Row;
use crate::{Format, dialect};

/// The `source` object.
struct Origin<Db, Table> {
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

pub fn heading(name: &TableName, out: &mut Output) {
    out.text(&name.table);
}

pub fn change(change: &Change, row: &mut Row<impl Source>, out: &mut Output) -> Result {
    out.byte(b'{');
    row.before_and_after(change.action.before(), change.action.after(), out)?;
    out.byte(b',');
    let origin = Origin {
        snapshot: change.action == Action::Read,
        timestamp: Seconds::new(change.head.timestamp),
        position: change.head.position,
        row: change.row,
        db: |out: &mut Output| out.snippet(&row.plan.db),
        table: |out: &mut Output| out.snippet(&row.plan.heading),
    };
    origin.write(change.context, out);
    closing(change.action.letter(), origin.timestamp, out);
    Ok(())
}

pub fn statement(context: &Context, statement: &Statement, out: &mut Output) -> Result {
    let origin = Origin {
        snapshot: false,
        timestamp: Seconds::new(statement.timestamp),
        position: statement.position,
        row: 0,
        db: |out: &mut Output| out.text(&statement.db),
        table: |out: &mut Output| out.text_or_null(first_table(statement)),
    };
    if statement.kind == StatementKind::Truncate {
        return context.notice(
            out,
            |out| out.null(),
            |out| {
                out.fixed(b"{\"before\":null,\"after\":null,");
                origin.write(context, out);
                closing(b't', origin.timestamp, out);
            },
        );
    }
    let key = |out: &mut Output| {
        out.fixed(b"{\"databaseName\":");
        out.text(&statement.db);
        out.byte(b'}');
    };
    context.notice(out, key, |out| {
        out.byte(b'{');
        origin.write(context, out);
        out.fixed(b",\"ts_ms\":");
        out.millis(statement.timestamp);
        out.fixed(b",\"databaseName\":");
        out.text(&statement.db);
        out.fixed(b",\"schemaName\":null,\"ddl\":");
        out.string(&statement.sql, dialect::escape(Format::Debezium));
        out.fixed(b",\"tableChanges\":[]}");
    })
}

impl<Db: Fn(&mut Output), Table: Fn(&mut Output)> Origin<Db, Table> {
    fn write(&self, context: &Context, out: &mut Output) {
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
