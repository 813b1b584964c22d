//! `history` goes by the segments' indexes and the commits' summaries, which crashes, resets and rollbacks must leave
//! true. So it must say what a reader of every row finds. `revert` must find those rows again, last first.

use std::collections::BTreeMap;

use binspool_log::read::{
    GroupReader, History, Listed, ReadOptions, ReadStep, Reader, txns_within,
};
use binspool_log::storage::{Mark, Tally};
use binspool_types::change::Content;
use binspool_types::row::TableName;
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::{Cell, Rows, Side};

use crate::disk::Directory;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story;
use crate::verdict::{Invariant, Verdict};

/// A row's event, its place there, and the start of each of its first image's cells.
type RowPrint = (u64, u64, Vec<Vec<u8>>);

#[derive(Default)]
struct Counted {
    second: u64,
    tally: Tally,
    statements: u64,
    rows: Vec<RowPrint>,
}

pub fn check(directory: &mut Directory, mark: &Mark, rng: &mut Rng) -> Verdict {
    let whole = ReadOptions {
        read_size: rng.range(64..=8192) as usize,
        ..ReadOptions::default()
    };
    let counted = count(directory, &whole);
    let all: Vec<_> = counted.iter().collect();
    if all.is_empty() {
        return Ok(());
    }
    let [(&one_txn, one), (&other_txn, other)] = [(); 2].map(|()| rng.pick(&all));
    let by_time = ReadOptions {
        seconds: one.second.min(other.second)..one.second.max(other.second) + rng.below(2),
        ..whole.clone()
    };
    let by_number = ReadOptions {
        from_txn: one_txn.min(other_txn),
        to_txn: one_txn.max(other_txn),
        ..whole.clone()
    };
    let within = txns_within(directory, mark, &by_time.seconds).expect("the log is sound");
    let mut reader = GroupReader::new(mark, &whole);
    for (options, fewest) in [
        (&whole, 1),
        (&whole, one.changes()),
        (&by_time, 1),
        (&by_number, 1),
    ] {
        let is_wanted = |(txn, it): &(&u64, &Counted)| {
            (options.from_txn..=options.to_txn).contains(txn)
                && options.seconds.contains(&it.second)
                && it.changes() >= fewest
        };
        let mut expected = counted.iter().filter(is_wanted);
        let mut history = History::new(*mark, options, fewest);
        loop {
            let listed = history.next(directory).expect("the log is sound");
            let (listed, (txn, counted)) = match (listed, expected.next()) {
                (None, None) => break,
                (Some(listed), Some(counted)) if agrees(listed, counted) => (listed, counted),
                (listed, counted) => {
                    let counted = counted.map(|(txn, it)| (txn, &it.tally));
                    return broken(format!(
                        "history lists {listed:?} where a reader has {counted:?}"
                    ));
                }
            };
            if by_time.seconds.contains(&counted.second) && !within.contains(txn) {
                return broken(format!("a seek by time misses txn {txn}"));
            }
            if !listed.tally.sql.is_empty() && listed.statements.is_empty() {
                story::count(Path::StatementListed);
            }
            let mut rows = Vec::new();
            let read = reader.backward(directory, &listed.records, &mut |mut run| {
                add_prints(&mut run, &mut rows);
                Ok(())
            });
            if read.is_err() || !rows.iter().rev().eq(&counted.rows) {
                return broken(format!("read backward, txn {txn} has other rows"));
            }
        }
    }
    story::count(Path::HistoryJudged);
    Ok(())
}

fn broken(evidence: String) -> Verdict {
    Err(Invariant::Prefix.broken(evidence))
}

impl Counted {
    fn changes(&self) -> u64 {
        self.tally.rows() + self.statements
    }
}

fn agrees(listed: &Listed, (&txn, counted): (&u64, &Counted)) -> bool {
    let tables = listed.tally.tables.iter().filter(|it| it.rows() > 0);
    (listed.transaction.txn, listed.changes()) == (txn, counted.changes())
        && tables.eq(&counted.tally.tables)
}

fn count(directory: &mut Directory, options: &ReadOptions) -> BTreeMap<u64, Counted> {
    let mut all = BTreeMap::<_, Counted>::new();
    let Some(mut reader) = Reader::open(directory, options).expect("the log is sound") else {
        return all;
    };
    let mut step = || {
        reader.visit(directory, &mut |entry| {
            let transaction = entry.changes.transaction;
            if !transaction.is_copy {
                let counted = all.entry(transaction.txn).or_default();
                counted.second = transaction.timestamp.into();
                match &mut entry.changes.content {
                    Content::Statement(_) => counted.statements += 1,
                    Content::Rows(rows) => {
                        let TableName { db, table } = &rows.table.layout.name;
                        counted
                            .tally
                            .table(db, table)
                            .add(rows.head.op, rows.count());
                        add_prints(rows, &mut counted.rows);
                    }
                }
            }
            Ok(())
        })
    };
    while step().expect("the log is sound") == ReadStep::Worked {}
    all
}

fn add_prints(rows: &mut Rows<'_>, prints: &mut Vec<RowPrint>) {
    let (head, mut cursor) = (rows.head, rows.cursor());
    while let Some(row) = cursor.next_row().expect("the rows are sound") {
        let cells = row.cells(Side::First).iter().map(|cell| match *cell {
            Cell::Value(Span { start, len }) => {
                let len = len.min(16);
                row.source
                    .to_vec(Span { start, len })
                    .expect("the row is sound")
            }
            _ => Vec::new(),
        });
        prints.push((head.position, head.first_row + row.number, cells.collect()));
    }
}
