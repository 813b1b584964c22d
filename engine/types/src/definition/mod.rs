//! Tables, columns and indexes as a server defines them. `sql` reads them, and `schema` keeps track of them.

mod column;
mod dialect;
mod packed;
mod table;

pub use column::{Column, Doubts, Generated, Kind};
pub use column::{can_hold, decode_label, reaches_past_utf8mb3};
pub use dialect::{Dialect, fold_case, same_name};
pub use packed::PackedTable;
pub use table::{Index, IndexKind, PRIMARY, Part, Table};

/// Keeps defaults out of the stored JSON.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
