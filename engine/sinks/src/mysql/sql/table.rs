//! A table of the log, matched with what the target says of its own.

use std::rc::Rc;

use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::bytes::bit;
use binspool_types::charset::Charset;
use binspool_types::definition::same_name;
use binspool_types::error::Error;
use binspool_types::row::{ColumnLayout, Encoding, Presence, Special, TableLayout, TableName};

use super::events::EventTable;

/// About what a scan that hashes each row costs, in scans that only compare.
const SEARCHES_PER_SCAN: u64 = 32;

/// From the target's `information_schema`.
#[derive(Debug, Default)]
pub struct DescribedTable {
    pub columns: Vec<DescribedColumn>,
    /// The columns of each unique key. An expression has an empty name.
    pub unique_keys: Vec<Vec<String>>,
    /// Only for rows without [`TableLayout::cascades`]: the columns that foreign keys point to, and whether a change there changes other rows.
    pub referenced: Vec<(String, bool)>,
    pub deletes_cascade: bool,
    /// The table is InnoDB, which reports a duplicate in an event. With a primary key and no index on an
    /// expression, it has no hidden column either.
    pub suits_events: bool,
    pub comment: String,
    /// How many values the most selective index is thought to have.
    pub cardinality: u64,
}

#[derive(Debug)]
pub struct DescribedColumn {
    pub name: String,
    pub declared: String,
    /// The column's index in the table, from 0.
    pub index: usize,
    /// `None` for a character set that binspool does not know.
    pub charset: Option<Charset>,
    pub is_nullable: bool,
    /// After the point, in a decimal or a time.
    pub digits: Option<u8>,
    pub is_generated: bool,
    /// The column has `ON UPDATE CURRENT_TIMESTAMP`.
    pub sets_itself: bool,
    pub collation: Option<String>,
    pub lacks_default: bool,
}

#[derive(Debug)]
pub struct TargetTable {
    pub layout: TableLayout,
    /// The table's name on the target.
    pub name: Rc<TableName>,
    pub(super) quoted: String,
    /// The columns that the output names.
    pub(super) columns: Vec<TargetColumn>,
    /// Indexes into `columns`.
    pub(super) key: Vec<usize>,
    /// Indexes into `columns`, for each of the target's unique keys that has no other columns.
    pub(super) unique_keys: Vec<Vec<usize>>,
    /// Whether one `CASE` or `IN` can tell its rows apart.
    pub(super) has_plain_key: bool,
    /// Whether that key is an integer, here and on the target.
    pub(super) has_integer_key: bool,
    pub(super) deletes_cascade: bool,
    /// Set if the target stores each row exactly as the source does.
    pub(super) events: Option<EventTable>,
    /// Set if the source keeps each row's earlier versions, and the target does not.
    pub(super) row_end: Option<usize>,
    /// The target computes columns, which may fail where a lax source only warned. It cannot lose any other value.
    pub(super) is_lax: bool,
    /// From this many changes on, two scans of a table without a key cost less than a search for each.
    pub bulk_size: Option<u64>,
}

#[derive(Clone, Debug)]
pub(super) struct TargetColumn {
    /// The column's index in the layout.
    pub index: usize,
    pub quoted: String,
    pub encoding: Encoding,
    pub charset: Charset,
    pub is_unsigned: bool,
    /// The target keeps it as MySQL's binary JSON.
    pub is_parsed: bool,
    pub is_generated: bool,
    pub sets_itself: bool,
    /// Changes of it can collide, so their order matters.
    pub is_constrained: bool,
    pub cascades: bool,
    pub lacks_default: bool,
    /// Its type on the target, for another table that is to hold its values.
    pub declared: String,
}

impl TargetTable {
    /// A generated column that the target stores would keep its old value through an update that omits it.
    pub(super) fn check_generated(&self, after_image: &[u8]) -> Result<(), Error> {
        let omitted = self.layout.omitted_generated(after_image);
        let mut stored = self.columns.iter().filter(|column| !column.is_generated);
        match stored.find(|column| omitted.contains(&column.index)) {
            None => Ok(()),
            Some(column) => Err(Error::needs_person(
                format!(
                    "the source does not log the generated column {} in updates of {}, and the target does not compute it",
                    column.quoted, self.name
                ),
                "Give that column the source's expression on the target, with ALTER TABLE",
            )),
        }
    }

