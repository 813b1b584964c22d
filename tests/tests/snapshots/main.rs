//! Snapshots on real servers.

mod again;
mod keys;
mod load;
mod mirror;
mod parallel;
mod refusals;
mod size;
mod support;
mod underway;
