//! Keeps an Iceberg table for each table. All changes between two commits take effect together or not at all.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{
    Checkpoint, CommitPolicy, Fills, LeaseStore, Renewal, Sink, SinkSession, Takeover,
};
use binspool_log::read::Entry;
use binspool_types::change::{Content, StatementKind};
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::TableName;

use super::changes::Applier;
use super::control::Control;
use super::settings::IcebergSettings;
use super::statements::StatementRunner;
use super::tables::Tables;
use super::transport::IcebergTransport;
use super::workspace::{Warehouse, Workspace};

/// More changed tables than this are committed early, since each takes memory until then.
const MOST_OPEN_TABLES: usize = 2000;

pub struct IcebergSink {
    transport: Rc<dyn IcebergTransport>,
    settings: IcebergSettings,
    warehouse: Option<Rc<Warehouse>>,
}

struct IcebergSession {
    control: Control,
    tables: Tables,
    applier: Applier,
    has_claimed: bool,
    /// Readers should not wait for the interval once a table is whole.
    has_ended_copy: bool,
    is_commit_wanted: bool,
}

impl IcebergSink {
    pub fn new(transport: Rc<dyn IcebergTransport>, settings: IcebergSettings) -> Self {
        Self {
            transport,
            settings,
            warehouse: None,
        }
    }

    fn warehouse(&mut self) -> Result<Rc<Warehouse>, Error> {
        let warehouse = self
            .warehouse
            .take()
            .map_or_else(|| self.settings.connect(&self.transport), Ok)?;
        Ok(Rc::clone(self.warehouse.insert(warehouse)))
    }

    fn control(&mut self) -> Result<Option<Control>, Error> {
        Control::find(&self.warehouse()?, &self.settings.name)
    }
}

impl Sink for IcebergSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.control()?.map_or(Ok(None), |it| it.checkpoint())
    }

    /// Fences no one yet: the session's first commit is conditional, and that decides who writes.
    fn take_over(&mut self) -> Result<Takeover, Error> {
        let warehouse = self.warehouse()?;
        let control = Control::recover(&warehouse, &self.settings)?;
        let tables = Tables::new(
            Workspace::new(warehouse, control.next_number()?)?,
            self.settings.clone(),
            &control,
        )?;
        Ok(Takeover {
            checkpoint: control.checkpoint()?,
            session: Box::new(IcebergSession {
                control,
                tables,
                applier: Applier::default(),
                has_claimed: false,
                has_ended_copy: false,
                is_commit_wanted: false,
            }),
        })
    }
}

/// The lease is a file beside the checkpoint, so that renewing it makes no commit.
impl LeaseStore for IcebergSink {
    fn checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.read_checkpoint()
    }

    fn renewal(&mut self) -> Result<Option<Renewal>, Error> {
        let bytes = self
            .control()?
            .map_or(Ok(None), |it| self.transport.read(&it.lease_location()))?;
        Ok(bytes.and_then(|it| Renewal::decode(str::from_utf8(&it).ok()?)))
    }

    fn renew(&mut self, renewal: &Renewal) -> Result<(), Error> {
        self.control()?.map_or(Ok(()), |it| {
            self.transport
                .write(&it.lease_location(), renewal.encode().as_bytes())
        })
    }
}

impl IcebergSession {
    fn store(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.applier.forget_tables();
        let has_used_index = !self.tables.open.is_empty();
        let journal = self.tables.finish(checkpoint)?;
        self.control.decide(&journal)?;
        if has_used_index {
            self.tables.work.index.commit()?;
        }
        self.tables.work.commit += 1;
        match self.control.carry_out(&self.tables.settings, journal)? {
            true => Ok(()),
            false => Err(Error::transient(
                "another engine has changed a table in the middle of a commit",
                "That table is filled again",
            )),
        }
    }

    /// Removes the rows that a changed rule sends elsewhere. The checkpoint asks for their copy by then.
    fn retire(&mut self, claim: &Checkpoint) -> Result<(), Error> {
        let (tables, filter) = (&mut self.tables, claim.filter()?);
        let moved = tables
            .held
            .values()
            .filter(|it| filter.captures(&it.source) && it.place != tables.place(&it.source));
        let moved = Vec::from_iter(moved.map(|it| it.source.clone()));
        moved.iter().try_for_each(|it| tables.release(it))?;
        if moved.is_empty() {
            Ok(())
        } else {
            self.store(claim)
        }
    }
}

impl SinkSession for IcebergSession {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: false,
            isolates_statements: false,
            linger: self.tables.settings.commit_interval,
        }
    }

    fn write(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<(), ChangeError> {
        let (tables, state) = (&mut self.tables, entry.state);
        match &mut entry.changes.content {
            Content::Rows(rows) => {
                self.applier
                    .apply(tables, rows, entry.changes.transaction.txn, state, fills)
            }
            Content::Statement(statement) => {
                self.applier.forget_tables();
                self.has_ended_copy |=
                    statement.kind.ends_copy() || statement.kind == StatementKind::RowRepair;
                Ok(StatementRunner {
                    tables,
                    statement,
                    state,
                    fills,
                }
                .run()?)
            }
        }
    }

    fn missing_tables(&mut self, whole: &BTreeSet<TableName>) -> Result<Vec<TableName>, Error> {
        self.tables.missing(whole)
    }

    fn held_tables(&mut self) -> Result<Vec<TableName>, Error> {
        Ok(self.tables.held.keys().cloned().collect())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        (self.has_ended_copy, self.is_commit_wanted) = (false, false);
        self.store(checkpoint)?;
        if !std::mem::replace(&mut self.has_claimed, true) {
            self.control.tidy()?;
            self.retire(checkpoint)?;
        }
        Ok(())
    }

    fn caught_up(&mut self) -> Result<(), Error> {
        self.is_commit_wanted = self.has_ended_copy;
        Ok(())
    }

    fn wants_commit(&self, _: Duration) -> bool {
        self.is_commit_wanted || self.tables.open.len() > MOST_OPEN_TABLES
    }
}
