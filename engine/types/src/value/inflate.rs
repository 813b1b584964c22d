//! MariaDB's compressed columns, inflated a piece at a time.

use flate2::{Decompress, FlushDecompress, Status};

use super::source::{RowSource, Span};
use super::{Result, malformed};

const ZLIB: u64 = 8;
const DAMAGED: &str = "a compressed column is damaged";

/// The inflater takes its memory at first use, and keeps it.
#[derive(Default)]
pub struct Inflater(Option<(Decompress, Vec<u8>)>);

impl Inflater {
    /// Hands over the cell's true contents in order.
    pub fn pieces(
        &mut self,
        source: &mut impl RowSource,
        mut cell: Span,
        mut each: impl FnMut(&[u8]) -> Result,
    ) -> Result {
        if cell.len == 0 {
            return Ok(());
        }
        // A method in four bits, a bit for "no zlib wrapper", and the width of the length.
        let header = cell.uint(source, 1)?;
        match (header >> 4, header & 7) {
            (0, _) => return source.pieces(cell, each),
            (ZLIB, 1..=4) => {}
            _ => return malformed("a compressed column has an unknown method"),
        }
        let length = source.big_endian(cell.take(header & 7)?)?;
        let (stream, buffer) = self
            .0
            .get_or_insert_with(|| (Decompress::new(false), vec![0; 32 << 10]));
        stream.reset(header & 8 == 0);
        loop {
            let (read, written) = (stream.total_in(), stream.total_out());
            let rest = cell.skip(read)?;
            let chunk = source.chunk(rest.start)?;
            let input = &chunk[..rest.len.min(chunk.len() as u64) as usize];
            let Ok(status) = stream.decompress(input, buffer, FlushDecompress::None) else {
                return malformed(DAMAGED);
            };
            let ended = status == Status::StreamEnd;
            let stuck = (stream.total_in(), stream.total_out()) == (read, written);
            if stream.total_out() > length || ((ended || stuck) && stream.total_out() < length) {
                return malformed(DAMAGED);
            }
            each(&buffer[..(stream.total_out() - written) as usize])?;
            match (ended, stuck) {
                (true, _) => return Ok(()),
                (false, true) => return malformed(DAMAGED),
                (false, false) => {}
            }
        }
    }
}
