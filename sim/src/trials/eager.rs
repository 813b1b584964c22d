//! Writes transactions step by step under an eager sink with a filter. After each step the sink must
//! hold all that is committed, and all but the last of the changes that have passed their checksums.

use std::time::Duration;

use binspool_delivery::SinkDriver;
use binspool_log::read::Delivery;
use binspool_log::storage::{Effects, Tail};
use binspool_types::change::{StatementKind, StatementKinds};
use binspool_types::filter::Filter;

use super::ledger::{self, LedgerSink};
use super::small_log::SmallLog;
use crate::rng::Rng;
use crate::story::tell;
use crate::verdict::{Invariant, Verdict};

const WANTED: &str = "wanted";
const STEPS: usize = 40;

/// The open transaction, as it stood at some moment.
#[derive(Clone, Copy)]
struct Moment {
    tail: Tail,
    changes: u64,
    /// How many of the wanted changes there were, and how many of those were verified.
    wanted: usize,
    verified: usize,
}

#[derive(Default)]
struct Expected {
    /// The `txn`, the `index` and the position of each wanted change.
    changes: Vec<((u64, u64), u64)>,
    committed: usize,
    /// The start of the open transaction, its savepoints, and the present.
    moments: Vec<Moment>,
    rewinds: u64,
}

impl Expected {
    fn take_step(&mut self, log: &mut SmallLog, rng: &mut Rng) {
        let Some(mut now) = self.moments.pop() else {
            let start = Moment {
                tail: log.writer.tail(),
                changes: 0,
                wanted: self.committed,
                verified: self.committed,
            };
            log.begin();
            return self.moments.extend([start; 2]);
        };
        let (db, step) = (rng.pick(&[WANTED, WANTED, WANTED, "other"]), rng.below(20));
        match step {
            0..10 => {
                let kind = [
                    StatementKind::AlterDatabase,
                    StatementKind::Truncate,
                    StatementKind::CreateIndex,
                ]
                .get(step as usize);
                match kind {
                    Some(&kind) => log.state(kind, db),
                    None => log.insert(db),
                }
                if db == WANTED && kind != Some(&StatementKind::CreateIndex) {
                    self.changes
                        .push(((log.writer.state.next_txn(), now.changes), log.position));
                }
                (now.changes, now.wanted) = (now.changes + 1, self.changes.len());
            }
            10..15 => {
                log.vouch();
                now.verified = now.wanted;
            }
            15 | 16 => self.moments.push(Moment {
                tail: log.writer.tail(),
                ..now
            }),
            17 => {
                self.moments.truncate(1 + rng.index(self.moments.len()));
                now = self.moments.pop().expect("one is left");
                log.writer.rewind(now.tail);
                self.changes.truncate(now.wanted);
                self.rewinds += 1;
                if self.moments.is_empty() {
                    return;
                }
            }
            _ => {
                log.commit(Effects::default());
                self.committed = self.changes.len();
                return self.moments.clear();
            }
        }
        self.moments.push(now);
    }

    fn held(&self) -> &[((u64, u64), u64)] {
        let verified = self.moments.last().map_or(0, |it| it.verified);
        &self.changes[..verified.saturating_sub(1).max(self.committed)]
    }
}

pub fn check(rng: &mut Rng) -> Verdict {
    let (mut log, mut sink, mut expected) = (
        SmallLog::new(rng),
        LedgerSink::default(),
        Expected::default(),
    );
    let mut config = ledger::config(rng.pick(&[None, Some("eager")]));
    config.delivery = Delivery::Eager;
    config.read.filter =
        Filter::only("the trial", &format!("{WANTED}.*")).expect("the pattern is well-formed");
    config.read.statements = StatementKinds::ALL.without(StatementKind::CreateIndex);
    let mut driver = SinkDriver::new(config);
    for step in 0..STEPS {
        // A sink goes ahead only once it has been idle.
        if step > 0 {
            expected.take_step(&mut log, rng);
            if rng.one_in(2) {
                continue;
            }
        }
        log.flush();
        let result = sink.fill(&mut driver, &mut log.directory, Duration::ZERO);
        let ledger = sink.0.borrow();
        let held: Vec<_> = ledger
            .changes
            .iter()
            .copied()
            .zip(ledger.positions.iter().copied())
            .collect();
        tell!("trial: an eager sink holds {held:?}");
        if result.is_err() || held != expected.held() || ledger.undos > expected.rewinds {
            return Err(Invariant::Delivery.broken(format!(
                "after {} rewinds and {} undos, an eager sink holds {held:?} in place of {:?}, and says {result:?}",
                expected.rewinds,
                ledger.undos,
                expected.held()
            )));
        }
    }
    Ok(())
}
