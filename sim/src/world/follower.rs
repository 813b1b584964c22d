//! A slow consumer that crashes, and the fresh readers that check that what it saw is still there.

use binspool_log::storage::{Cursor, CursorOwner, SegmentHeader, segment_name};
use binspool_types::error::Error;

use super::consumer::{Consumer, Stop};
use super::mark;
use crate::disk::{Directory, FaultyDisk};
use crate::model::source::Source;
use crate::oracle::copied::Copied;
use crate::oracle::transcript::{Line, Seen};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, reached, tell};
use crate::verdict::{Invariant, Verdict};

pub struct Follower {
    rng: Rng,
    read_size: usize,
    /// The first group that the log is to hold, once it has begun.
    start: Option<usize>,
    seen: Seen,
    consumer: Consumer,
    /// A slower reader that keeps no cursor, so that retention may pass it.
    straggler: Option<Consumer>,
    /// The cursor as it was last saved. `None` unless the run deletes history.
    cursor: Option<Cursor>,
    /// No cursor was ever given a higher number, so the transactions from here on must stay.
    released: u64,
}

/// What a follower keeps in a backup of the directory.
pub struct Memory {
    pub seen: Seen,
    cursor: Option<Cursor>,
    released: u64,
    next_txn: u64,
}

fn open_cursor(directory: &mut Directory) -> Verdict<Cursor> {
    let log_id = mark(directory).log_id;
    Cursor::open(directory, log_id, CursorOwner::Consumer("follower".into()))
        .map_err(|failure| Invariant::Durability.broken(Error::from(failure).to_string()))
}

/// An arbitrary flag that the follower saves with each number, to check that the cursor reads it back.
fn is_ahead_at(next_txn: u64) -> bool {
    next_txn % 3 == 2
}

fn oldest_txn(directory: &mut Directory) -> u64 {
    let mark = mark(directory);
    let header = SegmentHeader::read(directory, mark.log_id, mark.first_segment);
    header.map_or(1, |header| header.next_txn)
}

fn lost(evidence: String) -> Result<(), Stop> {
    Err(Stop::Wrong(Invariant::Durability.broken(evidence)))
}

