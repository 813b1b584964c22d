//! What every kind of reader does with a group's records.

use binspool_types::change::{Statement, StatementKinds, Transaction};
use binspool_types::filter::Filter;
use binspool_types::gtid::Gtid;

use crate::disk::Disk;
use crate::format1;
use crate::storage::{Address, Begin, Frame, FrameReader, LogFailure, RecordKind, Tail};

/// The rest of a `Begin` record.
pub(super) struct Begun {
    pub gtid: Option<Gtid>,
    pub thread: Option<u32>,
    pub end: Tail,
}

/// Notes in `transaction` where it began.
#[inline]
pub(super) fn read_begin(
    disk: &mut dyn Disk,
    frames: &mut FrameReader,
    frame: &Frame,
    transaction: &mut Transaction,
) -> Result<Begun, LogFailure> {
    let (bytes, end) = frames.record(disk, frame)?;
    let (begin, gtid) = Begin::decode(bytes).map_err(LogFailure::at(frame.address))?;
    transaction.server_id = begin.server_id;
    transaction.begin_position = begin.offset;
    begin.file.clone_into(&mut transaction.file);
    let thread = begin.thread;
    Ok(Begun { gtid, thread, end })
}

/// The statement, unless the filter or `kinds` leave it out, and the end of its record.
pub(super) fn filtered_statement(
    disk: &mut dyn Disk,
    frames: &mut FrameReader,
    frame: &Frame,
    filter: &Filter,
    kinds: StatementKinds,
) -> Result<(Option<Statement>, Address), LogFailure> {
    let (stored, end): (format1::StoredStatement, _) = frames.json(disk, frame)?;
    let mut statement = stored.upgrade();
    let is_about_database = statement.tables.is_empty();
    statement.tables.retain(|table| filter.captures(table));
    statement.schema.retain(|table| filter.captures(table));
    if let Some(table) = statement.tables.first() {
        statement.db.clone_from(&table.db);
    }
    let is_wanted = if is_about_database {
        filter.captures_database(&statement.db)
    } else {
        !statement.tables.is_empty()
    };
    let is_wanted = is_wanted && kinds.contains(statement.kind);
    Ok((is_wanted.then_some(statement), end.address))
}

pub(super) fn is_inside_group(kind: RecordKind) -> bool {
    !matches!(
        kind,
        RecordKind::Begin
            | RecordKind::Commit
            | RecordKind::Update
            | RecordKind::Checkpoint
            | RecordKind::SegmentEnd
    )
}
