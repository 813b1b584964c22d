//! The file that lists data files or delete files, with their statistics.

use apache_avro::types::Value;
use binspool_formats::avro_field_name;
use binspool_types::error::Error;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::avro::{
    self, Node, list_type, maybe, maybe_list, optional, record, record_type, required,
};
use super::cell::{Cell, Type, cell_at, cells, decimal_of, decimal_width};
use super::manifest_list::{Manifest, PartitionSummary};
use super::metadata::{Metadata, Spec};
use super::partition::{Partition, Partitioning};
use crate::iceberg::transport::damaged;

/// Each map's name, field id and key id. The value id is the key id plus one.
const COUNTS: [(&str, i32, i32); 4] = [
    ("column_sizes", 108, 117),
    ("value_counts", 109, 119),
    ("null_value_counts", 110, 121),
    ("nan_value_counts", 137, 138),
];
const BOUNDS: [(&str, i32, i32); 2] = [("lower_bounds", 125, 126), ("upper_bounds", 128, 129)];

pub const PARQUET: &str = "PARQUET";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileContent {
    #[default]
    Data,
    PositionDeletes,
    EqualityDeletes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Existing,
    Added,
    Deleted,
}

/// A file's path, and for a deletion vector where in the file it starts.
pub type FileId = (String, Option<i64>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DataFile {
    pub content: FileContent,
    pub path: String,
    pub format: String,
    pub partition: Partition,
    pub rows: i64,
    pub size: i64,
    /// The one data file that deletes are for.
    pub referenced: Option<String>,
    /// A deletion vector's offset and length.
    pub blob: Option<[i64; 2]>,
    pub details: Box<FileDetails>,
}

/// A file's statistics and other fields that are needed only to write a manifest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileDetails {
    /// By field id: bytes, values, NULLs and NaNs.
    pub counts: [Vec<(i32, i64)>; 4],
    pub bounds: [Vec<(i32, Vec<u8>)>; 2],
    pub split_offsets: Vec<i64>,
    pub equality_ids: Vec<i32>,
    pub sort_order_id: Option<i32>,
    pub first_row_id: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct ManifestEntry {
    pub status: Status,
    pub snapshot_id: i64,
    pub sequence: i64,
    pub file_sequence: i64,
    pub file: DataFile,
}

impl DataFile {
    pub fn id(&self) -> FileId {
        (self.path.clone(), self.blob.map(|[offset, _]| offset))
    }
}

/// The entries, with all that they inherit from the manifest.
pub fn decode(
    metadata: &Metadata,
    manifest: &Manifest,
    bytes: &[u8],
) -> Result<Vec<ManifestEntry>, Error> {
    let spec = metadata
        .spec(manifest.spec_id)
        .ok_or_else(|| damaged(&manifest.path, "its partition spec is unknown"))?
        .partitionings();
    let mut next_row_id = manifest.first_row_id;
    avro::decode(&manifest.path, bytes, |node| {
        let status = *[Status::Existing, Status::Added, Status::Deleted]
            .get(node.get("status").int()? as usize)?;
        let mut file = decode_file(node.get("data_file"))?;
        file.partition.spec.clone_from(&spec);
        if status != Status::Deleted && file.details.first_row_id.is_none() {
            file.details.first_row_id = next_row_id;
            next_row_id = next_row_id.map(|it| it.saturating_add(file.rows));
        }
        Some(ManifestEntry {
            status,
            snapshot_id: node
                .get("snapshot_id")
                .long()
                .unwrap_or(manifest.snapshot_id),
            sequence: node
                .get("sequence_number")
                .long()
                .unwrap_or(manifest.sequence),
            file_sequence: node
                .get("file_sequence_number")
                .long()
                .unwrap_or(manifest.sequence),
            file,
        })
    })
}

fn decode_file(node: Node<'_>) -> Option<DataFile> {
    fn pairs<'a, T>(map: Node<'a>, value: fn(Node<'a>) -> Option<T>) -> Vec<(i32, T)> {
        map.items()
            .filter_map(|it| it.get("key").int().zip(value(it.get("value"))))
            .collect()
    }
    let mut values = Vec::new();
    for (_, value) in node.get("partition").fields() {
        let bytes = value.bytes();
        match (value.0, value.long(), bytes.as_deref()) {
            (Value::Null, ..) => Cell::Null,
            (_, Some(number), _) => Cell::Int(number),
            (Value::Decimal(_), _, Some(bytes)) => Cell::Decimal(decimal_of(bytes)),
            (_, _, bytes) => Cell::Bytes(bytes?),
        }
        .write(&mut values);
    }
    let blob = node
        .get("content_offset")
        .long()
        .zip(node.get("content_size_in_bytes").long());
    Some(DataFile {
        content: *[
            FileContent::Data,
            FileContent::PositionDeletes,
            FileContent::EqualityDeletes,
        ]
        .get(node.get("content").int()? as usize)?,
        path: node.get("file_path").text()?,
        format: node.get("file_format").text()?,
        partition: Partition {
            spec: Vec::new(),
            values,
        },
        rows: node.get("record_count").long().filter(|it| *it >= 0)?,
        size: node
            .get("file_size_in_bytes")
            .long()
            .filter(|it| *it >= 0)?,
        referenced: node.get("referenced_data_file").text(),
        blob: blob.map(<[i64; 2]>::from),
        details: Box::new(FileDetails {
            counts: COUNTS.map(|it| pairs(node.get(it.0), Node::long)),
            bounds: BOUNDS.map(|it| pairs(node.get(it.0), Node::bytes)),
            split_offsets: node
                .get("split_offsets")
                .items()
                .filter_map(Node::long)
                .collect(),
            equality_ids: node
                .get("equality_ids")
                .items()
                .filter_map(Node::int)
                .collect(),
            sort_order_id: node.get("sort_order_id").int(),
            first_row_id: node.get("first_row_id").long(),
        }),
    })
}

/// Writes the entries of one spec, and fills in what `manifest` says of them.
pub fn encode(
    metadata: &Metadata,
    spec: &Spec,
    manifest: &mut Manifest,
    entries: &[ManifestEntry],
) -> Result<Vec<u8>, Error> {
    let kind = |it: Partitioning| {
        metadata
            .kind_of(it.source_id)
            .map(|source| it.result(source))
    };
    let kinds: Option<Vec<_>> = spec.partitionings().into_iter().map(kind).collect();
    let kinds = kinds.ok_or_else(|| {
        damaged(
            &metadata.location,
            "it is partitioned by a type that binspool does not write",
        )
    })?;
    let partition = spec.fields.iter().zip(&kinds).map(|(field, &kind)| {
        optional(
            field.field_id,
            &avro_field_name(&field.name),
            partition_type(field.field_id, kind),
        )
    });
    let partition: Vec<_> = partition.collect();
    let file_fields = file_fields(metadata.format_version, partition.clone());
    let names = |fields: &[Json]| {
        Vec::from_iter(
            fields
                .iter()
                .filter_map(|it| Some(it["name"].as_str()?.to_owned())),
        )
    };
    let (file_names, partition_names) = (names(&file_fields), names(&partition));
    let schema = record_type(
        "manifest_entry",
        vec![
            required(0, "status", "int"),
            optional(1, "snapshot_id", "long"),
            optional(3, "sequence_number", "long"),
            optional(4, "file_sequence_number", "long"),
            required(2, "data_file", record_type("r2", file_fields)),
        ],
    );
    let records = entries.iter().map(|entry| {
        let values = cells(&entry.file.partition.values)
            .zip(&kinds)
            .map(|(cell, &kind)| partition_value(cell, kind));
        let partition = record(partition_names.iter().map(String::as_str).zip(values));
        record([
            ("status", (entry.status as i32).into()),
            ("snapshot_id", maybe(Some(entry.snapshot_id))),
            ("sequence_number", maybe(Some(entry.sequence))),
            ("file_sequence_number", maybe(Some(entry.file_sequence))),
            (
                "data_file",
                record(
                    file_names
                        .iter()
                        .map(String::as_str)
                        .zip(file_values(&entry.file, partition)),
                ),
            ),
        ])
    });
    let properties = [
        ("schema", json!(metadata.schema()).to_string()),
        ("schema-id", metadata.current_schema_id.to_string()),
        ("partition-spec", json!(spec.fields).to_string()),
        ("partition-spec-id", spec.spec_id.to_string()),
        ("format-version", metadata.format_version.to_string()),
        (
            "content",
            if manifest.has_deletes {
                "deletes"
            } else {
                "data"
            }
            .to_owned(),
        ),
    ];
    let bytes = avro::encode(&schema, &properties, manifest.snapshot_id as u64, records)?;
    summarise(manifest, &kinds, entries);
    manifest.length = bytes.len() as i64;
    Ok(bytes)
}

fn summarise(manifest: &mut Manifest, kinds: &[Type], entries: &[ManifestEntry]) {
    for (at, status) in [Status::Added, Status::Existing, Status::Deleted]
        .into_iter()
        .enumerate()
    {
        for entry in entries.iter().filter(|it| it.status == status) {
            manifest.files[at] += 1;
            manifest.rows[at] = manifest.rows[at].saturating_add(entry.file.rows);
        }
    }
    let live = entries.iter().filter(|it| it.status != Status::Deleted);
    manifest.min_sequence = live.map(|it| it.sequence).fold(manifest.sequence, i64::min);
    let summary = |(at, kind): (usize, &Type)| {
        let all = entries
            .iter()
            .map(|it| cell_at(&it.file.partition.values, at));
        let values = all.clone().filter(|it| it.is_value());
        PartitionSummary {
            has_null: !all.clone().all(Cell::is_value),
            bounds: [
                values.clone().min_by(Cell::order),
                values.max_by(Cell::order),
            ]
            .map(|it| Some(kind.bound(it?))),
        }
    };
    manifest.partitions = Some(kinds.iter().enumerate().map(summary).collect());
}

fn file_fields(version: u8, partition: Vec<Json>) -> Vec<Json> {
    let map = |(name, id, key): (&str, i32, i32), kind: &str| {
        let pair = record_type(
            &format!("k{key}_v{}", key + 1),
            vec![
                required(key, "key", "int"),
                required(key + 1, "value", kind),
            ],
        );
        optional(
            id,
            name,
            json!({"type": "array", "logicalType": "map", "items": pair}),
        )
    };
    let mut fields = vec![
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record_type("r102", partition)),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
    ];
    fields.extend(
        COUNTS
            .map(|it| map(it, "long"))
            .into_iter()
            .chain(BOUNDS.map(|it| map(it, "bytes"))),
    );
    fields.extend([
        optional(131, "key_metadata", "bytes"),
        optional(132, "split_offsets", list_type(133, "long")),
        optional(135, "equality_ids", list_type(136, "int")),
        optional(140, "sort_order_id", "int"),
        optional(143, "referenced_data_file", "string"),
    ]);
    if version >= 3 {
        fields.extend(
            [
                (142, "first_row_id"),
                (144, "content_offset"),
                (145, "content_size_in_bytes"),
            ]
            .map(|(id, name)| optional(id, name, "long")),
        );
    }
    fields
}

