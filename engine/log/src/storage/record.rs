//! The payloads of frames. Those that every transaction has are binary; the rest are JSON.
//!
//! Decoders ignore trailing bytes and unknown keys, which leaves later releases room.

use std::io::{BufReader, Read};

use binspool_mysql::position::{EventBoundary, Fingerprint, SourceCursor};
use binspool_mysql::schema::{Catalog, CatalogEdit};
use binspool_mysql::signature::Signature;
use binspool_types::bytes::{Fields, put_sized, put_varint};
use binspool_types::change::Transaction;
use binspool_types::error::Malformed;
use binspool_types::gtid::{Gtid, GtidSource};
use binspool_types::row::{RowOp, RowsHead};
use binspool_types::serde_util::is_default;
use binspool_types::xa::XaId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Address, CopyChange, GroupSummary, Tally};

const UNFIT_JSON: Malformed = Malformed("a record's JSON is not what its kind holds");

pub(super) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    serde_json::from_slice(bytes).map_err(|_| UNFIT_JSON)
}

pub(super) fn read_json<T: DeserializeOwned>(mut bytes: impl Read) -> Result<T, Malformed> {
    // A slice is parsed several times faster than a stream.
    const SMALL: usize = 16 << 10;
    let mut start = Vec::with_capacity(SMALL);
    if (&mut bytes)
        .take(SMALL as u64)
        .read_to_end(&mut start)
        .map_err(|_| UNFIT_JSON)?
        < SMALL
    {
        return from_json(&start);
    }
    serde_json::from_reader(BufReader::with_capacity(1024, start.chain(bytes)))
        .map_err(|_| UNFIT_JSON)
}

pub(super) fn put_json(out: impl std::io::Write, value: &impl Serialize) {
    serde_json::to_writer(out, value)
        .expect("records have string keys, and memory takes every byte");
}

/// Opens a group: the records of one source transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Begin<'a> {
    pub server_id: u32,
    pub offset: u64,
    pub file: &'a str,
    /// The id of the session, where the binlog has it.
    pub thread: Option<u32>,
}

impl<'a> Begin<'a> {
    /// The GTID is here too, for a reader that does not wait for the commit.
    pub fn encode(&self, gtid: Option<&Gtid>, out: &mut Vec<u8>) {
        put_varint(out, self.server_id.into());
        put_varint(out, self.offset);
        put_sized(out, self.file.as_bytes());
        put_gtid(out, gtid);
        self.thread.inspect(|&id| put_varint(out, id.into()));
    }

    pub fn decode(bytes: &'a [u8]) -> Result<(Self, Option<Gtid>), Malformed> {
        let mut fields = Fields::new(bytes);
        let mut begin = Self {
            server_id: small(&mut fields)?,
            offset: fields.varint()?,
            file: text(&mut fields)?,
            thread: None,
        };
        let gtid = read_gtid(&mut fields)?;
        begin.thread = small(&mut fields).ok();
        Ok((begin, gtid))
    }
}

/// The start of a `Rows` frame, or the whole of a `LongRow` frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowsRecord<'a> {
    /// Where the table's columns are.
    pub table: Address,
    /// The database and the table. In format 1 the record at `table` has them.
    pub name: Option<[&'a str; 2]>,
    pub head: RowsHead<'a>,
}

const SKIPS_CASCADES: u8 = 0x80;
const HAS_NAME: u8 = 0x40;
const NEEDS_EDITS: u8 = 0x20;
const OPS: [RowOp; 5] = [
    RowOp::Insert,
    RowOp::Update,
    RowOp::PartialUpdate,
    RowOp::Delete,
    RowOp::Read,
];

