//! The same histories through the `mysql://` sink: the target must end with the same tables and rows. So must PostgreSQL.

use binspool_tests::{Capture, PgDatabase, Server, Version, sized};

use super::catalog::{Table, read_tables};
use super::cells::Cell;
use super::{Author, ROUNDS, seeds};

fn contents(tables: Vec<Table>) -> Vec<(String, Vec<String>, Vec<Vec<Cell>>)> {
    let content = |mut table: Table| {
        table.rows.sort();
        let columns = table.columns.iter().map(|column| column.name.clone());
        (table.sql_name(), columns.collect(), table.rows)
    };
    tables.into_iter().map(content).collect()
}

#[test]
fn applying_the_log_to_another_server_equals_select() {
    for version in Version::selected() {
        let source = Server::start(version, &["--sql-mode="]);

        for seed in seeds().step_by(2) {
            let target = Server::start_target(version, &[]);
            let mut author = Author::new(&source, seed);
            // The binlog does not say what `utf8` meant, so the sink may stop at a later row.
            author.uses_old_mode = false;
            author.clear_server(&source);
            let capture = Capture::begin(&source, &["--sink", &target.sink_url()]);
            author.create_databases();
            let mut tables = Vec::new();
            for number in 0..ROUNDS {
                author.change_schema(&tables);
                tables = author.round(number).end;
            }
            let context = format!("{version}, seed {seed}:\n{}", author.ddl.join(";\n"));
            let run = capture.run_to_end(&[]);
            assert_eq!(run.code, Some(0), "{context}\n{}", run.stderr);
            let got = contents(read_tables(&mut target.session(), version));
            let expected = contents(tables);
            assert_eq!(got.len(), expected.len(), "{context}");
            for (got, expected) in got.iter().zip(&expected) {
                assert_eq!(
                    (&got.0, &got.1, got.2.len()),
                    (&expected.0, &expected.1, expected.2.len()),
                    "{context}"
                );
                let cells = got.2.iter().flatten().zip(expected.2.iter().flatten());
                for ((cell, wanted), column) in cells.zip(got.1.iter().cycle()) {
                    assert!(
                        cell == wanted,
                        "{context}\n{}.{column} has {cell:.200?}, not {wanted:.200?}",
                        got.0
                    );
                }
            }
        }
    }
}

#[test]
fn applying_the_log_to_postgres_leaves_no_difference() {
    for version in Version::selected() {
        let (source, _running) = (
            Server::start(version, &["--sql-mode="]),
            PgDatabase::create(),
        );
        for seed in seeds().step_by(sized(8, 1)) {
            let (target, mut author) = (PgDatabase::create(), Author::new(&source, seed));
            author.uses_old_mode = false;
            author.clear_server(&source);
            let capture = Capture::begin(&source, &["--sink", &target.url()]);
            author.create_databases();
            let mut tables = Vec::new();
            for number in 0..ROUNDS {
                author.change_schema(&tables);
                tables = author.round(number).end;
                // A later copy would hide what the sink has made of the changes so far.
                if number % 5 == 4 || number + 1 == ROUNDS {
                    let context = format!("{version}, seed {seed}:\n{}", author.ddl.join(";\n"));
                    for done in [capture.run_to_end(&[]), capture.diff(&[])] {
                        assert_eq!(
                            done.code,
                            Some(0),
                            "{context}\n{}{}",
                            done.stdout,
                            done.stderr
                        );
                    }
                }
            }
        }
    }
}
