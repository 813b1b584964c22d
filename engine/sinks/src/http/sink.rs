//! Cuts the changes into batches. Each commit is one request.

use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Fills, Sink, SinkSession, Takeover};
use binspool_formats::{Destination, Encoder, EncoderOptions, encoder};
use binspool_log::read::Entry;
use binspool_types::change::Changes;
use binspool_types::error::{ChangeError, Error, Severity};
use binspool_types::print::Output;

use super::endpoint::Endpoint;
use super::outbox::{self, Outbox};
use super::transport::HttpTransport;

pub struct HttpSink {
    endpoint: Rc<Endpoint>,
    format: EncoderOptions,
}

struct HttpSession {
    endpoint: Rc<Endpoint>,
    outbox: Outbox,
    encoder: Box<dyn Encoder>,
    /// The memory that the encoder writes into.
    pieces: Vec<u8>,
    /// The batch, and how many changes it holds.
    lines: Vec<u8>,
    changes: u64,
    next: Prepared,
    /// How many changes are tried at once. It follows their size, so that few are encoded twice.
    stride: u64,
}

/// The changes that `prepare` has seen, and `write` has not.
enum Prepared {
    /// They fit a batch, though perhaps not this one.
    Lines(Vec<u8>),
    /// One change that is larger than a batch. It goes alone, and straight to the outbox.
    Oversized,
}

impl HttpSink {
    pub fn new(
        transport: Box<dyn HttpTransport>,
        batch_bytes: usize,
        format: EncoderOptions,
    ) -> Self {
        let endpoint = Endpoint {
            transport,
            batch_bytes: batch_bytes.into(),
            wait: Duration::ZERO.into(),
        };
        Self {
            endpoint: Rc::new(endpoint),
            format,
        }
    }
}

impl Sink for HttpSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        let disk = self.endpoint.transport.open_outbox();
        disk.map_or(Ok(None), |mut disk| outbox::read_checkpoint(&mut *disk))
    }

    fn take_over(&mut self) -> Result<Takeover, Error> {
        let mut outbox = Outbox::open(self.endpoint.transport.create_outbox()?)?;
        match self.endpoint.deliver(&mut outbox) {
            // The session meets the refusal again, and then the driver can search for the change at fault.
            Err(error) if error.severity == Severity::NeedsPerson && outbox.batch().is_none() => {}
            delivered => delivered?,
        }
        Ok(Takeover {
            checkpoint: outbox.checkpoint().cloned(),
            session: Box::new(HttpSession {
                endpoint: Rc::clone(&self.endpoint),
                outbox,
                encoder: encoder(&self.format),
                pieces: Vec::new(),
                lines: Vec::new(),
                changes: 0,
                next: Prepared::Lines(Vec::new()),
                stride: u64::MAX,
            }),
        })
    }

    fn take_wait(&mut self) -> Duration {
        self.endpoint.wait.take()
    }
}

impl HttpSession {
    /// Leaves the encoder as it was if the changes are larger than a batch.
    fn encode_within_batch(&mut self, changes: &mut Changes) -> Result<Prepared, ChangeError> {
        let mut lines = match std::mem::replace(&mut self.next, Prepared::Oversized) {
            Prepared::Lines(emptied) => emptied,
            Prepared::Oversized => Vec::new(),
        };
        let (most, mut is_over) = (self.endpoint.batch_bytes.get(), false);
        let encoded = Output::in_pieces(
            &mut self.pieces,
            |piece| {
                is_over |= lines.len() + piece.len() > most;
                if is_over {
                    return Err(Error::transient("a batch is full", "Send less"));
                }
                lines.extend_from_slice(piece);
                Ok(())
            },
            |out| self.encoder.encode(changes, Destination::Lines(out)),
        );
        if is_over {
            self.encoder.take_back();
            return Ok(Prepared::Oversized);
        }
        if lines.len() <= most / 2 {
            self.stride = self.stride.saturating_mul(2);
        }
        encoded.map(|()| Prepared::Lines(lines))
    }
}

impl SinkSession for HttpSession {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: true,
            isolates_statements: false,
            linger: Duration::from_millis(100),
        }
    }

    fn prepare(&mut self, entry: &mut Entry<'_>, _: &mut Fills) -> Result<bool, ChangeError> {
        let changes = &mut entry.changes;
        loop {
            let (index, count) = (changes.index(), changes.end_index() - changes.index());
            if count > self.stride {
                changes.end_before(index + self.stride);
                changes.ordinal.last = false;
            }
            let count = count.min(self.stride);
            self.next = self.encode_within_batch(changes)?;
            match self.next {
                Prepared::Lines(_) => return Ok(false),
                Prepared::Oversized if count <= 1 => return Ok(true),
                Prepared::Oversized => self.stride = count / 2,
            }
        }
    }

    fn write(&mut self, entry: &mut Entry<'_>, _: &mut Fills) -> Result<(), ChangeError> {
        let changes = &mut entry.changes;
        self.changes += changes.end_index() - changes.index();
        match &mut self.next {
            Prepared::Lines(lines) => {
                self.lines.append(lines);
                Ok(())
            }
            Prepared::Oversized => Output::in_pieces(
                &mut self.pieces,
                |piece| self.outbox.append(piece),
                |out| self.encoder.encode(changes, Destination::Lines(out)),
            ),
        }
    }

    fn skip(&mut self, entry: &Entry<'_>) {
        self.encoder.skip(&entry.changes);
    }

    fn can_flush(&self) -> bool {
        false
    }

    fn commit(&mut self, checkpoint: &Checkpoint, now: Duration) -> Result<(), Error> {
        self.outbox.append(&self.lines)?;
        self.lines.clear();
        let has_several_changes = std::mem::take(&mut self.changes) > 1;
        self.outbox.seal(checkpoint, has_several_changes, now)?;
        self.endpoint.deliver(&mut self.outbox)
    }

    fn wants_commit(&self, _: Duration) -> bool {
        let most = self.endpoint.batch_bytes.get();
        matches!(&self.next, Prepared::Lines(next) if self.lines.len() + next.len() > most)
    }
}
