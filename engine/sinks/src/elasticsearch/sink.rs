//! Keeps one index a table.
//!
//! The cluster has no transactions, so the checkpoint follows the documents, and after a crash the
//! changes since then are sent again. Each takeover jumps to higher versions than any that an earlier
//! writer can have used, so whatever that one still sends is ignored.

use std::collections::BTreeMap;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Sink, SinkSession, Takeover};
use binspool_formats::{DocumentEncoder, KeyedDocument};
use binspool_log::read::Entry;
use binspool_types::bytes::bit;
use binspool_types::change::{Content, Statement, StatementKind};
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::{Presence, RowOp, RowsHead, TableLayout, TableName};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::bulk::Bulk;
use super::http::{Http, escaped};
use super::indexes::Indexes;
use super::mapping::{document_id, properties};
use super::transport::{Method, SearchTransport};

const CHECKPOINTS: &str = "/binspool-checkpoints";
/// More than a writer uses between two checkpoints, and less than the clock gains between retries.
const VERSION_JUMP: u64 = 1 << 31;
/// Versions also keep up with the clock, so that they rise even where the checkpoint was removed.
const VERSIONS_A_SECOND: u64 = 1 << 30;
const MOST_TABLES: usize = 2048;
const LEAVE_OUT: &str = "leave the table out with exclude= in the sink";

pub struct SearchSink {
    transport: Box<dyn SearchTransport>,
    source_name: String,
}

struct SearchSession {
    source_name: String,
    documents: DocumentEncoder,
    http: Http,
    bulk: Bulk,
    /// That of the checkpoint.
    path: String,
    /// Makes the checkpoint's next write fail if another writer has come between.
    condition: String,
    stored: Option<CheckpointDocument>,
    /// The layout that each table's index is ready for, and that index's name.
    tables: BTreeMap<TableName, (TableLayout, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct CheckpointDocument {
    #[serde(flatten)]
    checkpoint: Checkpoint,
    document_version: u64,
    /// How many steps of the rename at the checkpoint are done.
    rename_steps: usize,
}

#[derive(Deserialize)]
struct Versioned {
    #[serde(rename = "_seq_no")]
    sequence: u64,
    #[serde(rename = "_primary_term")]
    term: u64,
    #[serde(rename = "_source")]
    source: Option<Box<RawValue>>,
}

impl SearchSink {
    pub fn new(transport: Box<dyn SearchTransport>, source_name: String) -> Self {
        Self {
            transport,
            source_name,
        }
    }

    /// Reads the checkpoint, and writes nothing.
    fn connect(&self) -> Result<SearchSession, Error> {
        let mut session = SearchSession {
            source_name: self.source_name.clone(),
            documents: DocumentEncoder::default(),
            http: Http(self.transport.connect()?),
            bulk: Bulk::default(),
            path: format!("{CHECKPOINTS}/_doc/{}", escaped(&self.source_name)),
            condition: "op_type=create".to_owned(),
            stored: None,
            tables: BTreeMap::new(),
        };
        if let Some(document) =
            session
                .http
                .json::<Versioned>(Method::GET, &session.path, &Value::Null)?
        {
            let json = document.source.as_ref().map_or("", |source| source.get());
            // This refuses a later version by name.
            Checkpoint::decode(json.as_bytes())?;
            session.stored =
                Some(serde_json::from_str(json).map_err(|_| Checkpoint::unreadable())?);
            session.condition = document.condition();
        }
        Ok(session)
    }
}

impl Sink for SearchSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        Ok(self.connect()?.stored.map(|it| it.checkpoint))
    }

    /// The condition on the claim that follows does the fencing.
    fn take_over(&mut self) -> Result<Takeover, Error> {
        let mut session = self.connect()?;
        if session.stored.is_none() {
            let index = json!({
                "settings": {"number_of_shards": 1, "auto_expand_replicas": "0-1"},
                "mappings": {"enabled": false},
            });
            let response =
                session
                    .http
                    .request(Method::PUT, CHECKPOINTS, index.to_string().into())?;
            if !String::from_utf8_lossy(&response.body).contains("resource_already_exists") {
                response.parse::<Value>()?;
            }
        }
        let last = session.stored.as_ref().map_or(0, |it| it.document_version);
        let by_clock = self
            .transport
            .wall_clock()
            .saturating_mul(VERSIONS_A_SECOND);
        session.bulk.version = last.saturating_add(VERSION_JUMP).max(by_clock);
        Ok(Takeover {
            checkpoint: session.stored.as_ref().map(|it| it.checkpoint.clone()),
            session: Box::new(session),
        })
    }
}

