//! A row has the same bytes by snapshot and by stream, in every format.

use std::collections::BTreeMap;

use binspool_tests::{Capture, Server};
use serde_json::value::RawValue;

use super::catalog::Table;
use super::{Author, literal};

/// Each format, with the member that holds a copied row and the one that holds a deleted row.
const FORMATS: [[&str; 3]; 5] = [
    ["json", "after", "before"],
    ["debezium", "after", "before"],
    ["canal", "data", "data"],
    ["maxwell", "data", "data"],
    ["nifi", "columns", "columns"],
];

impl Author {
    /// Copies the tables, and deletes their rows to have those streamed. Returns how many there were.
    pub fn compare_snapshot(&mut self, server: &Server, tables: &[Table]) -> Result<usize, String> {
        let mut names = Vec::new();
        for table in tables {
            let has_key = self.sql.value(&format!(
                "SELECT COUNT(*) > 0 FROM information_schema.columns
                 WHERE table_schema = {} AND table_name = {} AND column_key = 'PRI'",
                literal(&table.database),
                literal(&table.name)
            )) == "1";
            let name = table.sql_name();
            if has_key || self.shape(format!("ALTER TABLE {name} ADD copy_key SERIAL")) {
                names.push(table);
            }
        }
        let escaped = |name: &str| name.chars().flat_map(|it| ['\\', it]).collect::<String>();
        let patterns = names
            .iter()
            .map(|it| format!("--include={}.{}", escaped(&it.database), escaped(&it.name)));
        let mut generated = Vec::new();
        for table in names
            .iter()
            .filter(|_| self.version.omits_generated_columns())
        {
            generated.extend(table.columns.iter().filter(|it| it.computed).map(|column| {
                let parts = [&table.database, &table.name, &column.name];
                format!("--exclude-column={}", parts.map(|it| escaped(it)).join("."))
            }));
        }
        let options: Vec<_> = patterns
            .chain(generated)
            .chain(["--include=none.none".into(), "--snapshot".into()])
            .collect();
        let capture = Capture::new(server, &Vec::from_iter(options.iter().map(String::as_str)));
        super::catch_up(&capture)?;
        let copied = FORMATS.map(|[format, member, _]| rows(&capture, format, member, 0));

        for table in &names {
            self.sql
                .execute(&format!("DELETE FROM {}", table.sql_name()));
        }
        super::catch_up(&capture)?;
        for ([format, _, member], (lines, copied)) in FORMATS.iter().zip(&copied) {
            let (_, streamed) = rows(&capture, format, member, *lines);
            if let Some((ours, theirs)) = copied.iter().zip(&streamed).find(|(a, b)| a != b) {
                let same = ours
                    .chars()
                    .zip(theirs.chars())
                    .take_while(|(a, b)| a == b)
                    .count();
                let around = |row: &str| {
                    String::from_iter(row.chars().skip(same.saturating_sub(60)).take(200))
                };
                return Err(format!(
                    "in {format}, a snapshot has {}\nand the stream {}",
                    around(ours),
                    around(theirs)
                ));
            }
            if copied.len() != streamed.len() {
                return Err(format!(
                    "in {format}, {} rows were copied and {} deleted",
                    copied.len(),
                    streamed.len()
                ));
            }
        }
        Ok(copied[0].1.len())
    }
}

/// How many lines there are, and the sorted text of the rows in those after the first `skipped`.
fn rows(capture: &Capture, format: &str, member: &str, skipped: usize) -> (usize, Vec<String>) {
    let output = capture.read(&["--format", format]).stdout;
    let row = |line: &str| {
        let record: BTreeMap<&str, &RawValue> = serde_json::from_str(line).unwrap();
        Some(record.get(member)?.get().to_owned())
    };
    let lines = output.split_terminator('\n');
    let mut rows: Vec<_> = lines.clone().skip(skipped).filter_map(row).collect();
    rows.sort();
    (lines.count(), rows)
}
