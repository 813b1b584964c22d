//! The server's side of one connection.

use std::time::Duration;

use super::Flavor;
use super::dump::{Dump, Progress, Refusal, Request, Sabotage, USURPED};
use super::gtid::Claimed;
use super::packet::Outbox;
use super::queries::{self, Variables};
use super::reads::{self, Ending, Select};
use super::server::Server;
use super::source::Source;
use super::tape::put_int;
use crate::story::tell;

pub const USER: &str = "binspool";
pub const PASSWORD: &str = "correct horse";

const CAN_DO_TLS: u64 = 0x800;
const NONCE: &[u8; 20] = b"0123456789abcdefghij";

#[derive(Debug)]
enum Phase {
    StartingTls,
    LoggingIn,
    Commands,
    Dumping(Box<Dump>),
    Closed,
}

#[derive(Debug)]
pub struct Session {
    pub out: Outbox,
    phase: Phase,
    inbox: Vec<u8>,
    variables: Variables,
    select: Option<Select>,
    view: reads::View,
    /// It has asked what only a snapshot asks.
    pub is_copying: bool,
    /// The server, if that is not the one at the source's address.
    decoy: Option<Server>,
    boot: u32,
    sabotage: Sabotage,
}

impl Session {
    pub fn new(source: &Source, decoy: Option<Server>, sabotage: Sabotage) -> Self {
        let mut out = Outbox::default();
        out.bytes.reserve(1000);
        out.message(&[&greeting(decoy.as_ref().unwrap_or(source.answering()))]);
        Self {
            out,
            phase: if source.history.dialect.has_tls {
                Phase::StartingTls
            } else {
                Phase::LoggingIn
            },
            inbox: Vec::new(),
            variables: Variables::default(),
            select: None,
            view: reads::View::None,
            is_copying: false,
            decoy,
            boot: source.boots,
            sabotage,
        }
    }

