//! The log's side of a capture: when to open, write, sync and trim it, and what to do when the disk fails.

use std::io;
use std::time::Duration;

use binspool_log::storage::{
    DiskJob, LogFailure, LogSizes, Mark, Outcome, Recovered, RetentionDecision,
};
use binspool_mysql::schema::Fallback;
use binspool_types::error::Error;
use binspool_types::simulation::{self, RareStep};

use super::config::Config;
use crate::notice::Notice;
use crate::spool::Policy;
use crate::transaction::Assembler;

/// This many failures with no success between them end the run, unless the disk is only full.
const MAX_FAILURES: u32 = 4;
/// Retention is reviewed once in this many `Limits::settle` intervals and when a segment ends. At
/// `--max-bytes` it is reviewed this many times in each interval.
const SETTLES_PER_REVIEW: u32 = 10;

pub(super) struct Storage {
    /// `None` until the log is open, and again after the disk fails.
    pub assembler: Option<Assembler>,
    /// The mark as the disk has it.
    pub published: Option<Mark>,
    pub is_full: bool,
    is_busy: bool,
    failures: u32,
    /// How large the log was to become when the disk last failed.
    failed_at_bytes: u64,
    /// When to open the log or, once it is open, to write what no reader waits for.
    due_at: Option<Duration>,
    /// When retention was last looked at, and in which segment the log then ended.
    reviewed: Option<(Duration, u64)>,
}

/// What a finished job means for the rest of the capture.
pub(super) enum StorageEvent {
    None,
    Opened(Notice),
    /// The log is closed, and will be opened anew.
    Lost(Notice),
}

impl Storage {
    pub fn new(now: Duration) -> Self {
        Self {
            assembler: None,
            published: None,
            is_full: false,
            is_busy: false,
            failures: 0,
            failed_at_bytes: 0,
            due_at: Some(now),
            reviewed: None,
        }
    }

    /// Whether an exit must wait for the disk. A recovery does not count: it can be long, and is safe to kill.
    pub fn is_writing(&self) -> bool {
        self.is_busy && self.assembler.is_some()
    }

    pub fn is_at_max_bytes(&self) -> bool {
        self.assembler
            .as_ref()
            .is_some_and(|assembler| assembler.spool().log.is_at_max_bytes())
    }

    pub fn wake_at(&self, config: &Config) -> Option<Duration> {
        self.due_at
            .into_iter()
            .chain(self.review_at(config))
            .min()
            .filter(|_| !self.is_busy)
    }

    fn review_at(&self, config: &Config) -> Option<Duration> {
        // A job has one outcome, and a search for a savepoint takes it.
        let log = &self
            .assembler
            .as_ref()
            .filter(|assembler| !assembler.is_waiting())?
            .spool()
            .log;
        let segment = log.mark().visible.segment;
        let interval = match (log.is_at_max_bytes() && segment != 0, log.has_history()) {
            (true, _) => config.limits.settle / SETTLES_PER_REVIEW,
            (false, true) => config.limits.settle * SETTLES_PER_REVIEW,
            (false, false) => return None,
        };
        Some(
            self.reviewed
                .filter(|&(_, then)| then == segment)
                .map_or(Duration::ZERO, |(at, _)| at + interval),
        )
    }

    /// The disk's next job, if it is free and one is due. When the run is ending, all pending writes are due.
    pub fn poll(&mut self, now: Duration, is_ending: bool, config: &Config) -> Option<DiskJob> {
        if self.is_busy {
            return None;
        }
        let is_due = self.due_at.take_if(|due_at| now >= *due_at).is_some();
        let is_review_due = self.review_at(config).is_some_and(|at| {
            at == Duration::ZERO || !is_ending && (at <= now || simulation::takes(RareStep::Review))
        });
        let job = match &mut self.assembler {
            None => (is_due && !is_ending)
                .then(|| DiskJob::recover(config.entropy, config.limits.log.frame)),
            Some(assembler) => {
                let log = &mut assembler.spool_mut().log;
                log.clock = config.wall_clock.saturating_add(now.as_secs());
                if is_review_due {
                    log.review(self.is_full);
                    self.reviewed = Some((now, log.mark().visible.segment));
                }
                let settles = (is_due || is_ending) && !log.is_settled();
                let job = (settles || log.is_due()).then(|| log.take_job(settles));
                if !log.is_settled() {
                    self.due_at.get_or_insert(now + config.limits.settle);
                }
                job
            }
        };
        self.is_busy = job.is_some();
        job
    }

