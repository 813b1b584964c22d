//! A table of the log, matched with what the target says of its own.

use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::charset::Charset;
use binspool_types::definition::same_name;
use binspool_types::error::Error;
use binspool_types::row::{ColumnLayout, Encoding, Presence, Special, TableLayout, TableName};
use binspool_types::server::{Flavor, ServerVersion};

use super::events::EventTable;

/// From the target's `information_schema`.
#[derive(Debug, Default)]
pub struct DescribedTable {
    pub columns: Vec<DescribedColumn>,
    /// The columns of each unique key. An expression has an empty name.
    pub unique_keys: Vec<Vec<String>>,
    /// The columns that foreign keys point to, and whether a change there changes other rows.
    pub referenced: Vec<(String, bool)>,
    pub deletes_cascade: bool,
    /// The table is InnoDB, which reports a duplicate in an event. With a primary key and no index on an
    /// expression, it has no hidden column either.
    pub suits_events: bool,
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
}

#[derive(Debug)]
pub struct TargetTable {
    pub layout: TableLayout,
    /// The table's name on the target.
    pub name: TableName,
    pub(super) quoted: String,
    /// The columns that the output names.
    pub(super) columns: Vec<TargetColumn>,
    /// Indexes into `columns`.
    pub(super) key: Vec<usize>,
    /// Whether one `CASE` or `IN` can tell its rows apart.
    pub(super) has_plain_key: bool,
    /// Whether that key is an integer, here and on the target.
    pub(super) has_integer_key: bool,
    pub(super) deletes_cascade: bool,
    /// Set if the target stores each row exactly as the source does.
    pub(super) events: Option<EventTable>,
}

#[derive(Debug)]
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
        let mut columns = Vec::new();
        for (index, column) in shown(layout) {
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
                is_constrained: is_any_unique
                    || references.clone().next().is_some()
                    || target.unique_keys.iter().flatten().any(is_named),
                cascades: references.any(|&(_, cascades)| cascades),
            });
        }
        let position = |&index: &usize| columns.iter().position(|column| column.index == index);
        let key: Vec<_> = layout.key.iter().filter_map(position).collect();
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
        Ok(Self {
            events: EventTable::new(layout, &name).filter(|_| is_twin),
            has_integer_key,
            layout: layout.clone(),
            quoted: quote_table(&name),
            name,
            columns,
            key,
            has_plain_key,
            deletes_cascade: target.deletes_cascade,
        })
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

/// A table that can hold the rows. The log knows no defaults, collations or other indexes, so a
/// key compares bytes: two rows that the source tells apart then never collide.
pub fn create_table(layout: &TableLayout, name: &TableName, target: ServerVersion) -> String {
    let definition = |(index, column): (usize, &ColumnLayout)| {
        let mut sql = format!("{} {}", quote_name(&column.name), column.declared);
        let is_text = column.charset != Charset::Binary && column.declared != "json";
        if is_text && column.special.is_none() {
            let charset = column.charset.sql_name();
            sql += &format!(" CHARACTER SET {charset}");
            if layout.key.contains(&index) {
                sql += &format!(" COLLATE {charset}_{}", exact_collation(column, target));
            }
        }
        sql + if column.nullable {
            " NULL"
        } else {
            " NOT NULL"
        }
    };
    let mut parts: Vec<_> = shown(layout).map(definition).collect();
    let key = layout
        .key
        .iter()
        .filter_map(|&index| layout.columns.get(index));
    let key: Vec<_> = key.map(|column| quote_name(&column.name)).collect();
    if !key.is_empty() {
        parts.push(format!("PRIMARY KEY ({})", key.join(", ")));
    }
    format!(
        "CREATE TABLE IF NOT EXISTS {} ({}) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4",
        quote_table(name),
        parts.join(", ")
    )
}

/// Plain `bin` takes `'a'` for `'a '`, which MySQL 8's default collation tells apart.
fn exact_collation(column: &ColumnLayout, target: ServerVersion) -> &'static str {
    match target.flavor {
        _ if !matches!(column.encoding, Encoding::VarChar { .. }) => "bin",
        Flavor::MariaDb if target.number >= 100_202 => "nopad_bin",
        Flavor::MySql if target.number >= 80_017 && column.charset == Charset::Utf8mb4 => {
            "0900_bin"
        }
        _ => "bin",
    }
}
