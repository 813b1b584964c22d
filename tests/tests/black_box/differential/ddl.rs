//! Random table definitions, and random changes to them.

use binspool_tests::Version;

use super::catalog::{Column, Table, read_tables};
use super::{Author, DATABASES, literal, quoted};

const MOST_TABLES: usize = 4;

const UNLIKE_ASCII: [&str; 6] = ["ucs2", "utf16", "utf16le", "utf32", "sjis", "swe7"];

const NAME_STEMS: [&str; 8] = ["c", "c", "Col", "a b", "é名", "q`\"'", "key", "x.y,(z"];

const LABELS: [&str; 10] = [
    "a",
    "B",
    "two words",
    "it's",
    "back\\slash",
    "é",
    "say \"hi\"",
    "(x)",
    "1",
    "名",
];

impl Author {
    /// Runs one DDL statement that the server accepts.
    pub fn change_schema(&mut self, tables: &[Table]) {
        let left;
        let tables = match !tables.is_empty() && self.one_in(5) {
            true => {
                self.fail_halfway(tables);
                left = read_tables(&mut self.sql, self.version);
                &left
            }
            false => tables,
        };
        loop {
            let statement = match tables.len() {
                count if count < 2 || count < MOST_TABLES && self.one_in(5) => self.create_table(),
                _ => self.change_table(tables),
            };
            // A procedure's default database is its own.
            let accepted = match statement.contains(" ADD COLUMN ")
                && !statement.contains("RENAME TO")
                && self.one_in(4)
            {
                true => self.shape_in_procedure(&statement),
                false => self.shape_under_settings(statement),
            };
            if accepted {
                return;
            }
        }
    }

    pub fn charset(&mut self) -> String {
        match self.rng.u8(..3) {
            0 => self.pick(&["utf8mb4", "latin1", "utf8", "utf8"]).into(),
            _ => self.charsets[self.rng.usize(..self.charsets.len())].clone(),
        }
    }

    pub fn new_name(&mut self) -> String {
        let stem = self.pick(&NAME_STEMS);
        quoted(&format!("{stem}{}", self.next_serial()))
    }

    pub fn new_table_name(&mut self) -> String {
        match self.rng.usize(..=DATABASES.len()) {
            0 => self.new_name(),
            n => format!("{}.{}", quoted(DATABASES[n - 1]), self.new_name()),
        }
    }

    fn create_table(&mut self) -> String {
        let count = self.rng.usize(1..14);
        let mut parts: Vec<_> = (0..count).map(|_| self.new_column()).collect();
        parts.insert(self.rng.usize(..=count), "id INT NOT NULL".into());
        if !self.one_in(4) {
            parts.push("PRIMARY KEY (id)".into());
        } else if self.version.is_mysql8() {
            let generate = self.rng.bool();
            self.shape(format!(
                "SET sql_generate_invisible_primary_key = {generate}"
            ));
        }
        let options = match self.rng.u8(..8) {
            0..=2 => format!("DEFAULT CHARSET = {}", self.charset()),
            3 => "ENGINE = MyISAM".into(),
            4 => "/*!50100 PARTITION BY HASH (id) PARTITIONS 2 */".into(),
            _ => String::new(),
        };
        let name = self.new_table_name();
        format!("CREATE TABLE {name} ({}) {options}", parts.join(", "))
    }

    fn change_table(&mut self, tables: &[Table]) -> String {
        let table = self.pick_ref(tables);
        let (name, other) = (table.sql_name(), self.pick_ref(tables).sql_name());
        let (new, room) = (self.new_table_name(), tables.len() < MOST_TABLES);
        match self.rng.u8(..20) {
            0 => format!("DROP TABLE IF EXISTS {name}, {new}"),
            1 => format!("RENAME TABLE {name} TO {new}"),
            2 => {
                format!("RENAME TABLE {name} TO {new}, {other} TO {name}, {new} TO {other}")
            }
            3 if room => format!("CREATE TABLE {new} LIKE {name}"),
            4 if room => format!("CREATE TABLE {new} AS SELECT * FROM {name}"),
            5 => format!(
                "CREATE TABLE IF NOT EXISTS {name} (id INT, {})",
                self.new_column()
            ),
            6 => format!(
                "ALTER DATABASE {} CHARSET {}",
                quoted(&table.database),
                self.charset()
            ),
            7 | 8 => {
                let charset = self.charset();
                // The server converts no labels: it reads their old bytes in the new charset.
                let has_labels = |column: &&Column| ["enum", "set"].contains(&&*column.data_type);
                let mut labelled = table.columns.iter().filter(has_labels);
                let keeps_ascii = labelled.clone().all(|column| {
                    [column.charset.as_deref().unwrap_or("binary"), &charset]
                        .iter()
                        .all(|charset| !UNLIKE_ASCII.contains(charset))
                });
                if keeps_ascii && labelled.any(|column| !column.plain_labels) {
                    self.shape(format!("TRUNCATE {name}"));
                    self.has_spoilt_labels = true;
                }
                // How large a converted TEXT comes out depends on what `utf8` meant, which no binlog says.
                let is_ambiguous = |column: &Column| {
                    column.data_type == "mediumtext" && column.charset.as_deref() == Some("utf8mb4")
                };
                let may_convert = keeps_ascii
                    && !(self.has_used_old_mode() && table.columns.iter().any(is_ambiguous));
                let verb = if may_convert { "CONVERT TO" } else { "DEFAULT" };
                format!("ALTER TABLE {name} {verb} CHARACTER SET {charset}")
            }
            _ => {
                let count = self.pick(&[1, 1, 2, 3]);
                let clauses: Vec<_> = (0..count).map(|_| self.alter_clause(table)).collect();
                format!("ALTER /* {new} */ TABLE {name} {}", clauses.join(", "))
            }
        }
    }

