//! One chunk's SELECT: passes its rows to the log, and decides which of them become visible.

use std::ops::Range;
use std::time::Duration;

use binspool_log::storage::{Address, Copying};
use binspool_mysql::chunk::{ChunkRange, RowTranscoder};
use binspool_mysql::key::{Key, KeyId, KeyReader};
use binspool_mysql::schema::CopyPlan;
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{ResultColumn, RowsStep};
use binspool_types::error::{Error, Malformed};
use binspool_types::row::RowOp;

use super::connection::SnapshotConnection;
use super::context::SnapshotContext;
use super::pin::PinMethod;
use super::watch::{ChangedKey, fit};

/// Rows are held in memory until they fill so many frames. Only then do they take the log's tail.
const FRAMES_PER_PART: usize = 2;

pub struct ChunkRead {
    pub plan: CopyPlan,
    pub range: ChunkRange,
    /// Set for [`ChunkRange::Whole`].
    pub pin: Option<PinMethod>,
    /// Why the chunk cannot be used. It is ignored if DDL turns out to be the cause.
    pub failure: Option<ReadFailure>,
    pub bytes: u64,
    /// What it took to read the bounds of this chunk and those after it.
    pub bounds_bytes: u64,
    /// When the result's first and last bytes came.
    pub times: Option<[Duration; 2]>,
    /// The rows that wait in the log.
    pub parts: Vec<Part>,
    /// What [`ChunkRange::Bounds`] has found.
    pub bounds: Vec<Key>,
    most_bytes: u64,
    /// Set while rows arrive.
    transcoder: Option<RowTranscoder>,
    present: Vec<u8>,
    /// Rows in the binlog's encoding that the log does not have yet.
    converted: Vec<u8>,
    tail: TailUse,
    is_in_row: bool,
    /// Set once the last row has come.
    ending: Option<ReadFlow>,
    keys: KeyReader,
    /// The key of each row.
    ids: Vec<KeyId>,
    rows: u64,
    last_key: Option<Key>,
}

