//! Compares a reader's output, byte for byte and as it comes, with the lines that the history calls for.

use std::io;

use crate::model::filler::put_escaped;
use crate::model::history::{Change, Entry, History};
use crate::model::source::Source;
use crate::model::tape::{Player, Tape, put_digits};
use crate::oracle::copied::{Chunk, Copied, TELLING_BYTES, is_of_snapshot};
use crate::verdict::{Invariant, Verdict, Violation};

/// The most bytes that a line has from its `source` on.
const LONGEST_ENDING: usize = 400;

/// A line of the expected output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    pub group: usize,
    pub index: u64,
    change: usize,
    pub row: u64,
}

impl Line {
    /// The first line of this group or, if it has none, of the next that has.
    pub fn first_from(history: &History, mut group: usize) -> Self {
        while history
            .groups
            .get(group)
            .is_some_and(|g| g.changes.is_empty())
        {
            group += 1;
        }
        Self {
            group,
            ..Self::default()
        }
    }

    pub fn change(self, history: &History) -> (Change, &Entry) {
        let change = history.groups[self.group].changes[self.change];
        (change, &history.groups[change.group].entries[change.entry])
    }

    /// Writes the line up to its `source`.
    pub fn put_opening(self, history: &History, out: &mut Tape) {
        match self.change(history).1 {
            Entry::Rows { rows, .. } => rows.json(self.row, out),
            Entry::Ddl { truncate: true, .. } => {
                out.put(br#"{"op":"t","before":null,"after":null"#)
            }
            Entry::Ddl { sql, .. } => {
                out.put(br#"{"op":"ddl","before":null,"after":null,"sql":""#);
                put_escaped(&mut out.bytes, sql.as_bytes());
                out.put(b"\"");
            }
            other => unreachable!("{other:?} gives no line"),
        }
    }

    pub fn next(self, history: &History) -> Self {
        let (index, row, change) = (self.index + 1, self.row + 1, self.change + 1);
        match self.change(history).1 {
            Entry::Rows { rows, .. } if row < rows.count => Self { index, row, ..self },
            _ if change < history.groups[self.group].changes.len() => Self {
                index,
                change,
                row: 0,
                ..self
            },
            _ => Self::first_from(history, self.group + 1),
        }
    }
}

/// What the history leaves open about a transaction: its number, and the server that binspool read it from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub txn: u64,
    server: usize,
}

/// What any reader has seen of each group. Every later reader must see the same.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub labels: Vec<Option<Label>>,
    pub last_txn: u64,
    /// A reader has passed every number below this. Some are of changes that only a sink gets.
    pub passed: u64,
    /// The groups up to the last that was seen whole, and how many lines they gave.
    pub delivered: usize,
    pub changes: u64,
    pub copied: Copied,
    /// The labels from before `repair --renumber`, and the first number that none of them has.
    pub former: (Vec<Option<Label>>, u64),
}

/// One reader's place in the expected output.
#[derive(Debug)]
pub struct Transcript {
    pub line: Line,
    /// The line up to its `source`, which may be gigabytes long. Empty between lines.
    opening: Tape,
    player: Player,
    ending: Vec<u8>,
    wanted_ending: Vec<u8>,
    /// The current group's GTID as JSON; empty until needed.
    gtid: String,
    /// The start of a line that may be a snapshot's, or all that has come of one that is.
    held: Vec<u8>,
    chunk: Chunk,
    /// The last transaction that this reader has had.
    last_txn: Option<u64>,
}

impl Transcript {
    pub fn at(line: Line) -> Self {
        Self {
            line,
            opening: Tape::from(Vec::with_capacity(512)),
            player: Player::default(),
            ending: Vec::with_capacity(200),
            wanted_ending: Vec::with_capacity(200),
            gtid: String::new(),
            held: Vec::new(),
            chunk: Chunk::default(),
            last_txn: None,
        }
    }

