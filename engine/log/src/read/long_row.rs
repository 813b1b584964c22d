//! Random access to a row that spans frames. They lie in one segment and all but the last are full,
//! so an offset leads to its frame by arithmetic.

use binspool_types::error::{ChangeError, Malformed};
use binspool_types::value::pages::LongRow;

use crate::disk::Disk;
use crate::storage::{Address, Frame, FrameReader, LogFailure, RecordKind};

pub(super) struct LogRow<'a> {
    disk: &'a mut dyn Disk,
    frames: &'a mut FrameReader,
    first: Frame,
    frame_size: u64,
    size: u64,
    end: Address,
    /// The frame in the window, and the offset in the row where it starts.
    current: (Frame, u64),
}

impl<'a> LogRow<'a> {
    pub fn open(
        disk: &'a mut dyn Disk,
        frames: &'a mut FrameReader,
        address: Address,
    ) -> Result<Self, LogFailure> {
        let first = frames.expect(disk, address, RecordKind::RowData)?;
        let frame_size = frames.payload(&first).len() as u64;
        let (mut last, mut start) = (first.clone(), 0);
        while last.continues && last.span() == first.span() {
            last = frames.expect(disk, last.end.address, RecordKind::RowData)?;
            start += frame_size;
        }
        if frame_size == 0
            || last.continues
            || last.span() > first.span()
            || last.address.segment != first.address.segment
        {
            return Err(LogFailure::Unsound(
                last.address,
                Malformed("the frames of a long row are uneven"),
            ));
        }
        let size = start + frames.payload(&last).len() as u64;
        Ok(Self {
            disk,
            frames,
            first,
            frame_size,
            size,
            end: last.end.address,
            current: (last, start),
        })
    }

    pub fn end(&self) -> Address {
        self.end
    }
}

impl LongRow for LogRow<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn chunk(&mut self, offset: u64) -> Result<&[u8], ChangeError> {
        const PAST_END: Malformed = Malformed("a value runs past the end of its row");
        if offset >= self.size {
            return Err(PAST_END.into());
        }
        if offset.wrapping_sub(self.current.1) >= self.frame_size {
            let index = offset / self.frame_size;
            let address = self.first.address.plus(index * self.first.span());
            self.current = (
                self.frames
                    .expect(self.disk, address, RecordKind::RowData)?,
                index * self.frame_size,
            );
        }
        let (frame, start) = &self.current;
        let chunk = self.frames.payload(frame).get((offset - start) as usize..);
        Ok(chunk.filter(|chunk| !chunk.is_empty()).ok_or(PAST_END)?)
    }
}