    fn alter_clause(&mut self, table: &Table) -> String {
        // The generator finds rows by `id`, so that column may move but stays.
        let others: Vec<_> = table.columns.iter().filter(|c| c.name != "id").collect();
        if others.is_empty() {
            return format!("ADD {}", self.new_column());
        }
        let column = quoted(&self.pick(&others).name);
        let second = quoted(&self.pick(&others).name);
        let place = match self.rng.u8(..3) {
            0 => "FIRST".into(),
            1 => format!("AFTER {}", quoted(&self.pick_ref(&table.columns).name)),
            _ => String::new(),
        };
        match self.rng.u8(..24) {
            0..=3 => format!("ADD COLUMN {} {place}", self.new_column()),
            4 => format!("ADD ({}, {})", self.new_column(), self.new_column()),
            5 | 6 => format!("DROP {column}"),
            7 | 8 => format!("MODIFY {column} {} {place}", self.definition()),
            9 => format!("CHANGE {column} {} {place}", self.new_column()),
            10 => format!("MODIFY id BIGINT NOT NULL {place}"),
            11 => format!("RENAME COLUMN {column} TO {}", self.new_name()),
            12 => format!("RENAME COLUMN {column} TO {second}, RENAME COLUMN {second} TO {column}"),
            13 => format!("DEFAULT CHARSET {}", self.charset()),
            14 => format!("ADD UNIQUE (id, {column})"),
            15 if self.version.is_mysql8() => "ADD INDEX ((id + 1))".into(),
            16 if self.version.is_mysql8() => format!("ALTER {column} SET INVISIBLE"),
            17 => self
                .pick(&[
                    "DROP PRIMARY KEY",
                    "DROP CONSTRAINT PRIMARY KEY",
                    "DROP CONSTRAINT `PRIMARY`",
                    "DROP INDEX `PRIMARY`",
                    "ADD PRIMARY KEY (id)",
                    "ADD PRIMARY KEY (id)",
                ])
                .into(),
            // MariaDB 10.11.19 leaves the old table behind if its file name needs escapes.
            18 if self.version.is_mysql() || is_plain(&table.database) && is_plain(&table.name) => {
                format!("RENAME TO {}", self.new_table_name())
            }
            19 => format!("ADD INDEX (id DESC, {column})"),
            20 => format!(
                "ALTER {column} {}",
                self.pick(&["SET DEFAULT 1", "DROP DEFAULT"])
            ),
            // MySQL 8 lets no column refer to itself, so the key's column is a new one that stays NULL.
            21 | 22 if self.version.is_mysql8() => {
                let key = format!("ref{}", self.next_serial());
                format!(
                    "ADD {key} INT, ADD FOREIGN KEY ({key}) REFERENCES {} (id)",
                    table.sql_name()
                )
            }
            // Each row is its own parent, so that any row can be inserted and none cascades to another.
            21 | 22 => format!(
                "ADD FOREIGN KEY (id) REFERENCES {} (id) ON DELETE CASCADE",
                table.sql_name()
            ),
            _ => format!("DROP {column}, ADD {column} {} {place}", self.definition()),
        }
    }

    fn new_column(&mut self) -> String {
        format!("{} {}", self.new_name(), self.definition())
    }

