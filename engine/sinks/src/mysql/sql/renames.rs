//! The names that databases have on the target.

use std::collections::BTreeMap;

use binspool_types::row::TableName;

#[derive(Clone, Debug, Default)]
pub struct Renames(BTreeMap<String, String>);

impl Renames {
    /// Reads pairs of the form `FROM:TO`.
    pub fn parse(pairs: &[String]) -> Result<Self, &'static str> {
        let mut renames = BTreeMap::new();
        for pair in pairs {
            let names = pair.split_once(':');
            let (from, to) = names
                .filter(|(from, to)| !from.is_empty() && !to.is_empty())
                .ok_or("lacks a name")?;
            if pair.contains('*') {
                return Err("has a *, but takes only whole names");
            }
            let is_taken = renames.values().any(|other| other == to);
            if renames.insert(from.to_owned(), to.to_owned()).is_some() || is_taken {
                return Err("names a database twice");
            }
        }
        Ok(Self(renames))
    }

    pub fn database<'a>(&'a self, db: &'a str) -> &'a str {
        self.0.get(db).map_or(db, String::as_str)
    }

    pub fn table(&self, name: &TableName) -> TableName {
        TableName {
            db: self.database(&name.db).to_owned(),
            table: name.table.clone(),
        }
    }
}
