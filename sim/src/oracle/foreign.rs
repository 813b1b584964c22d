//! Gives the sink driver a checkpoint that another log could have left in a target. It must go on with
//! exactly what the target lacks, or refuse without a write.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{
    Checkpoint, CommitPolicy, DriverConfig, DriverStep, Sink, SinkDriver, SinkSession, Takeover,
    Tracking, WriterIdentity,
};
use binspool_log::read::{Delivery, Entry, ReadOptions};
use binspool_types::error::{ChangeError, Error};

use crate::disk::Directory;
use crate::model::Flavor;
use crate::model::gtid::{Gtid, Origin};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, tell};
use crate::verdict::{Invariant, Verdict};

/// How the other log differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Difference {
    OnlyId,
    /// This log, before a repair that has renumbered it.
    Numbers,
    /// This log, restored, and then fed otherwise.
    Digest,
    /// This log, restored, and then at the same place after fewer transactions.
    Count,
    OpenTransaction,
    /// This log, restored, and then given another transaction under the number of the open one.
    SameNumber,
    Filters,
    /// It has had a transaction first that this log has later, or never.
    Order,
    /// It began earlier, and the target needs what lies between.
    Start,
    /// It went by the positions of another server.
    Server,
}

/// A target that takes a checkpoint after every change.
#[derive(Default)]
struct Ledger {
    checkpoints: Vec<Checkpoint>,
    /// The `txn` and `index` of each.
    changes: Vec<(u64, u64)>,
    was_taken_over: bool,
}

#[derive(Clone, Default)]
struct LedgerSink(Rc<RefCell<Ledger>>);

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
            linger: Duration::ZERO,
        }
    }

    fn write(&mut self, entry: &mut Entry<'_>) -> Result<(), ChangeError> {
        let (changes, transaction) = (&entry.changes, entry.changes.transaction);
        let indexes = changes.index()..changes.end_index();
        self.0
            .borrow_mut()
            .changes
            .extend(indexes.map(|index| (transaction.txn, index)));
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        self.0.borrow_mut().checkpoints.push(checkpoint.clone());
        Ok(())
    }

    fn wants_commit(&self, _: Duration) -> bool {
        true
    }
}

fn deliver(
    log: &mut Directory,
    name: &str,
    checkpoint: Option<Checkpoint>,
) -> (Ledger, Result<(), Error>) {
    let mut sink = LedgerSink::default();
    sink.0.borrow_mut().checkpoints.extend(checkpoint);
    let mut driver = SinkDriver::new(DriverConfig {
        read: ReadOptions {
            read_size: 4096,
            ..ReadOptions::default()
        },
        delivery: Delivery::Committed,
        tracking: Tracking::InTarget(WriterIdentity {
            name: name.into(),
            filters: 0,
            process: [1; 16],
        }),
        turn_size: 1000,
    });
    driver.finish();
    let mut turns = (0..1000).map(|_| driver.turn(Duration::ZERO, log, &mut sink));
    let end = turns
        .find(|step| *step != Ok(DriverStep::Worked))
        .expect("the driver catches up");
    (sink.0.take(), end.map(drop))
}

