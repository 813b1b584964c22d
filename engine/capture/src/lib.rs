//! Following a server and taking snapshots.
//!
//! This crate is internal: anything in it may change in any release.

pub mod capture;
pub mod decode;
pub mod notice;
pub mod snapshot;
pub mod spool;
pub mod transaction;
