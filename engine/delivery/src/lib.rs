//! Moves the log into sinks: when to commit, to try again and to give up, and where to go on.
//!
//! This crate is internal: anything in it may change in any release.

mod checkpoint;
mod driver;
mod fills;
mod resume_matcher;
mod resumption;
mod sink;
mod takeover;
mod transfer;

pub use self::checkpoint::{Checkpoint, OpenCopy, START_OVER, SourcePoint};
pub use self::driver::{DriverConfig, DriverStep, SinkDriver, Tracking};
pub use self::fills::{FillOptions, Fills};
pub use self::resumption::Resumption;
pub use self::sink::{CommitPolicy, Sink, SinkSession, Takeover};
pub use self::takeover::WriterIdentity;
