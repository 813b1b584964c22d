//! The header that every event starts with, and the kinds of event.

use binspool_types::bytes::Fields;
use binspool_types::error::Malformed;

pub const HEADER_SIZE: usize = 19;
pub const CHECKSUM_SIZE: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub timestamp: u32,
    pub kind: u8,
    pub server_id: u32,
    /// With header and checksum.
    pub size: u32,
    /// The low 32 bits of where the event ends, or zero if the server does not say.
    pub end: u32,
    pub flags: u16,
}

impl Header {
    pub const FILE_IN_USE: u16 = 0x01;
    pub const THREAD_SPECIFIC: u16 = 0x04;
    pub const SUPPRESS_USE: u16 = 0x08;
    pub const ARTIFICIAL: u16 = 0x20;
    pub const IGNORABLE: u16 = 0x80;

    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Fields::new(bytes);
        Ok(Self {
            timestamp: fields.u32()?,
            kind: fields.u8()?,
            server_id: fields.u32()?,
            size: fields.u32()?,
            end: fields.u32()?,
            flags: fields.u16()?,
        })
    }

    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

pub mod kind {
    pub const QUERY: u8 = 2;
    pub const STOP: u8 = 3;
    pub const ROTATE: u8 = 4;
    pub const INTVAR: u8 = 5;
    pub const APPEND_BLOCK: u8 = 9;
    pub const DELETE_FILE: u8 = 11;
    pub const RAND: u8 = 13;
    pub const USER_VAR: u8 = 14;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const BEGIN_LOAD_QUERY: u8 = 17;
    pub const EXECUTE_LOAD_QUERY: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const WRITE_ROWS_V1: u8 = 23;
    pub const UPDATE_ROWS_V1: u8 = 24;
    pub const DELETE_ROWS_V1: u8 = 25;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const IGNORABLE: u8 = 28;
    pub const ROWS_QUERY: u8 = 29;
    pub const WRITE_ROWS: u8 = 30;
    pub const UPDATE_ROWS: u8 = 31;
    pub const DELETE_ROWS: u8 = 32;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const TRANSACTION_CONTEXT: u8 = 36;
    pub const VIEW_CHANGE: u8 = 37;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE_ROWS: u8 = 39;
    pub const TRANSACTION_PAYLOAD: u8 = 40;
    pub const TAGGED_GTID: u8 = 42;
    pub const ANNOTATE_ROWS: u8 = 160;
    pub const BINLOG_CHECKPOINT: u8 = 161;
    pub const MARIADB_GTID: u8 = 162;
    pub const GTID_LIST: u8 = 163;
    pub const START_ENCRYPTION: u8 = 164;
    pub const QUERY_COMPRESSED: u8 = 165;
    pub const WRITE_ROWS_COMPRESSED_V1: u8 = 166;
    pub const UPDATE_ROWS_COMPRESSED_V1: u8 = 167;
    pub const DELETE_ROWS_COMPRESSED_V1: u8 = 168;
    pub const WRITE_ROWS_COMPRESSED: u8 = 169;
    pub const UPDATE_ROWS_COMPRESSED: u8 = 170;
    pub const DELETE_ROWS_COMPRESSED: u8 = 171;
    pub const PARTIAL_ROW_DATA: u8 = 172;

    /// Events that hold no change of their own. Those that serve a statement logged as text are
    /// followed by that statement, which is not passed over.
    pub fn is_passed_over(kind: u8) -> bool {
        matches!(
            kind,
            STOP | INTVAR
                | APPEND_BLOCK
                | DELETE_FILE
                | RAND
                | USER_VAR
                | BEGIN_LOAD_QUERY
                | IGNORABLE
                | TRANSACTION_CONTEXT
                | VIEW_CHANGE
                | BINLOG_CHECKPOINT
                | START_ENCRYPTION
        )
    }

    pub fn is_gtid(kind: u8) -> bool {
        matches!(kind, GTID | ANONYMOUS_GTID | TAGGED_GTID | MARIADB_GTID)
    }

    /// Events that only come when no transaction is open.
    pub fn is_between_transactions(kind: u8) -> bool {
        is_gtid(kind)
            || matches!(
                kind,
                STOP | ROTATE
                    | FORMAT_DESCRIPTION
                    | PREVIOUS_GTIDS
                    | BINLOG_CHECKPOINT
                    | GTID_LIST
                    | START_ENCRYPTION
            )
    }
}
