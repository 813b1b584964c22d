//! The index of a table that a rule's `to` names.
//!
//! Such an index also has the table's usual name, as an alias. So every lookup goes by that name, and each shard of a
//! merged index can tell when it was deleted. The alias's filter says whose it is.

use binspool_delivery::rules::Rules;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::mapping::{field_name, index_name, plain_name};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexRoute {
    pub table: TableName,
    pub index: String,
    /// In a merged index: the field, and the value that this table's documents have there.
    pub origin: Option<[String; 2]>,
}

impl IndexRoute {
    /// `None` if the index has the table's usual name.
    pub fn of(rules: &Rules, source_name: &str, table: &TableName) -> Option<Self> {
        let route = rules.route(table);
        Some(Self {
            table: table.clone(),
            index: route
                .name
                .as_deref()
                .map(plain_name)
                .filter(|it| *it != index_name(source_name, table))?,
            origin: route
                .origin
                .map(|it| [field_name(&it.column).into_owned(), it.value]),
        })
    }

    pub fn of_alias(alias: &Value) -> Option<Self> {
        serde_json::from_str(alias["filter"]["bool"]["_name"].as_str()?).ok()
    }

    pub fn alias(&self) -> Value {
        json!({"filter": {"bool": {"_name": json!(self).to_string(), "filter": own_documents(Some(self))}}})
    }

    /// What the index's mapping names as its owner.
    pub fn owner(&self) -> TableName {
        self.origin.as_ref().map_or_else(
            || self.table.clone(),
            |[field, _]| TableName::new("shards by", field),
        )
    }
}

/// The query for a table's documents.
pub fn own_documents(route: Option<&IndexRoute>) -> Value {
    match route.and_then(|it| it.origin.as_ref()) {
        Some([field, value]) => json!({"term": {field: value}}),
        None => json!({"match_all": {}}),
    }
}