impl<'a> RowsRecord<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let head = &self.head;
        let op = OPS.iter().take_while(|&&op| op != head.op).count() as u8;
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        out.push(
            op | flag(head.skips_cascades, SKIPS_CASCADES)
                | flag(self.name.is_some(), HAS_NAME)
                | flag(head.needs_edits, NEEDS_EDITS),
        );
        self.table.put_varints(out);
        for part in self.name.iter().flatten() {
            put_sized(out, part.as_bytes());
        }
        for number in [
            head.table_id,
            head.position,
            head.timestamp.into(),
            head.first_row,
            head.count,
        ] {
            put_varint(out, number);
        }
        put_sized(out, head.first_columns);
        put_sized(out, head.second_columns);
    }

    /// Also returns the rows that follow.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let mut fields = Fields::new(bytes);
        let first = fields.u8()?;
        let op = *OPS
            .get(usize::from(
                first & !(SKIPS_CASCADES | HAS_NAME | NEEDS_EDITS),
            ))
            .ok_or(Malformed("rows have an unknown operation"))?;
        let table = Address::read_varints(&mut fields)?;
        let name = match first & HAS_NAME {
            0 => None,
            _ => Some([text(&mut fields)?, text(&mut fields)?]),
        };
        let head = RowsHead {
            op,
            skips_cascades: first & SKIPS_CASCADES != 0,
            needs_edits: first & NEEDS_EDITS != 0,
            table_id: fields.varint()?,
            position: fields.varint()?,
            timestamp: small(&mut fields)?,
            first_row: fields.varint()?,
            count: fields.varint()?,
            first_columns: fields.sized()?,
            second_columns: fields.sized()?,
        };
        // Each row takes a byte at least, and a long row's lie in other frames.
        if head.count == 0
            || head.count > fields.rest().len().max(1) as u64
            || head.first_row > i64::MAX as u64
        {
            return Err(Malformed("a count of rows is impossible"));
        }
        Ok((Self { table, name, head }, fields.rest()))
    }
}

/// Ends a source transaction. One that left nothing in the log has no `Begin`.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    /// Zero if the commit makes no change visible.
    pub txn: u64,
    /// How many changes the log has made visible, these included.
    pub total_changes: u64,
    pub timestamp: u32,
    pub xid: Option<u64>,
    pub gtid: Option<Gtid>,
    /// The group is no new transaction of the source: the log held it already, or a snapshot made it.
    pub repeated: bool,
    pub place: EventBoundary,
    pub signature: Option<Signature>,
    pub effects: Effects,
}

/// What few commits have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Effects {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schema: Vec<CatalogEdit>,
    /// The group's changes stay invisible until a later commit names them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepares: Option<super::Prepared>,
    /// This prepared transaction is committed or rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolves: Option<XaId>,
    /// The `Begin` of the prepared group, or of the chunk, whose changes this commit makes visible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes_at: Option<Address>,
    /// The rows of that chunk, counted from zero and rising, that the binlog has overtaken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_copy: bool,
    /// Tells a snapshot's transaction from another that a restored log makes in its place.
    #[serde(skip_serializing_if = "is_default")]
    pub copy_digest: u32,
    /// The sinks that alone get this part of a copy. Empty for all readers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub audience: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<CopyChange>,
    /// Only a large group of rows has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Box<GroupSummary>>,
    /// Some of the group's rows were written under `foreign_key_checks=0`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skips_foreign_keys: bool,
}

const HAS_XID: u8 = 1;
const REPEATED: u8 = 2;
const HAS_FINGERPRINT: u8 = 4;
const HAS_EFFECTS: u8 = 8;
const HAS_SIGNATURE: u8 = 16;

