//! Binlog events: their bodies, and their bytes as a stream.

use std::rc::Rc;

use super::filler::SECRET;
use super::gtid::Origin;
use super::history::{Entry, Group, Shape};
use super::kind::TEXT_COLLATION;
use super::rows::{Edits, Op, Rows};
use super::table::CAPTURED_DB;
use super::tape::{Player, Recipe, Tape, put_int, put_packed, put_packed_bytes};
use super::{Dialect, Flavor, compress};
use crate::reach::Path;
use crate::story::count;

pub const HEADER: u64 = 19;

pub mod code {
    pub const QUERY: u8 = 2;
    pub const STOP: u8 = 3;
    pub const ROTATE: u8 = 4;
    pub const FORMAT: u8 = 15;
    pub const XID: u8 = 16;
    pub const TABLE_MAP: u8 = 19;
    pub const ROWS_V1: u8 = 23;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const ROWS_QUERY: u8 = 29;
    pub const ROWS_V2: u8 = 30;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE: u8 = 39;
    pub const PAYLOAD: u8 = 40;
    pub const TAGGED_GTID: u8 = 42;
    pub const ANNOTATE_ROWS: u8 = 160;
    pub const CHECKPOINT: u8 = 161;
    pub const MARIADB_GTID: u8 = 162;
    pub const GTID_LIST: u8 = 163;
    pub const COMPRESSED_QUERY: u8 = 165;
    pub const COMPRESSED_ROWS: u8 = 166;
    pub const ROWS_FRAGMENT: u8 = 172;
}

const THREAD_SPECIFIC: u16 = 0x04;
pub const ARTIFICIAL: u16 = 0x20;
pub const IGNORABLE: u16 = 0x80;

#[derive(Clone, Debug)]
pub struct Event {
    pub code: u8,
    pub flags: u16,
    pub timestamp: u32,
    pub origin: Origin,
    body: Rc<Tape>,
    body_size: u64,
}

impl Event {
    pub fn new(code: u8, timestamp: u32, origin: Origin, body: impl Into<Tape>) -> Self {
        let body = body.into();
        Self {
            code,
            flags: 0,
            timestamp,
            origin,
            body_size: body.size(),
            body: Rc::new(body),
        }
    }

    pub fn flagged(self, flags: u16) -> Self {
        Self { flags, ..self }
    }

    pub fn size(&self, checksum: bool) -> u64 {
        HEADER + self.body_size + if self.ends_in_crc(checksum) { 4 } else { 0 }
    }

    fn ends_in_crc(&self, checksum: bool) -> bool {
        checksum || self.code == code::FORMAT
    }

    fn header(&self, log_pos: u64, checksum: bool) -> [u8; HEADER as usize] {
        let mut header = [self.code; HEADER as usize];
        header[..4].copy_from_slice(&self.timestamp.to_le_bytes());
        header[5..9].copy_from_slice(&self.origin.server_id().to_le_bytes());
        header[9..13].copy_from_slice(&(self.size(checksum) as u32).to_le_bytes());
        header[13..17].copy_from_slice(&(log_pos as u32).to_le_bytes());
        header[17..].copy_from_slice(&self.flags.to_le_bytes());
        header
    }

    /// Gives the header to `sink`, and returns the rest.
    pub fn start(&self, log_pos: u64, checksum: bool, mut sink: impl FnMut(&[u8])) -> Remainder {
        let header = self.header(log_pos, checksum);
        sink(&header);
        let mut crc = self.ends_in_crc(checksum).then(crc32fast::Hasher::new);
        if let Some(crc) = &mut crc {
            crc.update(&header);
        }
        Remainder {
            body: self.body.clone(),
            player: Player::default(),
            crc,
        }
    }
}

/// What is left to send of an event.
#[derive(Debug)]
pub struct Remainder {
    body: Rc<Tape>,
    player: Player,
    crc: Option<crc32fast::Hasher>,
}

impl Remainder {
    /// Gives the next piece to `sink`, and says whether more follow.
    pub fn next(&mut self, mut sink: impl FnMut(&[u8])) -> bool {
        let piece = self.player.peek(&self.body);
        let count = piece.len();
        if count == 0 {
            if let Some(crc) = self.crc.take() {
                sink(&crc.finalize().to_le_bytes());
            }
            return false;
        }
        sink(piece);
        if let Some(crc) = &mut self.crc {
            crc.update(piece);
        }
        self.player.advance(count);
        true
    }
}

pub fn rotate_body(file: &str, position: u64) -> Vec<u8> {
    [&position.to_le_bytes(), file.as_bytes()].concat()
}

