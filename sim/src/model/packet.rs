//! The packets that a server sends.

use super::tape::{put_int, put_packed_bytes};
use crate::reach::Path;
use crate::story::reached;

pub const LARGEST_PACKET: u64 = 0xff_ffff;

const TEXT: u8 = 253;

/// Cuts messages into packets as their bytes come.
#[derive(Debug, Default)]
pub struct Outbox {
    pub bytes: Vec<u8>,
    pub sequence: u8,
    message_left: u64,
    packet_left: usize,
    packet_is_full: bool,
}

impl Outbox {
    pub fn begin(&mut self, size: u64) {
        self.message_left = size;
        self.open_packet();
    }

    fn open_packet(&mut self) {
        let size = self.message_left.min(LARGEST_PACKET);
        put_int(&mut self.bytes, size | u64::from(self.sequence) << 24, 4);
        self.sequence = self.sequence.wrapping_add(1);
        self.message_left -= size;
        self.packet_left = size as usize;
        self.packet_is_full = size == LARGEST_PACKET;
    }

    pub fn put(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            assert!(self.packet_left > 0, "a message is longer than announced");
            let (now, later) = bytes.split_at(bytes.len().min(self.packet_left));
            self.bytes.extend_from_slice(now);
            self.packet_left -= now.len();
            if self.packet_left == 0 && self.packet_is_full {
                self.open_packet();
            }
            bytes = later;
        }
    }

    pub fn message(&mut self, parts: &[&[u8]]) {
        self.begin(parts.iter().map(|part| part.len() as u64).sum());
        parts.iter().for_each(|part| self.put(part));
    }

    pub fn ok(&mut self) {
        self.message(&[&[0, 0, 0, 2, 0, 0, 0]]);
    }

    pub fn eof(&mut self) {
        self.message(&[&[0xfe, 0, 0, 2, 0]]);
    }

    pub fn error(&mut self, number: u16, text: &str) {
        self.message(&[&[0xff], &number.to_le_bytes(), b"#HY000", text.as_bytes()]);
    }

    /// As after `KILL QUERY`.
    pub fn killed(&mut self) {
        reached!(Path::QueryKilled, "server: kills the query");
        self.error(1317, "Query execution was interrupted");
    }

    pub fn column(&mut self, name: &str, kind: u8) {
        let facts = [0, 12, 45, 0, 0, 4, 0, 0, kind, 0, 0, 0, 0, 0];
        self.message(&[
            b"\x03def\0\0\0",
            &[name.len() as u8],
            name.as_bytes(),
            &facts,
        ]);
    }

    pub fn result<'a, const N: usize>(
        &mut self,
        columns: [&str; N],
        rows: impl IntoIterator<Item = [Option<&'a str>; N]>,
    ) {
        self.message(&[&[N as u8]]);
        columns.iter().for_each(|name| self.column(name, TEXT));
        self.eof();
        let mut message = Vec::with_capacity(128);
        for row in rows {
            message.clear();
            for cell in row {
                match cell {
                    Some(text) => put_packed_bytes(&mut message, text.as_bytes()),
                    None => message.push(251),
                }
            }
            self.message(&[&message]);
        }
        self.eof();
    }
}
