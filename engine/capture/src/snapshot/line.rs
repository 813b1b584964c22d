//! The copier's connection, from its login until it is ready for errands.

use std::time::Duration;

use binspool_mysql::fault::Fault;
use binspool_mysql::wire::{
    Client, Credentials, END_TRANSACTION, Reply, Row, SESSION_SETTINGS, Tls,
};
use binspool_types::error::Malformed;
use binspool_types::server::Flavor;

use super::Action;
use crate::spool::Spooler;

/// Values come as they are stored, and no setting of the server's cuts a result's order short.
const SETTINGS: &str = "SET SESSION sql_mode = 'ALLOW_INVALID_DATES', character_set_results = NULL, \
    max_sort_length = 65536, sort_buffer_size = CAST(GREATEST(@@sort_buffer_size, 4194304) AS UNSIGNED), \
    lock_wait_timeout = 5, innodb_lock_wait_timeout = 1, net_write_timeout = 600";
/// The default may be one that reads uncommitted rows, or locks gaps.
const ISOLATION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";
const SET_UP: [&str; 4] = [END_TRANSACTION, SESSION_SETTINGS, SETTINGS, ISOLATION];

pub struct Line {
    pub client: Client,
    pub outbox: Vec<u8>,
    /// When the server was last heard, while it owes an answer.
    pub waiting_since: Option<Duration>,
    pub server_id: u32,
    /// Only a locking read waits for what the binlog already has.
    pub needs_locks: bool,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Connecting,
    Login,
    /// This statement of `SET_UP` is under way.
    SetUp(usize),
    Identity {
        is_same_server: bool,
    },
    Ready,
}

impl Line {
    pub fn new(now: Duration) -> Self {
        Self {
            client: Client::new(Credentials::default(), Tls::Off),
            outbox: Vec::new(),
            waiting_since: Some(now),
            server_id: 0,
            needs_locks: false,
            phase: Phase::Connecting,
        }
    }

    pub fn open(&mut self, now: Duration, credentials: &Credentials, tls: Tls) {
        if self.phase == Phase::Connecting {
            self.client = Client::new(credentials.clone(), tls);
            (self.phase, self.waiting_since) = (Phase::Login, Some(now));
        }
    }

    pub fn is_open(&self) -> bool {
        self.phase != Phase::Connecting
    }

    pub fn query(&mut self, sql: &str) {
        self.client.query(sql, &mut self.outbox);
    }

    /// Consumes `input` up to the next reply that is meant for an errand.
    pub fn receive(
        &mut self,
        input: &mut &[u8],
        actions: &mut Vec<Action>,
        spooler: &Spooler,
    ) -> Result<Option<Reply>, Fault> {
        let reply = loop {
            match self.client.receive(input, &mut self.outbox)? {
                Some(Reply::StartTls(request)) => actions.push(Action::StartTls(request)),
                Some(reply) if self.phase != Phase::Ready => self.set_up(reply, spooler)?,
                reply => break reply,
            }
        };
        if !self.outbox.is_empty() {
            actions.push(Action::Send(std::mem::take(&mut self.outbox)));
        }
        Ok(reply)
    }

    fn set_up(&mut self, reply: Reply, spooler: &Spooler) -> Result<(), Fault> {
        let (phase, query) = match (self.phase, reply) {
            (_, Reply::Done(Err(error))) => return Err(Fault::Refused(error)),
            (Phase::Login, Reply::LoggedIn(_)) => (Phase::SetUp(0), SET_UP[0]),
            (Phase::SetUp(done), Reply::Done(_)) if done + 1 < SET_UP.len() => {
                (Phase::SetUp(done + 1), SET_UP[done + 1])
            }
            (Phase::SetUp(_), Reply::Done(_)) => (
                Phase::Identity {
                    is_same_server: false,
                },
                match spooler.dialect().version.flavor {
                    Flavor::MySql => "SELECT @@server_uuid, @@server_id, @@global.gtid_mode",
                    Flavor::MariaDb => {
                        "SELECT @@global.server_id, @@global.server_id, 'ON', CONCAT(@@hostname, ':', @@port)"
                    }
                },
            ),
            (Phase::Identity { .. }, Reply::Row(row)) => {
                let is_same_server = spooler
                    .source()
                    .is_some_and(|it| text(&row, 0) == Some(&it.server))
                    && spooler
                        .node
                        .as_ref()
                        .is_none_or(|node| text(&row, 3) == Some(node));
                self.server_id = text(&row, 1).and_then(|it| it.parse().ok()).unwrap_or(0);
                self.needs_locks = text(&row, 2) != Some("ON");
                self.phase = Phase::Identity { is_same_server };
                return Ok(());
            }
            (
                Phase::Identity {
                    is_same_server: false,
                },
                _,
            ) => {
                return Err(Fault::Link(
                    "its connection has reached another server than the binlog's".into(),
                ));
            }
            (Phase::Identity { .. }, Reply::Done(_)) => {
                (self.phase, self.waiting_since) = (Phase::Ready, None);
                return Ok(());
            }
            _ => return Err(Malformed("a reply comes that nothing asked for").into()),
        };
        self.phase = phase;
        self.query(query);
        Ok(())
    }
}

pub fn text(row: &Row, index: usize) -> Option<&str> {
    str::from_utf8(row.get(index)?.as_deref()?).ok()
}
