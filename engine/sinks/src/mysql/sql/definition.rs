//! A table of the source, in the target's dialect.

use std::fmt::Write;

use binspool_mysql::literal::quote_text;
use binspool_mysql::schema::parse_printed;
use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::charset::{Charset, Collation};
use binspool_types::definition::{
    Column, ColumnKind, DefaultValue, Dialect, ForeignKey, Generated, Index, IndexKind, IndexPart,
    Literal, PRIMARY, ReferenceAction, SearchKind, Table, same_name,
};
use binspool_types::row::{ColumnLayout, Presence, TableLayout, TableName};
use binspool_types::server::{Flavor, ServerVersion};

use crate::replica::Renames;

/// The comment of a column whose default the target does not have.
pub const LACKS_DEFAULT: &str = "binspool lacks its default";

/// How much of a definition is kept. A server may refuse what another has accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fidelity {
    /// Columns and unique keys.
    Bare,
    /// All but expressions and search indexes.
    Constants,
    Full,
}

impl Fidelity {
    pub const FALLING: [Self; 3] = [Self::Full, Self::Constants, Self::Bare];
}

#[derive(Clone, Copy)]
pub struct TableSql<'a> {
    pub table: &'a Table,
    pub source: ServerVersion,
    pub target: Dialect,
    pub fidelity: Fidelity,
}