    pub fn new(
        layout: &TableLayout,
        name: TableName,
        target: &DescribedTable,
    ) -> Result<Self, Error> {
        let differs = |what: String| {
            Error::needs_person(
                format!("the table {name} differs from the source's: {what}"),
                "Alter it on the target to match",
            )
        };
        let described = |name: &str| target.columns.iter().find(|it| same_name(&it.name, name));
        let mut unique = target.unique_keys.iter().flatten();
        // Any column may feed an expression.
        let is_any_unique = unique.any(|name| described(name).is_none_or(|it| it.is_generated));
        let is_unique_on = |index: usize| {
            target
                .unique_keys
                .iter()
                .flatten()
                .any(|it| same_name(it, &layout.columns[index].name))
        };
        let row_end = layout.row_end().filter(|&index| {
            if layout.key.is_empty() {
                described(&layout.columns[index].name).is_none()
            } else {
                !is_unique_on(index)
            }
        });
        let is_period = |column: &ColumnLayout| {
            row_end.is_some_and(|end| {
                column.generated
                    && ["row_start", &*layout.columns[end].name].contains(&&*column.name)
            })
        };
        let mut columns = Vec::new();
        for (index, column) in
            shown(layout).filter(|(_, it)| !is_period(it) || described(&it.name).is_some())
        {
            let own = described(&column.name)
                .ok_or_else(|| differs(format!("it lacks the column {}", column.name)))?;
            if !holds(own, column) {
                let null = if column.nullable && !own.is_nullable {
                    " NOT NULL"
                } else {
                    ""
                };
                let (name, own, source) = (&column.name, &own.declared, &column.declared);
                return Err(differs(format!("{name} is {own}{null}, not {source}")));
            }
            let is_named = |name: &String| same_name(name, &column.name);
            let mut references = target.referenced.iter().filter(|(name, _)| is_named(name));
            columns.push(TargetColumn {
                index,
                quoted: quote_name(&column.name),
                encoding: column.encoding,
                charset: column.charset,
                is_unsigned: column.unsigned,
                is_parsed: own.declared == "json",
                is_generated: own.is_generated,
                sets_itself: own.sets_itself,
                lacks_default: own.lacks_default,
                declared: own.full_type(),
                is_constrained: is_any_unique
                    || references.clone().next().is_some()
                    || target.unique_keys.iter().flatten().any(is_named),
                cascades: references.any(|&(_, cascades)| cascades),
            });
        }
        let position = |&index: &usize| columns.iter().position(|column| column.index == index);
        let key: Vec<_> = layout
            .key
            .iter()
            .filter(|&&index| Some(index) != row_end)
            .filter_map(position)
            .collect();
        let key_name = |&nth: &usize| layout.columns[columns[nth].index].name.as_str();
        let is_in_key = |name: &String| key.iter().any(|nth| same_name(key_name(nth), name));
        let mut unique_keys = target.unique_keys.iter();
        if !key.is_empty() && !unique_keys.any(|unique| unique.iter().all(is_in_key)) {
            let names: Vec<_> = key.iter().map(key_name).collect();
            return Err(differs(format!(
                "it has no unique key on ({})",
                names.join(", ")
            )));
        }
        // An excluded NOT NULL column has one value in all rows, so a `REPLACE` would delete others that share its unique key.
        let is_constant = |name: &&String| {
            described(name).is_some_and(|it| !it.is_nullable && !it.is_generated)
                && layout
                    .position(name)
                    .is_some_and(|at| layout.columns[at].presence == Presence::Excluded)
        };
        let lacks_key = |unique: &&Vec<String>| {
            key.is_empty()
                || !key
                    .iter()
                    .all(|nth| unique.iter().any(|it| same_name(it, key_name(nth))))
        };
        if let Some(name) = target
            .unique_keys
            .iter()
            .filter(lacks_key)
            .flatten()
            .find(is_constant)
        {
            return Err(differs(format!(
                "it has a unique key on {name}, which is excluded and NOT NULL"
            )));
        }
        let is_alike = |it: &TargetColumn| {
            described(&layout.columns[it.index].name)
                .is_some_and(|own| own.is_generated || stores_alike(own, &layout.columns[it.index]))
        };
        let is_lax = columns.iter().any(|it| it.is_generated) && columns.iter().all(is_alike);
        let has_only_logged = target
            .columns
            .iter()
            .all(|it| layout.position(&it.name).is_some() && !it.is_generated);
        let suits_bulk = key.is_empty()
            && target.unique_keys.is_empty()
            && has_only_logged
            && layout.row_end().is_none();
        let has_plain_key = matches!(key[..], [only] if {
            let column = &layout.columns[columns[only].index];
            is_plain(column.encoding) && column.special.is_none()
        });
        let has_integer_key = matches!(key[..], [only] if {
            let own = described(key_name(&only));
            matches!(columns[only].encoding, Encoding::Int { .. })
                && own.is_some_and(|own| type_name(&own.declared).ends_with("int"))
        });
        let is_twin = target.suits_events
            && target.columns.len() == layout.columns.len()
            && layout.columns.iter().enumerate().all(|(index, column)| {
                described(&column.name)
                    .is_some_and(|own| own.index == index && stores_alike(own, column))
            });
        let nth_of = |name: &String| {
            columns
                .iter()
                .position(|it| same_name(&layout.columns[it.index].name, name))
        };
        Ok(Self {
            unique_keys: target
                .unique_keys
                .iter()
                .filter_map(|names| names.iter().map(nth_of).collect())
                .collect(),
            events: EventTable::new(layout, &name).filter(|_| is_twin),
            has_integer_key,
            row_end,
            is_lax,
            bulk_size: suits_bulk
                .then(|| target.cardinality.max(1).saturating_mul(SEARCHES_PER_SCAN)),
            layout: layout.clone(),
            quoted: quote_table(&name),
            name: Rc::new(name),
            columns,
            key,
            has_plain_key,
            deletes_cascade: target.deletes_cascade,
        })
    }

