//! Compares what readers and targets have got with the source's history.

pub(crate) mod audit;
pub(crate) mod copied;
pub(crate) mod cursors;
pub(crate) mod feed;
pub(crate) mod foreign;
pub(crate) mod forgery;
pub(crate) mod released;
pub(crate) mod repairs;
pub(crate) mod retention;
pub mod tables;
pub(crate) mod transcript;
