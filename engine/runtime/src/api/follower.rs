//! Follows a log transaction by transaction.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use binspool_io::cursor_file::{self, CursorFile};
use binspool_log::read::ReadStep;
use binspool_log::storage::CursorOwner;
use binspool_types::error;

use super::change::{self, Change, Transaction};
use super::error::Error;
use super::tail::LogTail;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Reads a data directory's transactions in order, also while `binspool run` writes it. Its memory
/// does not depend on the size of a transaction, a row or a cell.
pub struct Follower {
    tail: LogTail,
    cursor: Option<CursorFile>,
    /// The transaction that `next_transaction` returned last.
    current: Option<Transaction>,
    /// Whether `for_each_change` has yet to go through all of `current`.
    is_unread: bool,
}

impl Follower {
    /// Starts at the transaction numbered `from_txn`, or the next after it. Zero is the oldest that is
    /// retained. It holds no history back, so retention may overtake it, which is then an error.
    ///
    /// # Errors
    ///
    /// If `dir` holds no log.
    pub fn open(dir: impl AsRef<Path>, from_txn: u64) -> Result<Self, Error> {
        Ok(Self {
            tail: LogTail::open(dir.as_ref(), from_txn)?,
            cursor: None,
            current: None,
            is_unread: false,
        })
    }

    /// Starts after the last transaction that was [acknowledged](Self::ack) under `name`. Retention keeps
    /// all that follows. The names are those of `binspool read --consumer` and `binspool consumers`.
    ///
    /// # Errors
    ///
    /// If `dir` holds no log, or another reader has that name.
    pub fn consumer(dir: impl AsRef<Path>, name: &str) -> Result<Self, Error> {
        let mut follower = Self::open(&dir, 0)?;
        let owner = CursorOwner::Consumer(checked_name(name)?);
        let file =
            CursorFile::open(dir.as_ref(), follower.tail.mark()?.log_id, owner).map_err(Error)?;
        follower.tail.start_at(file.cursor().next_txn);
        follower.cursor = Some(file);
        Ok(follower)
    }

    /// Moves to the next transaction, and waits up to `timeout` for one to be committed. Changes of
    /// the one before that were not read are passed over.
    ///
    /// # Errors
    ///
    /// If the log is damaged, or retention has deleted that transaction.
    pub fn next_transaction(&mut self, timeout: Duration) -> Result<Option<Transaction>, Error> {
        while self.is_unread && self.tail.transaction().is_some() {
            self.tail.step(&mut |_| Ok(()))?;
        }
        let unread = self.current.as_ref().filter(|_| self.is_unread);
        if let Some(txn) = unread
            .map(Transaction::txn)
            .filter(|&txn| self.tail.next_txn() <= txn)
        {
            self.tail.start_at(txn + 1);
        }
        self.is_unread = false;
        let began = Instant::now();
        while !self.find_transaction()? {
            match timeout.checked_sub(began.elapsed()) {
                Some(left) if !left.is_zero() => thread::sleep(left.min(POLL_INTERVAL)),
                _ => return Ok(None),
            }
        }
        (self.current, self.is_unread) = (self.tail.transaction().cloned().map(Transaction), true);
        Ok(self.current.clone())
    }

    /// Hands over each change of the transaction that [`next_transaction`](Self::next_transaction)
    /// returned. After an error, a new call starts again with its first change.
    ///
    /// # Errors
    ///
    /// If `visitor` fails, the log is damaged, or the changes were already read. If a repair has cut the
    /// transaction, go on with `next_transaction`, which returns it once it is captured again.
    pub fn for_each_change<E: From<Error>>(
        &mut self,
        mut visitor: impl FnMut(Change<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(Transaction(current)) = self.current.clone().filter(|_| self.is_unread) else {
            return Err(Error(error::Error::usage(
                "there is no transaction whose changes are still to be read",
                "Call `next_transaction` first",
            ))
            .into());
        };
        while self.tail.next_txn() <= current.txn {
            // A repair or retention may make the reader start over, before the first change.
            let is_same = |found: &binspool_types::change::Transaction| {
                (found.txn, &found.gtid) == (current.txn, &current.gtid)
            };
            if self.tail.transaction().is_none()
                && !(self.find_transaction()? && self.tail.transaction().is_some_and(is_same))
            {
                // What takes its number may be another transaction, so it cannot be acknowledged.
                (self.current, self.is_unread) = (None, false);
                self.tail.start_at(current.txn);
                return Err(Error::transient(format!(
                    "a repair has cut the log before txn {} was read",
                    current.txn
                ))
                .into());
            }
            let mut result: Result<(), E> = Ok(());
            self.tail.step(&mut |entry| {
                // A record of a snapshot may come as several runs, and a later one must not hide an error.
                if result.is_ok() {
                    result = change::visit(&mut entry.changes, &mut visitor)?;
                }
                Ok(())
            })?;
            result.inspect_err(|_| self.tail.start_at(current.txn))?;
        }
        self.is_unread = false;
        Ok(())
    }

    /// Durably notes that the consumer has dealt with `transaction` and all before it. Each call
    /// syncs the disk, so a busy consumer acknowledges once for many transactions.
    ///
    /// # Errors
    ///
    /// If this is no [`consumer`](Self::consumer), if it has not reached that transaction, or if the
    /// cursor cannot be written.
    pub fn ack(&mut self, transaction: &Transaction) -> Result<(), Error> {
        let is_reached = self
            .current
            .as_ref()
            .is_some_and(|it| it.txn() >= transaction.txn());
        let Some(cursor) = self.cursor.as_mut().filter(|_| is_reached) else {
            return Err(Error(error::Error::usage(
                format!(
                    "txn {} was not read under a consumer's name",
                    transaction.txn()
                ),
                "Acknowledge only what this `Follower::consumer` has returned",
            )));
        };
        cursor
            .advance(transaction.txn() + 1)
            .map_err(|failure| self.tail.explain(failure.into()))
    }

    /// Steps up to the first change of a transaction. False if the log ends first.
    fn find_transaction(&mut self) -> Result<bool, Error> {
        self.tail.directory.refresh(Instant::now());
        while self.tail.transaction().is_none() {
            if self.tail.step(&mut |_| Ok(()))? == ReadStep::CaughtUp {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub(super) fn checked_name(name: &str) -> Result<String, Error> {
    cursor_file::parse_name(name).map_err(|why| {
        Error(error::Error::usage(
            format!("the name {name:?} is invalid: {why}"),
            "Choose another",
        ))
    })
}
