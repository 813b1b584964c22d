//! The file that lists a snapshot's manifests.

use apache_avro::types::Value;
use binspool_types::error::Error;

use super::avro::{self, Node, list_type, maybe, optional, record, record_type, required};
use super::metadata::Snapshot;

/// The order of [`Manifest::files`] and [`Manifest::rows`].
const STATUSES: [&str; 3] = ["added", "existing", "deleted"];

#[derive(Clone, Debug, Default)]
pub struct Manifest {
    pub path: String,
    pub length: i64,
    pub spec_id: i32,
    pub has_deletes: bool,
    pub sequence: i64,
    pub min_sequence: i64,
    pub snapshot_id: i64,
    /// How many are added, existing and deleted.
    pub files: [i32; 3],
    pub rows: [i64; 3],
    pub partitions: Option<Vec<PartitionSummary>>,
    pub first_row_id: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct PartitionSummary {
    pub has_null: bool,
    pub bounds: [Option<Vec<u8>>; 2],
}

pub fn decode(location: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Error> {
    avro::decode(location, bytes, |node| {
        let summary = |it: Node<'_>| PartitionSummary {
            has_null: *it.get("contains_null").0 != Value::Boolean(false),
            bounds: ["lower_bound", "upper_bound"].map(|name| it.get(name).bytes()),
        };
        // Older writers have other names for the counts of files.
        let files = |status| {
            ["files", "data_files"]
                .iter()
                .find_map(|it| node.get(&format!("{status}_{it}_count")).int())
        };
        let partitions = node.get("partitions");
        Some(Manifest {
            path: node.get("manifest_path").text()?,
            length: node.get("manifest_length").long()?,
            spec_id: node.get("partition_spec_id").int()?,
            has_deletes: node.get("content").int()? != 0,
            sequence: node.get("sequence_number").long()?,
            min_sequence: node.get("min_sequence_number").long()?,
            snapshot_id: node.get("added_snapshot_id").long()?,
            files: [
                files(STATUSES[0])?,
                files(STATUSES[1])?,
                files(STATUSES[2])?,
            ],
            rows: STATUSES.map(|it| node.get(&format!("{it}_rows_count")).long().unwrap_or(0)),
            partitions: (*partitions.0 != Value::Null)
                .then(|| partitions.items().map(summary).collect()),
            first_row_id: node.get("first_row_id").long(),
        })
    })
}

pub fn encode(version: u8, snapshot: &Snapshot, manifests: &[Manifest]) -> Result<Vec<u8>, Error> {
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
    ];
    fields.extend(
        (504..)
            .zip(STATUSES)
            .map(|(id, it)| required(id, &format!("{it}_files_count"), "int")),
    );
    fields.extend(
        (512..)
            .zip(STATUSES)
            .map(|(id, it)| required(id, &format!("{it}_rows_count"), "long")),
    );
    fields.extend([
        optional(
            507,
            "partitions",
            list_type(508, record_type("r508", summary)),
        ),
        optional(519, "key_metadata", "bytes"),
    ]);
    fields.extend((version >= 3).then(|| optional(520, "first_row_id", "long")));
    let names: Vec<_> = fields.iter().filter_map(|it| it["name"].as_str()).collect();

    let summary = |it: &PartitionSummary| {
        let [lower, upper] = it.bounds.clone().map(maybe);
        record([
            ("contains_null", it.has_null.into()),
            ("contains_nan", maybe(None::<bool>)),
            ("lower_bound", lower),
            ("upper_bound", upper),
        ])
    };
    let records = manifests.iter().map(|it| {
        let head: [Value; 7] = [
            it.path.clone().into(),
            it.length.into(),
            it.spec_id.into(),
            i32::from(it.has_deletes).into(),
            it.sequence.into(),
            it.min_sequence.into(),
            it.snapshot_id.into(),
        ];
        let partitions = it
            .partitions
            .as_ref()
            .map(|it| Value::Array(it.iter().map(summary).collect()));
        let values = head
            .into_iter()
            .chain(it.files.map(Value::from))
            .chain(it.rows.map(Value::from));
        record(names.iter().copied().zip(values.chain([
            maybe(partitions),
            maybe(None::<Vec<u8>>),
            maybe(it.first_row_id),
        ])))
    });
    let mut properties = vec![
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        (
            "parent-snapshot-id",
            snapshot
                .parent_snapshot_id
                .map_or("null".to_owned(), |it| it.to_string()),
        ),
        ("sequence-number", snapshot.sequence_number.to_string()),
        ("format-version", version.to_string()),
    ];
    properties.extend(
        snapshot
            .first_row_id
            .map(|it| ("first-row-id", it.to_string())),
    );
    avro::encode(
        &record_type("manifest_file", fields.clone()),
        &properties,
        snapshot.snapshot_id as u64,
        records,
    )
}
