//! The URLs of the source and of sinks.
//!
//! No error repeats a part of a URL, since a typo can put the password anywhere in it.

mod parameters;
mod server;

pub use self::parameters::{Parameters, normalise};
pub use self::server::{ServerUrl, UrlScheme};
