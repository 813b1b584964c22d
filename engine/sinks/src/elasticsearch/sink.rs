//! Keeps one index a table.
//!
//! The cluster has no transactions, so the checkpoint follows the documents, and after a crash the
//! changes since then are sent again. Each takeover jumps to higher versions than any that an earlier
//! writer can have used, so whatever that one still sends is ignored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use binspool_delivery::rules::Rules;
use binspool_delivery::{Checkpoint, CommitPolicy, Fills, Sink, SinkSession, Takeover};
use binspool_formats::{DocumentEncoder, KeyedDocument};
use binspool_log::read::Entry;
use binspool_types::bytes::bit;
use binspool_types::change::{Content, StatementKind};
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::{Presence, RowOp, RowsHead, TableLayout, TableName};
use binspool_types::value::{ParentChange, Rows};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::child::{ChildIndex, is_plain};
use super::fence::{CHECKPOINTS, Fence};
use super::http::escaped;
use super::indexes::Indexes;
use super::mapping::{document_id, has_reserved_names, index_name, properties, with_field_names};
use super::transport::{Method, SearchTransport};

/// More than a writer uses between two checkpoints, and less than the clock gains between retries.
const VERSION_JUMP: u64 = 1 << 31;
/// Versions also keep up with the clock, so that they rise even where the checkpoint was removed.
const VERSIONS_A_SECOND: u64 = 1 << 30;
const MOST_TABLES: usize = 2048;
const LEAVE_OUT: &str = "leave the table out with exclude= in the sink";

pub struct SearchSink {
    transport: Box<dyn SearchTransport>,
    source_name: String,
    rules: Arc<Rules>,
}

pub struct SearchSession {
    pub indexes: Indexes,
    pub children: BTreeMap<TableName, ChildIndex>,
    documents: DocumentEncoder,
    /// The changes that cascade, among the rows that were prepared.
    parents: Vec<ParentChange<String>>,
    has_claimed: bool,
    /// The path of the checkpoint's document.
    path: String,
    /// Makes the checkpoint's next write fail if another writer has come between.
    condition: String,
    stored: Option<CheckpointDocument>,
    /// The layout that each table's index is ready for, and the alias to write to.
    pub tables: BTreeMap<TableName, (TableLayout, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct CheckpointDocument {
    #[serde(flatten)]
    checkpoint: Checkpoint,
    document_version: u64,
    /// How many steps of the change at the checkpoint are done.
    #[serde(default)]
    steps: usize,
    /// The sink's filter and rules when they were counted. They decide which steps a rename has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    steps_excluded: Vec<String>,
    /// What 0.1.0 wrote in place of `steps`.
    #[serde(default, skip_serializing)]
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
    pub fn new(
        transport: Box<dyn SearchTransport>,
        source_name: String,
        rules: Arc<Rules>,
    ) -> Self {
        Self {
            transport,
            source_name,
            rules,
        }
    }

    /// Reads the checkpoint, and writes nothing.
    fn connect(&self) -> Result<SearchSession, Error> {
        let mut session = SearchSession {
            indexes: Indexes::open(&*self.transport, &self.source_name, &self.rules)?,
            children: BTreeMap::new(),
            documents: DocumentEncoder::default(),
            parents: Vec::new(),
            has_claimed: false,
            path: format!("/{CHECKPOINTS}/_doc/{}", escaped(&self.source_name)),
            condition: "op_type=create".to_owned(),
            stored: None,
            tables: BTreeMap::new(),
        };
        if let Some(document) =
            session
                .indexes
                .http
                .json::<Versioned>(Method::GET, &session.path, &Value::Null)?
        {
            let json = document.source.as_ref().map_or("", |source| source.get());
            session.stored = Some(CheckpointDocument::decode(json)?);
            session.condition = document.condition();
        }
        Ok(session)
    }
}

impl Sink for SearchSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        Ok(self.connect()?.stored.map(|it| it.checkpoint))
    }