impl Commit {
    /// Fills in what the `Begin` does not tell.
    #[inline]
    pub fn describe(&self, transaction: &mut Transaction) {
        (transaction.txn, transaction.gtid) = (self.txn, self.gtid.clone());
        (transaction.timestamp, transaction.xid) = (self.timestamp, self.xid);
        (transaction.is_copy, transaction.copy_digest) =
            (self.effects.is_copy, self.effects.copy_digest);
        let last_size = self.place.after.map_or(0, |event| event.size.into());
        transaction.commit_position = self.place.offset.saturating_sub(last_size);
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let has_effects = self.effects != Effects::default();
        let flags = [
            (self.xid.is_some(), HAS_XID),
            (self.repeated, REPEATED),
            (self.place.after.is_some(), HAS_FINGERPRINT),
            (has_effects, HAS_EFFECTS),
            (self.signature.is_some(), HAS_SIGNATURE),
        ];
        out.push(
            flags
                .iter()
                .filter(|(is_set, _)| *is_set)
                .map(|(_, flag)| flag)
                .sum(),
        );
        for number in [
            self.txn,
            self.total_changes,
            self.timestamp.into(),
            self.place.offset,
            self.place.seekable.into(),
        ] {
            put_varint(out, number);
        }
        put_gtid(out, self.gtid.as_ref());
        if let Some(xid) = self.xid {
            put_varint(out, xid);
        }
        if let Some(event) = self.place.after {
            out.push(event.kind);
            put_varint(out, event.size.into());
            put_varint(out, event.timestamp.into());
            out.extend(event.crc.to_le_bytes());
        }
        if has_effects {
            let mut json = Vec::new();
            put_json(&mut json, &self.effects);
            put_sized(out, &json);
        }
        if let Some(signature) = self.signature {
            put_varint(out, self.timestamp.wrapping_sub(signature.time).into());
            for digest in [signature.table, signature.layout, signature.row] {
                out.extend(digest.to_le_bytes());
            }
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let fields = &mut Fields::new(bytes);
        let flags = fields.u8()?;
        let has = |flag| flags & flag != 0;
        let (txn, total_changes, timestamp) = (fields.varint()?, fields.varint()?, small(fields)?);
        let mut place = EventBoundary {
            offset: fields.varint()?,
            seekable: small(fields)?,
            after: None,
        };
        let gtid = read_gtid(fields)?;
        let xid = has(HAS_XID).then(|| fields.varint()).transpose()?;
        if has(HAS_FINGERPRINT) {
            place.after = Some(Fingerprint {
                kind: fields.u8()?,
                size: small(fields)?,
                timestamp: small(fields)?,
                crc: fields.u32()?,
            });
        }
        let effects = if has(HAS_EFFECTS) {
            from_json(fields.sized()?)?
        } else {
            Effects::default()
        };
        let signature = match has(HAS_SIGNATURE) {
            true => Some(Signature {
                time: timestamp.wrapping_sub(small(fields)?),
                table: fields.u16()?,
                layout: fields.u16()?,
                row: fields.u16()?,
            }),
            false => None,
        };
        Ok(Self {
            txn,
            total_changes,
            timestamp,
            xid,
            gtid,
            repeated: has(REPEATED),
            place,
            signature,
            effects,
        })
    }
}

/// A change of state between transactions: another file or server, or definitions read from outside the binlog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub source: SourceCursor,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schema: Vec<CatalogEdit>,
    /// Tables that are set after `schema`. This form is far smaller than a change for each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tables: Catalog,
    /// The CRC of the `--schema` file that the definitions come from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_file: Option<u32>,
}

impl Update {
    pub fn moving_to(source: SourceCursor) -> Self {
        Self::with_schema(source, Vec::new())
    }

    /// No change may drop a table or a database.
    pub fn with_schema(source: SourceCursor, changes: Vec<CatalogEdit>) -> Self {
        let (schema, tables) = Catalog::split_off_tables(changes);
        Self {
            source,
            schema,
            tables,
            schema_file: None,
        }
    }

    pub fn changes_schema(&self) -> bool {
        !self.schema.is_empty() || !is_default(&self.tables)
    }
}

/// Says that the open group is verified up to here, and holds what it takes to go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgressRecord {
    pub place: EventBoundary,
    pub changes: u64,
    pub savepoint: Option<Address>,
    /// The bodies of the current statement's table map events.
    pub table_maps: Vec<Vec<u8>>,
    pub schema: Vec<CatalogEdit>,
    /// A digest of the filters: under others, the transaction is fetched again.
    pub filters: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<CopyChange>,
    /// The group may have changed a key with a partial row image.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moves_parts: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    /// `None` if the group will get no summary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tally: Option<Tally>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_foreign_keys: bool,
}

#[inline(always)]
fn small(fields: &mut Fields<'_>) -> Result<u32, Malformed> {
    u32::try_from(fields.varint()?).map_err(|_| Malformed("a number does not fit its field"))
}

fn put_gtid(out: &mut Vec<u8>, gtid: Option<&Gtid>) {
    match gtid {
        None => out.push(0),
        Some(Gtid::MySql { source, number }) => {
            out.push(1);
            out.extend(source.uuid);
            put_sized(out, source.tag.as_bytes());
            put_varint(out, *number);
        }
        Some(&Gtid::MariaDb {
            domain,
            server_id,
            sequence,
        }) => {
            out.push(2);
            for number in [domain.into(), server_id.into(), sequence] {
                put_varint(out, number);
            }
        }
    }
}

#[inline(always)]
fn read_gtid(fields: &mut Fields<'_>) -> Result<Option<Gtid>, Malformed> {
    Ok(match fields.u8()? {
        0 => None,
        1 => Some(Gtid::MySql {
            source: GtidSource::new(fields.array()?, fields.sized()?)?,
            number: fields.varint()?,
        }),
        2 => Some(Gtid::MariaDb {
            domain: small(fields)?,
            server_id: small(fields)?,
            sequence: fields.varint()?,
        }),
        _ => return Err(Malformed("a GTID is of an unknown flavor")),
    })
}

pub(super) fn text<'a>(fields: &mut Fields<'a>) -> Result<&'a str, Malformed> {
    str::from_utf8(fields.sized()?).map_err(|_| Malformed("a name in a record is not UTF-8"))
}
