//! A statement's whole result, for callers that expect a small one.

use super::client::Completion;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueryResult {
    /// `None` is NULL.
    pub rows: Vec<Vec<Option<String>>>,
    pub completion: Completion,
}
