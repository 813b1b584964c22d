//! One source table's rows: those in data files, those that wait for one, and the index over both.
//!
//! Each version of a row has an id, and ids only rise. A file holds its rows in the order of their ids, so a bitmap
//! of these gives each row's position. Compaction keeps the ids, and so leaves the index of keys alone.

mod compaction;
mod editor;
mod file;
mod links;
mod reader;
mod rebuild;
mod set;
mod staging;
mod upkeep;

pub use self::editor::Editor;
pub use self::links::{Search, is_odd};
pub use self::set::{Destination, RowSet};
