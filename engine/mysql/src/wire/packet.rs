//! Packets: how the protocol cuts messages into pieces of at most 16 MiB.

use binspool_types::bytes::{fill, little_endian, take_up_to};
use binspool_types::error::Malformed;

use crate::stream_error::StreamError;

const MAX_PAYLOAD: usize = 0xff_ffff;
const HEADER_SIZE: usize = 4;

pub const OK: u8 = 0x00;
pub const EOF: u8 = 0xfe;
pub const ERR: u8 = 0xff;

/// Strips packet headers from a stream that may be cut anywhere. It holds no payload.
#[derive(Debug, Default)]
pub struct PacketReader {
    header: Vec<u8>,
    payload_left: usize,
    ends_message: bool,
    sequence: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next<'a> {
    /// Part of a message, still at the front of the input until it is [consumed](PacketReader::consume).
    Payload(&'a [u8]),
    /// Stays the answer until [`PacketReader::finish_message`].
    MessageEnd,
    NeedMore,
}

impl PacketReader {
    #[inline]
    pub fn peek<'a>(&mut self, input: &mut &'a [u8]) -> Result<Next<'a>, Malformed> {
        while self.payload_left == 0 {
            if self.ends_message {
                return Ok(Next::MessageEnd);
            }
            if !fill(&mut self.header, HEADER_SIZE, input) {
                return Ok(Next::NeedMore);
            }
            if self.header[3] != self.sequence {
                return Err(Malformed("a packet is out of sequence"));
            }
            self.sequence = self.sequence.wrapping_add(1);
            self.payload_left = little_endian(&self.header[..3]) as usize;
            self.ends_message = self.payload_left < MAX_PAYLOAD;
            self.header.clear();
        }
        Ok(match input.len().min(self.payload_left) {
            0 => Next::NeedMore,
            available => Next::Payload(&input[..available]),
        })
    }

    /// Takes `count` bytes of the payload that `peek` showed off `input`.
    #[inline]
    pub fn consume(&mut self, input: &mut &[u8], count: usize) {
        self.payload_left -= count;
        *input = &input[count..];
    }

    pub fn finish_message(&mut self) {
        self.ends_message = false;
    }

    /// Appends a message that starts a new exchange.
    pub fn write_command(&mut self, message: &[u8], out: &mut Vec<u8>) {
        self.sequence = 0;
        self.write(message, out);
    }

    /// Appends the next message of the current exchange.
    pub fn write(&mut self, message: &[u8], out: &mut Vec<u8>) {
        for Packet { head, body } in packets(&[], message, self.sequence) {
            out.extend(head.iter().chain(body));
            self.sequence = self.sequence.wrapping_add(1);
        }
    }

    pub fn expect_sequence(&mut self, sequence: u8) {
        self.sequence = sequence;
    }
}

/// The bytes to send, in two parts, so that a large body is not copied.
pub struct Packet<'a> {
    pub head: Vec<u8>,
    pub body: &'a [u8],
}

/// Cuts the message that `prefix` and `body` make up into packets, numbered from `sequence`.
pub fn packets<'a>(
    mut prefix: &[u8],
    mut body: &'a [u8],
    sequence: u8,
) -> impl Iterator<Item = Packet<'a>> {
    (0..=(prefix.len() + body.len()) / MAX_PAYLOAD).map(move |nth| {
        let prefix = std::mem::take(&mut prefix);
        let body = take_up_to(&mut body, MAX_PAYLOAD - prefix.len());
        let header =
            (prefix.len() + body.len()) as u32 | u32::from(sequence.wrapping_add(nth as u8)) << 24;
        Packet {
            head: [&header.to_le_bytes(), prefix].concat(),
            body,
        }
    })
}

/// A malformed reply ends the connection, but not the run.
pub fn protocol_error(malformed: Malformed) -> StreamError {
    StreamError::Connection(format!(
        "the reply does not follow the MySQL protocol: {malformed}"
    ))
}
