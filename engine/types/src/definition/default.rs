//! A column's default value.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefaultValue {
    Literal(Literal),
    /// `CURRENT_TIMESTAMP`, in any spelling.
    CurrentTime,
    /// SQL as the statement had it, under that statement's `sql_mode`.
    Expression(String),
    /// The column may have one, but the text that binspool saw does not tell which.
    Unknown,
}

/// A constant as the DDL gave it. The server converts it to the column's type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Literal {
    /// Digits, with any sign, point and exponent.
    Number(String),
    Text(String),
    /// A binary string.
    Bytes(Vec<u8>),
    /// A hexadecimal or a bit literal: a binary string, or a big-endian number in a numeric column.
    Bits(Vec<u8>),
}
