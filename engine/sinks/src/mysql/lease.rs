//! The lease's row. It has a table and a session of its own, since the writer's transaction may be open for hours.

use binspool_delivery::{Checkpoint, LeaseStore, Renewal};
use binspool_mysql::literal::quote_text;
use binspool_types::error::Error;

use super::session::{SqlSession, refusal};
use super::store::CheckpointStore;
use super::transport::SqlTransport;

const TABLE: &str = "`_binspool`.`leases`";

pub struct MySqlLease {
    transport: Box<dyn SqlTransport>,
    checkpoints: CheckpointStore,
    /// `--name`, as a literal.
    name: String,
    session: Option<SqlSession>,
}

impl MySqlLease {
    pub fn new(transport: Box<dyn SqlTransport>, name: &str) -> Self {
        Self {
            transport,
            checkpoints: CheckpointStore::new(name),
            name: quote_text(name),
            session: None,
        }
    }

    /// A session that has failed is not used again.
    fn in_session<T>(
        &mut self,
        work: impl FnOnce(&Self, &mut SqlSession) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut session = self
            .session
            .take()
            .map_or_else(|| SqlSession::open(&*self.transport), Ok)?;
        work(self, &mut session).inspect(|_| self.session = Some(session))
    }
}

impl LeaseStore for MySqlLease {
    fn checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.in_session(|lease, session| {
            Ok(lease.checkpoints.read(session)?.map(|it| it.checkpoint))
        })
    }

    fn renewal(&mut self) -> Result<Option<Renewal>, Error> {
        self.in_session(|lease, session| {
            match session.attempt(&format!(
                "SELECT renewal FROM {TABLE} WHERE name = {}",
                lease.name
            ))? {
                Ok(done) => Ok(done
                    .rows
                    .iter()
                    .flatten()
                    .flatten()
                    .find_map(|json| Renewal::decode(json))),
                Err(error) if error.is_missing_table() => Ok(None),
                Err(error) => Err(refusal(&error)),
            }
        })
    }

    fn renew(&mut self, renewal: &Renewal) -> Result<(), Error> {
        self.in_session(|lease, session| {
            let sql = format!("REPLACE INTO {TABLE} VALUES ({}, {})", lease.name, quote_text(&renewal.encode()));
            if session.try_execute(&sql)?.is_some() {
                session.execute(&format!("CREATE TABLE IF NOT EXISTS {TABLE} (name VARBINARY(255) PRIMARY KEY, renewal VARBINARY(255) NOT NULL) ENGINE=InnoDB"))?;
                session.execute(&sql)?;
            }
            Ok(())
        })
    }
}
