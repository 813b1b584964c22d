//! Short trials whose outcome is known exactly, for sequences of steps that a run would meet too seldom.
//! Each works on a copy of the run's directory, or on a small log of its own.

pub mod claims;
pub mod comparisons;
pub mod copy_marks;
pub mod cursors;
pub mod eager;
pub mod failing_disk;
pub mod foreign;
pub mod forgery;
mod ledger;
pub mod listing;
pub mod paused_copy;
pub mod process;
pub mod records;
pub mod refusals;
pub mod released;
pub mod repairs;
pub mod requests;
pub mod retention;
pub mod rules;
pub mod servers;
mod small_log;
pub mod swapped_copy;
pub mod topics;
pub mod torn_scans;
