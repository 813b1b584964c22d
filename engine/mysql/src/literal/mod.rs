//! Values as SQL literals.

pub mod key;
mod value;

pub use self::value::{LiteralWriter, quote_text};
