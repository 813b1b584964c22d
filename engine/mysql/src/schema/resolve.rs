//! Joins a table map with the table's definition, and checks that they agree.

use std::borrow::Cow;
use std::sync::Arc;

use binspool_types::charset::Charset;
use binspool_types::definition::{
    Column, ColumnKind, Dialect, Generated, Lineage, PackedTable, Table, same_name,
};
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::{
    Cascades, ColumnLayout, Details, Encoding, Presence, Special, TableLayout, TableName,
};

use super::catalog::{Catalog, SchemaConfidence};
use super::draft::{NEVER_SEEN, ONLY_PRESUMED};
use super::exclusion::excluded_key;
use super::indexes::MYISAM_KEY_BYTES;
use super::mapped::{as_utf8mb4, described_by, encoding_of, fits, guess_charset, with_metadata};
use super::note::TableNote;
use super::versioning::columns_before_period;
use crate::binlog::table_map::{MapColumn, TableMap};

/// MariaDB's hidden columns for long unique keys have this name and a number.
const HASH_COLUMN: &str = "DB_ROW_HASH_";

/// What may stand in for a definition that the catalog lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    None,
    /// FULL row metadata alone.
    Metadata,
    /// FULL row metadata, or else guesses: a definition that is in doubt, or the names `@1`, `@2` and so on.
    Positional,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unresolved {
    /// Says why no definition serves, as a clause about the table.
    Unknown(String),
    /// No definition would help.
    Refused(Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    pub layout: TableLayout,
    /// The doubtful labels of the columns that are shown.
    pub doubts: Vec<LabelDoubt>,
}

/// An `ENUM` or a `SET` with labels that the layout may have wrong. No row that uses one may pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelDoubt {
    /// The column's index in the layout.
    pub column: usize,
    /// Rising indexes into the column's labels.
    pub labels: Vec<usize>,
    /// A clause about the table.
    pub why: String,
}

impl Resolved {
    pub(super) fn new(layout: TableLayout, columns: &[Column]) -> Self {
        let doubt = |(index, column): (usize, &Column)| {
            let labels = Some(column.doubts()).filter(|labels| !labels.is_empty())?;
            (layout.columns[index].presence == Presence::Shown).then(|| LabelDoubt {
                column: index,
                labels,
                why: format!(
                    "the labels of its column `{}` may have lost characters, as a server prints `?` for \
                     a 4-byte one (in --schema, write such a character itself, and a real `?` as `\\?`)",
                    column.name
                ),
            })
        };
        Self {
            doubts: columns.iter().enumerate().filter_map(doubt).collect(),
            layout,
        }
    }
}

/// All but the table map that decides a layout. Tables with equal keys and maps have equal columns.
#[derive(PartialEq, Eq, Hash)]
pub struct LayoutKey {
    definition: PackedTable,
    column_patterns: Vec<usize>,
    lineage: Option<Arc<Lineage>>,
}

impl Catalog {
    /// `None` if the table's layout depends on more.
    pub fn layout_key(&self, stored_name: &TableName, filter: &Filter) -> Option<LayoutKey> {
        let entry = self
            .entry(stored_name)
            .filter(|entry| !entry.formerly.bears_on_exclusions())?;
        let SchemaConfidence::Known(definition) = &entry.confidence else {
            return None;
        };
        Some(LayoutKey {
            definition: definition.clone(),
            lineage: entry.lineage(),
            column_patterns: filter
                .column_patterns_of(stored_name)
                .map(|(index, _)| index)
                .collect(),
        })
    }
}

/// A table's logged columns, and the positions of its key.
type LoggedColumns = (Vec<Column>, Vec<usize>);

