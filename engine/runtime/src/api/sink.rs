//! Sinks that a program brings, on the driver that runs the built-in ones.

use std::cell::{RefCell, RefMut};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use binspool_delivery::{
    self as delivery, Checkpoint, CommitPolicy, DriverConfig, DriverStep, FillOptions, Fills,
    SinkDriver, SinkSession, Takeover, Tracking, WriterIdentity,
};
use binspool_io::data_dir::claim_cursor;
use binspool_io::directory::{Access, Directory};
use binspool_log::read::{Delivery, Entry, ReadOptions};
use binspool_log::storage::CursorOwner;
use binspool_types::error::{self, ChangeError};

use super::change::{self, Change, Transaction};
use super::error::Error;
use super::follower::checked_name;
use super::tail::LogTail;
use crate::clock::{Clock, TURN_SIZE};
use crate::entropy::entropy;

/// A target that gets each change exactly once, because it commits a checkpoint together with its data.
pub trait Sink {
    /// Gives up all that is not committed, and returns the last checkpoint that is. It is called at
    /// the start, and after each failure.
    ///
    /// # Errors
    ///
    /// This and the other methods return [`Error::transient`] or [`Error::fatal`].
    fn recover(&mut self) -> Result<Option<String>, Error>;

    /// Takes one change. It must not count before the next [`commit`](Self::commit).
    fn write(&mut self, transaction: &Transaction, change: Change<'_>) -> Result<(), Error>;

    /// Makes what was written durable together with `checkpoint`: both, or neither. It is called only
    /// between the source's transactions. A commit that fails may have taken effect.
    fn commit(&mut self, checkpoint: &str) -> Result<(), Error>;
}

/// Delivers a data directory's changes to a [`Sink`]. Retention keeps all that the sink has not committed.
pub struct SinkRunner<S> {
    sink: Adapter<S>,
    driver: SinkDriver,
    tail: LogTail,
    log: Directory,
    clock: Clock,
}

/// The sink, as the driver and each of its sessions see it.
struct Adapter<S>(Rc<RefCell<S>>);

impl<S: Sink + 'static> SinkRunner<S> {
    /// `name` is what `binspool consumers` calls the sink. A sink without a checkpoint starts at the
    /// oldest retained change.
    ///
    /// # Errors
    ///
    /// If `dir` holds no log, or another runner has that name.
    pub fn open(dir: impl AsRef<Path>, name: &str, sink: S) -> Result<Self, Error> {
        let (tail, name) = (LogTail::open(dir.as_ref(), 0)?, checked_name(name)?);
        let lock = claim_cursor(dir.as_ref(), &CursorOwner::Sink(name.clone())).map_err(Error)?;
        // The filters matter only to a checkpoint inside a transaction.
        let identity = WriterIdentity {
            name,
            filters: 0,
            process: entropy().map_err(Error)?,
            fills: FillOptions::default(),
            neighbours: None,
        };
        Ok(Self {
            sink: Adapter(Rc::new(RefCell::new(sink))),
            driver: SinkDriver::new(DriverConfig {
                read: ReadOptions::default(),
                delivery: Delivery::Committed,
                tracking: Tracking::InTarget(identity),
                turn_size: TURN_SIZE,
            }),
            tail,
            log: Directory::new(dir.as_ref(), Access::Write).holding(lock),
            clock: Clock::start(),
        })
    }

    /// Delivers and commits every transaction that the log holds by now. Call it again for what has
    /// come since, or to go on after a [transient](Error::is_transient) error.
    ///
    /// # Errors
    ///
    /// If the sink fails, if its checkpoint does not fit this log, or if the log is damaged.
    pub fn catch_up(&mut self) -> Result<(), Error> {
        self.driver.finish_before(self.tail.mark()?.next_txn);
        loop {
            let now = Instant::now();
            self.log.refresh(now);
            match self
                .driver
                .turn(self.clock.at(now), &mut self.log, &mut self.sink)
                .map_err(Error)?
            {
                DriverStep::Worked => {}
                DriverStep::Idle(_) | DriverStep::Waiting(_) => return Ok(()),
                DriverStep::Failed(error, _) => return Err(Error(error)),
            }
        }
    }

    /// The sink, between calls of [`catch_up`](Self::catch_up).
    pub fn sink(&mut self) -> RefMut<'_, S> {
        self.sink.0.borrow_mut()
    }
}

impl<S> Drop for SinkRunner<S> {
    fn drop(&mut self) {
        // This saves the cursor. An old one only holds history for longer.
        let _ = self.driver.close(&mut self.log);
    }
}

impl<S: Sink + 'static> delivery::Sink for Adapter<S> {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, error::Error> {
        let json = self.0.borrow_mut().recover().map_err(|error| error.0)?;
        json.map(|json| Checkpoint::decode(json.as_bytes()))
            .transpose()
    }

    fn take_over(&mut self) -> Result<Takeover, error::Error> {
        Ok(Takeover {
            checkpoint: self.read_checkpoint()?,
            session: Box::new(Self(Rc::clone(&self.0))),
        })
    }
}

impl<S: Sink> SinkSession for Adapter<S> {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: false,
            isolates_statements: false,
            linger: Duration::ZERO,
        }
    }

    fn write(&mut self, entry: &mut Entry<'_>, _: &mut Fills) -> Result<(), ChangeError> {
        let (mut sink, transaction) = (
            self.0.borrow_mut(),
            Transaction(entry.changes.transaction.clone()),
        );
        let written = change::visit(&mut entry.changes, |change| {
            sink.write(&transaction, change)
        })?;
        written.map_err(|error| error.0.into())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), error::Error> {
        self.0
            .borrow_mut()
            .commit(&checkpoint.encode())
            .map_err(|error| error.0)
    }
}
