//! Reads and checks frames through a window of fixed size.

use std::io;
use std::ops::Range;

use binspool_types::bytes::little_endian;
use binspool_types::error::Malformed;
use serde::de::DeserializeOwned;

use super::frame::{CONTINUES, CRC_SIZE, HEAD_SIZE, MAX_PAYLOAD, RecordKind, frame_crc};
use super::record::{from_json, read_json};
use super::{Address, LogFailure, LogId, SegmentHeader, Tail, segment_name};
use crate::disk::Disk;

/// A frame whose CRC is right. Its payload is in the reader's window until the next read.
#[derive(Clone, Debug)]
pub struct Frame {
    pub kind: RecordKind,
    /// The next frame belongs to the same record.
    pub continues: bool,
    pub address: Address,
    pub end: Tail,
    payload: Range<usize>,
}

pub struct FrameReader {
    log_id: LogId,
    read_size: usize,
    /// Bytes from here on may still change, so they never enter the window.
    limit: Option<Address>,
    window: Vec<u8>,
    window_start: Address,
    filled: usize,
    file: String,
    /// A record of several frames, joined.
    joined: Vec<u8>,
}

impl FrameReader {
    pub fn new(log_id: LogId, read_size: usize) -> Self {
        Self {
            log_id,
            read_size,
            limit: None,
            window: Vec::new(),
            window_start: Address::default(),
            filled: 0,
            file: segment_name(0),
            joined: Vec::new(),
        }
    }

    pub fn set_read_size(&mut self, read_size: usize) {
        self.read_size = read_size;
    }

    pub fn set_limit(&mut self, limit: Address) {
        self.limit = Some(limit);
    }

    #[inline]
    pub fn payload(&self, frame: &Frame) -> &[u8] {
        &self.window[frame.payload.clone()]
    }

    /// The frame at `address`, or the first of the next segment if this one ends there.
    #[inline]
    pub fn next(&mut self, disk: &mut dyn Disk, address: Address) -> Result<Frame, LogFailure> {
        // No segment's end leads to the log's first header, so it is checked here.
        if address == SegmentHeader::first_frame(1) {
            SegmentHeader::read(disk, self.log_id, 1)?;
        }
        let frame = self.read(disk, address)?;
        if frame.kind != RecordKind::SegmentEnd {
            return Ok(frame);
        }
        let segment = address.segment.saturating_add(1);
        let first = SegmentHeader::first_frame(segment);
        if SegmentHeader::read(disk, self.log_id, segment)?.previous_crc != frame.end.crc {
            return Err(LogFailure::Unsound(
                first,
                Malformed("the segment does not follow the one before"),
            ));
        }
        self.read(disk, first)
    }

    #[inline]
    fn read(&mut self, disk: &mut dyn Disk, address: Address) -> Result<Frame, LogFailure> {
        let unsound = |why| LogFailure::Unsound(address, Malformed(why));
        if address.offset < SegmentHeader::SIZE as u64 {
            return Err(unsound("an address points into a segment's header"));
        }
        // The CRC that a frame chains from lies right before it.
        let from = Address {
            offset: address.offset - CRC_SIZE as u64,
            ..address
        };
        let start = self.load(disk, from, CRC_SIZE + HEAD_SIZE)?;
        let size = little_endian(&self.window[start + CRC_SIZE..][..3]) as usize;
        if size > MAX_PAYLOAD {
            return Err(unsound("a frame claims an impossible size"));
        }
        let start = self.load(disk, from, CRC_SIZE + HEAD_SIZE + size + CRC_SIZE)?;
        let (previous_crc, rest) = self.window[start..].split_at(CRC_SIZE);
        let (covered, rest) = rest.split_at(HEAD_SIZE + size);
        let crc = little_endian(&rest[..CRC_SIZE]) as u32;
        if crc
            != frame_crc(
                Tail {
                    address,
                    crc: little_endian(previous_crc) as u32,
                },
                covered,
            )
        {
            return Err(unsound("a frame fails its checksum"));
        }
        let payload_start = start + CRC_SIZE + HEAD_SIZE;
        Ok(Frame {
            kind: RecordKind::from_byte(covered[3])
                .ok_or_else(|| unsound("a frame is of an unknown kind"))?,
            continues: covered[3] & CONTINUES != 0,
            address,
            end: Tail {
                address: address.plus((covered.len() + CRC_SIZE) as u64),
                crc,
            },
            payload: payload_start..payload_start + size,
        })
    }

