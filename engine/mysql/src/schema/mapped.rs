//! How a defined column and a table map's column correspond.

use binspool_types::charset::Charset;
use binspool_types::definition::{Column, ColumnKind, Dialect, Doubts, decode_label};
use binspool_types::row::Encoding;

use crate::binlog::table_map::MapColumn;

/// Lets what the table map's optional metadata says override the definition.
pub(super) fn with_metadata(column: &mut Column, mapped: &MapColumn) {
    if let Some(name) = &mapped.name {
        column.name = name.as_str().into();
    }
    if let Some(unsigned) = mapped.unsigned.filter(|_| column.kind != ColumnKind::Year) {
        column.unsigned = unsigned;
    }
    if !column.kind.has_charset() {
        return;
    }
    // How large a TEXT(n) or a converted TEXT came out depends on the charset.
    if let Encoding::Blob { length_bytes, .. } = mapped.encoding
        && column.charset.is_none()
        && ColumnKind::TEXTS.contains(&column.kind)
    {
        column.kind = text_kind(length_bytes);
    }
    let logged = mapped.collation.and_then(Charset::from_collation_id);
    column.charset = logged.or(column.charset);
    if let Some(labels) = &mapped.labels {
        let decoded = labels.iter().map(|it| decode_label(it, column.charset));
        column.labels = decoded.collect();
        column.doubtful_labels = Doubts::default();
    }
    // Only the labels of such a column are text, and they are decoded already.
    if matches!(column.kind, ColumnKind::Enum | ColumnKind::Set) {
        column.charset = column.charset.or(Some(Charset::Utf8mb4));
    }
}

/// Gives text of an unknown charset the commonest one of its width.
pub(super) fn guess_charset(column: &mut Column, encoding: Encoding) {
    if column.kind.has_charset() && column.charset.is_none() {
        let mut candidates = [Charset::Utf8mb4, Charset::Utf8mb3, Charset::Latin1].into_iter();
        column.charset = candidates.find(|&charset| {
            let charset = Some(charset);
            fits(
                &Column {
                    charset,
                    ..column.clone()
                },
                encoding,
            )
        });
    }
}

/// A `utf8` column as MariaDB makes it where `old_mode` lets that name mean utf8mb4, if that fits the encoding.
/// The binlog does not hold `old_mode`.
pub(super) fn as_utf8mb4(column: &Column, encoding: Encoding) -> Option<Column> {
    let mut wide = Column {
        charset: Some(Charset::Utf8mb4),
        ..column.clone()
    };
    if let Encoding::Blob { length_bytes, .. } = encoding {
        // The same number of characters may need the next larger TEXT.
        let kind = text_kind(length_bytes);
        let narrow = Column {
            charset: Some(Charset::Utf8mb3),
            ..column.clone()
        };
        if kind > ColumnKind::text_for(narrow.capacity()? * 4) || kind < column.kind {
            return None;
        }
        (wide.kind, wide.length) = (kind, None);
    }
    fits(&wide, encoding).then_some(wide)
}

/// Whether a server would log `column` in this encoding.
pub(super) fn fits(column: &Column, encoding: Encoding) -> bool {
    let length = u64::from(column.length.unwrap_or(0));
    let takes = |bytes: u16| match column.charset {
        Some(_) => length * column.bytes_per_character() == u64::from(bytes),
        None => (1..=4).any(|width| length * width == u64::from(bytes)),
    };
    let labels = column.labels.len();
    match (column.kind, encoding) {
        (ColumnKind::Bool, Encoding::Int { bytes: 1 })
        | (ColumnKind::Float, Encoding::Float)
        | (ColumnKind::Double, Encoding::Double)
        | (ColumnKind::Year, Encoding::Year)
        | (ColumnKind::Date, Encoding::Date)
        | (ColumnKind::Time, Encoding::OldTime { .. })
        | (ColumnKind::DateTime, Encoding::OldDateTime { .. })
        | (ColumnKind::Timestamp, Encoding::OldTimestamp { .. })
        | (ColumnKind::Json, Encoding::Json { .. })
        | (ColumnKind::Vector, Encoding::Vector { .. })
        | (ColumnKind::Uuid | ColumnKind::Inet6, Encoding::Char { max_bytes: 16 })
        | (ColumnKind::Inet4, Encoding::Char { max_bytes: 4 }) => true,
        (kind, Encoding::Int { bytes }) => kind == integer_kind(bytes),
        (ColumnKind::Decimal, Encoding::Decimal { precision, scale }) => {
            length == u64::from(precision) && column.scale == Some(scale)
        }
        (ColumnKind::Bit, Encoding::Bit { bits: size })
        | (ColumnKind::Time, Encoding::Time { digits: size })
        | (ColumnKind::DateTime, Encoding::DateTime { digits: size })
        | (ColumnKind::Timestamp, Encoding::Timestamp { digits: size }) => {
            length == u64::from(size)
        }
        (ColumnKind::Char, Encoding::Char { max_bytes }) => takes(max_bytes),
        // A compressed value has a byte of header.
        (
            ColumnKind::VarChar,
            Encoding::VarChar {
                max_bytes,
                compressed,
            },
        ) => takes(max_bytes.saturating_sub(compressed.into())),
        (ColumnKind::Vector, Encoding::VarChar { max_bytes, .. }) => {
            length * 4 == u64::from(max_bytes)
        }
        (kind, Encoding::Blob { length_bytes, .. }) => kind == text_kind(length_bytes),
        (ColumnKind::Enum, Encoding::Enum { bytes }) => (labels > 255) == (bytes == 2),
        (ColumnKind::Set, Encoding::Set { bytes }) => match labels.div_ceil(8) {
            needed @ ..=4 => needed == usize::from(bytes),
            _ => bytes == 8,
        },
        (kind, Encoding::Geometry { .. }) => ColumnKind::GEOMETRIES.contains(&kind),
        _ => false,
    }
}