    pub fn finish(
        &mut self,
        now: Duration,
        mut job: DiskJob,
        is_ending: bool,
        config: &Config,
    ) -> Result<StorageEvent, Error> {
        self.is_busy = false;
        let outcome = job.take_outcome();
        let Some(assembler) = self
            .assembler
            .as_mut()
            .filter(|_| !matches!(outcome, Outcome::Failed(_)))
        else {
            return match outcome {
                Outcome::Recovered(recovered) => Ok(self.open(now, *recovered, config)),
                Outcome::Failed(failure) => self.fail(now, failure, is_ending, config),
                _ => Ok(StorageEvent::None),
            };
        };
        // Writing again what a recovery has cut does not show that the disk works.
        let has_committed = self
            .published
            .is_some_and(|mark| mark.committed != assembler.spool().log.mark().committed);
        if has_committed
            || job.has_written() && assembler.spool().log.bytes() > self.failed_at_bytes
        {
            (self.failures, self.is_full) = (0, false);
        }
        assembler.spool_mut().log.recycle(job);
        self.published = Some(assembler.spool().log.mark());
        match outcome {
            Outcome::Searched(savepoint) => assembler.roll_back_to(savepoint)?,
            Outcome::Reviewed(decision) => apply_retention(assembler, decision, is_ending)?,
            _ => {}
        }
        Ok(StorageEvent::None)
    }

    fn open(&mut self, now: Duration, recovered: Recovered, config: &Config) -> StorageEvent {
        let Recovered {
            cut,
            passed_mark,
            mark,
            ..
        } = recovered;
        let notice = Notice::Recovered {
            next_txn: recovered.state.next_txn(),
            cut,
            passed_mark,
            open_transaction: recovered.open.is_some(),
        };
        let policy = Policy {
            filter: config.filter.clone(),
            on_statement: config.on_statement,
            on_unlogged: config.on_unlogged,
            keeps_sql: config.keeps_sql,
            sinks: config.sinks.clone(),
            sinks_apply_edits: config.sinks_apply_edits,
            fallback: Fallback::None,
            skips_repeats: true,
            copies: config.snapshot.tables.clone(),
        };
        let sizes = LogSizes {
            segment: config.retention.segment_size(config.limits.log.segment),
            ..config.limits.log
        };
        let assembler = self
            .assembler
            .insert(Assembler::new(sizes, policy, recovered));
        assembler.spool_mut().log.retention = config.retention;
        assembler.spool_mut().log.clock = config.wall_clock.saturating_add(now.as_secs());
        assembler.snapshot_context().forget_uncaptured();
        if let Some(source) = assembler
            .source()
            .filter(|_| config.from.is_some() && self.published.is_none())
        {
            assembler.notify(Notice::StartIgnored(source.position()));
        }
        (self.published, self.reviewed) = (Some(mark), None);
        StorageEvent::Opened(notice)
    }

    /// After a failed write or sync nothing in memory says what the disk holds, so the log is opened anew.
    fn fail(
        &mut self,
        now: Duration,
        failure: LogFailure,
        is_ending: bool,
        config: &Config,
    ) -> Result<StorageEvent, Error> {
        if let Some(assembler) = self.assembler.take() {
            self.failed_at_bytes = assembler.spool().log.bytes();
        }
        self.due_at = None;
        self.failures = self.failures.saturating_add(1);
        let LogFailure::Io(error) = &failure else {
            return Err(failure.into());
        };
        self.is_full = matches!(
            error.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
        );
        let is_hopeless = matches!(
            error.kind(),
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem
        );
        if is_ending || !self.is_full && (is_hopeless || self.failures >= MAX_FAILURES) {
            return Err(failure.into());
        }
        self.due_at = Some(now + config.limits.backoff.after(self.failures));
        Ok(StorageEvent::Lost(Notice::DiskFailed {
            error: error.to_string(),
            is_full: self.is_full,
        }))
    }
}

fn apply_retention(
    assembler: &mut Assembler,
    decision: RetentionDecision,
    is_ending: bool,
) -> Result<(), Error> {
    let unfreeable = assembler.spool_mut().log.apply_retention(decision);
    match unfreeable.zip(assembler.spool().log.retention.max_bytes) {
        Some((bytes, max)) if bytes >= max && !is_ending => {
            let size = assembler.open_transaction(0).and_then(|open| open.size);
            let size = size
                .map(|size| format!(", which has {size} bytes of binlog,"))
                .unwrap_or_default();
            Err(Error::needs_person(
                format!(
                    "the next transaction{size} can never fit: with it, what no retention can free has reached --max-bytes ({max} bytes)"
                ),
                "Raise --max-bytes and start again on the same directory: nothing is lost",
            ))
        }
        _ => Ok(()),
    }
}
