//! The schema that Debezium gives each type of column.

use binspool_types::charset::Charset;
use binspool_types::row::{ColumnLayout, Encoding, Special};

use super::schema::{DECIMAL, Schema, Type};
use crate::options::{BigintMode, DecimalMode, EncoderOptions};

const JSON: &str = "io.debezium.data.Json";

pub fn is_boolean(column: &ColumnLayout) -> bool {
    match column.encoding {
        Encoding::Bit { bits } => bits == 1,
        Encoding::Int { .. } => column.special == Some(Special::Bool),
        _ => false,
    }
}

/// Whether the column's integers are written as decimals.
pub fn is_wide_integer(column: &ColumnLayout, options: &EncoderOptions) -> bool {
    options.bigint_unsigned == BigintMode::Precise
        && column.unsigned
        && column.encoding == Encoding::Int { bytes: 8 }
}

pub fn column_schema(column: &ColumnLayout, options: &EncoderOptions) -> Schema {
    Schema {
        is_optional: column.nullable,
        ..required_schema(column, options)
    }
}

fn required_schema(column: &ColumnLayout, options: &EncoderOptions) -> Schema {
    let time = |kind: Type, name| kind.named(&format!("io.debezium.time.{name}"));
    match column.encoding {
        _ if is_boolean(column) => Type::Boolean.required(),
        _ if is_wide_integer(column, options) => decimal(20, 0),
        Encoding::Int { bytes } => match bytes.saturating_add(column.unsigned.into()) {
            ..=2 => Type::Int16.required(),
            3..=4 => Type::Int32.required(),
            _ => Type::Int64.required(),
        },
        Encoding::Float if column.special != Some(Special::ScaledFloat) => Type::Float.required(),
        Encoding::Float | Encoding::Double => Type::Double.required(),
        Encoding::Decimal { .. } if options.decimal == DecimalMode::Text => Type::String.required(),
        Encoding::Decimal { precision, scale } => decimal(precision, scale),
        Encoding::Bit { bits } => Type::Bytes
            .named("io.debezium.data.Bits")
            .with("length", bits),
        Encoding::Year => time(Type::Int32, "Year"),
        Encoding::Date => time(Type::Int32, "Date"),
        Encoding::Time { .. } | Encoding::OldTime { .. } => time(Type::Int64, "MicroTime"),
        Encoding::DateTime { digits } | Encoding::OldDateTime { digits } => match digits {
            ..=3 => time(Type::Int64, "Timestamp"),
            _ => time(Type::Int64, "MicroTimestamp"),
        },
        Encoding::Timestamp { .. } | Encoding::OldTimestamp { .. } => {
            time(Type::String, "ZonedTimestamp")
        }
        Encoding::Char { .. } | Encoding::VarChar { .. } | Encoding::Blob { .. } => {
            match column.special {
                Some(Special::Uuid) => Type::String.named("io.debezium.data.Uuid"),
                Some(Special::Inet4 | Special::Inet6) => Type::String.required(),
                _ if column.charset == Charset::Binary => Type::Bytes.required(),
                Some(Special::JsonText) => Type::String.named(JSON),
                _ => Type::String.required(),
            }
        }
        // Without their labels, the members are numbers.
        Encoding::Enum { .. } | Encoding::Set { .. } if column.labels.is_empty() => {
            Type::Int64.required()
        }
        Encoding::Enum { .. } => members("io.debezium.data.Enum", column),
        Encoding::Set { .. } => members("io.debezium.data.EnumSet", column),
        Encoding::Json { .. } => Type::String.named(JSON),
        Encoding::Geometry { .. } => geometry(column.special == Some(Special::Point)),
        Encoding::Vector { .. } => {
            Type::array(Type::Float.required()).named("io.debezium.data.FloatVector")
        }
    }
}

fn decimal(precision: u8, scale: u8) -> Schema {
    let schema = Type::Bytes.named(DECIMAL).with("scale", scale);
    schema.with("connect.decimal.precision", precision)
}

fn members(name: &str, column: &ColumnLayout) -> Schema {
    let labels: Vec<_> = column
        .labels
        .iter()
        .map(|it| it.replace(',', "\\,"))
        .collect();
    Type::String.named(name).with("allowed", labels.join(","))
}

fn geometry(is_point: bool) -> Schema {
    let srid = ("srid", Type::Int32.optional());
    if is_point {
        let [x, y] = ["x", "y"].map(|name| (name, Type::Double.required()));
        let fields = Type::of_fields([x, y, ("wkb", Type::Bytes.optional()), srid]);
        return Schema {
            doc: Some("Geometry (POINT)"),
            ..fields.named("io.debezium.data.geometry.Point")
        };
    }
    Schema {
        doc: Some("Geometry"),
        ..Type::of_fields([("wkb", Type::Bytes.required()), srid])
            .named("io.debezium.data.geometry.Geometry")
    }
}
