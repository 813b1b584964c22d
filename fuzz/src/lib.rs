//! The bodies of the fuzz targets. `docs/fuzzing.md` says what each one checks.
//!
//! Each `check` takes any bytes, panics on a finding, and returns whether the engine took the input
//! as sound, so that a test can tell when a seed has stopped reaching anything.

pub mod answers;
pub mod chunk;
pub mod events;
mod lines;
pub mod log;
mod memory;
pub mod rules;
mod settings;
pub mod text;
pub mod time;
pub mod values;
pub mod wire;

pub use settings::SETTINGS;