    pub fn is_between_transactions(&self) -> bool {
        self.is_between_lines()
            && self.line.index == 0
            && self.held.is_empty()
            && self.chunk.is_empty()
    }

    fn is_between_lines(&self) -> bool {
        self.opening.bytes.is_empty()
    }

    fn take(&mut self, bytes: &[u8], source: &Source, seen: &mut Seen) -> Verdict {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !self.is_between_lines() || self.line.index > 0 {
                self.take_streamed(piece, source, seen)?;
                continue;
            }
            self.held.extend_from_slice(piece);
            if is_of_snapshot(&self.held) || !self.chunk.is_empty() {
                self.take_copied(source, seen)?;
            } else if self.held.len() >= TELLING_BYTES {
                let held = std::mem::take(&mut self.held);
                self.take_streamed(&held, source, seen)?;
            }
        }
        Ok(())
    }

    fn take_copied(&mut self, source: &Source, seen: &mut Seen) -> Verdict {
        if !self.held.ends_with(b"\n") {
            return Ok(());
        }
        let line = std::mem::take(&mut self.held);
        if !self.chunk.take(&line, self.line.group, &source.history)? {
            return Ok(());
        }
        let chunk = std::mem::take(&mut self.chunk);
        let txn = chunk.txn;
        if seen
            .copied
            .0
            .get(&txn)
            .map_or(txn <= seen.last_txn, |before| !before.has_lines_of(&chunk))
        {
            return Err(
                Invariant::Durability.broken(format!("txn {txn} is not what a reader saw before"))
            );
        }
        seen.copied.0.insert(txn, chunk);
        seen.last_txn = seen.last_txn.max(txn);
        self.pass(txn, seen)
    }

    /// No chunk may be missing between one transaction and the next.
    fn pass(&mut self, txn: u64, seen: &Seen) -> Verdict {
        let before = self.last_txn.replace(txn).unwrap_or(txn).min(txn);
        match seen
            .copied
            .0
            .range(before..txn)
            .find(|(other, _)| **other > before)
        {
            Some((missing, _)) => {
                Err(Invariant::Durability.broken(format!("txn {missing} is gone")))
            }
            None => Ok(()),
        }
    }

    fn take_streamed(&mut self, mut bytes: &[u8], source: &Source, seen: &mut Seen) -> Verdict {
        while !bytes.is_empty() {
            if self.is_between_lines() {
                if source
                    .servers
                    .iter()
                    .all(|server| server.places.len() <= self.line.group)
                {
                    return Err(self.mismatch(b"nothing more", bytes));
                }
                self.line.put_opening(&source.history, &mut self.opening);
                self.player = Player::default();
            }
            let wanted = self.player.peek(&self.opening);
            if wanted.is_empty() {
                let end = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |at| at + 1);
                self.ending.extend_from_slice(&bytes[..end]);
                bytes = &bytes[end..];
                if self.ending.ends_with(b"\n") || self.ending.len() > LONGEST_ENDING {
                    self.close_line(source, seen)?;
                }
                continue;
            }
            let count = wanted.len().min(bytes.len());
            if wanted[..count] != bytes[..count] {
                let same = wanted.iter().zip(bytes).take_while(|(a, b)| a == b).count();
                let from = same.saturating_sub(80);
                let wanted = wanted[from..].to_vec();
                return Err(self.mismatch(&wanted, &bytes[from..]));
            }
            self.player.advance(count);
            bytes = &bytes[count..];
        }
        Ok(())
    }

    fn close_line(&mut self, source: &Source, seen: &mut Seen) -> Verdict {
        let (line, next) = (self.line, self.line.next(&source.history));
        let last = next.group != line.group;
        let label = match seen.labels[line.group] {
            Some(label) => label,
            None => {
                let txn = self.txn_given().unwrap_or(0).max(seen.last_txn + 1);
                let mut labels = (0..source.servers.len()).map(|server| Label { txn, server });
                let label = labels.rfind(|&label| self.ends_as(label, last, source));
                label.unwrap_or(Label { txn, server: 0 })
            }
        };
        if !self.ends_as(label, last, source) {
            return Err(self.mismatch(&self.wanted_ending, &self.ending));
        }
        let (former, fresh) = &seen.former;
        if label.txn < *fresh && former[line.group].is_some_and(|it| it.txn != label.txn) {
            return Err(Invariant::Durability
                .broken(format!("txn {} now names another transaction", label.txn)));
        }
        seen.labels[line.group] = Some(label);
        seen.last_txn = seen.last_txn.max(label.txn);
        self.opening.clear();
        self.ending.clear();
        if last {
            self.gtid.clear();
            if line.group >= seen.delivered {
                seen.delivered = line.group + 1;
                seen.changes += line.index + 1;
            }
        }
        self.line = next;
        self.pass(label.txn, seen)
    }

    fn txn_given(&self) -> Option<u64> {
        let (_, rest) = str::from_utf8(&self.ending)
            .ok()?
            .rsplit_once(r#""txn":"#)?;
        rest.split_once(',')?.0.parse().ok()
    }

    fn ends_as(&mut self, label: Label, last: bool, source: &Source) -> bool {
        let history = &*source.history;
        let (change, entry) = self.line.change(history);
        let (group, owner) = (
            &history.groups[self.line.group],
            &history.groups[change.group],
        );
        let server = &source.servers[label.server];
        let Some(place) = server.places.get(change.group) else {
            return false;
        };
        let Some(table) = entry.table() else {
            return false;
        };
        if self.gtid.is_empty() {
            self.gtid = match history.dialect.gtids {
                true => format!("\"{}\"", group.gtid.text(history.dialect.flavor)),
                false => "null".into(),
            };
        }
        let out = &mut self.wanted_ending;
        out.clear();
        let mut put = |texts: &[&str], number: Option<u64>| {
            texts
                .iter()
                .for_each(|text| out.extend_from_slice(text.as_bytes()));
            number
                .into_iter()
                .for_each(|number| put_digits(out, number, 1));
        };
        put(
            &[
                r#","source":{"db":""#,
                table.db,
                r#"","table":""#,
                &table.name,
            ],
            None,
        );
        put(
            &[r#"","server_id":"#],
            Some(owner.gtid.origin.server_id().into()),
        );
        put(
            &[
                r#","gtid":"#,
                &self.gtid,
                r#","file":""#,
                &server.files[place.file].name,
            ],
            None,
        );
        put(&[r#"","pos":"#], Some(place.entries[change.entry]));
        put(&[r#","ts_ms":"#], Some(u64::from(owner.timestamp) * 1000));
        put(&[r#"},"txn":"#], Some(label.txn));
        put(&[r#","index":"#], Some(self.line.index));
        put(
            &[r#","last":"#, if last { "true" } else { "false" }, "}\n"],
            None,
        );
        self.wanted_ending == self.ending
    }

    fn mismatch(&self, wanted: &[u8], found: &[u8]) -> Violation {
        let show = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(500)])
                .trim_end()
                .to_owned()
        };
        let Line { group, index, .. } = self.line;
        let (wanted, found) = (show(wanted), show(found));
        Invariant::Prefix.broken(format!(
            "at change {index} of group {group}\n  expected {wanted}\n  and got  {found}"
        ))
    }
}

/// The output that a reader writes to. It refuses the first wrong byte.
pub struct Proofreader<'a> {
    pub transcript: &'a mut Transcript,
    pub source: &'a Source,
    pub seen: &'a mut Seen,
    pub verdict: Verdict,
}

impl io::Write for Proofreader<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.verdict.is_ok() {
            let take = || self.transcript.take(bytes, self.source, self.seen);
            self.verdict = crate::memory::charge(crate::memory::Account::Simulator, take);
        }
        self.verdict
            .as_ref()
            .map(|()| bytes.len())
            .map_err(|_| io::ErrorKind::InvalidData.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
