//! Applies changes in transactions that end with the checkpoint. While the target runs one packet of
//! statements, the next is made.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Fills, SinkSession};
use binspool_log::read::{Entry, ReplayState};
use binspool_mysql::literal::LiteralWriter;
use binspool_mysql::sql::quote_table;
use binspool_types::change::{ChangeId, Content, Statement, StatementKind};
use binspool_types::error::{ChangeError, Error, Severity};
use binspool_types::row::{RowOp, RowsHead, TableLayout, TableName};
use binspool_types::server::ServerError;

use super::catalog::TargetCatalog;
use super::collected::KeylessChanges;
use super::ddl::DdlRunner;
use super::session::{SqlSession, refusal};
use super::sql::{ApplyMode, SentStatement, StatementBatch, TargetTable};
use super::store::{CheckpointStore, DATABASE, HAS_SEEN_TABLE};
use crate::replica::{ApplyOptions, MEND_DRIFT};

const PACKET_SIZE: usize = 192 << 10;
const DUPLICATE_KEY: u16 = 1062;

/// What a session that fails tells the next one.
#[derive(Default)]
pub struct RetryHints {
    /// The changes of a statement that has failed. They are retried one by one.
    pub suspects: Option<RangeInclusive<ChangeId>>,
    pub has_refused_events: bool,
    /// A table that could not be looked up, perhaps for a lock of the transaction that was open.
    pub awaited: Option<TableLayout>,
}

pub struct Applier {
    pub options: ApplyOptions,
    pub hints: Rc<RefCell<RetryHints>>,
    pub store: CheckpointStore,
    pub session: SqlSession,
    pub catalog: TargetCatalog,
    /// What the checkpoint's row holds.
    pub stored: Option<Checkpoint>,
    pub has_claimed: bool,
    /// The `ddl` column of the checkpoint's row, kept until the statement at the checkpoint is passed.
    pub ddl: String,
    pub batch: StatementBatch,
    pub literals: LiteralWriter,
    /// The statements whose results have not been read.
    pub in_flight: Vec<SentStatement>,
    pub max_packet: usize,
    /// The table that is being copied, and the scratch table that collects its keys.
    pub seen: Option<(Rc<TargetTable>, Rc<TargetTable>)>,
    /// The open transaction's changes of tables without a key, by the source's names.
    pub keyless: BTreeMap<TableName, KeylessChanges>,
    /// A `txn`, and the tables that its cascades have reached.
    pub cascaded: (u64, BTreeSet<TableName>),
    /// The last `txn` whose snapshot has replaced the rows of a table without a key.
    pub replaced_in: u64,
    /// Tables of binspool's own that can go once the open transaction has committed.
    pub spent: Vec<TableName>,
    /// The table whose copy has ended in the open transaction. Its unique keys are restored after the commit.
    pub swept: Option<TableName>,
    /// The first change of the statement that the target has refused.
    pub refused: Option<ChangeId>,
}

/// Why a statement has not done its job.
enum StatementFailure {
    Refused(ServerError),
    NotFound,
    TooLarge,
}

impl Applier {
    /// Whether the next packet may be sent before the last one's results are read, which keeps the target busy.
    /// That is safe only behind a single `BINLOG` insert: other SQL can run so long that a full socket times
    /// out, or answer so much that both sides block. A packet that runs after a failure is never committed.
    fn can_queue(&self) -> bool {
        matches!(&self.in_flight[..], [_, insert, _] if insert.has_events)
    }

    /// Waits until the target has run all that was added.
    pub fn drain(&mut self) -> Result<(), Error> {
        self.send()?;
        self.confirm()
    }

    pub fn send_if_full(&mut self) -> Result<(), Error> {
        if self.batch.size() >= PACKET_SIZE {
            self.send()
        } else {
            Ok(())
        }
    }

