//! A column on its way through `ALTER TABLE`.

use binspool_types::definition::Column;

/// A column of the new table.
pub(super) struct Successor<'a> {
    /// The column's name in the old table; `None` if it is new.
    pub was: Option<&'a str>,
    pub column: Column,
    /// Whether the statement gives its definition.
    pub is_defined: bool,
}
