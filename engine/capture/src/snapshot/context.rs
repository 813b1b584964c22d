//! What the snapshotter may change while it runs. The binlog does not advance meanwhile.

use super::chunk_writer::ChunkWriter;
use super::queue::SnapshotQueue;
use super::watch::Watch;
use crate::spool::Spool;

pub struct SnapshotContext<'a> {
    pub(super) spool: &'a mut Spool,
    pub(super) queue: &'a mut SnapshotQueue,
    pub(super) watch: &'a mut Watch,
    pub(super) chunk: &'a mut ChunkWriter,
    pub(super) is_between_transactions: bool,
}

impl SnapshotContext<'_> {
    /// Asks the binlog to pause after its open transaction, and says whether it has.
    pub(super) fn acquire_tail(&mut self) -> bool {
        self.chunk.request_tail();
        self.has_tail()
    }

    pub(super) fn has_tail(&self) -> bool {
        self.chunk.wants_tail() && self.is_between_transactions && self.spool.log.has_room()
    }

    /// Lets the binlog go on, and takes back a chunk whose rows have not all come.
    pub(super) fn release_tail(&mut self) {
        self.chunk.release_tail(&mut self.spool.log);
    }

    /// Stops watching the binlog for the task, and gives up the chunks that it has not committed.
    pub(super) fn end_task(&mut self) {
        self.release_tail();
        (self.watch.window, self.spool.log.waiting_chunk) = (None, None);
        (self.watch.pin, self.chunk.stop_at) = (None, None);
        self.watch.unchanged_tables.clear();
    }

    /// The log, to commit a snapshot's records to.
    pub(super) fn appendable(&mut self) -> &mut Spool {
        assert!(
            self.is_between_transactions,
            "a snapshot commits only between transactions"
        );
        self.spool
    }
}