pub fn resolve(
    map: &TableMap,
    dialect: Dialect,
    catalog: &Catalog,
    filter: &Filter,
    fallback: Fallback,
) -> Result<Resolved, Unresolved> {
    let corrected = map.as_logged_by(dialect);
    let map: &TableMap = &corrected;
    check_readable(map).map_err(Unresolved::Refused)?;
    let name = dialect.stored_table(&map.name);
    let entry = catalog.entry(&name);
    let may_guess = fallback == Fallback::Positional;
    let defined = match entry.map(|entry| &entry.confidence) {
        None => Err(NEVER_SEEN.to_owned()),
        Some(SchemaConfidence::Unknown(why)) => Err(why.clone()),
        Some(SchemaConfidence::Presumed(_)) if !may_guess && !map.names_columns() => {
            Err(ONLY_PRESUMED.to_owned())
        }
        Some(
            confidence @ (SchemaConfidence::Known(table)
            | SchemaConfidence::Supplied(table)
            | SchemaConfidence::Presumed(table)),
        ) => {
            let table = table.unpack();
            check_charsets_given(map, &table, catalog.notes_on(&name))?;
            let map = match confidence {
                SchemaConfidence::Presumed(_) => Cow::Borrowed(map),
                _ => map.without_doubtful_signedness(dialect),
            };
            from_definition(&map, &table, dialect, may_guess)
        }
    };
    let formerly = entry
        .map(|entry| entry.formerly.clone())
        .unwrap_or_default();
    let (columns, key) = match defined {
        Ok(described) => described,
        Err(why) => {
            let described = from_map(map, dialect);
            // A table map does not say which columns are computed from an excluded one.
            let excludes_any = described
                .0
                .iter()
                .any(|it| formerly.excludes(filter, &name, &it.name));
            let serves =
                fallback == Fallback::Metadata && describes_itself(map, dialect) && !excludes_any;
            if !may_guess && !serves {
                return Err(Unresolved::Unknown(why));
            }
            described
        }
    };
    let excluded = formerly
        .excluded_among(filter, &name, &columns)
        .map_err(Unresolved::Unknown)?;
    let laid_out =
        columns
            .iter()
            .zip(&map.columns)
            .zip(&excluded)
            .map(|((column, mapped), is_excluded)| {
                let presence = match dialect.is_mariadb() && is_hash(column) {
                    // A hidden hash column may be the hash of an excluded column.
                    true if excluded.contains(&true) => Presence::Excluded,
                    true => Presence::Hidden,
                    false if *is_excluded => Presence::Excluded,
                    false => Presence::Shown,
                };
                column_layout(
                    column,
                    encoding_of(column, mapped.encoding),
                    mapped.nullable,
                    presence,
                    dialect,
                )
            });
    let layout = TableLayout {
        name: map.name.clone(),
        columns: laid_out.collect(),
        key,
        cascades: None,
        details: Arc::new(Details::of(&columns, formerly.lineage_for(&columns))),
    };
    let mut key_columns = layout.key.iter().filter_map(|&at| layout.columns.get(at));
    match key_columns.find(|column| column.presence == Presence::Excluded) {
        Some(column) => Err(Unresolved::Refused(excluded_key(&map.name, &column.name))),
        None => Ok(Resolved::new(layout, &columns)),
    }
}

/// The layout of a table that is not captured, but cascades into one that is. Only the columns that
/// foreign keys refer to keep their values.
pub fn resolve_hidden(
    map: &TableMap,
    dialect: Dialect,
    catalog: &Catalog,
    cascades: &Cascades,
) -> Result<Resolved, Unresolved> {
    let Resolved {
        mut layout,
        mut doubts,
    } = resolve(
        map,
        dialect,
        catalog,
        &Filter::default(),
        Fallback::Metadata,
    )?;
    let row_end = layout.row_end();
    let referenced: Vec<_> = cascades
        .direct()
        .filter(|it| it.is_plain)
        .flat_map(|it| &it.parent_columns)
        .collect();
    for (index, column) in Arc::make_mut(&mut layout.columns).iter_mut().enumerate() {
        if Some(index) != row_end && !referenced.iter().any(|name| same_name(name, &column.name)) {
            (column.presence, column.labels) = (Presence::Excluded, Vec::new());
        }
    }
    layout.key = Vec::from_iter(row_end);
    doubts.retain(|it| layout.columns[it.column].presence == Presence::Shown);
    Ok(Resolved { layout, doubts })
}

/// Whether FULL row metadata says all that it takes to print the right values.
fn describes_itself(map: &TableMap, dialect: Dialect) -> bool {
    const BINARY: Option<u32> = Some(63);
    let is_ambiguous = |column: &MapColumn| match column.encoding {
        // Only a definition knows how wide MariaDB's old temporal values are.
        Encoding::OldTime { .. } | Encoding::OldDateTime { .. } | Encoding::OldTimestamp { .. } => {
            true
        }
        // Only a definition tells MariaDB's UUID, INET6 and INET4 from binary strings.
        Encoding::Char { max_bytes: 4 | 16 } => column.collation == BINARY,
        _ => false,
    };
    map.names_columns() && !(dialect.is_mariadb() && map.columns.iter().any(is_ambiguous))
}

/// Not even `decode` guesses at a charset that `--schema` was meant to give.
fn check_charsets_given<'a>(
    map: &TableMap,
    table: &Table,
    mut notes: impl Iterator<Item = &'a TableNote>,
) -> Result<(), Unresolved> {
    let mut columns = table.columns.iter().zip(&map.columns);
    match columns.find(|(column, mapped)| column.lacks_charset() && mapped.collation.is_none()) {
        Some((column, _)) if notes.any(|note| *note == TableNote::CharsetOmitted) => {
            Err(Unresolved::Unknown(format!(
                "--schema does not give the charset of its column `{}`, as a dump made with --skip-opt or --compatible omits the table's default charset",
                column.name
            )))
        }
        _ => Ok(()),
    }
}

fn check_readable(map: &TableMap) -> Result<(), Error> {
    let mut collations = map.columns.iter().filter_map(|column| column.collation);
    let unknown = collations.find(|&id| Charset::from_collation_id(id).is_none());
    let what = match (map.unsupported_type, unknown) {
        (Some(code), _) => format!("type {code}"),
        (_, Some(id)) => format!("collation {id}"),
        (None, None) => return Ok(()),
    };
    Err(Error::needs_person(
        format!(
            "{} has a column of {what}, which binspool cannot read",
            map.name
        ),
        "Leave the table out with --exclude, or upgrade binspool",
    ))
}

