//! The table map event: how the rows that follow are encoded, and perhaps what their columns are.

use std::borrow::Cow;

use binspool_types::bytes::{Fields, bit};
use binspool_types::definition::Dialect;
use binspool_types::error::Malformed;
use binspool_types::row::{Encoding, TableName};
use binspool_types::server::Flavor;

/// The servers allow 4096; the rest is room for hidden columns.
const MAX_COLUMNS: usize = 8192;
const BAD_METADATA: Malformed = Malformed("a table map gives a column an impossible size");
const NO_SUCH_COLUMN: Malformed = Malformed("a table map's metadata names a column that it lacks");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableMap {
    pub table_id: u64,
    pub name: TableName,
    /// Empty if there is an `unsupported_type`.
    pub columns: Vec<MapColumn>,
    /// Indexes into `columns`. Only FULL metadata has it.
    pub primary_key: Vec<usize>,
    /// A type code that binspool cannot read. It harms nothing unless the table is captured.
    pub unsupported_type: Option<u8>,
}

/// Each `Option` is `None` where the optional metadata does not say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapColumn {
    /// The old temporal formats have no digits here: only the definition knows them.
    pub encoding: Encoding,
    pub nullable: bool,
    pub unsigned: Option<bool>,
    pub collation: Option<u32>,
    pub name: Option<String>,
    /// In the column's character set.
    pub labels: Option<Vec<Vec<u8>>>,
    /// 0 is `GEOMETRY`, 1 `POINT`, and so on as in WKB.
    pub geometry_type: Option<u64>,
}

/// A table map's body, cut into the parts that can be had without reading its columns.
#[derive(Clone, Copy, Debug)]
pub struct MapParts<'a> {
    pub table_id: u64,
    pub db: &'a str,
    pub table: &'a str,
    /// All that follows the names.
    pub columns: &'a [u8],
}

impl<'a> MapParts<'a> {
    /// The table's id and the flags, which come before the names.
    pub const HEAD: usize = 8;

    #[inline]
    pub fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        let mut fields = Fields::new(body);
        let (table_id, _flags) = (fields.uint(6)?, fields.u16()?);
        let (db, table) = (terminated_name(&mut fields)?, terminated_name(&mut fields)?);
        Ok(Self {
            table_id,
            db,
            table,
            columns: fields.rest(),
        })
    }

    pub fn name(&self) -> TableName {
        TableName::new(self.db, self.table)
    }
}

pub(super) fn without_optional_metadata(body: &[u8]) -> Result<&[u8], Malformed> {
    let mut fields = Fields::new(MapParts::parse(body)?.columns);
    let (types, _metadata) = (fields.packed_bytes()?, fields.packed_bytes()?);
    let _nullable = fields.take(types.len().div_ceil(8))?;
    Ok(&body[..body.len() - fields.rest().len()])
}

impl TableMap {
    /// `body` follows the event header, and has no checksum.
    pub fn parse(body: &[u8], flavor: Flavor) -> Result<Self, Malformed> {
        let parts = MapParts::parse(body)?;
        let (table_id, name) = (parts.table_id, parts.name());
        let mut fields = Fields::new(parts.columns);
        let types = fields.packed_bytes()?;
        if types.is_empty() || types.len() > MAX_COLUMNS {
            return Err(Malformed("a table map has an impossible column count"));
        }
        let mut metadata = Fields::new(fields.packed_bytes()?);
        let nullable = fields.take(types.len().div_ceil(8))?;
        let mut map = Self {
            table_id,
            name,
            columns: Vec::with_capacity(types.len()),
            primary_key: Vec::new(),
            unsupported_type: None,
        };
        for (index, &code) in types.iter().enumerate() {
            let Some(encoding) = encoding(code, &mut metadata)? else {
                map.columns.clear();
                map.unsupported_type = Some(code);
                return Ok(map);
            };
            map.columns.push(MapColumn {
                encoding,
                nullable: bit(nullable, index),
                unsigned: None,
                collation: None,
                name: None,
                labels: None,
                geometry_type: None,
            });
        }
        while !fields.is_empty() {
            let kind = fields.u8()?;
            map.read_optional(kind, Fields::new(fields.packed_bytes()?), flavor)?;
        }
        Ok(map)
    }