    /// Nothing will follow what is in `out`.
    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }

    pub fn write_timeout(&self) -> Duration {
        self.variables.write_timeout
    }

    pub fn heartbeat_due(&self) -> Option<Duration> {
        match &self.phase {
            Phase::Dumping(dump) => dump.heartbeat_due(),
            _ => None,
        }
    }

    /// # Panics
    /// If the client breaks the protocol, or asks for what the model cannot do.
    pub fn receive(&mut self, source: &Source, bytes: &[u8]) {
        self.notice_reboot(source);
        let (mut inbox, decoy) = (std::mem::take(&mut self.inbox), self.decoy.take());
        let server = decoy.as_ref().unwrap_or(source.answering());
        inbox.extend_from_slice(bytes);
        while let Some(&[a, b, c, sequence]) = inbox.first_chunk()
            && let Some(message) = inbox[4..].get(..u32::from_le_bytes([a, b, c, 0]) as usize)
        {
            self.out.sequence = sequence.wrapping_add(1);
            let understood = match self.phase {
                Phase::StartingTls if (sequence, message.len()) == (1, 32) => {
                    self.phase = Phase::LoggingIn;
                    Some(())
                }
                Phase::LoggingIn if sequence == 1 + u8::from(server.dialect.has_tls) => {
                    self.log_in(server, message)
                }
                Phase::Commands if sequence == 0 => self.command(source, server, message),
                Phase::Closed => Some(()),
                _ => None,
            };
            assert!(
                understood.is_some(),
                "the server cannot follow: {}",
                message.escape_ascii()
            );
            inbox.drain(..4 + message.len());
        }
        (self.inbox, self.decoy) = (inbox, decoy);
    }

    /// Goes on with the dump until `out` holds `wanted` bytes or there is nothing to send.
    pub fn produce(&mut self, source: &Source, now: Duration, wanted: usize) {
        self.notice_reboot(source);
        while let Phase::Dumping(dump) = &mut self.phase
            && self.out.bytes.len() < wanted
        {
            let server = self.decoy.as_ref().unwrap_or(source.answering());
            let progress = dump.advance(server, now, &mut self.out);
            source
                .flips
                .update(|flips| flips + u64::from(std::mem::take(&mut dump.flipped)));
            match progress {
                Ok(Progress::Sent) => {}
                Ok(Progress::Idle) => break,
                Ok(Progress::Spent) => self.phase = Phase::Closed,
                Err(refusal) => self.refuse(source.history.dialect.flavor, refusal),
            }
        }
    }

    fn notice_reboot(&mut self, source: &Source) {
        if self.boot != source.boots {
            if let Phase::Dumping(dump) = &self.phase
                && !dump.in_mid_event()
                && source.shut_down_cleanly
                && source.history.dialect.flavor == Flavor::MySql
            {
                self.out.eof();
            }
            self.phase = Phase::Closed;
        }
    }

    fn refuse(&mut self, flavor: Flavor, refusal: Refusal) {
        let number = if refusal == USURPED && flavor == Flavor::MariaDb {
            4052
        } else {
            1236
        };
        tell!("server: error {number}, {refusal}");
        self.out.error(number, refusal);
        self.phase = Phase::Closed;
    }

    /// Checks the user and the form of the proof. The real servers' tests check its value.
    fn log_in(&mut self, server: &Server, message: &[u8]) -> Option<()> {
        let proof = message
            .get(32..)?
            .strip_prefix(USER.as_bytes())?
            .strip_prefix(&[0])?;
        match (server.dialect.flavor, proof.first()?) {
            (Flavor::MySql, 32) => self.out.message(&[&[1, 3]]),
            (Flavor::MariaDb, 20) => {}
            _ => return None,
        }
        self.out.ok();
        self.phase = Phase::Commands;
        Some(())
    }

    fn command(&mut self, source: &Source, server: &Server, message: &[u8]) -> Option<()> {
        let (command, mut rest) = message.split_first()?;
        let is_killed = self.sabotage.kill == Some(0);
        self.sabotage.kill = self.sabotage.kill.and_then(|left| left.checked_sub(1));
        let int = |rest: &mut &[u8], width: usize| {
            let bytes = rest.split_off(..width)?.iter().rev();
            Some(bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)))
        };
        let (request, flags, replica_id) = match (command, server.dialect.flavor) {
            (0x03 | 0x12 | 0x16 | 0x1e, _) if is_killed => {
                self.out.killed();
                return Some(());
            }
            (0x03, _) => {
                let sql = str::from_utf8(rest).ok()?;
                // Only a snapshot's connection sets this.
                self.is_copying |= sql.contains("ALLOW_INVALID_DATES");
                if self.is_copying
                    && reads::answer(sql, source, &mut self.view, &mut self.out).is_some()
                {
                    return Some(());
                }
                return queries::answer(
                    sql,
                    server,
                    source.database(),
                    &mut self.variables,
                    &mut self.out,
                );
            }
            (0x16, _) if self.select.is_none() => {
                let select = Select::parse(str::from_utf8(rest).ok()?)?;
                self.select = select
                    .answer(None, source, &mut self.view, &mut self.out)
                    .then_some(select);
                return Some(());
            }
            (0x17, _) => {
                let ending = if is_killed {
                    Ending::Killed
                } else {
                    Ending::Whole
                };
                self.select
                    .as_ref()?
                    .answer(Some(ending), source, &mut self.view, &mut self.out);
                return Some(());
            }
            (0x19, _) => return self.select.take().map(drop),
            (0x12, flavor) => {
                let (position, flags, id) =
                    (int(&mut rest, 4)?, int(&mut rest, 2)?, int(&mut rest, 4)?);
                let request = match self.variables.connect_state.take() {
                    _ if flavor == Flavor::MariaDb && !self.variables.knows_mariadb_events => {
                        return None;
                    }
                    Some(claimed) if flavor == Flavor::MariaDb => Request::Gtids(claimed),
                    _ => Request::Position {
                        file: rest,
                        position,
                    },
                };
                (request, flags, id)
            }
            (0x1e, Flavor::MySql) => {
                let (flags, id, name_length) =
                    (int(&mut rest, 2)?, int(&mut rest, 4)?, int(&mut rest, 4)?);
                let file = rest.split_off(..name_length as usize)?;
                let (position, _set_length) = (int(&mut rest, 8)?, int(&mut rest, 4)?);
                let request = match file {
                    [] => Request::Gtids(Claimed::from_mysql(rest)?),
                    _ => Request::Position { file, position },
                };
                (request, flags, id)
            }
            _ => return None,
        };
        // Either of these asks for an end at the end of the log, which the model does not do.
        if flags & 1 != 0 || replica_id == 0 {
            return None;
        }
        match Dump::start(
            request,
            flags as u16,
            server,
            &self.variables,
            self.sabotage,
        ) {
            Ok(dump) => self.phase = Phase::Dumping(Box::new(dump)),
            Err(refusal) => self.refuse(server.dialect.flavor, refusal),
        }
        Some(())
    }
}

fn greeting(server: &Server) -> Vec<u8> {
    let (prefix, plugin, capabilities) = match server.dialect.flavor {
        Flavor::MySql => ("", "caching_sha2_password", 0xdfff_f7ff),
        Flavor::MariaDb => ("5.5.5-", "mysql_native_password", 0x81ff_f7fe),
    };
    let mut out = Vec::with_capacity(128);
    out.push(10);
    let version = match (server.dialect.proxied, server.dialect.flavor) {
        (false, _) => [prefix, server.dialect.version()].concat(),
        (true, Flavor::MySql) => "5.5.30".into(),
        (true, Flavor::MariaDb) => "8.0.11".into(),
    };
    out.extend_from_slice(version.as_bytes());
    out.extend_from_slice(&[0, 9, 0, 0, 0]);
    out.extend_from_slice(&NONCE[..8]);
    out.push(0);
    put_int(
        &mut out,
        capabilities | (u64::from(server.dialect.has_tls) * CAN_DO_TLS),
        2,
    );
    out.extend_from_slice(&[45, 2, 0]);
    put_int(&mut out, capabilities >> 16, 2);
    out.push(NONCE.len() as u8 + 1);
    out.extend_from_slice(&[0; 10]);
    for text in [&NONCE[8..], plugin.as_bytes()] {
        out.extend_from_slice(text);
        out.push(0);
    }
    out
}