impl TableSql<'_> {
    /// Without foreign keys, which a server refuses more often than all else.
    pub fn create(&self, name: &TableName) -> String {
        let columns = self.table.columns.iter().map(|it| self.column(it));
        let parts: Vec<_> = columns
            .chain(self.table.indexes.iter().filter_map(|it| self.index(it)))
            .collect();
        format!(
            "CREATE TABLE {} ({}) ENGINE=InnoDB {}",
            quote_table(name),
            parts.join(", "),
            self.default_charset()
        )
    }

    pub fn default_charset(&self) -> String {
        let charset = self.table.charset.unwrap_or(Charset::Utf8mb4);
        format!(
            "DEFAULT{}",
            text_type(charset, self.table.collation, self.source, self.target)
        )
    }

    pub fn column(&self, column: &Column) -> String {
        let mut sql = format!("{} {}", quote_name(&column.name), self.column_type(column));
        if let Some(expression) = self.expression(column) {
            let storage = if column.is_stored {
                "STORED"
            } else {
                "VIRTUAL"
            };
            let null = if column.not_null && !self.target.is_mariadb() {
                " NOT NULL"
            } else {
                ""
            };
            return format!("{sql} AS {expression} {storage}{null}");
        }
        sql += if column.not_null {
            " NOT NULL"
        } else {
            " NULL"
        };
        let default = self.default(column);
        sql.extend(default.iter().map(|it| format!(" DEFAULT {it}")));
        if column.updates_itself && self.fidelity > Fidelity::Bare {
            sql += &format!(" ON UPDATE {}", current_time(column));
        }
        if column.auto_increment && self.fidelity > Fidelity::Bare {
            sql += " AUTO_INCREMENT";
        }
        if column.invisible
            && self.fidelity > Fidelity::Bare
            && (self.target.is_mysql_from(80_023) || self.target.is_mariadb_from(100_300))
        {
            sql += " INVISIBLE";
        }
        if default.is_none() && (column.default.is_some() || !self.table.is_detailed) {
            sql += &format!(" COMMENT '{LACKS_DEFAULT}'");
        }
        sql
    }

    fn column_type(&self, column: &Column) -> String {
        let target = self.target;
        match column.kind {
            ColumnKind::Uuid if !target.is_mariadb_from(100_700) => {
                return "char(36) CHARACTER SET ascii".into();
            }
            ColumnKind::Inet6 if !target.is_mariadb_from(100_500) => {
                return "varchar(45) CHARACTER SET ascii".into();
            }
            ColumnKind::Inet4 if !target.is_mariadb_from(101_000) => {
                return "varchar(15) CHARACTER SET ascii".into();
            }
            ColumnKind::Vector
                if !target.is_mysql_from(90_000) && !target.is_mariadb_from(110_700) =>
            {
                return "blob".into();
            }
            ColumnKind::Year => return "year".into(),
            _ if column.json && target.is_mariadb() => return "json".into(),
            _ => {}
        }
        let declared = column.declared(target);
        let Some(charset) = column.charset.filter(|&it| {
            column.kind.has_charset() && (it != Charset::Binary || !column.labels.is_empty())
        }) else {
            return declared;
        };
        let is_own = |part: &IndexPart| same_name(&part.column, &column.name);
        let is_unique = self
            .table
            .indexes
            .iter()
            .any(|it| it.is_unique() && it.parts.iter().any(is_own));
        match column
            .collation
            .filter(|&it| has_collation(it, self.source, target))
        {
            // Any other collation could take two of the source's keys for one.
            None if is_unique && charset != Charset::Binary => {
                format!(
                    "{declared} CHARACTER SET {0} COLLATE {0}_{1}",
                    charset.sql_name(),
                    exact_collation(column, target)
                )
            }
            _ => declared + &text_type(charset, column.collation, self.source, target),
        }
    }

    pub fn is_computed(&self, column: &Column) -> bool {
        self.expression(column).is_some()
    }

    /// Otherwise the column is a plain one, and gets the values that the source has logged.
    fn expression<'c>(&self, column: &'c Column) -> Option<&'c str> {
        // Newer MariaDB leaves these values out of its updates.
        let is_needed = self.source.flavor == Flavor::MariaDb && self.source.number >= 110_500;
        let inputs = column
            .inputs
            .iter()
            .flatten()
            .filter_map(|name| self.table.column(name));
        let reads_time_zone = inputs
            .into_iter()
            .any(|it| it.kind == ColumnKind::Timestamp);
        let is_alike = self.source.flavor == self.target.version.flavor;
        column.expression.as_deref().filter(|_| {
            self.fidelity == Fidelity::Full && (is_alike || is_needed) && !reads_time_zone
        })
    }

    fn default(&self, column: &Column) -> Option<String> {
        let as_expression =
            |sql: &str| (self.fidelity == Fidelity::Full).then(|| format!("({sql})"));
        let literal = match column
            .default
            .as_ref()
            .filter(|_| self.fidelity > Fidelity::Bare)?
        {
            DefaultValue::Unknown => return None,
            DefaultValue::Expression(sql) => return as_expression(sql),
            DefaultValue::CurrentTime
                if matches!(column.kind, ColumnKind::DateTime | ColumnKind::Timestamp) =>
            {
                return Some(current_time(column));
            }
            DefaultValue::CurrentTime => return as_expression("NOW()"),
            DefaultValue::Literal(literal) => literal_sql(literal),
        };
        match ColumnKind::TEXTS.contains(&column.kind) && !self.target.is_mariadb() {
            true => as_expression(&literal),
            false => Some(literal),
        }
    }

    /// `None` for one that is left out.
    pub fn index(&self, index: &Index) -> Option<String> {
        let name = quote_name(&index.name);
        let is_full = self.fidelity == Fidelity::Full;
        let head = match (index.kind, index.search) {
            (IndexKind::Primary, _) => "PRIMARY KEY".to_owned(),
            (IndexKind::Unique, _)
                if !self.target.is_mariadb_from(100_400)
                    && self.table.needs_hash(
                        &Index {
                            hashed: false,
                            ..index.clone()
                        },
                        3072,
                    ) =>
            {
                return None;
            }
            (IndexKind::Unique, _) => format!("UNIQUE KEY {name}"),
            (IndexKind::Plain | IndexKind::ForForeignKey, _) if self.fidelity > Fidelity::Bare => {
                format!("KEY {name}")
            }
            (_, Some(SearchKind::FullText)) if is_full => format!("FULLTEXT KEY {name}"),
            (_, Some(SearchKind::Spatial)) if is_full => format!("SPATIAL KEY {name}"),
            (_, Some(SearchKind::Vector)) if is_full && self.target.is_mariadb_from(110_700) => {
                format!("VECTOR KEY {name}")
            }
            _ => return None,
        };
        // A copy has only the current version of each row.
        let is_kept = |part: &&IndexPart| {
            self.table
                .column(&part.column)
                .is_none_or(|it| it.generated != Some(Generated::RowEnd))
        };
        let part = |part: &IndexPart| {
            let subject = match &part.expression {
                _ if !part.column.is_empty() => quote_name(&part.column),
                Some(expression) if is_full && self.target.is_mysql_from(80_013) => {
                    expression.to_string()
                }
                _ => return None,
            };
            let prefix = part
                .prefix
                .filter(|_| index.search.is_none())
                .map(|it| format!("({it})"));
            Some(subject + &prefix.unwrap_or_default() + if part.descending { " DESC" } else { "" })
        };
        let parts: Vec<_> = index
            .parts
            .iter()
            .filter(is_kept)
            .map(part)
            .collect::<Option<_>>()?;
        (!parts.is_empty()).then(|| format!("{head} ({})", parts.join(", ")))
    }
}

pub fn literal_sql(literal: &Literal) -> String {
    let hex = |bytes: &[u8]| {
        bytes.iter().fold(String::new(), |mut text, byte| {
            let _ = write!(text, "{byte:02X}");
            text
        })
    };
    match literal {
        Literal::Number(digits) => digits.clone(),
        Literal::Text(text) => quote_text(text),
        Literal::Bits(bytes) if !bytes.is_empty() => format!("0x{}", hex(bytes)),
        Literal::Bytes(bytes) | Literal::Bits(bytes) => format!("X'{}'", hex(bytes)),
    }
}