    /// Whether it was written under `binlog_row_metadata=FULL`.
    pub fn names_columns(&self) -> bool {
        self.columns.iter().all(|column| column.name.is_some())
    }

    /// Corrects the signedness of the columns after a `YEAR`, which has no bit of its own in early MySQL 8.0.
    /// The version that added the bit is an estimate: see [`Self::without_doubtful_signedness`].
    pub fn as_logged_by(&self, dialect: Dialect) -> Cow<'_, Self> {
        let mut map = Cow::Borrowed(self);
        if dialect.is_mariadb() || dialect.is_mysql_from(80020) {
            return map;
        }
        let mut bits = self.columns.iter().filter_map(|column| column.unsigned);
        for (index, column) in self.columns.iter().enumerate() {
            let has_bit =
                column.encoding != Encoding::Year && describes(1, column.encoding, Flavor::MySql);
            let unsigned = if has_bit { bits.next() } else { None };
            if unsigned != column.unsigned {
                map.to_mut().columns[index].unsigned = unsigned;
            }
        }
        map
    }

    /// Leaves signedness to the definition where it is not certain whether a `YEAR` has a bit, as it has by MySQL 8.0.29.
    pub fn without_doubtful_signedness(&self, dialect: Dialect) -> Cow<'_, Self> {
        let mut map = Cow::Borrowed(self);
        let is_certain = dialect.is_mariadb() || dialect.is_mysql_from(80029);
        if !is_certain && self.columns.iter().any(|it| it.encoding == Encoding::Year) {
            for column in &mut map.to_mut().columns {
                column.unsigned = None;
            }
        }
        map
    }

    fn read_optional(
        &mut self,
        kind: u8,
        mut value: Fields<'_>,
        flavor: Flavor,
    ) -> Result<(), Malformed> {
        let count = self.columns.len();
        let columns = self.columns.iter_mut();
        let described = columns.filter(|column| describes(kind, column.encoding, flavor));
        let mut described: Vec<_> = described.collect();
        match kind {
            1 => {
                // The bitmap may be short, as older servers give a `YEAR` no bit.
                for (columns, byte) in described.chunks_mut(8).zip(value.rest()) {
                    for (index, column) in columns.iter_mut().enumerate() {
                        column.unsigned = Some(byte << index & 0x80 != 0);
                    }
                }
            }
            // A default collation, then the exceptions.
            2 | 10 => {
                let default = collation(&mut value)?;
                for column in &mut described {
                    column.collation = Some(default);
                }
                while !value.is_empty() {
                    let index = column_index(&mut value, described.len())?;
                    described[index].collation = Some(collation(&mut value)?);
                }
            }
            3 | 11 => {
                for column in described {
                    column.collation = Some(collation(&mut value)?);
                }
            }
            4 => {
                for column in described {
                    column.name = Some(text(value.packed_bytes()?)?.to_owned());
                }
            }
            5 | 6 => {
                for column in described {
                    let count = u16::try_from(value.packed()?).map_err(|_| BAD_METADATA)?;
                    let labels = (0..count).map(|_| value.packed_bytes().map(<[u8]>::to_vec));
                    column.labels = Some(labels.collect::<Result<_, _>>()?);
                }
            }
            7 => {
                for column in described {
                    column.geometry_type = Some(value.packed()?);
                }
            }
            8 | 9 => {
                while !value.is_empty() && self.primary_key.len() < count {
                    self.primary_key.push(column_index(&mut value, count)?);
                    if kind == 9 {
                        let _prefix_length = value.packed()?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether the optional field `kind` has an entry for such a column.
fn describes(kind: u8, encoding: Encoding, flavor: Flavor) -> bool {
    use Encoding::*;
    match encoding {
        _ if kind == 4 => true,
        Int { .. } | Float | Double | Decimal { .. } | Year => kind == 1,
        Char { .. } | VarChar { .. } | Blob { .. } | Vector { .. } => matches!(kind, 2 | 3),
        Geometry { .. } => kind == 7 || matches!(kind, 2 | 3) && flavor == Flavor::MariaDb,
        Set { .. } => matches!(kind, 5 | 10 | 11),
        Enum { .. } => matches!(kind, 6 | 10 | 11),
        _ => false,
    }
}

fn encoding(code: u8, metadata: &mut Fields<'_>) -> Result<Option<Encoding>, Malformed> {
    let mut within = |low: u8, high: u8| match metadata.u8()? {
        value if (low..=high).contains(&value) => Ok(value),
        _ => Err(BAD_METADATA),
    };
    Ok(Some(match code {
        1 => Encoding::Int { bytes: 1 },
        2 => Encoding::Int { bytes: 2 },
        9 => Encoding::Int { bytes: 3 },
        3 => Encoding::Int { bytes: 4 },
        8 => Encoding::Int { bytes: 8 },
        4 => within(4, 4).map(|_| Encoding::Float)?,
        5 => within(8, 8).map(|_| Encoding::Double)?,
        7 => Encoding::OldTimestamp { digits: 0 },
        11 => Encoding::OldTime { digits: 0 },
        12 => Encoding::OldDateTime { digits: 0 },
        10 | 14 => Encoding::Date,
        13 => Encoding::Year,
        17 => within(0, 6).map(|digits| Encoding::Timestamp { digits })?,
        18 => within(0, 6).map(|digits| Encoding::DateTime { digits })?,
        19 => within(0, 6).map(|digits| Encoding::Time { digits })?,
        16 => match within(0, 7)? + within(0, 8)? * 8 {
            bits @ 1..=64 => Encoding::Bit { bits },
            _ => return Err(BAD_METADATA),
        },
        246 => {
            let precision = within(1, 65)?;
            let scale = within(0, precision)?;
            Encoding::Decimal { precision, scale }
        }
        242 => within(1, 4).map(|length_bytes| Encoding::Vector { length_bytes })?,
        245 => within(1, 4).map(|length_bytes| Encoding::Json { length_bytes })?,
        255 => within(1, 4).map(|length_bytes| Encoding::Geometry { length_bytes })?,
        252 | 140 => Encoding::Blob {
            length_bytes: within(1, 4)?,
            compressed: code == 140,
        },
        15 | 141 => Encoding::VarChar {
            max_bytes: metadata.u16()?,
            compressed: code == 141,
        },
        254 => match metadata.array()? {
            [247, bytes @ 1..=2] => Encoding::Enum { bytes },
            [248, bytes @ 1..=8] => Encoding::Set { bytes },
            // Two bits of the real type's code hold the length's high bits, inverted.
            [real_type, low] if real_type | 0x30 == 254 => Encoding::Char {
                max_bytes: u16::from(!real_type & 0x30) << 4 | u16::from(low),
            },
            _ => return Err(BAD_METADATA),
        },
        _ => return Ok(None),
    }))
}

fn terminated_name<'a>(fields: &mut Fields<'a>) -> Result<&'a str, Malformed> {
    let name = text(fields.packed_bytes()?)?;
    fields.u8()?;
    Ok(name)
}

fn text(bytes: &[u8]) -> Result<&str, Malformed> {
    str::from_utf8(bytes).map_err(|_| Malformed("a name in a table map is not UTF-8"))
}

fn collation(value: &mut Fields<'_>) -> Result<u32, Malformed> {
    u32::try_from(value.packed()?).map_err(|_| Malformed("a collation id is too large"))
}

fn column_index(value: &mut Fields<'_>, count: usize) -> Result<usize, Malformed> {
    let index = usize::try_from(value.packed()?).ok();
    index.filter(|&index| index < count).ok_or(NO_SUCH_COLUMN)
}
