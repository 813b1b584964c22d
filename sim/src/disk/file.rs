//! One file: its page cache, its durable bytes, and the writes that are not yet synced.

use super::store::Store;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, reached};

#[derive(Clone, Copy, Debug)]
enum Unsynced {
    /// Its bytes are in the journal, from `at` on.
    Write {
        offset: usize,
        size: usize,
        at: usize,
    },
    Resize(usize),
}

#[derive(Clone, Debug, Default)]
pub struct File {
    cached: Store,
    durable: Store,
    unsynced: Vec<Unsynced>,
    journal: Store,
    /// A sync has failed, so the cache may differ from the platter with nothing left to write.
    has_lost_pages: bool,
}

impl File {
    pub fn size(&self) -> usize {
        self.cached.size()
    }

    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> usize {
        self.cached.read(offset, buffer)
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let (size, at) = (bytes.len(), self.journal.size());
        self.cached.write(offset, bytes);
        self.journal.write(at, bytes);
        self.unsynced.push(Unsynced::Write { offset, size, at });
    }

    pub fn resize(&mut self, size: usize) {
        self.cached.resize(size);
        self.unsynced.push(Unsynced::Resize(size));
    }

    pub fn sync(&mut self) {
        let journal = std::mem::take(&mut self.journal);
        for change in self.unsynced.drain(..) {
            match change {
                Unsynced::Write { offset, size, at } => {
                    self.durable.copy(offset, &journal, at, size)
                }
                Unsynced::Resize(size) => self.durable.resize(size),
            }
        }
        self.durable.resize(self.cached.size());
    }

    /// As on Linux, the pages that failed still read back, and no later sync writes them.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.unsynced
            .retain(|change| matches!(change, Unsynced::Resize(_)) || rng.one_in(3));
        self.has_lost_pages = true;
    }

    pub fn lose_power(&mut self, name: &str, rng: &mut Rng) {
        if self.unsynced.is_empty() && !std::mem::take(&mut self.has_lost_pages) {
            return;
        }
        let journal = std::mem::take(&mut self.journal);
        let mut lost_one = false;
        for change in self.unsynced.drain(..) {
            let (offset, size, at) = match change {
                Unsynced::Write { offset, size, at } => (offset, size, at),
                Unsynced::Resize(size) if rng.one_in(2) => {
                    self.durable.resize(size);
                    continue;
                }
                Unsynced::Resize(size) => {
                    reached!(
                        Path::TruncationLost,
                        "disk: {name} was not cut to {size} after all"
                    );
                    continue;
                }
            };
            let (end, fate) = (self.durable.size(), rng.below(6));
            // The size may have landed without the data, and shows zeros or another file's bytes.
            if rng.one_in(3) && end < offset + size {
                self.durable.resize(offset + size);
                let noisy = (offset + size - end).min(rng.pick(&[0, 4096]));
                let noise: Vec<_> = (0..noisy).map(|_| rng.bits() as u8).collect();
                self.durable.write(end, &noise);
            }
            if fate < 2 {
                reached!(
                    Path::WriteLost,
                    "disk: {name} loses {size} bytes at {offset}"
                );
            } else if fate < 4 {
                reached!(
                    Path::WriteTorn,
                    "disk: {name} keeps parts of {size} bytes at {offset}"
                );
                let mut from = if fate == 2 { 0 } else { rng.index(size) };
                while from < size {
                    let kept = rng.index(size - from);
                    self.durable.copy(offset + from, &journal, at + from, kept);
                    from += kept + 1 + rng.index(size);
                }
            } else {
                if lost_one {
                    count(Path::WriteOvertook);
                }
                self.durable.copy(offset, &journal, at, size);
            }
            lost_one |= fate < 4;
        }
        self.cached = self.durable.clone();
    }

    pub fn flip(&mut self, offset: usize, bit: u64) {
        for store in [&mut self.cached, &mut self.durable] {
            let mut byte = [0];
            if store.read(offset, &mut byte) == 1 {
                store.write(offset, &[byte[0] ^ 1 << bit]);
            }
        }
    }
}
