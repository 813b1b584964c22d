//! Waits for a target's writer to fall silent, and meanwhile follows its checkpoint through this log.

use std::time::Duration;

use binspool_log::disk::Disk;
use binspool_log::read::{ReadOptions, ReadStep, Reader};
use binspool_log::storage::Mark;
use binspool_types::error::Error;

use crate::checkpoint::{Checkpoint, SourcePoint};
use crate::lease::{LeaseStore, Renewal};
use crate::takeover::{TargetWriter, passing_reader};
use crate::transfer::explain;

const LOOKS_PER_LEASE: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const RECORDS_PER_TURN: u32 = 4096;

pub struct Standby {
    store: Box<dyn LeaseStore>,
    lease: Duration,
    /// A process that does not get the source's changes is no better than a silent writer.
    pub is_capturing: bool,
    seen: Option<Seen>,
    reader: Option<Reader>,
}

/// The writer's last signs of life.
struct Seen {
    checkpoint: Option<Checkpoint>,
    renewal: Option<Renewal>,
    /// When they were first read, and when last. Only this process's clock counts.
    since: Duration,
    read_at: Duration,
}

pub enum StandbyStep {
    /// The writer with this id is silent. It is empty if the target has had none.
    TakeOver(String),
    Worked,
    /// `has_all` says whether the target holds all that this log has.
    Wait {
        time: Duration,
        has_all: bool,
    },
}

impl Standby {
    pub fn new(store: Box<dyn LeaseStore>, lease: Duration) -> Self {
        Self {
            store,
            lease,
            is_capturing: true,
            seen: None,
            reader: None,
        }
    }

    pub fn turn(
        &mut self,
        now: Duration,
        log: &mut dyn Disk,
        options: &ReadOptions,
        writer: &mut TargetWriter,
    ) -> Result<StandbyStep, Error> {
        let pause = (self.lease / LOOKS_PER_LEASE).min(LONGEST_PAUSE);
        let Some(mark) = Mark::read(log)? else {
            return Ok(StandbyStep::Wait {
                time: pause,
                has_all: false,
            });
        };
        let cursor_txn = writer.open_cursor(log, &mark)?;
        if self
            .seen
            .as_ref()
            .is_none_or(|it| now >= it.read_at + pause)
            && let Some(silent) = self.look(now, writer)?
        {
            self.reader = None;
            return Ok(StandbyStep::TakeOver(silent));
        }
        let held = self
            .seen
            .as_ref()
            .and_then(|it| it.checkpoint.as_ref()?.source.as_ref());
        let (Some(held), 1..) = (held, mark.visible.segment) else {
            return Ok(StandbyStep::Wait {
                time: pause,
                has_all: false,
            });
        };
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => passing_reader(log, options, cursor_txn)?,
        };
        let (mut step, mut passed) = (StandbyStep::Worked, 0);
        for _ in 0..RECORDS_PER_TURN {
            if let Some(here) = reader.replay_state().source().map(SourcePoint::from) {
                if !held.covers(&here) {
                    step = StandbyStep::Wait {
                        time: pause,
                        has_all: false,
                    };
                    break;
                }
                if reader.is_after_checkpoint() {
                    passed = reader.next_txn();
                }
            }
            match reader.visit(log, &mut |_| Ok(())).map_err(explain)? {
                ReadStep::Worked => {}
                ReadStep::Reopen => return Ok(StandbyStep::Worked),
                ReadStep::CaughtUp => {
                    step = StandbyStep::Wait {
                        time: pause,
                        has_all: reader.replay_state().source().is_some(),
                    };
                    break;
                }
            }
        }
        // Chunks of a snapshot share one place in the source, so in its own log a checkpoint's number counts too.
        let own = self.seen.iter().flat_map(|it| &it.checkpoint);
        let passed = own
            .filter(|it| it.is_of(mark.log_id))
            .fold(passed, |passed, it| passed.min(it.txn));
        // One transaction less keeps the segment that says where the source stood.
        writer.advance_cursor(log, passed.saturating_sub(1), now);
        self.reader = Some(reader);
        Ok(step)
    }

    /// Gives the writer's id if this process may take its place.
    fn look(&mut self, now: Duration, writer: &TargetWriter) -> Result<Option<String>, Error> {
        // A failure starts the wait over: the target may be down for the writer too.
        let earlier = self.seen.take();
        let (checkpoint, renewal) = (self.store.checkpoint()?, self.store.renewal()?);
        let id = checkpoint
            .as_ref()
            .map(|it| it.writer.clone())
            .unwrap_or_default();
        let renewal = renewal.filter(|it| it.writer == id);
        let lease = renewal
            .iter()
            .map(Renewal::shortest_lease)
            .fold(self.lease, Duration::max);
        let is_silent =
            |it: &Seen| self.is_capturing && it.checkpoint == checkpoint && it.renewal == renewal;
        let since = earlier.filter(is_silent).map_or(now, |it| it.since);
        self.seen = Some(Seen {
            checkpoint,
            renewal,
            since,
            read_at: now,
        });
        Ok((now >= since + lease || writer.is_named(&id)).then_some(id))
    }
}
