//! The members of `ENUM` and `SET`, and the set bits of `BIT`.

use binspool_types::bytes::set_bits;
use binspool_types::print::{Escape, Output, Snippet};
use binspool_types::row::UNKNOWN_MEMBER;
use binspool_types::value::Result;

/// A column's labels, escaped.
pub struct Labels {
    labels: Box<[Snippet]>,
    /// What stands for the `ENUM` value 0, which is no member.
    invalid: &'static [u8],
}

impl Labels {
    pub fn new(labels: &[String], invalid: &'static [u8], escape: Escape) -> Self {
        let escaped = |label: &String| Snippet::new(|out| escape.write(label.as_bytes(), out));
        Self {
            labels: labels.iter().map(escaped).collect(),
            invalid,
        }
    }

    #[inline]
    pub fn one(&self, number: u64, out: &mut Output) -> Result {
        match number.checked_sub(1) {
            Some(index) => return self.quoted(index, out),
            None => out.bytes(self.invalid),
        }
        Ok(())
    }

    #[inline]
    pub fn joined(&self, bits: u64, out: &mut Output) -> Result {
        out.byte(b'"');
        // As on the server, an empty label at the front gets no comma.
        let mut any_text = false;
        for index in set_bits(bits) {
            let label = self.label(index)?;
            out.listed(any_text, label);
            any_text |= !label.is_empty();
        }
        out.byte(b'"');
        Ok(())
    }

    pub fn array(&self, bits: u64, out: &mut Output) -> Result {
        out.byte(b'[');
        for (nth, index) in set_bits(bits).enumerate() {
            out.prefix(b",", usize::from(nth > 0));
            self.quoted(index, out)?;
        }
        out.byte(b']');
        Ok(())
    }

    #[inline]
    fn quoted(&self, index: u64, out: &mut Output) -> Result {
        out.byte(b'"');
        out.snippet(self.label(index)?);
        out.byte(b'"');
        Ok(())
    }

    #[inline]
    fn label(&self, index: u64) -> Result<&Snippet> {
        match usize::try_from(index)
            .ok()
            .and_then(|index| self.labels.get(index))
        {
            Some(label) => Ok(label),
            None => Err(UNKNOWN_MEMBER.into()),
        }
    }
}

pub fn bit_positions(bits: u64, out: &mut Output) {
    out.fixed(b"\"{");
    for (nth, index) in set_bits(bits).enumerate() {
        out.prefix(b", ", if nth > 0 { 2 } else { 0 });
        out.unsigned(index);
    }
    out.fixed(b"}\"");
}
