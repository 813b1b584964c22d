//! A table's metadata, and the updates that a commit makes to it. Keys that the sink does not know are kept.

use std::collections::BTreeMap;

use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::cell::Type;
use super::partition::{IDENTITY, Partitioning};
use crate::iceberg::transport::{Properties, REFILL};

pub const MAIN: &str = "main";
const NO_PARTITION_ID: i32 = 999;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub format_version: u8,
    pub table_uuid: String,
    pub location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    pub current_schema_id: i32,
    pub schemas: Vec<Schema>,
    pub default_spec_id: i32,
    pub partition_specs: Vec<Spec>,
    pub last_partition_id: i32,
    #[serde(default, deserialize_with = "or_empty")]
    pub properties: Properties,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    current_snapshot_id: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
    #[serde(default, deserialize_with = "or_empty")]
    pub refs: BTreeMap<String, Map<String, Value>>,
    #[serde(default, deserialize_with = "or_empty")]
    pub snapshots: Vec<Snapshot>,
    #[serde(default, deserialize_with = "or_empty")]
    snapshot_log: Vec<Value>,
    #[serde(default, deserialize_with = "or_empty")]
    pub metadata_log: Vec<Value>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Schema {
    pub schema_id: i32,
    pub fields: Vec<SchemaField>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SchemaField {
    pub id: i32,
    pub name: String,
    required: bool,
    #[serde(rename = "type")]
    kind: Value,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Spec {
    pub spec_id: i32,
    #[serde(default, deserialize_with = "or_empty")]
    pub fields: Vec<SpecField>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SpecField {
    pub name: String,
    transform: String,
    source_id: i32,
    pub field_id: i32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    pub summary: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
}

/// A change to the metadata. It serializes as the REST catalog's `TableUpdate`.
#[derive(Clone, Debug, Serialize)]
#[serde(
    tag = "action",
    rename_all = "kebab-case",
    rename_all_fields = "kebab-case"
)]
pub enum Update {
    AddSchema {
        schema: Schema,
        last_column_id: i32,
    },
    SetCurrentSchema {
        schema_id: i32,
    },
    AddSpec {
        spec: Spec,
    },
    SetDefaultSpec {
        spec_id: i32,
    },
    AddSnapshot {
        snapshot: Snapshot,
    },
    SetSnapshotRef {
        ref_name: String,
        #[serde(flatten)]
        reference: Map<String, Value>,
    },
    RemoveSnapshots {
        snapshot_ids: Vec<i64>,
    },
    SetProperties {
        updates: Properties,
    },
    RemoveProperties {
        removals: Vec<String>,
    },
}

/// A table as a commit will leave it, and the updates that lead there.
pub struct Draft {
    pub metadata: Metadata,
    pub updates: Vec<Update>,
}

impl SchemaField {
    /// Every field is optional, since Iceberg cannot make one required later.
    pub fn new(id: i32, name: &str, kind: Type) -> Self {
        Self {
            id,
            name: name.to_owned(),
            required: false,
            kind: kind.to_string().into(),
            other: Map::new(),
        }
    }

    pub fn kind(&self) -> Option<Type> {
        Type::parse(self.kind.as_str()?)
    }

    /// The field with a new name and type. Keeps what a user has added, such as a comment.
    pub fn changed(&self, name: &str, kind: Type) -> Self {
        Self {
            other: self.other.clone(),
            ..Self::new(self.id, name, kind)
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.id, &self.name, self.kind()) == (other.id, &other.name, other.kind())
            && self.required == other.required
            && self.other == other.other
    }
}

impl Schema {
    pub fn new(schema_id: i32, fields: Vec<SchemaField>) -> Self {
        Self {
            schema_id,
            fields,
            other: Map::from_iter([("type".to_owned(), "struct".into())]),
        }
    }
}

impl Spec {
    pub fn partitionings(&self) -> Vec<Partitioning> {
        self.fields.iter().map(SpecField::partitioning).collect()
    }
}

impl SpecField {
    pub fn partitioning(&self) -> Partitioning {
        Partitioning {
            source_id: self.source_id,
            transform: self.transform.clone(),
        }
    }
}

impl Metadata {
    /// An empty table without partitions.
    pub fn new(
        format_version: u8,
        table_uuid: String,
        location: String,
        schema: Schema,
        properties: Properties,
    ) -> Self {
        Self {
            format_version,
            table_uuid,
            location,
            last_sequence_number: 0,
            last_updated_ms: 0,
            last_column_id: schema.fields.iter().map(|it| it.id).max().unwrap_or(0),
            current_schema_id: schema.schema_id,
            schemas: vec![schema],
            default_spec_id: 0,
            partition_specs: vec![Spec {
                spec_id: 0,
                fields: Vec::new(),
            }],
            last_partition_id: NO_PARTITION_ID,
            properties,
            current_snapshot_id: None,
            next_row_id: (format_version >= 3).then_some(0),
            refs: BTreeMap::new(),
            snapshots: Vec::new(),
            snapshot_log: Vec::new(),
            metadata_log: Vec::new(),
            other: Map::from_iter([
                ("default-sort-order-id".to_owned(), json!(0)),
                (
                    "sort-orders".to_owned(),
                    json!([{"order-id": 0, "fields": []}]),
                ),
            ]),
        }
    }

    pub fn folder(&self, name: &str) -> String {
        format!("{}/{name}", self.location.trim_end_matches('/'))
    }

    pub fn schema(&self) -> Option<&Schema> {
        self.schemas
            .iter()
            .find(|it| it.schema_id == self.current_schema_id)
    }

    pub fn fields(&self) -> &[SchemaField] {
        self.schema().map_or(&[], |it| &it.fields)
    }

    pub fn field(&self, id: i32) -> Option<&SchemaField> {
        self.fields().iter().find(|it| it.id == id)
    }

    /// A field's type, also if the field has been dropped.
    pub fn kind_of(&self, id: i32) -> Option<Type> {
        let earlier = self.schemas.iter().rev().flat_map(|it| &it.fields);
        self.fields()
            .iter()
            .chain(earlier)
            .find(|it| it.id == id)?
            .kind()
    }

    pub fn spec(&self, id: i32) -> Option<&Spec> {
        self.partition_specs.iter().find(|it| it.spec_id == id)
    }

    pub fn spec_of(&self, partitionings: &[Partitioning]) -> Option<&Spec> {
        self.partition_specs
            .iter()
            .find(|it| it.partitionings() == partitionings)
    }

    /// Iceberg's Java library cannot load a table where a partition field of any spec has another column's name.
    pub fn check_column_name(&self, table: &TableName, id: i32, name: &str) -> Result<(), Error> {
        let mut fields = self.partition_specs.iter().flat_map(|it| &it.fields);
        if fields.any(|it| it.name == name && it.source_id != id) {
            return Err(Error::needs_person(
                format!(
                    "the Iceberg table {table} cannot take the column {name}, since a partition field has that name"
                ),
                REFILL,
            ));
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshots
            .iter()
            .find(|it| Some(it.snapshot_id) == self.current_snapshot_id)
    }

    /// The current snapshot, and then each one's parent.
    pub fn ancestry(&self) -> Vec<&Snapshot> {
        let mut by_id = BTreeMap::from_iter(self.snapshots.iter().map(|it| (it.snapshot_id, it)));
        let first = self.current_snapshot_id.and_then(|id| by_id.remove(&id));
        std::iter::successors(first, |it| by_id.remove(&it.parent_snapshot_id?)).collect()
    }

    fn apply(&mut self, update: Update) {
        match update {
            Update::AddSchema {
                schema,
                last_column_id,
            } => {
                self.schemas.push(schema);
                self.last_column_id = last_column_id;
            }
            Update::SetCurrentSchema { schema_id } => self.current_schema_id = schema_id,
            Update::AddSpec { spec } => {
                self.last_partition_id = spec
                    .fields
                    .iter()
                    .map(|it| it.field_id)
                    .fold(self.last_partition_id, i32::max);
                self.partition_specs.push(spec);
            }
            Update::SetDefaultSpec { spec_id } => self.default_spec_id = spec_id,
            Update::AddSnapshot { snapshot } => {
                (self.last_sequence_number, self.last_updated_ms) =
                    (snapshot.sequence_number, snapshot.timestamp_ms);
                self.next_row_id = snapshot
                    .first_row_id
                    .map(|it| it.saturating_add(snapshot.added_rows.unwrap_or(0)));
                self.snapshots.push(snapshot);
            }
            Update::SetSnapshotRef {
                ref_name,
                reference,
            } => {
                self.current_snapshot_id = reference.get("snapshot-id").and_then(Value::as_i64);
                self.snapshot_log.push(json!({"timestamp-ms": self.last_updated_ms, "snapshot-id": self.current_snapshot_id}));
                self.refs.insert(ref_name, reference);
            }
            Update::RemoveSnapshots { snapshot_ids } => {
                self.snapshots
                    .retain(|it| !snapshot_ids.contains(&it.snapshot_id));
                // A log with a gap would answer a query for that time with the wrong snapshot.
                let is_removed =
                    |entry: &Value| snapshot_ids.iter().any(|id| entry["snapshot-id"] == *id);
                if let Some(last) = self.snapshot_log.iter().rposition(is_removed) {
                    self.snapshot_log.drain(..=last);
                }
            }
            Update::SetProperties { updates } => self.properties.extend(updates),
            Update::RemoveProperties { removals } => {
                self.properties.retain(|key, _| !removals.contains(key))
            }
        }
    }
}

impl Draft {
    pub fn new(base: &Metadata) -> Self {
        Self {
            metadata: base.clone(),
            updates: Vec::new(),
        }
    }

    pub fn push(&mut self, update: Update) {
        self.metadata.apply(update.clone());
        self.updates.push(update);
    }

    pub fn set_fields(&mut self, fields: Vec<SchemaField>) {
        let schemas = &self.metadata.schemas;
        let is_same = |it: &&Schema| {
            it.fields.len() == fields.len()
                && it
                    .fields
                    .iter()
                    .zip(&fields)
                    .all(|(own, its)| own.is_like(its))
        };
        let known = self
            .metadata
            .schema()
            .into_iter()
            .chain(schemas)
            .find(is_same)
            .map(|it| it.schema_id);
        let schema_id = known.unwrap_or_else(|| next_id(schemas.iter().map(|it| it.schema_id)));
        if known.is_none() {
            let last_column_id = fields
                .iter()
                .map(|it| it.id)
                .fold(self.metadata.last_column_id, i32::max);
            self.push(Update::AddSchema {
                schema: Schema::new(schema_id, fields),
                last_column_id,
            });
        }
        if schema_id != self.metadata.current_schema_id {
            self.push(Update::SetCurrentSchema { schema_id });
        }
    }

    /// Adds the spec unless the table has it, and returns its id.
    pub fn provide_spec(&mut self, partitionings: &[Partitioning]) -> i32 {
        let metadata = &self.metadata;
        if let Some(spec) = metadata.spec_of(partitionings) {
            return spec.spec_id;
        }
        let (earlier, mut field_id) = (
            metadata.partition_specs.iter().flat_map(|it| &it.fields),
            metadata.last_partition_id.max(NO_PARTITION_ID),
        );
        let field = |wanted: &Partitioning| {
            earlier
                .clone()
                .find(|it| it.partitioning() == *wanted)
                .cloned()
                .unwrap_or_else(|| {
                    field_id = field_id.saturating_add(1);
                    let column = metadata.field(wanted.source_id).map_or("", |it| &it.name);
                    let mut name =
                        format!("{column}_{}", wanted.transform.replace(IDENTITY, "value"));
                    if metadata.fields().iter().any(|it| it.name == name)
                        || earlier.clone().any(|it| it.name == name)
                    {
                        name = format!("{name}_{field_id}");
                    }
                    SpecField {
                        name,
                        transform: wanted.transform.clone(),
                        source_id: wanted.source_id,
                        field_id,
                    }
                })
        };
        let fields = partitionings.iter().map(field).collect();
        let spec_id = next_id(metadata.partition_specs.iter().map(|it| it.spec_id));
        self.push(Update::AddSpec {
            spec: Spec { spec_id, fields },
        });
        spec_id
    }

    pub fn set_spec(&mut self, partitionings: &[Partitioning]) {
        let spec_id = self.provide_spec(partitionings);
        if spec_id != self.metadata.default_spec_id {
            self.push(Update::SetDefaultSpec { spec_id });
        }
    }

    pub fn set_snapshot(&mut self, snapshot: Snapshot) {
        let mut reference = self.metadata.refs.get(MAIN).cloned().unwrap_or_default();
        reference.extend([
            ("type".to_owned(), json!("branch")),
            ("snapshot-id".to_owned(), json!(snapshot.snapshot_id)),
        ]);
        self.push(Update::AddSnapshot { snapshot });
        self.push(Update::SetSnapshotRef {
            ref_name: MAIN.to_owned(),
            reference,
        });
    }
}

fn next_id(ids: impl Iterator<Item = i32>) -> i32 {
    ids.max().map_or(0, |it| it.saturating_add(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_cannot_take_a_partition_fields_name() {
        let table = TableName::new("shop", "orders");
        let partitioned = |names: &[&str]| {
            let fields = (1..)
                .zip(names)
                .map(|(id, name)| SchemaField::new(id, name, Type::Date));
            let schema = Schema::new(0, fields.collect());
            let empty = Metadata::new(2, String::new(), String::new(), schema, Properties::new());
            let mut draft = Draft::new(&empty);
            draft.set_spec(&[Partitioning {
                source_id: 1,
                transform: "day".to_owned(),
            }]);
            draft.metadata
        };
        let old = partitioned(&["at"]);
        assert_eq!(old.check_column_name(&table, 2, "at_month"), Ok(()));
        let error = old.check_column_name(&table, 2, "at_day").unwrap_err();
        assert_eq!(error.remedy, REFILL);
        let refilled = partitioned(&["at", "at_day"]);
        assert_eq!(refilled.check_column_name(&table, 2, "at_day"), Ok(()));
    }
}
