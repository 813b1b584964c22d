//! Holds a definition's collations, defaults, indexes and foreign keys against `information_schema`.

use std::collections::{BTreeMap, BTreeSet};

use binspool_types::charset::{Charset, Collation};
use binspool_types::definition::{
    DefaultValue, Generated, IndexKind, Literal, ReferenceAction, SearchKind, Table,
};
use binspool_types::row::TableName;

use crate::Sql;

type Rows = Vec<Vec<Option<String>>>;

/// What the server says of one table at one time.
pub struct ServerDetails {
    /// `old_mode` may have made `utf8` mean utf8mb4, which no binlog shows.
    pub may_have_wide_utf8: bool,
    name: TableName,
    collation: Option<String>,
    columns: Vec<ServerColumn>,
    indexes: BTreeSet<String>,
    foreign_keys: BTreeSet<String>,
}

struct ServerColumn {
    /// Its type and character set, as SQL.
    declared: String,
    collation: Option<String>,
    default: Option<String>,
    updates_itself: bool,
}

/// Has the server convert a literal as it does a default, so that `5`, `'5'` and `5.0` can be compared.
pub struct DefaultProbe {
    sql: Sql,
    known: BTreeMap<String, Option<String>>,
}

impl ServerDetails {
    pub fn read(sql: &mut Sql, name: &TableName) -> Self {
        let [db, table] = [&name.db, &name.table].map(|it| literal(it));
        let mut select = |what: &str, view: &str, rest: &str| -> Rows {
            sql.rows(&format!("SELECT {what} FROM information_schema.{view} WHERE table_schema = {db} AND table_name = {table} {rest}"))
        };
        let collation = select("table_collation", "tables", "").remove(0).remove(0);
        let columns = select(
            "column_type, character_set_name, collation_name, extra, generation_expression, column_name",
            "columns",
            "ORDER BY ordinal_position",
        );
        let parts = select(
            "index_name, non_unique, index_type, column_name, sub_part, collation",
            "statistics",
            "ORDER BY CAST(index_name AS BINARY), seq_in_index",
        );
        let keys = select(
            "constraint_name, column_name, referenced_table_schema, referenced_table_name, referenced_column_name",
            "key_column_usage",
            "AND referenced_table_name IS NOT NULL ORDER BY constraint_name, ordinal_position",
        );
        let rules = sql.rows(&format!("SELECT constraint_name, delete_rule, update_rule FROM information_schema.referential_constraints WHERE constraint_schema = {db} AND table_name = {table}"));
        // This view of `information_schema.columns` prints defaults alike on every server, and for the probe.
        let shown = sql.rows(&format!(
            "SHOW COLUMNS FROM {}.{}",
            quoted(&name.db),
            quoted(&name.table)
        ));

        let is_row_end = |name: &Option<String>| {
            columns
                .iter()
                .any(|it| it[5] == *name && text(&it[4]) == "ROW END")
        };
        let indexes = parts.chunk_by(|a, b| a[0] == b[0]).map(|parts| {
            let kind = match text(&parts[0][2]) {
                kind @ ("FULLTEXT" | "SPATIAL" | "VECTOR") => kind,
                _ if text(&parts[0][1]) == "0" => "UNIQUE",
                _ => "KEY",
            };
            let own = parts
                .iter()
                .filter(|part| !is_row_end(&part[3]) && text(&part[3]) != "row_end");
            let own = own.map(|it| (it[3].as_deref(), it[4].clone(), text(&it[5]) == "D"));
            index_line(text(&parts[0][0]), kind, own)
        });
        let foreign_keys = keys.chunk_by(|a, b| a[0] == b[0]).map(|parts| {
            let rules = rules
                .iter()
                .find(|it| it[0] == parts[0][0])
                .expect("a key without rules");
            let action = |rule| match text(rule) {
                "CASCADE" => ReferenceAction::Cascade,
                "SET NULL" => ReferenceAction::SetNull,
                _ => ReferenceAction::Restrict,
            };
            let parent = TableName::new(text(&parts[0][2]), text(&parts[0][3]));
            let pairs = parts.iter().map(|it| [text(&it[1]), text(&it[4])]);
            key_line(
                text(&parts[0][0]),
                &parent,
                pairs,
                [action(&rules[1]), action(&rules[2])],
            )
        });
        let column = |(row, shown): (&Vec<Option<String>>, Vec<Option<String>>)| ServerColumn {
            declared: match &row[1] {
                Some(charset) => format!("{} CHARACTER SET {charset}", text(&row[0])),
                None if text(&row[0]).ends_with("')") => {
                    format!("{} CHARACTER SET binary", text(&row[0]))
                }
                None => text(&row[0]).to_owned(),
            },
            collation: row[2].clone(),
            // A generated TIMESTAMP NOT NULL is shown with a zero default, which it cannot use.
            default: shown[4].clone().filter(|_| text(&row[4]).is_empty()),
            updates_itself: text(&row[3]).to_lowercase().contains("on update"),
        };
        Self {
            may_have_wide_utf8: false,
            name: name.clone(),
            collation,
            indexes: indexes.collect(),
            foreign_keys: foreign_keys.collect(),
            columns: columns.iter().zip(shown).map(column).collect(),
        }
    }

