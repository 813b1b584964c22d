//! Keeps one index a table.
//!
//! The cluster has no transactions, so the checkpoint follows the documents, and after a crash the
//! changes since then are sent again. Each takeover jumps to higher versions than any that an earlier
//! writer can have used, so whatever that one still sends is ignored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use binspool_delivery::sql::{renamed_tables, replaces};
use binspool_delivery::{Checkpoint, Manner, Records, Target};
use binspool_log::read::{Changes, Subject};
use binspool_types::bytes::bit;
use binspool_types::change::{RenderError, RowsHead, Statement, StatementKind};
use binspool_types::error::Error;
use binspool_types::row::{Presence, RowOp, TableLayout, TableName};
use hyper::Method;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Settings;
use super::bulk::Bulk;
use super::http::{Http, escaped};
use super::indexes::Indexes;
use super::mapping::{document_id, properties};
use crate::monitor::wall_clock;

const CHECKPOINTS: &str = "/binspool-checkpoints";
/// More than a writer uses between two checkpoints, and less than the clock gains between retries.
const VERSION_JUMP: u64 = 1 << 31;
/// Versions also keep up with the clock, so that they rise even where the checkpoint was removed.
const VERSIONS_A_SECOND: u64 = 1 << 30;
const MOST_TABLES: usize = 2048;
const LEAVE_OUT: &str = "leave the table out with exclude= in the sink";

pub struct Indexer {
    settings: Arc<Settings>,
    records: Records,
    link: Option<Link>,
    /// The host that the next link starts with, so that it avoids one that has failed.
    host: usize,
}

struct Link {
    http: Http,
    bulk: Bulk,
    path: String,
    /// Makes the checkpoint's next write fail if another writer has come between.
    condition: String,
    stored: Option<Stored>,
    /// The layout that each table's index is ready for, and that index's name.
    tables: BTreeMap<TableName, (TableLayout, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    checkpoint: Checkpoint,
    document_version: u64,
    /// How many steps of the rename at the checkpoint are done.
    rename_steps: usize,
}

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "_seq_no")]
    sequence: u64,
    #[serde(rename = "_primary_term")]
    term: u64,
    #[serde(rename = "_source")]
    source: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Change<'a> {
    #[serde(borrow)]
    after: Option<&'a RawValue>,
}

impl Indexer {
    pub fn new(settings: &Arc<Settings>) -> Self {
        Self {
            settings: Arc::clone(settings),
            records: Records::default(),
            link: None,
            host: 0,
        }
    }
}

impl Target for Indexer {
    fn manner(&self) -> Manner {
        Manner {
            splits_transactions: true,
            isolates_statements: true,
            linger: Duration::from_millis(200),
        }
    }

    fn connect(&mut self) -> Result<Option<Checkpoint>, Error> {
        let link = self.link.insert(Link {
            http: Http::new(&self.settings.url, self.host)?,
            bulk: Bulk::default(),
            path: format!("{CHECKPOINTS}/_doc/{}", escaped(&self.settings.source_name)),
            condition: "op_type=create".to_owned(),
            stored: None,
            tables: BTreeMap::new(),
        });
        let Some(document) = link
            .http
            .json::<Document>(Method::GET, &link.path, &Value::Null)?
        else {
            return Ok(None);
        };
        let json = document.source.as_ref().map_or("", |source| source.get());
        let checkpoint = Checkpoint::decode(json.as_bytes())?;
        link.stored = Some(serde_json::from_str(json).map_err(|_| Checkpoint::unreadable())?);
        link.condition = document.condition();
        Ok(Some(checkpoint))
    }

    /// The condition on the claim that follows does the fencing.
    fn take_over(&mut self) -> Result<Option<Checkpoint>, Error> {
        let link = self.link.as_mut().expect("the pump has connected");
        if link.stored.is_none() {
            let index = json!({
                "settings": {"number_of_shards": 1, "auto_expand_replicas": "0-1"},
                "mappings": {"enabled": false},
            });
            let reply = link
                .http
                .request(Method::PUT, CHECKPOINTS, index.to_string().into())?;
            if !String::from_utf8_lossy(&reply.body).contains("resource_already_exists") {
                reply.parse::<Value>()?;
            }
        }
        let last = link.stored.as_ref().map_or(0, |it| it.document_version);
        let by_clock = wall_clock().saturating_mul(VERSIONS_A_SECOND);
        link.bulk.version = last.saturating_add(VERSION_JUMP).max(by_clock);
        Ok(link.stored.as_ref().map(|it| it.checkpoint.clone()))
    }

