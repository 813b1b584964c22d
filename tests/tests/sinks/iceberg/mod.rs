//! The Iceberg sink, read by other engines. `scripts/test-iceberg` runs the tests that need more than pyiceberg.

mod differential;
mod engines;
mod operations;
mod rules;
mod tables;

use binspool_tests::{
    Capture, IcebergReader, IcebergTable, Server, SharedServer, Version, Warehouse,
};

use crate::differential::{Row, selected_rows};

/// A source, and a capture of it into a directory of tables.
struct Lake {
    source: SharedServer,
    capture: Capture,
    reader: IcebergReader,
    warehouse: Warehouse,
}

impl Lake {
    /// `sql` runs in the database `d`, before the snapshot.
    fn new(version: Version, sql: &str, parameters: &str) -> Self {
        let (source, warehouse) = (Server::shared(version), Warehouse::directory());
        let reader = warehouse.reader("pyiceberg");
        source.execute(&format!(
            "CREATE DATABASE d CHARACTER SET utf8mb4; USE d; {sql}"
        ));
        Self {
            capture: Capture::begin(
                &source,
                &["--snapshot", "--sink", &warehouse.url(parameters)],
            ),
            source,
            reader,
            warehouse,
        }
    }

    /// Delivers what `sql` does, and gives what binspool has said.
    #[track_caller]
    fn apply(&self, sql: &str) -> String {
        self.source.execute(&format!("USE d; {sql}"));
        self.capture.catch_up().stderr
    }

    #[track_caller]
    fn require_equal(&mut self, tables: &[&str]) {
        tables
            .iter()
            .for_each(|table| require_equal(&mut self.reader, &self.source, &format!("d.{table}")));
    }
}

fn rows_of(table: IcebergTable) -> Vec<Row> {
    let row = |cells: Vec<Option<String>>| {
        table
            .columns
            .iter()
            .zip(cells)
            .filter_map(|(column, cell)| Some((column.0.clone(), cell?)))
            .collect()
    };
    let mut rows: Vec<_> = table.rows.iter().cloned().map(row).collect();
    rows.sort();
    rows
}

/// For tables of numbers and text.
#[track_caller]
pub fn require_equal(reader: &mut IcebergReader, source: &Server, table: &str) {
    let found = reader
        .read(table)
        .unwrap_or_else(|| panic!("{table} is missing"));
    let columns = Vec::from_iter(found.columns.iter().map(|it| it.0.clone()));
    assert_eq!(
        columns,
        source
            .session()
            .column(&format!("SHOW COLUMNS FROM {table}")),
        "{table} in {}",
        reader.engine
    );
    assert_eq!(
        rows_of(found),
        selected_rows(source, table, |name| Some(format!("`{name}`")), "TRUE"),
        "{table} in {}",
        reader.engine
    );
}
