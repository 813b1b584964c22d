//! The open transaction's savepoints. They form a chain in the log, and the newest are also in memory.

use std::collections::VecDeque;

use binspool_log::storage::{Address, FoundSavepoint, LogWriter, RecordKind, Savepoint};

#[derive(Default)]
pub(super) struct Savepoints {
    newest: Option<Address>,
    /// A rollback to one of these needs no disk.
    recent: VecDeque<(String, FoundSavepoint)>,
    recent_bytes: usize,
    is_searching: bool,
}

impl Savepoints {
    pub fn newest(&self) -> Option<Address> {
        self.newest
    }

    /// The chain ends at this savepoint from now on.
    pub fn reset_to(&mut self, newest: Option<Address>) {
        (self.newest, self.is_searching) = (newest, false);
    }

    /// Whether the disk is looking for a savepoint.
    pub fn is_searching(&self) -> bool {
        self.is_searching
    }

    pub fn add(&mut self, name: String, changes: u64, log: &mut LogWriter) {
        let savepoint = Savepoint {
            name,
            changes,
            previous: self.newest,
        };
        let address = log.json(RecordKind::Savepoint, &savepoint);
        self.newest = Some(address);
        self.recent_bytes += cost(&savepoint.name);
        self.recent.push_back((
            savepoint.name,
            FoundSavepoint {
                address,
                end: log.tail(),
                changes,
            },
        ));
        while self.recent_bytes > log.frame_size()
            && let Some((name, _)) = self.recent.pop_front()
        {
            self.recent_bytes -= cost(&name);
        }
    }

    /// Finds a savepoint in memory, and forgets the later ones.
    pub fn find_recent(&mut self, name: &str) -> Option<FoundSavepoint> {
        while let Some((later, _)) = self.recent.pop_back_if(|(other, _)| other != name) {
            self.recent_bytes -= cost(&later);
        }
        self.recent.back().map(|&(_, found)| found)
    }

    /// Has the disk look for an older savepoint. Returns false if there is none to look for.
    pub fn search(&mut self, name: String, log: &mut LogWriter) -> bool {
        if let Some(newest) = self.newest {
            log.find_savepoint(newest, name);
            self.is_searching = true;
        }
        self.is_searching
    }
}

fn cost(name: &str) -> usize {
    size_of::<(String, FoundSavepoint)>() + name.len()
}
