//! The commit log and its reader.
//!
//! This crate is internal: anything in it may change in any release.

pub mod disk;
mod format1;
pub mod read;
pub mod storage;
