//! One module for each command, with its options.

pub mod ack;
mod binlog_files;
pub mod check;
pub mod consumers;
pub mod decode;
pub mod diff;
pub mod history;
pub mod manual;
mod options;
mod past;
pub mod read;
pub mod repair;
pub mod resnapshot;
pub mod revert;
pub mod run;
mod server_patterns;
pub mod skip;
mod source;
pub mod status;
pub mod verify;
