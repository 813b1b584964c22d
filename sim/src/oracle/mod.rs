//! Compares what readers and targets have got with the source's history.

pub(crate) mod audit;
pub(crate) mod copied;
pub(crate) mod feed;
pub(crate) mod foreign;
pub(crate) mod forgery;
pub mod tables;
pub(crate) mod transcript;
