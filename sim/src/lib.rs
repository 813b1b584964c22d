//! Runs binspool against a model server, a faulty disk and a faulty network, from a seed.
//! `docs/simulator.md` says what it does and what it checks.

mod copied;
mod disk;
mod link;
mod memory;
pub mod model;
mod networked;
pub mod plan;
mod pure;
pub mod reach;
mod rng;
pub mod run;
pub mod scenario;
pub mod shrink;
mod sinks;
mod story;
pub mod sweep;
mod transcript;
pub mod verdict;
mod world;
