//! Gives the sink driver a checkpoint that another log could have left in a target. It must go on with
//! exactly what the target lacks, or refuse without a write.

use std::time::Duration;

use binspool_delivery::SourcePoint;
use binspool_delivery::{Checkpoint, SinkDriver};
use binspool_types::error::Error;

use super::ledger::{self, Ledger, LedgerSink};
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

fn deliver(
    log: &mut Directory,
    name: &str,
    checkpoint: Option<Checkpoint>,
) -> (Ledger, Result<(), Error>) {
    let mut sink = LedgerSink::holding(checkpoint);
    let mut driver = SinkDriver::new(ledger::config(Some(name)));
    driver.finish();
    let result = sink.fill(&mut driver, log, Duration::ZERO);
    (sink.0.take(), result)
}

/// The log must hold all of its history.
pub fn check(log: &mut Directory, flavor: Flavor, rng: &mut Rng) -> Verdict {
    let (whole, delivered) = deliver(log, "first", None);
    delivered.map_err(|error| Invariant::Refusal.broken(format!("a new sink stops: {error}")))?;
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
        let foreign_open = foreign.open.clone().unwrap_or_default();
        let (ledger, result) = deliver(log, &attempt.to_string(), Some(foreign));
        let lacking = whole
            .changes
            .iter()
            .filter(|&&change| change >= (own.txn, own.index));
        // Another log's chunks are not this one's. Those at the checkpoint's own place come again, and earlier ones do not.
        let is_here = |source: &Option<SourcePoint>| match (source, &own.source) {
            (Some(source), Some(own)) => source.covers(own) && own.covers(source),
            _ => *source == own.source,
        };
        let first_copy = whole
            .copies
            .iter()
            .find(|(txn, source)| *txn <= own.txn && is_here(source));

        let is_right = match (difference, first_copy) {
            (Difference::Start, _) => result.is_err() && !ledger.was_taken_over,
            (Difference::OnlyId | Difference::Numbers, None) => {
                result.is_ok() && lacking.eq(&ledger.changes)
            }
            (Difference::OnlyId, Some((txn, _)))
                if own.open.as_ref().is_none_or(|it| it.starts_with("copy")) =>
            {
                result.is_ok()
                    && whole
                        .changes
                        .iter()
                        .filter(|it| it.0 >= *txn)
                        .eq(&ledger.changes)
            }
            // Only a transaction of the source's can show that the order or the server differs.
            (Difference::Order | Difference::Server, _)
                if lacking
                    .clone()
                    .all(|it| whole.copies.iter().any(|copy| copy.0 == it.0)) =>
            {
                continue;
            }
            (_, Some(_)) => continue,
            (Difference::OpenTransaction, None) if foreign_open.starts_with("copy") => continue,
            (_, None) => result.is_err() && ledger.changes.is_empty(),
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

/// A checkpoint of a later release, and a truncated one, must be refused.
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

/// `own` as the other log would have written it, or `None` if `difference` does not apply to it.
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
