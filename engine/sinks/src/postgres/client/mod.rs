//! The transport on a real connection.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

mod connection;
mod database;
mod failure;
mod login;

pub use self::database::{PgClient, PgDatabase};
