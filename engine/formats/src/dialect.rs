//! Which spelling each format gives each type.

use binspool_types::charset::Charset;
use binspool_types::row::{ColumnLayout, Encoding, Special};
use binspool_types::value::temporal::Clock;

use super::options::{DecimalMode, Format, Options};
use super::spell::{
    Address, Calendar, DocumentStyle, Escape, Members, Notation, Spelling, Storage,
};

pub fn escape(format: Format) -> Escape {
    Escape {
        surrogates: format == Format::Debezium,
        ..Escape::default()
    }
}

pub fn spelling(column: &ColumnLayout, options: &Options) -> Spelling {
    use Format::{Canal, Debezium, Json, Maxwell, Nifi};
    let format = options.format;
    let notation = if format == Json {
        Notation::Shortest
    } else {
        Notation::Java
    };
    let calendar = match format {
        Json => Calendar::Iso,
        Debezium => Calendar::Epoch {
            nullable: column.nullable,
        },
        Canal | Maxwell => Calendar::Sql,
        Nifi => Calendar::Java,
    };
    let members = |invalid| Members::new(&column.labels, invalid, escape(format));
    let is = |special| column.special == Some(special);
    match (column.encoding, format) {
        (Encoding::Int { .. }, Debezium) if is(Special::Bool) => Spelling::Boolean,
        (Encoding::Int { .. }, _) if column.unsigned => Spelling::Unsigned,
        (Encoding::Int { .. }, _) => Spelling::Signed,
        (Encoding::Float, Debezium) if is(Special::ScaledFloat) => Spelling::WidenedFloat,
        (Encoding::Float, _) => Spelling::Float(notation),
        (Encoding::Double, _) => Spelling::Double(notation),
        (Encoding::Decimal { precision, scale }, Debezium)
            if options.decimal == DecimalMode::Precise =>
        {
            Spelling::UnscaledDecimal { precision, scale }
        }
        (Encoding::Decimal { precision, scale }, _) => Spelling::Decimal { precision, scale },
        (Encoding::Bit { bits: 1 }, Debezium) => Spelling::Boolean,
        (Encoding::Bit { .. }, Debezium) => Spelling::BitBytes,
        (Encoding::Bit { .. }, Nifi) => Spelling::BitPositions,
        (Encoding::Bit { .. }, _) => Spelling::BitNumber,
        (Encoding::Year, _) => Spelling::Year(if format == Canal { 4 } else { 1 }),
        (Encoding::Date, _) => Spelling::Date(calendar),
        (Encoding::Time { digits }, _) => Spelling::Time(calendar, Clock::new(digits, false)),
        (Encoding::OldTime { digits }, _) => Spelling::Time(calendar, Clock::new(digits, true)),
        (Encoding::DateTime { digits }, _) => {
            Spelling::DateTime(calendar, Clock::new(digits, false))
        }
        (Encoding::OldDateTime { digits }, _) => {
            Spelling::DateTime(calendar, Clock::new(digits, true))
        }
        (Encoding::Timestamp { digits }, _) => {
            Spelling::Timestamp(calendar, Clock::new(digits, false))
        }
        (Encoding::OldTimestamp { digits }, _) => {
            Spelling::Timestamp(calendar, Clock::new(digits, true))
        }
        (Encoding::Char { .. }, _) if is(Special::Uuid) => Spelling::Address(Address::Uuid),
        (Encoding::Char { .. }, _) if is(Special::Inet4) => Spelling::Address(Address::Inet4),
        (Encoding::Char { .. }, _) if is(Special::Inet6) => Spelling::Address(Address::Inet6),
        (Encoding::Char { max_bytes }, _) if column.charset == Charset::Binary => {
            bytes(Storage::ZeroPadded(max_bytes), format)
        }
        (Encoding::Char { .. }, _) => Spelling::Text(column.charset, Storage::SpacePadded),
        (Encoding::VarChar { compressed, .. } | Encoding::Blob { compressed, .. }, _) => {
            let storage = if compressed {
                Storage::Compressed
            } else {
                Storage::Plain
            };
            match column.charset {
                Charset::Binary => bytes(storage, format),
                charset => Spelling::Text(charset, storage),
            }
        }
        (Encoding::Enum { .. } | Encoding::Set { .. }, Canal | Nifi) => Spelling::Unsigned,
        (Encoding::Enum { .. } | Encoding::Set { .. }, _) if column.labels.is_empty() => {
            Spelling::Unsigned
        }
        (Encoding::Enum { .. }, Maxwell) => Spelling::Enum(members(b"null")),
        (Encoding::Enum { .. }, _) => Spelling::Enum(members(b"\"\"")),
        (Encoding::Set { .. }, Maxwell) => Spelling::SetArray(members(b"")),
        (Encoding::Set { .. }, _) => Spelling::Set(members(b"")),
        (Encoding::Json { .. }, _) => {
            let style = match format {
                Debezium => DocumentStyle::Compact,
                Maxwell => DocumentStyle::Embedded,
                Json | Canal | Nifi => DocumentStyle::Server,
            };
            if is(Special::JsonText) {
                Spelling::PrintedDocument(style)
            } else {
                Spelling::Document(style)
            }
        }
        (Encoding::Geometry { .. }, Json | Debezium) => Spelling::Wkb {
            with_coordinates: format == Debezium && is(Special::Point),
        },
        (Encoding::Geometry { .. }, Maxwell) => Spelling::Wkt,
        (Encoding::Geometry { .. }, Canal | Nifi) => bytes(Storage::Plain, format),
        (Encoding::Vector { .. }, _) => Spelling::Vector(notation),
    }
}

/// Whether the format wants quotes around a spelling that has none.
pub fn quoted(spelling: &Spelling, format: Format) -> bool {
    match spelling {
        Spelling::Decimal { .. } => !matches!(format, Format::Maxwell | Format::Nifi),
        Spelling::Signed
        | Spelling::Unsigned
        | Spelling::Year(_)
        | Spelling::BitNumber
        | Spelling::Float(_)
        | Spelling::Double(_)
        | Spelling::Vector(_) => format == Format::Canal,
        _ => false,
    }
}

fn bytes(storage: Storage, format: Format) -> Spelling {
    match format {
        Format::Canal => Spelling::Text(Charset::Binary, storage),
        Format::Nifi => Spelling::Text(Charset::Utf8mb4, storage),
        Format::Json | Format::Debezium | Format::Maxwell => Spelling::Base64(storage),
    }
}
