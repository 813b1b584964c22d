//! One connection to the model server, with its share of the network's faults.

use std::time::Duration;

use crate::model::dump::Sabotage;
use crate::model::server::Server;
use crate::model::session::Session;
use crate::model::source::Source;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, reached};

/// How much the sockets hold between them. A server with more to send is blocked.
const SOCKET_BUFFER: usize = 512;

/// Each of the odds is "one in" so many connections, and 0 is never.
#[derive(Clone, Copy, Debug, Default)]
pub struct NetworkFaults {
    pub refusal: u64,
    pub reset: u64,
    pub stall: u64,
    pub half_open: u64,
    pub flip: u64,
    /// Another replica connects with the same server id.
    pub usurper: u64,
    /// Someone kills one of its queries.
    pub kill: u64,
    /// A fault comes within this many bytes.
    pub span: u64,
    /// Every dump by position ends after this many events.
    pub storm: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Reset,
    Stall,
    HalfOpen,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Arrival<'a> {
    Bytes(&'a [u8]),
    /// Nothing before this time, unless the source changes or the client sends.
    Nothing(Option<Duration>),
    Closed,
}

#[derive(Debug)]
pub struct Link {
    session: Session,
    /// How much of the session's output the client has taken.
    taken: usize,
    /// The fault to come, and after how many more bytes.
    fault: Option<(Fault, u64)>,
    stalled_until: Duration,
    half_open: bool,
    /// Since when the server has not been able to write.
    blocked_since: Option<Duration>,
    longest_read: u64,
    rng: Rng,
}

impl Link {
    /// `None` if the connection is refused.
    pub fn open(
        source: &Source,
        decoy: Option<Server>,
        faults: &NetworkFaults,
        longest_read: u64,
        mut rng: Rng,
    ) -> Option<Self> {
        if rng.one_in(faults.refusal) {
            reached!(Path::Refused, "network: refuses the connection");
            return None;
        }
        let odds = [
            (Fault::HalfOpen, faults.half_open),
            (Fault::Stall, faults.stall),
            (Fault::Reset, faults.reset),
        ];
        let fault = odds.into_iter().find(|&(_, odds)| rng.one_in(odds));
        let is_usurped = rng.one_in(faults.usurper);
        let sabotage = Sabotage {
            events: faults.storm.or(is_usurped.then(|| rng.below(40))),
            is_usurped,
            flip: rng.one_in(faults.flip).then(|| (rng.below(40), rng.bits())),
            kill: rng.one_in(faults.kill).then(|| rng.below(30)),
        };
        Some(Self {
            session: Session::new(source, decoy, sabotage),
            taken: 0,
            fault: fault.map(|(fault, _)| (fault, rng.below(faults.span))),
            stalled_until: Duration::ZERO,
            half_open: false,
            blocked_since: None,
            longest_read,
            rng,
        })
    }

    pub fn send(&mut self, source: &Source, bytes: &[u8]) {
        if !self.half_open {
            self.session.receive(source, bytes);
        }
    }

    pub fn is_copying(&self) -> bool {
        self.session.is_copying
    }

    /// What a read would give. The bytes stay until they are [taken](Self::take).
    pub fn arrival(&mut self, source: &Source, now: Duration) -> Arrival<'_> {
        if let Some((fault, 0)) = self.fault {
            self.fault = None;
            match fault {
                Fault::Reset => {
                    reached!(Path::Reset, "network: resets the connection");
                    return Arrival::Closed;
                }
                Fault::Stall => {
                    let pause = self.rng.pause(Duration::from_secs(200));
                    reached!(Path::Stall, "network: stalls for {pause:?}");
                    self.stalled_until = now + pause;
                }
                Fault::HalfOpen => {
                    reached!(Path::HalfOpen, "network: goes silent for good");
                    self.half_open = true;
                }
            }
        }
        if self.half_open {
            return Arrival::Nothing(None);
        }
        if now < self.stalled_until {
            return Arrival::Nothing(Some(self.stalled_until));
        }
        if self
            .blocked_since
            .is_some_and(|since| now - since > self.session.write_timeout())
        {
            reached!(
                Path::WriteTimeout,
                "server: gives up on a client that does not read"
            );
            return Arrival::Closed;
        }
        let wanted = match self.rng.one_in(2) {
            true => self.longest_read,
            false => self.rng.skewed(self.longest_read),
        };
        let wanted = self.fault.map_or(wanted, |(_, left)| left.min(wanted)) as usize;
        if self.waiting() < wanted.max(SOCKET_BUFFER) {
            self.session
                .out
                .bytes
                .drain(..std::mem::take(&mut self.taken));
            self.session
                .produce(source, now, wanted + 2 * SOCKET_BUFFER);
        }
        match wanted.min(self.waiting()) {
            0 if self.session.is_closed() => Arrival::Closed,
            0 => Arrival::Nothing(self.session.heartbeat_due()),
            size => {
                if size == 1 {
                    count(Path::OneByteRead);
                }
                Arrival::Bytes(&self.session.out.bytes[self.taken..][..size])
            }
        }
    }

    pub fn take(&mut self, count: usize, now: Duration) {
        self.taken += count;
        if let Some((_, left)) = &mut self.fault {
            *left -= count as u64;
        }
        if count > 0 {
            self.blocked_since = (self.waiting() >= SOCKET_BUFFER).then_some(now);
        }
    }

    fn waiting(&self) -> usize {
        self.session.out.bytes.len() - self.taken
    }
}
