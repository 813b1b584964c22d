//! Lists the source's transactions without decoding their rows.
//!
//! It passes by the segments whose index rules them out, and jumps over each group that has a summary. The rows of
//! other groups are counted from their heads.

use std::ops::Range;

use binspool_types::change::{Statement, StatementKinds, Transaction};
use binspool_types::row::TableName;

use super::decoders::DecoderCache;
use super::options::ReadOptions;
use super::records::{filtered_statement, is_inside_group, read_begin};
use crate::disk::Disk;
use crate::storage::{
    Address, Commit, Frame, FrameReader, LogFailure, Mark, RecordKind, RowsRecord, SegmentHeader,
    SegmentIndex, Tally,
};

/// Enough for a commit with a usual summary, and for the `Begin` after it.
const JUMP_READ_SIZE: usize = 1 << 10;

/// One transaction of the source, as far as the filter lets it through.
#[derive(Clone, Debug, Default)]
pub struct Listed {
    pub transaction: Transaction,
    /// The id of the session that made it.
    pub thread: Option<u32>,
    /// Its size in the binlog.
    pub bytes: u64,
    pub tally: Tally,
    /// Its DDL and truncates.
    pub statements: Vec<Statement>,
    /// Some of its rows were written under `foreign_key_checks=0`.
    pub skips_foreign_keys: bool,
    /// From its `Begin` up to the commit that ends that group.
    pub records: Range<Address>,
}

pub struct History {
    mark: Mark,
    /// `from_txn` moves past each transaction that is read.
    options: ReadOptions,
    fewest_changes: u64,
    frames: FrameReader,
    decoders: DecoderCache,
    /// The segment whose commits are being listed.
    segment: u64,
    /// The number of the first transaction that commits after `segment`.
    end_txn: u64,
    /// The groups to jump over, from their `Begin` to their commit. The next one is last.
    jumps: Vec<Range<Address>>,
    next: Address,
    listed: Listed,
}

impl Listed {
    pub fn changes(&self) -> u64 {
        (self.tally.rows()).saturating_add(self.statements.len() as u64)
    }
}

impl History {
    /// Lists what `options` let through of the retained log. Zero `fewest_changes` also lists what the filter has emptied.
    pub fn new(mark: Mark, options: &ReadOptions, fewest_changes: u64) -> Self {
        let options = ReadOptions {
            statements: StatementKinds::FROM_SOURCE,
            hidden_parents: false,
            from_txn: options.from_txn.max(1),
            ..options.clone()
        };
        let mut frames = FrameReader::new(mark.log_id, options.read_size);
        frames.set_limit(mark.visible);
        Self {
            mark,
            fewest_changes,
            frames,
            decoders: DecoderCache::new(mark.log_id, &options),
            options,
            segment: mark.first_segment.saturating_sub(1),
            end_txn: 0,
            jumps: Vec::new(),
            next: mark.visible,
            listed: Listed::default(),
        }
    }

    pub fn next(&mut self, disk: &mut dyn Disk) -> Result<Option<&Listed>, LogFailure> {
        while self.options.from_txn <= self.options.to_txn {
            if self.options.from_txn >= self.end_txn || self.next >= self.mark.visible {
                if !self.enter_next_segment(disk)? {
                    break;
                }
            } else if self.read_transaction(disk)? {
                return Ok(Some(&self.listed));
            }
        }
        Ok(None)
    }

    /// Returns false if no segment is left.
    fn enter_next_segment(&mut self, disk: &mut dyn Disk) -> Result<bool, LogFailure> {
        let Mark {
            log_id, visible, ..
        } = self.mark;
        if self.segment >= visible.segment {
            return Ok(false);
        }
        self.segment += 1;
        let header = SegmentHeader::read(disk, log_id, self.segment)?;
        let successor = (self.segment < visible.segment)
            .then(|| SegmentHeader::read(disk, log_id, self.segment + 1))
            .transpose()?;
        let index = successor.and_then(|it| it.previous_index);
        self.options.from_txn = self.options.from_txn.max(header.next_txn);
        self.end_txn = successor.map_or(self.mark.next_txn, |it| it.next_txn);
        let may_match = |index: SegmentIndex| {
            index.overlaps(&self.options.seconds)
                && index.most_changes >= self.fewest_changes.max(1)
        };
        if !index.is_none_or(may_match) {
            self.end_txn = 0;
        }
        if self.options.from_txn < self.end_txn && self.options.from_txn <= self.options.to_txn {
            self.next = header.entry;
            let last_summary = match index {
                Some(index) => index.last_summary,
                // A giant transaction that ends here must not be read from its start.
                None if header.entry.segment < self.segment => self.first_commit(disk)?,
                None => 0,
            };
            self.find_jumps(disk, last_summary)?;
        }
        Ok(true)
    }

    /// The offset of the segment's first commit, or zero.
    fn first_commit(&mut self, disk: &mut dyn Disk) -> Result<u64, LogFailure> {
        self.frames.set_read_size(self.options.read_size);
        let mut next = SegmentHeader::first_frame(self.segment);
        while next < self.mark.visible {
            let frame = self.frames.next(disk, next)?;
            if frame.address.segment != self.segment {
                break;
            }
            if frame.kind == RecordKind::Commit {
                return Ok(frame.address.offset);
            }
            next = frame.end.address;
        }
        Ok(0)
    }

