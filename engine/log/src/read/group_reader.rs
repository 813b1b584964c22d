//! Reads the rows of a transaction that [`History`](super::History) has listed, in either direction.

use std::ops::Range;

use binspool_types::error::{ChangeError, Malformed};
use binspool_types::filter::Filter;
use binspool_types::row::{RowShape, RowsHead};
use binspool_types::value::{RowBuffers, RowData, Rows};

use super::decoders::DecoderCache;
use super::entry::locate;
use super::long_row::LogRow;
use super::options::ReadOptions;
use crate::disk::Disk;
use crate::storage::{Address, Frame, FrameReader, Mark, RecordKind, RowsRecord, SegmentHeader};

pub type EachRows<'a> = &'a mut dyn FnMut(Rows<'_>) -> Result<(), ChangeError>;

/// Beyond a group's records: the head of the frame that ends them.
const READ_MARGIN: u64 = 1 << 10;

pub struct GroupReader {
    visible: Address,
    filter: Filter,
    read_size: usize,
    frames: FrameReader,
    decoders: DecoderCache,
    buffers: RowBuffers,
    shape: RowShape,
    /// Where each row of one record starts.
    starts: Vec<usize>,
}

impl GroupReader {
    /// Of `options`, only the filter, `hidden_parents` and the read size count.
    pub fn new(mark: &Mark, options: &ReadOptions) -> Self {
        let mut frames = FrameReader::new(mark.log_id, options.read_size);
        frames.set_limit(mark.visible);
        Self {
            visible: mark.visible,
            filter: options.filter.clone(),
            read_size: options.read_size,
            frames,
            decoders: DecoderCache::new(mark.log_id, options),
            buffers: RowBuffers::default(),
            shape: RowShape::default(),
            starts: Vec::new(),
        }
    }

    /// Hands over runs of rows in their order.
    pub fn forward(
        &mut self,
        disk: &mut dyn Disk,
        records: &Range<Address>,
        each: EachRows<'_>,
    ) -> Result<(), ChangeError> {
        self.fit_window(records);
        let mut next = records.start;
        while next < records.end {
            let frame = self.frames.next(disk, next)?;
            next = match is_rows(&frame) {
                true => self.hand_over(disk, &frame, false, each)?,
                false => frame.end.address,
            };
        }
        Ok(())
    }

    /// Hands over one row at a time, the last first.
    ///
    /// Frames can only be read forward. So it cuts each segment's records into blocks that fit the window, and
    /// lists one block's records at a time.
    pub fn backward(
        &mut self,
        disk: &mut dyn Disk,
        records: &Range<Address>,
        each: EachRows<'_>,
    ) -> Result<(), ChangeError> {
        self.fit_window(records);
        let (mut blocks, mut block) = (Vec::new(), Vec::new());
        for segment in (records.start.segment..=records.end.segment).rev() {
            let start = records.start.max(SegmentHeader::first_frame(segment));
            let mut end = records.end;
            self.list(disk, start..end, self.read_size as u64 / 4, &mut blocks)?;
            while let Some(start) = blocks.pop() {
                self.list(disk, start..end, 0, &mut block)?;
                let mut has_window_moved = true;
                while let Some(address) = block.pop() {
                    if has_window_moved {
                        self.frames.next(disk, start)?;
                    }
                    let frame = self.frames.next(disk, address)?;
                    self.hand_over(disk, &frame, true, each)?;
                    has_window_moved = frame.kind == RecordKind::LongRow;
                }
                end = start;
            }
        }
        Ok(())
    }

    /// A small transaction must not cost a large read.
    fn fit_window(&mut self, Range { start, end }: &Range<Address>) {
        let size = match start.segment == end.segment {
            true => end.offset.saturating_sub(start.offset) + READ_MARGIN,
            false => u64::MAX,
        };
        self.frames
            .set_read_size(size.min(self.read_size as u64) as usize);
    }

    /// Adds the addresses of the records of rows in the first segment of `range`, at least `spacing` apart.
    fn list(
        &mut self,
        disk: &mut dyn Disk,
        range: Range<Address>,
        spacing: u64,
        found: &mut Vec<Address>,
    ) -> Result<(), ChangeError> {
        let mut next = range.start;
        while next < range.end {
            let frame = self.frames.next(disk, next)?;
            if frame.address != next {
                break;
            }
            if is_rows(&frame) && found.last().is_none_or(|it| it.plus(spacing) <= next) {
                found.push(next);
            }
            next = frame.end.address;
        }
        Ok(())
    }

    /// Returns where the next record is.
    fn hand_over(
        &mut self,
        disk: &mut dyn Disk,
        frame: &Frame,
        is_reversed: bool,
        each: EachRows<'_>,
    ) -> Result<Address, ChangeError> {
        let mut end = frame.end.address;
        let mut read = || {
            let (record, bytes) = RowsRecord::decode(self.frames.payload(frame))?;
            let Some(table) = (self.decoders).get(disk, &record, self.visible, &self.filter)?
            else {
                return Ok(());
            };
            let mut hand_over_rows = |head: &RowsHead<'_>, data: RowData<'_>| {
                each(Rows::new(table, head, data, &mut self.buffers))
            };
            let head = &record.head;
            if frame.kind == RecordKind::LongRow {
                // Reading the row moves the window that the head lies in.
                let bytes = self.frames.payload(frame).to_vec();
                let (record, _) = RowsRecord::decode(&bytes)?;
                let mut row = LogRow::open(disk, &mut self.frames, end)?;
                end = row.end();
                return hand_over_rows(&record.head, RowData::Long(&mut row));
            }
            if !is_reversed || head.count == 1 {
                return hand_over_rows(head, RowData::InMemory(bytes));
            }
            let (shape, starts) = (&mut self.shape, &mut self.starts);
            shape.set(
                &table.layout,
                head.op,
                head.first_columns,
                head.second_columns,
            );
            starts.clear();
            let mut at = 0;
            while let (1, size) = shape.whole_rows(&bytes[at..], 1) {
                starts.push(at);
                at += size;
            }
            if (starts.len() as u64, at) != (head.count, bytes.len()) {
                return Err(Malformed("a record has other rows than its head says").into());
            }
            while let Some(start) = starts.pop() {
                let one = RowsHead {
                    first_row: head.first_row + starts.len() as u64,
                    count: 1,
                    ..*head
                };
                hand_over_rows(&one, RowData::InMemory(&bytes[start..at]))?;
                at = start;
            }
            Ok(())
        };
        read().map_err(locate(frame.address))?;
        Ok(end)
    }
}

fn is_rows(frame: &Frame) -> bool {
    matches!(frame.kind, RecordKind::Rows | RecordKind::LongRow)
}
