//! The checkpoint's row on the target, and the lock that only its writer holds.

use binspool_delivery::Checkpoint;
use binspool_mysql::literal::quote_text;
use binspool_types::error::Error;
use binspool_types::filter::SINKS_SCHEMA;
use binspool_types::row::TableName;

use super::session::{SqlSession, refusal};

pub const DATABASE: &str = SINKS_SCHEMA;
const TABLE: &str = "`_binspool`.`checkpoints`";

#[derive(Clone)]
pub struct CheckpointStore {
    /// `--name`, as a literal.
    name: String,
    /// A hash of `--name`, for the names of locks and tables.
    pub tag: String,
}

pub struct CheckpointRow {
    pub checkpoint: Checkpoint,
    /// The digest of the definitions before the statement at the checkpoint was tried, `skip`, or empty.
    pub ddl: String,
}

impl CheckpointStore {
    pub fn new(name: &str) -> Self {
        Self {
            name: quote_text(name),
            tag: format!("{:08x}", crc32fast::hash(name.as_bytes())),
        }
    }

    pub fn read(&self, session: &mut SqlSession) -> Result<Option<CheckpointRow>, Error> {
        let sql = format!(
            "SELECT checkpoint, ddl FROM {TABLE} WHERE name = {}",
            self.name
        );
        let mut rows = match session.attempt(&sql)? {
            Ok(done) => done.rows,
            Err(error) if error.is_missing_table() => return Ok(None),
            Err(error) => return Err(refusal(&error)),
        };
        let Some(Ok([Some(json), Some(ddl)])) = rows.pop().map(<[_; 2]>::try_from) else {
            return Ok(None);
        };
        let checkpoint = Checkpoint::decode(json.as_bytes())?;
        Ok(Some(CheckpointRow { checkpoint, ddl }))
    }

    /// Ends the session that had this role for the last writer, and waits until its work is committed or undone.
    pub fn displace(&self, session: &mut SqlSession, role: &str) -> Result<(), Error> {
        let lock = format!("'binspool {}{role}'", self.tag);
        let holder = session.value(&format!("SELECT IS_USED_LOCK({lock})"))?;
        if let Some(id) = holder.as_deref().and_then(|id| id.parse::<u64>().ok()) {
            // The session may have ended by itself, or be another account's. Either way the lock decides.
            let _ = session.attempt(&format!("KILL {id}"))?;
        }
        match session
            .value(&format!("SELECT GET_LOCK({lock}, 10)"))?
            .as_deref()
        {
            Some("1") => Ok(()),
            _ => Err(Error::transient(
                format!(
                    "the session {} of an earlier writer has not ended",
                    holder.unwrap_or_default()
                ),
                "Wait for its rollback, or KILL it if it is another account's",
            )),
        }
    }

    pub fn take_over(&self, session: &mut SqlSession) -> Result<Option<CheckpointRow>, Error> {
        self.displace(session, "")?;
        if self.read(session)?.is_none() {
            session.execute(&format!("CREATE DATABASE IF NOT EXISTS `{DATABASE}`"))?;
            session.execute(&format!(
                "CREATE TABLE IF NOT EXISTS {TABLE} (name VARBINARY(255) PRIMARY KEY, \
                 checkpoint LONGBLOB NOT NULL, ddl VARBINARY(32) NOT NULL DEFAULT '') ENGINE=InnoDB"
            ))?;
        }
        // A commit that is still under way holds the row.
        session.execute(&format!(
            "SELECT 1 FROM {TABLE} WHERE name = {} FOR UPDATE",
            self.name
        ))?;
        self.read(session)
    }

    /// Writes the checkpoint and commits the open transaction.
    pub fn commit(
        &self,
        session: &mut SqlSession,
        checkpoint: &Checkpoint,
        ddl: &str,
    ) -> Result<(), Error> {
        let (json, ddl) = (quote_text(&checkpoint.encode()), quote_text(ddl));
        let sql = format!(
            "REPLACE INTO {TABLE} VALUES ({}, {json}, {ddl}); COMMIT",
            self.name
        );
        session.execute(&sql).map(drop)
    }

    /// A name for a table of binspool's own, which no other source uses.
    pub fn scratch_name(&self, word: &str) -> TableName {
        TableName::new(DATABASE, &format!("{word}_{}", self.tag))
    }

    pub fn setting_ddl(&self, ddl: &str) -> String {
        format!(
            "UPDATE {TABLE} SET ddl = '{ddl}' WHERE name = {}",
            self.name
        )
    }
}

/// The mark of a copy that began on a table with rows.
pub const HAS_SEEN_TABLE: u64 = 1;
