//! The snapshotter's connection, from its login until it is ready for tasks.

use std::time::Duration;

use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{
    CHUNK_SET_UP, Client, Credentials, END_TRANSACTION, Packet, Reply, ResultRow, Tls,
};
use binspool_types::error::Malformed;
use binspool_types::server::Flavor;

use crate::spool::Spool;

pub const UNASKED: Malformed = Malformed("a reply comes that nothing asked for");

/// What the driver must do with one of the snapshot's connections.
#[derive(Debug)]
pub enum ConnectionAction {
    Connect,
    Send(Vec<u8>),
    StartTls(Vec<u8>),
    Disconnect,
}

pub struct SnapshotConnection {
    pub client: Client,
    pub outbox: Vec<u8>,
    /// When the server was last heard, while it owes an answer.
    pub waiting_since: Option<Duration>,
    pub server_id: u32,
    /// Only a locking read waits for what the binlog already has.
    pub needs_locks: bool,
    phase: SetUpPhase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SetUpPhase {
    Connecting,
    Login,
    /// This statement of `CHUNK_SET_UP` is under way.
    SetUp(usize),
    Identity {
        is_same_server: bool,
    },
    Ready,
}

impl SnapshotConnection {
    pub fn new(now: Duration) -> Self {
        Self {
            client: Client::new(Credentials::default(), Tls::Off),
            outbox: Vec::new(),
            waiting_since: Some(now),
            server_id: 0,
            needs_locks: false,
            phase: SetUpPhase::Connecting,
        }
    }

    pub fn open(&mut self, now: Duration, credentials: &Credentials, tls: Tls) {
        if self.phase == SetUpPhase::Connecting {
            self.client = Client::new(credentials.clone(), tls);
            (self.phase, self.waiting_since) = (SetUpPhase::Login, Some(now));
        }
    }

    pub fn is_open(&self) -> bool {
        self.phase != SetUpPhase::Connecting
    }

    pub fn query(&mut self, sql: &str) {
        self.client.query(sql, &mut self.outbox);
    }

    /// Gives up a read view or locks. The answer is not meant for a task.
    pub fn end_transaction(&mut self, now: Duration, actions: &mut Vec<ConnectionAction>) {
        self.query(END_TRANSACTION);
        actions.push(ConnectionAction::Send(std::mem::take(&mut self.outbox)));
        (self.phase, self.waiting_since) = (
            SetUpPhase::Identity {
                is_same_server: true,
            },
            Some(now),
        );
    }

    /// Sends a query without waiting for the answers to earlier ones.
    pub fn queue(&mut self, sql: &str) {
        for Packet { head, body } in self.client.queue_query(sql.as_bytes(), 1) {
            self.outbox
                .extend(head.into_iter().chain(body.iter().copied()));
        }
    }

    /// Consumes `input` up to the next reply that is meant for a task.
    pub fn receive(
        &mut self,
        input: &mut &[u8],
        actions: &mut Vec<ConnectionAction>,
        spool: &Spool,
    ) -> Result<Option<Reply>, StreamError> {
        let reply = loop {
            match self.client.receive(input, &mut self.outbox)? {
                Some(Reply::StartTls(request)) => actions.push(ConnectionAction::StartTls(request)),
                Some(reply) if self.phase != SetUpPhase::Ready => self.set_up(reply, spool)?,
                reply => break reply,
            }
        };
        if !self.outbox.is_empty() {
            actions.push(ConnectionAction::Send(std::mem::take(&mut self.outbox)));
        }
        Ok(reply)
    }

    fn set_up(&mut self, reply: Reply, spool: &Spool) -> Result<(), StreamError> {
        let (phase, query) = match (self.phase, reply) {
            (_, Reply::Done(Err(error))) => return Err(StreamError::Refused(error)),
            (SetUpPhase::Login, Reply::LoggedIn(_)) => (SetUpPhase::SetUp(0), CHUNK_SET_UP[0]),
            (SetUpPhase::SetUp(done), Reply::Done(_)) if done + 1 < CHUNK_SET_UP.len() => {
                (SetUpPhase::SetUp(done + 1), CHUNK_SET_UP[done + 1])
            }
            (SetUpPhase::SetUp(_), Reply::Done(_)) => (
                SetUpPhase::Identity {
                    is_same_server: false,
                },
                match spool.dialect.version.flavor {
                    Flavor::MySql => "SELECT @@server_uuid, @@server_id, @@global.gtid_mode",
                    Flavor::MariaDb => {
                        "SELECT @@global.server_id, @@global.server_id, 'ON', CONCAT(@@hostname, ':', @@port)"
                    }
                },
            ),
            (SetUpPhase::Identity { .. }, Reply::Row(row)) => {
                let is_same_server = spool
                    .source()
                    .is_some_and(|it| text(&row, 0) == Some(&it.server))
                    && spool
                        .node
                        .as_ref()
                        .is_none_or(|node| text(&row, 3) == Some(node));
                self.server_id = text(&row, 1).and_then(|it| it.parse().ok()).unwrap_or(0);
                self.needs_locks = text(&row, 2) != Some("ON");
                self.phase = SetUpPhase::Identity { is_same_server };
                return Ok(());
            }
            (
                SetUpPhase::Identity {
                    is_same_server: false,
                },
                _,
            ) => {
                return Err(StreamError::Connection(
                    "its connection has reached another server than the binlog's".into(),
                ));
            }
            (SetUpPhase::Identity { .. }, Reply::Done(_)) => {
                (self.phase, self.waiting_since) = (SetUpPhase::Ready, None);
                return Ok(());
            }
            _ => return Err(UNASKED.into()),
        };
        self.phase = phase;
        self.query(query);
        Ok(())
    }
}

pub fn text(row: &ResultRow, index: usize) -> Option<&str> {
    str::from_utf8(row.get(index)?.as_deref()?).ok()
}
