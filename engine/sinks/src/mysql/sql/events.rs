//! Inserts as binlog events in a `BINLOG` statement, which MySQL applies without parsing a value.

use base64::Engine;
use binspool_mysql::binlog::{CHECKSUM_SIZE, HEADER_SIZE, kind};
use binspool_types::base64::ENGINE;
use binspool_types::row::{Encoding, TableLayout, TableName};
use binspool_types::server::ServerVersion;

/// Each statement maps its one table anew.
const TABLE_ID: [u8; 6] = [1, 0, 0, 0, 0, 0];
/// In an event's header.
const SIZE_AT: usize = 9;
const STATEMENT_END: u8 = 1;
const NO_FOREIGN_KEY_CHECKS: u8 = 2;

/// The server scans a long literal faster if no character can take two bytes. For a source before
/// 8.0.18 it does not search each row for the columns of functional indexes, which these tables lack.
pub(super) const BEFORE_EVENTS: &str =
    "SET character_set_client=binary/*!80018 ,immediate_server_version=80017*/";
/// An event also sets the session's clock.
pub(super) const AFTER_EVENTS: &str = "SET character_set_client=utf8mb4,timestamp=DEFAULT\
    /*!80018 ,immediate_server_version=DEFAULT*/";

/// What a session must run, outside a transaction, before it takes events.
pub fn event_setup(target: ServerVersion) -> String {
    // A format description leaves `gtid_next` undecided. Setting it first shows whether the account may.
    const AUTOMATIC: &str = "SET gtid_next = 'AUTOMATIC'";
    let number = target.number;
    let version = format!(
        "{}.{}.{}",
        number / 10_000,
        number / 100 % 100,
        number % 100
    );
    // The fixed part of each kind of event. Only those of the kinds that are sent count.
    let mut sizes = [0; kind::XA_PREPARE as usize];
    sizes[usize::from(kind::FORMAT_DESCRIPTION) - 1] = 57 + sizes.len() as u8;
    sizes[usize::from(kind::TABLE_MAP) - 1] = 8;
    sizes[usize::from(kind::WRITE_ROWS) - 1] = 10;
    let (binlog_version, never_created, no_checksums) = ([4, 0], [0; 4], [0; 1 + CHECKSUM_SIZE]);
    let mut event = Vec::new();
    put_event(
        kind::FORMAT_DESCRIPTION,
        0,
        &[
            &binlog_version,
            format!("{version:\0<50}").as_bytes(),
            &never_created,
            &[HEADER_SIZE as u8],
            &sizes,
            &no_checksums,
        ],
        &mut event,
    );
    format!(
        "{BEFORE_EVENTS}; {AFTER_EVENTS}; {AUTOMATIC}; BINLOG '{}'; {AUTOMATIC}",
        ENGINE.encode(event)
    )
}

/// How events name and describe a table.
#[derive(Debug)]
pub(super) struct EventTable {
    map: Vec<u8>,
    /// A rows event up to its rows.
    rows_head: Vec<u8>,
}

impl EventTable {
    /// `None` if a column is not stored alike by every MySQL, or is checked only on its way through SQL.
    pub fn new(layout: &TableLayout, name: &TableName) -> Option<Self> {
        let count = layout.columns.len();
        let (mut types, mut metadata) = (Vec::new(), Vec::new());
        let mut nullable = vec![0; count.div_ceil(8)];
        for (index, column) in layout.columns.iter().enumerate() {
            let (code, details) = column_type(column.encoding)?;
            types.push(code);
            metadata.extend(details);
            nullable[index / 8] |= u8::from(column.nullable) << (index % 8);
        }
        let mut map = [&TABLE_ID[..], &[0, 0]].concat();
        for part in [&name.db, &name.table] {
            map.push(u8::try_from(part.len()).ok().filter(|&it| it < 251)?);
            map.extend(part.bytes().chain([0]));
        }
        for part in [&types, &metadata] {
            put_packed(part.len(), &mut map)?;
            map.extend(part);
        }
        map.extend(nullable);
        let flags_and_no_extra = [STATEMENT_END | NO_FOREIGN_KEY_CHECKS, 0, 2, 0];
        let mut rows_head = [&TABLE_ID[..], &flags_and_no_extra].concat();
        put_packed(count, &mut rows_head)?;
        rows_head.resize(rows_head.len() + count.div_ceil(8), 0xff);
        Some(Self { map, rows_head })
    }

