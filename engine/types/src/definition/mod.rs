//! Tables, columns and indexes as a server defines them. The catalog keeps track of them.

mod column;
mod default;
mod dialect;
mod foreign_key;
mod lineage;
mod packed;
mod table;

pub use column::{Column, ColumnKind, Doubts, Generated};
pub use column::{can_hold, decode_label, reaches_past_utf8mb3};
pub use default::{DefaultValue, Literal};
pub use dialect::{Dialect, fold_case, same_name};
pub use foreign_key::{ForeignKey, ForeignKeyName, ReferenceAction};
pub use lineage::{FormerName, Lineage};
pub use packed::PackedTable;
pub use table::{Index, IndexKind, IndexPart, PRIMARY, SearchKind, Table};
