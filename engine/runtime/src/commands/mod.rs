//! One module for each command, with its options.

pub mod ack;
pub mod check;
pub mod consumers;
pub mod decode;
pub mod diff;
pub mod manual;
mod options;
pub mod read;
pub mod repair;
pub mod resnapshot;
pub mod run;
mod server_patterns;
pub mod skip;
mod source;
pub mod status;
pub mod verify;
