//! One chunk's SELECT: passes its rows to the log, and decides which of them become visible.

use std::time::Duration;

use binspool_log::storage::Copying;
use binspool_mysql::chunk::{ChunkRange, RowTranscoder};
use binspool_mysql::key::{Key, KeyId, KeyReader};
use binspool_mysql::schema::CopyPlan;
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{Client, ResultColumn, RowsStep};
use binspool_types::error::{Error, Malformed};
use binspool_types::row::RowOp;

use super::context::SnapshotContext;
use super::pin::PinMethod;
use super::watch::{ChangedKeys, fit};

pub struct ChunkRead {
    pub plan: CopyPlan,
    pub range: ChunkRange,
    /// Set for [`ChunkRange::Whole`].
    pub pin: Option<PinMethod>,
    /// Why the chunk cannot be used. It is ignored if DDL turns out to be the cause.
    pub failure: Option<ReadFailure>,
    pub bytes: u64,
    /// When the result's first and last bytes came.
    pub times: Option<[Duration; 2]>,
    most_bytes: u64,
    /// The rest of the result was not waited for.
    is_cut_short: bool,
    /// Set while rows arrive.
    transcoder: Option<RowTranscoder>,
    present: Vec<u8>,
    converted: Vec<u8>,
    keys: KeyReader,
    /// The key of each row, with its place in the chunk.
    ids: Vec<(KeyId, u32)>,
    rows: u64,
    last_key: Option<Key>,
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
            times: None,
            most_bytes,
            is_cut_short: false,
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

    /// Of the table, and of the keys of the rows that are not `left_out`.
    pub fn digest(&self, left_out: &[u32]) -> u32 {
        let mut digest = crc32fast::Hasher::new();
        digest.update(self.plan.layout.name.to_string().as_bytes());
        self.ids
            .iter()
            .filter(|(_, place)| left_out.binary_search(place).is_err())
            .for_each(|(id, _)| digest.update(&id.0));
        if self.pin.is_some() {
            digest.update(&[self.rows, self.bytes].map(u64::to_le_bytes).concat());
        }
        digest.finalize()
    }

    pub fn is_receiving(&self) -> bool {
        self.transcoder.is_some()
    }

    pub fn stop_receiving(&mut self) {
        (self.transcoder, self.converted) = (None, Vec::new());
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

    /// Moves rows from `input` to the log, while it has room.
    pub fn receive(
        &mut self,
        input: &mut &[u8],
        client: &mut Client,
        server_id: u32,
        context: &mut SnapshotContext<'_>,
    ) -> Result<ReadFlow, StreamError> {
        while context.acquire_tail() {
            let flow = match client.next_rows(input)? {
                RowsStep::NeedMore => return Ok(ReadFlow::Waiting),
                RowsStep::Over => return Ok(ReadFlow::Over),
                RowsStep::Bytes(bytes) => self
                    .spool(bytes, server_id, context)
                    .map(|()| ReadFlow::Waiting),
                RowsStep::RowEnd => self.end_row().map_err(StreamError::Corrupt),
            };
            match flow {
                Ok(ReadFlow::Waiting) => {}
                Ok(flow) => return Ok(flow),
                Err(StreamError::Corrupt(why)) => {
                    self.fail(why.0, "Mend that row");
                    return Ok(ReadFlow::CutShort);
                }
                Err(StreamError::UnknownTable(table, why))
                    if !context.queue.first_discovery_for(&table) =>
                {
                    self.fail(&why, "Pass --schema with its present definition");
                    return Ok(ReadFlow::CutShort);
                }
                Err(failure) => return Err(failure),
            }
        }

        Ok(ReadFlow::Waiting)
    }

    fn spool(
        &mut self,
        bytes: &[u8],
        server_id: u32,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        self.bytes += bytes.len() as u64;
        self.converted.clear();
        if let Some(transcoder) = &mut self.transcoder {
            transcoder.push(bytes, &mut self.converted)?;
        }
        let mut is_too_long = false;
        let keyed: &[u8] = if self.pin.is_some() {
            &[]
        } else {
            &self.converted
        };
        self.keys.push(keyed, |[key, _]| match key {
            Some(key) => {
                self.ids.push((key.id(), self.ids.len() as u32));
                self.last_key.get_or_insert_default().set(key);
            }
            None => is_too_long = true,
        })?;
        match self.range {
            _ if is_too_long => Err(Malformed("a cell of a key has over 8 KiB").into()),
            ChunkRange::Last => Ok(()),
            _ => context.chunk.push(
                context.spool,
                &self.plan,
                &self.present,
                server_id,
                &self.converted,
            ),
        }
    }

    fn end_row(&mut self) -> Result<ReadFlow, Malformed> {
        self.transcoder
            .iter_mut()
            .try_for_each(RowTranscoder::end_row)?;
        self.rows += 1;
        let asked = match &self.range {
            ChunkRange::Whole => return Ok(ReadFlow::Waiting),
            ChunkRange::Next { limit, .. } => *limit,
            ChunkRange::Last => 1,
            ChunkRange::Again(keys) => keys.len() as u64,
        };
        if self.rows() > asked {
            return Err(Malformed(
                "the server sends more rows than it was asked for",
            ));
        }
        self.is_cut_short = self.bytes > self.most_bytes && self.rows() < asked;
        Ok(if self.is_cut_short {
            ReadFlow::CutShort
        } else {
            ReadFlow::Waiting
        })
    }

    /// Moves `copying` on, and returns the rows that changed during the window. `None` if too many
    /// would have to be read again.
    pub fn settle(
        &mut self,
        window: ChangedKeys,
        copying: &mut Copying,
        budget: usize,
    ) -> Option<Vec<u32>> {
        self.ids.sort_unstable();
        let place = |id| Some(self.ids[self.ids.binary_search_by_key(&id, |it| it.0).ok()?].1);
        let mut asked: &[Key] = &[];
        match &self.range {
            ChunkRange::Last => {
                copying.scan.is_over = self.last_key.is_none();
                copying.scan.up_to = self.last_key.take();
                return Some(Vec::new());
            }
            ChunkRange::Next { limit, .. } => {
                copying.scan.is_over = self.rows() < *limit && !self.is_cut_short;
                copying.scan.after = self.last_key.take().or(copying.scan.after.take());
            }
            ChunkRange::Whole => {}
            ChunkRange::Again(keys) => {
                asked = keys;
                for key in keys
                    .iter()
                    .filter(|key| !self.is_cut_short || place(key.id()).is_some())
                {
                    copying.to_read_again.remove(key);
                }
            }
        }
        let mut changed = window.rows;
        // The last change of a row decides whether the log has all of it.
        changed.reverse();
        changed.sort_by_key(|change| change.id);
        changed.dedup_by_key(|change| change.id);
        let mut left_out = Vec::new();
        for change in changed {
            let place = place(change.id);
            left_out.extend(place);
            let partial = change
                .partial
                .filter(|key| place.is_some() || asked.contains(key));
            copying.to_read_again.extend(partial.map(|key| *key));
        }
        left_out.sort_unstable();
        if matches!(self.range, ChunkRange::Next { .. }) {
            copying.rows += self.rows();
        }
        fit(&copying.to_read_again, budget).then_some(left_out)
    }
}
