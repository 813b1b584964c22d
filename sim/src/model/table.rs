//! The model's tables, as SQL and as table maps.

use super::kind::{DIMENSIONS, Kind, LABELS, TEXT_COLLATION, USUAL_LABELS};
use super::tape::{put_int, put_packed_bytes};
use super::{Dialect, Flavor};

pub const CAPTURED_DB: &str = "shop";
/// Never captured, and its values must stay off the disk.
pub const FILTERED_DB: &str = "attic";
/// Captured or not, as the operator changes the filters.
pub const OPTIONAL_DB: &str = "annex";
pub const EXCLUDED_COLUMN: &str = "pin";
/// The names of the tables that snapshots copy start with this, through any rename.
pub const STOCK: &str = "stock";
/// Some servers have this table. It has no key, and is never written to.
pub const KEYLESS: &str = "stock_notes";
pub const KEYLESS_ROWS: i32 = 3;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// The schema's version at which it got that name.
    pub named_at: u64,
    pub kind: Kind,
    pub excluded: bool,
    pub is_key: bool,
}

impl Column {
    pub fn sql(&self) -> String {
        let null = if self.is_key {
            " NOT NULL"
        } else {
            " NULL DEFAULT NULL"
        };
        ["`", &self.name, "` ", &self.kind.sql(), null].concat()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partitions {
    None,
    /// `p0` has the negative ids, and `p1` the others.
    Both,
    OnlySecond,
}

impl Partitions {
    pub fn sql(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Both => {
                " PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (0), PARTITION p1 VALUES LESS THAN MAXVALUE)"
            }
            Self::OnlySecond => " PARTITION BY RANGE (id) (PARTITION p1 VALUES LESS THAN MAXVALUE)",
        }
    }
}

/// One version of a table. Its first column, `id`, tells its rows apart. The key may have one more.
#[derive(Clone, Debug)]
pub struct Table {
    pub db: &'static str,
    pub name: String,
    /// Stays the same through all DDL.
    pub serial: u64,
    /// The id in table maps, which a server changes after DDL. It is also the schema's version.
    pub id: u64,
    pub columns: Vec<Column>,
    pub partitions: Partitions,
}

impl Table {
    pub fn is_stock(&self) -> bool {
        self.name.starts_with(STOCK)
    }

    pub fn all_columns(&self) -> u64 {
        (1 << self.columns.len()) - 1
    }

    pub fn key_columns(&self) -> u64 {
        self.columns
            .iter()
            .rfold(0, |bits, column| bits << 1 | u64::from(column.is_key))
    }

    /// What follows the name in `CREATE TABLE`.
    pub fn definition(&self) -> String {
        let columns: String = self.columns.iter().map(|it| it.sql() + ",\n  ").collect();
        let key = self.columns.iter().filter(|it| it.is_key);
        let key: Vec<_> = key.map(|it| it.name.as_str()).collect();
        format!(
            "(\n  {columns}PRIMARY KEY (`{}`)\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4{}",
            key.join("`,`"),
            self.partitions.sql()
        )
    }

    pub fn map(&self, dialect: Dialect) -> Vec<u8> {
        let mut out = Vec::with_capacity(128);
        put_int(&mut out, self.id, 6);
        put_int(&mut out, 1, 2);
        for name in [self.db, &self.name] {
            put_packed_bytes(&mut out, name.as_bytes());
            out.push(0);
        }
        let mut metadata = Vec::with_capacity(32);
        out.push(self.columns.len() as u8);
        out.extend(self.kinds().map(|kind| kind.put_metadata(&mut metadata)));
        put_packed_bytes(&mut out, &metadata);
        let nullable = self.all_columns() & !self.key_columns();
        put_int(&mut out, nullable, self.columns.len().div_ceil(8));
        if dialect.flavor == Flavor::MySql || dialect.full_metadata {
            self.put_optional_metadata(dialect, &mut out);
        }
        out
    }

    fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.columns.iter().map(|column| column.kind)
    }

    fn put_optional_metadata(&self, dialect: Dialect, out: &mut Vec<u8>) {
        let mut field = |code, bytes: &[u8]| {
            if !bytes.is_empty() {
                out.push(code);
                put_packed_bytes(out, bytes);
            }
        };
        let repeated =
            |kind, bytes: &[u8]| bytes.repeat(self.kinds().filter(|it| *it == kind).count());
        let signs = self.kinds().filter_map(Kind::is_unsigned);
        let (bits, count) = signs.fold((0, 0_usize), |(bits, count), sign| {
            (bits | u32::from(sign) << (31 - count), count + 1)
        });
        field(1, &bits.to_be_bytes()[..count.div_ceil(8)]);
        field(
            3,
            &self
                .kinds()
                .filter_map(|it| it.collation(dialect.flavor))
                .collect::<Vec<_>>(),
        );
        field(7, &repeated(Kind::Geometry, &[0]));
        field(13, &repeated(Kind::Vector, &[DIMENSIONS as u8]));
        if !dialect.full_metadata {
            return;
        }
        let (mut names, mut labels) = (Vec::new(), vec![USUAL_LABELS]);
        self.columns
            .iter()
            .for_each(|it| put_packed_bytes(&mut names, it.name.as_bytes()));
        LABELS[..USUAL_LABELS.into()]
            .iter()
            .for_each(|it| put_packed_bytes(&mut labels, it.as_bytes()));
        field(4, &names);
        field(
            11,
            &[Kind::Enum(USUAL_LABELS), Kind::Set(USUAL_LABELS)]
                .map(|kind| repeated(kind, &[TEXT_COLLATION]))
                .concat(),
        );
        field(5, &repeated(Kind::Set(USUAL_LABELS), &labels));
        field(6, &repeated(Kind::Enum(USUAL_LABELS), &labels));
        field(
            8,
            &(0..self.columns.len() as u8)
                .filter(|&at| self.key_columns() >> at & 1 == 1)
                .collect::<Vec<_>>(),
        );
    }
}
