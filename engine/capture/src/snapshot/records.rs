//! The commits that a snapshot appends to the log.

use binspool_log::storage::{Address, Begin, Commit, CopyChange, Effects, RecordKind};
use binspool_mysql::position::EventBoundary;
use binspool_types::change::{SchemaChange, Statement, StatementKind};
use binspool_types::row::TableName;

use crate::spool::Spool;

/// Makes the waiting chunk's `rows` visible, but for those that are `left_out`.
pub fn commit_chunk(
    spool: &mut Spool,
    rows: u64,
    digest: u32,
    left_out: Vec<u32>,
    change: CopyChange,
) {
    let mut effects = Effects {
        copies: vec![change],
        ..Effects::default()
    };
    let visible = rows.saturating_sub(left_out.len() as u64);
    let chunk = spool.log.waiting_chunk.filter(|_| visible > 0);
    if chunk.is_some() {
        effects.copy_digest = digest;
        (effects.changes_at, effects.left_out) = (chunk, left_out);
    }
    commit_copy(spool, chunk.map_or(0, |_| visible), effects);
    spool.log.waiting_chunk = None;
}

pub fn change_copies(spool: &mut Spool, copies: Vec<CopyChange>) {
    commit_copy(
        spool,
        0,
        Effects {
            copies,
            ..Effects::default()
        },
    );
}

/// Commits a `copy_begin` or a `copy_end` with the change that it stands for.
pub fn mark_copy(
    spool: &mut Spool,
    kind: StatementKind,
    table: TableName,
    server_id: u32,
    change: CopyChange,
) {
    begin_copy(spool, server_id);
    let copy_digest = crc32fast::hash(format!("{kind:?} {table}").as_bytes());
    let marker = Statement {
        kind,
        db: table.db.clone(),
        tables: vec![table],
        default_db: String::new(),
        sql: String::new(),
        sql_mode: 0,
        session: None,
        schema: SchemaChange::default(),
        position: place(spool).offset,
        timestamp: now(spool),
    };
    spool.log.json(RecordKind::Statement, &marker);
    commit_copy(
        spool,
        1,
        Effects {
            copies: vec![change],
            copy_digest,
            ..Effects::default()
        },
    );
}

pub fn begin_copy(spool: &mut Spool, server_id: u32) -> Address {
    let offset = place(spool).offset;
    spool.log.record(RecordKind::Begin, |state, out| {
        let file = state.source.as_ref().map_or("", |source| &source.file);
        Begin {
            server_id,
            offset,
            file,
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
