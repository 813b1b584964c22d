//! Collects what a format writes.

use std::io::{self, Write};

use binspool_formats::{Destination, Encoder};
use binspool_log::disk::Disk;
use binspool_log::read::{ReadStep, Reader};
use binspool_types::error::ChangeError;
use binspool_types::print::Output;
use serde::de::IgnoredAny;

use crate::memory::uncounted;

/// A compressed cell can fill any output.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Lines {
    bytes: Vec<u8>,
    pub is_full: bool,
}

impl Lines {
    /// The lines that were finished. Panics unless each one is JSON.
    pub fn whole(&self) -> &str {
        let end = self.bytes.iter().rposition(|&byte| byte == b'\n');
        let whole = &self.bytes[..end.map_or(0, |end| end + 1)];
        let text = str::from_utf8(whole).expect("the output is UTF-8");
        for line in text.split_terminator('\n') {
            if let Err(why) = serde_json::from_str::<IgnoredAny>(line) {
                panic!("a line is not JSON: {why}: {line}");
            }
        }
        text
    }

    /// Panics unless both hold the same lines, and these are JSON.
    pub fn assert_same(&self, other: &Self) {
        if self.bytes == other.bytes {
            self.whole();
        } else {
            assert_eq!(self.whole(), other.whole());
        }
    }
}

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_full |= self.bytes.len() + bytes.len() > MOST_BYTES;
        if self.is_full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        uncounted(|| self.bytes.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn catch_up(
    reader: &mut Reader,
    disk: &mut dyn Disk,
    encoder: &mut dyn Encoder,
    out: &mut Output<'_>,
) -> Result<(), ChangeError> {
    let mut step = Ok(ReadStep::Worked);
    while matches!(step, Ok(ReadStep::Worked)) {
        step = reader.visit(disk, &mut |entry| {
            encoder.encode(&mut entry.changes, Destination::Lines(out))
        });
    }
    let flushed = out.flush().map_err(ChangeError::Output);
    step.and(flushed)
}
