//! One of the snapshotter's connections, and the task that runs on it.

use std::time::Duration;

use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::Reply;

use super::chunk_read::{ChunkRead, ReadFlow};
use super::config::SnapshotSettings;
use super::connection::{ConnectionAction, SnapshotConnection, UNASKED};
use super::context::SnapshotContext;
use super::task::{SnapshotTask, TaskStep};

#[derive(Default)]
pub(super) struct SnapshotLane {
    pub actions: Vec<ConnectionAction>,
    pub connection: Option<SnapshotConnection>,
    pub task: Option<SnapshotTask>,
    /// Whether the connection may have a transaction open.
    pub is_pinning: bool,
    /// An extra lane that has failed connects again no sooner than this.
    pub retry_at: Duration,
}

impl SnapshotLane {
    pub fn connect(&mut self, now: Duration) {
        self.connection = Some(SnapshotConnection::new(now));
        self.actions.push(ConnectionAction::Connect);
    }

    pub fn hang_up(&mut self) {
        self.is_pinning = false;
        if self.connection.take().is_some() {
            self.actions.clear();
            self.actions.push(ConnectionAction::Disconnect);
        }
    }

    /// Whether the connection is ready for a query, and reads without locks.
    pub fn can_read_in_parallel(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|it| it.waiting_since.is_none() && !it.needs_locks)
    }

    pub fn is_busy(&self) -> bool {
        self.task
            .as_ref()
            .is_some_and(|it| it.step != TaskStep::Done)
    }

    fn reading(&self) -> Option<&ChunkRead> {
        self.task.as_ref()?.reading()
    }

    /// Whether rows must go to the log before more can be received.
    pub fn needs_tail(&self) -> bool {
        self.reading().is_some_and(ChunkRead::needs_tail)
    }

    /// Whether rows of this lane are open at the log's tail.
    pub fn holds_tail(&self) -> bool {
        self.reading().is_some_and(ChunkRead::holds_tail)
    }

    /// Sends the task's next query, or connects for it.
    pub fn ask(&mut self, now: Duration, context: &SnapshotContext<'_>) {
        let Some(task) = self.task.as_mut().filter(|it| it.has_query()) else {
            return;
        };
        match &mut self.connection {
            None => self.connect(now),
            Some(connection) if connection.waiting_since.is_none() => {
                task.ask(connection, context);
                connection.waiting_since = Some(now);
                let query = std::mem::take(&mut connection.outbox);
                self.actions.push(ConnectionAction::Send(query));
            }
            Some(_) => {}
        }
    }

    /// Consumes `input`, unless rows have to wait for the log. `may_write` is false while another lane
    /// holds the log's tail. Returns how long to wait before the next query.
    pub fn feed(
        &mut self,
        now: Duration,
        input: &mut &[u8],
        may_write: bool,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<Option<Duration>, StreamError> {
        let mut pause = None;
        while let Some(connection) = &mut self.connection {
            connection.waiting_since = connection.waiting_since.and(Some(now));
            if let Some(task) = &mut self.task
                && let Some(reading) = task.reading_mut().filter(|it| it.is_receiving())
            {
                let flow = reading.receive(input, connection, may_write, context)?;
                if reading.bytes > 0 {
                    reading.times.get_or_insert([now; 2])[1] = now;
                }
                if flow == ReadFlow::Waiting {
                    break;
                }
                if reading.needs_tail() && may_write {
                    context.release_tail();
                }
                reading.stop_receiving();
                if flow == ReadFlow::CutShort {
                    (task.step, task.is_sent) = (task.after_rows(), false);
                    self.hang_up();
                    break;
                }
            }
            let reply = connection.receive(input, &mut self.actions, context.spool)?;
            match (reply, &mut self.task) {
                (None, _) => break,
                (Some(reply), Some(task)) if task.is_sent => {
                    // After a refusal, the statements that were sent with this one would still be answered.
                    let is_done = matches!(reply, Reply::Done(_)) && task.step != TaskStep::Open;
                    let is_completed = matches!(reply, Reply::Completed(_));
                    pause = task.handle(reply, connection, settings, context)?;
                    if is_done || is_completed && !task.is_sent {
                        connection.waiting_since = None;
                    } else if !task.is_sent {
                        self.hang_up();
                    }
                }
                _ => return Err(UNASKED.into()),
            }
        }
        Ok(pause)
    }
}
