//! A sink's rules: which rows and columns of each table it gets, and under which name.
//!
//! One stage inside the log's reader applies them, to the binlog's rows and to a snapshot's alike, and `diff` sends
//! the source's rows through the same. Tables keep the source's names, by which a sink asks for copies. A sink
//! that holds tables looks up their [`Route`], and an encoder finds the new name beside the old.

mod cascades;
mod condition;
mod definition;
mod known;
mod mask;
mod partition;
mod projection;
mod route;
mod rule;
mod run;
mod set;
mod stage;
mod statement;
mod table;
mod value_text;
mod verify;

pub use self::mask::MaskKey;
pub use self::partition::PartitionRule;
pub use self::projection::Projection;
pub use self::route::{Origin, Route};
pub use self::rule::RuleText;
pub use self::set::{Rules, StoredRule};
pub use self::value_text::ValueText;
pub use self::verify::{Catalogs, describe, verify};
