//! The `kafka://` sink. Its decisions are built without its feature too, so that the simulator needs no librdkafka.

#[cfg(feature = "kafka")]
mod avro_copy;
#[cfg(feature = "kafka")]
pub mod client;
#[cfg(feature = "kafka")]
mod connector;
#[cfg(feature = "kafka")]
mod diff;
mod keys;
#[cfg_attr(
    not(feature = "kafka"),
    expect(dead_code, reason = "`diff` and `check` use the rest")
)]
mod registry;
mod schemas;
mod sender;
mod sink;
mod sweep;
mod topics;
pub mod transport;

#[cfg(feature = "kafka")]
pub use self::connector::parse;
pub use self::sink::KafkaSink;
