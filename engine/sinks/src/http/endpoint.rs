//! Sends the outbox's batch, and remembers across sessions what the endpoint has asked for.

use std::cell::Cell;
use std::time::Duration;

use binspool_types::error::Error;

use super::answer::Outcome;
use super::outbox::Outbox;
use super::transport::HttpTransport;

const TOO_LARGE: u16 = 413;

pub struct Endpoint {
    pub transport: Box<dyn HttpTransport>,
    /// The most that a batch of several changes may hold.
    pub batch_bytes: Cell<usize>,
    /// What the last answer's `Retry-After` asks for, until the driver has taken it.
    pub wait: Cell<Duration>,
}

impl Endpoint {
    /// After a failure, the outbox still has the batch unless it was refused.
    pub fn deliver(&self, outbox: &mut Outbox) -> Result<(), Error> {
        let Some(batch) = outbox.batch().cloned() else {
            return Ok(());
        };
        let answer = self
            .transport
            .post(&batch.key, batch.length, &mut outbox.body())?;
        match answer.outcome() {
            Outcome::Accepted => outbox.settle(true),
            Outcome::Unsettled(error) => {
                self.wait
                    .set(answer.wait(self.transport.wall_clock()).unwrap_or_default());
                Err(error)
            }
            Outcome::Refused(error) => {
                outbox.settle(false)?;
                if answer.status != TOO_LARGE || !batch.has_several_changes {
                    return Err(error);
                }
                let half = usize::try_from(batch.length / 2).unwrap_or(usize::MAX);
                self.batch_bytes.update(|it| it.min(half));
                Err(Error::transient(
                    format!("{} for {} bytes", error.cause, batch.length),
                    "Batches shrink until it takes them; set batch-bytes to its limit to spare that",
                ))
            }
        }
    }
}
