//! The real files, sockets and TLS that the command and the sinks' clients share.
//!
//! This crate is internal: anything in it may change in any release.

pub mod blocking;
pub mod cursor_file;
pub mod data_dir;
pub mod directory;
pub mod flag;
pub mod host;
pub mod mysql;
pub mod network;
pub mod password;
pub mod report;
pub mod stdout;
pub mod text_file;
pub mod tls;
pub mod units;
pub mod url;
