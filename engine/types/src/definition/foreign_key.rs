//! A foreign key. Nothing in it names its own table or database, so that tables of one shape are equal.

use serde::{Deserialize, Serialize};

use crate::serde_util::is_default;
use crate::table_name::TableName;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: ForeignKeyName,
    pub columns: Vec<String>,
    /// `None` if the parent is in the child's database.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent_db: Option<String>,
    pub parent_table: String,
    /// Empty if the statement named none, which means the parent's primary key.
    pub parent_columns: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_delete: ReferenceAction,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_update: ReferenceAction,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ForeignKeyName {
    /// The `N` of `TABLE_ibfk_N`, a name that follows its table through a rename.
    Numbered(u32),
    Given(String),
}

/// InnoDB takes `NO ACTION` and `SET DEFAULT` for `RESTRICT`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReferenceAction {
    #[default]
    Restrict,
    Cascade,
    SetNull,
}

impl ForeignKey {
    pub fn parent(&self, child: &TableName) -> TableName {
        TableName::new(
            self.parent_db.as_ref().unwrap_or(&child.db),
            &self.parent_table,
        )
    }

    pub fn set_parent(&mut self, child: &TableName, parent: &TableName) {
        self.parent_db = (parent.db != child.db).then(|| parent.db.clone());
        self.parent_table.clone_from(&parent.table);
    }
}

impl ForeignKeyName {
    pub fn parse(name: &str, table: &str) -> Self {
        let digits = name
            .strip_prefix(table)
            .and_then(|rest| rest.strip_prefix("_ibfk_"));
        let number = digits
            .filter(|it| !it.starts_with(['0', '+']))
            .and_then(|it| it.parse().ok());
        number.map_or_else(|| Self::Given(name.to_owned()), Self::Numbered)
    }

    pub fn text(&self, table: &str) -> String {
        match self {
            Self::Numbered(number) => format!("{table}_ibfk_{number}"),
            Self::Given(name) => name.clone(),
        }
    }
}
