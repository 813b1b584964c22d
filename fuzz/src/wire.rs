//! All that a server sends: the login, three results and a dump. Any cut must give the same result.

use std::fmt::Write;
use std::time::Duration;

use binspool_mysql::binlog::{Event, EventStream, Handler, Origin, Sizes};
use binspool_mysql::position::Fingerprint;
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{Client, Credentials, Dump, DumpRequest, DumpStart, Reply, Tls};
use binspool_types::bytes::{little_endian, take_up_to};
use binspool_types::server::Flavor;
use crc32fast::Hasher;

use crate::memory::within;
use crate::settings;

/// The settings byte that makes one event span two packets. It is rare because it is slow.
pub const STRETCH: u8 = 0xa5;
const FULL_PACKET: usize = 0xff_ffff;
const FIXED_MEMORY: usize = 512 << 10;
/// A result's row is held whole, and a byte can be a cell. A stretched event adds nothing to this.
const MEMORY_PER_BYTE: usize = 64;
const SIZES: Sizes = Sizes {
    piece: 16 << 10,
    kept_event: 4096,
};

pub fn check(input: &[u8]) -> bool {
    let ([flags, password, most, seed, pause, stretch, nth, excess], sent) = settings::split(input);
    let [keeps_headers, ..] = settings::flags(flags);
    let password = vec![b'p'; usize::from(password ^ 8)];
    let stretch = (stretch == STRETCH).then_some((nth % 16, excess % 32));
    let (stream, events) = match keeps_headers {
        true => (sent.to_vec(), None),
        false => mend(sent, &password, stretch),
    };
    let converse = |pause, mut pieces: &mut dyn Iterator<Item = &[u8]>| {
        within(FIXED_MEMORY + MEMORY_PER_BYTE * sent.len(), || {
            let mut session = Session::new("user", &password, pause);
            let fault = (&mut pieces).find_map(|piece| session.receive(piece).err());
            (session.transcript.summary, fault)
        })
    };
    let (summary, fault) = converse(0, &mut [&stream[..]].into_iter());
    let (cut_summary, cut_fault) = converse(pause % 4, &mut settings::cut(&stream, !most, seed));
    assert_eq!(summary, cut_summary, "{fault:?} and {cut_fault:?}");
    match (&fault, &cut_fault) {
        // Of two faults in one compressed event, either may be met first.
        (Some(StreamError::Corrupt(_)), Some(StreamError::Corrupt(_))) => {}
        _ => assert_eq!(fault, cut_fault),
    }
    if let (Some(events), None) = (events, &fault) {
        let mut direct = Transcript::default();
        let fed = EventStream::of_dump(SIZES).feed(&mut &events[..], &mut direct);
        assert_eq!((fed, direct.summary.events), (Ok(()), summary.events));
    }
    fault.is_none() && summary.events.0 > 0
}

/// Gives the packets the headers that a client expects. Also returns the dump's events alone.
fn mend(mut sent: &[u8], password: &[u8], stretch: Option<(u8, u8)>) -> (Vec<u8>, Option<Vec<u8>>) {
    let mut session = Session::new("user", password, 0);
    let (mut stream, mut events) = (Vec::new(), Vec::new());
    let (mut sequence, mut nth_event) = (0u8, 0);
    while let Some(header) = sent.split_off(..4) {
        let mut message = take_up_to(&mut sent, little_endian(&header[..3]) as usize).to_vec();
        let (start, is_dump) = (stream.len(), session.dump.is_some());
        if let Some((nth, excess)) = stretch.filter(|_| is_dump && message.len() >= 20) {
            if usize::from(nth) == nth_event {
                message.resize(FULL_PACKET + usize::from(excess) - 8, 0);
                let size = message.len() as u32 - 1;
                message[10..14].copy_from_slice(&size.to_le_bytes());
            }
            nth_event += 1;
        }
        let closing = message.len().is_multiple_of(FULL_PACKET).then_some(&[][..]);
        for payload in message.chunks(FULL_PACKET).chain(closing) {
            stream.extend((payload.len() as u32 | u32::from(sequence) << 24).to_le_bytes());
            stream.extend_from_slice(payload);
            sequence = sequence.wrapping_add(1);
        }
        if is_dump {
            events.extend_from_slice(message.get(1..).unwrap_or_default());
        } else if session.receive(&stream[start..]).is_err() {
            break;
        } else if let Some(answer) = std::mem::take(&mut session.to_send).get(3) {
            sequence = answer.wrapping_add(1);
        }
    }
    (stream, Some(events))
}

