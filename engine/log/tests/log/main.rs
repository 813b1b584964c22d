//! The log on a disk in memory. These tests are quick, since `scripts/mutants` runs them for each mutant.

mod bytes;
mod copies;
mod cursors;
mod frames;
mod order;
mod reading;
mod recovery;
mod repair;
mod retention;
mod sharing;
mod support;
mod writer;