/// In the order of [`file_fields`].
fn file_values(file: &DataFile, partition: Value) -> Vec<Value> {
    fn map<T: Clone + Into<Value>>(pairs: &[(i32, T)]) -> Value {
        maybe_list(
            pairs.iter().map(|(key, value)| {
                record([("key", (*key).into()), ("value", value.clone().into())])
            }),
        )
    }
    let details = &file.details;
    let mut values = vec![
        (file.content as i32).into(),
        file.path.clone().into(),
        file.format.clone().into(),
        partition,
        file.rows.into(),
        file.size.into(),
    ];
    values.extend(
        details
            .counts
            .iter()
            .map(|it| map(it))
            .chain(details.bounds.iter().map(|it| map(it))),
    );
    values.extend([
        maybe(None::<Vec<u8>>),
        maybe_list(details.split_offsets.iter().copied()),
        maybe_list(details.equality_ids.iter().copied()),
        maybe(details.sort_order_id),
        maybe(file.referenced.clone()),
        maybe(details.first_row_id),
        maybe(file.blob.map(|it| it[0])),
        maybe(file.blob.map(|it| it[1])),
    ]);
    values
}

fn partition_type(id: i32, kind: Type) -> Json {
    match kind {
        Type::Date => json!({"type": "int", "logicalType": "date"}),
        Type::Timestamp | Type::Timestamptz => {
            json!({"type": "long", "logicalType": "timestamp-micros"})
        }
        Type::Decimal(precision, scale) => {
            json!({"type": "fixed", "name": format!("d{id}"), "size": decimal_width(precision), "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Type::Binary => json!("bytes"),
        _ => json!(kind.to_string()),
    }
}

fn partition_value(cell: Cell<'_>, kind: Type) -> Value {
    maybe(match (cell, kind) {
        (Cell::Int(number), Type::Int) => Some(Value::Int(number as i32)),
        (Cell::Int(day), Type::Date) => Some(Value::Date(day as i32)),
        (Cell::Int(number), Type::Long) => Some(Value::Long(number)),
        (Cell::Int(micros), _) => Some(Value::TimestampMicros(micros)),
        (Cell::Decimal(number), Type::Decimal(precision, _)) => {
            apache_avro::Decimal::new(&number.to_be_bytes()[16 - decimal_width(precision)..])
                .ok()
                .map(Value::Decimal)
        }
        (Cell::Bytes(bytes), Type::String) => {
            Some(Value::String(String::from_utf8_lossy(bytes).into()))
        }
        (Cell::Bytes(bytes), _) => Some(Value::Bytes(bytes.into())),
        _ => None,
    })
}
