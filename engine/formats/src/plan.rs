//! What an encoder compiles for a table before its first row.

use binspool_types::print::Snippet;

use crate::value::ValueEncoder;

/// Shared by the tables that have the same columns and key.
pub struct ColumnsPlan {
    /// The columns that the output names.
    pub fields: Box<[Field]>,
    pub key: Box<[Field]>,
    /// What the format says about the columns in each record, if anything.
    pub heading: Snippet,
}

pub struct Field {
    /// The column's index in the layout, and so among a row's cells.
    pub index: usize,
    /// What comes before its value, such as `"name":`.
    pub label: Snippet,
    pub encoder: ValueEncoder,
}

pub struct TablePlan {
    /// The topic's name, which needs no escapes.
    pub topic: Snippet,
    /// The fields that name the table, as the format has them.
    pub heading: Snippet,
    /// The name of its database, as a JSON string.
    pub db: Snippet,
    /// What each key ends with in a topic that tables share. It needs no escapes.
    pub id: Option<Box<str>>,
}
