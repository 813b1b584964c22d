//! A rule's `where`: read once, bound to each table's columns, and tested on each row.

mod bind;
mod number;
mod parse;
mod test;
mod text;

pub use self::bind::Subject;
pub use self::parse::Condition;
pub use self::test::{Scratch, Test};
