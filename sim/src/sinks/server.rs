//! A model of a target with transactions and fencing, as Kafka and MySQL are.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Sink, SinkSession, Takeover};
use binspool_formats::{Destination, Encoder, EncoderOptions, encoder};
use binspool_log::read::Entry;
use binspool_types::change::Content;
use binspool_types::error::{ChangeError, Error};
use binspool_types::print::Output;

use crate::rng::Rng;
use crate::story::tell;

/// A promise that a target may be made to break, to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A writer that was replaced can still commit.
    NoFencing,
    /// A commit whose acknowledgement is lost keeps its lines, but not its checkpoint.
    LooseCheckpoint,
}

pub struct Server {
    pub policy: CommitPolicy,
    pub flaw: Option<Flaw>,
    pub rng: Rng,
    /// One in so many calls fails.
    pub odds: u64,
    pub lines: Vec<u8>,
    pub checkpoint: Option<String>,
    /// Rises with each takeover.
    pub generation: u64,
    /// Commits that are still on their way, though their writers have given up.
    pub late: Vec<Transaction>,
    /// Whether a commit has ended between two rows of a source transaction.
    pub has_split: bool,
}

#[derive(Default)]
pub struct Transaction {
    generation: u64,
    lines: Vec<u8>,
    checkpoint: String,
    /// Whether its last changes were rows that more of their transaction follows.
    is_inside: bool,
}

impl Server {
    /// Lets the oldest late commit arrive.
    pub fn deliver_late(&mut self) {
        if !self.late.is_empty() {
            let transaction = self.late.remove(0);
            tell!("target: a late commit arrives");
            let _ = self.apply(transaction);
        }
    }

    fn apply(&mut self, transaction: Transaction) -> Result<(), Error> {
        if transaction.generation != self.generation && self.flaw != Some(Flaw::NoFencing) {
            return Err(failure("this writer is fenced"));
        }
        tell!("target: commits {}", transaction.checkpoint);
        self.has_split |= transaction.is_inside;
        self.lines.extend(transaction.lines);
        self.checkpoint = Some(transaction.checkpoint);
        Ok(())
    }

    fn answer(&mut self) -> Result<(), Error> {
        match self.rng.one_in(self.odds) {
            true => Err(failure("the connection falls")),
            false => Ok(()),
        }
    }

    fn stored(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.answer()?;
        let json = self.checkpoint.as_ref().map(String::as_bytes);
        json.map(Checkpoint::decode).transpose()
    }
}

fn failure(what: &str) -> Error {
    Error::transient(what, "Wait")
}

pub struct ServerSink {
    pub server: Rc<RefCell<Server>>,
    pub format: EncoderOptions,
}

struct Session {
    server: Rc<RefCell<Server>>,
    encoder: Box<dyn Encoder>,
    open: Transaction,
}

impl Sink for ServerSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.server.borrow_mut().stored()
    }

    fn take_over(&mut self) -> Result<Takeover, Error> {
        let server = &mut *self.server.borrow_mut();
        // So that the checkpoint can move between the two readings.
        if server.rng.one_in(2) {
            server.deliver_late();
        }
        server.generation += 1;
        let session = Session {
            server: Rc::clone(&self.server),
            encoder: encoder(&self.format),
            open: Transaction {
                generation: server.generation,
                ..Transaction::default()
            },
        };
        Ok(Takeover {
            session: Box::new(session),
            checkpoint: server.stored()?,
        })
    }
}

impl Session {
    fn send(
        &mut self,
        encode: impl FnOnce(&mut dyn Encoder, Destination) -> Result<(), ChangeError>,
    ) -> Result<(), ChangeError> {
        let out = &mut Output::growing();
        encode(&mut *self.encoder, Destination::Lines(out))?;
        self.open.lines.extend(out.buffered());
        Ok(self.server.borrow_mut().answer()?)
    }
}

impl SinkSession for Session {
    fn commit_policy(&self) -> CommitPolicy {
        self.server.borrow().policy
    }

    fn write(&mut self, entry: &mut Entry<'_>) -> Result<(), ChangeError> {
        let changes = &mut entry.changes;
        self.open.is_inside = !changes.ordinal.last && matches!(changes.content, Content::Rows(_));
        self.send(|encoder, to| encoder.encode(changes, to))
    }

    fn skip(&mut self, entry: &Entry<'_>) {
        self.encoder.skip(&entry.changes);
    }

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError> {
        self.send(|encoder, to| encoder.encode_undo(txn, to))
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        let server = &mut *self.server.borrow_mut();
        server.answer()?;
        let transaction = Transaction {
            generation: self.open.generation,
            lines: std::mem::take(&mut self.open.lines),
            checkpoint: checkpoint.encode(),
            is_inside: std::mem::take(&mut self.open.is_inside),
        };
        if server.rng.one_in(server.odds) {
            server.late.push(transaction);
            return Err(failure("the commit times out"));
        }
        let before = server.checkpoint.clone();
        server.apply(transaction)?;
        server.answer().inspect_err(|_| {
            tell!("target: the acknowledgement is lost");
            if server.flaw == Some(Flaw::LooseCheckpoint) {
                server.checkpoint = before;
            }
        })
    }
}
