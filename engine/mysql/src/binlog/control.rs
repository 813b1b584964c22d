//! The small events that frame files and transactions.

use binspool_types::bytes::Fields;
use binspool_types::error::Malformed;
use binspool_types::gtid::{Gtid, GtidSet, GtidSource};
use binspool_types::server::{Flavor, ServerVersion};
use binspool_types::xa::XaId;

use super::event::Event;
use super::header::{CHECKSUM_SIZE, Header, kind};

const MARIADB_STANDALONE: u8 = 0x01;

/// Reads an event that needs nothing but its own bytes.
pub(super) fn parse<'a>(header: &Header, body: &'a [u8]) -> Result<Event<'a>, Malformed> {
    let mut fields = Fields::new(body);
    Ok(match header.kind {
        kind::TABLE_MAP => Event::TableMap(body),
        kind::XID => Event::Xid(fields.u64()?),
        kind::HEARTBEAT => Event::Heartbeat { offset: header.end },
        kind::GTID | kind::ANONYMOUS_GTID => {
            let _flags = fields.u8()?;
            let gtid = Gtid::MySql {
                source: GtidSource {
                    uuid: fields.array()?,
                    tag: String::new(),
                },
                number: fields.u64()?,
            };
            Event::Gtid {
                gtid: (header.kind == kind::GTID).then_some(gtid),
                open: false,
                size: transaction_size(fields).ok(),
                thread: None,
            }
        }
        kind::TAGGED_GTID => {
            let gtid = Some(tagged_gtid(&mut fields)?);
            Event::Gtid {
                gtid,
                open: false,
                size: tagged_transaction_size(fields).ok(),
                thread: None,
            }
        }
        kind::MARIADB_GTID => {
            let (sequence, domain, flags) = (fields.u64()?, fields.u32()?, fields.u8()?);
            let gtid = Gtid::MariaDb {
                domain,
                server_id: header.server_id,
                sequence,
            };
            Event::Gtid {
                gtid: Some(gtid),
                open: flags & MARIADB_STANDALONE == 0,
                size: None,
                thread: mariadb_thread(flags, fields).unwrap_or(None),
            }
        }
        // MySQL 5.6 leaves it empty while GTIDs are off.
        kind::PREVIOUS_GTIDS if body.is_empty() => Event::PreviousGtids(GtidSet::default()),
        kind::PREVIOUS_GTIDS => Event::PreviousGtids(GtidSet::decode_mysql(body)?),
        kind::GTID_LIST => Event::PreviousGtids(gtid_list(fields)?),
        kind::XA_PREPARE => xa_prepare(fields)?,
        kind::INCIDENT => {
            let message = body.get(3..).unwrap_or_default();
            Event::Incident(String::from_utf8_lossy(message).replace(char::is_control, " "))
        }
        _ => Event::Unknown,
    })
}

/// The session's id follows the optional fields that the two bytes of flags announce.
fn mariadb_thread(flags: u8, mut fields: Fields<'_>) -> Result<Option<u32>, Malformed> {
    const GROUP_COMMIT_ID: u8 = 0x02;
    const XA: u8 = 0xc0;
    const SEVERAL_ENGINES: u8 = 0x01;
    const ENDS_ALTER: u8 = 0x0c;
    const THREAD_ID: u8 = 0x10;
    let size_if = |flags: u8, flag: u8, size: usize| if flags & flag == 0 { 0 } else { size };
    fields.take(size_if(flags, GROUP_COMMIT_ID, 8))?;
    if flags & XA != 0 {
        let (_format, gtrid, bqual) = (fields.u32()?, fields.u8()?, fields.u8()?);
        fields.take(usize::from(gtrid) + usize::from(bqual))?;
    }
    let extra = fields.u8()?;
    fields.take(size_if(extra, SEVERAL_ENGINES, 1) + size_if(extra, ENDS_ALTER, 8))?;
    (extra & THREAD_ID != 0).then(|| fields.u32()).transpose()
}

/// Each domain's latest transaction comes last among that domain's.
fn gtid_list(mut fields: Fields<'_>) -> Result<GtidSet, Malformed> {
    let mut set = GtidSet::default();
    for _ in 0..fields.u32()? & 0x0fff_ffff {
        set.insert(&Gtid::MariaDb {
            domain: fields.u32()?,
            server_id: fields.u32()?,
            sequence: fields.u64()?,
        });
    }
    Ok(set)
}

