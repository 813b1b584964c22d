//! Seeded random DDL. Names come from a small pool so that clauses collide, and the server decides
//! which statements are valid. `SCHEMA_SEEDS=N` runs more than the default.

use std::env;

use binspool_tests::{Server, Version};
use fastrand::Rng;

use crate::follower::{Follower, name};

const NAMES: &[&str] = &["a", "b", "c", "d", "e", "f", "A", "`g h`", "é", "É", "a_2"];
const CHARSETS: &[&str] = &["latin1", "utf8mb4", "utf8", "gbk", "binary"];
const COLLATIONS: &[&str] = &[
    "CHARSET latin1 COLLATE latin1_bin",
    "COLLATE utf8mb4_unicode_ci",
    "COLLATE utf8_bin",
    "CHARSET gbk COLLATE gbk_bin",
    "BINARY",
];
const DEFAULTS: &[&str] = &["1", "-0", "'1'", "TRUE", "1.0e0", "b'1'", "NULL", "'x'"];
const TEXTS: &[&str] = &[
    "CHAR(4)",
    "VARCHAR(2)",
    "VARCHAR(80)",
    "TINYTEXT",
    "TEXT",
    "TEXT(100)",
    "MEDIUMTEXT",
    "ENUM('x','y')",
    "SET('p','q')",
];
const OTHER_TYPES: &[&str] = &[
    "INT",
    "INT",
    "INT",
    "BIGINT UNSIGNED",
    "BOOL",
    "SMALLINT(3) ZEROFILL",
    "DECIMAL(7,2)",
    "FLOAT",
    "BIT(9)",
    "YEAR",
    "DATE",
    "TIME(2)",
    "DATETIME(6)",
    "TIMESTAMP NULL",
    "BINARY(3)",
    "BLOB",
    "JSON",
];

struct Generator {
    rng: Rng,
    mariadb: bool,
    /// The columns and indexes that the table has now.
    columns: Vec<String>,
    indexes: Vec<String>,
}