    /// Returns how many defaults it has compared, or the first difference.
    pub fn compare(&self, table: &Table, probe: &mut DefaultProbe) -> Result<usize, String> {
        let name = &self.name;
        let plain = |name: &str| match self.may_have_wide_utf8 {
            true => name.replacen("utf8mb3_", "utf8mb4_", 1),
            false => name.replacen("utf8_", "utf8mb3_", 1),
        };
        let renamed = |it: &Option<String>| it.as_deref().map(plain);
        let own = |it: Option<Collation>| it.map(|it| plain(it.name()));
        agree(&format!("{name} is detailed"), table.is_detailed, true)?;
        agree(
            &format!("the collation of {name}"),
            own(table.collation),
            renamed(&self.collation),
        )?;
        agree(
            &format!("the columns of {name}"),
            table.columns.len(),
            self.columns.len(),
        )?;
        let mut defaults = 0;
        for (column, server) in table.columns.iter().zip(&self.columns) {
            let subject = |what: &str| format!("{what} of {name}.{}", column.name);
            if column.charset != Some(Charset::Binary) && column.kind.has_charset() {
                agree(
                    &subject("the collation"),
                    own(column.collation),
                    renamed(&server.collation),
                )?;
            }
            agree(
                &subject("ON UPDATE"),
                column.updates_itself,
                server.updates_itself,
            )?;
            let subject = subject(&format!("the default {:?}", column.default));
            let is_now = |it: &String| {
                ["current_timestamp", "now("]
                    .iter()
                    .any(|word| it.to_lowercase().starts_with(word))
            };
            match &column.default {
                None => agree(&subject, &None, &server.default)?,
                // MySQL 5.7 cuts a column's type short at a label with a 4-byte character.
                Some(DefaultValue::Literal(_))
                    if server.declared.contains('(') && !server.declared.contains(')') =>
                {
                    agree(&subject, true, server.default.is_some())?
                }
                Some(DefaultValue::Literal(value)) => agree(
                    &subject,
                    &probe.default(&server.declared, value)?,
                    &server.default,
                )?,
                Some(DefaultValue::CurrentTime) => {
                    agree(&subject, true, server.default.as_ref().is_some_and(is_now))?
                }
                Some(DefaultValue::Expression(_) | DefaultValue::Unknown) => {
                    agree(&subject, true, server.default.is_some())?
                }
            }
            defaults += usize::from(column.default.is_some());
        }
        agree(
            &format!("the indexes of {name}"),
            &index_lines(table),
            &self.indexes,
        )?;
        let keys = table.foreign_keys.iter().map(|key| {
            let pairs = key
                .columns
                .iter()
                .zip(&key.parent_columns)
                .map(|(own, parent)| [&**own, &**parent]);
            key_line(
                &key.name.text(&name.table),
                &key.parent(name),
                pairs,
                [key.on_delete, key.on_update],
            )
        });
        agree(
            &format!("the foreign keys of {name}"),
            &keys.collect(),
            &self.foreign_keys,
        )?;
        Ok(defaults)
    }
}

