//! The schemas of Debezium's keys and values.

use binspool_types::change::StatementKind;
use binspool_types::row::{ColumnLayout, Presence, TableLayout};

use super::columns::column_schema;
use super::defaults::{ColumnDefaults, constant};
use super::schema::Type::{Boolean, Int32, Int64, String as Text};
use super::schema::{Constant, Schema, Type};
use crate::options::EncoderOptions;
use crate::template::{TABLE_FIELD, TopicTemplate, table_id, topic_name};

/// Ends a flat record, where no tombstone can stand for a delete.
pub const DELETED_FIELD: &str = "__deleted";

pub struct RecordSchemas {
    /// `None` if the records have no key.
    pub key: Option<Schema>,
    pub value: Schema,
}

impl RecordSchemas {
    /// The key's schema has no defaults, so that a new default leaves the key's bytes as they are.
    pub fn of_rows(
        layout: &TableLayout,
        defaults: &ColumnDefaults,
        options: &EncoderOptions,
    ) -> Self {
        let is_shared = options.topic.is_shared();
        let prefix = match is_shared {
            true => table_id(&options.name, &layout.name),
            false => TopicTemplate::default().plain_topic(&options.name, &layout.name),
        };
        let is_shown = |column: &&ColumnLayout| column.presence == Presence::Shown;

        let key = layout.key.iter().filter_map(|&at| layout.columns.get(at));
        let mut key: Vec<_> = key
            .filter(is_shown)
            .map(|column| (column.name.clone(), column_schema(column, options)))
            .collect();
        if is_shared && !key.is_empty() {
            key.push((TABLE_FIELD.to_owned(), Text.required()));
        }

        let field = |column: &ColumnLayout| {
            let mut schema = column_schema(column, options);
            let default = defaults.get(&column.name).filter(|_| !column.nullable);
            schema.default = default.and_then(|it| constant(it, column, &schema.kind));
            (column.name.clone(), schema)
        };
        let mut row: Vec<_> = layout.columns.iter().filter(is_shown).map(field).collect();
        if options.marks_deletes() {
            row.push((DELETED_FIELD.to_owned(), Text.optional()));
        }
        Self {
            key: (!key.is_empty()).then(|| unversioned(&prefix, "Key", key)),
            value: match options.is_flat {
                true => unversioned(&prefix, "Value", row),
                false => envelope(&prefix, row),
            },
        }
    }

    pub fn of_statement(kind: StatementKind, options: &EncoderOptions) -> Self {
        if kind == StatementKind::Truncate {
            return Self {
                key: None,
                value: envelope(&topic_name(&options.name), Vec::new()),
            };
        }
        let key = Type::of_fields([("databaseName", Text.required())]);
        let value = Type::of_fields([
            ("source", source()),
            ("ts_ms", Int64.required()),
            ("databaseName", Text.optional()),
            ("schemaName", Text.optional()),
            ("ddl", Text.optional()),
            ("tableChanges", Type::array(table_change()).required()),
        ]);
        Self {
            key: Some(key.named("io.debezium.connector.mysql.SchemaChangeKey")),
            value: value.named("io.debezium.connector.mysql.SchemaChangeValue"),
        }
    }
}

fn unversioned(prefix: &str, name: &str, fields: Vec<(String, Schema)>) -> Schema {
    Schema {
        name: Some(format!("{prefix}.{name}")),
        ..Type::Struct(fields).required()
    }
}

fn envelope(prefix: &str, row: Vec<(String, Schema)>) -> Schema {
    let row = unversioned(prefix, "Value", row).optional();
    let transaction = Type::of_fields([
        ("id", Text.required()),
        ("total_order", Int64.required()),
        ("data_collection_order", Int64.required()),
    ]);
    let fields = Type::of_fields([
        ("before", row.clone()),
        ("after", row),
        ("source", source()),
        ("transaction", transaction.named("event.block").optional()),
        ("op", Text.required()),
        ("ts_ms", Int64.optional()),
        ("ts_us", Int64.optional()),
        ("ts_ns", Int64.optional()),
    ]);
    Schema {
        version: Some(2),
        ..fields.named(&format!("{prefix}.Envelope"))
    }
}

fn source() -> Schema {
    let snapshot = Schema {
        default: Some(Constant::Text("false".into())),
        ..Text.named("io.debezium.data.Enum").optional().with(
            "allowed",
            "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental",
        )
    };
    Type::of_fields([
        ("version", Text.required()),
        ("connector", Text.required()),
        ("name", Text.required()),
        ("ts_ms", Int64.required()),
        ("snapshot", snapshot),
        ("db", Text.required()),
        ("sequence", Text.optional()),
        ("ts_us", Int64.optional()),
        ("ts_ns", Int64.optional()),
        ("table", Text.optional()),
        ("server_id", Int64.required()),
        ("gtid", Text.optional()),
        ("file", Text.required()),
        ("pos", Int64.required()),
        ("row", Int32.required()),
        ("thread", Int64.optional()),
        ("query", Text.optional()),
    ])
    .named("io.debezium.connector.mysql.Source")
}

fn table_change() -> Schema {
    let texts = || Type::array(Text.required()).optional();
    let column = Type::of_fields([
        ("name", Text.required()),
        ("jdbcType", Int32.required()),
        ("nativeType", Int32.optional()),
        ("typeName", Text.required()),
        ("typeExpression", Text.optional()),
        ("charsetName", Text.optional()),
        ("length", Int32.optional()),
        ("scale", Int32.optional()),
        ("position", Int32.required()),
        ("optional", Boolean.optional()),
        ("autoIncremented", Boolean.optional()),
        ("generated", Boolean.optional()),
        ("comment", Text.optional()),
        ("defaultValueExpression", Text.optional()),
        ("enumValues", texts()),
    ])
    .named("io.debezium.connector.schema.Column");
    let table = Type::of_fields([
        ("defaultCharsetName", Text.optional()),
        ("primaryKeyColumnNames", texts()),
        ("columns", Type::array(column).required()),
        ("comment", Text.optional()),
    ])
    .named("io.debezium.connector.schema.Table");
    Type::of_fields([
        ("type", Text.required()),
        ("id", Text.required()),
        ("table", table.optional()),
    ])
    .named("io.debezium.connector.schema.Change")
}
