//! One log after another copies a table into the same Kafka topic, under the same numbers.
//! Each copy must leave only its own keys.

use std::collections::BTreeSet;

use binspool_formats::{EncoderOptions, Format};
use binspool_log::storage::{CopyChange, Copying, Effects, RecordKind};
use binspool_types::change::StatementKind;
use binspool_types::row::TableName;

use super::small_log::SmallLog;
use super::topics::deliver;
use crate::rng::Rng;
use crate::targets::Shared;
use crate::targets::kafka::{CHECKPOINT_TOPIC, Cluster};
use crate::verdict::{Invariant, Verdict};

const DB: &str = "shop";

pub fn check(rng: &mut Rng) -> Verdict {
    let format = EncoderOptions {
        format: Format::Debezium,
        keyed: true,
        ..EncoderOptions::default()
    };
    let (cluster, mut position) = (Shared::<Cluster>::default(), 100);
    for (log_id, rows) in [(1, rng.range(3..=5)), (2, rng.below(3))] {
        let mut log = SmallLog::starting_at(position, [log_id; 16], rng);
        write_copy(&mut log, rows);
        position = log.position;
        let stop = deliver(&mut log, &format, &cluster, &Shared::default(), rng);
        let keys = live_keys(&cluster.borrow());
        if stop.is_err() || keys != rows {
            return Err(Invariant::Delivery.broken(format!(
                "after log {log_id} has copied {rows} rows, a sink ends with {stop:?} and {keys} keys"
            )));
        }
    }
    Ok(())
}

fn write_copy(log: &mut SmallLog, rows: u64) {
    // A copy into a topic without records needs no mark.
    log.begin();
    log.insert(DB);
    log.commit(Effects::default());

    let table = TableName::new(DB, "t");
    let mark = |log: &mut SmallLog, kind, change| {
        log.begin();
        log.state(kind, DB);
        log.commit(Effects {
            copies: vec![change],
            ..Effects::default()
        });
    };
    mark(
        log,
        StatementKind::CopyBegin,
        CopyChange::Began(new_copy(table.clone())),
    );
    for id in 0..rows {
        log.begin();
        let record = log.head(DB);
        log.put_rows(RecordKind::Rows, &record, &[0, id as u8, 0, 0, 0]);
        log.commit(Effects::default());
    }
    mark(log, StatementKind::CopyEnd, CopyChange::Done(table));
    log.flush();
}

/// A copy that replaces what every sink has of the table, at its start.
pub(super) fn new_copy(table: TableName) -> Copying {
    Copying {
        table,
        is_marked: true,
        is_owed: false,
        is_first: false,
        is_row_repair: false,
        audience: Vec::new(),
        key_columns: Vec::new(),
        scan: Default::default(),
        to_read_again: Default::default(),
        rows: 0,
    }
}

fn live_keys(cluster: &Cluster) -> u64 {
    let mut live = BTreeSet::new();
    let messages = cluster.committed.iter();
    for message in messages.filter(|it| it.topic != CHECKPOINT_TOPIC) {
        match message.value {
            Some(_) => live.insert(&message.key),
            None => live.remove(&message.key),
        };
    }
    live.len() as u64
}
