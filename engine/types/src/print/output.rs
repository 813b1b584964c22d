//! A fixed buffer in front of a writer.

use std::fmt;
use std::io::{self, Write};
use std::ops::Range;

use crate::bytes::take_up_to;
use crate::error::{ChangeError, Error};
use crate::value::Result;

/// The most room that a caller may ask for at once. The buffer has this much beyond its capacity.
pub const MOST_ROOM: usize = 128;

const SHORT: usize = 32;
const PIECE_SIZE: usize = 8 << 10;
const LARGEST_KEPT: usize = 1 << 20;

/// Passes whole lines to its writer, unless a line is longer than its capacity.
pub struct Output<'a> {
    buffer: Vec<u8>,
    filled: usize,
    line_start: usize,
    /// How many bytes the writer has had. It may wrap.
    passed: usize,
    /// Without a writer, the buffer grows until it is [cleared](Self::clear).
    writer: Option<Box<dyn Write + 'a>>,
    /// A refusal waits here for the next check, which spares each small write a result.
    failure: Option<io::Error>,
}

/// Text that is written often. If it is short, one move of fixed size copies it.
pub struct Snippet {
    padded: [u8; SHORT],
    bytes: Box<[u8]>,
}

impl Snippet {
    /// Keeps what `write` writes.
    pub fn new(write: impl FnOnce(&mut Output)) -> Self {
        let mut out = Output::growing();
        write(&mut out);
        let bytes = out.buffered();
        Self {
            padded: std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)),
            bytes: bytes.into(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

impl<'a> Output<'a> {
    pub fn new(writer: Box<dyn Write + 'a>, capacity: usize) -> Self {
        Self::with_buffer(Some(writer), vec![0; capacity + MOST_ROOM])
    }

    /// An output that keeps all that is written, for one record or one short text.
    pub fn growing() -> Self {
        Self::with_buffer(None, vec![0; 2 * MOST_ROOM])
    }

    fn with_buffer(writer: Option<Box<dyn Write + 'a>>, buffer: Vec<u8>) -> Self {
        Self {
            buffer,
            filled: 0,
            line_start: 0,
            passed: 0,
            writer,
            failure: None,
        }
    }

    /// Runs `write` on an output whose bytes go to `each` in pieces, which may end anywhere.
    /// `buffer` is the output's memory: the caller keeps it, so that the next call allocates none.
    pub fn in_pieces(
        buffer: &mut Vec<u8>,
        each: impl FnMut(&[u8]) -> std::result::Result<(), Error>,
        write: impl FnOnce(&mut Output<'_>) -> std::result::Result<(), ChangeError>,
    ) -> std::result::Result<(), ChangeError> {
        buffer.resize(PIECE_SIZE + MOST_ROOM, 0);
        let mut out = Output::with_buffer(Some(Box::new(Pieces(each))), std::mem::take(buffer));
        let result = write(&mut out).and_then(|()| out.flush().map_err(ChangeError::Output));
        *buffer = std::mem::take(&mut out.buffer);
        match result {
            Err(ChangeError::Output(error)) => Err(error
                .downcast()
                .map_or_else(ChangeError::Output, ChangeError::Failed)),
            result => result,
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.pass_on(self.filled);
        match self.failure.take() {
            Some(error) => Err(error),
            None => self.writer.as_mut().map_or(Ok(()), Write::flush),
        }
    }

    /// Reports the writer's refusal. What was written since then is lost.
    #[inline]
    pub fn check(&mut self) -> Result {
        if self.failure.is_none() {
            return Ok(());
        }
        (self.filled, self.line_start) = (0, 0);
        let failure = self.failure.take().map(ChangeError::Output);
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    #[inline]
    pub fn end_line(&mut self) -> Result {
        self.byte(b'\n');
        self.line_start = self.filled;
        self.check()
    }

    /// What the writer has not had.
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// Empties a growing output, and gives back the memory of a large record.
    #[inline]
    pub fn clear(&mut self) {
        (self.filled, self.line_start) = (0, 0);
        if self.buffer.len() > LARGEST_KEPT {
            self.buffer.truncate(LARGEST_KEPT);
            self.buffer.shrink_to_fit();
        }
    }

    /// Takes back as much of an unfinished line as the writer has not seen.
    pub fn abandon_line(&mut self) {
        self.filled = self.line_start;
    }

    /// Space to write in. [`advance`](Self::advance) then says how much of it counts.
    #[inline(always)]
    pub fn room<const N: usize>(&mut self) -> &mut [u8; N] {
        const { assert!(N <= MOST_ROOM) };
        if self.buffer[self.filled..].len() < N {
            return self.room_after_spill();
        }
        self.buffer[self.filled..]
            .first_chunk_mut()
            .expect("just checked")
    }

    #[cold]
    #[inline(never)]
    fn room_after_spill<const N: usize>(&mut self) -> &mut [u8; N] {
        self.spill();
        self.buffer[self.filled..]
            .first_chunk_mut()
            .expect("a spill leaves room")
    }

    /// All the free space, which is at least [`MOST_ROOM`].
    #[inline]
    pub fn spare(&mut self) -> &mut [u8] {
        self.room::<MOST_ROOM>();
        &mut self.buffer[self.filled..]
    }

    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.filled += count;
    }

    #[inline(always)]
    pub fn byte(&mut self, byte: u8) {
        self.fixed(&[byte]);
    }

    #[inline(always)]
    pub fn fixed<const N: usize>(&mut self, bytes: &[u8; N]) {
        self.prefix(bytes, N);
    }

    /// The first `count` of `bytes`.
    #[inline(always)]
    pub fn prefix<const N: usize>(&mut self, bytes: &[u8; N], count: usize) {
        *self.room() = *bytes;
        self.advance(count);
    }

    #[inline(always)]
    pub fn snippet(&mut self, snippet: &Snippet) {
        match snippet.bytes.len() {
            count @ ..=SHORT => self.prefix(&snippet.padded, count),
            _ => self.bytes(&snippet.bytes),
        }
    }

    /// A snippet, behind a comma if one is wanted.
    #[inline(always)]
    pub fn listed(&mut self, comma: bool, snippet: &Snippet) {
        let (skip, count) = (usize::from(comma), snippet.bytes.len());
        if count > SHORT {
            self.prefix(b",", skip);
            return self.bytes(&snippet.bytes);
        }
        let room = self.room::<{ SHORT + 1 }>();
        room[0] = b',';
        room[skip..][..SHORT].copy_from_slice(&snippet.padded);
        self.advance(skip + count);
    }

    #[inline]
    pub fn quoted(&mut self, quote: u8, write: impl FnOnce(&mut Self)) {
        self.byte(quote);
        write(self);
        self.byte(quote);
    }

    /// Counts the bytes written.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.passed.wrapping_add(self.filled)
    }

    /// Writes again what lies between two positions, if that is still here and there is room.
    #[inline]
    pub fn repeat(&mut self, positions: Range<usize>) -> bool {
        let [start, end] = [positions.start, positions.end].map(|at| at.wrapping_sub(self.passed));
        let can =
            start <= end && end <= self.filled && end - start <= self.buffer.len() - self.filled;
        if can {
            self.buffer.copy_within(start..end, self.filled);
            self.advance(end - start);
        }
        can
    }

    pub fn bytes(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let spare = self.spare();
            let piece = take_up_to(&mut bytes, spare.len());
            spare[..piece.len()].copy_from_slice(piece);
            self.advance(piece.len());
        }
    }

    fn spill(&mut self) {
        if self.writer.is_none() {
            // In small steps, since the zeros make all of the buffer resident.
            let size = self.buffer.len();
            return self.buffer.resize(size + size / 8 + MOST_ROOM, 0);
        }
        let line_fits = self.filled - self.line_start + MOST_ROOM <= self.buffer.len();
        self.pass_on(if line_fits {
            self.line_start
        } else {
            self.filled
        });
    }

    fn pass_on(&mut self, count: usize) {
        let Some(writer) = &mut self.writer else {
            return;
        };
        if self.failure.is_none() {
            self.failure = writer.write_all(&self.buffer[..count]).err();
        }
        self.buffer.copy_within(count..self.filled, 0);
        self.filled -= count;
        self.passed = self.passed.wrapping_add(count);
        self.line_start = 0;
    }
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.bytes(text.as_bytes());
        Ok(())
    }
}

struct Pieces<F>(F);

impl<F: FnMut(&[u8]) -> std::result::Result<(), Error>> Write for Pieces<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(bytes).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