fn xa_prepare(mut fields: Fields<'_>) -> Result<Event<'static>, Malformed> {
    let (one_phase, format) = (fields.u8()? != 0, fields.u32()?);
    let (gtrid_size, bqual_size) = (fields.u32()? as usize, fields.u32()? as usize);
    if gtrid_size > 64 || bqual_size > 64 {
        return Err(Malformed("an XA id is too long"));
    }
    let (gtrid, bqual) = (
        fields.take(gtrid_size)?.to_vec(),
        fields.take(bqual_size)?.to_vec(),
    );
    Ok(Event::XaPrepare {
        id: XaId {
            format,
            gtrid,
            bqual,
        },
        one_phase,
    })
}

/// A header of three numbers, then fields in the order of their ids.
fn tagged_gtid(fields: &mut Fields<'_>) -> Result<Gtid, Malformed> {
    const BAD: Malformed = Malformed("a tagged GTID event lacks a field");
    let start_field =
        |fields: &mut Fields<'_>, id| (prefix_varint(fields)? == id).then_some(()).ok_or(BAD);
    for _ in 0..3 {
        prefix_varint(fields)?;
    }
    start_field(fields, 0)?;
    let _flags = prefix_varint(fields)?;
    start_field(fields, 1)?;
    let mut uuid = [0; 16];
    for byte in &mut uuid {
        *byte = u8::try_from(prefix_varint(fields)?).map_err(|_| BAD)?;
    }
    start_field(fields, 2)?;
    // The lowest bit is the sign, and a GTID's number is positive.
    let number = prefix_varint(fields)? >> 1;
    start_field(fields, 3)?;
    let tag_size = prefix_varint(fields)? as usize;
    Ok(Gtid::MySql {
        source: GtidSource::new(uuid, fields.take(tag_size)?)?,
        number,
    })
}

/// The transaction's size follows a logical clock and one or two commit times. Servers before 8.0 end earlier.
fn transaction_size(mut fields: Fields<'_>) -> Result<u64, Malformed> {
    fields.take(17)?;
    let has_second_time = fields.uint(7)? >> 55 == 1;
    fields.take(if has_second_time { 7 } else { 0 })?;
    fields.packed()
}

fn tagged_transaction_size(mut fields: Fields<'_>) -> Result<u64, Malformed> {
    const SIZE_FIELD: u64 = 8;
    loop {
        if let (SIZE_FIELD, size) = (prefix_varint(&mut fields)?, prefix_varint(&mut fields)?) {
            return Ok(size);
        }
    }
}

/// The count of low one bits in the first byte is the count of bytes that follow it.
fn prefix_varint(fields: &mut Fields<'_>) -> Result<u64, Malformed> {
    let first = fields.u8()?;
    let more = first.trailing_ones();
    let rest = fields.uint(more as usize)?;
    Ok(if more == 8 {
        rest
    } else {
        (rest << 8 | u64::from(first)) >> (more + 1)
    })
}

pub(super) struct FormatDescription {
    pub version: ServerVersion,
    pub checksums: bool,
    pub follows_start: bool,
}

impl FormatDescription {
    /// `body` still ends in its checksum, if it has one.
    pub fn parse(header: &Header, body: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Fields::new(body);
        if fields.u16()? != 4 {
            return Err(Malformed("the binlog's format is not version 4"));
        }
        let version = ServerVersion::parse(&String::from_utf8_lossy(fields.take(50)?));
        let follows_start = fields.u32()? != 0;
        let first_with_checksums = if version.flavor == Flavor::MariaDb {
            50300
        } else {
            50601
        };
        if version.number < first_with_checksums {
            return Ok(Self {
                version,
                checksums: false,
                follows_start,
            });
        }
        let checksums = match body.split_last_chunk::<CHECKSUM_SIZE>() {
            Some(([.., 0], _)) => false,
            Some((covered @ [.., 1], checksum))
                if u32::from_le_bytes(*checksum) == closed_file_crc(header, covered) =>
            {
                true
            }
            _ => return Err(Malformed("a format description fails its checksum")),
        };
        Ok(Self {
            version,
            checksums,
            follows_start,
        })
    }
}

/// Closing a file clears a flag in place, so the checksum is computed as if that had happened.
fn closed_file_crc(header: &Header, body: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&header.timestamp.to_le_bytes());
    crc.update(&[header.kind]);
    for field in [header.server_id, header.size, header.end] {
        crc.update(&field.to_le_bytes());
    }
    crc.update(&(header.flags & !Header::FILE_IN_USE).to_le_bytes());
    crc.update(body);
    crc.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_tagged_gtid_from_mysql_8_4() {
        let hex = "0274000000023502e07d038103006622c903a5028d0304f103000000020404060a6d7974616708440a500c7fe094c3307063061045041293d009";
        let body: Vec<u8> = (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect();
        let mut fields = Fields::new(&body);
        let gtid = tagged_gtid(&mut fields).unwrap();
        assert_eq!(tagged_transaction_size(fields), Ok(273));
        assert_eq!(
            gtid.to_string(),
            "8d70dfe0-0033-11f2-a9e3-02fc00000001:mytag:1"
        );
    }
}