    fn write(&mut self, changes: &mut Changes<'_>) -> Result<(), RenderError> {
        let link = self.link.as_mut().expect("the pump has connected");
        let source_name = &self.settings.source_name;
        let (layout, head) = match changes.subject() {
            Subject::Statement(statement) => return Ok(link.statement(statement, source_name)?),
            Subject::Rows(layout, head) => (layout, head),
        };
        require_whole_rows(layout, head)?;
        link.stored.iter_mut().for_each(|it| it.rename_steps = 0);
        if link
            .tables
            .get(&layout.name)
            .is_none_or(|(known, _)| known != layout)
        {
            let index = link
                .indexes(source_name)
                .prepare(&layout.name, properties(layout))?;
            if link.tables.len() >= MOST_TABLES {
                link.tables.clear();
            }
            link.tables
                .insert(layout.name.clone(), (layout.clone(), index));
        }
        let (_, index) = &link.tables[&layout.name];
        self.records.split(changes, |record| {
            // A tombstone only repeats the delete before it.
            let Some(value) = record.value else {
                return Ok(());
            };
            let id = record.key.and_then(document_id);
            let change: Option<Change> = serde_json::from_slice(value).ok();
            let (id, change) = id.zip(change).ok_or_else(|| {
                Error::needs_person(
                    format!("{} has no key", layout.name),
                    format!("Give it a primary key, and until then {LEAVE_OUT}"),
                )
            })?;
            let document = change.after.map(|after| after.get().as_bytes());
            link.bulk.add(&mut link.http, index, &id, document)
        })
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        let link = self.link.as_mut().expect("the pump has connected");
        let rename_steps = link.stored.as_ref().map_or(0, |it| it.rename_steps);
        link.store(checkpoint.clone(), rename_steps)
    }

    fn disconnect(&mut self) {
        if let Some(link) = self.link.take() {
            self.host = link.http.host();
        }
    }
}

impl Link {
    fn indexes<'a>(&'a mut self, source_name: &'a str) -> Indexes<'a> {
        Indexes {
            http: &mut self.http,
            bulk: &mut self.bulk,
            source_name,
        }
    }

    fn store(&mut self, checkpoint: Checkpoint, rename_steps: usize) -> Result<(), Error> {
        self.bulk.flush(&mut self.http)?;
        let stored = self.stored.insert(Stored {
            checkpoint,
            document_version: self.bulk.version,
            rename_steps,
        });
        let path = format!("{}?{}", self.path, self.condition);
        let reply = self
            .http
            .request(Method::PUT, &path, json!(stored).to_string().into())?;
        self.condition = reply.parse::<Document>()?.condition();
        Ok(())
    }

    fn statement(&mut self, statement: &Statement, source_name: &str) -> Result<(), Error> {
        self.tables.clear();
        let (mut indexes, mut tables) = (self.indexes(source_name), statement.tables.iter());
        match statement.kind {
            StatementKind::Truncate | StatementKind::CopyBegin => {
                tables.try_for_each(|table| indexes.empty(table))?;
            }
            StatementKind::DropTable => tables.try_for_each(|table| indexes.remove(table))?,
            StatementKind::DropDatabase => indexes.remove_database(&statement.db)?,
            StatementKind::CreateTable if replaces(statement) => {
                tables.try_for_each(|table| indexes.remove(table))?;
            }
            StatementKind::CreateDatabase if replaces(statement) => {
                indexes.remove_database(&statement.db)?;
            }
            _ => self.rename(statement, source_name)?,
        }
        self.stored.iter_mut().for_each(|it| it.rename_steps = 0);
        Ok(())
    }

    /// Each step can be repeated, but not after the next has begun, so the checkpoint counts them.
    fn rename(&mut self, statement: &Statement, source_name: &str) -> Result<(), Error> {
        let stored = self
            .stored
            .clone()
            .expect("the pump has claimed the target");
        let pairs = renamed_tables(statement);
        for step in stored.rename_steps..pairs.len() * 2 {
            let ([from, to], mut indexes) = (&pairs[step / 2], self.indexes(source_name));
            match step % 2 {
                0 if statement.tables.contains(to) => indexes.copy(from, to)?,
                0 => {}
                _ => indexes.remove(from)?,
            }
            self.store(stored.checkpoint.clone(), step + 1)?;
        }
        Ok(())
    }
}

impl Document {
    fn condition(&self) -> String {
        format!("if_seq_no={}&if_primary_term={}", self.sequence, self.term)
    }
}

/// A document is replaced whole, so a partial image would lose fields.
fn require_whole_rows(layout: &TableLayout, head: &RowsHead<'_>) -> Result<(), Error> {
    let is_whole = |present: &[u8]| {
        let mut columns = layout.columns.iter().enumerate();
        columns.all(|(index, column)| column.presence != Presence::Shown || bit(present, index))
    };
    let is_whole = match head.op {
        RowOp::Delete => true,
        RowOp::Insert | RowOp::Read => is_whole(head.first_columns),
        RowOp::Update => is_whole(head.second_columns),
        RowOp::PartialUpdate => is_whole(head.first_columns) && is_whole(head.second_columns),
    };
    is_whole.then_some(()).ok_or_else(|| {
        let omitted = layout.omitted_generated(head.second_columns);
        if let (RowOp::Update, Some(&index)) = (head.op, omitted.first()) {
            return Error::needs_person(
                format!("the source does not log the generated column `{}` in updates of {}", layout.columns[index].name, layout.name),
                format!("Pass --exclude-column for it. To get past this change, {LEAVE_OUT} for a while, and then run `binspool resnapshot`"),
            );
        }
        Error::needs_person(
            format!("a change of {} holds only a part of its row", layout.name),
            format!("Set binlog_row_image to FULL on the source. To get past this change, {LEAVE_OUT} for a while, and then run `binspool resnapshot`"),
        )
    })
}
