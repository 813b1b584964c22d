//! What commands and sinks ask of the snapshotter.

use std::collections::BTreeMap;

use binspool_log::storage::Wanted;
use binspool_mysql::key::Key;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};

/// One `binspool resnapshot`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Rises with each request, so that the log records each once.
    pub number: u64,
    pub tables: Vec<TableName>,
}

/// One request of `binspool diff --repair`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowRepair {
    /// Differs from that of the request before, so that the log takes each once.
    pub id: u64,
    pub sink: String,
    pub table: TableName,
    /// `None` for the whole table.
    pub rows: Option<RepairedRows>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairedRows {
    /// What the keys are made of, as a copy's `key_columns`.
    pub key_columns: Vec<[String; 2]>,
    pub keys: Vec<Key>,
    /// The target's own names for those of them that the source has lacked.
    pub extra: Vec<String>,
}

/// By each sink's name, what its checkpoint wants, oldest first.
pub type Wishes = BTreeMap<String, Vec<Wanted>>;