    /// `events` is empty. Rows that have every column are then appended to it.
    pub fn begin_insert(&self, timestamp: u32, events: &mut Vec<u8>) {
        put_event(kind::TABLE_MAP, timestamp, &[&self.map], events);
        put_event(kind::WRITE_ROWS, timestamp, &[&self.rows_head], events);
    }

    pub fn write_insert(&self, events: &mut [u8], sql: &mut Vec<u8>) {
        let rows_event = &mut events[HEADER_SIZE + self.map.len()..];
        let size = (rows_event.len() as u32).to_le_bytes();
        rows_event[SIZE_AT..][..size.len()].copy_from_slice(&size);
        sql.extend_from_slice(b"BINLOG '");
        let start = sql.len();
        sql.resize(start + events.len().div_ceil(3) * 4, 0);
        let encoded = ENGINE.encode_slice(events, &mut sql[start..]);
        encoded.expect("room was made for it");
        sql.push(b'\'');
    }
}

fn put_event(kind: u8, timestamp: u32, body: &[&[u8]], out: &mut Vec<u8>) {
    let size = HEADER_SIZE + body.iter().map(|part| part.len()).sum::<usize>();
    let (server_id, end_and_flags) = ([0; 4], [0; 6]);
    let (timestamp, size) = (timestamp.to_le_bytes(), (size as u32).to_le_bytes());
    let header = [&timestamp[..], &[kind], &server_id, &size, &end_and_flags];
    for part in header.iter().chain(body) {
        out.extend_from_slice(part);
    }
}

fn put_packed(number: usize, out: &mut Vec<u8>) -> Option<()> {
    match u16::try_from(number).ok()?.to_le_bytes() {
        [small @ ..=250, 0] => out.push(small),
        [low, high] => out.extend([252, low, high]),
    }
    Some(())
}

/// A table map's type code and metadata.
fn column_type(encoding: Encoding) -> Option<(u8, Vec<u8>)> {
    Some(match encoding {
        Encoding::Int { bytes: 3 } => (9, vec![]),
        Encoding::Int { bytes: 4 } => (3, vec![]),
        Encoding::Int { bytes } => (bytes, vec![]),
        Encoding::Float => (4, vec![4]),
        Encoding::Double => (5, vec![8]),
        Encoding::Decimal { precision, scale } => (246, vec![precision, scale]),
        Encoding::Bit { bits } => (16, vec![bits % 8, bits / 8]),
        Encoding::Year => (13, vec![]),
        Encoding::Date => (10, vec![]),
        Encoding::Timestamp { digits } => (17, vec![digits]),
        Encoding::DateTime { digits } => (18, vec![digits]),
        Encoding::Time { digits } => (19, vec![digits]),
        Encoding::Char { max_bytes } => {
            let [low, high] = max_bytes.to_le_bytes();
            (254, vec![254 ^ (high & 3) << 4, low])
        }
        Encoding::VarChar {
            max_bytes,
            compressed: false,
        } => (15, max_bytes.to_le_bytes().into()),
        Encoding::Blob {
            length_bytes,
            compressed: false,
        } => (252, vec![length_bytes]),
        Encoding::Enum { bytes } => (254, vec![247, bytes]),
        Encoding::Set { bytes } => (254, vec![248, bytes]),
        Encoding::Json { length_bytes } => (245, vec![length_bytes]),
        _ => return None,
    })
}