    /// Returns where in the window the `size` bytes at `from` are.
    #[inline]
    fn load(
        &mut self,
        disk: &mut dyn Disk,
        from: Address,
        size: usize,
    ) -> Result<usize, LogFailure> {
        match from.offset.checked_sub(self.window_start.offset) {
            Some(start)
                if from.segment == self.window_start.segment
                    && start.saturating_add(size as u64) <= self.filled as u64 =>
            {
                Ok(start as usize)
            }
            _ => self.refill(disk, from, size).map(|()| 0),
        }
    }

    #[cold]
    fn refill(
        &mut self,
        disk: &mut dyn Disk,
        from: Address,
        size: usize,
    ) -> Result<(), LogFailure> {
        let unsound = |why| LogFailure::Unsound(from.plus(CRC_SIZE as u64), Malformed(why));
        if from.segment != self.window_start.segment {
            self.file = segment_name(from.segment);
        }
        self.window_start = from;
        self.filled = 0;
        let readable = match self.limit {
            Some(limit) if limit <= from => 0,
            Some(limit) if limit.segment == from.segment => limit.offset - from.offset,
            _ => (i64::MAX as u64).saturating_sub(from.offset),
        };
        let wanted = readable.min(size.max(self.read_size) as u64) as usize;
        if self.window.len() < wanted {
            // A torn frame's size is arbitrary, so the window never grows past the file's end for it.
            if size > self.read_size && disk.size(&self.file)? < from.plus(size as u64).offset {
                return Err(unsound("a frame ends early"));
            }
            self.window.reserve_exact(wanted - self.window.len());
            self.window.resize(wanted, 0);
        }
        self.filled = match disk.read(&self.file, from.offset, &mut self.window[..wanted]) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(unsound("the segment is missing"));
            }
            result => result?,
        };
        if self.filled < size {
            return Err(unsound("a frame ends early"));
        }
        Ok(())
    }

    /// The whole record that `first` starts, and its end. Not for row data, which has no bound.
    #[inline]
    pub fn record(
        &mut self,
        disk: &mut dyn Disk,
        first: &Frame,
    ) -> Result<(&[u8], Tail), LogFailure> {
        if !first.continues {
            return Ok((self.payload(first), first.end));
        }
        self.joined.clear();
        let mut frame = first.clone();
        loop {
            self.joined
                .extend_from_slice(&self.window[frame.payload.clone()]);
            if !frame.continues {
                return Ok((&self.joined, frame.end));
            }
            frame = self.expect(disk, frame.end.address, first.kind)?;
        }
    }

    pub fn json<T: DeserializeOwned>(
        &mut self,
        disk: &mut dyn Disk,
        first: &Frame,
    ) -> Result<(T, Tail), LogFailure> {
        if !first.continues {
            let value = from_json(self.payload(first)).map_err(LogFailure::at(first.address))?;
            return Ok((value, first.end));
        }
        // A checkpoint can be as large as the schema, so it is parsed frame by frame, and `joined` is freed for it.
        self.joined = Vec::new();
        let mut record = RecordBytes {
            frames: self,
            disk,
            unread: first.clone(),
            failure: None,
        };
        let value = read_json(&mut record).map_err(LogFailure::at(first.address));
        match record.failure {
            Some(failure) => Err(failure),
            None => Ok((value?, record.unread.end)),
        }
    }

    /// The next frame, which an address or the frame before has promised to be of this kind.
    pub fn expect(
        &mut self,
        disk: &mut dyn Disk,
        address: Address,
        kind: RecordKind,
    ) -> Result<Frame, LogFailure> {
        let frame = self.next(disk, address)?;
        if frame.kind != kind {
            return Err(frame.misplaced());
        }
        Ok(frame)
    }
}

/// The payloads of one record's frames, in turn.
struct RecordBytes<'a> {
    frames: &'a mut FrameReader,
    disk: &'a mut dyn Disk,
    /// The current frame, with what is left of its payload.
    unread: Frame,
    failure: Option<LogFailure>,
}

impl io::Read for RecordBytes<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.payload.is_empty() && self.unread.continues {
            let Frame { end, kind, .. } = self.unread;
            self.unread = self
                .frames
                .expect(self.disk, end.address, kind)
                .map_err(|failure| {
                    self.failure = Some(failure);
                    io::ErrorKind::InvalidData
                })?;
        }
        let count = self.frames.payload(&self.unread).read(buffer)?;
        self.unread.payload.start += count;
        Ok(count)
    }
}

impl Frame {
    pub fn misplaced(&self) -> LogFailure {
        LogFailure::Unsound(
            self.address,
            Malformed("a frame of this kind cannot stand here"),
        )
    }

    /// The frame's size on disk.
    pub fn span(&self) -> u64 {
        self.end.address.offset - self.address.offset
    }
}
