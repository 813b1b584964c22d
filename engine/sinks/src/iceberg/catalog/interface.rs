//! What the sink asks of either kind of catalog.

use binspool_types::error::Error;
use binspool_types::row::TableName;

use crate::iceberg::format::metadata::{Draft, Metadata, Schema};
use crate::iceberg::transport::Properties;

#[derive(Clone)]
pub struct Loaded {
    pub name: TableName,
    pub metadata: Metadata,
    /// In a directory, the number of its metadata file.
    pub version: u64,
}

pub struct NewTable {
    pub format_version: u8,
    pub schema: Schema,
    pub properties: Properties,
}

/// A call that fails may have taken effect.
pub trait Catalog {
    fn load(&self, name: &TableName) -> Result<Option<Loaded>, Error>;

    /// A table that exists is left as it is.
    fn create(&self, name: &TableName, table: NewTable) -> Result<(), Error>;

    /// `None` if the table has another snapshot, schema or spec than `base` by now.
    fn commit(&self, base: &Loaded, draft: Draft) -> Result<Option<Loaded>, Error>;

    /// Makes sure that readers find a commit whose writer may have died.
    fn publish(&self, _table: &Loaded) -> Result<(), Error> {
        Ok(())
    }

    fn drop_table(&self, name: &TableName) -> Result<(), Error>;

    /// Those of one database's tables that do not exist.
    fn missing<'a>(
        &self,
        db: &str,
        tables: Vec<&'a TableName>,
    ) -> Result<Vec<&'a TableName>, Error>;
}

/// A name that is safe in a path and in a URI. No two names give the same.
pub fn escaped(name: &str) -> String {
    let mut safe = String::new();
    for character in name.chars() {
        if character.is_alphanumeric() || "_-$".contains(character) {
            safe.push(character);
        } else {
            safe.extend(
                character
                    .to_string()
                    .bytes()
                    .map(|byte| format!("@{byte:02x}")),
            );
        }
    }
    safe
}
