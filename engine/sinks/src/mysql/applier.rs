//! Applies changes in transactions that end with the checkpoint. While the target runs one packet of
//! statements, the next is made.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, SinkSession};
use binspool_log::read::Entry;
use binspool_mysql::literal::LiteralWriter;
use binspool_types::change::Content;
use binspool_types::error::{ChangeError, Error};
use binspool_types::filter::Filter;
use binspool_types::row::TableLayout;
use binspool_types::server::ServerError;

use super::catalog::TargetCatalog;
use super::ddl_runner::DdlRunner;
use super::session::{SqlSession, is_transient, refusal};
use super::sql::{ApplyMode, ChangeId, Renames, SentStatement, StatementBatch};
use super::store::{CheckpointStore, DATABASE};

const PACKET_SIZE: usize = 192 << 10;
const DUPLICATE_KEY: u16 = 1062;
const MEND_DRIFT: &str = "Mend that row there. Or add on-drift=overwrite to the sink, and have the table copied with `binspool resnapshot`";

#[derive(Clone, Default)]
pub struct ApplyOptions {
    /// `--name`.
    pub source_name: String,
    pub renames: Renames,
    /// `on-drift=overwrite`.
    pub overwrites: bool,
    /// The tables that `--snapshot` copies.
    pub snapshot: Option<Filter>,
}

/// What a session that fails tells the next one.
#[derive(Default)]
pub struct RetryHints {
    /// The changes of a statement that has failed.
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
    /// The row's note on the statement at the checkpoint, until that statement is passed.
    pub ddl: String,
    pub batch: StatementBatch,
    pub literals: LiteralWriter,
    /// The statements whose results have not been read.
    pub in_flight: Vec<SentStatement>,
    pub max_packet: usize,
}

/// Why a statement has not done its job.
enum StatementFailure {
    Refused(ServerError),
    NotFound,
    TooLarge,
}

impl Applier {
    /// Whether the next packet may wait in the socket, which spares the target a pause. If it runs
    /// after a failure, it is never committed. Other SQL than one insert of events can run so long
    /// that a full socket is taken for dead, or answer so much that both sides block.
    fn can_queue(&self) -> bool {
        matches!(&self.in_flight[..], [_, insert, _] if insert.has_events)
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
                Err(error) if is_transient(&error) => return Err(refusal(&error)),
                Err(error) => StatementFailure::Refused(error),
            };
            return Err(self.blame(&sent, failure));
        }
        Ok(())
    }

    /// A statement of many rows is first tried again row by row.
    fn blame(&mut self, sent: &SentStatement, failure: StatementFailure) -> Error {
        let (table, (txn, index)) = (&sent.table.name, sent.ids.start());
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

    fn write(&mut self, entry: &mut Entry<'_>) -> Result<(), ChangeError> {
        let renames = &self.options.renames;
        let layout = match &entry.changes.content {
            // The source may be the target of another binspool.
            Content::Statement(statement) if statement.db == DATABASE => return Ok(()),
            Content::Rows(rows) if rows.table.layout.name.db == DATABASE => return Ok(()),
            Content::Statement(statement) => {
                let runner = DdlRunner {
                    session: &mut self.session,
                    catalog: &mut self.catalog,
                    earlier: std::mem::take(&mut self.ddl),
                    store: &self.store,
                    renames,
                    statement,
                };
                return Ok(runner.run()?);
            }
            Content::Rows(rows) => &rows.table.layout,
        };
        let table = match self.catalog.known(layout) {
            Some(table) => table,
            None => self
                .catalog
                .load(layout, renames.table(&layout.name))
                .inspect_err(|_| self.hints.borrow_mut().awaited = Some(layout.clone()))?,
        };
        let may_differ = self.options.overwrites
            || entry
                .state
                .may_lack_rows(&layout.name, self.options.snapshot.as_ref());
        let mode = if may_differ {
            ApplyMode::Overwrite
        } else {
            ApplyMode::Exact
        };
        self.batch
            .add(&mut entry.changes, &table, mode, &mut self.literals)?;
        if self.batch.size() >= PACKET_SIZE {
            self.send()?;
        }
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        self.send()?;
        self.confirm()?;
        // The note is about the statement at the checkpoint, which may be left out by now.
        let earlier = self.stored.replace(checkpoint.clone());
        if earlier.is_some_and(|earlier| checkpoint.is_past(&earlier)) {
            self.ddl.clear();
        }
        self.store.commit(&mut self.session, checkpoint, &self.ddl)
    }
}
