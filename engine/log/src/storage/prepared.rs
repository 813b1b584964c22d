//! The XA transactions between their prepare and their commit or rollback.

use std::collections::{BTreeMap, BTreeSet};

use binspool_types::xa::XaId;
use serde::{Deserialize, Serialize};

use super::Address;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepared {
    pub id: XaId,
    /// The transaction's `Begin` record, if it has changes.
    pub begin: Option<Address>,
    pub changes: u64,
    /// The transaction may change a key with a partial row image.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moves_parts: bool,
    /// A digest of the filters, if they may have kept some of its rows out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filtered_by: Option<u32>,
}

/// A checkpoint stores it as a list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Prepared>", into = "Vec<Prepared>")]
pub struct PreparedSet {
    by_id: BTreeMap<XaId, Prepared>,
    /// The prepared transactions that have changes, in the log's order.
    by_address: BTreeSet<(Address, XaId)>,
}

impl PreparedSet {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: &XaId) -> Option<&Prepared> {
        self.by_id.get(id)
    }

    /// The first prepared transaction that has changes, and where they begin.
    pub fn oldest(&self) -> Option<&(Address, XaId)> {
        self.by_address.first()
    }

    pub fn insert(&mut self, prepared: Prepared) {
        self.remove(&prepared.id);
        self.by_address
            .extend(prepared.begin.map(|begin| (begin, prepared.id.clone())));
        self.by_id.insert(prepared.id.clone(), prepared);
    }

    pub fn remove(&mut self, id: &XaId) {
        if let Some(Prepared {
            id,
            begin: Some(begin),
            ..
        }) = self.by_id.remove(id)
        {
            self.by_address.remove(&(begin, id));
        }
    }
}

impl From<Vec<Prepared>> for PreparedSet {
    fn from(list: Vec<Prepared>) -> Self {
        let mut set = Self::default();
        list.into_iter().for_each(|prepared| set.insert(prepared));
        set
    }
}

impl From<PreparedSet> for Vec<Prepared> {
    fn from(set: PreparedSet) -> Self {
        set.by_id.into_values().collect()
    }
}
