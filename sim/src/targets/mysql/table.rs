//! One table of the target, and the statements that change it.

use std::collections::BTreeMap;

use super::expression::{Cell, Condition, Expression, integer};
use super::tokens::{Token, Tokens};
use crate::model::table::Partitions;
use crate::reach::Path;
use crate::story::count;

/// The number of the server's error.
pub type Refusal = u16;

const NO_SUCH_COLUMN: Refusal = 1054;
const DUPLICATE_COLUMN: Refusal = 1060;
const DUPLICATE_KEY: Refusal = 1062;
const CANNOT_DROP: Refusal = 1091;
const NO_SUCH_PARTITION: Refusal = 1507;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub declared: String,
    pub charset: String,
    pub is_nullable: bool,
    pub comment: String,
    default: Cell,
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    pub comment: String,
    /// The number of partitions. The first of two has the negative ids.
    pub partitions: usize,
    pub rows: BTreeMap<Vec<Cell>, Vec<Cell>>,
}

impl Column {
    fn parse(sql: &mut Tokens) -> Self {
        let (name, mut declared) = (sql.name().to_owned(), sql.name().to_lowercase());
        let is_text = ["char", "text", "enum", "set"]
            .iter()
            .any(|it| declared.ends_with(it));
        if sql.0.first() == Some(&Token::Bare("(")) {
            let arguments = sql.parenthesized(|sql| match sql.take() {
                Token::Text(label) => format!("'{}'", String::from_utf8_lossy(label)),
                Token::Bare(number) | Token::Quoted(number) => (*number).to_owned(),
            });
            declared += &format!("({})", arguments.join(","));
        }
        if sql.eat("unsigned") {
            declared += " unsigned";
        }
        let usual = if is_text { "utf8mb4" } else { "binary" };
        let charset = if sql.eat("CHARACTER SET") {
            sql.name()
        } else {
            usual
        }
        .to_owned();
        if sql.eat("COLLATE") {
            sql.name();
        }
        let is_nullable = sql.eat("NULL") || !sql.eat("NOT NULL");
        let default = sql
            .eat("DEFAULT")
            .then(|| Expression::parse(sql, &[])?.evaluate(&[]))
            .flatten();
        let comment = if sql.eat("COMMENT") {
            sql.text()
        } else {
            String::new()
        };
        Self {
            name,
            declared,
            charset,
            is_nullable,
            comment,
            default,
        }
    }
}

fn parse_key(sql: &mut Tokens) -> Vec<String> {
    sql.parenthesized(|sql| sql.name().to_owned())
}

fn count_partitions(sql: &Tokens) -> usize {
    sql.0
        .iter()
        .filter(|token| **token == Token::Bare("LESS"))
        .count()
}

impl Table {
    /// From what follows the name in `CREATE TABLE`.
    pub fn parse(sql: &mut Tokens) -> Self {
        let mut table = Self::default();
        sql.parenthesized(|sql| {
            if sql.eat("PRIMARY KEY") {
                table.key = parse_key(sql);
                return;
            }
            let column = table.columns.push_mut(Column::parse(sql));
            if sql.eat("PRIMARY KEY") {
                (table.key, column.is_nullable) = (vec![column.name.clone()], false);
            }
        });
        let comment = if sql.has("COMMENT") {
            sql.texts().concat()
        } else {
            String::new()
        };
        Self {
            partitions: count_partitions(sql),
            comment,
            ..table
        }
    }

    /// As `SHOW CREATE TABLE` has it, but for the collations.
    pub fn printed(&self, name: &str) -> String {
        let column = |it: &Column| {
            let charset = if it.charset == "binary" {
                String::new()
            } else {
                format!(" CHARACTER SET {}", it.charset)
            };
            let null = if it.is_nullable { "NULL" } else { "NOT NULL" };
            format!(
                "`{}` {}{charset} {null},\n",
                it.name,
                without_width(&it.declared)
            )
        };
        let partitions =
            [Partitions::None, Partitions::OnlySecond, Partitions::Both][self.partitions].sql();
        let (columns, key, comment) = (
            self.columns.iter().map(column).collect::<String>(),
            self.key.join("`,`"),
            &self.comment,
        );
        format!(
            "CREATE TABLE `{name}` (\n{columns}PRIMARY KEY (`{key}`)\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COMMENT='{comment}'{partitions}"
        )
    }

