//! Typed values as JSON.

mod encoder;
pub mod geometry;
mod members;
mod style;
mod temporal;

pub use self::encoder::{ValueEncoder, twos_complement};
pub use self::style::{BitStyle, GeometryStyle, MemberStyle, Style};
pub use self::temporal::{TemporalStyle, epoch_count};