    /// Follows the chain of summaries back from the commit at `offset`.
    fn find_jumps(&mut self, disk: &mut dyn Disk, mut offset: u64) -> Result<(), LogFailure> {
        self.jumps.clear();
        self.frames.set_read_size(JUMP_READ_SIZE);
        while offset != 0 {
            let segment = self.segment;
            let address = Address { segment, offset };
            let frame = self.frames.expect(disk, address, RecordKind::Commit)?;
            let Some(summary) = self.read_commit(disk, &frame)?.0.effects.summary else {
                break;
            };
            if summary.begin >= address || summary.previous >= offset {
                return Err(frame.misplaced());
            }
            self.jumps.push(summary.begin..address);
            offset = summary.previous;
        }
        Ok(())
    }

    /// Reads a group, or a record between groups. Says whether that gave a transaction to list.
    fn read_transaction(&mut self, disk: &mut dyn Disk) -> Result<bool, LogFailure> {
        let until_jump = match self.jumps.last() {
            Some(jump) if jump.start.segment <= self.next.segment => {
                jump.start.offset.saturating_sub(self.next.offset)
            }
            _ => u64::MAX,
        };
        let wanted = until_jump.saturating_add(JUMP_READ_SIZE as u64);
        self.frames
            .set_read_size(wanted.min(self.options.read_size as u64) as usize);
        let frame = self.frames.next(disk, self.next)?;
        let (commit, end) = match frame.kind {
            RecordKind::Begin => self.read_group(disk, &frame)?,
            RecordKind::Commit => self.read_commit(disk, &frame)?,
            RecordKind::Update | RecordKind::Checkpoint | RecordKind::Optional => {
                self.next = frame.end.address;
                return Ok(false);
            }
            _ => return Err(frame.misplaced()),
        };
        self.next = end;
        if commit.txn < self.options.from_txn {
            return Ok(false);
        }
        self.options.from_txn = commit.txn.saturating_add(1);
        if commit.effects.is_copy
            || commit.txn > self.options.to_txn
            || !self.options.seconds.contains(&commit.timestamp.into())
        {
            return Ok(false);
        }
        match commit.effects.changes_at {
            Some(prepared) => {
                self.frames.set_read_size(self.options.read_size);
                let begin = self.frames.expect(disk, prepared, RecordKind::Begin)?;
                self.read_group(disk, &begin)?;
            }
            None if frame.kind == RecordKind::Begin => {}
            None => return Err(frame.misplaced()),
        }
        commit.describe(&mut self.listed.transaction);
        Ok(self.listed.changes() >= self.fewest_changes)
    }

    /// Fills in all of `listed` that the group tells. Returns its commit, and where that ends.
    fn read_group(
        &mut self,
        disk: &mut dyn Disk,
        begin: &Frame,
    ) -> Result<(Commit, Address), LogFailure> {
        let listed = &mut self.listed;
        let begun = read_begin(disk, &mut self.frames, begin, &mut listed.transaction)?;
        listed.thread = begun.thread;
        listed.tally.tables.clear();
        listed.tally.sql.clear();
        listed.statements.clear();
        let jump = self.jumps.pop_if(|it| it.start == begin.address);
        let mut next = jump.as_ref().map_or(begun.end.address, |it| it.end);
        let frame = loop {
            let frame = self.frames.next(disk, next)?;
            if frame.kind == RecordKind::Commit {
                break frame;
            }
            next = self.count(disk, &frame)?;
        };
        let (mut commit, end) = self.read_commit(disk, &frame)?;
        let listed = &mut self.listed;
        if let Some(summary) = commit.effects.summary.take().filter(|_| jump.is_some()) {
            listed.tally = summary.tally;
            let filter = &self.options.filter;
            (listed.tally.tables).retain(|it| filter.captures(&TableName::new(&it.db, &it.table)));
        }
        listed.bytes = (commit.place.offset).saturating_sub(listed.transaction.begin_position);
        listed.skips_foreign_keys = commit.effects.skips_foreign_keys;
        listed.records = begin.address..frame.address;
        Ok((commit, end))
    }

    /// Adds a record of a group to `listed`. Returns where the next one is.
    #[inline]
    fn count(&mut self, disk: &mut dyn Disk, frame: &Frame) -> Result<Address, LogFailure> {
        let (listed, filter) = (&mut self.listed, &self.options.filter);
        match frame.kind {
            RecordKind::Rows | RecordKind::LongRow => {
                let (record, _) = RowsRecord::decode(self.frames.payload(frame))
                    .map_err(LogFailure::at(frame.address))?;
                if let Some(table) =
                    (self.decoders).get(disk, &record, self.mark.visible, filter)?
                {
                    let TableName { db, table } = &table.layout.name;
                    let counts = listed.tally.table(db, table);
                    counts.add(record.head.op, record.head.count);
                }
            }
            RecordKind::Statement => {
                let (statement, end) = filtered_statement(
                    disk,
                    &mut self.frames,
                    frame,
                    filter,
                    self.options.statements,
                )?;
                if let Some(statement) = statement {
                    for TableName { db, table } in &statement.tables {
                        listed.tally.table(db, table);
                    }
                    listed.tally.add_sql(&statement.sql);
                    listed.statements.push(statement);
                }
                return Ok(end);
            }
            RecordKind::Query => {
                let (text, end) = self.frames.record(disk, frame)?;
                listed.tally.add_sql(&String::from_utf8_lossy(text));
                return Ok(end.address);
            }
            kind if is_inside_group(kind) => {}
            _ => return Err(frame.misplaced()),
        }
        Ok(frame.end.address)
    }

    fn read_commit(
        &mut self,
        disk: &mut dyn Disk,
        frame: &Frame,
    ) -> Result<(Commit, Address), LogFailure> {
        let (bytes, end) = self.frames.record(disk, frame)?;
        let commit = Commit::decode(bytes).map_err(LogFailure::at(frame.address))?;
        Ok((commit, end.address))
    }
}