    /// A table of binspool's own that takes these rows, or with `only_key` their keys.
    pub fn scratch(&self, name: TableName, only_key: bool) -> Self {
        let kept = self
            .columns
            .iter()
            .enumerate()
            .filter(|(nth, _)| !only_key || self.key.contains(nth));
        Self {
            layout: self.layout.clone(),
            quoted: quote_table(&name),
            name: Rc::new(name),
            columns: kept
                .map(|(_, it)| TargetColumn {
                    is_generated: false,
                    ..it.clone()
                })
                .collect(),
            key: Vec::new(),
            unique_keys: Vec::new(),
            has_plain_key: false,
            has_integer_key: false,
            deletes_cascade: false,
            events: None,
            row_end: self.row_end,
            is_lax: false,
            bulk_size: None,
        }
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    /// Each column's quoted name and its type.
    pub fn column_types(&self) -> impl Iterator<Item = [&str; 2]> {
        self.columns.iter().map(|it| [&*it.quoted, &it.declared])
    }

    /// An expression that is the same for two rows of `alias` only if all their values are.
    pub fn row_digest(&self, alias: &str) -> String {
        let cell = |column: &TargetColumn| {
            let name = format!("{alias}.{}", column.quoted);
            let value = match column.encoding {
                // As text, these have fewer digits, or labels that can be empty.
                Encoding::Float | Encoding::Enum { .. } => format!("{name}+0e0"),
                // A decimal in a document may have arrived as a double.
                _ if column.is_parsed => format!("CAST(CONVERT({name} USING utf8mb4) AS JSON)"),
                _ => name,
            };
            format!("IFNULL(SHA2(CAST({value} AS BINARY),256),'')")
        };
        format!(
            "UNHEX(SHA2(CONCAT_WS(',',{}),256))",
            self.columns.iter().map(cell).collect::<Vec<_>>().join(",")
        )
    }

    pub fn has_whole_image(&self, present: &[u8]) -> bool {
        self.columns.iter().all(|it| bit(present, it.index))
    }

    /// Whether an insert leaves a column to a default that the target does not have.
    pub fn misses_default(&self, present: &[u8]) -> bool {
        self.columns
            .iter()
            .any(|it| it.lacks_default && !bit(present, it.index))
    }
}

impl DescribedColumn {
    pub fn full_type(&self) -> String {
        let collate = self.collation.as_ref().map(|it| format!(" COLLATE {it}"));
        format!("{}{}", self.declared, collate.unwrap_or_default())
    }
}

impl TargetColumn {
    /// Whether its values come out of a `CASE` as they went in.
    pub fn fits_case(&self) -> bool {
        use Encoding::{Bit, Geometry, Json, Set, Vector};
        !matches!(
            self.encoding,
            Bit { .. } | Set { .. } | Json { .. } | Geometry { .. } | Vector { .. }
        )
    }