/// Consecutive rows of a chunk. The binlog and other chunks may lie between two parts in the log.
pub struct Part {
    pub begin: Address,
    /// Their numbers in the chunk.
    pub rows: Range<u64>,
    pub last_key: Option<Key>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TailUse {
    None,
    Needed,
    /// A part is open.
    Held,
}

pub enum ReadFailure {
    /// The next try may well succeed.
    Transient(String),
    /// The error is fatal once it has come several times in a row.
    Persistent(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadFlow {
    /// More bytes are needed, or room in the log.
    Waiting,
    /// The rows have ended, and the result's end packet follows.
    Over,
    /// The connection is in mid-result, and of no more use.
    CutShort,
}

impl ChunkRead {
    pub fn new(plan: CopyPlan, range: ChunkRange, most_bytes: u64) -> Self {
        let present = range.present(&plan);
        Self {
            plan,
            range,
            failure: None,
            pin: None,
            rows: 0,
            bytes: 0,
            bounds_bytes: 0,
            times: None,
            parts: Vec::new(),
            bounds: Vec::new(),
            tail: TailUse::None,
            is_in_row: false,
            ending: None,
            most_bytes,
            transcoder: None,
            present,
            converted: Vec::new(),
            keys: KeyReader::default(),
            ids: Vec::new(),
            last_key: None,
        }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Whether the server had no further rows in the range.
    pub fn has_whole_range(&self) -> bool {
        self.rows < self.range.limit() && !self.is_cut_short()
    }

    /// Whether the rest of the result was not waited for.
    fn is_cut_short(&self) -> bool {
        matches!(self.ending, Some(ReadFlow::CutShort))
    }

    /// Whether this chunk starts where the scan stands. An earlier chunk may have ended short of its bound.
    pub fn follows(&self, copying: &Copying) -> bool {
        matches!(&self.range, ChunkRange::Next { scan, .. } if scan.after == copying.scan.after)
            && !copying.scan.is_over
    }

    /// A digest of the table's name, and of the keys of the part's rows that are not `left_out`.
    pub fn digest(&self, part: &Part, left_out: &[u32]) -> u32 {
        let mut digest = crc32fast::Hasher::new();
        digest.update(self.plan.layout.name.to_string().as_bytes());
        let ids = self
            .ids
            .iter()
            .take(part.rows.end as usize)
            .skip(part.rows.start as usize);
        (0..)
            .zip(ids)
            .filter(|(place, _)| left_out.binary_search(place).is_err())
            .for_each(|(_, id)| digest.update(&id.0));
        if self.pin.is_some() {
            digest.update(&[self.rows, self.bytes].map(u64::to_le_bytes).concat());
        }
        digest.finalize()
    }

    pub fn is_receiving(&self) -> bool {
        self.transcoder.is_some()
    }

    pub fn needs_tail(&self) -> bool {
        self.tail != TailUse::None
    }

    pub fn holds_tail(&self) -> bool {
        self.tail == TailUse::Held
    }

    pub fn stop_receiving(&mut self) {
        (self.transcoder, self.converted, self.tail) = (None, Vec::new(), TailUse::None);
    }

    /// Returns false if the columns are not those of the plan.
    pub fn start(&mut self, columns: &[ResultColumn]) -> bool {
        let indexes: Vec<_> = self.range.columns(&self.plan).map(|it| it.index).collect();
        let layout = &mut self.plan.layout;
        let transcoder = RowTranscoder::for_layout(layout, &indexes, columns);
        self.keys
            .start(layout, &layout.key, RowOp::Read, [&self.present, &[]]);
        match transcoder {
            Ok(transcoder) => self.transcoder = Some(transcoder),
            Err(nth) => {
                let name = indexes.get(nth).map_or("", |&at| &layout.columns[at].name);
                let why = format!(
                    "the server sends its column `{name}` as another type than its definition has"
                );
                self.fail(&why, "Check that no DDL on it was kept out of the binlog");
            }
        }
        self.is_receiving()
    }

    pub fn fail(&mut self, why: &str, remedy: &str) {
        self.failure = Some(ReadFailure::Persistent(Error::needs_person(
            format!("cannot copy {}: {why}", self.plan.layout.name),
            format!("{remedy}, or leave the table out with --snapshot-exclude"),
        )));
    }

    /// Moves rows from `input` to the log, while it has room. `may_write` is false while another chunk holds its tail.
    pub fn receive(
        &mut self,
        input: &mut &[u8],
        connection: &mut SnapshotConnection,
        may_write: bool,
        context: &mut SnapshotContext<'_>,
    ) -> Result<ReadFlow, StreamError> {
        let part_size = FRAMES_PER_PART * context.spool.log.frame_size();
        loop {
            if self.needs_tail() {
                if !may_write || !context.acquire_tail() {
                    return Ok(ReadFlow::Waiting);
                }
                if let Err(failure) = self.write_rows(connection.server_id, context) {
                    return self.give_up(failure, context);
                }
            }
            if let Some(ending) = self.ending {
                return Ok(ending);
            }
            let taken = match connection.client.next_rows(input)? {
                RowsStep::NeedMore => return Ok(ReadFlow::Waiting),
                RowsStep::Bytes(bytes) => self.convert(bytes),
                RowsStep::RowEnd => self.end_row(),
                RowsStep::Over => {
                    self.ending = Some(ReadFlow::Over);
                    Ok(())
                }
            };
            if let Err(why) = taken {
                return self.give_up(why.into(), context);
            }
            let enough = if self.ending.is_some() { 1 } else { part_size };
            if self.converted.len() >= enough && !self.needs_tail() {
                self.tail = TailUse::Needed;
            }
        }
    }

    /// Passes on the failures that are not this chunk's alone.
    fn give_up(
        &mut self,
        failure: StreamError,
        context: &mut SnapshotContext<'_>,
    ) -> Result<ReadFlow, StreamError> {
        match failure {
            StreamError::Corrupt(why) => self.fail(why.0, "Mend that row"),
            StreamError::UnknownTable(table, why) if !context.queue.first_discovery_for(&table) => {
                self.fail(&why, "Pass --schema with its present definition");
            }
            failure => return Err(failure),
        }
        Ok(ReadFlow::CutShort)
    }

    /// Appends the converted rows to the open part, and closes it where the chunk can be divided.
    fn write_rows(
        &mut self,
        server_id: u32,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        self.tail = TailUse::Held;
        let (chunk, spool) = (&mut *context.chunk, &mut *context.spool);
        chunk.push(spool, &self.plan, &self.present, server_id, &self.converted)?;
        self.converted.clear();
        // Only a scan in key order can go on from the middle of a chunk.
        let is_divided = matches!(self.range, ChunkRange::Next { .. }) && !self.is_in_row;
        if is_divided || self.ending.is_some() {
            let first = self.parts.last().map_or(0, |it| it.rows.end);
            self.parts.extend(chunk.close(spool)?.map(|begin| Part {
                begin,
                rows: first..self.rows,
                last_key: self.last_key.clone(),
            }));
            self.tail = TailUse::None;
        }
        Ok(())
    }

    fn convert(&mut self, bytes: &[u8]) -> Result<(), Malformed> {
        self.bytes += bytes.len() as u64;
        self.is_in_row = true;
        let start = self.converted.len();
        if let Some(transcoder) = &mut self.transcoder {
            transcoder.push(bytes, &mut self.converted)?;
        }
        if self.pin.is_some() {
            return Ok(());
        }
        let (mut is_too_long, has_only_keys) = (false, self.range.has_only_keys());
        self.keys
            .push(&self.converted[start..], |[key, _]| match key {
                Some(key) => {
                    self.ids.extend((!has_only_keys).then(|| key.id()));
                    self.last_key.get_or_insert_default().set(key);
                }
                None => is_too_long = true,
            })?;
        if has_only_keys {
            self.converted.clear();
        }
        match is_too_long {
            true => Err(Malformed("a cell of a key has over 8 KiB")),
            false => Ok(()),
        }
    }

    fn end_row(&mut self) -> Result<(), Malformed> {
        self.transcoder
            .iter_mut()
            .try_for_each(RowTranscoder::end_row)?;
        (self.rows, self.is_in_row) = (self.rows + 1, false);
        if self.rows > self.range.limit() {
            return Err(Malformed(
                "the server sends more rows than it was asked for",
            ));
        }
        if let ChunkRange::Bounds { spacing, .. } = self.range
            && self.rows.is_multiple_of(spacing)
        {
            self.bounds.extend(self.last_key.clone());
        }
        let is_cut_short = self.bytes > self.most_bytes && self.rows < self.range.limit();
        self.ending = is_cut_short.then_some(ReadFlow::CutShort);
        Ok(())
    }

    /// Moves `copying` on, and returns the rows that changed during the window. `changed` is sorted by id.
    /// `None` if too many would have to be read again.
    pub fn settle(
        &self,
        changed: &[ChangedKey],
        copying: &mut Copying,
        budget: usize,
    ) -> Option<Vec<u32>> {
        let mut asked: &[Key] = &[];
        match &self.range {
            ChunkRange::Last => {
                copying.scan.is_over = self.last_key.is_none();
                copying.scan.up_to.clone_from(&self.last_key);
            }
            ChunkRange::Next { scan, .. } => {
                let is_inner = scan.up_to != copying.scan.up_to;
                copying.scan.is_over = self.has_whole_range() && !is_inner;
                let passed = match self.has_whole_range() && is_inner {
                    true => &scan.up_to,
                    false => &self.last_key,
                };
                copying.scan.after = passed.clone().or(copying.scan.after.take());
                copying.rows += self.rows;
            }
            ChunkRange::Whole | ChunkRange::Bounds { .. } => {}
            ChunkRange::Again(keys) => {
                asked = keys;
                for key in keys {
                    if !self.is_cut_short() || self.ids.contains(&key.id()) {
                        copying.to_read_again.remove(key);
                    }
                }
            }
        }
        let mut has_changed = |id: &KeyId| {
            let found = changed.binary_search_by_key(id, |it| it.id).ok();
            let partial = found.and_then(|at| changed[at].partial.as_deref());
            copying.to_read_again.extend(partial.cloned());
            found.is_some()
        };
        for key in asked {
            has_changed(&key.id());
        }
        let mut left_out = Vec::new();
        for (place, id) in (0..).zip(&self.ids) {
            left_out.extend(has_changed(id).then_some(place));
        }
        fit(&copying.to_read_again, budget).then_some(left_out)
    }
}