/// The log must hold all of its history.
pub fn check(log: &mut Directory, flavor: Flavor, rng: &mut Rng) -> Verdict {
    let (whole, _) = deliver(log, "first", None);
    let is_usable = |it: &&Checkpoint| {
        it.txn > 0
            && whole
                .changes
                .iter()
                .any(|&change| change >= (it.txn, it.index))
    };
    let checkpoints: Vec<_> = whole.checkpoints.iter().filter(is_usable).collect();
    let is_confused = |pair: &[&Checkpoint]| {
        let between = pair[0].txn..pair[1].txn;
        pair[0].digest == pair[1].digest && whole.changes.iter().any(|it| between.contains(&it.0))
    };
    if checkpoints.windows(2).any(is_confused) {
        return Err(Invariant::Refusal.broken("two places in the log have one digest"));
    }
    for attempt in 0..checkpoints.len().min(3) {
        let own = rng.pick(&checkpoints);
        check_stored_form(own, rng)?;
        let difference = match own.open.is_some() && rng.one_in(2) {
            true => rng.pick(&[
                Difference::OpenTransaction,
                Difference::SameNumber,
                Difference::Filters,
            ]),
            false => rng.pick(&[
                Difference::OnlyId,
                Difference::Numbers,
                Difference::Digest,
                Difference::Count,
                Difference::Order,
                Difference::Start,
                Difference::Server,
            ]),
        };
        let Some(foreign) = forge(own, difference, &checkpoints, flavor) else {
            continue;
        };
        tell!(
            "a target has a checkpoint that differs in {difference:?}: {}",
            foreign.encode()
        );
        let (ledger, result) = deliver(log, &attempt.to_string(), Some(foreign));
        let lacking = whole
            .changes
            .iter()
            .filter(|&&change| change >= (own.txn, own.index));
        let is_right = match difference {
            Difference::OnlyId | Difference::Numbers => {
                result.is_ok() && lacking.eq(&ledger.changes)
            }
            Difference::Start => result.is_err() && !ledger.was_taken_over,
            _ => result.is_err() && ledger.changes.is_empty(),
        };
        if !is_right {
            let evidence = format!(
                "at a checkpoint that differs in {difference:?}, a sink got {:?} and ended with {result:?}",
                ledger.changes
            );
            return Err(Invariant::Refusal.broken(evidence));
        }
        count(if result.is_ok() {
            Path::ForeignCheckpointTaken
        } else {
            Path::RefusedForeignCheckpoint
        });
    }
    Ok(())
}

/// One of a later release, and one that is cut short, must be refused.
fn check_stored_form(own: &Checkpoint, rng: &mut Rng) -> Verdict {
    let later = Checkpoint {
        version: own.version + 1,
        ..own.clone()
    };
    let json = own.encode();
    let torn = &json.as_bytes()[..rng.index(json.len())];
    match [later.encode().as_bytes(), torn].map(Checkpoint::decode) {
        [Err(_), Err(_)] => Ok(()),
        taken => Err(Invariant::Refusal.broken(format!("unfit checkpoints give {taken:?}"))),
    }
}

/// `None` if this checkpoint cannot differ so.
fn forge(
    own: &Checkpoint,
    difference: Difference,
    all: &[&Checkpoint],
    flavor: Flavor,
) -> Option<Checkpoint> {
    let other_digest = own.digest.map(|digest| !digest);
    let mut foreign = Checkpoint {
        log: "another".into(),
        txn: own.txn + 3,
        digest: other_digest,
        ..own.clone()
    };
    match difference {
        Difference::OnlyId => {}
        Difference::Numbers => {
            (foreign.log, foreign.txn, foreign.epoch) = (own.log.clone(), own.txn, own.epoch + 1)
        }
        Difference::Digest => (foreign.log, foreign.txn) = (own.log.clone(), own.txn),
        Difference::Count => (foreign.log, foreign.txn) = (own.log.clone(), own.txn + 1000),
        Difference::OpenTransaction => {
            let other = all
                .iter()
                .filter(|it| it.txn != own.txn)
                .find_map(|it| it.open.clone());
            foreign.open = other.or(Some("another".into()));
        }
        Difference::SameNumber => {
            foreign = Checkpoint {
                open: Some("copy".into()),
                ..own.clone()
            }
        }
        Difference::Filters => foreign.filters += 1,
        Difference::Order => {
            let stranger = Gtid {
                origin: Origin::Third,
                lane: if flavor == Flavor::MySql { 0 } else { 7 },
                number: 1,
            };
            let gtids = foreign.source.as_mut()?.gtids.as_mut()?;
            *gtids = format!("{gtids},{}", stranger.text(flavor)).parse().ok()?;
        }
        Difference::Server => {
            let source = foreign.source.as_mut()?;
            (source.server, source.gtids) = ("another".into(), None);
        }
        Difference::Start => {
            let restart = foreign.restart.as_mut()?;
            (restart.position.file, restart.gtids) = ("binlog.000000".into(), None);
        }
    }
    Some(foreign)
}
