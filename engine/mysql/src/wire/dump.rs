//! The dump: one message for each event, passed on in slices as they come.

use std::time::Duration;

use binspool_types::bytes::fill;
use binspool_types::error::Malformed;
use binspool_types::gtid::GtidSet;
use binspool_types::server::{Flavor, ServerError};
use mysql_common::packets::{BinlogDumpFlags, ComBinlogDump};
use mysql_common::proto::MySerialize;

use super::packet::{EOF, ERR, Next, OK, PacketReader, protocol_error};
use crate::binlog::{EventStream, Handler};
use crate::position::FIRST_EVENT;
use crate::stream_error::StreamError;

const COM_BINLOG_DUMP_GTID: u8 = 0x1e;
/// Without this flag, MariaDB leaves gaps between events.
const SEND_ANNOTATIONS: u16 = 0x02;
const THROUGH_GTID: u16 = 0x04;
const MAX_ERROR: usize = 4096;

pub struct DumpRequest {
    pub flavor: Flavor,
    pub replica_id: u32,
    pub heartbeat: Duration,
    pub start: DumpStart,
}

pub enum DumpStart {
    At { file: String, offset: u32 },
    After(GtidSet),
}

impl DumpRequest {
    /// The statement to run before the dump.
    pub fn preamble(&self) -> String {
        let nanoseconds = self.heartbeat.as_nanos();
        // A slow disk may leave the socket unread for long, so the server must not give up on it.
        let mut sql = format!(
            "SET @master_binlog_checksum='NONE', @source_binlog_checksum='NONE', \
             @master_heartbeat_period={nanoseconds}, @source_heartbeat_period={nanoseconds}, \
             @mariadb_slave_capability=4, SESSION net_write_timeout=3600"
        );
        if let (Flavor::MariaDb, DumpStart::After(gtids)) = (self.flavor, &self.start) {
            // A set prints only digits, letters and punctuation that needs no escape.
            sql += &format!(", @slave_connect_state='{gtids}'");
        }
        sql
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let (file, offset) = match (self.flavor, &self.start) {
            (Flavor::MySql, DumpStart::After(gtids)) => return self.encode_gtid_dump(gtids),
            (Flavor::MariaDb, DumpStart::After(_)) => ("", FIRST_EVENT as u32),
            (_, DumpStart::At { file, offset }) => (file.as_str(), *offset),
        };
        let flags = if self.flavor == Flavor::MariaDb {
            SEND_ANNOTATIONS
        } else {
            0
        };
        let mut bytes = Vec::new();
        ComBinlogDump::new(self.replica_id)
            .with_filename(file.as_bytes())
            .with_pos(offset)
            .with_flags(BinlogDumpFlags::from_bits_retain(flags))
            .serialize(&mut bytes);
        bytes
    }

    /// `mysql_common` leaves out a byte of a tagged set's header that the server itself writes.
    fn encode_gtid_dump(&self, gtids: &GtidSet) -> Vec<u8> {
        let set = gtids.encode_mysql();
        let no_file_name = 0u32;
        [
            &[COM_BINLOG_DUMP_GTID][..],
            &THROUGH_GTID.to_le_bytes(),
            &self.replica_id.to_le_bytes(),
            &no_file_name.to_le_bytes(),
            &FIRST_EVENT.to_le_bytes(),
            &(set.len() as u32).to_le_bytes(),
            &set,
        ]
        .concat()
    }
}

pub struct Dump {
    packets: PacketReader,
    message: Message,
}

enum Message {
    NotStarted,
    Event,
    Error(Vec<u8>),
}

impl Dump {
    pub(super) fn new(packets: PacketReader) -> Self {
        Self {
            packets,
            message: Message::NotStarted,
        }
    }

    /// Consumes `input` until it is empty or the handler is not ready.
    pub fn feed(
        &mut self,
        input: &mut &[u8],
        events: &mut EventStream,
        handler: &mut impl Handler,
    ) -> Result<(), StreamError> {
        while handler.is_ready() {
            match (
                self.packets.peek(input).map_err(protocol_error)?,
                &mut self.message,
            ) {
                (Next::NeedMore, _) => return events.feed(&mut &[][..], handler),
                (Next::Payload(bytes), Message::NotStarted) => {
                    self.message = match bytes[0] {
                        OK => Message::Event,
                        ERR => Message::Error(Vec::new()),
                        EOF => {
                            return Err(StreamError::Connection(
                                "the server ended the dump".into(),
                            ));
                        }
                        _ => {
                            return Err(protocol_error(Malformed(
                                "a message of the dump is no event",
                            )));
                        }
                    };
                    self.packets.consume(input, 1);
                }
                (Next::Payload(bytes), Message::Event) => {
                    let mut rest = bytes;
                    events.feed(&mut rest, handler)?;
                    self.packets.consume(input, bytes.len() - rest.len());
                }
                (Next::Payload(bytes), Message::Error(text)) => {
                    fill(text, MAX_ERROR, &mut { bytes });
                    self.packets.consume(input, bytes.len());
                }
                (Next::MessageEnd, Message::Error(text)) => {
                    return Err(StreamError::Refused(
                        ServerError::parse(text).map_err(protocol_error)?,
                    ));
                }
                (Next::MessageEnd, _) if events.is_between_events() => {
                    self.packets.finish_message();
                    self.message = Message::NotStarted;
                }
                (Next::MessageEnd, _) => {
                    // A compressed event may still hold output.
                    events.feed(&mut &[][..], handler)?;
                    if handler.is_ready() && !events.is_between_events() {
                        return Err(Malformed("an event is longer than its message").into());
                    }
                }
            }
        }
        Ok(())
    }
}
