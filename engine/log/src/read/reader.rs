//! The reader of committed transactions.
//!
//! Each transaction is read twice. The first pass validates its frames, and finds its commit and its
//! last emitted change; the second hands it over. So damage never lets half a transaction out.

use std::ops::Range;

use binspool_types::change::{Changes, Content, Ordinal, Statement, StatementKinds, Transaction};
use binspool_types::error::{ChangeError, Error};
use binspool_types::filter::Filter;
use binspool_types::row::RowsHead;
use binspool_types::value::{RowBuffers, RowData, Rows};

use super::decoders::DecoderCache;
use super::entry::{Entry, locate};
use super::left_out::LeftOut;
use super::long_row::LogRow;
use super::options::ReadOptions;
use super::records::{filtered_statement, is_inside_group, read_begin};
use super::replay_state::ReplayState;
use super::seek::{Deleted, SeekFailure, seek};
use super::stage::Stage;
use crate::disk::Disk;
use crate::storage::segment_name;
use crate::storage::{
    Address, Commit, Frame, FrameReader, LogFailure, Mark, RecordKind, RowsRecord, SegmentHeader,
    is_among,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadStep {
    /// There may be more.
    Worked,
    /// All that is committed has been handed over. A later step looks for more.
    CaughtUp,
    /// A repair or retention has changed the files. A new reader can go on from [`Reader::next_txn`].
    Reopen,
}

pub struct Reader {
    statements: StatementKinds,
    sink: Option<String>,
    to_txn: u64,
    seconds: Range<u64>,
    buffers: RowBuffers,
    filter: Filter,
    stage: Option<Box<dyn Stage>>,
    pub(super) mark: Mark,
    /// Where the history started when this reader did.
    first_segment: u64,
    pub(super) frames: FrameReader,
    decoders: DecoderCache,
    pub(super) next: Address,
    pub(super) next_txn: u64,
    pub(super) pass: Pass,
    /// Whether a visitor has had some of the transaction that is being handed over.
    has_handed_over: bool,
    pub(super) transaction: Transaction,
    pub(super) left_out: LeftOut,
    /// `None` unless the caller asked for it, since it costs time.
    replay: Option<ReplayState>,
    /// The commit of `transaction`, which joins the replay state once that has been handed over.
    commit: Option<Commit>,
    /// The last segment that the replay state was seen to be known from the start of.
    checkpoint_segment: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Pass {
    Between,
    Validate {
        first: Address,
        last_emitted: Option<Address>,
        /// For a prepared XA transaction or a snapshot's chunk, the end of the later commit that led here.
        committed_at: Option<Address>,
    },
    Emit {
        index: u64,
        last_emitted: Address,
        committed_at: Address,
    },
}

/// The parts of a reader that a run of rows does not borrow.
struct RunContext<'a> {
    transaction: &'a Transaction,
    state: &'a ReplayState,
    stage: Option<&'a mut (dyn Stage + 'static)>,
    has_handed_over: &'a mut bool,
}

impl From<LogFailure> for ChangeError {
    fn from(failure: LogFailure) -> Self {
        Self::Failed(failure.into())
    }
}

impl Reader {
    /// `None` if the directory holds no log yet.
    pub fn open(disk: &mut dyn Disk, options: &ReadOptions) -> Result<Option<Self>, Error> {
        let Some(mark) = Mark::read(disk)? else {
            return Ok(None);
        };
        Ok(Some(Self::with_mark(disk, mark, options)?))
    }

    pub fn with_mark(
        disk: &mut dyn Disk,
        mark: Mark,
        options: &ReadOptions,
    ) -> Result<Self, SeekFailure> {
        let next = seek(disk, &mark, options.from_txn)?;
        Ok(Self::at(mark, next, options))
    }