    pub fn ddl_runner<'a>(
        &'a mut self,
        statement: &'a Statement,
        state: &'a ReplayState,
        fills: &'a mut Fills,
    ) -> DdlRunner<'a> {
        DdlRunner {
            session: &mut self.session,
            catalog: &mut self.catalog,
            earlier: &self.ddl,
            store: &self.store,
            statement,
            fills,
            state,
        }
    }

    /// `None` if the table does not fit its rows, and a copy is about to bring it in line.
    fn table(
        &mut self,
        layout: &TableLayout,
        state: &ReplayState,
        fills: &mut Fills,
    ) -> Result<Option<Rc<TargetTable>>, Error> {
        if let Some(table) = self.catalog.known(layout) {
            return Ok(Some(table));
        }
        if let (name, Some(why)) = self.catalog.claim_and_judge(&layout.name)? {
            fills.want(&layout.name, state, why)?;
            return match fills.awaits(&layout.name, state) {
                true => Ok(None),
                false => Err(Error::needs_person(
                    format!("{name} cannot take the rows of {}: {why}", layout.name),
                    "Pass --on-unlogged copy to have it filled",
                )),
            };
        }
        match self.catalog.load(layout) {
            Ok((table, lacks_rows)) => {
                if lacks_rows {
                    fills.want(&layout.name, state, "the target has lacked it")?;
                }
                Ok(Some(table))
            }
            Err(error)
                if error.severity != Severity::Transient
                    && fills.awaits_or_asks(&layout.name, state)? =>
            {
                Ok(None)
            }
            Err(error) => {
                self.hints.borrow_mut().awaited = Some(layout.clone());
                Err(error)
            }
        }
    }

    fn write_rows(
        &mut self,
        entry: &mut Entry<'_>,
        layout: &TableLayout,
        head: &RowsHead<'_>,
        fills: &mut Fills,
    ) -> Result<(), ChangeError> {
        let Some(table) = self.table(layout, entry.state, fills)? else {
            return Ok(());
        };
        let id = (entry.changes.transaction.txn, entry.changes.index());
        if head.op == RowOp::Insert && table.misses_default(head.first_columns) {
            fills.want(
                &layout.name,
                entry.state,
                "an insert has left a column to a default that the target lacks",
            )?;
        }
        // One statement can delete a parent and its children, and the binlog then has the children too.
        let may_be_gone = head.op == RowOp::Delete
            && self.cascaded.0 == id.0
            && self.cascaded.1.contains(&layout.name);
        let may_differ =
            self.options.overwrites || may_be_gone || fills.is_filling(&layout.name, entry.state);
        let mode = if may_differ {
            ApplyMode::Overwrite
        } else {
            ApplyMode::Exact
        };
        if !table.has_key() {
            return self.write_keyless(&mut entry.changes, head, &table, mode);
        }
        self.batch
            .add(&mut entry.changes, &table, mode, &mut self.literals)?;
        if fills
            .copy
            .as_ref()
            .is_some_and(|it| it.mark == HAS_SEEN_TABLE && it.table == layout.name)
        {
            self.note_seen(&mut entry.changes, &table)?;
        }
        Ok(())
    }

    fn send(&mut self) -> Result<(), Error> {
        let packet = self.batch.take();
        let mut statements = packet.statements.into_iter().peekable();
        while let Some(first) = statements.next() {
            let (start, max_packet) = (first.range.start, self.max_packet);
            let fits = |sent: &SentStatement| sent.range.end - start < max_packet;
            if !fits(&first) {
                self.confirm()?;
                return Err(self.blame(&first, StatementFailure::TooLarge));
            }
            let mut sent = vec![first];
            sent.extend(std::iter::from_fn(|| statements.next_if(fits)));
            let sql = &packet.sql[start..sent[sent.len() - 1].range.end];
            if self.can_queue() {
                self.session.connection.send(sql, sent.len())?;
                self.confirm()?;
            } else {
                self.confirm()?;
                self.session.connection.send(sql, sent.len())?;
            }
            self.in_flight = sent;
        }
        self.batch.recycle(packet.sql);
        Ok(())
    }

    fn confirm(&mut self) -> Result<(), Error> {
        for sent in std::mem::take(&mut self.in_flight) {
            let failure = match self.session.connection.receive()? {
                Ok(done)
                    if sent
                        .expected
                        .is_none_or(|count| count == done.completion.count) =>
                {
                    continue;
                }
                Ok(_) => StatementFailure::NotFound,
                Err(error) if error.is_transient() => return Err(refusal(&error)),
                Err(error) => StatementFailure::Refused(error),
            };
            return Err(self.blame(&sent, failure));
        }
        Ok(())
    }

    /// The error for a failed statement. For one of many rows it is transient, and the retry goes row by row.
    fn blame(&mut self, sent: &SentStatement, failure: StatementFailure) -> Error {
        let (table, (txn, index)) = (&sent.table, sent.ids.start());
        self.refused = Some((*txn, *index));
        if sent.has_events {
            self.hints.borrow_mut().has_refused_events = true;
            return Error::transient(
                format!("the target has refused row events for {table}"),
                "Inserts go as SQL from now on, which tells what is at fault",
            );
        }
        let Some(key) = &sent.key else {
            // The earlier suspects stay, or two statements would take turns at failing for good.
            // The rest of the transaction joins them, so that it starts over only once.
            let suspects = &mut self.hints.borrow_mut().suspects;
            let ids = suspects.as_ref().unwrap_or(&sent.ids);
            let first = *ids.start().min(sent.ids.start());
            let (last_txn, _) = *ids.end().max(sent.ids.end());
            *suspects = Some(first..=(last_txn, u64::MAX));
            return Error::transient(
                format!("a statement on {table} has failed"),
                "Its rows go one by one next, to tell which is at fault",
            );
        };
        let row = format!("the row of {table} with {key} (txn {txn}, index {index})");
        let (cause, remedy) = match failure {
            StatementFailure::NotFound => (
                format!("the target has drifted: {row} is missing there, or has other values"),
                MEND_DRIFT,
            ),
            // The next session makes the table, and asks for its rows.
            StatementFailure::Refused(error) if error.is_missing_table() => {
                return Error::transient(
                    format!("{table} is gone from the target"),
                    "It is filled again",
                );
            }
            StatementFailure::Refused(error) if error.code == DUPLICATE_KEY => (
                format!("the target has drifted: {row} meets {error}"),
                MEND_DRIFT,
            ),
            StatementFailure::Refused(error) => (
                format!("the target refused {row} with {error}"),
                "Mend what it names there, or leave the table out with exclude= in the sink",
            ),
            StatementFailure::TooLarge => (
                format!("{row} needs a statement of {} bytes", sent.range.len()),
                "Raise max_allowed_packet on the target",
            ),
        };
        Error::needs_person(cause, remedy)
    }
}

