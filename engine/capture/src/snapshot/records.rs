//! The commits that a snapshot appends to the log.

use binspool_log::storage::{CopyChange, Copying, Effects, RecordKind};
use binspool_mysql::sql::quote_table;
use binspool_types::change::{SchemaChange, Statement, StatementKind, TableChange};
use binspool_types::row::TableName;

use super::chunk_read::{ChunkRead, Part};
use super::group::{begin_copy, commit_copy, now, place};
use crate::spool::Spool;

/// Makes the rows of a waiting chunk visible, but for those that are `left_out`. Each part is a transaction,
/// and a crash may come between two, so each also moves the copy past its own rows.
pub fn commit_chunk(spool: &mut Spool, reading: &ChunkRead, left_out: &[u32], copying: Copying) {
    let Some((last, earlier)) = reading.parts.split_last() else {
        return change_copies(spool, vec![CopyChange::Advanced(copying)]);
    };
    let effects = |copies| Effects {
        copies,
        audience: copying.audience.clone(),
        ..Effects::default()
    };
    for part in earlier {
        let known = spool.log.state.copies.current.as_ref();
        let unknown = copying.to_read_again.iter();
        let unknown = unknown.filter(|key| known.is_none_or(|it| !it.to_read_again.contains(key)));
        let unknown: Vec<_> = unknown.cloned().collect();
        let mut copies = vec![CopyChange::Scanned {
            after: part.last_key.clone(),
            rows: part.rows.end - part.rows.start,
        }];
        copies.extend((!unknown.is_empty()).then_some(CopyChange::ReadAgain(unknown)));
        commit_part(spool, reading, part, left_out, effects(copies));
    }
    let advanced = vec![CopyChange::Advanced(copying.clone())];
    commit_part(spool, reading, last, left_out, effects(advanced));
}

fn commit_part(
    spool: &mut Spool,
    reading: &ChunkRead,
    part: &Part,
    left_out: &[u32],
    mut effects: Effects,
) {
    let own = left_out
        .iter()
        .filter(|&&row| part.rows.contains(&row.into()));
    let left_out: Vec<_> = own.map(|&row| row - part.rows.start as u32).collect();
    let visible = part.rows.end - part.rows.start - left_out.len() as u64;
    if visible == 0 {
        return change_copies(spool, effects.copies);
    }
    effects.copy_digest = reading.digest(part, &left_out);
    (effects.changes_at, effects.left_out) = (Some(part.begin), left_out);
    commit_copy(spool, visible, effects);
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
