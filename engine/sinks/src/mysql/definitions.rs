//! The source's definition that each of the target's tables was last brought to.
//!
//! DDL cannot share a transaction with the row that stores it. So before DDL the row gets both definitions, and a
//! digest of the table. After a crash the digest tells which one holds, whatever the rules and filters are by then.

use std::collections::BTreeSet;

use binspool_mysql::schema::parse_printed;
use binspool_types::definition::{Dialect, PackedTable, Table, same_name};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};

use super::catalog::TargetCatalog;
use super::owners::Place;

/// What is stored in place of a definition while DDL may be under way.
#[derive(Serialize, Deserialize)]
struct Pending {
    digest: u32,
    old: Option<PackedTable>,
    new: Option<PackedTable>,
}

/// The parts of a definition that decide which rows the table takes, as JSON.
pub fn outline(table: &Table, dialect: Dialect) -> String {
    let columns = table
        .columns
        .iter()
        .map(|it| (&it.name, it.declared(dialect), it.charset, it.not_null));
    let unique = table.indexes.iter().filter(|it| it.is_unique());
    let parts = (
        Vec::from_iter(columns),
        BTreeSet::from_iter(unique.map(|it| &it.name)),
        Vec::from_iter(table.key_columns().map(|it| &it.name)),
    );
    serde_json::to_string(&parts).expect("names are always JSON")
}

impl TargetCatalog {
    /// Stores the answer too, since a later change of the table would look like the DDL that a crash has prevented.
    pub fn settle_definition(&mut self, place: &Place) -> Result<Option<PackedTable>, Error> {
        let Some(json) = self.owners.definition(&mut self.session, place)? else {
            return Ok(None);
        };
        let (definition, is_pending) = self.resolve(&place.table, &json)?;
        if is_pending {
            self.owners
                .note_definition(&mut self.session, place, &definition)?;
        }
        Ok(definition)
    }

    /// To be called just before DDL that gives the table at `place` this definition.
    pub fn expect_definition(
        &mut self,
        place: &Place,
        new: Option<PackedTable>,
    ) -> Result<(), Error> {
        let old = self.settle_definition(place)?;
        let digest = self.digest(&place.table, [&old, &new])?;
        let pending = Pending { digest, old, new };
        self.owners
            .note_definition(&mut self.session, place, &pending)
    }

    /// The origin and the definition of each shard that has rows in the table, and of all shards together.
    pub fn shards(&mut self, name: &TableName) -> Result<Vec<(String, PackedTable)>, Error> {
        let mut shards = Vec::new();
        for [origin, json] in self.owners.shards(&mut self.session, name)? {
            shards.extend(self.resolve(name, &json)?.0.map(|it| (origin, it)));
        }
        Ok(shards)
    }

    /// A digest of the target's table, without what neither definition has, since a person may add to it at any time.
    fn digest(
        &mut self,
        name: &TableName,
        definitions: [&Option<PackedTable>; 2],
    ) -> Result<u32, Error> {
        let dialect = self.session.dialect();
        let printed = self.table_definition(name)?;
        let Some(mut actual) = printed.and_then(|it| parse_printed(&it, dialect)) else {
            return Ok(0);
        };
        let known = Vec::from_iter(definitions.into_iter().flatten().map(PackedTable::unpack));
        actual
            .columns
            .retain(|own| known.iter().any(|it| it.column(&own.name).is_some()));
        actual.indexes.retain(|own| {
            known
                .iter()
                .flat_map(|it| &it.indexes)
                .any(|it| same_name(&it.name, &own.name))
        });
        Ok(crc32fast::hash(outline(&actual, dialect).as_bytes()))
    }

    /// The flag says that two definitions were stored.
    fn resolve(
        &mut self,
        name: &TableName,
        json: &str,
    ) -> Result<(Option<PackedTable>, bool), Error> {
        let Ok(Pending { digest, old, new }) = serde_json::from_str(json) else {
            return Ok((serde_json::from_str(json).ok(), false));
        };
        let has_run = self.digest(name, [&old, &new])? != digest;
        Ok((if has_run { new } else { old }, true))
    }
}