impl SinkSession for Applier {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: false,
            isolates_statements: true,
            linger: Duration::ZERO,
        }
    }

    fn prepare(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<bool, ChangeError> {
        if let Content::Statement(statement) = entry.changes.content
            && statement.db != DATABASE
            && statement.kind != StatementKind::RowRepair
        {
            self.ddl_runner(statement, entry.state, fills).prepare()?;
        }
        Ok(false)
    }

    fn write(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<(), ChangeError> {
        let (table, head) = match &entry.changes.content {
            // The source may be the target of another binspool.
            Content::Statement(statement) if statement.db == DATABASE => return Ok(()),
            Content::Rows(rows) if rows.table.layout.name.db == DATABASE => return Ok(()),
            Content::Statement(statement) if statement.kind == StatementKind::RowRepair => {
                return Ok(self.remove_extra_rows(statement, entry.state, fills)?);
            }
            Content::Statement(statement) if statement.kind.begins_copy() => {
                self.begin_copy(statement, entry.state, fills)?;
                return Ok(self
                    .ddl_runner(statement, entry.state, fills)
                    .note_definitions()?);
            }
            Content::Statement(statement) if statement.kind.ends_copy() => {
                return Ok(self.end_copy(statement, fills)?);
            }
            Content::Statement(statement) => {
                let ran = self.ddl_runner(statement, entry.state, fills).run();
                self.ddl.clear();
                return Ok(ran?);
            }
            Content::Rows(rows) => (rows.table, rows.head),
        };
        if !table.layout.is_hidden() {
            self.write_rows(entry, &table.layout, head, fills)?;
        }
        if let Some(cascades) = table
            .layout
            .cascades
            .as_ref()
            .filter(|it| it.may_be_set_off(head.op))
        {
            self.cascade(entry, cascades, fills)?;
        }
        Ok(self.send_if_full()?)
    }

    fn missing_tables(&mut self, whole: &BTreeSet<TableName>) -> Result<Vec<TableName>, Error> {
        let missing = self.catalog.missing(whole)?;
        missing.iter().for_each(|table| self.catalog.forget(table));
        Ok(missing)
    }

    fn held_tables(&mut self) -> Result<Vec<TableName>, Error> {
        Ok(self
            .catalog
            .owners
            .held(&mut self.catalog.session)?
            .into_iter()
            .map(|it| it.source)
            .collect())
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.finish_keyless()?;
        self.drain()
    }

    fn first_suspect(&self) -> Option<ChangeId> {
        self.refused
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        self.flush()?;
        // The note is about the statement at the checkpoint, which may be left out by now.
        let earlier = self.stored.replace(checkpoint.clone());
        let is_claim = !std::mem::replace(&mut self.has_claimed, true);
        if earlier.is_some_and(|it| {
            checkpoint.is_past_statement_at(&it) || is_claim && it.is_given_up_for(checkpoint)
        }) {
            self.ddl.clear();
        }
        self.store
            .commit(&mut self.session, checkpoint, &self.ddl)?;
        if is_claim {
            self.retire(checkpoint)?;
        }
        for name in std::mem::take(&mut self.spent) {
            self.session
                .execute(&format!("DROP TABLE IF EXISTS {}", quote_table(&name)))?;
        }
        self.swept
            .take()
            .map_or(Ok(()), |name| self.restore_unique_keys(&name))
    }
}