    pub(super) fn at(mark: Mark, next: Address, options: &ReadOptions) -> Self {
        let mut frames = FrameReader::new(mark.log_id, options.read_size);
        frames.set_limit(mark.visible);
        Self {
            statements: options.statements,
            sink: options.sink.clone(),
            to_txn: options.to_txn,
            seconds: options.seconds.clone(),
            buffers: RowBuffers::default(),
            filter: options.filter.clone(),
            stage: options
                .stage
                .clone()
                .map(|it| it.stage(options.hidden_parents)),
            mark,
            first_segment: mark.first_segment,
            frames,
            decoders: DecoderCache::new(mark.log_id, options),
            next,
            next_txn: options.from_txn,
            pass: Pass::Between,
            has_handed_over: false,
            transaction: Transaction::default(),
            left_out: LeftOut::default(),
            replay: None,
            commit: None,
            checkpoint_segment: 1,
        }
    }

    /// Makes a new reader keep a [`ReplayState`], for which it starts at an earlier checkpoint.
    pub fn with_replay_state(mut self, disk: &mut dyn Disk) -> Result<Self, Error> {
        // Retention keeps the newest checkpoint, also before the history's start. Without a number to start at, a reader
        // would hand over what lies between.
        let oldest = match self.next_txn {
            0 => self.mark.first_segment,
            _ => self
                .mark
                .visible_checkpoint(disk)?
                .segment
                .min(self.mark.first_segment)
                .max(1),
        };
        let (replay, start) =
            ReplayState::start(disk, &mut self.frames, &self.mark, oldest, self.next)?;
        (self.replay, self.next) = (Some(replay), start);
        Ok(self)
    }

    pub fn replay_state(&self) -> &ReplayState {
        self.replay.as_ref().unwrap_or(ReplayState::UNKNOWN)
    }

    /// Whether the segment that it is in is all that a later reader needs to know the replay state here.
    pub fn is_after_checkpoint(&self) -> bool {
        self.checkpoint_segment == self.next.segment
    }

    /// The transaction that is being handed over, or was last.
    pub fn transaction(&self) -> &Transaction {
        &self.transaction
    }

    /// Whether no transaction has been handed over in part.
    pub fn is_between_transactions(&self) -> bool {
        !matches!(self.pass, Pass::Emit { .. })
    }

    /// Every transaction with a lower number has been handed over whole, or was not asked for.
    pub fn next_txn(&self) -> u64 {
        self.next_txn
    }

