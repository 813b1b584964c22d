//! Avro's binary encoding.

use binspool_types::bytes::put_varint;
use binspool_types::print::Output;
use binspool_types::value::Result;

/// A larger record's memory is given back.
const LARGEST_KEPT: usize = 1 << 20;

/// Holds one key or one value.
#[derive(Default)]
pub struct Writer {
    bytes: Vec<u8>,
    /// The memory that [`printed`](Self::printed) lends.
    pieces: Vec<u8>,
}

impl Writer {
    pub fn start(&mut self, preamble: &[u8]) {
        self.bytes.clear();
        self.bytes.shrink_to(LARGEST_KEPT);
        self.raw(preamble);
    }

    pub fn written(&self) -> &[u8] {
        &self.bytes
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// An `int` is written in the same way.
    pub fn long(&mut self, number: i64) {
        let zigzag = (number << 1 ^ number >> 63).cast_unsigned();
        put_varint(&mut self.bytes, zigzag);
    }

    /// The first branch of an optional field's union.
    pub fn null(&mut self) {
        self.long(0);
    }

    /// The second branch, which a value follows.
    pub fn present(&mut self) {
        self.long(1);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.raw(bytes);
    }

    pub fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }

    pub fn optional_text(&mut self, text: Option<&str>) {
        match text {
            Some(text) => {
                self.present();
                self.text(text);
            }
            None => self.null(),
        }
    }

    /// Bytes or a string that comes in pieces. Its length is then moved in front, so it is held only once.
    pub fn streamed(
        &mut self,
        write: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result) -> Result,
    ) -> Result {
        let start = self.bytes.len();
        write(&mut |piece| {
            self.raw(piece);
            Ok(())
        })?;
        self.put_length_at(start);
        Ok(())
    }

    /// A string that `print` writes.
    pub fn printed(&mut self, print: impl FnOnce(&mut Output) -> Result) -> Result {
        let start = self.bytes.len();
        let append = |piece: &[u8]| {
            self.bytes.extend_from_slice(piece);
            Ok(())
        };
        Output::in_pieces(&mut self.pieces, append, |out| Ok(print(out)?))?;
        self.put_length_at(start);
        Ok(())
    }

    fn put_length_at(&mut self, start: usize) {
        let end = self.bytes.len();
        self.long((end - start) as i64);
        let width = self.bytes.len() - end;
        self.bytes[start..].rotate_right(width);
    }
}
