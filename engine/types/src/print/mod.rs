//! Values as text, written straight into a buffer. Formats and SQL literals are built on these.

mod address;
pub mod base64;
pub mod float;
pub mod integer;
pub mod json;
mod json_style;
mod output;
mod printed_json;
pub mod string;
mod temporal;

pub use self::float::Notation;
pub use self::json_style::DocumentStyle;
pub use self::output::{Output, Snippet};
pub use self::string::Escape;