/// A client that logs in, asks three queries and then for a dump.
pub struct Session {
    pub to_send: Vec<u8>,
    client: Client,
    queries: std::array::IntoIter<&'static str, 3>,
    dump: Option<(Dump, EventStream)>,
    transcript: Transcript,
}

impl Session {
    /// Unless `pause` is zero, the handler is busy after that many calls.
    pub fn new(user: &str, password: &[u8], pause: u8) -> Self {
        let queries = [
            "SET @master_binlog_checksum='NONE', @mariadb_slave_capability=4",
            "SELECT 1 a, NULL b, REPEAT('x', 260) c UNION SELECT 2, '', ''",
            "SELECT missing",
        ];
        Self {
            to_send: Vec::new(),
            client: Client::new(
                Credentials {
                    user: user.to_owned(),
                    password: password.to_vec(),
                },
                Tls::Off,
            ),
            queries: queries.into_iter(),
            dump: None,
            transcript: Transcript {
                pause,
                ..Transcript::default()
            },
        }
    }

    pub fn receive(&mut self, mut input: &[u8]) -> Result<(), StreamError> {
        loop {
            if let Some((dump, events)) = &mut self.dump {
                self.transcript.calls = 0;
                dump.feed(&mut input, events, &mut self.transcript)?;
                if self.transcript.is_ready() {
                    assert!(input.is_empty(), "the dump left bytes unread");
                    return Ok(());
                }
                continue;
            }
            let Some(reply) = self.client.receive(&mut input, &mut self.to_send)? else {
                assert!(input.is_empty(), "the client left bytes unread");
                return Ok(());
            };
            self.transcript.note(&reply);
            self.transcript.summary.replies = self.transcript.crc.clone().finalize();
            if !matches!(reply, Reply::Row(_)) {
                self.ask();
            }
        }
    }

    fn ask(&mut self) {
        if let Some(sql) = self.queries.next() {
            return self.client.query(sql, &mut self.to_send);
        }
        let request = DumpRequest {
            flavor: Flavor::MySql,
            replica_id: 77,
            heartbeat: Duration::ZERO,
            start: DumpStart::At {
                file: String::new(),
                offset: 4,
            },
        };
        let dump = self.client.dump(&request, &mut self.to_send);
        self.dump = Some((dump, EventStream::of_dump(SIZES)));
        self.transcript.crc = Hasher::new();
    }
}

/// A digest of all that the client has reported.
#[derive(Default)]
struct Transcript {
    crc: Hasher,
    summary: Summary,
    pause: u8,
    calls: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Summary {
    replies: u32,
    /// How many were verified, and the digest up to the last: what follows may depend on the cuts.
    events: (usize, u32),
}

impl Transcript {
    fn note(&mut self, value: &dyn std::fmt::Debug) {
        write!(self, "{value:?}").expect("a digest takes any text");
    }
}

impl Write for Transcript {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.crc.update(text.as_bytes());
        Ok(())
    }
}

impl Handler for Transcript {
    fn is_ready(&self) -> bool {
        self.pause == 0 || self.calls < self.pause.into()
    }

    fn admit(&mut self, origin: &Origin) -> Result<bool, StreamError> {
        self.calls += 1;
        self.crc.update(&origin.offset.to_le_bytes());
        Ok(!origin.header.timestamp.is_multiple_of(256))
    }

    fn handle(&mut self, origin: &Origin, event: Event<'_>) -> Result<(), StreamError> {
        self.calls += usize::from(!matches!(event, Event::RowsData([])));
        match event {
            Event::RowsData(bytes) | Event::TableMap(bytes) => self.crc.update(bytes),
            Event::Query(query) => self.crc.update(query.sql),
            Event::RowsStart(start) => self.note(&start),
            Event::Gtid { gtid, .. } => self.note(&gtid),
            Event::File { name, .. } => self.note(&name),
            _ => self.crc.update(&[origin.header.kind]),
        }
        Ok(())
    }

    fn verified(&mut self, _: &Origin, event: Fingerprint) -> Result<(), StreamError> {
        self.calls += 1;
        self.crc.update(&event.crc.to_le_bytes());
        self.summary.events = (self.summary.events.0 + 1, self.crc.clone().finalize());
        Ok(())
    }
}