/// `child` is the table's name on the source.
pub fn foreign_key(key: &ForeignKey, child: &TableName, renames: &Renames) -> String {
    let list = |names: &[String]| {
        names
            .iter()
            .map(|it| quote_name(it))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let mut sql = format!(
        "CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {}",
        quote_name(&key.name.text(&child.table)),
        list(&key.columns),
        quote_table(&renames.table(&key.parent(child))),
    );
    if !key.parent_columns.is_empty() {
        sql += &format!(" ({})", list(&key.parent_columns));
    }
    for (event, action) in [("DELETE", key.on_delete), ("UPDATE", key.on_update)] {
        match action {
            ReferenceAction::Restrict => {}
            ReferenceAction::Cascade => sql += &format!(" ON {event} CASCADE"),
            ReferenceAction::SetNull => sql += &format!(" ON {event} SET NULL"),
        }
    }
    sql
}

/// The clauses for a charset, with the collation or one like it.
pub fn text_type(
    charset: Charset,
    collation: Option<Collation>,
    source: ServerVersion,
    target: Dialect,
) -> String {
    if charset == Charset::Gb18030 && target.is_mariadb() {
        return " CHARACTER SET utf8mb4".into();
    }
    let collation = collation.and_then(|own| match has_collation(own, source, target) {
        true => Some(own),
        false if own.name().ends_with("_ci") => None,
        false => Collation::with_suffix(charset, "bin"),
    });
    let collate = collation.map(|it| format!(" COLLATE {}", it.name()));
    format!(
        " CHARACTER SET {}{}",
        charset.sql_name(),
        collate.unwrap_or_default()
    )
}

fn has_collation(collation: Collation, source: ServerVersion, target: Dialect) -> bool {
    let has = |part| collation.name().contains(part);
    match () {
        () if source.flavor == target.version.flavor && source.number <= target.version.number => {
            true
        }
        () if has("0900") => target.is_mysql_from(80_030),
        () if has("uca1400") => target.is_mariadb_from(101_000),
        () if has("1400") => target.is_mariadb_from(110_500),
        () if has("gb18030") => !target.is_mariadb(),
        () => target.is_mariadb() || !["nopad", "_w2", "myanmar", "mysql561"].into_iter().any(has),
    }
}

/// Plain `bin` takes `'a'` for `'a '`, which MySQL 8's default collation tells apart.
fn exact_collation(column: &Column, target: Dialect) -> &'static str {
    match column.kind {
        ColumnKind::Char => "bin",
        _ if target.is_mariadb() => "nopad_bin",
        _ if target.is_mysql_from(80_017) && column.charset == Some(Charset::Utf8mb4) => "0900_bin",
        _ => "bin",
    }
}

fn current_time(column: &Column) -> String {
    format!(
        "CURRENT_TIMESTAMP{}",
        column
            .length
            .map(|it| format!("({it})"))
            .unwrap_or_default()
    )
}

/// What a table's rows tell of its definition.
pub fn definition_of(layout: &TableLayout) -> Table {
    let columns =
        layout.columns.iter().enumerate().filter(|&(index, it)| {
            it.presence == Presence::Shown && Some(index) != layout.row_end()
        });
    let column = |(_, column): (usize, &ColumnLayout)| {
        let text = column.charset != Charset::Binary
            && column.special.is_none()
            && column.declared != "json";
        let charset = if text {
            format!(" CHARACTER SET {}", column.charset.sql_name())
        } else {
            String::new()
        };
        format!(
            "{} {}{charset} {}",
            quote_name(&column.name),
            column.declared,
            if column.nullable { "NULL" } else { "NOT NULL" }
        )
    };
    let sql = format!(
        "CREATE TABLE t ({}) CHARSET=utf8mb4",
        columns.map(column).collect::<Vec<_>>().join(", ")
    );
    let dialect = |version| Dialect {
        version: ServerVersion::parse(version),
        lower_case_table_names: 0,
    };
    let mut table = ["99.0.0", "99.0.0-MariaDB"]
        .into_iter()
        .find_map(|it| parse_printed(&sql, dialect(it)))
        .unwrap_or_default();
    table.columns.iter_mut().for_each(|it| it.collation = None);
    let key = layout
        .key
        .iter()
        .filter_map(|&index| table.column(&layout.columns.get(index)?.name));
    let part = |column: &Column| IndexPart {
        prefix: ColumnKind::TEXTS.contains(&column.kind).then_some(700),
        ..IndexPart::whole(&column.name)
    };
    table.indexes = vec![Index::new(
        PRIMARY,
        IndexKind::Primary,
        key.map(part).collect(),
    )];
    table.collation = None;
    table
}