    /// Deletes the rows that meet the remaining conditions and whose key is not in `seen`. Returns their count.
    pub fn keep_keys_of(&mut self, seen: &Self, sql: &mut Tokens) -> Result<u64, Refusal> {
        let conditions = Condition::parse_all(sql, &self.names()).ok_or(NO_SUCH_COLUMN)?;
        if !conditions.is_empty() {
            count(Path::ShardSwept);
        }
        let key = seen
            .key
            .iter()
            .map(|name| self.position(name))
            .collect::<Result<Vec<_>, _>>()?;
        let gone = self.rows.extract_if(.., |_, row| {
            conditions.iter().all(|it| it.holds(row))
                && !seen
                    .rows
                    .contains_key(&Vec::from_iter(key.iter().map(|&at| row[at].clone())))
        });
        Ok(gone.inspect(|_| count(Path::TableSwept)).count() as u64)
    }

    pub fn position(&self, name: &str) -> Result<usize, Refusal> {
        self.columns
            .iter()
            .position(|it| it.name == name)
            .ok_or(NO_SUCH_COLUMN)
    }

    pub fn alter(&mut self, sql: &mut Tokens) -> Result<(), Refusal> {
        let mut rows: Vec<_> = std::mem::take(&mut self.rows).into_values().collect();
        while !Tokens(sql.0).eat("RENAME TO") {
            self.alter_once(sql, &mut rows)?;
            if !sql.eat(",") {
                break;
            }
        }
        rows.into_iter().try_for_each(|row| self.put(row, false))
    }

    fn alter_once(&mut self, sql: &mut Tokens, rows: &mut Vec<Vec<Cell>>) -> Result<(), Refusal> {
        if sql.eat("ADD COLUMN") {
            let column = Column::parse(sql);
            let at = if sql.eat("AFTER") {
                self.position(sql.name())? + 1
            } else if sql.eat("FIRST") {
                0
            } else {
                self.columns.len()
            };
            if self.position(&column.name).is_ok() {
                return Err(DUPLICATE_COLUMN);
            }
            rows.iter_mut().for_each(|row| {
                row.insert(
                    at,
                    column
                        .default
                        .clone()
                        .or((!column.is_nullable).then(|| b"0"[..].into())),
                )
            });
            self.columns.insert(at, column);
        } else if sql.eat("DROP COLUMN") {
            let at = self.position(sql.name()).or(Err(CANNOT_DROP))?;
            rows.iter_mut().for_each(|row| drop(row.remove(at)));
            self.columns.remove(at);
        } else if sql.eat("RENAME COLUMN") {
            let at = self.position(sql.name())?;
            sql.expect("TO");
            self.columns[at].name = sql.name().into();
        } else if let Some(at) = self.changed_column(sql)? {
            self.columns[at] = Column::parse(sql);
        } else if sql.eat("COMMENT =") {
            self.comment = sql.text();
        } else if sql.eat("DEFAULT CHARACTER SET") {
            // The sink names each new column's charset, so the default decides nothing.
            sql.name();
            if sql.eat("COLLATE") {
                sql.name();
            }
        } else if sql.eat("ADD PRIMARY KEY") {
            self.key = parse_key(sql);
        } else if sql.eat("PARTITION BY") || sql.eat("REMOVE PARTITIONING") {
            self.partitions = count_partitions(sql);
        } else if !sql.eat("DROP PRIMARY KEY") && !sql.eat("ENGINE = InnoDB") {
            let drops = sql.eat("DROP");
            sql.expect(if drops {
                "PARTITION p0"
            } else {
                "TRUNCATE PARTITION p0"
            });
            if self.partitions < 2 {
                return Err(NO_SUCH_PARTITION);
            }
            self.partitions -= usize::from(drops);
            rows.retain(|row| integer(&row[0]) >= 0);
        }
        Ok(())
    }