    /// The condition on the claim that follows decides who writes.
    fn take_over(&mut self) -> Result<Takeover, Error> {
        let mut session = self.connect()?;
        if session.stored.is_none() {
            let wishes = json!({"number_of_shards": 1, "auto_expand_replicas": "0-1"});
            match session.indexes.http.create_index(
                CHECKPOINTS,
                json!({"mappings": {"enabled": false}}),
                &wishes,
            ) {
                Err(error) if error.cause.contains("resource_already_exists") => {}
                result => result?,
            }
        }
        let last = session.stored.as_ref().map_or(0, |it| it.document_version);
        let by_clock = self
            .transport
            .wall_clock()
            .saturating_mul(VERSIONS_A_SECOND);
        let indexes = &mut session.indexes;
        indexes.bulk.version = last.saturating_add(VERSION_JUMP).max(by_clock);
        indexes.fence = Fence::new(&self.source_name, indexes.bulk.version);
        indexes.fence.raise(&mut indexes.http)?;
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

    fn prepare(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<bool, ChangeError> {
        let rows = match &mut entry.changes.content {
            Content::Statement(statement) if statement.kind == StatementKind::RowRepair => {
                return Ok(false);
            }
            Content::Statement(statement) => {
                return Ok(self.prepare_statement(statement, fills).map(|()| true)?);
            }
            Content::Rows(rows) => rows,
        };
        let layout = &rows.table.layout;
        if !layout.is_hidden() && !self.is_ready_for(layout) {
            let is_whole = entry
                .state
                .state()
                .is_some_and(|it| it.copies.done.contains(&layout.name));
            let lack = match self.indexes.find(&layout.name)? {
                None => Some("its index is missing"),
                Some(found) if found.owner().is_none() && is_whole => {
                    Some("its index was made anew")
                }
                Some(found) => (!found.outdated(&properties(layout)).is_empty())
                    .then_some("a column has a type that its field cannot take"),
            };
            lack.iter()
                .try_for_each(|why| fills.want(&layout.name, entry.state, why))?;
        }
        let may_cascade = layout
            .cascades
            .as_ref()
            .is_some_and(|it| it.may_be_set_off(rows.head.op));
        self.parents = if may_cascade {
            self.documents.parent_changes(rows)?
        } else {
            Vec::new()
        };
        Ok(!self.parents.is_empty())
    }

    fn write(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<(), ChangeError> {
        let rows = match &mut entry.changes.content {
            Content::Statement(statement) => return Ok(self.write_statement(statement, fills)?),
            Content::Rows(rows) => rows,
        };
        let layout = &rows.table.layout;
        if !layout.is_hidden() {
            self.write_documents(rows)?;
        }
        let parents = std::mem::take(&mut self.parents);
        Ok(layout
            .cascades
            .iter()
            .try_for_each(|cascades| self.cascade(&parents, cascades, entry.state, fills))?)
    }

    fn missing_tables(&mut self, whole: &BTreeSet<TableName>) -> Result<Vec<TableName>, Error> {
        let names = if whole.is_empty() {
            BTreeSet::new()
        } else {
            self.indexes.names()?
        };
        Ok(whole
            .iter()
            .filter(|it| !names.contains(&index_name(&self.indexes.source_name, it)))
            .cloned()
            .collect())
    }

    fn held_tables(&mut self) -> Result<Vec<TableName>, Error> {
        Ok(self.indexes.tables(None)?.into_iter().collect())
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.indexes.bulk.flush(&mut self.indexes.http)
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        let has_moved = self.stored.as_ref().is_some_and(|it| {
            checkpoint.is_past_statement_at(&it.checkpoint)
                || !self.has_claimed && it.checkpoint.is_given_up_for(checkpoint)
        });
        self.store(
            checkpoint.clone(),
            if has_moved { 0 } else { self.steps_done() },
        )?;
        if !std::mem::replace(&mut self.has_claimed, true) {
            self.indexes
                .fence
                .shut_out_earlier(&mut self.indexes.http)?;
        }
        Ok(())
    }

    /// A failure is ignored: the next writer removes this one's fence.
    fn close(&mut self) -> Result<(), Error> {
        if self.has_claimed && !self.indexes.http.is_broken {
            let _ = self.indexes.fence.lower(&mut self.indexes.http);
        }
        Ok(())
    }
}

impl SearchSession {
    pub fn steps_done(&self) -> usize {
        self.stored.as_ref().map_or(0, |it| it.steps)
    }

    pub fn has_other_steps(&self) -> bool {
        self.stored
            .as_ref()
            .is_some_and(CheckpointDocument::has_other_steps)
    }

    pub fn store_steps(&mut self, steps: usize) -> Result<(), Error> {
        if let Some(stored) = &mut self.stored {
            stored.steps_excluded = stored.checkpoint.selection();
        }
        self.stored
            .clone()
            .map_or(Ok(()), |it| self.store(it.checkpoint, steps))
    }

    fn store(&mut self, checkpoint: Checkpoint, steps: usize) -> Result<(), Error> {
        let Indexes { http, bulk, .. } = &mut self.indexes;
        bulk.flush(http)?;
        let counted = self.stored.as_ref().filter(|_| steps > 0);
        let steps_excluded = counted
            .map(|it| it.steps_excluded.clone())
            .unwrap_or_default();
        let stored = self.stored.insert(CheckpointDocument {
            checkpoint,
            document_version: bulk.version,
            steps,
            steps_excluded,
            rename_steps: 0,
        });
        let reply = http.request(
            Method::PUT,
            &format!("{}?{}", self.path, self.condition),
            json!(stored).to_string().into(),
        )?;
        self.condition = reply.parse::<Versioned>()?.condition();
        Ok(())
    }

    fn is_ready_for(&self, layout: &TableLayout) -> bool {
        self.tables
            .get(&layout.name)
            .is_some_and(|(known, _)| known == layout)
    }

    fn write_documents(&mut self, rows: &mut Rows<'_>) -> Result<(), ChangeError> {
        let layout = &rows.table.layout;
        require_whole_rows(layout, rows.head)?;
        if !self.is_ready_for(layout) {
            let alias = self
                .indexes
                .provide(&layout.name, &properties(layout), None)?;
            if self.tables.len() >= MOST_TABLES {
                self.tables.clear();
            }
            self.children.remove(&layout.name);
            self.tables
                .insert(layout.name.clone(), (layout.clone(), alias));
        }
        let (_, alias) = &self.tables[&layout.name];
        let has_reserved_names = has_reserved_names(layout);
        let mut child = self.children.get_mut(&layout.name);
        self.documents
            .encode(rows, &mut |KeyedDocument { id, body }| {
                let id = id.ok_or_else(|| {
                    Error::needs_person(
                        format!("{} has no key", layout.name),
                        format!("Give it a primary key, and until then {LEAVE_OUT}"),
                    )
                })?;
                // A new document may change what is known of the index's texts.
                if let Some(child) = child
                    .as_mut()
                    .filter(|it| !it.plain.is_empty() && !body.is_none_or(is_plain))
                {
                    child.plain.clear();
                }
                let renamed = body.filter(|_| has_reserved_names).map(with_field_names);
                self.indexes.bulk.add(
                    &mut self.indexes.http,
                    alias,
                    &document_id(id),
                    renamed.as_deref().or(body),
                )
            })
    }
}

impl CheckpointDocument {
    fn decode(json: &str) -> Result<Self, Error> {
        // This refuses a later version by name.
        Checkpoint::decode(json.as_bytes())?;
        let mut stored: Self = serde_json::from_str(json).map_err(|_| Checkpoint::unreadable())?;
        // 0.1.0 split a rename into other steps, so its count must match no filter.
        if stored.rename_steps > 0 {
            stored.steps = stored.rename_steps;
            stored.steps_excluded = vec!["counted by 0.1.0".to_owned()];
        }
        Ok(stored)
    }

    /// Whether `steps` counts other steps than the change has now.
    fn has_other_steps(&self) -> bool {
        self.steps > 0 && self.steps_excluded != self.checkpoint.selection()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rename_that_the_first_release_began_is_not_resumed() {
        let stored_with = |field: &str| {
            let mut json = json!(Checkpoint {
                version: 1,
                ..Checkpoint::default()
            });
            json["document_version"] = json!(7);
            json[field] = json!(2);
            CheckpointDocument::decode(&json.to_string()).unwrap()
        };
        assert!(!stored_with("steps").has_other_steps());
        let old = stored_with("rename_steps");
        assert!(old.has_other_steps());
        // The claim stores the document again before the rename is read.
        let claimed = CheckpointDocument::decode(&json!(old).to_string()).unwrap();
        assert!(claimed.has_other_steps());
    }
}