fn index_lines(table: &Table) -> BTreeSet<String> {
    let is_row_end = |name: &str| {
        table
            .column(name)
            .is_some_and(|it| it.generated == Some(Generated::RowEnd))
    };
    let indexes = table
        .indexes
        .iter()
        .filter(|index| index.kind != IndexKind::Period);
    let line = |index: &binspool_types::definition::Index| {
        let kind = match index.search {
            Some(SearchKind::FullText) => "FULLTEXT",
            Some(SearchKind::Spatial) => "SPATIAL",
            Some(SearchKind::Vector) => "VECTOR",
            None if index.is_unique() => "UNIQUE",
            None => "KEY",
        };
        let parts = index.parts.iter().filter(|part| !is_row_end(&part.column));
        let parts = parts.map(|it| {
            (
                it.expression.is_none().then_some(&*it.column),
                it.prefix.map(|it| it.to_string()),
                it.descending,
            )
        });
        index_line(&index.name, kind, parts)
    };
    indexes.map(line).collect()
}

/// A part is its column unless it is an expression, its prefix, and whether it descends.
fn index_line<'a>(
    name: &str,
    kind: &str,
    parts: impl Iterator<Item = (Option<&'a str>, Option<String>, bool)>,
) -> String {
    // Servers report a prefix for a spatial index, though none can be given.
    // The prefix that a server picks for an overlong part of a plain index depends on the column's past.
    let shown = |prefix: String| match kind {
        "KEY" if prefix.parse().is_ok_and(|length: u32| length >= 63) => "long".to_owned(),
        _ => prefix,
    };
    let parts = parts.map(|(column, prefix, descends)| {
        (
            column,
            prefix.filter(|_| kind != "SPATIAL").map(shown),
            descends,
        )
    });
    format!("{kind} {name} {:?}", parts.collect::<Vec<_>>()).replace('"', "")
}

fn key_line<'a>(
    name: &str,
    parent: &TableName,
    pairs: impl Iterator<Item = [&'a str; 2]>,
    actions: [ReferenceAction; 2],
) -> String {
    let pairs: Vec<_> = pairs.map(|pair| pair.join(" > ").to_lowercase()).collect();
    format!("{name} {parent} {pairs:?} {actions:?}").replace('"', "")
}

impl DefaultProbe {
    pub fn new(mut sql: Sql) -> Self {
        sql.execute("SET sql_log_bin = 0, sql_mode = ''");
        Self {
            sql,
            known: BTreeMap::new(),
        }
    }

    /// The default that a column of this type gets from `value`.
    fn default(&mut self, declared: &str, value: &Literal) -> Result<Option<String>, String> {
        let value = match value {
            Literal::Number(digits) => digits.clone(),
            Literal::Text(text) => literal(text),
            Literal::Bytes(bytes) => format!("_binary X'{}'", hex(bytes)),
            Literal::Bits(bytes) if bytes.is_empty() => "b''".to_owned(),
            Literal::Bits(bytes) => format!("0x{}", hex(bytes)),
        };
        let create = format!("CREATE TABLE mysql.probe (c {declared} NULL DEFAULT {value})");
        if !self.known.contains_key(&create) {
            self.sql
                .try_execute(&create)
                .map_err(|error| format!("{error} in {create}"))?;
            let mut rows = self
                .sql
                .rows("SHOW COLUMNS FROM mysql.probe; DROP TABLE mysql.probe");
            self.known
                .insert(create.clone(), rows.remove(0).swap_remove(4));
        }
        Ok(self.known[&create].clone())
    }
}

fn agree<T: PartialEq + std::fmt::Debug>(what: &str, ours: T, theirs: T) -> Result<(), String> {
    match ours == theirs {
        true => Ok(()),
        false => Err(format!("{what}: {ours:?}\nthe server has: {theirs:?}")),
    }
}

fn text(cell: &Option<String>) -> &str {
    cell.as_deref().unwrap_or_default()
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