    /// Handles one record, and hands any changes in it to `visitor`. After an error the reader is spent.
    #[inline]
    pub fn visit(
        &mut self,
        disk: &mut dyn Disk,
        visitor: &mut impl FnMut(&mut Entry<'_>) -> Result<(), ChangeError>,
    ) -> Result<ReadStep, ChangeError> {
        if matches!(self.pass, Pass::Between) && self.next >= self.mark.visible {
            return Ok(self.look_for_more(disk)?);
        }
        match self.handle_record(disk, visitor) {
            Ok(()) => Ok(ReadStep::Worked),
            Err(ChangeError::Failed(error)) => Ok(self.explain(disk, error)?),
            Err(error) => Err(error),
        }
    }

    /// Files that retention or a repair has changed under this reader are not damaged.
    fn explain(&mut self, disk: &mut dyn Disk, error: Error) -> Result<ReadStep, Error> {
        let Ok(Some(mark)) = Mark::read(disk) else {
            return Err(error);
        };
        disk.close_files();
        // Retention keeps the segment that the first one's entry lies in, and a new reader would only come back to it.
        let has_lost_lead_in = self.next.segment < self.first_segment
            && SegmentHeader::read(disk, mark.log_id, mark.first_segment)
                .is_ok_and(|it| it.entry.segment > self.next.segment)
            && disk.size(&segment_name(self.next.segment)).is_err();
        let is_trimmed = mark.first_segment > self.first_segment || has_lost_lead_in;
        let is_emitting = matches!(self.pass, Pass::Emit { .. });
        let needed = if is_emitting {
            self.transaction.txn
        } else {
            self.next_txn
        };
        if is_trimmed
            && needed != 0
            && let Ok(first) = SegmentHeader::read(disk, mark.log_id, mark.first_segment)
            && needed.max(1) < first.next_txn
        {
            return Err(Deleted::new(needed, first.next_txn).into());
        }
        let has_changed = is_trimmed || mark.epoch != self.mark.epoch;
        if !has_changed || mark.log_id != self.mark.log_id {
            return Err(error);
        }
        if !self.has_handed_over {
            self.pass = Pass::Between;
            return Ok(ReadStep::Reopen);
        }
        if mark.epoch == self.mark.epoch {
            return Err(error);
        }
        Err(Error::needs_person(
            format!(
                "a repair has cut the log while txn {} was read",
                self.transaction.txn
            ),
            "Start reading again at that transaction, which comes again whole",
        ))
    }

    #[inline]
    fn handle_record(
        &mut self,
        disk: &mut dyn Disk,
        visitor: &mut impl FnMut(&mut Entry<'_>) -> Result<(), ChangeError>,
    ) -> Result<(), ChangeError> {
        let frame = self.frames.next(disk, self.next)?;
        self.next = frame.end.address;
        match (self.pass, frame.kind) {
            (Pass::Between, RecordKind::Begin) => self.begin(disk, &frame, None)?,
            (Pass::Between | Pass::Validate { .. }, RecordKind::Commit) => {
                self.commit(disk, &frame)?
            }
            (Pass::Between, RecordKind::Update | RecordKind::Checkpoint) => {
                self.note(disk, &frame)?
            }
            (_, RecordKind::Optional) => {}
            (Pass::Between, _) => return Err(frame.misplaced().into()),
            (_, kind) if !is_inside_group(kind) => return Err(frame.misplaced().into()),
            (
                _,
                RecordKind::Table
                | RecordKind::Columns
                | RecordKind::RowData
                | RecordKind::Savepoint
                | RecordKind::Query
                | RecordKind::Progress,
            ) => {}
            (
                Pass::Validate {
                    first,
                    committed_at,
                    ..
                },
                _,
            ) => {
                if self.is_emitted(disk, &frame)? {
                    self.pass = Pass::Validate {
                        first,
                        last_emitted: Some(frame.address),
                        committed_at,
                    };
                }
            }
            (
                Pass::Emit {
                    index,
                    last_emitted,
                    committed_at,
                },
                _,
            ) => {
                let last = frame.address == last_emitted;
                let count = self
                    .emit(disk, &frame, Ordinal { index, last }, visitor)
                    .map_err(locate(frame.address))?;
                self.pass = Pass::Emit {
                    index: index + count,
                    last_emitted,
                    committed_at,
                };
                if last {
                    self.leave(committed_at);
                }
            }
        }
        Ok(())
    }

    fn look_for_more(&mut self, disk: &mut dyn Disk) -> Result<ReadStep, Error> {
        let mark = Mark::read(disk)?.filter(|mark| mark.log_id == self.mark.log_id);
        let mark = mark.ok_or_else(|| {
            Error::needs_person(
                "the log was removed or replaced while it was read",
                "Start reading again",
            )
        })?;
        if mark.epoch != self.mark.epoch {
            return Ok(ReadStep::Reopen);
        }
        if mark.visible > self.mark.visible {
            self.mark = mark;
            self.frames.set_limit(mark.visible);
        }
        Ok(if self.next < self.mark.visible {
            ReadStep::Worked
        } else {
            ReadStep::CaughtUp
        })
    }

    /// Adds an update or a checkpoint to the replay state.
    fn note(&mut self, disk: &mut dyn Disk, frame: &Frame) -> Result<(), LogFailure> {
        let Some(replay) = &mut self.replay else {
            return Ok(());
        };
        let end = if frame.kind == RecordKind::Update {
            let (update, end) = self.frames.json(disk, frame)?;
            replay.pass_update(update);
            end
        } else {
            let (state, end) = self.frames.json(disk, frame)?;
            replay.pass_checkpoint(state);
            self.checkpoint_segment = frame.address.segment;
            end
        };
        self.next = end.address;
        Ok(())
    }

    fn begin(
        &mut self,
        disk: &mut dyn Disk,
        frame: &Frame,
        committed_at: Option<Address>,
    ) -> Result<(), LogFailure> {
        let end = read_begin(disk, &mut self.frames, frame, &mut self.transaction)?.end;
        self.next = end.address;
        self.pass = Pass::Validate {
            first: end.address,
            last_emitted: None,
            committed_at,
        };
        Ok(())
    }

    fn commit(&mut self, disk: &mut dyn Disk, frame: &Frame) -> Result<(), LogFailure> {
        if let Pass::Validate {
            committed_at: Some(committed_at),
            ..
        } = self.pass
        {
            self.start_emitting(committed_at);
            return Ok(());
        }
        let (bytes, end) = self.frames.record(disk, frame)?;
        let mut commit = Commit::decode(bytes).map_err(LogFailure::at(frame.address))?;
        if commit.txn < self.next_txn.max(1)
            || commit.txn > self.to_txn
            || !self.seconds.contains(&commit.timestamp.into())
            || !is_among(&commit.effects.audience, self.sink.as_deref())
        {
            if commit.txn >= self.next_txn.max(1) {
                let passed = commit.txn.min(self.to_txn);
                self.next_txn = self.next_txn.max(passed.saturating_add(1));
            }
            (self.pass, self.next) = (Pass::Between, end.address);
            if let Some(replay) = &mut self.replay {
                replay.pass_commit(commit);
            }
            return Ok(());
        }
        commit.describe(&mut self.transaction);
        self.left_out.rows = std::mem::take(&mut commit.effects.left_out);
        let changes_at = commit.effects.changes_at;
        if self.replay.is_some() {
            self.commit = Some(commit);
        }
        match changes_at {
            Some(prepared) => {
                let begin = self.frames.expect(disk, prepared, RecordKind::Begin)?;
                self.begin(disk, &begin, Some(end.address))?;
            }
            None => self.start_emitting(end.address),
        }
        Ok(())
    }

    fn start_emitting(&mut self, committed_at: Address) {
        if let Pass::Validate {
            first,
            last_emitted: Some(last_emitted),
            ..
        } = self.pass
        {
            (self.pass, self.next) = (
                Pass::Emit {
                    index: 0,
                    last_emitted,
                    committed_at,
                },
                first,
            );
        } else {
            self.leave(committed_at);
        }
    }

    fn leave(&mut self, committed_at: Address) {
        (self.pass, self.next) = (Pass::Between, committed_at);
        self.has_handed_over = false;
        self.left_out.rows.clear();
        self.next_txn = self.transaction.txn.saturating_add(1);
        if let Some(replay) = &mut self.replay
            && let Some(commit) = self.commit.take()
        {
            replay.pass_commit(commit);
        }
    }

    pub(super) fn is_emitted(
        &mut self,
        disk: &mut dyn Disk,
        frame: &Frame,
    ) -> Result<bool, LogFailure> {
        if frame.kind == RecordKind::Statement {
            return Ok(self.statement(disk, frame)?.is_some());
        }
        let (record, _) = RowsRecord::decode(self.frames.payload(frame))
            .map_err(LogFailure::at(frame.address))?;
        if self.left_out.kept(&record.head) == 0 {
            return Ok(false);
        }
        let is_wanted = self
            .decoders
            .get(disk, &record, self.mark.visible, &self.filter)?
            .is_some();
        if !is_wanted || self.stage.is_none() {
            return Ok(is_wanted);
        }
        let (mut emits, next, ordinal) = (
            false,
            self.next,
            Ordinal {
                index: 0,
                last: false,
            },
        );
        let read = self.for_each_run(disk, frame, ordinal, |mut rows, _, around| {
            emits = emits || around.stage.is_none_or(|it| it.emits(&mut rows));
            Ok(())
        });
        // A failure comes again when the record is handed over.
        self.next = next;
        Ok(emits || read.is_err())
    }

    /// `None` if the options leave the statement out.
    fn statement(
        &mut self,
        disk: &mut dyn Disk,
        frame: &Frame,
    ) -> Result<Option<Statement>, LogFailure> {
        let statement;
        (statement, self.next) =
            filtered_statement(disk, &mut self.frames, frame, &self.filter, self.statements)?;
        Ok(statement)
    }

    /// Returns how many changes the record holds, emitted or not.
    #[inline]
    pub(super) fn emit(
        &mut self,
        disk: &mut dyn Disk,
        frame: &Frame,
        ordinal: Ordinal,
        visitor: &mut impl FnMut(&mut Entry<'_>) -> Result<(), ChangeError>,
    ) -> Result<u64, ChangeError> {
        if frame.kind == RecordKind::Statement {
            if let Some(mut statement) = self.statement(disk, frame)? {
                self.stage
                    .iter_mut()
                    .try_for_each(|it| it.statement(&mut statement))?;
                self.has_handed_over = true;
                let changes = Changes {
                    transaction: &self.transaction,
                    ordinal,
                    content: Content::Statement(&statement),
                };
                visitor(&mut Entry {
                    changes,
                    state: self.replay_state(),
                    hides_cascades: false,
                    address: frame.address,
                })?;
            }
            return Ok(1);
        }
        self.for_each_run(disk, frame, ordinal, |rows, ordinal, around| {
            let mut hand_over = |mut rows: Rows<'_>, ordinal, hides_cascades| {
                *around.has_handed_over = true;
                visitor(&mut Entry {
                    changes: Changes {
                        transaction: around.transaction,
                        ordinal,
                        content: Content::Rows(rows.reborrow()),
                    },
                    state: around.state,
                    hides_cascades,
                    address: frame.address,
                })
            };
            match around.stage {
                Some(stage) => stage.rows(rows, ordinal, &mut hand_over),
                None => hand_over(rows, ordinal, false),
            }
        })
    }

    /// The same for the rows that the filter lets through, before any rule.
    #[inline]
    fn for_each_run(
        &mut self,
        disk: &mut dyn Disk,
        frame: &Frame,
        ordinal: Ordinal,
        mut each: impl FnMut(Rows<'_>, Ordinal, RunContext<'_>) -> Result<(), ChangeError>,
    ) -> Result<u64, ChangeError> {
        let (record, bytes) = RowsRecord::decode(self.frames.payload(frame))?;
        let count = self.left_out.kept(&record.head);
        if count == 0 {
            return Ok(0);
        }
        let Some(table) = self
            .decoders
            .get(disk, &record, self.mark.visible, &self.filter)?
        else {
            return Ok(count);
        };
        let mut hand_over_rows = |head: &RowsHead<'_>, data: RowData<'_>, ordinal: Ordinal| {
            let around = RunContext {
                transaction: &self.transaction,
                state: self.replay.as_ref().unwrap_or(ReplayState::UNKNOWN),
                stage: self.stage.as_deref_mut(),
                has_handed_over: &mut self.has_handed_over,
            };
            each(
                Rows::new(table, head, data, &mut self.buffers),
                ordinal,
                around,
            )
        };
        if count < record.head.count {
            self.left_out.for_each_run(
                &table.layout,
                &record.head,
                bytes,
                ordinal,
                |head, run, ordinal| hand_over_rows(head, RowData::InMemory(run), ordinal),
            )?;
        } else if frame.kind == RecordKind::Rows {
            hand_over_rows(&record.head, RowData::InMemory(bytes), ordinal)?;
        } else {
            // Reading the row moves the window that the head lies in.
            let bytes = self.frames.payload(frame).to_vec();
            let (record, _) = RowsRecord::decode(&bytes)?;
            let mut row = LogRow::open(disk, &mut self.frames, frame.end.address)?;
            self.next = row.end();
            hand_over_rows(&record.head, RowData::Long(&mut row), ordinal)?;
        }
        Ok(count)
    }
}
