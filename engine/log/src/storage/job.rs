//! Work for the disk. The core decides every operation and its order; a driver only runs the job.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::block::Slot;
use super::retention::RetentionReview;
use super::{
    Address, FoundSavepoint, LogFailure, LogId, MARK_FILE, Mark, Recovered, RetentionDecision,
    recovery, savepoint, segment_name,
};
use crate::disk::{self, Disk};

#[derive(Debug)]
pub(super) enum Op {
    Recover {
        new_log_id: LogId,
        read_size: usize,
    },
    Create(u64),
    Write {
        at: Address,
        bytes: Range<usize>,
    },
    Truncate(Address),
    Remove(u64),
    Sync(u64),
    SyncDirectory,
    WriteMark(Mark, Slot),
    SyncMark,
    Review(RetentionReview),
    FindSavepoint {
        log_id: LogId,
        newest: Address,
        name: String,
    },
}

/// Operations that run in order and stop at the first failure.
#[derive(Debug, Default)]
pub struct DiskJob {
    pub(super) bytes: Vec<u8>,
    pub(super) ops: VecDeque<Op>,
    pub(super) outcome: Outcome,
}

#[derive(Debug, Default)]
pub enum Outcome {
    #[default]
    Done,
    Recovered(Box<Recovered>),
    Searched(Option<FoundSavepoint>),
    Reviewed(RetentionDecision),
    Failed(LogFailure),
}

impl DiskJob {
    /// Opens the log, or starts one with this id if the directory has none.
    pub fn recover(new_log_id: LogId, read_size: usize) -> Self {
        Self {
            ops: [Op::Recover {
                new_log_id,
                read_size,
            }]
            .into(),
            ..Self::default()
        }
    }

    /// Runs one operation, and says whether the job is over.
    pub fn step(&mut self, disk: &mut dyn Disk) -> bool {
        if let Some(op) = self.ops.pop_front()
            && let Err(failure) = self.perform(op, disk)
        {
            self.ops.clear();
            self.outcome = Outcome::Failed(failure);
        }
        self.ops.is_empty()
    }

    pub fn run(&mut self, disk: &mut dyn Disk) {
        while !self.step(disk) {}
    }

    /// Whether it has appended to the log, if it did not fail.
    pub fn has_written(&self) -> bool {
        !self.bytes.is_empty()
    }

    pub fn take_outcome(&mut self) -> Outcome {
        std::mem::take(&mut self.outcome)
    }

    fn perform(&mut self, op: Op, disk: &mut dyn Disk) -> Result<(), LogFailure> {
        match op {
            Op::Recover {
                new_log_id,
                read_size,
            } => {
                self.outcome =
                    Outcome::Recovered(Box::new(recovery::recover(disk, new_log_id, read_size)?));
            }
            Op::Create(segment) => disk.create(&segment_name(segment))?,
            Op::Write { at, bytes } => disk::write_all(
                disk,
                &segment_name(at.segment),
                at.offset,
                &self.bytes[bytes],
            )?,
            Op::Truncate(at) => disk.truncate(&segment_name(at.segment), at.offset)?,
            Op::Remove(segment) => match disk.remove(&segment_name(segment)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result?,
            },
            Op::Sync(segment) => disk.sync(&segment_name(segment))?,
            Op::SyncDirectory => disk.sync_dir()?,
            Op::WriteMark(mark, slot) => mark.write(disk, slot)?,
            Op::SyncMark => disk.sync(MARK_FILE)?,
            Op::Review(review) => self.outcome = Outcome::Reviewed(review.run(disk)?),
            Op::FindSavepoint {
                log_id,
                newest,
                name,
            } => {
                self.outcome = Outcome::Searched(savepoint::find(disk, log_id, newest, &name)?);
            }
        }
        Ok(())
    }
}
