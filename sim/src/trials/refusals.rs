//! A target refuses some changes, and says so only later. Each must be found, and only those be skipped.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{
    Checkpoint, CommitPolicy, DriverStep, Fills, Sink, SinkDriver, SinkSession, Takeover,
};
use binspool_log::read::Entry;
use binspool_log::storage::{Effects, RecordKind};
use binspool_types::change::{ChangeId, Content, StatementKind};
use binspool_types::error::{ChangeError, Error};

use super::ledger;
use super::small_log::{ROW, SmallLog};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::count;
use crate::verdict::{Invariant, Verdict};

struct Target {
    refused: BTreeSet<ChangeId>,
    committed: Vec<ChangeId>,
    checkpoint: Option<Checkpoint>,
    splits_transactions: bool,
    /// Whether the target can report a refusal before the commit.
    can_flush: bool,
    /// Whether it can name a change that is not later than the one at fault.
    gives_hints: bool,
    rng: Rng,
}

#[derive(Clone)]
struct Session {
    target: Rc<RefCell<Target>>,
    written: Vec<ChangeId>,
}

pub fn check(rng: &mut Rng) -> Verdict {
    let (mut log, mut all) = (SmallLog::new(rng), Vec::new());
    for txn in 1..=rng.range(1..=5) {
        log.begin();
        let mut changes = 0;
        for _ in 0..rng.pick(&[1, 3, 60]) {
            let mut record = log.head("shop");
            record.head.count = rng.range(1..=8);
            log.put_rows(
                RecordKind::Rows,
                &record,
                &ROW.repeat(record.head.count as usize),
            );
            changes += record.head.count;
        }
        if rng.one_in(3) {
            log.state(StatementKind::Truncate, "shop");
            changes += 1;
        }
        log.commit(Effects::default());
        all.extend((0..changes).map(|index| (txn, index)));
    }
    log.flush();
    let refused: BTreeSet<_> = (0..rng.range(1..=3)).map(|_| rng.pick(&all)).collect();
    let splits_transactions = rng.one_in(2);
    let target = Target {
        refused: refused.clone(),
        committed: Vec::new(),
        checkpoint: None,
        splits_transactions,
        can_flush: !splits_transactions || rng.one_in(2),
        gives_hints: rng.one_in(2),
        rng: rng.fork(),
    };
    let mut sink = Session {
        target: Rc::new(RefCell::new(target)),
        written: Vec::new(),
    };
    let (mut skipped, mut driver) = (BTreeSet::new(), None);
    for _ in 0..10_000 {
        // After a crash only the skipped changes are known.
        driver.take_if(|_| rng.one_in(200));
        let running = driver.get_or_insert_with(|| {
            let mut config = ledger::config(Some("picky"));
            config.turn_size = rng.pick(&[50, 1000]);
            let mut driver = SinkDriver::new(config);
            driver.skip(skipped.clone());
            driver.finish();
            driver
        });
        match (
            running.turn(Duration::ZERO, &mut log.directory, &mut sink),
            running.refused(),
        ) {
            (Ok(DriverStep::Idle(_)), _) => break,
            (Ok(_), _) => {}
            (Err(_), Some(found)) if refused.difference(&skipped).next() == Some(&found) => {
                // The operator does not always skip the change before the next try.
                skipped.extend(rng.one_in(2).then_some(found));
                running.skip(skipped.clone());
            }
            (Err(error), found) => {
                return Err(Invariant::Refusal.broken(format!(
                    "of {refused:?}, with {skipped:?} skipped, a sink blames {found:?}: {error}"
                )));
            }
        }
    }
    count(Path::RefusalSkipped);
    all.retain(|it| !refused.contains(it));
    let target = sink.target.borrow();
    match target.committed == all {
        true => Ok(()),
        false => Err(Invariant::Delivery.broken(format!(
            "without {refused:?}, a target has {:?}",
            target.committed
        ))),
    }
}

impl Sink for Session {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        Ok(self.target.borrow().checkpoint.clone())
    }

    fn take_over(&mut self) -> Result<Takeover, Error> {
        Ok(Takeover {
            checkpoint: self.read_checkpoint()?,
            session: Box::new(self.clone()),
        })
    }
}

impl Session {
    fn first_refused(&self) -> Option<usize> {
        self.written
            .iter()
            .position(|it| self.target.borrow().refused.contains(it))
    }
}

impl SinkSession for Session {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: self.target.borrow().splits_transactions,
            isolates_statements: true,
            linger: Duration::ZERO,
        }
    }

    fn write(&mut self, entry: &mut Entry<'_>, _: &mut Fills) -> Result<(), ChangeError> {
        let (txn, index) = (entry.changes.transaction.txn, entry.changes.ordinal.index);
        match &mut entry.changes.content {
            Content::Statement(_) => self.written.push((txn, index)),
            Content::Rows(rows) => {
                let mut cursor = rows.cursor();
                while let Some(row) = cursor.next_row()? {
                    self.written.push((txn, index + row.number));
                }
            }
        }
        let answers = self.target.borrow_mut().rng.one_in(20);
        Ok(if answers && self.can_flush() {
            self.flush()
        } else {
            Ok(())
        }?)
    }

    fn can_flush(&self) -> bool {
        self.target.borrow().can_flush
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.first_refused().map_or(Ok(()), |_| {
            Err(Error::needs_person("a change is refused", "Skip it"))
        })
    }

    fn first_suspect(&self) -> Option<ChangeId> {
        let at = self
            .first_refused()
            .filter(|_| self.target.borrow().gives_hints)?;
        Some(self.written[at.saturating_sub(at % 3)])
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        self.flush()?;
        let target = &mut *self.target.borrow_mut();
        target.committed.append(&mut self.written);
        target.checkpoint = Some(checkpoint.clone());
        Ok(())
    }
}