/// The table map's encoding, with what only the definition knows.
pub(super) fn encoding_of(column: &Column, logged: Encoding) -> Encoding {
    let digits = column.length.map_or(0, |digits| digits.min(6) as u8);
    match logged {
        Encoding::OldTime { .. } => Encoding::OldTime { digits },
        Encoding::OldDateTime { .. } => Encoding::OldDateTime { digits },
        Encoding::OldTimestamp { .. } => Encoding::OldTimestamp { digits },
        // MariaDB logs a vector as a VARBINARY, which is the same but for the size of its length.
        Encoding::VarChar { max_bytes, .. } if column.kind == ColumnKind::Vector => {
            Encoding::Vector {
                length_bytes: if max_bytes > 255 { 2 } else { 1 },
            }
        }
        logged => logged,
    }
}

/// The likeliest column behind a table map's. Where the map names no charset, `CHAR` and
/// `VARCHAR` are taken for UTF-8, and `TEXT` and `BLOB` for bytes.
pub(super) fn described_by(mapped: &MapColumn, name: &str, dialect: Dialect) -> Column {
    let sized = |kind, length: u16| Column {
        length: Some(length.into()),
        ..Column::new(name, kind)
    };
    let plain = |kind| Column::new(name, kind);
    let mut column = match mapped.encoding {
        Encoding::Int { bytes } => plain(integer_kind(bytes)),
        Encoding::Float => plain(ColumnKind::Float),
        Encoding::Double => plain(ColumnKind::Double),
        Encoding::Decimal { precision, scale } => Column {
            scale: Some(scale),
            ..sized(ColumnKind::Decimal, precision.into())
        },
        Encoding::Bit { bits } => sized(ColumnKind::Bit, bits.into()),
        Encoding::Year => plain(ColumnKind::Year),
        Encoding::Date => plain(ColumnKind::Date),
        Encoding::Time { digits } | Encoding::OldTime { digits } => {
            sized(ColumnKind::Time, digits.into())
        }
        Encoding::DateTime { digits } | Encoding::OldDateTime { digits } => {
            sized(ColumnKind::DateTime, digits.into())
        }
        Encoding::Timestamp { digits } | Encoding::OldTimestamp { digits } => {
            sized(ColumnKind::Timestamp, digits.into())
        }
        Encoding::Char { max_bytes } => sized(ColumnKind::Char, max_bytes),
        Encoding::VarChar {
            max_bytes,
            compressed,
        } => sized(
            ColumnKind::VarChar,
            max_bytes.saturating_sub(compressed.into()),
        ),
        Encoding::Blob { length_bytes, .. } => Column {
            charset: Some(Charset::Binary),
            ..plain(text_kind(length_bytes))
        },
        Encoding::Enum { .. } => plain(ColumnKind::Enum),
        Encoding::Set { .. } => plain(ColumnKind::Set),
        Encoding::Json { .. } => plain(ColumnKind::Json),
        Encoding::Geometry { .. } => {
            let code = mapped.geometry_type.and_then(|it| usize::try_from(it).ok());
            let kind = code.and_then(|code| ColumnKind::GEOMETRIES.get(code));
            plain(kind.copied().unwrap_or(ColumnKind::Geometry))
        }
        Encoding::Vector { .. } => plain(ColumnKind::Vector),
    };
    with_metadata(&mut column, mapped);
    if matches!(column.kind, ColumnKind::Char | ColumnKind::VarChar) {
        let width = column.bytes_per_character() as u32;
        column.length = column.length.map(|bytes| bytes / width);
        column.charset = column.charset.or(Some(Charset::Utf8mb4));
    }
    if column.kind != ColumnKind::Vector {
        column.fill_in_sizes(dialect);
    }
    column
}

fn integer_kind(bytes: u8) -> ColumnKind {
    match bytes {
        1 => ColumnKind::TinyInt,
        2 => ColumnKind::SmallInt,
        3 => ColumnKind::MediumInt,
        4 => ColumnKind::Int,
        _ => ColumnKind::BigInt,
    }
}

fn text_kind(length_bytes: u8) -> ColumnKind {
    ColumnKind::TEXTS[usize::from(length_bytes.clamp(1, 4) - 1)]
}
