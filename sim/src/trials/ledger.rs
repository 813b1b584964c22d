//! A target that only keeps a list of what it is given.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{
    Checkpoint, CommitPolicy, DriverConfig, DriverStep, FillOptions, Fills, Sink, SinkDriver,
    SinkSession, SourcePoint, Takeover, Tracking, WriterIdentity,
};
use binspool_log::read::{Delivery, Entry, ReadOptions};
use binspool_types::change::Content;
use binspool_types::error::{ChangeError, Error};

use crate::disk::Directory;

#[derive(Default)]
pub struct Ledger {
    pub checkpoints: Vec<Checkpoint>,
    /// The `txn` and `index` of each change that is not undone.
    pub changes: Vec<(u64, u64)>,
    /// The binlog position of each of `changes`.
    pub positions: Vec<u64>,
    /// The `txn` of each change of a snapshot, and where the source stood.
    pub copies: Vec<(u64, Option<SourcePoint>)>,
    pub undos: u64,
    pub was_taken_over: bool,
    /// The sink never asks for a commit. Otherwise it asks after every change.
    pub is_patient: bool,
}

#[derive(Clone, Default)]
pub struct LedgerSink(pub Rc<RefCell<Ledger>>);

/// A sink without a name is tracked by transaction number alone.
pub fn config(name: Option<&str>) -> DriverConfig {
    let identity = |name: &str| WriterIdentity {
        name: name.into(),
        filters: 0,
        process: [1; 16],
        fills: FillOptions::default(),
        neighbours: None,
    };
    DriverConfig {
        read: ReadOptions {
            read_size: 4096,
            ..ReadOptions::default()
        },
        delivery: Delivery::Committed,
        tracking: name.map_or(Tracking::ByNumber, |name| {
            Tracking::InTarget(identity(name))
        }),
        turn_size: 1000,
    }
}

impl LedgerSink {
    pub fn holding(checkpoint: Option<Checkpoint>) -> Self {
        let sink = Self::default();
        sink.0.borrow_mut().checkpoints.extend(checkpoint);
        sink
    }

    /// Turns the driver until it is idle or stops.
    pub fn fill(
        &mut self,
        driver: &mut SinkDriver,
        log: &mut Directory,
        now: Duration,
    ) -> Result<(), Error> {
        let mut turns = (0..1000).map(|_| driver.turn(now, log, self));
        let end = turns.find(|step| *step != Ok(DriverStep::Worked));
        end.expect("the driver catches up").map(drop)
    }

    pub fn last(&self) -> Checkpoint {
        self.0
            .borrow()
            .checkpoints
            .last()
            .cloned()
            .unwrap_or_default()
    }
}

impl Sink for LedgerSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        Ok(self.0.borrow().checkpoints.last().cloned())
    }

    fn take_over(&mut self) -> Result<Takeover, Error> {
        self.0.borrow_mut().was_taken_over = true;
        Ok(Takeover {
            checkpoint: self.read_checkpoint()?,
            session: Box::new(self.clone()),
        })
    }
}

impl SinkSession for LedgerSink {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: true,
            isolates_statements: false,
            linger: Duration::from_secs(self.0.borrow().is_patient.into()),
        }
    }

    fn write(&mut self, entry: &mut Entry<'_>, _: &mut Fills) -> Result<(), ChangeError> {
        let (changes, ledger) = (&entry.changes, &mut *self.0.borrow_mut());
        let txn = changes.transaction.txn;
        for index in changes.index()..changes.end_index() {
            ledger.changes.push((txn, index));
            ledger.positions.push(match &changes.content {
                Content::Rows(rows) => rows.head.position,
                Content::Statement(statement) => statement.position,
            });
        }
        if changes.transaction.is_copy {
            ledger
                .copies
                .push((txn, entry.state.source().map(SourcePoint::from)));
        }
        Ok(())
    }

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError> {
        let ledger = &mut *self.0.borrow_mut();
        ledger.changes.retain(|it| it.0 != txn);
        ledger.positions.truncate(ledger.changes.len());
        ledger.undos += 1;
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        self.0.borrow_mut().checkpoints.push(checkpoint.clone());
        Ok(())
    }

    fn wants_commit(&self, _: Duration) -> bool {
        !self.0.borrow().is_patient
    }
}
