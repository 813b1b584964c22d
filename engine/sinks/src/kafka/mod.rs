//! The `kafka://` sink. Its decisions are built without its feature too, so that the simulator needs no librdkafka.

#[cfg(feature = "kafka")]
pub mod client;
#[cfg(feature = "kafka")]
mod connector;
#[cfg(feature = "kafka")]
mod diff;
mod sender;
mod sink;
mod sweep;
mod topics;
pub mod transport;

#[cfg(feature = "kafka")]
pub use self::connector::parse;
pub use self::sink::KafkaSink;