impl Follower {
    pub fn new(mut rng: Rng, frame: usize, source: &Source) -> Self {
        let read_size = rng.pick(&[frame / 2, frame * 2, frame.max(2048)]);
        Self {
            rng,
            read_size,
            start: None,
            seen: Seen {
                labels: vec![None; source.history.groups.len()],
                ..Seen::default()
            },
            consumer: Consumer::at(0, 0, read_size, source),
            straggler: None,
            cursor: None,
            released: 0,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.start.is_some()
    }

    pub fn memory(&self) -> Memory {
        Memory {
            seen: self.seen.clone(),
            cursor: self.cursor.clone(),
            released: self.released,
            next_txn: self.consumer.next_txn,
        }
    }

    pub fn recall(&mut self, memory: Memory, source: &Source) {
        (self.seen, self.cursor, self.released) = (memory.seen, memory.cursor, memory.released);
        (self.consumer, self.straggler) = (self.consumer_at(memory.next_txn, source), None);
    }

    /// Reads the log anew. No number below `fresh` may have come to mean something else.
    pub fn follow_renumbered(&mut self, former: Self, fresh: u64, source: &Source) {
        (self.start, self.released, self.seen.former) =
            (former.start, former.released, (former.seen.labels, fresh));
        self.start_over(source);
    }

    /// For a history that now gives other lines from the end of the log on.
    pub fn reopen(&mut self, source: &Source) {
        (self.consumer, self.straggler) = (self.consumer_at(self.consumer.next_txn, source), None);
    }

    pub fn begin(&mut self, start: usize, directory: &mut Directory, source: &Source) {
        let log_id = mark(directory).log_id;
        self.released =
            SegmentHeader::read(directory, log_id, 1).map_or(0, |header| header.next_txn);
        self.start = Some(start);
        self.start_over(source);
    }

    pub fn keep_cursor(&mut self, directory: &mut Directory) -> Verdict {
        open_cursor(directory).map(|cursor| self.cursor = Some(cursor))
    }

    /// Reads from the start again, after damage that allows the log to lose its tail. The lines must be the same.
    pub fn start_over(&mut self, source: &Source) {
        (self.seen.delivered, self.seen.changes) = (self.start.unwrap_or(0), 0);
        self.seen.passed = 0;
        self.consumer = self.consumer_at(0, source);
    }

    fn consumer_at(&self, txn: u64, source: &Source) -> Consumer {
        let mut labels = self.seen.labels.iter();
        let group = labels.position(|label| label.is_some_and(|label| label.txn >= txn));
        Consumer::at(
            txn,
            group.unwrap_or(self.delivered()),
            self.read_size,
            source,
        )
    }

    pub fn delivered(&self) -> usize {
        self.seen.delivered
    }

    pub fn groups_read(&self) -> std::ops::Range<usize> {
        self.start.unwrap_or(0)..self.delivered()
    }

    pub fn copied(&self) -> &Copied {
        &self.seen.copied
    }

    /// A log that takes the place of a lost one starts with a higher number than 1.
    pub fn next_txn(&self) -> u64 {
        self.released
            .max(self.seen.last_txn + 1)
            .max(self.seen.passed)
    }

    pub fn last_txn(&self) -> u64 {
        self.seen.last_txn
    }

    /// A reader that has met no damage must outlive a repair, or say that its transaction was cut.
    pub fn may_outlive_repair(&self) -> bool {
        !self.consumer.is_spent
    }

    pub fn changes(&self) -> u64 {
        self.seen.changes
    }

    pub fn has_all_before(&self, group: usize, source: &Source) -> bool {
        Line::first_from(&source.history, self.delivered()).group >= group
    }

    /// Restarts the consumer, which keeps only its cursor or, without one, the number of the next transaction.
    pub fn crash(&mut self, directory: &mut Directory, source: &Source) -> Verdict {
        let mut txn = self.consumer.next_txn;
        self.straggler = None;
        if let Some(saved) = &mut self.cursor {
            let found = open_cursor(directory)?;
            txn = found.next_txn;
            if !(saved.next_txn..=self.released).contains(&txn)
                || found.is_ahead != is_ahead_at(txn)
            {
                let evidence = format!(
                    "a cursor was saved at txn {} and reads {found:?}",
                    saved.next_txn
                );
                return Err(Invariant::Durability.broken(evidence));
            }
            *saved = found;
        }
        if self.consumer.has_started() {
            reached!(
                Path::ReaderResumed,
                "reader: crashes, and will go on from txn {txn}"
            );
            self.consumer = self.consumer_at(txn, source);
        }
        Ok(())
    }

    /// Says whether it has more to do.
    pub fn take_turn(
        &mut self,
        disk: &mut FaultyDisk,
        source: &Source,
        crash_odds: u64,
    ) -> Result<bool, Stop> {
        if self.cursor.is_some() && self.rng.one_in(2) {
            self.let_straggler_read(&mut disk.directory, source)?;
        }
        let steps = self.rng.skewed(1000) + 2;
        let has_more = self.read(steps, &mut disk.directory, source)?;
        let mut crashes = self.rng.one_in(crash_odds);
        let next_txn = self.consumer.next_txn;
        if let Some(cursor) = self
            .cursor
            .as_mut()
            .filter(|cursor| cursor.next_txn < next_txn)
        {
            tell!("reader: saves its cursor at txn {next_txn}");
            self.released = self.released.max(next_txn);
            let fuse = crashes.then(|| self.rng.below(5));
            // A save that has failed is tried again, on a disk that is likely to fail again.
            let odds = disk.faults.failed_write;
            while disk
                .lend(fuse, |disk| {
                    cursor.save_ahead(disk, next_txn, is_ahead_at(next_txn))
                })
                .is_err()
            {
                count(Path::CrashInCursor);
                let log_id = mark(&mut disk.directory).log_id;
                let cursors = Cursor::list(&mut disk.directory, log_id).unwrap_or_default();
                if cursors.iter().any(|(_, next_txn)| next_txn.is_none()) {
                    return lost("failed saves have damaged a cursor".into()).map(|()| false);
                }
                disk.faults.failed_write = odds.min(2);
                crashes |= self.rng.one_in(2);
                if crashes {
                    break;
                }
            }
            disk.faults.failed_write = odds;
        }
        if crashes {
            self.crash(&mut disk.directory, source)
                .map_err(Stop::Wrong)?;
        }
        Ok(has_more || crashes && self.cursor.is_some())
    }

    /// The straggler may get an error for history that is gone, and must never skip any.
    fn let_straggler_read(
        &mut self,
        directory: &mut Directory,
        source: &Source,
    ) -> Result<(), Stop> {
        let (txn, steps) = (self.consumer.next_txn, self.rng.skewed(8));
        let Some(straggler) = &mut self.straggler else {
            self.straggler = (txn > 0).then(|| self.consumer_at(txn, source));
            return Ok(());
        };
        match straggler.read(steps, directory, source, &mut self.seen) {
            Err(Stop::Complained(error))
                if error.cause.contains("retention has deleted")
                    && straggler.next_txn < oldest_txn(directory) =>
            {
                count(Path::Overtaken);
                self.straggler = None;
                Ok(())
            }
            reading => reading.map(drop),
        }
    }

    /// Reads all that there is, so that it needs none of it again.
    pub fn release_all(&mut self, directory: &mut Directory, source: &Source) -> Result<(), Stop> {
        self.catch_up(directory, source)?;
        self.released = self.seen.passed.max(self.seen.last_txn + 1);
        Ok(())
    }

    pub fn catch_up(&mut self, directory: &mut Directory, source: &Source) -> Result<(), Stop> {
        if self.has_begun() {
            self.read(u64::MAX, directory, source)?;
        }
        Ok(())
    }

    fn read(
        &mut self,
        steps: u64,
        directory: &mut Directory,
        source: &Source,
    ) -> Result<bool, Stop> {
        let before = self.seen.changes;
        let has_more = match self.consumer.read(steps, directory, source, &mut self.seen) {
            Err(Stop::Complained(error))
                if error.cause.starts_with("a repair has cut")
                    && self.consumer.is_inside_transaction() =>
            {
                self.consumer = self.consumer_at(self.consumer.next_txn, source);
                return self.read(steps, directory, source);
            }
            reading => reading?,
        };
        self.seen.passed = self.seen.passed.max(self.consumer.next_txn);
        if self.seen.changes > before {
            tell!(
                "reader: has {} changes, up to txn {}",
                self.seen.changes,
                self.seen.last_txn
            );
        }
        Ok(has_more)
    }

    /// Asked right after a recovery, before anything can be fetched again.
    pub fn check_last_survives(
        &mut self,
        directory: &mut Directory,
        source: &Source,
    ) -> Result<(), Stop> {
        let last = self.delivered().checked_sub(1);
        let Some(txn) = last.and_then(|group| Some(self.seen.labels[group]?.txn)) else {
            return Ok(());
        };
        let mut survives = mark(directory).next_txn > txn;
        if survives && txn >= self.released && self.rng.one_in(3) {
            count(Path::ReaderSought);
            let mut consumer = self.consumer_at(txn, source);
            let group = consumer.group();
            while consumer.group() == group
                && consumer.read(16, directory, source, &mut self.seen)?
            {}
            survives = consumer.group() > group;
        }
        if survives {
            Ok(())
        } else {
            lost(format!(
                "a reader saw txn {txn}, and after recovery it is gone"
            ))
        }
    }

    pub fn read_all_again(
        &mut self,
        directory: &mut Directory,
        source: &Source,
    ) -> Result<(), Stop> {
        let oldest = oldest_txn(directory);
        tell!("reader: reads the whole log again, which starts at txn {oldest}");
        if oldest > self.released.max(1) {
            return lost(format!(
                "the log starts at txn {oldest}, and the cursor at {}",
                self.released
            ));
        }
        if directory.file(&segment_name(1)).is_err() {
            count(Path::HistoryDeleted);
        }
        let mut consumer = self.consumer_at(oldest, source);
        consumer.next_txn = 0;
        consumer.read(u64::MAX, directory, source, &mut self.seen)?;
        match source.history.groups.len() - consumer.group() {
            0 => Ok(()),
            missing => lost(format!("the last {missing} groups are gone")),
        }
    }
}
