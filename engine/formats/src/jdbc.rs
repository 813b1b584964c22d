//! The codes of `java.sql.Types`, as Canal and NiFi report them.

use binspool_types::charset::Charset;
use binspool_types::row::{ColumnLayout, Encoding, Special};

const BIT: i16 = -7;
const TINYINT: i16 = -6;
const BIGINT: i16 = -5;
const LONGVARBINARY: i16 = -4;
const VARBINARY: i16 = -3;
const BINARY: i16 = -2;
const LONGVARCHAR: i16 = -1;
const CHAR: i16 = 1;
const DECIMAL: i16 = 3;
const INTEGER: i16 = 4;
const SMALLINT: i16 = 5;
const REAL: i16 = 7;
const DOUBLE: i16 = 8;
const VARCHAR: i16 = 12;
const DATE: i16 = 91;
const TIME: i16 = 92;
const TIMESTAMP: i16 = 93;
const BLOB: i16 = 2004;
const CLOB: i16 = 2005;

/// What MySQL's JDBC driver says, which NiFi passes on.
pub fn driver_type(column: &ColumnLayout) -> i16 {
    match column.encoding {
        Encoding::Int { bytes: 1 } if column.declared == "tinyint(1)" => BIT,
        _ => plain_type(column),
    }
}

/// `top_bit` says that an integer's highest bit is set, which widens an unsigned one's type.
pub fn canal_type(column: &ColumnLayout, top_bit: bool) -> i16 {
    match (column.encoding, plain_type(column)) {
        (Encoding::Int { bytes }, _) if column.unsigned && top_bit => match bytes {
            1 => SMALLINT,
            2 | 3 => INTEGER,
            4 => BIGINT,
            _ => DECIMAL,
        },
        (Encoding::Enum { .. }, _) => INTEGER,
        (Encoding::Set { .. }, _) => BIT,
        (Encoding::Year | Encoding::Json { .. } | Encoding::Vector { .. }, _) => VARCHAR,
        (_, BINARY | VARBINARY | LONGVARBINARY) => BLOB,
        (Encoding::Blob { .. }, _) => CLOB,
        (_, code) => code,
    }
}

fn plain_type(column: &ColumnLayout) -> i16 {
    let address = matches!(
        column.special,
        Some(Special::Uuid | Special::Inet4 | Special::Inet6)
    );
    let binary = column.charset == Charset::Binary && !address;
    let either = |text, bytes| if binary { bytes } else { text };
    match column.encoding {
        Encoding::Int { bytes: 1 } => TINYINT,
        Encoding::Int { bytes: 2 } => SMALLINT,
        Encoding::Int { bytes: 3 | 4 } => INTEGER,
        Encoding::Int { .. } => BIGINT,
        Encoding::Float => REAL,
        Encoding::Double => DOUBLE,
        Encoding::Decimal { .. } => DECIMAL,
        Encoding::Bit { .. } => BIT,
        Encoding::Year | Encoding::Date => DATE,
        Encoding::Time { .. } | Encoding::OldTime { .. } => TIME,
        Encoding::DateTime { .. }
        | Encoding::OldDateTime { .. }
        | Encoding::Timestamp { .. }
        | Encoding::OldTimestamp { .. } => TIMESTAMP,
        Encoding::Char { .. } => either(CHAR, BINARY),
        Encoding::VarChar { .. }
        | Encoding::Blob {
            length_bytes: 1, ..
        } => either(VARCHAR, VARBINARY),
        Encoding::Blob { .. } => either(LONGVARCHAR, LONGVARBINARY),
        Encoding::Enum { .. } | Encoding::Set { .. } => CHAR,
        Encoding::Json { .. } => LONGVARCHAR,
        Encoding::Geometry { .. } => BINARY,
        Encoding::Vector { .. } => LONGVARBINARY,
    }
}
