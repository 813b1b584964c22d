//! What a server says of itself: which kind it is, and why it refuses.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::bytes::Fields;
use crate::error::Malformed;

/// The error codes of a server that is busy, restarting, read-only or out of space, or has ended the statement.
const TRANSIENT: [u16; 22] = [
    1021, 1040, 1041, 1047, 1053, 1114, 1158, 1159, 1160, 1161, 1180, 1205, 1213, 1290, 1317, 1412,
    1792, 1836, 1927, 1969, 3101, 4031,
];

/// What a server is to binspool. It decides which options a remedy names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    Sink,
    /// The server that `revert` writes to.
    Reverted,
}

impl Role {
    /// The option that gives the server's URL.
    pub fn option(self) -> &'static str {
        match self {
            Self::Source => "--source",
            Self::Sink => "--sink",
            Self::Reverted => "--apply",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flavor {
    MySql,
    MariaDb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerVersion {
    pub flavor: Flavor,
    /// As in version comments: 80402 is 8.4.2.
    pub number: u32,
}

impl ServerVersion {
    /// Reads a version as a handshake or a format description event gives it.
    pub fn parse(text: &str) -> Self {
        let (flavor, text) = if text.contains("MariaDB") {
            // MariaDB puts this in front so that old MySQL replicas accept it.
            (Flavor::MariaDb, text.strip_prefix("5.5.5-").unwrap_or(text))
        } else {
            (Flavor::MySql, text)
        };
        let mut parts = text
            .split(|c: char| !c.is_ascii_digit())
            .map(|part| part.parse::<u8>().map_or(0, u32::from));
        let mut part = || parts.next().unwrap_or(0).min(99);
        let number = part() * 10_000 + part() * 100 + part();
        Self { flavor, number }
    }

    /// Whether binspool can capture from it. `decode` also reads the files of older ones.
    pub fn is_supported(self) -> bool {
        self.number
            >= match self.flavor {
                Flavor::MySql => 50_700,
                Flavor::MariaDb => 100_200,
            }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerError {
    pub code: u16,
    pub message: String,
}

impl ServerError {
    /// Whether the account lacks a privilege on a database, a table or a column.
    pub fn is_denial(&self) -> bool {
        matches!(self.code, 1044 | 1142 | 1143)
    }

    /// Whether the same statement may pass later.
    pub fn is_transient(&self) -> bool {
        TRANSIENT.contains(&self.code)
    }

    /// Whether the table, or its database, does not exist.
    pub fn is_missing_table(&self) -> bool {
        matches!(self.code, 1049 | 1146)
    }

    /// Reads what follows the first byte of an error packet.
    pub fn parse(body: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Fields::new(body);
        let code = fields.u16()?;
        if fields.rest().starts_with(b"#") {
            fields.take(6)?;
        }
        let message = String::from_utf8_lossy(fields.rest()).replace(char::is_control, " ");
        Ok(Self {
            code,
            message: message.trim_end_matches(['.', ' ']).to_owned(),
        })
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}: {}", self.code, self.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_flavors() {
        for (text, flavor, number) in [
            ("8.4.2", Flavor::MySql, 80402),
            ("5.7.24-27-log", Flavor::MySql, 50724),
            ("5.5.5-10.11.19-MariaDB-log", Flavor::MariaDb, 101119),
            ("12.1.2-MariaDB", Flavor::MariaDb, 120102),
            ("", Flavor::MySql, 0),
        ] {
            assert_eq!(ServerVersion::parse(text), ServerVersion { flavor, number });
        }
    }
}
