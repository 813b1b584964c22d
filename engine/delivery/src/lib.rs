//! Moves the log into sinks: when to commit, to try again and to give up, and where to go on.
//!
//! This crate is internal: anything in it may change in any release.

mod checkpoint;
pub mod diff;
mod driver;
mod fills;
mod grouping;
mod lease;
mod refusal;
mod resume_matcher;
mod resumption;
pub mod rules;
mod sink;
mod standby;
mod takeover;
mod transfer;

pub use self::checkpoint::{Checkpoint, OpenCopy, START_OVER, SourcePoint};
pub use self::driver::{DriverConfig, DriverStep, SinkDriver, Tracking};
pub use self::fills::{FillOptions, Fills};
pub use self::grouping::{Groups, Merge, NewSpillFile, SpillFile};
pub use self::lease::{LeaseHolder, LeaseStore, Renewal};
pub use self::resumption::Resumption;
pub use self::sink::{CommitPolicy, Sink, SinkSession, Takeover};
pub use self::takeover::{WriterIdentity, passing_reader};
