//! Typed values as JSON.

mod encoder;
mod geometry;
mod members;
mod style;
mod temporal;

pub use self::encoder::ValueEncoder;
pub use self::style::{BitStyle, GeometryStyle, MemberStyle, Style};
pub use self::temporal::TemporalStyle;
