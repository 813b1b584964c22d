//! A transaction as a line of a table, or of JSON.

use std::io::{self, Write};

use binspool_io::report::printable;
use binspool_io::units;
use binspool_log::read::Listed;
use binspool_log::storage::TableTally;
use binspool_revert::time;
use binspool_types::change::StatementKind;
use jiff::tz::TimeZone;
use serde::Serialize;

/// In characters. The JSON has all that was kept of a statement.
const LONGEST_STATEMENT: usize = 400;

#[derive(Serialize)]
struct JsonLine<'a> {
    txn: u64,
    ts_ms: u64,
    gtid: Option<String>,
    thread: Option<u32>,
    changes: u64,
    bytes: u64,
    tables: &'a [TableTally],
    sql: Option<&'a str>,
}

pub fn write_json(listed: &Listed, out: &mut dyn Write) -> io::Result<()> {
    let line = JsonLine {
        txn: listed.transaction.txn,
        ts_ms: u64::from(listed.transaction.timestamp) * 1000,
        gtid: listed.transaction.gtid.as_ref().map(ToString::to_string),
        thread: listed.thread,
        changes: listed.changes(),
        bytes: listed.bytes,
        tables: &listed.tally.tables,
        sql: Some(&*listed.tally.sql).filter(|it| !it.is_empty()),
    };
    let mut bytes = serde_json::to_vec(&line)?;
    bytes.push(b'\n');
    out.write_all(&bytes)
}

pub struct Table {
    zone: TimeZone,
    /// The widths of the columns for `txn` and the GTID. The first line sets them, with room for the numbers to grow.
    widths: Option<[usize; 2]>,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            zone: TimeZone::system(),
            widths: None,
        }
    }
}

impl Table {
    /// `changes` are lines to put below it.
    pub fn write(
        &mut self,
        listed: &Listed,
        changes: &[String],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let transaction = &listed.transaction;
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
        let txn = transaction.txn.to_string();
        let gtid = or_dash(transaction.gtid.as_ref().map(ToString::to_string));
        let is_first = self.widths.is_none();
        let [txn_width, gtid_width] = *self.widths.get_or_insert([txn.len() + 3, gtid.len() + 3]);
        let mut line = |[time, txn, gtid, thread, size, rows]: [&str; 6]| {
            writeln!(
                out,
                "{time:<19}  {txn:>txn_width$}  {gtid:<gtid_width$}  {thread:>7}  {size:>10}  {rows}"
            )
        };
        if is_first {
            line(["TIME", "TXN", "GTID", "THREAD", "SIZE", "CHANGES"])?;
        }
        line([
            &time::local(transaction.timestamp, &self.zone),
            &txn,
            &gtid,
            &or_dash(listed.thread.map(|it| it.to_string())),
            &units::size(listed.bytes),
            &printable(&describe_changes(listed)),
        ])?;
        for statement in listed.tally.sql.split(";\n").filter(|it| !it.is_empty()) {
            let mut text = statement.split_whitespace().collect::<Vec<_>>().join(" ");
            if let Some((end, _)) = text.char_indices().nth(LONGEST_STATEMENT) {
                text.replace_range(end.., " …");
            }
            writeln!(out, "    {}", printable(&text))?;
        }
        (changes.iter()).try_for_each(|it| writeln!(out, "    {}", printable(it)))
    }
}

/// As in "shop.items: 2 inserted, 1 deleted; shop.orders: 1 updated".
fn describe_changes(listed: &Listed) -> String {
    let of_table = |it: &TableTally| {
        let statements = listed.statements.iter().filter(|statement| {
            (statement.tables.iter()).any(|name| (&name.db, &name.table) == (&it.db, &it.table))
        });
        let words = statements.map(|statement| match statement.kind {
            StatementKind::Truncate => "truncated".to_owned(),
            _ => "DDL".to_owned(),
        });
        let counts = [
            (it.inserted, "inserted"),
            (it.updated, "updated"),
            (it.deleted, "deleted"),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let words: Vec<_> = words
            .chain(counts.map(|(count, word)| format!("{count} {word}")))
            .collect();
        format!("{}.{}: {}", it.db, it.table, words.join(", "))
    };
    let databases = listed.statements.iter().filter(|it| it.tables.is_empty());
    let databases = databases.map(|it| format!("{}: DDL", it.db));
    let parts: Vec<_> = databases
        .chain(listed.tally.tables.iter().map(of_table))
        .collect();
    parts.join("; ")
}
