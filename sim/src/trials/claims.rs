//! When a sink may take a target, and how far its checkpoint moves without a change to deliver.

use std::time::Duration;

use binspool_delivery::{Checkpoint, DriverStep, Resumption, SinkDriver};
use binspool_log::read::first_txn;
use binspool_log::storage::{Cursor, CursorOwner, Effects};
use binspool_types::filter::Filter;

use super::ledger::{self, LedgerSink};
use super::small_log::SmallLog;
use crate::rng::Rng;
use crate::verdict::{Invariant, Verdict};

const TRANSACTIONS: u64 = 4;

pub fn check(rng: &mut Rng) -> Verdict {
    let mut log = SmallLog::new(rng);
    for _ in 0..TRANSACTIONS {
        log.begin();
        (0..2).for_each(|_| log.insert("shop"));
        log.commit(Effects::default());
    }
    log.flush();
    let checked = match rng.below(3) {
        0 => check_gone_back(&mut log, rng),
        1 => check_stop(&mut log, rng),
        _ => check_backlog(&mut log),
    };
    checked.map_err(|evidence| Invariant::Refusal.broken(evidence))
}

fn place_cursor(log: &mut SmallLog, sink: &str, next_txn: u64) {
    let owner = CursorOwner::Sink(sink.into());
    let mut cursor = Cursor::open(&mut log.directory, log.writer.mark().log_id, owner)
        .expect("it has no faults");
    cursor
        .save(&mut log.directory, next_txn)
        .expect("it has no faults");
}

/// A target that has gone back to its first checkpoint, or to none, may start again only if that is sure to lose nothing.
fn check_gone_back(log: &mut SmallLog, rng: &mut Rng) -> Result<(), String> {
    let mut first = LedgerSink::default();
    let filled = first.fill(
        &mut SinkDriver::new(ledger::config(Some("first"))),
        &mut log.directory,
        Duration::ZERO,
    );
    filled.map_err(|error| error.to_string())?;
    let (claim, last) = (first.0.borrow().checkpoints[0].clone(), first.last());
    let stored = match rng.below(4) {
        0 => None,
        1 => Some(Checkpoint {
            restart: None,
            ..claim
        }),
        2 => Some(Checkpoint {
            restart: last.restart.clone(),
            ..claim
        }),
        _ => Some(claim),
    };
    // The last transaction stays, so the log never starts where the last checkpoint is.
    place_cursor(log, "first", TRANSACTIONS);
    let has_deleted = rng.one_in(2)
        && log.delete_history()
        && first_txn(&mut log.directory, &log.writer.mark()).expect("it has no faults") > 1;
    // A takeover that died may have moved the cursor back, so a checkpoint that names its start must tell alone.
    let names_start = stored.as_ref().is_some_and(|it| it.restart.is_some());
    let cursor_txn = match has_deleted && !names_start {
        true => 2,
        false => rng.below(3),
    };
    place_cursor(log, "second", cursor_txn);
    let mut sink = LedgerSink::holding(stored.clone());
    let result = sink.fill(
        &mut SinkDriver::new(ledger::config(Some("second"))),
        &mut log.directory,
        Duration::ZERO,
    );
    let goes_on = !has_deleted && (stored.is_some() || cursor_txn < 2);
    let wanted = if goes_on {
        (true, 2 * TRANSACTIONS)
    } else {
        (false, 0)
    };
    if (result.is_ok(), sink.0.borrow().changes.len() as u64) != wanted {
        return Err(format!(
            "with its cursor at txn {cursor_txn} and the checkpoint {stored:?}, a sink ends with {result:?}"
        ));
    }
    let mut stranger = last.clone();
    stranger.restart = stranger.restart.filter(|_| rng.one_in(2));
    stranger
        .restart
        .iter_mut()
        .for_each(|it| it.server = "another".into());
    match Resumption::find(&[("one".into(), last), ("other".into(), stranger)], None) {
        Ok(found) => Err(format!("checkpoints of two histories give {found:?}")),
        Err(_) => Ok(()),
    }
}

/// A sink with `Tracking::ByNumber` must get a checkpoint when it stops, unless that is inside a transaction.
fn check_stop(log: &mut SmallLog, rng: &mut Rng) -> Result<(), String> {
    let (mut sink, mut config) = (LedgerSink::default(), ledger::config(None));
    (sink.0.borrow_mut().is_patient, config.turn_size) = (true, 1);
    let mut driver = SinkDriver::new(config);
    for _ in 0..rng.below(40) {
        driver
            .turn(Duration::ZERO, &mut log.directory, &mut sink)
            .map_err(|error| error.to_string())?;
    }
    let next_txn = driver.next_txn().unwrap_or(0);
    let (had, stored) = (
        sink.0.borrow().changes.len() as u64,
        sink.0.borrow().checkpoints.len(),
    );
    driver
        .stop(Duration::ZERO, &mut log.directory)
        .map_err(|error| error.to_string())?;
    let is_right = match sink.0.borrow().checkpoints.len() - stored {
        0 => had < 2 * TRANSACTIONS || sink.last().txn == next_txn,
        _ => (sink.last().txn, had) == (next_txn, 2 * next_txn.saturating_sub(1)),
    };
    is_right
        .then_some(())
        .ok_or_else(|| format!("after {had} changes, a sink stops with {:?}", sink.last()))
}

/// A backlog that the filter leaves out must move the checkpoint before it has all been read.
fn check_backlog(log: &mut SmallLog) -> Result<(), String> {
    let (mut sink, mut config) = (LedgerSink::default(), ledger::config(Some("idle")));
    (sink.0.borrow_mut().is_patient, config.turn_size) = (true, 1);
    config.read.filter = Filter::only("the trial", "other.*").expect("the pattern is well-formed");
    let mut driver = SinkDriver::new(config);
    let mut seconds = (0..).map(Duration::from_secs);
    seconds.find(|&now| driver.turn(now, &mut log.directory, &mut sink) != Ok(DriverStep::Worked));
    let numbers: Vec<_> = sink
        .0
        .borrow()
        .checkpoints
        .iter()
        .map(|it| it.txn)
        .collect();
    let is_right = (2..=TRANSACTIONS + 1).all(|txn| numbers.contains(&txn));
    is_right.then_some(()).ok_or_else(|| {
        format!("over a backlog that it leaves out, a sink's checkpoints are at {numbers:?}")
    })
}
