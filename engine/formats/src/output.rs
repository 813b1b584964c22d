//! A fixed buffer between the formats and a sink.

use std::io::{self, Write};
use std::ops::Range;

use binspool_types::bytes::take_up_to;
use binspool_types::change::RenderError;
use binspool_types::value::Result;

/// The most that a writer may ask for at once. The buffer has this much beyond its capacity.
pub(super) const MOST_ROOM: usize = 128;

const SHORT: usize = 32;

/// Passes whole lines to its sink, unless a line is longer than its capacity.
pub struct Output<'a> {
    buffer: Box<[u8]>,
    filled: usize,
    line_start: usize,
    /// How many bytes the sink has had. It may wrap.
    passed: usize,
    sink: Box<dyn Write + 'a>,
    /// A refusal waits here for the next check, which spares each small write a result.
    failure: Option<io::Error>,
}

/// Text that is written often. If it is short, one move of fixed size copies it.
pub(super) struct Snippet {
    padded: [u8; SHORT],
    bytes: Box<[u8]>,
}

impl Snippet {
    /// Keeps what `write` writes.
    pub fn new(write: impl FnOnce(&mut Output)) -> Self {
        let mut bytes = Vec::new();
        let mut out = Output::new(Box::new(&mut bytes), 0);
        write(&mut out);
        out.pass_on(out.filled);
        drop(out);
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
    pub fn new(sink: Box<dyn Write + 'a>, capacity: usize) -> Self {
        Self {
            buffer: vec![0; capacity + MOST_ROOM].into(),
            filled: 0,
            line_start: 0,
            passed: 0,
            sink,
            failure: None,
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.pass_on(self.filled);
        match self.failure.take() {
            Some(error) => Err(error),
            None => self.sink.flush(),
        }
    }

    /// Reports the sink's refusal. What was written since then is lost.
    #[inline]
    pub(super) fn check(&mut self) -> Result {
        if self.failure.is_none() {
            return Ok(());
        }
        (self.filled, self.line_start) = (0, 0);
        let failure = self.failure.take().map(RenderError::Output);
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    #[inline]
    pub(super) fn end_line(&mut self) -> Result {
        self.byte(b'\n');
        self.line_start = self.filled;
        self.check()
    }

    /// What was written since the last call, for a caller that writes less than the capacity.
    pub(super) fn take(&mut self) -> &[u8] {
        &self.buffer[..std::mem::take(&mut self.filled)]
    }

    /// Takes back as much of an unfinished line as the sink has not seen.
    pub(super) fn abandon_line(&mut self) {
        self.filled = self.line_start;
    }

    /// Space to write in. [`advance`](Self::advance) then says how much of it counts.
    #[inline(always)]
    pub(super) fn room<const N: usize>(&mut self) -> &mut [u8; N] {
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
    pub(super) fn spare(&mut self) -> &mut [u8] {
        self.room::<MOST_ROOM>();
        &mut self.buffer[self.filled..]
    }

    #[inline(always)]
    pub(super) fn advance(&mut self, count: usize) {
        self.filled += count;
    }

    #[inline(always)]
    pub(super) fn byte(&mut self, byte: u8) {
        self.fixed(&[byte]);
    }

    #[inline(always)]
    pub(super) fn fixed<const N: usize>(&mut self, bytes: &[u8; N]) {
        self.prefix(bytes, N);
    }

    /// The first `count` of `bytes`.
    #[inline(always)]
    pub(super) fn prefix<const N: usize>(&mut self, bytes: &[u8; N], count: usize) {
        *self.room() = *bytes;
        self.advance(count);
    }

    #[inline(always)]
    pub(super) fn snippet(&mut self, snippet: &Snippet) {
        match snippet.bytes.len() {
            count @ ..=SHORT => self.prefix(&snippet.padded, count),
            _ => self.bytes(&snippet.bytes),
        }
    }

    /// A snippet, behind a comma if one is wanted.
    #[inline(always)]
    pub(super) fn listed(&mut self, comma: bool, snippet: &Snippet) {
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

    /// Counts the bytes written.
    #[inline(always)]
    pub(super) fn position(&self) -> usize {
        self.passed.wrapping_add(self.filled)
    }

    /// Writes again what lies between two positions, if that is still here and there is room.
    #[inline]
    pub(super) fn repeat(&mut self, positions: Range<usize>) -> bool {
        let [start, end] = [positions.start, positions.end].map(|at| at.wrapping_sub(self.passed));
        let can =
            start <= end && end <= self.filled && end - start <= self.buffer.len() - self.filled;
        if can {
            self.buffer.copy_within(start..end, self.filled);
            self.advance(end - start);
        }
        can
    }

    pub(super) fn bytes(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let spare = self.spare();
            let piece = take_up_to(&mut bytes, spare.len());
            spare[..piece.len()].copy_from_slice(piece);
            self.advance(piece.len());
        }
    }

    fn spill(&mut self) {
        let line_fits = self.filled - self.line_start + MOST_ROOM <= self.buffer.len();
        self.pass_on(if line_fits {
            self.line_start
        } else {
            self.filled
        });
    }

    fn pass_on(&mut self, count: usize) {
        if self.failure.is_none() {
            self.failure = self.sink.write_all(&self.buffer[..count]).err();
        }
        self.buffer.copy_within(count..self.filled, 0);
        self.filled -= count;
        self.passed = self.passed.wrapping_add(count);
        self.line_start = 0;
    }
}