pub fn format_body(dialect: Dialect, checksum: bool, follows_start: bool) -> Vec<u8> {
    #[rustfmt::skip]
    const COMMON: &[(usize, u8)] = &[
        (2, 13), (4, 8), (9, 4), (11, 4), (17, 4), (18, 26), (19, 8), (23, 8), (24, 8), (25, 8), (26, 2),
        (30, 10), (31, 10), (32, 10),
    ];
    #[rustfmt::skip]
    let (types, own): (usize, &[(usize, u8)]) = match dialect.flavor {
        Flavor::MySql => (42, &[(15, 99), (33, 42), (34, 42), (36, 18), (37, 52), (39, 10), (40, 40)]),
        Flavor::MariaDb => (171, &[
            (1, 56), (15, 228), (161, 4), (162, 19), (163, 4), (165, 13), (166, 8), (167, 8), (168, 8),
            (169, 10), (170, 10), (171, 10),
        ]),
    };
    let mut out = Vec::with_capacity(58 + types);
    out.extend_from_slice(&[4, 0]);
    out.extend_from_slice(dialect.version().as_bytes());
    out.resize(52, 0);
    put_int(&mut out, follows_start.into(), 4);
    out.push(HEADER as u8);
    out.resize(57 + types, 0);
    for &(code, post_header) in COMMON.iter().chain(own) {
        out[56 + code] = post_header;
    }
    out.push(checksum.into());
    out
}

/// A group as one server logs it.
pub struct Encoded {
    pub events: Vec<Event>,
    /// For each of the group's entries, the event that is or holds it.
    pub homes: Vec<usize>,
}

pub fn encode(group: &Group, dialect: Dialect, checksum: bool) -> Encoded {
    let event = |(code, body): (u8, Tape)| {
        let flags = if code == code::ROWS_QUERY {
            IGNORABLE
        } else {
            0
        };
        Event::new(code, group.timestamp, group.gtid.origin, body).flagged(flags)
    };
    let mysql = dialect.flavor == Flavor::MySql;
    let mut events = Vec::with_capacity(group.entries.len() + 2);
    match group.shape {
        Shape::Ddl | Shape::XaEnd(_) => {}
        _ if !mysql => {}
        Shape::XaPrepare(xid) => events.push(event(query(&xid.statement("START"), false))),
        _ => events.push(event(query("BEGIN", false))),
    }
    let mut homes = Vec::with_capacity(group.entries.len());
    let deflate = group.compressed && !mysql;
    for entry in &group.entries {
        homes.push(1 + events.len());
        let mut whole = event(body(entry, group, dialect, deflate));
        if matches!(entry, Entry::SessionQuery { .. }) {
            whole.flags |= THREAD_SPECIFIC;
        }
        match dialect
            .fragment_size
            .filter(|&size| matches!(entry, Entry::Rows { .. }) && whole.body_size > size)
        {
            Some(size) => events.extend(
                fragments(&whole, size).map(|body| event((code::ROWS_FRAGMENT, body.into()))),
            ),
            None => events.push(whole),
        }
    }
    if mysql && group.compressed && group.shape != Shape::Ddl {
        events = vec![event((code::PAYLOAD, payload(&events).into()))];
        homes.fill(1);
    }
    let rest = events.iter().map(|event| event.size(checksum)).sum::<u64>();
    // MySQL's GTID event holds the group's length, of which its own is a part.
    let mut own = 0;
    loop {
        let (code, body) = match dialect.flavor {
            Flavor::MySql => mysql_gtid(group, dialect, rest + own),
            Flavor::MariaDb => (code::MARIADB_GTID, mariadb_gtid(group)),
        };
        let size = HEADER + body.len() as u64 + if checksum { 4 } else { 0 };
        if !mysql || std::mem::replace(&mut own, size) == size {
            events.insert(0, event((code, body.into())));
            return Encoded { events, homes };
        }
    }
}

