//! The commits that a snapshot appends to the log.

use binspool_log::storage::{Address, Begin, Commit, CopyChange, Copying, Effects, RecordKind};
use binspool_mysql::position::EventBoundary;
use binspool_mysql::sql::quote_table;
use binspool_types::change::{SchemaChange, Statement, StatementKind, TableChange};
use binspool_types::row::TableName;

use crate::spool::Spool;

/// Makes the waiting chunk's `rows` visible, but for those that are `left_out`.
pub fn commit_chunk(
    spool: &mut Spool,
    rows: u64,
    digest: u32,
    left_out: Vec<u32>,
    copying: Copying,
) {
    let mut effects = Effects::default();
    let visible = rows.saturating_sub(left_out.len() as u64);
    let chunk = spool.log.waiting_chunk.filter(|_| visible > 0);
    if chunk.is_some() {
        (effects.copy_digest, effects.audience) = (digest, copying.audience.clone());
        (effects.changes_at, effects.left_out) = (chunk, left_out);
    }
    effects.copies.push(CopyChange::Advanced(copying));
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

/// `name` is the table's in the server's own letter case.
pub fn mark_begin(
    spool: &mut Spool,
    copying: Copying,
    name: TableName,
    is_empty: bool,
    server_id: u32,
) {
    let mut schema = definition(spool, &copying.table, &name);
    schema.tables[0].is_empty = is_empty;
    let kind = if copying.is_marked {
        StatementKind::CopyBegin
    } else {
        StatementKind::SnapshotBegin
    };
    let marker = Statement {
        schema,
        ..statement(spool, kind, name)
    };
    commit_statement(
        spool,
        &marker,
        server_id,
        copying.audience.clone(),
        vec![CopyChange::Began(copying)],
    );
}

pub fn mark_row_repair(
    spool: &mut Spool,
    copying: Copying,
    name: TableName,
    extra_rows: Vec<String>,
    taken: CopyChange,
) {
    let mut schema = definition(spool, &copying.table, &name);
    schema.tables[0].extra_rows = extra_rows;
    let marker = Statement {
        schema,
        ..statement(spool, StatementKind::RowRepair, name)
    };
    commit_statement(
        spool,
        &marker,
        0,
        copying.audience.clone(),
        vec![taken, CopyChange::Began(copying)],
    );
}

fn definition(spool: &Spool, table: &TableName, name: &TableName) -> SchemaChange {
    let catalog = &spool.log.state.catalog;
    let after = catalog
        .packed(table)
        .map(|it| catalog.for_copies(table, it, &spool.policy.filter));
    SchemaChange {
        tables: vec![TableChange {
            new_name: Some(name.clone()),
            after,
            lineages: [None, catalog.lineage(table)],
            ..TableChange::default()
        }],
        server: Some(spool.dialect.version),
        collation: catalog.database_collation(&table.db),
        ..SchemaChange::default()
    }
}

pub fn mark_end(spool: &mut Spool, copying: Copying, name: TableName, server_id: u32) {
    let kind = if copying.is_row_repair {
        StatementKind::RowRepair
    } else if copying.is_marked {
        StatementKind::CopyEnd
    } else {
        StatementKind::SnapshotEnd
    };
    let marker = statement(spool, kind, name);
    commit_statement(
        spool,
        &marker,
        server_id,
        copying.audience,
        vec![CopyChange::Done(copying.table)],
    );
}

/// Tells one sink that a table which it has asked for does not exist.
pub fn drop_for(spool: &mut Spool, table: TableName, sink: &str) {
    let dropped = Statement {
        sql: format!("DROP TABLE {}", quote_table(&table)),
        schema: SchemaChange {
            tables: vec![TableChange {
                old_name: Some(table.clone()),
                ..TableChange::default()
            }],
            ..SchemaChange::default()
        },
        ..statement(spool, StatementKind::DropTable, table)
    };
    commit_statement(spool, &dropped, 0, vec![sink.to_owned()], Vec::new());
}

fn statement(spool: &Spool, kind: StatementKind, table: TableName) -> Statement {
    Statement {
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
    }
}

fn commit_statement(
    spool: &mut Spool,
    statement: &Statement,
    server_id: u32,
    audience: Vec<String>,
    copies: Vec<CopyChange>,
) {
    begin_copy(spool, server_id);
    let names = statement
        .tables
        .iter()
        .map(|table| format!("{:?} {table}", statement.kind));
    let copy_digest = crc32fast::hash(names.collect::<String>().as_bytes());
    spool.log.json(RecordKind::Statement, statement);
    commit_copy(
        spool,
        1,
        Effects {
            copies,
            copy_digest,
            audience,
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
