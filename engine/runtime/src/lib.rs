//! Change data capture for MySQL and MariaDB that no transaction can kill.
//!
//! The `binspool run` command captures a server into a data directory. This library reads that
//! directory, also while the command writes it.
//!
//! | To | Use |
//! |---|---|
//! | get transactions and typed rows, and acknowledge them | [`Follower`] |
//! | deliver changes to your own target, exactly once | [`Sink`] and [`SinkRunner`] |
//! | get lines of JSON | [`LogReader`] |
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use binspool::{Change, Follower};
//!
//! let mut follower = Follower::consumer("binspool-data", "my-program")?;
//! while let Some(transaction) = follower.next_transaction(Duration::from_secs(1))? {
//!     follower.for_each_change(|change| {
//!         if let Change::Row(mut row) = change {
//!             println!("{:?} {}: {:?}", row.operation(), row.table(), row.after(0)?);
//!         }
//!         Ok::<_, binspool::Error>(())
//!     })?;
//!     follower.ack(&transaction)?;
//! }
//! # Ok::<(), binspool::Error>(())
//! ```
//!
//! The hidden modules serve the command and the simulator, and may change in any release.

#![deny(missing_docs)]

mod api;
mod background;
#[doc(hidden)]
pub mod cli;
mod clock;
mod commands;
mod disk_thread;
#[doc(hidden)]
pub mod driver;
mod entropy;
mod first_contact;
mod monitor;
mod notices;
mod requests;
mod settings;
mod signals;
mod sink;
mod skips;
mod watchdog;

pub use self::api::change::{Change, Effect, Operation, Row, Statement, Transaction};
pub use self::api::error::Error;
pub use self::api::follower::Follower;
pub use self::api::lines::LogReader;
pub use self::api::sink::{Sink, SinkRunner};
pub use self::api::value::{Date, Stream, Value};
