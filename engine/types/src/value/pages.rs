//! A small cache in front of a long row.
//!
//! Binary JSON is read at several places in turn, and each jump would otherwise load a whole frame.

use super::source::RowSource;
use super::{Result, malformed};
use crate::error::ChangeError;

const PAGE_BYTES: u64 = 64 << 10;
const MOST_PAGES: usize = 16;
const VACANT: u64 = u64::MAX;

/// The bytes of a row that is larger than a frame, read from the log as they are needed.
pub trait LongRow {
    fn size(&self) -> u64;

    /// The bytes from `offset` to the end of their frame: at least one, or an error.
    fn chunk(&mut self, offset: u64) -> std::result::Result<&[u8], ChangeError>;
}

/// The cache's memory, kept from row to row. The page used last is first.
#[derive(Default)]
pub struct Pages(Vec<Page>);

struct Page {
    number: u64,
    bytes: Vec<u8>,
}

pub struct PagedRow<'a> {
    row: &'a mut dyn LongRow,
    size: u64,
    pages: &'a mut Vec<Page>,
}

impl Pages {
    pub fn over<'a>(&'a mut self, row: &'a mut dyn LongRow) -> PagedRow<'a> {
        for page in &mut self.0 {
            page.number = VACANT;
        }
        PagedRow {
            size: row.size(),
            row,
            pages: &mut self.0,
        }
    }
}

impl PagedRow<'_> {
    fn bring_to_front(&mut self, number: u64) -> Result {
        let usable = |page: &Page| page.number == number || page.number == VACANT;
        let index = self.pages.iter().position(usable).unwrap_or_else(|| {
            if self.pages.len() < MOST_PAGES {
                self.pages.push(Page {
                    number: VACANT,
                    bytes: Vec::new(),
                });
            }
            self.pages.len() - 1
        });
        self.pages[..=index].rotate_right(1);
        let page = &mut self.pages[0];
        if page.number == number {
            return Ok(());
        }
        page.number = VACANT;
        page.bytes.clear();
        let start = number * PAGE_BYTES;
        let wanted = PAGE_BYTES.min(self.size - start) as usize;
        page.bytes.reserve_exact(wanted);
        while page.bytes.len() < wanted {
            let chunk = self.row.chunk(start + page.bytes.len() as u64)?;
            if chunk.is_empty() {
                return malformed("a long row is shorter than its stated size");
            }
            let count = chunk.len().min(wanted - page.bytes.len());
            page.bytes.extend_from_slice(&chunk[..count]);
        }
        page.number = number;
        Ok(())
    }
}

impl RowSource for PagedRow<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn chunk(&mut self, offset: u64) -> Result<&[u8]> {
        if offset >= self.size {
            return Ok(&[]);
        }
        let number = offset / PAGE_BYTES;
        if self.pages.first().is_none_or(|page| page.number != number) {
            self.bring_to_front(number)?;
        }
        Ok(&self.pages[0].bytes[(offset % PAGE_BYTES) as usize..])
    }
}
