//! The session settings that decide how a statement reads.

use binspool_types::charset::{Charset, Collation};
use binspool_types::definition::Dialect;

use crate::binlog::query::Query;

/// The bits of `sql_mode` that change how a statement reads.
#[derive(Clone, Copy)]
pub enum SqlMode {
    RealAsFloat = 0,
    AnsiQuotes = 2,
    Oracle = 9,
    Mssql = 10,
    MaxDb = 12,
    NoBackslashEscapes = 20,
}

/// The settings under which a statement ran.
#[derive(Clone, Copy)]
pub struct SqlContext<'a> {
    pub dialect: Dialect,
    pub default_db: &'a str,
    pub sql_mode: u64,
    /// What the text is written in.
    pub charset: Charset,
    /// What string literals pass through on their way to a column.
    pub connection_charset: Option<Charset>,
    pub server_charset: Option<Charset>,
    pub server_collation: Option<Collation>,
    /// These two fields come from [`Query`]. The output of `SHOW CREATE TABLE` has neither.
    pub utf8mb4_collation: Option<u16>,
    pub collation_map: Option<&'a [u8]>,
    pub explicit_defaults_for_timestamp: bool,
    /// Whether the server printed the text, and so lost the characters that utf8mb3 lacks.
    pub printed: bool,
    /// Whether the server printed the text under an `sql_mode` that leaves out the table's charset and engine.
    pub omits_table_options: bool,
    /// Whether the indexes stand in the order that the server holds them in.
    pub indexes_are_ordered: bool,
    /// Whether U+FFFD may stand for bytes that were lost before the text got here.
    pub has_replacements: bool,
}

impl<'a> SqlContext<'a> {
    pub fn of_query(query: &Query<'a>, dialect: Dialect) -> Self {
        let charset = |id: u16| Charset::from_collation_id(id.into());
        let ids = query.collations;
        let printed = is_printed(query.sql);
        Self {
            dialect,
            default_db: query.default_db,
            sql_mode: query.sql_mode,
            // Under a charset that is not known, any name beyond ASCII is refused.
            charset: ids.map_or(Charset::Utf8mb4, |ids| {
                charset(ids.client).unwrap_or(Charset::Ascii)
            }),
            connection_charset: ids.and_then(|ids| charset(ids.connection)),
            server_charset: ids.and_then(|ids| charset(ids.server)),
            server_collation: ids.and_then(|ids| Collation::from_id(ids.server)),
            utf8mb4_collation: query.utf8mb4_collation,
            collation_map: Some(query.collation_map),
            explicit_defaults_for_timestamp: query
                .explicit_defaults_for_timestamp
                .unwrap_or(dialect.is_mysql_from(80000)),
            printed,
            omits_table_options: false,
            indexes_are_ordered: false,
            has_replacements: false,
        }
    }

    /// For the output of `SHOW CREATE TABLE`, as it comes or in a dump.
    pub fn of_printout(default_db: &'a str, dialect: Dialect) -> Self {
        Self {
            dialect,
            default_db,
            sql_mode: 0,
            charset: Charset::Utf8mb4,
            connection_charset: None,
            server_charset: None,
            server_collation: None,
            utf8mb4_collation: None,
            collation_map: None,
            explicit_defaults_for_timestamp: true,
            printed: true,
            omits_table_options: false,
            indexes_are_ordered: true,
            has_replacements: false,
        }
    }

    pub fn has(&self, mode: SqlMode) -> bool {
        let exists = match mode {
            SqlMode::Oracle | SqlMode::Mssql => self.dialect.is_mariadb(),
            SqlMode::MaxDb => !self.dialect.is_mysql_from(80000),
            _ => true,
        };
        exists && self.sql_mode >> mode as u8 & 1 == 1
    }

    /// What `charset` gets if no collation is named.
    pub fn default_collation(&self, charset: Charset) -> Option<Collation> {
        let mut pairs = self
            .collation_map
            .unwrap_or_default()
            .as_chunks::<4>()
            .0
            .iter();
        let is_its = |&&[low, high, ..]: &&[u8; 4]| {
            Charset::from_collation_id(u16::from_le_bytes([low, high]).into()) == Some(charset)
        };
        if let Some(&[.., low, high]) = pairs.find(is_its) {
            return Collation::from_id(u16::from_le_bytes([low, high]));
        }
        let has_uca_defaults =
            self.collation_map.is_none() && self.dialect.is_mariadb_from(110_500);
        let uca = has_uca_defaults
            .then(|| Collation::with_suffix(charset, "uca1400_ai_ci"))
            .flatten();
        match (charset, self.utf8mb4_collation) {
            _ if uca.is_some() => uca,
            (Charset::Utf8mb4, Some(id)) => Collation::from_id(id),
            (Charset::Utf8mb4, None) if !self.dialect.is_mysql_from(80000) => {
                Some(Collation::UTF8MB4_GENERAL_CI)
            }
            _ => Collation::mysql_default(charset),
        }
    }

    /// Whether an expression means the same in a session with default settings.
    pub fn reads_plainly(&self, expression: &str) -> bool {
        let has = |text: &str| expression.to_ascii_lowercase().contains(text);
        let is_quoted_oddly = self.has(SqlMode::AnsiQuotes) && has("\"")
            || self.has(SqlMode::NoBackslashEscapes) && has("\\");
        let has_lost_characters =
            self.printed && has("?") || !expression.is_ascii() && !self.charset.is_utf8();
        // The two functions depend on the session's time zone.
        !(is_quoted_oddly
            || has_lost_characters
            || self.has(SqlMode::Oracle)
            || has("||")
            || has("unixtime")
            || has("unix_timestamp"))
    }

    pub fn is_strict(&self) -> bool {
        const STRICT_MODES: u64 = 0b11 << 21;
        self.sql_mode & STRICT_MODES != 0
    }

    pub fn hides_ascii_in_characters(&self) -> bool {
        !self.charset.is_utf8()
    }

    pub fn has_one_byte_hard_space(&self) -> bool {
        self.charset == Charset::Latin1
    }

    /// `bytes` in UTF-8. A binary client's names are taken as UTF-8.
    pub fn decode(&self, bytes: &[u8]) -> String {
        match self.charset {
            Charset::Binary | Charset::Utf8mb3 | Charset::Utf8mb4 => {
                String::from_utf8_lossy(bytes).into_owned()
            }
            charset => charset.decode(bytes),
        }
    }

    /// `None` if a byte has no character.
    pub fn decode_exactly(&self, bytes: &[u8]) -> Option<String> {
        let text = self.decode(bytes);
        let marks = bytes.iter().filter(|&&byte| byte == b'?').count();
        let lossy = text.matches('?').count() > marks || text.contains(char::REPLACEMENT_CHARACTER);
        (!lossy || text.as_bytes() == bytes && !self.has_replacements).then_some(text)
    }
}

/// Whether `sql` is laid out as a server prints a table, as it does to log `CREATE ... SELECT`.
pub fn is_printed(sql: &[u8]) -> bool {
    let mut lines = sql.split(|&byte| byte == b'\n');
    sql.starts_with(b"CREATE ")
        && lines.next().is_some_and(|line| line.ends_with(b" ("))
        && (lines.next()).is_some_and(|line| matches!(line, [b' ', b' ', b'`' | b'"', ..]))
}
