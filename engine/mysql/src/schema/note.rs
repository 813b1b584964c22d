//! One fact that the catalog keeps beside definitions.

use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Note {
    Table(TableName, TableNote),
    /// A stored function's name, case-folded, in any database.
    Function(String),
    /// Only a session that logs statements as text logs its temporary tables.
    Temporary(SessionId, TableName),
    /// This session and the server's later ones began after the log did, so their temporary tables are known.
    SessionsFrom(SessionId),
    /// A pattern that has matched a table or a column, with its option.
    Matched(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TableNote {
    View,
    /// A trigger, with its name.
    Trigger(String),
    /// `--schema` defined it without its charset.
    CharsetOmitted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId {
    pub server_id: u32,
    pub thread_id: u32,
}