    /// The column that a `CHANGE` or a `MODIFY` defines anew.
    fn changed_column(&self, sql: &mut Tokens) -> Result<Option<usize>, Refusal> {
        let name = match () {
            () if sql.eat("CHANGE") => sql.name(),
            () if sql.eat("MODIFY") => Tokens(sql.0).name(),
            () => return Ok(None),
        };
        self.position(name).map(Some)
    }

    /// Returns how many rows it was given.
    pub fn insert(&mut self, sql: &mut Tokens, replaces: bool) -> Result<u64, Refusal> {
        let mut named = (0..self.columns.len()).collect();
        if !sql.eat("VALUES") {
            named = sql
                .parenthesized(|sql| self.position(sql.name()))
                .into_iter()
                .collect::<Result<Vec<_>, _>>()?;
            sql.expect("VALUES");
        }
        let tuples = sql.list(|sql| Expression::list(sql, &[]).expect("values name no column"));
        for values in &tuples {
            let mut row: Vec<_> = self.columns.iter().map(|it| it.default.clone()).collect();
            named
                .iter()
                .zip(values)
                .for_each(|(&at, value)| row[at] = value.evaluate(&[]));
            self.put(row, replaces)?;
        }
        Ok(tuples.len() as u64)
    }

    /// Returns how many rows it has found.
    pub fn update(&mut self, sql: &mut Tokens) -> Result<u64, Refusal> {
        sql.expect("SET");
        let names = self.names();
        let assignments = sql.list(|sql| {
            let at = self.position(sql.name());
            sql.expect("=");
            let value = Expression::parse(sql, &names).ok_or(NO_SUCH_COLUMN);
            Ok((at?, value?))
        });
        let assignments = assignments
            .into_iter()
            .collect::<Result<Vec<_>, Refusal>>()?;
        let rows = self.delete(sql)?;
        let is_move = |(_, value): &(usize, Expression)| matches!(value, Expression::Column(_));
        if !rows.is_empty() && assignments.iter().any(is_move) {
            count(Path::ShardColumnMoved);
        }
        let count = rows.len() as u64;
        for mut row in rows {
            // Each assignment sees those before it.
            assignments
                .iter()
                .for_each(|(at, value)| row[*at] = value.evaluate(&row));
            self.put(row, false)?;
        }
        Ok(count)
    }

    /// Returns the rows that it has removed.
    pub fn delete(&mut self, sql: &mut Tokens) -> Result<Vec<Vec<Cell>>, Refusal> {
        let conditions = Condition::parse_all(sql, &self.names()).ok_or(NO_SUCH_COLUMN)?;
        let found = self
            .rows
            .extract_if(.., |_, row| conditions.iter().all(|it| it.holds(row)));
        Ok(found.map(|(_, row)| row).collect())
    }

    fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|it| it.name.as_str()).collect()
    }

    fn put(&mut self, row: Vec<Cell>, replaces: bool) -> Result<(), Refusal> {
        let key = self
            .key
            .iter()
            .map(|name| Ok(row[self.position(name)?].clone()));
        match self.rows.insert(key.collect::<Result<_, Refusal>>()?, row) {
            Some(_) if !replaces => Err(DUPLICATE_KEY),
            _ => Ok(()),
        }
    }
}

/// Only older servers print how wide an integer or a year is shown.
pub fn without_width(declared: &str) -> String {
    match declared.split_once('(').zip(declared.split_once(')')) {
        Some(((name, _), (_, rest))) if name.ends_with("int") || name == "year" => {
            [name, rest].concat()
        }
        _ => declared.into(),
    }
}
