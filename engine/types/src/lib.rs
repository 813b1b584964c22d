//! Column types, values, rows, table definitions and errors.
//!
//! This crate is internal: anything in it may change in any release.

pub mod backoff;
pub mod base64;
pub mod bytes;
pub mod change;
pub mod charset;
pub mod definition;
pub mod error;
pub mod filter;
pub mod gtid;
pub mod hash;
pub mod print;
pub mod row;
pub mod serde_util;
pub mod server;
pub mod simulation;
mod table_name;
pub mod value;
pub mod xa;
