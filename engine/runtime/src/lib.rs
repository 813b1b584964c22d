//! Change data capture for MySQL and MariaDB that no transaction can kill.
//!
//! The product is the `binspool` command. As a library this crate offers one thing: [`LogReader`].
//!
//! ```no_run
//! let mut reader = binspool::LogReader::open("binspool-data", 0, std::io::stdout())?;
//! let next_txn = reader.catch_up()?;
//! # Ok::<(), binspool::Error>(())
//! ```
//!
//! The hidden modules serve the command and the simulator, and may change in any release.

mod background;
#[doc(hidden)]
pub mod cli;
mod commands;
mod crew;
mod data_dir;
#[doc(hidden)]
pub mod directory;
mod disk_thread;
#[doc(hidden)]
pub mod driver;
mod feed;
mod first_contact;
mod library;
mod monitor;
mod network;
mod output;
mod password;
mod printer;
mod query;
mod report;
mod requests;
mod settings;
mod signals;
mod sink;
mod source_url;
mod text_file;
mod tls;
mod watchdog;

pub use library::{Error, LogReader};
