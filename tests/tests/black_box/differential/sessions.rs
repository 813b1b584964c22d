//! What a session does around DDL: settings that change its meaning, temporary tables, and failures.

use binspool_tests::Version;

use super::Author;
use super::catalog::Table;

const MODES: [&str; 6] = [
    "STRICT_ALL_TABLES",
    "ANSI_QUOTES",
    "ANSI",
    "NO_BACKSLASH_ESCAPES",
    "REAL_AS_FLOAT",
    "IGNORE_SPACE",
];
const MARIADB_MODES: [&str; 4] = ["ORACLE", "ORACLE", "MAXDB", "MSSQL"];

impl Author {
    /// Runs a statement, often under another `sql_mode` or `old_mode`.
    pub fn shape_under_settings(&mut self, statement: String) -> bool {
        let mut settings = Vec::new();
        if self.one_in(3) {
            let mode = match self.version.is_mariadb() && self.one_in(3) {
                true => self.pick(&MARIADB_MODES),
                false => self.pick(&MODES),
            };
            // A table that the server prints under these modes lacks its charset, and binspool may rightly stop.
            let omits_options = mode == "ANSI" || MARIADB_MODES.contains(&mode);
            let may_be_printed = statement.starts_with("CREATE TABLE")
                && (statement.contains(" AS SELECT ") || self.version.is_mysql8());
            settings.extend((!omits_options || !may_be_printed).then_some(("sql_mode", mode)));
        }
        // Without UTF8_IS_UTF8MB3, `utf8` means `utf8mb4`.
        if self.uses_old_mode && self.one_in(3) {
            settings.push(("old_mode", ""));
        }
        for (name, value) in &settings {
            self.shape(format!("SET {name} = '{value}'"));
        }
        let accepted = self.shape(statement);
        for (name, _) in settings {
            self.shape(format!("SET {name} = DEFAULT"));
        }
        accepted
    }

    /// A statement that fails after some of its work. Whether that work stays depends on the server.
    pub fn fail_halfway(&mut self, tables: &[Table]) {
        let table = self.pick_ref(tables);
        let (name, new) = (table.sql_name(), self.new_table_name());
        let twice = "(id INT PRIMARY KEY) SELECT 1 AS id UNION ALL SELECT 1";
        let statement = match self.rng.u8(..5) {
            0 => format!("DROP TABLE {name}, missing"),
            1 => {
                format!("RENAME TABLE {name} TO {new}, missing TO {name}")
            }
            2 => format!("CREATE OR REPLACE TABLE {name} {twice}"),
            3 => format!("CREATE TABLE {new} {twice}"),
            _ => format!("ALTER TABLE {name} ADD added INT FIRST, DROP missing"),
        };
        assert!(self.sql.try_execute(&statement).is_err(), "{statement}");
        self.ddl.push(format!("/* fails */ {statement}"));
    }

    /// Nothing that is done to a temporary table may reach the table that it hides.
    pub fn hide_with_temporary(&mut self, table: &Table) {
        let name = table.sql_name();
        // Only a session that logs statements logs its temporary tables.
        let format = self.pick(&["STATEMENT", "MIXED", "ROW"]);
        self.shape(format!("SET binlog_format = {format}"));
        let create = format!("CREATE TEMPORARY TABLE {name} (hiding INT)");
        // With GTIDs, MySQL refuses it inside a transaction.
        assert!(match self.version.is_mariadb() && self.rng.bool() {
            true => self.shape(format!("BEGIN; {create}; ROLLBACK")),
            false => self.shape(create),
        });
        for _ in 0..self.rng.usize(1..4) {
            let statement = match self.rng.u8(..3) {
                0 => format!("ALTER TABLE {name} ADD {} INT FIRST", self.new_name()),
                1 => format!("CREATE INDEX {} ON {name} (hiding)", self.new_name()),
                _ => format!("TRUNCATE {name}"),
            };
            self.shape(statement);
        }
        let drop = self.pick(&["DROP TABLE", "DROP TEMPORARY TABLE"]);
        assert!(self.shape(format!("{drop} {name}")));
        assert!(self.shape("SET binlog_format = ROW".into()));
    }

    /// DDL inside a procedure that has used a temporary table is logged as depending on its session.
    pub fn shape_in_procedure(&mut self, statement: &str) -> bool {
        // From a procedure, MariaDB does not log which collations its charsets default to.
        if self.version >= Version::Mariadb114 && statement.contains("CHAR") {
            return false;
        }
        self.sql.execute("DROP PROCEDURE IF EXISTS marks.reshape");
        let body = format!(
            "CREATE TEMPORARY TABLE marks.work (n INT); {statement}; DROP TEMPORARY TABLE marks.work"
        );
        // Unless the binlog says so, only a session that is newer than the log is known to have meant the real table.
        let is_atomic = self.version.is_mysql8() && self.sql.value("SELECT COUNT(*) FROM information_schema.tables WHERE engine = 'MyISAM' AND table_schema <> 'mysql'") == "0";
        let is_told = is_atomic || self.version >= Version::Mariadb114;
        let older = (!is_told).then(|| {
            let newer = self.sql.another();
            std::mem::replace(&mut self.sql, newer)
        });
        let accepted = self.shape(format!(
            "CREATE PROCEDURE marks.reshape() BEGIN {body}; END"
        )) && self.shape("CALL marks.reshape()".into());
        self.sql
            .execute("DROP TEMPORARY TABLE IF EXISTS marks.work");
        if let Some(older) = older {
            (self.sql, self.needs_session_ages) = (older, true);
        }
        accepted
    }
}
