//! Cuts one event's rows into frames that end on row boundaries, unless a row is larger than a frame.

use binspool_log::storage::{Address, LogWriter, RecordKind, RowsRecord};
use binspool_mysql::binlog::{Origin, RowsStart};
use binspool_types::error::Malformed;
use binspool_types::row::{Outline, RowOp, RowShape, RowWalker, RowsHead, TableName};

const ENDS_INSIDE_ROW: Malformed = Malformed("a rows event ends inside a row");

#[derive(Default)]
pub(crate) struct RowSpool {
    /// See [`RowsHead::needs_edits`].
    pub keeps_edits: bool,
    /// `None` while rows are passed over.
    event: Option<RowsEvent>,
    first_columns: Vec<u8>,
    second_columns: Vec<u8>,
    name: TableName,
    shape: RowShape,
    /// Rows that have no frame yet: at most one frame's worth and one piece.
    stage: Vec<u8>,
    head: Vec<u8>,
    redactor: RowWalker,
    long_row: RowWalker,
    is_in_long_row: bool,
}

struct RowsEvent {
    table: Address,
    op: RowOp,
    skips_cascades: bool,
    table_id: u64,
    position: u64,
    timestamp: u32,
    rows: u64,
}

impl RowSpool {
    pub fn skip(&mut self) {
        self.event = None;
    }

    /// The table of the current event, or of the last.
    pub fn table(&self) -> &TableName {
        &self.name
    }

    /// How many rows the current event has put in the log so far.
    pub fn count(&self) -> u64 {
        self.event.as_ref().map_or(0, |event| event.rows)
    }

    /// Returns false, and passes over the event, if its rows take no bytes and so cannot be counted.
    pub fn start(
        &mut self,
        [db, name]: [&str; 2],
        outline: &Outline<'_>,
        table: Address,
        start: &RowsStart<'_>,
        origin: &Origin,
    ) -> bool {
        db.clone_into(&mut self.name.db);
        name.clone_into(&mut self.name.table);
        self.shape
            .set_outline(outline, start.op, start.first_columns, start.second_columns);
        start.first_columns.clone_into(&mut self.first_columns);
        start.second_columns.clone_into(&mut self.second_columns);
        self.stage.clear();
        self.redactor.reset();
        self.long_row.reset();
        self.is_in_long_row = false;
        let (position, timestamp) = (origin.offset, origin.header.timestamp);
        self.event = Some(RowsEvent {
            table,
            op: start.op,
            skips_cascades: start.skips_cascades,
            table_id: start.table_id,
            position,
            timestamp,
            rows: 0,
        });
        self.event.take_if(|_| self.shape.is_empty()).is_none()
    }

    #[inline]
    pub fn push(&mut self, mut bytes: &[u8], log: &mut LogWriter) -> Result<(), Malformed> {
        if self.event.is_none() {
            return Ok(());
        }
        if self.shape.redacts() {
            while !bytes.is_empty() {
                self.redactor
                    .walk(&self.shape, &mut bytes, &mut self.stage)?;
            }
        } else {
            self.stage.extend_from_slice(bytes);
        }
        self.write_frames(log.frame_size(), log)
    }

    /// Returns how many rows the event put in the log.
    pub fn finish(&mut self, log: &mut LogWriter) -> Result<u64, Malformed> {
        if self.event.is_none() {
            return Ok(0);
        }
        self.write_frames(0, log)?;
        if self.is_in_long_row || !self.redactor.is_between_rows() {
            return Err(ENDS_INSIDE_ROW);
        }
        Ok(self.event.take().map_or(0, |event| event.rows))
    }

    /// Writes frames until no more than `keep` bytes are staged.
    fn write_frames(&mut self, keep: usize, log: &mut LogWriter) -> Result<(), Malformed> {
        let Some(event) = &mut self.event else {
            return Ok(());
        };
        let mut rest = &self.stage[..];
        while rest.len() > keep {
            let window = &rest[..rest.len().min(log.frame_size())];
            if !self.is_in_long_row {
                let (count, size) = self.shape.whole_rows(window, u64::MAX);
                let head = RowsHead {
                    op: event.op,
                    skips_cascades: event.skips_cascades,
                    needs_edits: self.keeps_edits && event.op == RowOp::PartialUpdate,
                    first_columns: &self.first_columns,
                    second_columns: &self.second_columns,
                    table_id: event.table_id,
                    position: event.position,
                    timestamp: event.timestamp,
                    first_row: event.rows,
                    count: count.max(1),
                };
                self.head.clear();
                RowsRecord {
                    table: event.table,
                    name: Some([&self.name.db, &self.name.table]),
                    head,
                }
                .encode(&mut self.head);
                event.rows += head.count;
                if count > 0 {
                    log.frame(RecordKind::Rows, false, &self.head, &window[..size]);
                    rest = &rest[size..];
                    continue;
                }
                log.frame(RecordKind::LongRow, false, &self.head, &[]);
            }
            let mut unread = window;
            self.is_in_long_row = !self.long_row.walk(&self.shape, &mut unread, &mut ())?;
            let size = window.len() - unread.len();
            log.frame(
                RecordKind::RowData,
                self.is_in_long_row,
                &[],
                &window[..size],
            );
            rest = &rest[size..];
        }
        let written = self.stage.len() - rest.len();
        self.stage.drain(..written);
        Ok(())
    }
}
