//! Makes the target's session like the one that ran a statement on the source.

use binspool_types::change::Statement;
use binspool_types::charset::Charset;
use binspool_types::definition::Dialect;
use binspool_types::server::ServerVersion;

/// The bits of `sql_mode` that bear on DDL and mean the same on every server: how text is read, and
/// how strictly values are converted.
const SHARED_MODES: u64 = 0b100_1111 | 0b1111 << 19 | 1 << 25 | 1 << 29;
/// ORACLE and MSSQL change how MariaDB reads a statement. MySQL has no such syntax.
const MARIADB_MODES: u64 = 0b11 << 9;
/// It makes `TIMESTAMP` mean `DATETIME`. MySQL 8 has dropped it.
const MAXDB_MODE: u64 = 1 << 12;

/// The statement that the target must accept first.
pub fn required_settings(statement: &Statement, version: ServerVersion) -> String {
    let target = Dialect {
        version,
        lower_case_table_names: 0,
    };
    let own = match target {
        _ if target.is_mariadb() => MARIADB_MODES | MAXDB_MODE,
        _ if target.is_mysql_from(80000) => 0,
        _ => MAXDB_MODE,
    };
    let mut mode = statement.sql_mode & (SHARED_MODES | own);
    let [mut increment, mut offset] = [1, 1];
    if let Some(session) = statement.session {
        mode |= target.fractions_mode(session.rounds_fractions);
        [increment, offset] = session.auto_increment;
    }
    format!(
        "SET sql_mode = {mode}, auto_increment_increment = {increment}, auto_increment_offset = {offset}"
    )
}

/// Statements that a server may refuse, for want of a privilege, a variable or a collation.
pub fn wished_settings(statement: &Statement) -> Vec<String> {
    let mut wishes = vec![format!("SET timestamp = {}", statement.timestamp)];
    if let Some(session) = statement.session {
        let explicit = session.explicit_defaults_for_timestamp;
        wishes.extend(
            explicit.map(|it| format!("SET explicit_defaults_for_timestamp = {}", u8::from(it))),
        );
        if let Some(id) = session.server_collation {
            let charset = Charset::from_collation_id(id.into());
            wishes.extend(
                charset.map(|it| format!("SET character_set_server = '{}'", it.sql_name())),
            );
            wishes.push(format!("SET collation_server = {id}"));
        }
    }
    wishes
}
