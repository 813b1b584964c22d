//! Bytes as base64, encoded straight into the output.

use base64::Engine;

use super::output::Output;
use crate::base64::ENGINE;
use crate::bytes::take_up_to;
use crate::value::Result;
use crate::value::source::{RowSource, Span};

/// With quotes.
pub fn string(bytes: &[u8], out: &mut Output) {
    out.byte(b'"');
    encode(bytes, out);
    out.byte(b'"');
}

/// A number's shortest big-endian bytes, with quotes. So few are not worth the engine's set-up.
#[inline(always)]
pub fn twos_complement(number: i64, out: &mut Output) {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let length = (72 - (number ^ number >> 63).leading_zeros() as usize) / 8;
    let mut bits = (number as u64) << (64 - 8 * length);
    let room = out.room::<16>();
    *room = *b"\"===============";
    for symbol in &mut room[1..=(8 * length).div_ceil(6)] {
        *symbol = ALPHABET[(bits >> 58) as usize];
        bits <<= 6;
    }
    let end = 1 + 4 * length.div_ceil(3);
    room[end] = b'"';
    out.advance(end + 1);
}

/// Without quotes.
pub fn span(source: &mut impl RowSource, span: Span, out: &mut Output) -> Result {
    let chunk = source.chunk(span.start)?;
    if span.len <= chunk.len() as u64 {
        encode(&chunk[..span.len as usize], out);
        return Ok(());
    }
    let mut base64 = Base64Stream::default();
    source.pieces(span, |piece| base64.write(piece, out))?;
    base64.finish(out);
    Ok(())
}

fn encode(mut bytes: &[u8], out: &mut Output) {
    while !bytes.is_empty() {
        let spare = out.spare();
        let piece = take_up_to(&mut bytes, spare.len() / 4 * 3);
        let written = ENGINE.encode_slice(piece, spare);
        out.advance(written.expect("the piece was cut to fit"));
    }
}

/// Encodes bytes that come in pieces of any length.
#[derive(Default)]
pub struct Base64Stream {
    triple: [u8; 3],
    held: usize,
}

impl Base64Stream {
    pub fn write(&mut self, mut piece: &[u8], out: &mut Output) -> Result {
        if self.held > 0 {
            self.hold(take_up_to(&mut piece, 3 - self.held));
            if self.held == 3 {
                encode(&self.triple, out);
                self.held = 0;
            }
        }
        let (triples, rest) = piece.as_chunks::<3>();
        encode(triples.as_flattened(), out);
        self.hold(rest);
        out.check()
    }

    pub fn finish(self, out: &mut Output) {
        encode(&self.triple[..self.held], out);
    }

    fn hold(&mut self, bytes: &[u8]) {
        self.triple[self.held..][..bytes.len()].copy_from_slice(bytes);
        self.held += bytes.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_encoded_as_its_shortest_bytes() {
        let edges = (0..63).flat_map(|bit| [-1, 0, 1].map(|step| (1_i64 << bit) + step));
        for number in edges.flat_map(|edge| [edge, -edge]) {
            let all = number.to_be_bytes();
            let mut bytes = &all[..];
            while let [0, 0..=0x7f, ..] | [0xff, 0x80..=0xff, ..] = bytes {
                bytes = &bytes[1..];
            }
            let mut out = Output::growing();
            twos_complement(number, &mut out);
            let expected = format!("\"{}\"", ENGINE.encode(bytes));
            assert_eq!(out.buffered(), expected.as_bytes(), "{number}");
        }
    }
}
