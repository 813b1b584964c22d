//! Random transactions, undone by `--apply` and by the printed SQL. The tables must be byte for byte as they were.

use std::env;

use binspool_tests::{Capture, Server, Sql, Version, announce};

use super::catalog::{Table, read_tables};
use super::cells::Kind;
use super::{Author, quoted, seeds};
use crate::revert::{WAYS, next_txn, revert};

const ROUNDS: usize = 6;

/// What the random tables seldom have. `UPDATE` moves the clock, so each transaction sets its own.
const RELATED: &str = "
    CREATE TABLE marks.parents (id INT PRIMARY KEY, code VARCHAR(9) UNIQUE, n INT, twice INT AS (n * 2) STORED,
        at TIMESTAMP(3) NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3));
    CREATE TABLE marks.children (id INT AUTO_INCREMENT PRIMARY KEY, parent INT, boss INT,
        FOREIGN KEY (parent) REFERENCES marks.parents (id) ON UPDATE CASCADE, FOREIGN KEY (boss) REFERENCES marks.children (id));
    CREATE TABLE marks.twins (n INT, word VARCHAR(9), at DATETIME ON UPDATE CURRENT_TIMESTAMP, next INT AS (n + 1) VIRTUAL);
    CREATE TABLE marks.versions (id INT PRIMARY KEY, n INT) /*M! WITH SYSTEM VERSIONING */";
const RELATED_TABLES: [&str; 4] = ["parents", "children", "twins", "versions"];

/// For the sessions that undo.
const ODD_SETTINGS: &str = "sql_mode = 'ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH', \
    time_zone = '+05:30', sql_safe_updates = 1, foreign_key_checks = 0, autocommit = 0, completion_type = 'CHAIN'";

type Contents = Vec<(String, Vec<Vec<Option<Vec<u8>>>>)>;

#[test]
fn reverting_random_transactions_leaves_the_tables_as_they_were() {
    let seeds = env::var_os("TESTBED_SEEDS").map_or(0..2, |_| seeds());
    for version in Version::selected() {
        let server = Server::start_target(version, &["--sql-mode="]);
        let mut undone = 0;
        for seed in seeds.clone() {
            let mut author = Author::new(&server, seed);
            author.uses_old_mode = false;
            author.clear_server(&server);
            let capture = Capture::begin(&server, &["--on-unlogged", "skip"]);
            author.create_databases();
            author.sql.execute(RELATED);
            let mut tables = Vec::new();
            for round in 0..ROUNDS {
                // Each round has several tables from the first on.
                for _ in 0..3 {
                    author.change_schema(&tables);
                    tables = author.transactional_tables();
                }
                let context = format!("{version}, seed {seed}, round {round}");
                undone += author.damage_and_revert(&server, &capture, &tables, &context);
            }
        }
        announce(&format!(
            "reverts on {version}, seeds {seeds:?}: {undone} changes undone"
        ));
        assert!(undone > 50 * (seeds.end - seeds.start));
    }
}

impl Author {
    fn transactional_tables(&mut self) -> Vec<Table> {
        let tables = read_tables(&mut self.sql, self.version);
        for table in &tables {
            let name = table.sql_name();
            let printed = self.sql.rows(&format!("SHOW CREATE TABLE {name}"));
            if printed[0][1].as_ref().unwrap().contains("ENGINE=MyISAM")
                && !self.shape(format!("ALTER TABLE {name} ENGINE = InnoDB"))
            {
                self.shape(format!("DROP TABLE {name}"));
            }
        }
        read_tables(&mut self.sql, self.version)
    }

    /// Returns how many changes it has undone.
    fn damage_and_revert(
        &mut self,
        server: &Server,
        capture: &Capture,
        tables: &[Table],
        context: &str,
    ) -> u64 {
        for table in tables {
            let insert = self.insert(table, 3);
            self.attempt(&insert);
        }
        self.damage(tables);
        let mut undone = 0;
        for way in WAYS {
            let (before, first) = (contents(&mut self.sql, tables), next_txn(capture));
            self.damage(tables);
            let txns = format!("{first}..{}", next_txn(capture) - 1);
            let listed = capture
                .spawn("history", &["--json"])
                .finish()
                .success()
                .json();
            let listed = listed.iter().filter(|it| it["txn"].as_u64() >= Some(first));
            undone += listed
                .map(|it| it["changes"].as_u64().unwrap())
                .sum::<u64>();

            // A row that is its own parent cascades to no other.
            let on_conflict = self.pick(&["stop", "stop", "skip", "overwrite"]);
            let options = ["--allow", "cascades", "--on-conflict", on_conflict];
            self.sql.execute(&format!(
                "SET GLOBAL {}",
                ODD_SETTINGS.replace(", ", ", GLOBAL ")
            ));
            let finished = revert(server, capture, way, &txns, &options);
            self.sql.execute(
                "SET GLOBAL sql_mode = '', GLOBAL time_zone = '+00:00', GLOBAL sql_safe_updates = 0,
                 GLOBAL foreign_key_checks = 1, GLOBAL autocommit = 1, GLOBAL completion_type = 'NO_CHAIN'",
            );
            let context = format!(
                "{}\n{context}, {way:?} with {on_conflict}",
                self.ddl.join(";\n")
            );
            assert!(
                finished.code == Some(0) && finished.stdout.is_empty(),
                "{context}\n{:.2000}\n{:.2000}",
                finished.stdout,
                finished.stderr
            );
            for ((name, now), (_, then)) in contents(&mut self.sql, tables).iter().zip(&before) {
                assert_eq!(now.len(), then.len(), "{context}: the rows of {name}");
                let mut cells = now.iter().flatten().zip(then.iter().flatten());
                if let Some(pair) = cells.find(|(now, then)| now != then) {
                    let [now, then] = [pair.0, pair.1]
                        .map(|it| it.as_ref().map(|it| it.escape_ascii().to_string()));
                    panic!("{context}: {name} has {now:.300?}, not {then:.300?}");
                }
            }
        }
        undone
    }

