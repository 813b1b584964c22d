//! Compares what readers and targets have got with the source's history.

pub(crate) mod audit;
pub(crate) mod copied;

pub(crate) mod feed;

pub mod iceberg;
pub mod tables;
pub(crate) mod transcript;
