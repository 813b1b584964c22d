//! The commit log and its reader.
//!
//! This crate is internal: anything in it may change in any release.

pub mod disk;
pub mod read;
pub mod storage;