impl Generator {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        self.rng.choice(choices).unwrap()
    }

    fn sometimes(&mut self, one_in: u8, text: impl Into<String>) -> String {
        match self.rng.u8(..one_in) {
            0 => text.into(),
            _ => String::new(),
        }
    }

    fn condition(&mut self, text: &str) -> String {
        self.sometimes(3, if self.mariadb { text } else { "" })
    }

    fn old_column(&mut self) -> String {
        match self.rng.choice(&self.columns) {
            Some(column) if self.rng.u8(..8) > 0 => format!("`{column}`"),
            _ => self.pick(NAMES).into(),
        }
    }

    fn old_index(&mut self) -> String {
        let index = self.rng.choice(&self.indexes);
        format!("`{}`", index.map_or("a", String::as_str))
    }

    fn old_key(&mut self) -> String {
        format!(
            "{}{}",
            self.pick(&["k", "t_ibfk_", "t_ibfk_"]),
            self.rng.u8(1..4)
        )
    }

    fn charset(&mut self) -> String {
        match self.rng.bool() {
            true => format!("CHARSET {}", self.pick(CHARSETS)),
            false => self.pick(COLLATIONS).into(),
        }
    }

    fn default_for(&mut self, data_type: &str) -> &'static str {
        match data_type.split([' ', '(']).next().unwrap_or_default() {
            "DATE" => self.pick(&["'2020-02-29'", "DATE '2020-02-29'", "20200229"]),
            "DATETIME" => self.pick(&["NOW(6)", "'2020-02-29 01:02:03' ON UPDATE LOCALTIME(6)"]),
            "TIMESTAMP" => self.pick(&["CURRENT_TIMESTAMP ON UPDATE NOW()", "NULL"]),
            "CHAR" | "VARCHAR" => {
                self.pick(&["''", "'a' 'b'", "'x'''", "_latin1 X'41'", "N'n'", "7"])
            }
            "ENUM" => "'y'",
            "SET" => "'q,p'",
            _ => self.pick(DEFAULTS),
        }
    }

    fn definition(&mut self) -> String {
        let data_type = if self.rng.u8(..3) == 0 {
            let charset = format!(" {}", self.charset());
            self.pick(TEXTS).to_owned() + &self.sometimes(3, charset)
        } else {
            self.pick(OTHER_TYPES).to_owned()
        };
        let not_null = self.sometimes(2, " NOT NULL");
        let not_null = if data_type.ends_with("NULL") {
            ""
        } else {
            &not_null
        };
        let default = format!(" DEFAULT {}", self.default_for(&data_type));
        data_type + not_null + &self.sometimes(3, default) + &self.sometimes(8, " UNIQUE")
    }

    fn place(&mut self) -> String {
        match self.rng.u8(..4) {
            0 => " FIRST".into(),
            1 => format!(" AFTER {}", self.old_column()),
            _ => String::new(),
        }
    }

    fn index(&mut self) -> String {
        let kind = self.pick(&[
            "UNIQUE",
            "UNIQUE",
            "UNIQUE",
            "KEY",
            "PRIMARY KEY",
            "FOREIGN KEY",
        ]);
        let name = self.pick(NAMES);
        let name = self.sometimes(3, name);
        if kind == "FOREIGN KEY" {
            let constraint = format!("CONSTRAINT k{} ", self.rng.u8(..4));
            let (constraint, column) = (self.sometimes(3, constraint), self.old_column());
            let rule = self.pick(&[
                "",
                "ON DELETE CASCADE",
                "ON UPDATE SET NULL ON DELETE NO ACTION",
            ]);
            return format!("{constraint}{kind} {name} ({column}) REFERENCES parent (id) {rule}");
        }
        let parts: Vec<_> = (0..self.rng.u8(1..3))
            .map(|_| self.old_column() + &self.sometimes(6, "(2)") + &self.sometimes(6, " DESC"))
            .collect();
        format!("{kind} {name} ({})", parts.join(", "))
    }

    fn clause(&mut self) -> String {
        let (old, new) = (self.old_column(), self.pick(NAMES));
        let (absent, present) = (self.condition("IF NOT EXISTS"), self.condition("IF EXISTS"));
        match self.rng.u8(..20) {
            0..3 => format!("ADD {absent} {new} {}{}", self.definition(), self.place()),
            3..5 => format!("DROP {present} {old}"),
            5..7 => format!(
                "MODIFY {present} {old} {}{}",
                self.definition(),
                self.place()
            ),
            7..9 => format!(
                "CHANGE {present} {old} {new} {}{}",
                self.definition(),
                self.place()
            ),
            9 => format!("RENAME COLUMN {old} TO {new}"),
            10..13 => format!("ADD {}", self.index()),
            13 => format!("DROP INDEX {present} {}", self.old_index()),
            14 => format!("RENAME INDEX {} TO {new}", self.old_index()),
            15 => self.charset(),
            17 => format!("DROP FOREIGN KEY {present} {}", self.old_key()),
            18 => format!("ALTER {old} SET DEFAULT {}", self.pick(DEFAULTS)),
            19 => format!("ALTER {old} DROP DEFAULT"),
            _ => format!("CONVERT TO {}", self.charset()),
        }
    }

    fn statement(&mut self) -> String {
        if self.columns.is_empty() {
            self.columns = NAMES[..4].iter().map(|&name| name.into()).collect();
            let columns = NAMES[..4].iter();
            let mut items: Vec<_> = columns
                .map(|it| format!("{it} {}", self.definition()))
                .collect();
            items.extend((0..self.rng.u8(..4)).map(|_| self.index()));
            return format!("CREATE TABLE t ({})", items.join(", "));
        }
        let clauses: Vec<_> = (0..self.rng.u8(1..5)).map(|_| self.clause()).collect();
        format!("ALTER TABLE t {}", clauses.join(", "))
    }
}

#[test]
fn random_ddl_is_followed() {
    let seeds = env::var("SCHEMA_SEEDS").map_or(6, |count| count.parse().unwrap());
    let mut failures = Vec::new();
    for version in Version::selected() {
        let server = Server::shared(version);
        let mut follower = Follower::new(&server);
        let mut session = server.session();
        let mut accepted = 0;
        for seed in 0..seeds {
            session.execute(
                "DROP DATABASE IF EXISTS d; CREATE DATABASE d; USE d;
                 CREATE TABLE parent (id INT PRIMARY KEY)",
            );
            let mut generator = Generator {
                rng: Rng::with_seed(seed),
                mariadb: version.is_mariadb(),
                columns: Vec::new(),
                indexes: Vec::new(),
            };
            let mut before = Vec::new();
            for _ in 0..60 {
                let statement = generator.statement();
                if session.try_execute(&statement).is_err() {
                    generator.columns.retain(|_| !before.is_empty());
                    continue;
                }
                accepted += 1;
                if let Err(failure) = follower.check() {
                    let context = format!("{version}, seed {seed}, on {before:?}");
                    failures.push(format!("{context}\n{statement}\n{failure}"));
                    break;
                }
                before = follower.described_by_server(&name("d", "t"));
                generator.columns = session.column("SHOW COLUMNS FROM t");
                let indexes = session.rows("SHOW INDEX FROM t").into_iter();
                generator.indexes = indexes.filter_map(|mut row| row.swap_remove(2)).collect();
            }
        }
        println!("{version}: {accepted} random statements");
        assert!(accepted > seeds * 5, "{version} refused nearly everything");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