    fn definition(&mut self) -> String {
        let mut definition = match self.rng.u8(..12) {
            0 => {
                let expression =
                    self.pick(&["BIGINT AS (id * -3)", "VARCHAR(30) AS (CONCAT('n,', id))"]);
                format!("{expression} {}", self.pick(&["VIRTUAL", "STORED"]))
            }
            1..=3 => {
                self.number_type()
                    + self.pick(&[
                        "",
                        " NULL",
                        " NOT NULL",
                        " DEFAULT 1",
                        " NOT NULL DEFAULT TRUE",
                    ])
            }
            4 | 5 => self.time_type() + self.pick(&[" NULL", " NULL", " NULL DEFAULT 20200229"]),
            6..=9 => self.text_type() + self.pick(&["", "", "", " DEFAULT ''", " DEFAULT '1'"]),
            _ => self.other_type(),
        };
        if self.version != Version::Mysql57 && self.one_in(12) {
            definition += " INVISIBLE";
        }
        definition
    }

    fn number_type(&mut self) -> String {
        let name = match self.rng.u8(..10) {
            0 => return format!("BIT({})", self.rng.u8(1..=64)),
            1 => return self.pick(&["BOOL", "YEAR", "BIT"]).into(),
            2..=4 => {
                let precision = self.rng.u8(1..=65);
                format!("DECIMAL({precision},{})", self.rng.u8(..=precision.min(30)))
            }
            5 | 6 => {
                let names = [
                    "FLOAT",
                    "DOUBLE",
                    "REAL",
                    "FLOAT(30)",
                    "FLOAT(7,2)",
                    "NUMERIC",
                    "DECIMAL(10.2)",
                ];
                self.pick(&names).into()
            }
            _ => {
                let names = [
                    "TINYINT",
                    "SMALLINT",
                    "MEDIUMINT",
                    "INTEGER(4)",
                    "BIGINT",
                    "INT8",
                ];
                self.pick(&names).into()
            }
        };
        name + self.pick(&["", "", " UNSIGNED", " UNSIGNED", " ZEROFILL"])
    }

    fn time_type(&mut self) -> String {
        match self.pick(&["DATE", "TIME", "TIME", "DATETIME", "TIMESTAMP"]) {
            "DATE" => "DATE".into(),
            name => format!("{name}({})", self.rng.u8(..=6)),
        }
    }

    fn text_type(&mut self) -> String {
        let name = match self.rng.u8(..8) {
            0 | 1 => format!("CHAR({})", self.pick(&[0, 1, 10, 63, 64, 85, 86, 255])),
            // Without strict mode, the server makes these `TEXT`.
            2 if self.one_in(2) => format!("VARCHAR({})", self.pick(&[21_846, 65_535, 70_000])),
            2 | 3 => format!("VARCHAR({})", self.pick(&[0, 1, 20, 63, 64, 255, 256, 700])),
            4 | 5 => {
                let names = ["TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT", "TEXT(100)"];
                self.pick(&names).into()
            }
            6 => format!("ENUM({})", self.labels(300)),
            _ => format!("SET({})", self.labels(54)),
        };
        match self.rng.u8(..8) {
            0 | 1 => name,
            2 => format!("{name} COLLATE {}_bin", self.charset()),
            _ => format!("{name} CHARACTER SET {}", self.charset()),
        }
    }

    fn labels(&mut self, most_extra: usize) -> String {
        let mut labels = LABELS.map(literal).to_vec();
        self.rng.shuffle(&mut labels);
        labels.truncate(self.rng.usize(1..=LABELS.len()));
        let extra = self.pick(&[0, 0, 10, most_extra]);
        labels.extend((0..extra).map(|n| format!("'m{n}'")));
        labels.join(",")
    }

    fn other_type(&mut self) -> String {
        let mut names = vec![
            "BINARY",
            "BINARY(16)",
            "BINARY(255)",
            "VARBINARY(10)",
            "VARBINARY(300)",
            "VARBINARY(70000)",
            "TINYBLOB",
            "BLOB",
            "MEDIUMBLOB",
            "LONGBLOB",
            "GEOMETRY",
            "POINT",
            "NCHAR(9)",
        ];
        names.extend(["JSON COMMENT 'json'"; 4]);
        if self.version >= Version::Mariadb1011 {
            names.extend(["UUID", "INET4", "INET6"]);
        }
        if self.version.is_mariadb() {
            names.extend([
                "TEXT COMPRESSED",
                "BLOB COMPRESSED",
                "VARCHAR(500) COMPRESSED",
            ]);
        }
        if self.version == Version::Mysql96 {
            names.extend(["VECTOR(3)"; 2]);
        }
        self.pick(&names).into()
    }
}

fn is_plain(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric())
}
