//! Runs binspool against a model server, a faulty disk and a faulty network, from a seed.
//! `docs/simulator.md` says what it does and what it checks.

mod aim;
mod disk;
mod link;
mod memory;
pub mod model;
#[cfg(feature = "turmoil")]
mod networked;
pub mod oracle;
pub mod plan;
mod pure;
pub mod reach;
mod rng;
pub mod run;
pub mod scenario;
pub mod shrink;

mod story;
pub mod sweep;
pub mod targets;
mod trials;
pub mod verdict;
mod world;
