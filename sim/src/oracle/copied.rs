//! Judges a snapshot's lines. Each row must be what the table held at that point of the log, and in
//! the end a reader must know every row whole.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::history::{Entry, History};
use crate::model::rows::Op;
use crate::model::tape::Tape;
use crate::verdict::{Invariant, Verdict};

/// How many of a line's first bytes tell whether it is a snapshot's.
pub const TELLING_BYTES: usize = 9;

pub fn is_of_snapshot(start: &[u8]) -> bool {
    start.starts_with(br#"{"op":"r""#) || start.starts_with(br#"{"op":"co"#)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Line {
    Row(i32),
    Begin,
    End,
}

/// One transaction of a snapshot.
#[derive(Clone, Debug, Default)]
pub struct Chunk {
    pub txn: u64,
    /// The groups before this one precede it in the log.
    group: usize,
    lines: Vec<Line>,
    digest: u32,
}

impl Chunk {
    /// Returns whether the line was its last.
    pub fn take(&mut self, line: &[u8], group: usize, history: &History) -> Verdict<bool> {
        let text = String::from_utf8_lossy(line);
        let wrong =
            |why: &str| Invariant::Snapshot.broken(format!("before group {group}, {why}: {text}"));
        let after = |name: &str| text.rsplit_once(name)?.1.split([',', '}']).next();
        let number = |name| after(name)?.parse::<u64>().ok();
        let stock = history
            .stock(group)
            .ok_or_else(|| wrong("nothing was to be copied"))?;
        let mut wanted = Tape::default();
        let kind = match after(r#"{"op":"#) {
            Some(op @ (r#""copy_begin""# | r#""copy_end""#)) => {
                wanted.put(format!(r#"{{"op":{op},"before":null,"after":null"#).as_bytes());
                if op.contains("begin") {
                    Line::Begin
                } else {
                    Line::End
                }
            }
            _ => {
                let item =
                    after(r#""after":{"id":"#).and_then(|key| stock.items.get(&key.parse().ok()?));
                let item = item.ok_or_else(|| wrong("the table has no such row"))?;
                stock.row(item).json(0, &mut wanted);
                Line::Row(item.id)
            }
        };
        let (db, table) = (stock.table.db, &stock.table.name);
        wanted.put(format!(r#","source":{{"db":"{db}","table":"{table}","#).as_bytes());
        if !line.starts_with(&wanted.bytes) {
            return Err(wrong(&format!(
                "the table has {}",
                String::from_utf8_lossy(&wanted.bytes)
            )));
        }
        let txn = number(r#""txn":"#).filter(|&txn| self.lines.is_empty() || txn == self.txn);
        let txn = txn.filter(|_| number(r#""index":"#) == Some(self.lines.len() as u64));
        (self.txn, self.group) = (txn.ok_or_else(|| wrong("a line is misnumbered"))?, group);
        self.lines.push(kind);
        let mut digest = crc32fast::Hasher::new_with_initial(self.digest);
        digest.update(line);
        self.digest = digest.finalize();
        Ok(after(r#""last":"#) == Some("true"))
    }

    pub fn has_lines_of(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }
}

/// Every snapshot transaction that a reader has seen, by its number.
#[derive(Clone, Debug, Default)]
pub struct Copied(pub BTreeMap<u64, Chunk>);

impl Copied {
    pub fn has_ended_resnapshot(&self) -> bool {
        self.0.values().any(|chunk| chunk.lines == [Line::End])
    }

    /// Replays the groups in `groups` with the chunks between them, as a reader that keeps rows by key.
    pub fn check_whole(&self, groups: std::ops::Range<usize>, history: &History) -> Verdict {
        let mut whole = BTreeSet::new();

        let mut is_recopying = false;
        let check = |whole: &BTreeSet<i32>, group: usize, when: &str| match history
            .stock(group)
            .into_iter()
            .flat_map(|stock| stock.items.keys())
            .find(|key| !whole.contains(key))
        {
            Some(key) => Err(Invariant::Snapshot
                .broken(format!("{when}, the log has never had all of row {key}"))),
            None => Ok(()),
        };
        let mut chunks = self.0.values().peekable();
        for group in groups.start..=groups.end {
            let is_due = |chunk: &&Chunk| chunk.group <= group || group == groups.end;
            while let Some(chunk) = chunks.next_if(is_due) {
                for line in &chunk.lines {
                    match *line {
                        Line::Row(key) => drop(whole.insert(key)),
                        Line::Begin => (whole, is_recopying) = (BTreeSet::new(), true),
                        Line::End => {
                            is_recopying = false;
                            check(&whole, group, "at a copy_end")?;
                        }
                    }
                }
            }
            if group < groups.end {
                replay(group, history, &mut whole);
            }
        }
        if is_recopying {
            Ok(())
        } else {
            check(&whole, groups.end, "once the copy is over")
        }
    }
}

fn replay(group: usize, history: &History, whole: &mut BTreeSet<i32>) {
    for change in &history.groups[group].changes {
        match &history.groups[change.group].entries[change.entry] {
            Entry::Rows { rows, .. } if rows.table.is_stock() => {
                let mut columns = rows.table.columns.iter().enumerate();
                let is_full = columns.all(|(at, it)| it.excluded || rows.images[1] >> at & 1 == 1);
                for [before, after] in &rows.script {
                    let was_whole = rows.op != Op::Insert && whole.remove(&before.id);
                    // What an insert leaves out has its default.
                    if rows.op == Op::Insert || rows.op == Op::Update && (is_full || was_whole) {
                        whole.insert(after.id);
                    }
                }
            }
            Entry::Ddl {
                table,
                truncate: true,
                ..
            } if table.is_stock() => whole.clear(),
            _ => {}
        }
    }
}
