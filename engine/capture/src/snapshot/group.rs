//! The `Begin` and the `Commit` around whatever a snapshot appends to the log.

use binspool_log::storage::{Address, Begin, Commit, Effects, RecordKind};
use binspool_mysql::position::EventBoundary;

use crate::spool::Spool;

pub fn begin_copy(spool: &mut Spool, server_id: u32) -> Address {
    let offset = place(spool).offset;
    spool.log.record(RecordKind::Begin, |state, out| {
        let file = state.source.as_ref().map_or("", |source| &source.file);
        Begin {
            server_id,
            offset,
            file,
            thread: None,
        }
        .encode(None, out);
    })
}

pub fn commit_copy(spool: &mut Spool, visible: u64, effects: Effects) {
    let state = &spool.log.state;
    let commit = Commit {
        txn: if visible > 0 { state.next_txn() } else { 0 },
        total_changes: state.total_changes.saturating_add(visible),
        timestamp: now(spool),
        xid: None,
        gtid: None,
        repeated: true,
        place: place(spool),
        signature: None,
        effects: Effects {
            is_copy: true,
            ..effects
        },
    };
    spool.log.commit(commit);
}

pub fn place(spool: &Spool) -> EventBoundary {
    spool
        .source()
        .map_or(EventBoundary::at(0), |source| source.place)
}

pub fn now(spool: &Spool) -> u32 {
    u32::try_from(spool.log.clock).unwrap_or(u32::MAX)
}
