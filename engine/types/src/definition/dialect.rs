//! How a server reads SQL and compares names.

use crate::server::{Flavor, ServerVersion};
use crate::table_name::TableName;

/// The `sql_mode` bits that reverse each flavor's default.
const MYSQL_TRUNCATES_FRACTIONS: u64 = 1 << 32;
const MARIADB_ROUNDS_FRACTIONS: u64 = 1 << 34;

/// What decides how a server reads SQL, apart from the session's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub version: ServerVersion,
    pub lower_case_table_names: u8,
}

impl Dialect {
    /// Asks for the end of the binlog, and for the server's own database filters.
    pub fn binlog_status_query(self) -> &'static str {
        if self.is_mysql_from(80200) {
            "SHOW BINARY LOG STATUS"
        } else {
            "SHOW MASTER STATUS"
        }
    }

    pub fn is_mariadb(self) -> bool {
        self.version.flavor == Flavor::MariaDb
    }

    /// MariaDB has logged `explicit_defaults_for_timestamp` since its releases of August 2022.
    pub fn logs_explicit_defaults(self) -> bool {
        let number = self.version.number;
        let mut first_of_each_series = [100_517, 100_609, 100_705, 100_804, 100_902].into_iter();
        !self.is_mariadb()
            || number >= 101_000
            || first_of_each_series.any(|first| number / 100 == first / 100 && number >= first)
    }

    pub fn rounds_fractions(self, sql_mode: u64) -> bool {
        match self.is_mariadb() {
            true => sql_mode & MARIADB_ROUNDS_FRACTIONS != 0,
            false => sql_mode & MYSQL_TRUNCATES_FRACTIONS == 0,
        }
    }

    /// The bits of `sql_mode` that make the server round or truncate fractions, where it has any.
    pub fn fractions_mode(self, rounds: bool) -> u64 {
        match rounds {
            true if self.is_mariadb_from(100_400) => MARIADB_ROUNDS_FRACTIONS,
            false if self.is_mysql_from(80_000) => MYSQL_TRUNCATES_FRACTIONS,
            _ => 0,
        }
    }

    pub fn is_mariadb_from(self, number: u32) -> bool {
        self.is_mariadb() && self.version.number >= number
    }

    pub fn is_mysql_from(self, number: u32) -> bool {
        !self.is_mariadb() && self.version.number >= number
    }

    /// A database's or a table's name as the catalog keeps it.
    pub fn stored_name(self, name: &str) -> String {
        match self.lower_case_table_names {
            0 => name.to_owned(),
            _ => fold_case(name),
        }
    }

    /// The form in which the server compares the names of savepoints: without case, and before
    /// MariaDB 11.5 also without accents.
    pub fn savepoint_key(self, name: &str) -> String {
        let key = |character: char| match self.is_mariadb_from(110_500) {
            true => upper_case(character),
            false => general_ci_weight(character),
        };
        name.chars()
            .map(|character| key(character).to_ascii_lowercase())
            .collect()
    }

    /// Whether a table map's name stands for this name in the catalog.
    pub fn is_same_table(self, stored: &TableName, name: &TableName) -> bool {
        stored == name || self.lower_case_table_names != 0 && *stored == self.stored_table(name)
    }

    pub fn stored_table(self, name: &TableName) -> TableName {
        TableName {
            db: self.stored_name(&name.db),
            table: self.stored_name(&name.table),
        }
    }
}

/// The form in which servers compare names that ignore case.
pub fn fold_case(name: &str) -> String {
    name.chars().map(fold_character).collect()
}

/// Whether two names of columns or indexes are the same to a server.
pub fn same_name(left: &str, right: &str) -> bool {
    let folded = left.chars().map(fold_character);
    folded.eq(right.chars().map(fold_character))
}

/// Servers map one character to one, whatever its neighbours.
fn fold_character(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

fn upper_case(character: char) -> char {
    let mut upper = character.to_uppercase();
    upper
        .next()
        .filter(|_| upper.len() == 0)
        .unwrap_or(character)
}

/// The character that `utf8mb3_general_ci` takes this one for.
fn general_ci_weight(character: char) -> char {
    /// Sorted pairs of 16-bit code points, which `scripts/charset-tables` made.
    const PAIRS: &[[u8; 4]] = include_bytes!("../charset/tables/general_ci.bin")
        .as_chunks()
        .0;
    let code = |high, low| u32::from(u16::from_be_bytes([high, low]));
    let found = PAIRS.binary_search_by_key(&u32::from(character), |pair| code(pair[0], pair[1]));
    let weight = found
        .ok()
        .and_then(|at| char::from_u32(code(PAIRS[at][2], PAIRS[at][3])));
    weight.unwrap_or(character)
}