    /// Whether a value that differs from the before image can only mean drift.
    pub fn shows_drift(&self) -> bool {
        is_plain(self.encoding) || matches!(self.encoding, Encoding::Decimal { .. })
    }
}

fn is_plain(encoding: Encoding) -> bool {
    matches!(
        encoding,
        Encoding::Int { .. } | Encoding::Char { .. } | Encoding::VarChar { .. }
    )
}

fn shown(layout: &TableLayout) -> impl Iterator<Item = (usize, &ColumnLayout)> {
    let columns = layout.columns.iter().enumerate();
    columns.filter(|(_, column)| column.presence == Presence::Shown)
}

fn type_name(declared: &str) -> &str {
    declared.split(['(', ' ']).next().unwrap_or(declared)
}

/// Whether the source's bytes of a cell are the target's too.
fn stores_alike(own: &DescribedColumn, source: &ColumnLayout) -> bool {
    let has_same_type = match source.encoding {
        // Only older servers print a display width.
        Encoding::Int { .. } => {
            type_name(&own.declared) == type_name(&source.declared)
                && own.declared.contains("unsigned") == source.unsigned
        }
        _ => own.declared == source.declared,
    };
    has_same_type
        && own.charset == Some(source.charset)
        && (own.is_nullable || !source.nullable)
        && !own.is_generated
        && source.presence == Presence::Shown
        && source.special != Some(Special::JsonText)
}

/// False where the target would change a value without an error. Strict mode refuses the rest.
fn holds(own: &DescribedColumn, source: &ColumnLayout) -> bool {
    let is_any = |types: &[&str]| types.contains(&type_name(&own.declared));
    let is_floating = is_any(&["float", "double"]);
    match source.encoding {
        // Even in strict mode, NULL may become the present time there.
        _ if source.nullable && !own.is_nullable && is_any(&["timestamp"]) => false,
        Encoding::Decimal { .. } if is_floating => false,
        Encoding::Float | Encoding::Double if !is_floating => own.digits.is_none(),
        Encoding::DateTime { .. } | Encoding::Timestamp { .. } if is_any(&["date", "time"]) => {
            false
        }
        Encoding::Decimal { scale: digits, .. }
        | Encoding::Time { digits }
        | Encoding::DateTime { digits }
        | Encoding::Timestamp { digits } => own.digits.is_none_or(|own| own >= digits),
        Encoding::Double => !own.declared.starts_with("float"),
        // Members go by number. The target prints awkward labels in ways of its own.
        Encoding::Enum { .. } | Encoding::Set { .. } => {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"(',)_- ".contains(&byte);
            let is_comparable = source.declared.bytes().all(is_plain) && !source.labels.is_empty();
            let length = if is_comparable {
                source.declared.len().saturating_sub(1)
            } else {
                3
            };
            own.declared.as_bytes().get(..length) == source.declared.as_bytes().get(..length)
        }
        _ => true,
    }
}
