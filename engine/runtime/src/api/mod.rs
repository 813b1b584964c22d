//! The Rust API. The crate's root names all of it.

pub mod change;
pub mod error;
pub mod follower;
pub mod lines;
pub mod sink;
mod tail;
pub mod value;
