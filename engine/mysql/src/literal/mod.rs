//! Values as SQL literals.

mod decimals;
pub mod key;
mod value;

pub use self::value::{LiteralWriter, quote_text};
