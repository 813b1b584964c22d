//! The source's definition that each of the target's tables was last brought to.
//!
//! DDL cannot share a transaction with the row that stores it. So before DDL the row gets both definitions, and a
//! digest of the table. After a crash the digest tells which one holds, whatever the rules and filters are by then.

use binspool_types::definition::PackedTable;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};

use super::catalog::TargetCatalog;
use super::owners::Place;

/// What is stored in place of a definition while DDL may be under way.
#[derive(Serialize, Deserialize)]
struct Pending {
    digest: String,
    old: Option<PackedTable>,
    new: Option<PackedTable>,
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
        let pending = Pending {
            old: self.settle_definition(place)?,
            digest: self.digest(std::slice::from_ref(&place.table))?,
            new,
        };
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

    /// A digest of the target's own definitions of these tables.
    pub fn digest(&mut self, names: &[TableName]) -> Result<String, Error> {
        let mut hasher = crc32fast::Hasher::new();
        for name in names {
            let definition = self.table_definition(name)?.unwrap_or_default();
            // A restart can change the counter.
            let words = definition
                .split(' ')
                .filter(|word| !word.starts_with("AUTO_INCREMENT="));
            for word in words.chain(["\0"]) {
                hasher.update(word.as_bytes());
                hasher.update(b" ");
            }
        }
        Ok(format!("{:08x}", hasher.finalize()))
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
        let has_run = self.digest(std::slice::from_ref(name))? != digest;
        Ok((if has_run { new } else { old }, true))
    }
}
