//! Takes a MySQL target over, and prepares the sessions that apply changes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use binspool_delivery::{Checkpoint, Sink, Takeover};
use binspool_mysql::literal::LiteralWriter;
use binspool_mysql::sql::quote_account;
use binspool_types::error::Error;
use binspool_types::server::Flavor;

use super::applier::{Applier, RetryHints};
use super::catalog::TargetCatalog;
use super::session::SqlSession;
use super::sql::{StatementBatch, event_setup};
use super::store::{CheckpointStore, DATABASE};
use super::transport::SqlTransport;
use crate::replica::ApplyOptions;

pub struct MySqlSink {
    transport: Box<dyn SqlTransport>,
    options: ApplyOptions,
    store: CheckpointStore,
    hints: Rc<RefCell<RetryHints>>,
    /// Left from reading the checkpoint, so that the takeover needs no new one.
    idle: Option<SqlSession>,
}

impl MySqlSink {
    pub fn new(transport: Box<dyn SqlTransport>, options: ApplyOptions) -> Self {
        Self {
            transport,
            store: CheckpointStore::new(&options.source_name),
            options,
            hints: Rc::default(),
            idle: None,
        }
    }

    fn open(&self) -> Result<SqlSession, Error> {
        SqlSession::open(&*self.transport)
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let mut session = self.open()?;
        if session.value("SELECT @@read_only")?.as_deref() == Some("1") {
            return Err(Error::usage(
                "the target is read-only",
                "Run there: SET GLOBAL read_only = OFF",
            ));
        }
        // The server checks the privilege before it looks for the table.
        let sql = format!("DELETE FROM `{DATABASE}`.checkpoints WHERE FALSE");
        match session.attempt(&sql)? {
            Err(error) if error.is_denial() => Err(Error::usage(
                format!("the account cannot keep a checkpoint: {error}"),
                format!(
                    "Run there, and likewise for each database that it writes to: GRANT ALL ON `{DATABASE}`.* TO {}",
                    quote_account(&session.value("SELECT CURRENT_USER()")?.unwrap_or_default())
                ),
            )),
            _ => self.store.read(&mut session).map(drop),
        }
    }
}

impl Sink for MySqlSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.idle = None;
        let mut session = self.open()?;
        let stored = self.store.read(&mut session)?;
        self.idle = Some(session);
        Ok(stored.map(|it| it.checkpoint))
    }

    fn take_over(&mut self) -> Result<Takeover, Error> {
        let mut session = self.idle.take().map_or_else(|| self.open(), Ok)?;
        let stored = self.store.take_over(&mut session)?;
        let max_packet = session
            .value("SELECT @@max_allowed_packet")?
            .and_then(|it| it.parse().ok());
        session.allow_several_statements(true)?;
        let mut hints = self.hints.borrow_mut();
        let sends_events = !hints.has_refused_events && prepare_for_events(&mut session)?;
        session.relax()?;
        // A statement that names its tables by aliases needs a default database.
        session.execute(&format!(
            "USE `{DATABASE}`; {}, autocommit = 0",
            StatementBatch::SETUP
        ))?;
        // A replaced writer could otherwise still create a table as it once was.
        let mut beside = self.open()?;
        self.store.displace(&mut beside, " catalog")?;
        let mut catalog = TargetCatalog::new(
            beside,
            self.options.renames.clone(),
            &self.options.source_name,
        )?;
        if let Some(layout) = hints.awaited.take() {
            catalog.provide(&layout)?;
        }
        let (checkpoint, ddl) = stored.map(|it| (it.checkpoint, it.ddl)).unzip();
        let mut literals = LiteralWriter::default();
        literals.lacks_gb18030 = session.version.flavor == Flavor::MariaDb;
        let applier = Applier {
            options: self.options.clone(),
            hints: Rc::clone(&self.hints),
            store: self.store.clone(),
            session,
            catalog,
            stored: checkpoint.clone(),
            has_claimed: false,
            ddl: ddl.unwrap_or_default(),
            batch: StatementBatch::new(hints.suspects.clone(), sends_events),
            literals,
            in_flight: Vec::new(),
            seen: None,
            keyless: BTreeMap::new(),
            cascaded: (0, BTreeSet::new()),
            replaced_in: 0,
            spent: Vec::new(),
            swept: None,
            refused: None,
            max_packet: max_packet.unwrap_or(1_usize << 20).saturating_sub(16),
        };
        Ok(Takeover {
            session: Box::new(applier),
            checkpoint,
        })
    }
}

/// Says whether the session can take row events, and would report every failure of theirs.
fn prepare_for_events(session: &mut SqlSession) -> Result<bool, Error> {
    const LENIENCIES: &str = "SHOW VARIABLES WHERE Value NOT IN ('OFF', 'STRICT') AND
        Variable_name IN ('slave_skip_errors', 'replica_skip_errors', 'rbr_exec_mode')";
    Ok(session.version.flavor == Flavor::MySql
        && session.execute(LENIENCIES)?.rows.is_empty()
        && session.attempt(&event_setup(session.version))?.is_ok())
}
