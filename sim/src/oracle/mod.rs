//! Compares what readers and targets have got with the source's history.

pub mod copied;
pub mod feed;
pub mod tables;
pub mod transcript;
