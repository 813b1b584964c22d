//! Judges a snapshot's lines. Each row must be what the table held at that point of the log, and in
//! the end a reader must know every row whole.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::model::contents::Contents;
use crate::model::history::{Entry, Gap, History};
use crate::model::rows::{Op, Rows};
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
    /// The serial of its table.
    table: u64,
    lines: Vec<Line>,
    digest: u32,
}

pub(super) fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.rsplit_once(name)?.1.split([',', '}']).next()
}

/// Checks a line against the source's tables before `group`. Returns its table's serial and its kind.
fn judge(line: &str, group: usize, history: &History) -> Result<(u64, Line), String> {
    let name = field(line, r#""table":"#).map(|name| name.trim_matches('"'));
    let stock = history
        .tables(group)
        .find(|it| name == Some(&it.table.name));
    let stock = stock.ok_or("no such table is to be copied")?;
    let mut wanted = Tape::default();
    let kind = match field(line, r#"{"op":"#) {
        Some(op @ (r#""copy_begin""# | r#""copy_end""#)) => {
            wanted.put(format!(r#"{{"op":{op},"before":null,"after":null"#).as_bytes());
            if op.contains("begin") {
                Line::Begin
            } else {
                Line::End
            }
        }
        _ => {
            let key = field(line, r#""after":{"id":"#).and_then(|key| key.parse().ok());
            let item = key.and_then(|key| stock.items.get(&key));
            let item = item.ok_or("the table has no such row")?;
            stock.row(item).json(0, &mut wanted);
            Line::Row(item.id)
        }
    };
    let (db, table) = (stock.table.db, &stock.table.name);
    wanted.put(format!(r#","source":{{"db":"{db}","table":"{table}","#).as_bytes());
    let wanted = String::from_utf8_lossy(&wanted.bytes);
    match line.starts_with(&*wanted) {
        true => Ok((stock.table.serial, kind)),
        false => Err(format!("the table has {wanted}")),
    }
}

impl Chunk {
    /// `group` is the next group that has output. Returns whether the line was the chunk's last.
    pub fn take(&mut self, line: &[u8], group: usize, history: &History) -> Verdict<bool> {
        let text = String::from_utf8_lossy(line);
        let wrong =
            |why: &str| Invariant::Snapshot.broken(format!("before group {group}, {why}: {text}"));
        if self.lines.is_empty() {
            self.group = group;
        }
        // An XA commit whose rows the log lacks gives no lines, so the chunk may lie on either side of it.
        let mut judged = judge(&text, self.group, history);
        let silent = (0..self.group)
            .rev()
            .take_while(|&at| history.groups[at].changes.is_empty());
        for earlier in silent.filter(|&at| history.groups[at].gap == Gap::Certain) {
            if judged.is_err() {
                (self.group, judged) = (earlier, judge(&text, earlier, history));
            }
        }
        let (table, kind) = judged.map_err(|why| wrong(&why))?;
        let number = |name| field(&text, name)?.parse::<u64>().ok();
        let txn = number(r#""txn":"#)
            .filter(|&txn| self.lines.is_empty() || (txn, table) == (self.txn, self.table))
            .filter(|_| number(r#""index":"#) == Some(self.lines.len() as u64));
        (self.txn, self.table) = (txn.ok_or_else(|| wrong("a line is misnumbered"))?, table);
        self.lines.push(kind);
        let mut digest = crc32fast::Hasher::new_with_initial(self.digest);
        digest.update(line);
        self.digest = digest.finalize();
        Ok(field(&text, r#""last":"#) == Some("true"))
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

/// What a reader that keeps rows by key knows of one table.
#[derive(Default)]
struct KnownTable {
    whole: BTreeSet<i32>,
    /// The rows that have changed without the log.
    owed: BTreeSet<i32>,
    is_recopying: bool,
}

impl Copied {
    pub fn has_ended_copy_of(&self, serial: u64) -> bool {
        self.0
            .values()
            .any(|chunk| chunk.table == serial && chunk.lines == [Line::End])
    }

    /// A table created after `start` may be copied only after a `copy_begin`, or its rows would come twice.
    pub fn check_needed(&self, start: usize, history: &History) -> Verdict {
        let mut needed: BTreeSet<_> = history.stock(start).map(|it| it.table.serial).collect();
        for chunk in self.0.values() {
            if chunk.lines == [Line::Begin] {
                needed.insert(chunk.table);
            } else if !needed.contains(&chunk.table) {
                let txn = chunk.txn;
                return Err(Invariant::Snapshot.broken(format!(
                    "txn {txn} copies a table that the log has had whole"
                )));
            }
        }
        Ok(())
    }

    /// Replays the groups in `groups` with the chunks between them, as a reader that keeps rows by key.
    pub fn check_whole(&self, groups: Range<usize>, history: &History) -> Verdict {
        let mut tables: BTreeMap<u64, KnownTable> = BTreeMap::new();
        let mut chunks = self.0.values().peekable();
        for group in groups.start..=groups.end {
            let is_due = |chunk: &&Chunk| chunk.group <= group || group == groups.end;
            while let Some(chunk) = chunks.next_if(is_due) {
                let known = tables.entry(chunk.table).or_default();
                for line in &chunk.lines {
                    match *line {
                        Line::Row(key) => drop(known.whole.insert(key)),
                        Line::Begin => (known.whole, known.is_recopying) = (BTreeSet::new(), true),
                        Line::End => {
                            known.is_recopying = false;
                            let has =
                                |key: &i32| known.whole.contains(key) || known.owed.contains(key);
                            let mut stock = history.tables(group);
                            let stock = stock.find(|it| it.table.serial == chunk.table);
                            stock.map_or(Ok(()), |it| require_all(it, has, "at a copy_end"))?;
                        }
                    }
                }
            }
            if group < groups.end {
                replay(group, history, &mut tables);
            }
        }
        history.stock(groups.end).try_for_each(|stock| {
            let known = tables.entry(stock.table.serial).or_default();
            let has = |key: &i32| known.is_recopying || known.whole.contains(key);
            require_all(stock, has, "once the copy is over")
        })
    }
}

fn require_all(stock: &Contents, has: impl Fn(&i32) -> bool, when: &str) -> Verdict {
    match stock.items.keys().find(|key| !has(key)) {
        Some(key) => Err(Invariant::Snapshot.broken(format!(
            "{when}, the log has never had all of row {key} of {}",
            stock.table.name
        ))),
        None => Ok(()),
    }
}

fn replay(group: usize, history: &History, tables: &mut BTreeMap<u64, KnownTable>) {
    let group = &history.groups[group];
    for &change in &group.committed {
        let entry = history.entry(change);
        let Some(table) = entry.table() else {
            continue;
        };
        let known = tables.entry(table.serial).or_default();
        match entry {
            Entry::Rows { rows, .. } if !group.changes.contains(&change) => known.miss(rows),
            Entry::Rows { rows, .. } => known.apply(rows),
            Entry::Ddl { truncate: true, .. } => known.whole.clear(),
            _ => {}
        }
    }
}

impl KnownTable {
    fn apply(&mut self, rows: &Rows) {
        let mut columns = rows.table.columns.iter().enumerate();
        let is_full = columns.all(|(at, it)| it.excluded || rows.images[1] >> at & 1 == 1);
        for [before, after] in &rows.script {
            let was_whole = rows.op != Op::Insert && self.whole.remove(&before.id);
            // What an insert leaves out has its default.
            if rows.op == Op::Insert || rows.op == Op::Update && (is_full || was_whole) {
                self.whole.insert(after.id);
            }
        }
    }

    fn miss(&mut self, rows: &Rows) {
        for [_, after] in rows.script.iter().filter(|_| rows.op != Op::Delete) {
            self.whole.remove(&after.id);
            self.owed.insert(after.id);
        }
    }
}