fn body(entry: &Entry, group: &Group, dialect: Dialect, deflate: bool) -> (u8, Tape) {
    let (code, bytes) = match entry {
        Entry::Query(sql) => return query(sql, false),
        Entry::SessionQuery { sql, session } => {
            let (code, mut body) = query(sql, false);
            body.bytes[..4].copy_from_slice(&session.to_le_bytes());
            return (code, body);
        }
        Entry::Raw(code, body) => (*code, body.clone()),
        Entry::Ddl { sql, .. } => return query(sql, deflate),
        Entry::Rows {
            rows,
            ends_statement,
        } => {
            return rows_body(rows, *ends_statement, dialect.flavor, deflate);
        }
        Entry::Annotation(is_private) => {
            let value = if *is_private { SECRET } else { "#public#" };
            let text = ["UPDATE v SET pin = '", value, value, "'"].concat();
            match dialect.flavor {
                Flavor::MySql => (
                    code::ROWS_QUERY,
                    [&[text.len() as u8], text.as_bytes()].concat(),
                ),
                Flavor::MariaDb => (code::ANNOTATE_ROWS, text.into_bytes()),
            }
        }
        Entry::Map(table) => (code::TABLE_MAP, table.map(dialect)),
        Entry::Xid => (code::XID, group.gtid.number.to_le_bytes().to_vec()),
        Entry::XaPrepare { xid, one_phase } => {
            let fields: [&[u8]; 5] = [
                &[u8::from(*one_phase)],
                &[1, 0, 0, 0],
                &[1, 0, 0, 0],
                &[0; 4],
                &[xid.0],
            ];
            (code::XA_PREPARE, fields.concat())
        }
    };
    (code, bytes.into())
}

fn query(sql: &str, deflate: bool) -> (u8, Tape) {
    const COLLATION: u8 = TEXT_COLLATION;
    #[rustfmt::skip]
    const STATUS: &[u8] = &[
        0, 0, 0, 0, 0, // option flags
        1, 0, 0, 0x20, 0, 0, 0, 0, 0, // sql_mode: STRICT_TRANS_TABLES
        6, 3, b's', b't', b'd', // catalog
        4, COLLATION, 0, COLLATION, 0, COLLATION, 0, // client, connection and server
    ];
    let mut out = Vec::with_capacity(64 + sql.len());
    out.extend_from_slice(&[7, 0, 0, 0, 0, 0, 0, 0, CAPTURED_DB.len() as u8, 0, 0]);
    put_int(&mut out, STATUS.len() as u64, 2);
    out.extend_from_slice(STATUS);
    out.extend_from_slice(CAPTURED_DB.as_bytes());
    out.push(0);
    if deflate {
        put_deflated(&mut out, &sql.as_bytes().to_vec().into());
        return (code::COMPRESSED_QUERY, out.into());
    }
    out.extend_from_slice(sql.as_bytes());
    (code::QUERY, out.into())
}

/// Whether the rows of the table with this id are written under `foreign_key_checks=0`.
pub fn skips_cascades(table_id: u64) -> bool {
    table_id % 4 == 3
}

/// What ends a statement whose last table has had no row changed.
pub fn empty_rows(flavor: Flavor) -> Entry {
    let head = [0xff, 0xff, 0xff, 0, 0, 0, 1, 0];
    match flavor {
        Flavor::MySql => Entry::Raw(code::ROWS_V2, [&head[..], &[2, 0, 0]].concat()),
        Flavor::MariaDb => Entry::Raw(code::ROWS_V1, [&head[..], &[0]].concat()),
    }
}

pub fn rows_body(
    rows: &Rc<Rows>,
    ends_statement: bool,
    flavor: Flavor,
    deflate: bool,
) -> (u8, Tape) {
    let mut out = Tape::from(Vec::with_capacity(256));
    put_int(&mut out.bytes, rows.table.id, 6);
    put_int(
        &mut out.bytes,
        u64::from(ends_statement) | u64::from(skips_cascades(rows.table.id)) << 1,
        2,
    );
    if flavor == Flavor::MySql {
        put_int(&mut out.bytes, 2, 2);
    }
    let width = rows.table.columns.len();
    put_packed(&mut out.bytes, width as u64);
    for image in rows.images.into_iter().filter(|&image| image != 0) {
        put_int(&mut out.bytes, image | u64::MAX << width, width.div_ceil(8));
    }
    if deflate {
        let mut plain = Tape::default();
        plain.add(Recipe::Rows(rows.clone()));
        put_deflated(&mut out.bytes, &plain);
    } else {
        out.add(Recipe::Rows(rows.clone()));
    }
    let insert = match flavor {
        Flavor::MySql => code::ROWS_V2,
        Flavor::MariaDb if deflate => code::COMPRESSED_ROWS,
        Flavor::MariaDb => code::ROWS_V1,
    };
    let code = match rows.op {
        Op::Insert | Op::Read => insert,
        Op::Update if rows.edits != Edits::None => code::PARTIAL_UPDATE,
        Op::Update => insert + 1,
        Op::Delete => insert + 2,
    };
    (code, out)
}

