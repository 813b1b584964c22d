//! How far each sink and consumer has come.

use std::collections::BTreeSet;
use std::io;

use binspool_log::disk::Disk;
use binspool_log::storage::{Copies, Cursor, CursorOwner, Mark};
use binspool_types::row::TableName;
use serde::Serialize;

use super::{Incident, SinkState, SinkView};

#[derive(Serialize)]
pub struct ReaderStatus {
    pub kind: &'static str,
    pub name: String,
    /// `None` if its cursor is damaged.
    pub next_txn: Option<u64>,
    /// Numbers can have gaps, so this is an upper bound.
    pub lag_transactions: Option<u64>,
    /// `None` for a consumer, for `stdout`, and for a sink that no `run` feeds.
    pub state: Option<SinkState>,
    pub last_error: Option<Incident>,
    /// The first of the tables that a sink does not have whole yet.
    pub filling: Vec<String>,
    /// How many changes `binspool skip` has passed over.
    pub skipped: u64,
    /// How many values a sink has written in another form, since its target cannot hold them.
    pub changed_values: u64,
}

impl ReaderStatus {
    /// Adds the tables that the log has yet to copy for this sink. `waiting` are those of `--snapshot`.
    pub fn add_unfinished<'a>(
        &mut self,
        copies: &'a Copies,
        waiting: impl Iterator<Item = &'a String>,
    ) {
        const MOST: usize = 100;
        let unfinished = copies
            .unfinished(Some(&self.name))
            .map(TableName::to_string)
            .chain(waiting.cloned());
        let all: BTreeSet<_> = self
            .filling
            .iter()
            .cloned()
            .chain(unfinished.take(MOST))
            .collect();
        self.filling = all.into_iter().filter(|_| self.kind == "sink").collect();
    }

    /// Adds what the sink of this name has said, in a `run` that may have ended.
    pub fn add(&mut self, sinks: &[SinkView], is_running: bool) {
        let mut sinks = sinks.iter().filter(|_| self.kind == "sink");
        if let Some(sink) = sinks.find(|sink| sink.name == self.name) {
            self.state = is_running.then_some(sink.state);
            self.last_error.clone_from(&sink.last_error);
            self.filling.clone_from(&sink.filling);
            self.changed_values = sink.changed_values;
        }
    }
}

pub fn readers(disk: &mut dyn Disk, mark: &Mark) -> io::Result<Vec<ReaderStatus>> {
    let cursors = Cursor::list(disk, mark.log_id)?.into_iter();
    let readers = cursors.map(|(owner, next_txn)| {
        let (kind, name) = match owner {
            CursorOwner::Sink(name) => ("sink", name),
            CursorOwner::Consumer(name) => ("consumer", name),
        };
        let next_txn = next_txn.map(|txn| txn.max(1));
        ReaderStatus {
            kind,
            name,
            next_txn,
            lag_transactions: next_txn.map(|txn| mark.next_txn.saturating_sub(txn)),
            state: None,
            last_error: None,
            filling: Vec::new(),
            skipped: 0,
            changed_values: 0,
        }
    });
    Ok(readers.collect())
}
