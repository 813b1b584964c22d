//! Random tables, DDL and DML on a real server. Replaying binspool's output must give what SELECT gives.
//!
//! DDL changes rows without logging them, so a history is a series of rounds: one DDL statement, a
//! SELECT of everything, some DML, and another SELECT. The output must lead from the one to the other.

mod applied;
mod catalog;
mod cells;
mod copied;
mod ddl;
mod dml;
mod replay;
mod reverted;
mod schema_changes;
mod sessions;
mod values;

use std::env;
use std::ops::Range;

use binspool_tests::{Capture, DefaultProbe, Server, Sql, Version, announce};
use fastrand::Rng;

use self::catalog::{Table, read_tables};
use self::replay::{Round, replay};
use self::schema_changes::Compared;
use crate::support::decode_all;

const ROUNDS: usize = 20;
const DATABASES: [&str; 2] = ["left", "rïght side"];

/// `TESTBED_SEEDS`, as in `0..100`.
fn seeds() -> Range<u64> {
    let text = env::var("TESTBED_SEEDS").unwrap_or("0..6".into());
    let parsed = text.split_once("..");
    let range = parsed.and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    let range = range.filter(|range| !range.is_empty());
    range.expect("TESTBED_SEEDS is a range such as 0..100")
}

#[test]
fn replaying_the_output_equals_select() {
    let mut failures = Vec::new();
    for version in Version::selected() {
        let server = Server::start(version, &["--sql-mode="]);
        let (mut accepted, mut refused, mut changes, mut copied) = (0, 0, 0, 0);
        let (mut probe, mut compared) = (DefaultProbe::new(server.session()), Compared::default());
        let mut undecoded = 0;
        for seed in seeds() {
            let mut author = Author::new(&server, seed);
            match check_history(&server, &mut author, &mut probe, &mut compared) {
                Ok(counts) => (changes, copied) = (changes + counts.0, copied + counts.1),
                Err(difference) => {
                    let next = seed + 1;
                    eprintln!(
                        "--- {version}, seed {seed}:\n{}\n{difference:.1500}",
                        author.ddl.join(";\n")
                    );
                    failures.push(format!(
                        "{difference:.1500}\n  again: scripts/differential {seed}..{next} {version}"
                    ));
                }
            }
            accepted += author.accepted;
            refused += author.refused;
            undecoded += usize::from(author.needs_session_ages);
        }
        announce(&format!(
            "differential on {version}, seeds {:?}: {changes} changes from {accepted} statements; \
             the server refused {refused} more; {copied} rows copied",
            seeds()
        ));
        let Compared {
            definitions,
            defaults,
            foreign_keys,
            origins,
        } = compared;
        announce(&format!(
            "  {definitions} definitions with {defaults} defaults and {foreign_keys} foreign keys; {origins} columns traced; \
 `decode` skipped for {undecoded} seeds, whose files do not tell temporary tables apart"
        ));
        assert!(
            definitions > 0 && defaults > 0 || !failures.is_empty(),
            "no definition had a default"
        );
        assert!(
            refused < accepted / 2,
            "the generator writes too much bad SQL"
        );
        assert!(copied > 0 || !failures.is_empty(), "no snapshot had a row");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn catch_up(capture: &Capture) -> Result<(), String> {
    let run = capture.run_to_end(&[]);
    (run.code == Some(0)).then_some(()).ok_or(run.stderr)
}

/// Returns how many changes the history had, and how many rows it left to copy.
fn check_history(
    server: &Server,
    author: &mut Author,
    probe: &mut DefaultProbe,
    compared: &mut Compared,
) -> Result<(usize, usize), String> {
    author.clear_server(server);
    // One log learns the tables from their DDL, and one from the server, halfway.
    let early = Capture::begin(server, &[]);
    let late = Capture::new(server, &[]);
    let late_round = author.rng.usize(3..ROUNDS - 3);

    author.create_databases();
    let mut rounds = Vec::new();
    for number in 0..ROUNDS {
        let tables = rounds.last().map_or(&[][..], |round: &Round| &round.end);
        author.change_schema(tables);
        if number == late_round {
            catch_up(&late)?;
        } else if author.rng.u8(..8) == 0 {
            catch_up(&early)?;
        }
        rounds.push(author.round(number));
    }

    let mut changes = 0;
    for (name, capture, first) in [("late", &late, late_round), ("early", &early, 0)] {
        catch_up(capture)?;
        let read = capture.spawn("read", &[]).finish();
        changes = replay(&read, &rounds[first..]).map_err(|e| format!("{name} log: {e}"))?;
    }
    schema_changes::compare(&early, &rounds, probe, compared)?;
    if !author.needs_session_ages {
        replay(&decode_all(server, &[]), &rounds).map_err(|e| format!("decode: {e}"))?;
    }
    Ok((
        changes,
        author.compare_snapshot(server, &rounds[ROUNDS - 1].end)?,
    ))
}

/// Writes a history. It keeps no model of the schema: it asks the server, and lets it refuse statements.
struct Author {
    rng: Rng,
    sql: Sql,
    version: Version,
    charsets: Vec<String>,
    uses_old_mode: bool,
    /// `CONVERT TO` has read labels' bytes in another charset, so a row that used such a label would stop.
    has_spoilt_labels: bool,
    /// Some DDL can be followed only by knowing when its session began, which files do not say.
    needs_session_ages: bool,
    serial: u32,
    /// The accepted statements that shape the schema, for the report of a failure.
    ddl: Vec<String>,
    accepted: usize,
    refused: usize,
}

impl Author {
    fn new(server: &Server, seed: u64) -> Self {
        let mut sql = server.session();
        Self {
            rng: Rng::with_seed(seed),
            charsets: sql.column(
                "SELECT character_set_name FROM information_schema.character_sets ORDER BY 1",
            ),
            sql,
            version: server.version(),
            uses_old_mode: server.version() >= Version::Mariadb1011,
            has_spoilt_labels: false,
            needs_session_ages: false,
            serial: 0,
            ddl: Vec::new(),
            accepted: 0,
            refused: 0,
        }
    }

    fn clear_server(&mut self, server: &Server) {
        for database in DATABASES.iter().chain(&["marks"]) {
            let drop = format!("DROP DATABASE IF EXISTS {}", quoted(database));
            self.sql.execute(&drop);
        }
        let mut settings = Vec::new();
        if self.version.has_row_metadata() {
            let least = if self.version.is_mariadb() {
                "NO_LOG"
            } else {
                "MINIMAL"
            };
            let metadata = self.pick(&[least, "MINIMAL", "FULL"]);
            settings.push(format!("binlog_row_metadata = {metadata}"));
        }
        if self.version.is_mariadb() {
            settings.push(format!("log_bin_compress = {}", self.one_in(3)));
            settings.push(format!("mysql56_temporal_format = {}", !self.one_in(6)));
        }
        for setting in settings {
            self.shape(format!("SET GLOBAL {setting}"));
        }
        server.execute("FLUSH BINARY LOGS");
        server.purge_binlogs();
    }

    fn create_databases(&mut self) {
        self.sql
            .execute("CREATE DATABASE marks; CREATE TABLE marks.marks (round INT)");
        for database in DATABASES {
            let charset = self.charset();
            self.shape(format!(
                "CREATE DATABASE {} CHARSET {charset}",
                quoted(database)
            ));
        }
        self.shape(format!("USE {}", quoted(DATABASES[0])));
    }

    /// A row in `marks.marks` stands in the output at each end of the round.
    fn round(&mut self, number: usize) -> Round {
        let mark = format!("INSERT INTO marks.marks VALUES ({number})");
        let mut start = read_tables(&mut self.sql, self.version);
        for table in &mut start {
            table.details.may_have_wide_utf8 = self.has_used_old_mode();
        }
        self.sql.execute(&mark);
        let image = self.change_rows(&start);
        self.sql.execute(&mark);
        Round {
            number,
            full_images: image == "FULL",
            omits_generated: self.version.omits_generated_columns(),
            start,
            end: read_tables(&mut self.sql, self.version),
        }
    }

    fn attempt(&mut self, statement: &str) -> bool {
        match self.sql.try_execute(statement) {
            Ok(()) => self.accepted += 1,
            Err(mysql::Error::MySqlError(_)) => {
                self.refused += 1;
                return false;
            }
            Err(error) => panic!("{error} in: {statement:.2000}\n{}", self.ddl.join(";\n")),
        }
        true
    }

    fn shape(&mut self, statement: String) -> bool {
        // MySQL 5.7 prints a whole double in JSON as an integer, and a change of type can make one.
        let retypes = statement.contains("MODIFY") || statement.contains("CHANGE");
        if self.version == Version::Mysql57 && retypes && statement.contains(" JSON") {
            return false;
        }
        // After both at once, MySQL 8.4 may lose the tablespace, and others keep a key to the old name.
        if statement.contains("FOREIGN KEY") && statement.contains("RENAME TO") {
            return false;
        }
        let accepted = self.attempt(&statement);
        self.ddl.extend(accepted.then_some(statement));
        accepted
    }

    fn has_used_old_mode(&self) -> bool {
        self.ddl.iter().any(|it| it.contains("old_mode = ''"))
    }

    fn one_in(&mut self, n: u8) -> bool {
        self.rng.u8(..n) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.pick_ref(choices)
    }

    fn pick_ref<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.rng.usize(..choices.len())]
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

impl Table {
    fn sql_name(&self) -> String {
        format!("{}.{}", quoted(&self.database), quoted(&self.name))
    }
}
