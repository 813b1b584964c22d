//! Takes a PostgreSQL target over, and keeps its lease.

use binspool_delivery::{Checkpoint, LeaseStore, Renewal, Sink, Takeover};
use binspool_types::error::Error;

use super::owners::Target;
use super::session::Session;
use super::transport::{Database, Progress, Transport};
use crate::replica::ApplyOptions;

pub struct PostgresSink {
    transport: Box<dyn Transport>,
    options: ApplyOptions,
    /// Left from reading the checkpoint, so that the takeover needs no new one.
    idle: Option<Box<dyn Database>>,
}

/// The lease has a session of its own, since the writer's transaction may be open for hours.
pub struct PostgresLease {
    transport: Box<dyn Transport>,
    source_name: String,
    idle: Option<Box<dyn Database>>,
}

fn decode(progress: Option<&Progress>) -> Result<Option<Checkpoint>, Error> {
    progress
        .map(|it| Checkpoint::decode(it.checkpoint.as_bytes()))
        .transpose()
}

impl PostgresSink {
    pub fn new(transport: Box<dyn Transport>, options: ApplyOptions) -> Self {
        Self {
            transport,
            options,
            idle: None,
        }
    }
}

impl Sink for PostgresSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.idle = None;
        let mut db = self.transport.connect(&self.options.source_name)?;
        let progress = db.progress()?;
        self.idle = Some(db);
        decode(progress.as_ref())
    }

    fn take_over(&mut self) -> Result<Takeover, Error> {
        let mut db = match self.idle.take() {
            Some(db) => db,
            None => self.transport.connect(&self.options.source_name)?,
        };
        db.take_over()?;
        let progress = db.progress()?;
        let target = Target {
            db,
            options: self.options.clone(),
        };
        Ok(Takeover {
            checkpoint: decode(progress.as_ref())?,
            session: Box::new(Session::new(
                target,
                progress.map_or(0, |it| it.changed_values),
            )),
        })
    }
}

impl PostgresLease {
    pub fn new(transport: Box<dyn Transport>, source_name: &str) -> Self {
        Self {
            transport,
            source_name: source_name.to_owned(),
            idle: None,
        }
    }

    /// A session that has failed is not used again.
    fn call<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Database) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut db = match self.idle.take() {
            Some(db) => db,
            None => self.transport.connect(&self.source_name)?,
        };
        work(&mut *db).inspect(|_| self.idle = Some(db))
    }
}

impl LeaseStore for PostgresLease {
    fn checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        decode(self.call(|db| db.progress())?.as_ref())
    }

    fn renewal(&mut self) -> Result<Option<Renewal>, Error> {
        Ok(self
            .call(|db| db.renewal())?
            .and_then(|json| Renewal::decode(&json)))
    }

    fn renew(&mut self, renewal: &Renewal) -> Result<(), Error> {
        self.call(|db| db.renew(&renewal.encode()))
    }
}
