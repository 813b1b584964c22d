//! The `postgres://` sink. The differential tests have it too.

mod ddl;
mod faults;
mod login;
mod scale;
mod values;

use binspool_tests::{Capture, PgDatabase, Server, SharedServer, Version};

use crate::differential::Row;

/// The log has begun, and the sink has no tables yet.
struct Pair {
    capture: Capture,
    source: SharedServer,
    target: PgDatabase,
}

impl Pair {
    fn new(version: Version) -> Self {
        let (source, target) = (Server::shared(version), PgDatabase::create());
        Self {
            capture: Capture::begin(&source, &["--sink", &target.url()]),
            source,
            target,
        }
    }

    /// Returns what `run` has said.
    #[track_caller]
    fn deliver(&self, sql: &str) -> String {
        self.source.script(sql);
        self.capture.catch_up().stderr
    }

    /// The same, where the sink must follow without a copy.
    #[track_caller]
    fn follow(&self, sql: &str) {
        let said = self.deliver(sql);
        assert!(!said.contains("again"), "{said}");
    }

    /// Each row with `|` between its cells, and `-` for NULL.
    #[track_caller]
    fn lines(&self, sql: &str) -> Vec<String> {
        let line = |row: Vec<Option<String>>| {
            Vec::from_iter(row.iter().map(|it| it.as_deref().unwrap_or("-"))).join("|")
        };
        self.target.rows(sql).into_iter().map(line).collect()
    }

    #[track_caller]
    fn require_equal(&self) {
        let diff = self.capture.diff(&[]);
        assert_eq!((diff.code, &*diff.stdout), (Some(0), ""), "{}", diff.stderr);
    }
}

pub fn copied_rows(target: &PgDatabase, table: &str) -> Vec<Row> {
    let sql = format!(
        "SELECT (SELECT json_object_agg(key, value) FROM json_each_text(row_to_json(t)) WHERE value IS NOT NULL) FROM {table} t"
    );
    let row = |mut cells: Vec<Option<String>>| {
        serde_json::from_str(&cells.remove(0).unwrap_or("{}".into())).unwrap()
    };
    let mut rows: Vec<Row> = target.rows(&sql).into_iter().map(row).collect();
    rows.sort();
    rows
}