    fn damage(&mut self, tables: &[Table]) {
        if self.version.is_mysql8() {
            let (options, compresses) = (self.pick(&["PARTIAL_JSON", ""]), self.one_in(3));
            self.sql.execute(&format!(
                "SET binlog_row_value_options = '{options}', binlog_transaction_compression = {compresses}"
            ));
        }
        for _ in 0..self.rng.usize(2..5) {
            let (zone, now) = (
                self.pick(&["+00:00", "-11:30"]),
                1_800_000_000 + self.next_serial(),
            );
            self.sql.execute(&format!(
                "SET time_zone = '{zone}', timestamp = {now}; BEGIN; SAVEPOINT s"
            ));
            let marker = format!(
                "INSERT INTO marks.twins (n, word) VALUES (1, '{}')",
                self.pick(&["a", "A", "a "])
            );
            for _ in 0..self.rng.usize(2..8) {
                let statement = match self.rng.choice(tables).filter(|_| !self.one_in(3)) {
                    Some(table) => self.statement(table),
                    None => self.related_statement(),
                };
                self.attempt(&statement);
            }
            self.sql.execute(&format!(
                "{marker}; COMMIT; SET time_zone = '+00:00', timestamp = DEFAULT"
            ));
        }
    }

    fn related_statement(&mut self) -> String {
        let (id, some) = (self.next_serial(), format!("id % 2 = {}", self.rng.u8(..2)));
        match self.rng.u8(..13) {
            0..3 => format!(
                "INSERT INTO marks.parents (id, code, n) VALUES ({id}, 'c{id}', 1);
                 INSERT INTO marks.children (parent) VALUES ({id});
                 INSERT INTO marks.children (parent, boss) VALUES ({id}, LAST_INSERT_ID())"
            ),
            3 => "UPDATE marks.parents SET id = id + 1 ORDER BY id DESC".into(),
            4 => format!(
                "UPDATE marks.parents SET n = n + 1{} WHERE {some}",
                self.pick(&["", ", at = at"])
            ),
            5 => "SELECT MIN(code), MAX(code) INTO @low, @high FROM marks.parents;
                  UPDATE marks.parents SET code = '-' WHERE code = @low;
                  UPDATE marks.parents SET code = @low WHERE code = @high;
                  UPDATE marks.parents SET code = @high WHERE code = '-'"
                .into(),
            6 => "DELETE FROM marks.children ORDER BY id DESC LIMIT 2;
                  DELETE FROM marks.parents WHERE id NOT IN (SELECT parent FROM marks.children)"
                .into(),
            7 => format!(
                "SET foreign_key_checks = 0; INSERT INTO marks.children (parent) VALUES (-{id});
                 INSERT INTO marks.parents (id) VALUES (-{id}); SET foreign_key_checks = 1"
            ),
            8 => "UPDATE marks.twins SET n = n + 1 LIMIT 2".into(),
            9 => format!(
                "DELETE FROM marks.twins WHERE n = {} LIMIT 2",
                self.rng.u8(1..3)
            ),
            10 => format!("REPLACE INTO marks.versions VALUES ({}, {id})", id % 4),
            11 => format!("UPDATE marks.versions SET n = n + 1 WHERE {some}"),
            _ => format!("DELETE FROM marks.versions WHERE {some}"),
        }
    }
}

/// Each cell as it is stored, with no conversion.
fn contents(sql: &mut Sql, tables: &[Table]) -> Contents {
    let query = |table: &Table| {
        let each = table.columns.iter().map(|column| {
            let name = quoted(&column.name);
            match (column.kind, &*column.data_type) {
                // As text, these have fewer digits, or labels that can be empty.
                (Kind::Float, _) | (_, "enum" | "set") => format!("{name}, {name} + 0e0"),
                _ => name,
            }
        });
        (table.sql_name(), each.collect::<Vec<_>>().join(", "))
    };
    let related = RELATED_TABLES.map(|table| (format!("marks.{table}"), "*".to_owned()));
    sql.execute("SET character_set_results = NULL");
    let read = |(name, list): (String, String)| {
        let mut rows = sql.raw_rows(&format!("SELECT {list} FROM {name}"));
        rows.sort();
        (name, rows)
    };
    let contents = tables.iter().map(query).chain(related).map(read).collect();
    sql.execute("SET character_set_results = utf8mb4");
    contents
}
