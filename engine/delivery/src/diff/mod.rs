//! Compares a copy with its source while both are written.
//!
//! The sink first catches up. Both sides are then read, at different moments. What differs is excused if
//! the log has changed it since, because the sink then writes it anew.

mod documents;
mod in_flight;
mod keys;
mod pairs;
mod reader;
mod ruled;
mod suspects;
mod table;

pub use self::documents::FieldDigests;
pub use self::keys::{key_from_json, key_to_json};
pub use self::pairs::{Held, RowPairs, digest};
pub use self::reader::{
    CopyReader, EachRow, EachRows, EachTouch, RowStream, SourceReader, TableReading,
};
pub use self::ruled::RuledPlan;
pub use self::suspects::{DifferenceKind, Touch};
pub use self::table::{Difference, NextLook, TableDiff};
