//! A sink that keeps how many rows each table has gained, exactly, in one JSON file.
//!
//! `cargo run --example row_counts -- DATA_DIR COUNTS.json`

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use binspool::{Change, Effect, Error, Operation, Sink, SinkRunner, Transaction};
use serde::{Deserialize, Serialize};

struct RowCounts {
    path: PathBuf,
    state: State,
}

/// The checkpoint is in the same file as the counts, so a crash keeps both or neither.
#[derive(Default, Serialize, Deserialize)]
struct State {
    checkpoint: Option<String>,
    rows: BTreeMap<String, i64>,
}

impl Sink for RowCounts {
    fn recover(&mut self) -> Result<Option<String>, Error> {
        self.state = match fs::read(&self.path) {
            Ok(json) => serde_json::from_slice(&json).map_err(Error::fatal)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => State::default(),
            Err(error) => return Err(error.into()),
        };
        Ok(self.state.checkpoint.clone())
    }

    fn write(&mut self, _: &Transaction, change: Change<'_>) -> Result<(), Error> {
        let rows = &mut self.state.rows;
        match change {
            Change::Row(row) => {
                *rows
                    .entry(format!("{}.{}", row.db(), row.table()))
                    .or_default() += match row.operation() {
                    Operation::Insert | Operation::Read => 1,
                    Operation::Update => 0,
                    Operation::Delete => -1,
                };
            }
            Change::Statement(statement) => {
                if let Effect::Drop | Effect::Truncate | Effect::CopyBegin = statement.effect() {
                    for (db, table) in statement.tables() {
                        rows.remove(&format!("{db}.{table}"));
                    }
                }
                for names in statement.renames() {
                    let [old, new] = names.map(|(db, table)| format!("{db}.{table}"));
                    let count = rows.remove(&old);
                    rows.extend(count.map(|count| (new, count)));
                }
            }
        }
        Ok(())
    }

    fn commit(&mut self, checkpoint: &str) -> Result<(), Error> {
        self.state.checkpoint = Some(checkpoint.to_owned());
        let draft = self.path.with_added_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&self.state).map_err(Error::fatal)?)?;
        file.sync_all()?;
        fs::rename(draft, &self.path)?;
        Ok(File::open(self.path.with_file_name("."))?.sync_all()?)
    }
}

fn main() -> Result<(), Error> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [dir, path] = &arguments[..] else {
        return Err(Error::fatal(
            "give the data directory, and a file for the counts",
        ));
    };
    let sink = RowCounts {
        path: path.clone(),
        state: State::default(),
    };
    let mut runner = SinkRunner::open(dir, "row-counts", sink)?;
    runner.catch_up()?;
    for (table, rows) in &runner.sink().state.rows {
        println!("{table} {rows}");
    }
    Ok(())
}
