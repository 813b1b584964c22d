//! The server's side of a binlog dump.

use std::time::Duration;

use super::Flavor;
use super::event::{self, ARTIFICIAL, Event, Remainder, code};
use super::gtid::{Claimed, Executed};
use super::packet::{LARGEST_PACKET, Outbox};
use super::queries::Variables;
use super::server::{FIRST_POSITION, Server};
use crate::reach::Path;
use crate::story::{count, reached, tell};

/// The text of the error that ends a dump.
pub type Refusal = &'static str;

const NO_SUCH_FILE: Refusal = "Could not find first log file name in binary log index file";
const NO_NEXT_FILE: Refusal = "could not find next log";
pub const USURPED: Refusal =
    "A replica with the same server_uuid/server_id as this replica has connected to the source";
const TORN: Refusal =
    "binlog truncated in the middle of event; consider out of disk space on master";

/// Faults that the server injects for the link, since only the server can count events and queries.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sabotage {
    /// A dump by position stops after this many events of transactions.
    pub events: Option<u64>,
    /// The dump then ends with the error that another replica has the same server id.
    pub is_usurped: bool,
    /// Flips a bit in the event of this rank among those that have a checksum, at a place drawn from the second number.
    pub flip: Option<(u64, u64)>,
    /// How many commands pass before one is killed.
    pub kill: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Sent,
    Idle,
    /// The sabotage's number of events has been sent.
    Spent,
}

#[derive(Debug)]
pub struct Dump {
    file: usize,
    next: usize,
    /// Set until the file's fake rotation and format description are out.
    opening: Option<u64>,
    /// Whether events carry a checksum, which the last format description decides.
    checksum: bool,
    annotations: bool,
    heartbeat: Option<Duration>,
    last_sent: Duration,
    sending: Option<Remainder>,
    /// In a dump by GTID, what to skip.
    claimed: Option<Claimed>,
    skipped: Executed,
    owes_heartbeat: bool,
    sabotage: Sabotage,
    pub flipped: bool,
}

pub enum Request<'a> {
    Position { file: &'a [u8], position: u64 },
    Gtids(Claimed),
}

impl Dump {
    pub fn start(
        request: Request,
        flags: u16,
        server: &Server,
        variables: &Variables,
        mut sabotage: Sabotage,
    ) -> Result<Self, Refusal> {
        let checksum = variables
            .checksum
            .ok_or("Replica can not handle replication events with the checksum")?;
        let (file, position, claimed) = match request {
            Request::Position {
                file: b"",
                position,
            } => (server.first_file, position, None),
            Request::Position { file, position } => {
                (server.file_named(file).ok_or(NO_SUCH_FILE)?, position, None)
            }
            Request::Gtids(claimed) => {
                sabotage.events = None;
                let file = first_needed(server, &claimed)?;
                reached!(Path::DumpByGtid, "server: is asked for a dump by GTID");
                (file, FIRST_POSITION, Some(claimed))
            }
        };
        if position > server.files[file].end + server.files[file].torn {
            return Err(match server.dialect.flavor {
                Flavor::MySql => {
                    "Client requested source to start replication from position > file size"
                }
                Flavor::MariaDb => {
                    "Client requested master to start replication from impossible position"
                }
            });
        }
        tell!("server: dumps from {}:{position}", server.files[file].name);
        Ok(Self {
            file,
            next: 0,
            opening: Some(position),
            checksum,
            annotations: flags & 2 != 0,
            heartbeat: variables.heartbeat.filter(|period| !period.is_zero()),
            last_sent: Duration::ZERO,
            sending: None,
            claimed,
            skipped: Executed::default(),
            owes_heartbeat: false,
            sabotage,
            flipped: false,
        })
    }

    pub fn in_mid_event(&self) -> bool {
        self.sending.is_some()
    }

    pub fn heartbeat_due(&self) -> Option<Duration> {
        self.heartbeat.map(|period| self.last_sent + period)
    }

    /// Sends a little more.
    pub fn advance(
        &mut self,
        server: &Server,
        now: Duration,
        out: &mut Outbox,
    ) -> Result<Progress, Refusal> {
        let file = &server.files[self.file];
        if let Some(rest) = &mut self.sending {
            if !rest.next(|bytes| out.put(bytes)) {
                self.sending = None;
            }
        } else if self.sabotage.events == Some(0) {
            return if self.sabotage.is_usurped {
                Err(USURPED)
            } else {
                Ok(Progress::Spent)
            };
        } else if let Some(position) = self.opening.take() {
            self.open(server, position, out)?;
        } else if self.next < file.events.len() {
            self.send_or_skip(server, out);
        } else if file.torn > 0 {
            return Err(TORN);
        } else if self.owes_heartbeat {
            self.send_heartbeat(server, file.end, out);
        } else if self.file + 1 < server.files.len() {
            self.file += 1;
            if self.file < server.first_file {
                return Err(NO_NEXT_FILE);
            }
            self.opening = Some(FIRST_POSITION);
        } else if self.heartbeat_due().is_some_and(|due| due <= now) {
            self.send_heartbeat(server, file.end, out);
        } else {
            return Ok(Progress::Idle);
        }
        self.last_sent = now;
        Ok(Progress::Sent)
    }