impl SinkSession for SearchSession {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: true,
            isolates_statements: true,
            linger: Duration::from_millis(200),
        }
    }

    fn write(&mut self, entry: &mut Entry<'_>) -> Result<(), ChangeError> {
        let rows = match &mut entry.changes.content {
            Content::Statement(statement) => return Ok(self.statement(statement)?),
            Content::Rows(rows) => rows,
        };
        let layout = &rows.table.layout;
        require_whole_rows(layout, rows.head)?;
        self.stored.iter_mut().for_each(|it| it.rename_steps = 0);
        if self
            .tables
            .get(&layout.name)
            .is_none_or(|(known, _)| known != layout)
        {
            let index = self.indexes().prepare(&layout.name, properties(layout))?;
            if self.tables.len() >= MOST_TABLES {
                self.tables.clear();
            }
            self.tables
                .insert(layout.name.clone(), (layout.clone(), index));
        }
        let (_, index) = &self.tables[&layout.name];
        self.documents
            .encode(rows, &mut |KeyedDocument { id, body }| {
                let id = id.ok_or_else(|| {
                    Error::needs_person(
                        format!("{} has no key", layout.name),
                        format!("Give it a primary key, and until then {LEAVE_OUT}"),
                    )
                })?;
                self.bulk.add(&mut self.http, index, &document_id(id), body)
            })
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        let rename_steps = self.stored.as_ref().map_or(0, |it| it.rename_steps);
        self.store(checkpoint.clone(), rename_steps)
    }
}

impl SearchSession {
    fn indexes(&mut self) -> Indexes<'_> {
        Indexes {
            http: &mut self.http,
            bulk: &mut self.bulk,
            source_name: &self.source_name,
        }
    }

    fn store(&mut self, checkpoint: Checkpoint, rename_steps: usize) -> Result<(), Error> {
        self.bulk.flush(&mut self.http)?;
        let stored = self.stored.insert(CheckpointDocument {
            checkpoint,
            document_version: self.bulk.version,
            rename_steps,
        });
        let path = format!("{}?{}", self.path, self.condition);
        let reply = self
            .http
            .request(Method::PUT, &path, json!(stored).to_string().into())?;
        self.condition = reply.parse::<Versioned>()?.condition();
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<(), Error> {
        self.tables.clear();
        let (mut indexes, mut tables) = (self.indexes(), statement.tables.iter());
        match statement.kind {
            StatementKind::Truncate | StatementKind::CopyBegin => {
                tables.try_for_each(|table| indexes.empty(table))?;
            }
            StatementKind::DropTable => tables.try_for_each(|table| indexes.remove(table))?,
            StatementKind::DropDatabase => indexes.remove_database(&statement.db)?,
            StatementKind::CreateTable if statement.schema.replaces => {
                tables.try_for_each(|table| indexes.remove(table))?;
            }
            StatementKind::CreateDatabase if statement.schema.replaces => {
                indexes.remove_database(&statement.db)?;
            }
            _ => self.rename(statement)?,
        }
        self.stored.iter_mut().for_each(|it| it.rename_steps = 0);
        Ok(())
    }

    /// Each step can be repeated, but not after the next has begun, so the checkpoint counts them.
    fn rename(&mut self, statement: &Statement) -> Result<(), Error> {
        let stored = self
            .stored
            .clone()
            .expect("the driver has claimed the target");
        let renames = statement.schema.renames();
        let pairs: Vec<_> = renames
            .filter(|pair| pair.iter().any(|name| statement.tables.contains(name)))
            .collect();
        for step in stored.rename_steps..pairs.len() * 2 {
            let ([from, to], mut indexes) = (pairs[step / 2], self.indexes());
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

impl Versioned {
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