fn is_hash(column: &Column) -> bool {
    column.kind == ColumnKind::BigInt
        && column.generated.is_some()
        && column.name.starts_with(HASH_COLUMN)
}

fn hash_column(name: &str) -> Column {
    Column {
        unsigned: true,
        generated: Some(Generated::Expression),
        inputs: Some(Vec::new()),
        ..Column::new(name, ColumnKind::BigInt)
    }
}

fn from_definition(
    map: &TableMap,
    table: &Table,
    dialect: Dialect,
    may_guess: bool,
) -> Result<LoggedColumns, String> {
    let mut columns = table.logged_columns().into_owned();
    let (defined, logged) = (columns.len(), map.columns.len());
    let indexes = table.indexes.iter().filter(|_| dialect.is_mariadb());
    let hashed = indexes.filter(|index| table.needs_hash(index, MYISAM_KEY_BYTES));
    if !(defined..=defined + hashed.count()).contains(&logged) {
        return Err(format!(
            "its definition has {defined} columns, but the binlog has {logged}"
        ));
    }
    let own = table.columns.len();
    let period = match defined > own {
        true => columns_before_period(map, table, dialect)?,
        false => own,
    };
    columns[period..].rotate_right(defined - own);
    let logged_at = |at: usize| match at {
        _ if at < period => at,
        _ if at < own => at + defined - own,
        _ => at - own + period,
    };
    let hashes = (1..).zip(&map.columns[defined..]);
    columns.extend(hashes.map(|(number, mapped)| match &mapped.name {
        Some(name) if name.starts_with(HASH_COLUMN) => hash_column(name),
        _ => hash_column(&format!("{HASH_COLUMN}{number}")),
    }));
    for (column, mapped) in columns.iter_mut().zip(&map.columns) {
        let name = &column.name;
        if let Some(logged) = mapped.name.as_ref().filter(|it| !same_name(it, name)) {
            return Err(format!(
                "its definition has the column `{name}` where the binlog has `{logged}`"
            ));
        }
        let may_be_utf8mb4 =
            column.charset == Some(Charset::Utf8mb3) && dialect.is_mariadb_from(100_600);
        with_metadata(column, mapped);
        if may_guess {
            guess_charset(column, mapped.encoding);
        }
        if may_be_utf8mb4
            && !fits(column, mapped.encoding)
            && let Some(wide) = as_utf8mb4(column, mapped.encoding)
        {
            *column = wide;
        }
        let name = &column.name;
        if !fits(column, mapped.encoding) {
            let defined_as = table.column(name).unwrap_or(column).declared(dialect);
            let logged_as = described_by(mapped, name, dialect).declared(dialect);
            return Err(format!(
                "its column `{name}` is defined as {defined_as}, but the binlog has something like {logged_as}"
            ));
        }
        if column.lacks_charset() && !may_guess {
            return Err(format!(
                "its column `{name}` has its database's default charset, which is not known"
            ));
        }
    }
    // The table map knows best which columns are nullable.
    let key = table.key(|at| {
        map.columns
            .get(logged_at(at))
            .is_none_or(|column| column.nullable)
    });
    Ok((columns, key.into_iter().map(logged_at).collect()))
}

fn from_map(map: &TableMap, dialect: Dialect) -> LoggedColumns {
    let columns = (1..).zip(&map.columns).map(|(number, mapped)| {
        let name = mapped.name.clone().unwrap_or_else(|| format!("@{number}"));
        let is_hash = dialect.is_mariadb()
            && mapped.encoding == Encoding::Int { bytes: 8 }
            && name.starts_with(HASH_COLUMN);
        match is_hash {
            true => hash_column(&name),
            false => described_by(mapped, &name, dialect),
        }
    });
    (columns.collect(), map.primary_key.clone())
}

pub(super) fn column_layout(
    column: &Column,
    encoding: Encoding,
    nullable: bool,
    presence: Presence,
    dialect: Dialect,
) -> ColumnLayout {
    let special = match column.kind {
        _ if column.json => Some(Special::JsonText),
        ColumnKind::Bool => Some(Special::Bool),
        ColumnKind::Float if column.scale.is_some() => Some(Special::ScaledFloat),
        ColumnKind::Point => Some(Special::Point),
        ColumnKind::Uuid => Some(Special::Uuid),
        ColumnKind::Inet4 => Some(Special::Inet4),
        ColumnKind::Inet6 => Some(Special::Inet6),
        _ => None,
    };
    ColumnLayout {
        name: column.name.to_string(),
        encoding,
        declared: column.declared(dialect),
        nullable,
        unsigned: column.unsigned,
        generated: column.generated.is_some(),
        charset: column.charset.unwrap_or(Charset::Binary),
        labels: column.labels.to_vec(),
        special,
        presence,
    }
}
