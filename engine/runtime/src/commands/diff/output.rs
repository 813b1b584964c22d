//! The lines of `diff`, and its summary.

use std::io::{BufWriter, ErrorKind, Write};

use binspool_delivery::diff::{Difference, DifferenceKind, RuledPlan, key_to_json};
use binspool_io::report;
use binspool_io::stdout::{Stdout, raw_stdout, unwritable};
use binspool_io::units::counted;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// Users read this as JSON, so its field names are fixed.
#[derive(Serialize)]
struct Line<'a> {
    sink: &'a str,
    db: &'a str,
    table: &'a str,
    key: Option<Box<RawValue>>,
    kind: DifferenceKind,
    columns: Vec<&'a str>,
}

pub struct Lines(BufWriter<Stdout>);

impl Lines {
    pub fn open() -> Result<Self, Error> {
        Ok(Self(BufWriter::new(raw_stdout()?)))
    }

    pub fn table(
        &mut self,
        sink: &str,
        name: &TableName,
        kind: DifferenceKind,
        columns: &[String],
    ) -> Result<(), Error> {
        self.write(&Line {
            sink,
            db: &name.db,
            table: &name.table,
            key: None,
            kind,
            columns: columns.iter().map(String::as_str).collect(),
        })
    }

    pub fn row(
        &mut self,
        sink: &str,
        plan: &RuledPlan,
        difference: &Difference<'_>,
    ) -> Result<(), Error> {
        let (id, layout) = (String::from_utf8_lossy(difference.id), &plan.shown.layout);
        let mut key = match (&difference.key, &layout.key[..]) {
            (_, []) => "{}".to_owned(),
            (Some(key), _) => key_to_json(layout, key),
            (None, _) if let Ok(object @ Value::Object(_)) = id.parse() => object.to_string(),
            (None, &[only]) => {
                json!({&layout.columns[only].name: id.trim_start_matches('\0')}).to_string()
            }
            (None, _) => json!({"_id": id.trim_start_matches('\0')}).to_string(),
        };
        // The target may still have a key from before its mask.
        let is_hash = |name: &&str| {
            key.parse::<Value>().is_ok_and(|it| {
                it[name]
                    .as_str()
                    .is_some_and(|it| it.len() == 64 && it.bytes().all(|it| it.is_ascii_hexdigit()))
            })
        };
        if difference.kind == DifferenceKind::Extra && !plan.masked_key().iter().all(is_hash) {
            key = "{}".to_owned();
        }
        let TableName { db, table } = &layout.name;
        let line = Line {
            sink,
            db,
            table,
            key: RawValue::from_string(key).ok(),
            kind: difference.kind,
            columns: difference.columns.clone(),
        };
        (0..difference.rows).try_for_each(|_| self.write(&line))
    }

    fn write(&mut self, line: &Line<'_>) -> Result<(), Error> {
        let text = serde_json::to_string(line).expect("text is always JSON");
        ignore_closed_pipe(writeln!(self.0, "{text}"))
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        report::progress("");
        ignore_closed_pipe(self.0.flush())
    }
}

/// The exit status still says whether anything differs.
fn ignore_closed_pipe(written: std::io::Result<()>) -> Result<(), Error> {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(unwritable(&error)),
        _ => Ok(()),
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    pub tables: u64,
    pub rows: u64,
    pub differing_rows: u64,
    /// Those that one side lacks, or whose columns differ.
    pub unlike_tables: u64,
    pub in_flight: u64,
    /// The tables that the log has no definition of.
    pub unknown_tables: u64,
}

impl Tally {
    /// `None` if there are none.
    pub fn differences(&self) -> Option<String> {
        let parts = [(self.differing_rows, "row"), (self.unlike_tables, "table")]
            .into_iter()
            .filter(|it| it.0 > 0);
        parts
            .map(|(count, noun)| counted(count, noun))
            .reduce(|rows, tables| format!("{rows} and {tables}"))
    }

    pub fn describe(&self) -> String {
        let verdict = self
            .differences()
            .map_or("no differences".to_owned(), |it| {
                format!("differences in {it}")
            });
        let in_flight = (self.in_flight > 0)
            .then(|| format!(", and {} in flight", counted(self.in_flight, "row")));
        format!(
            "compared {} of {}: {verdict}{}",
            counted(self.rows, "row"),
            counted(self.tables, "table"),
            in_flight.unwrap_or_default()
        )
    }
}