/// The bodies of an event's fragments. Each starts with the count of fragments and its own number.
/// The first also has the size of the whole event, which has no checksum.
fn fragments(whole: &Event, size: u64) -> impl Iterator<Item = Vec<u8>> {
    count(Path::Fragmented);
    let mut bytes = Vec::new();
    let mut rest = whole.start(0, false, |piece| bytes.extend_from_slice(piece));
    while rest.next(|piece| bytes.extend_from_slice(piece)) {}
    let total = bytes.len().div_ceil(size as usize);
    (0..total).map(move |index| {
        let mut out = Vec::new();
        put_int(&mut out, total as u64, 4);
        put_int(&mut out, index as u64 + 1, 4);
        out.push((index == 0).into());
        if index == 0 {
            put_int(&mut out, bytes.len() as u64, 8);
        }
        out.extend(bytes.chunks(size as usize).nth(index).unwrap_or_default());
        out
    })
}

fn put_deflated(out: &mut Vec<u8>, plain: &Tape) {
    let size = plain.size();
    let width = size.ilog2() as usize / 8 + 1;
    out.push(0x80 | width as u8);
    out.extend_from_slice(&size.to_be_bytes()[8 - width..]);
    out.extend(compress::zlib(plain));
}

fn payload(events: &[Event]) -> Vec<u8> {
    let mut plain = Tape::default();
    for event in events {
        plain.put(&event.header(0, false));
        plain.append(&event.body);
    }
    let plain_size = events.iter().map(|event| event.size(false)).sum();
    let packed = compress::zstd(&plain);
    let mut out = Vec::new();
    for (field, value) in [(2, 0), (3, plain_size), (1, packed.len() as u64)] {
        let mut number = Vec::new();
        put_packed(&mut number, value);
        out.push(field);
        put_packed_bytes(&mut out, &number);
    }
    out.push(0);
    out.extend(packed);
    out
}

fn mysql_gtid(group: &Group, dialect: Dialect, group_size: u64) -> (u8, Vec<u8>) {
    const SERVER_VERSION: u64 = 80402;
    let gtid = group.gtid;
    let may_have_statements = group.shape == Shape::Ddl;
    let micros = u64::from(group.timestamp) * 1_000_000;
    let mut out = Vec::with_capacity(80);
    if gtid.lane == 0 {
        out.push(may_have_statements.into());
        out.extend_from_slice(&if dialect.gtids {
            gtid.origin.uuid()
        } else {
            [0; 16]
        });
        put_int(&mut out, if dialect.gtids { gtid.number } else { 0 }, 8);
        out.push(2);
        put_int(&mut out, gtid.number - 1, 8);
        put_int(&mut out, gtid.number, 8);
        put_int(&mut out, micros, 7);
        put_packed(&mut out, group_size);
        put_int(&mut out, SERVER_VERSION, 4);
        return (
            if dialect.gtids {
                code::GTID
            } else {
                code::ANONYMOUS_GTID
            },
            out,
        );
    }
    let varints = |out: &mut Vec<u8>, values: &[u64]| {
        for value in values {
            let width = (value | 1).ilog2() as usize / 7 + 1;
            put_int(out, value << width | ((1 << (width - 1)) - 1), width);
        }
    };
    varints(&mut out, &[1, 0, 0, 0, may_have_statements.into(), 1]);
    varints(&mut out, &gtid.origin.uuid().map(u64::from));
    varints(&mut out, &[2, gtid.number * 2, 3, gtid.tag().len() as u64]);
    out.extend_from_slice(gtid.tag().as_bytes());
    varints(&mut out, &[4, (gtid.number - 1) * 2, 5, gtid.number * 2]);
    varints(&mut out, &[6, micros, 8, group_size, 9, SERVER_VERSION]);
    out[1] = out.len() as u8 * 2;
    (code::TAGGED_GTID, out)
}

fn mariadb_gtid(group: &Group) -> Vec<u8> {
    let mut out = Vec::with_capacity(20);
    put_int(&mut out, group.gtid.number, 8);
    put_int(&mut out, group.gtid.lane as u64, 4);
    out.push(match group.shape {
        Shape::Transaction => 0x0c,
        Shape::MyIsam => 0x08,
        Shape::Ddl => 0x29,
        Shape::CreateAsSelect => 0x28,
        Shape::XaPrepare(_) => 0x4c,
        Shape::XaEnd(_) => 0x8d,
    });
    match group.shape {
        Shape::XaPrepare(xid) | Shape::XaEnd(xid) => {
            out.extend_from_slice(&[1, 0, 0, 0, 1, 0, xid.0])
        }
        _ => out.resize(19, 0),
    }
    out
}
