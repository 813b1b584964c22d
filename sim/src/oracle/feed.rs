//! Reads a feed's `json` lines as a consumer does, and compares them with the history.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::copied::{self, Chunk, Copied, is_of_snapshot};
use super::transcript::Line;
use crate::model::history::{Entry, History};
use crate::model::tape::Tape;
use crate::reach::Path;
use crate::story::count;
use crate::verdict::{Invariant, Verdict, Violation};

/// What a feed may do beside giving each change once.
#[derive(Clone, Debug)]
pub struct Terms {
    /// The groups that it may start with.
    pub start: RangeInclusive<usize>,
    /// Retention may have deleted a snapshot's rows before it started.
    pub may_lack_copies: bool,
    /// A change of key is a delete and a create.
    pub is_keyed: bool,
    /// It may go back to the start of an earlier transaction.
    pub may_repeat: bool,
    /// Another log has taken its log's place, so a snapshot's chunk may break off, and numbers may fall.
    pub has_changed_logs: bool,
}

struct Feed<'a> {
    history: &'a History,
    terms: &'a Terms,
    /// The next group that gives lines. `None` until the first line shows where the feed starts.
    group: Option<usize>,
    last_txn: u64,
    /// Where each transaction has begun.
    begun_at: BTreeMap<u64, Option<usize>>,
    copied: Copied,
}

fn field<'a>(line: &'a str, key: &str) -> &'a str {
    copied::field(line, key).unwrap_or_default()
}

fn number(line: &str, key: &str) -> u64 {
    field(line, key).parse().unwrap_or(u64::MAX)
}

fn is_last(line: &str) -> bool {
    field(line, r#""last":"#) == "true"
}

fn wrong(evidence: String) -> Violation {
    Invariant::Delivery.broken(evidence)
}

/// A feed that `is_complete` must reach the end of the history.
pub fn check(lines: &[u8], history: &History, terms: &Terms, is_complete: bool) -> Verdict {
    let text = str::from_utf8(lines).map_err(|_| wrong("the feed is not text".into()))?;
    let is_fixed = terms.start.start() == terms.start.end();
    let group = is_fixed.then(|| Line::first_from(history, *terms.start.start()).group);
    let mut feed = Feed {
        history,
        terms,
        group,
        last_txn: 0,
        begun_at: BTreeMap::new(),
        copied: Copied::default(),
    };
    let mut open: Vec<&str> = Vec::new();
    for line in text.split_inclusive('\n') {
        if line.starts_with(r#"{"op":"undo""#) {
            let before = open.len();
            open.retain(|it| field(it, r#""txn":"#) != field(line, r#""txn":"#));
            if open.len() < before {
                count(Path::EagerUndone);
            }
            continue;
        }
        let is_cut_off = |first: &str| {
            terms.may_repeat || terms.has_changed_logs && is_of_snapshot(first.as_bytes())
        };
        if open.first().is_some_and(|first| is_cut_off(first)) && number(line, r#""index":"#) == 0 {
            feed.take(&std::mem::take(&mut open))?;
        }
        open.push(line);
        if is_last(line) {
            feed.take(&std::mem::take(&mut open))?;
        }
    }
    let reached = feed.group.unwrap_or(*terms.start.end());
    match open.first() {
        _ if !is_complete => Ok(()),
        Some(line) => Err(wrong(format!(
            "the feed ends inside the transaction of {line}"
        ))),
        None if reached < history.groups.len() => {
            Err(wrong(format!("the feed ends before group {reached}")))
        }
        None if !terms.may_lack_copies && history.has_stock() => feed
            .copied
            .check_whole(*terms.start.start()..reached, history),
        None => Ok(()),
    }
}

impl Feed<'_> {
    /// One transaction, or its start.
    fn take(&mut self, lines: &[&str]) -> Verdict {
        let (txn, is_whole) = (
            number(lines[0], r#""txn":"#),
            is_last(lines[lines.len() - 1]),
        );
        let is_repeat = txn <= self.last_txn && !self.terms.has_changed_logs;
        let begun_at = *self.begun_at.entry(txn).or_insert(self.group);
        if is_repeat && !self.terms.may_repeat {
            return Err(wrong(format!(
                "txn {txn} comes after txn {}",
                self.last_txn
            )));
        } else if self.terms.may_repeat {
            self.group = begun_at;
        }
        if is_whole {
            self.last_txn = self.last_txn.max(txn);
        }
        if is_of_snapshot(lines[0].as_bytes()) {
            let Some(group) = self.group else {
                return Ok(());
            };
            let mut chunk = Chunk::default();
            lines
                .iter()
                .try_for_each(|line| chunk.take(line.as_bytes(), group, self.history).map(drop))?;
            if !is_repeat {
                self.copied.0.insert(self.copied.0.len() as u64, chunk);
            }
            return Ok(());
        }
        let starts = self
            .group
            .map_or(self.terms.start.clone(), |group| group..=group);
        let mut verdict = Ok(());
        for group in starts.map(|group| Line::first_from(self.history, group).group) {
            verdict = self.compare(lines, group);
            if verdict.is_ok() {
                self.group =
                    Some(Line::first_from(self.history, group + usize::from(is_whole)).group);
                break;
            }
        }
        verdict
    }

    fn compare(&self, lines: &[&str], group: usize) -> Verdict {
        let (history, mut lines) = (self.history, lines.iter());
        let mut at = Line::first_from(history, group);
        while let Some(mut line) = lines.next().copied() {
            if at.group != group || group == history.groups.len() {
                return Err(wrong(format!("after group {group}, the feed has {line}")));
            }
            let ((change, entry), next) = (at.change(history), at.next(history));
            let (mut opening, mut wanted) = (Tape::default(), Vec::new());
            match entry {
                Entry::Rows { rows, .. } if self.terms.is_keyed && rows.moves(at.row) => {
                    let [before, after] = &rows.script[at.row as usize];
                    if line.starts_with(&format!(r#"{{"op":"d","before":{{"id":{}"#, before.id)) {
                        line = lines.next().unwrap_or(&line);
                    }
                    opening.put(
                        format!(r#"{{"op":"c","before":null,"after":{{"id":{}"#, after.id)
                            .as_bytes(),
                    );
                }
                _ => at.put_opening(history, &mut opening),
            }
            opening.play(|piece| wanted.extend_from_slice(piece));
            let table = entry.table().map_or("", |table| &table.name);
            let is_same = line.as_bytes().starts_with(&wanted)
                && field(line, r#""table":"#).trim_matches('"') == table
                && number(line, r#""ts_ms":"#)
                    == u64::from(history.groups[change.group].timestamp) * 1000
                && number(line, r#""index":"#) == at.index
                && is_last(line) == (next.group != group);
            if !is_same {
                let wanted = String::from_utf8_lossy(&wanted);
                return Err(wrong(format!(
                    "at change {} of group {group}, on {table}\n  expected {wanted:.400}\n  and got  {line:.700}",
                    at.index
                )));
            }
            at = next;
        }
        Ok(())
    }
}
