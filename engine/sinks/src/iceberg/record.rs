//! What an Iceberg table's properties say of the source tables whose rows it holds.

use binspool_delivery::rules::Rules;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::format::cell::{Cell, Type, cells};
use super::format::manifest::{DataFile, FileId};
use super::format::metadata::Metadata;
use super::format::partition::IDENTITY;
use super::shape::Shape;
use super::transport::damaged;

const PREFIX: &str = "binspool.source.";
/// In a snapshot's summary, and in the sink's own table.
pub const COMMIT: &str = "binspool.commit";
pub const CHECKPOINT: &str = "binspool.checkpoint";

/// Where a source table's rows are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub table: TableName,
    /// In a merged table, the origin column's value. Each shard is a partition, so no file has the rows of two.
    pub origin: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceRecord {
    /// The UUID of the sink's own table, and the number of the last commit there that has changed these rows.
    pub control: String,
    pub commit: u64,
    /// `None` once the table holds its rows no longer. The record stays, so that a late writer sees the number.
    pub source: Option<TableName>,
    pub is_shard: bool,
    pub shape: Shape,
    /// The generation of a copy that is under way.
    pub generation: Option<u64>,
    /// What that commit has left: the number of rows, a digest of the files, and the table's sequence number.
    pub rows: u64,
    pub files: u64,
    pub sequence: i64,
}

impl Place {
    pub fn of(rules: &Rules, source: &TableName) -> Self {
        let route = rules.route(source);
        Self {
            table: route.table_of(source),
            origin: route.origin.map(|it| it.value),
        }
    }

    /// The key of its record. `name` is the sink's `--name`.
    pub fn property(&self, name: &str) -> String {
        format!("{PREFIX}{}", self.origin.as_deref().unwrap_or(name))
    }

    pub fn record(&self, metadata: &Metadata, name: &str) -> Result<Option<SourceRecord>, Error> {
        metadata
            .properties
            .get(&self.property(name))
            .map(|json| SourceRecord::decode(metadata, json))
            .transpose()
    }

    pub fn has(&self, file: &DataFile) -> bool {
        let first = file
            .partition
            .spec
            .first()
            .zip(cells(&file.partition.values).next());
        self.origin.as_ref().is_none_or(|origin| {
            first.is_some_and(|(part, value)| {
                part.transform == IDENTITY && value == Cell::Bytes(origin.as_bytes())
            })
        })
    }

    /// The name of another source that already has rows in this table.
    pub fn rival(&self, metadata: &Metadata, name: &str) -> Result<Option<String>, Error> {
        let own = self.property(name);
        let is_rival = |(key, it): &(&str, SourceRecord)| {
            *key != own && !(it.is_shard && self.origin.is_some())
        };
        let rival = SourceRecord::live(metadata)?.into_iter().find(is_rival);
        Ok(rival.map(|(key, _)| key[PREFIX.len()..].to_owned()))
    }
}

impl SourceRecord {
    fn decode(metadata: &Metadata, json: &str) -> Result<Self, Error> {
        let record = serde_json::from_str(json).ok().filter(|it: &Self| {
            let Shape { fields, key, .. } = &it.shape;
            // Parsing refuses a decimal's precision that Iceberg does not have.
            let is_valid = |kind: Type| Type::parse(&kind.to_string()).is_some();
            key.fields.iter().all(|&at| at < fields.len())
                && fields.iter().all(|field| is_valid(field.kind))
        });
        record.ok_or_else(|| damaged(&metadata.location, "binspool's property is damaged"))
    }

    /// Those whose rows the table holds, each with its key.
    pub fn live(metadata: &Metadata) -> Result<Vec<(&str, Self)>, Error> {
        let own = metadata
            .properties
            .iter()
            .filter(|it| it.0.starts_with(PREFIX));
        let mut records = own
            .map(|(key, json)| Ok((&**key, Self::decode(metadata, json)?)))
            .collect::<Result<Vec<_>, Error>>()?;
        records.retain(|it| it.1.source.is_some());
        Ok(records)
    }
}

/// The same for the same files in any order.
pub fn digest_of(files: impl IntoIterator<Item = FileId>) -> u64 {
    files
        .into_iter()
        .map(|(path, offset)| short_digest(&format!("{path} {offset:?}")))
        .fold(0, u64::wrapping_add)
}

pub fn short_digest(text: &str) -> u64 {
    Sha256::digest(text)[..8]
        .iter()
        .fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::iceberg::format::metadata::Schema;
    use crate::iceberg::transport::Properties;

    #[test]
    fn a_record_with_an_impossible_precision_is_damaged() {
        let schema = Schema::new(0, Vec::new());
        let metadata = Metadata::new(2, String::new(), "/t".into(), schema, Properties::new());
        let is_read = |precision: u8| {
            let mut record = json!(SourceRecord::default());
            record["shape"]["fields"] =
                json!([{"id": 1, "name": "a", "kind": Type::Decimal(precision, 0)}]);
            SourceRecord::decode(&metadata, &record.to_string()).is_ok()
        };
        assert_eq!([1, 38].map(is_read), [true; 2]);
        assert_eq!([0, 39, 200].map(is_read), [false; 3]);
    }
}