    fn open(&mut self, server: &Server, position: u64, out: &mut Outbox) -> Result<(), Refusal> {
        let file = &server.files[self.file];
        let body = event::rotate_body(&file.name, position);
        self.send_whole(
            &Event::new(code::ROTATE, 0, server.origin, body).flagged(ARTIFICIAL),
            0,
            out,
        );
        self.checksum = file.checksum;
        let format = &file.events[0];
        let log_pos = if position == FIRST_POSITION {
            format.log_pos
        } else {
            0
        };
        self.send_whole(&format.event, log_pos, out);
        let next = file.event_at(position).ok_or(match file.torn {
            0 => {
                "log event entry exceeded max_allowed_packet; Increase max_allowed_packet on master"
            }
            _ => TORN,
        })?;
        self.next = next.max(1);
        Ok(())
    }

    fn send_or_skip(&mut self, server: &Server, out: &mut Outbox) {
        let flavor = server.dialect.flavor;
        let logged = &server.files[self.file].events[self.next];
        self.next += 1;
        if let (Some(claimed), Some(gtid)) = (&self.claimed, logged.gtid)
            && claimed.contains(flavor, gtid)
        {
            self.owes_heartbeat = flavor == Flavor::MySql;
            self.skipped.add(gtid);
            if flavor == Flavor::MariaDb
                && logged.ends_group
                && claimed.lasts().any(|last| last == gtid)
            {
                let list = Event::new(
                    code::GTID_LIST,
                    0,
                    server.origin,
                    self.skipped.event_body(flavor),
                );
                self.send_whole(&list.flagged(ARTIFICIAL), logged.log_pos, out);
            }
            return;
        }
        if self.owes_heartbeat {
            self.send_heartbeat(server, logged.position, out);
        }
        if logged.event.code == code::ANNOTATE_ROWS && !self.annotations {
            return;
        }
        let message = 1 + logged.event.size(self.checksum);
        if message.is_multiple_of(LARGEST_PACKET) {
            reached!(
                Path::EmptyPacket,
                "server: an event ends on the packet edge"
            );
        } else if message > LARGEST_PACKET {
            reached!(
                Path::MultiPacketEvent,
                "server: an event takes {message} bytes"
            );
        }
        if logged.position >= 1 << 32 {
            count(Path::PastFourGib);
        }
        if logged.gtid.is_some() {
            self.sabotage.events = self.sabotage.events.map(|left| left - 1);
            if let Some((rank, place)) = self.sabotage.flip.filter(|_| self.checksum) {
                self.sabotage.flip = rank.checked_sub(1).map(|rank| (rank, place));
                if rank == 0 && message < 1 << 20 {
                    self.send_whole(&logged.event, logged.log_pos, out);
                    let at = out.bytes.len() - 1 - (place / 8 % (message - 1)) as usize;
                    out.bytes[at] ^= 1 << (place % 8);
                    self.flipped = true;
                    return reached!(
                        Path::FlippedOnTheWire,
                        "network: flips a bit in the event at {}",
                        logged.position
                    );
                }
            }
        }
        self.sending = Some(self.begin(&logged.event, logged.log_pos, out));
    }

    fn send_heartbeat(&mut self, server: &Server, position: u64, out: &mut Outbox) {
        self.owes_heartbeat = false;
        let name = server.files[self.file].name.clone().into_bytes();
        self.send_whole(
            &Event::new(code::HEARTBEAT, 0, server.origin, name),
            position,
            out,
        );
    }

    fn begin(&self, event: &Event, log_pos: u64, out: &mut Outbox) -> Remainder {
        out.begin(1 + event.size(self.checksum));
        out.put(&[0]);
        event.start(log_pos, self.checksum, |bytes| out.put(bytes))
    }

    fn send_whole(&self, event: &Event, log_pos: u64, out: &mut Outbox) {
        let mut rest = self.begin(event, log_pos, out);
        while rest.next(|bytes| out.put(bytes)) {}
    }
}

/// The newest file before which the client lacks nothing.
fn first_needed(server: &Server, claimed: &Claimed) -> Result<usize, Refusal> {
    let flavor = server.dialect.flavor;
    if !server.dialect.gtids {
        return Err(
            "The replication sender thread cannot start in AUTO_POSITION mode: this server has GTID_MODE = OFF",
        );
    }
    for last in claimed
        .lasts()
        .filter(|l| l.number > server.executed.number(l.origin, l.lane))
    {
        match flavor {
            Flavor::MySql if last.origin == server.origin => {
                return Err(
                    "Replica has more GTIDs than the source has, using the source's SERVER_UUID",
                );
            }
            Flavor::MariaDb if server.executed.lasts().any(|own| own.lane == last.lane) => {
                return Err(
                    "Error: connecting slave requested to start from GTID, which is not in the master's binlog",
                );
            }
            _ => {}
        }
    }
    (server.first_file..server.files.len())
        .rfind(|&file| claimed.contains_all(flavor, &server.files[file].executed_before))
        .ok_or(match flavor {
            Flavor::MySql => "Cannot replicate because the source purged required binary logs",
            Flavor::MariaDb => {
                "Could not find GTID state requested by slave in any binlog files. Probably the slave state is too old and required binlog files have been purged."
            }
        })
}
