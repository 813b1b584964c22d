//! What all sinks share: checkpoints, and when to commit, to try again and to give up.
//! `docs/sinks.md` says what each promises.

mod checkpoint;
mod file;
mod prefix;
mod pump;
mod records;
mod resume;
pub mod sql;
mod target;

pub use checkpoint::{Checkpoint, SourcePoint};
pub use file::{FileTarget, Rotation};
pub use pump::{Pump, PumpConfig, Turn};
pub use records::{Record, Records};
pub use resume::Resumption;
pub use target::{Manner, Target};
