//! How far a snapshot has come, as it is shown.

use binspool_capture::notice::RowCount;
use binspool_capture::snapshot::SnapshotProgress;
use binspool_io::report::printable;
use binspool_io::units;
use binspool_log::storage::Copies;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};

/// Users read this as JSON, so its field names are fixed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotStatus {
    pub db: Option<String>,
    pub table: Option<String>,
    pub rows: u64,
    pub estimated_rows: Option<u64>,
    pub seconds_left: Option<u64>,
    pub tables_left: u64,
    /// The first of those that `--snapshot` has yet to begin.
    #[serde(default)]
    pub next_tables: Vec<String>,
}

impl From<&SnapshotProgress> for SnapshotStatus {
    fn from(progress: &SnapshotProgress) -> Self {
        let table = progress.table.as_ref();
        Self {
            db: table.map(|name| name.db.clone()),
            table: table.map(|name| name.table.clone()),
            rows: progress.rows,
            estimated_rows: progress.estimate,
            seconds_left: progress.time_left.map(|time| time.as_secs()),
            tables_left: progress.tables_left,
            next_tables: progress
                .next_tables
                .iter()
                .map(TableName::to_string)
                .collect(),
        }
    }
}

impl SnapshotStatus {
    /// What the log says while `run` does not run.
    pub fn in_log(copies: &Copies) -> Option<Self> {
        let current = copies.current.as_ref();
        let progress = SnapshotProgress {
            table: current.map(|it| it.table.clone()),
            rows: current.map_or(0, |it| it.rows),
            estimate: None,
            time_left: None,
            next_tables: Vec::new(),
            tables_left: (copies.requested.len() + copies.owed.len()) as u64
                + u64::from(current.is_some()),
        };
        (progress.tables_left > 0).then(|| Self::from(&progress))
    }

    pub fn describe(&self) -> String {
        let (Some(db), Some(table)) = (&self.db, &self.table) else {
            return format!("{} tables", self.tables_left);
        };
        let mut text = format!(
            "{}: {}",
            printable(&format!("{db}.{table}")),
            RowCount(self.rows)
        );
        // The server's guess is often too low.
        if let Some(estimate) = self.estimated_rows.filter(|&estimate| estimate > self.rows) {
            text += &format!(
                ", {}% of about {estimate}",
                self.rows.saturating_mul(100) / estimate
            );
        }
        text.extend(
            self.seconds_left
                .map(|left| format!(", {} left", units::time(left))),
        );
        if self.tables_left > 1 {
            text += &format!(", then {} more tables", self.tables_left - 1);
        }
        text
    }
}
