//! A history for rules: shards that go through the same migrations one after another, and one table beside them.
//!
//! A column keeps its first name, up to an underscore, through every rename.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Author, Mix};
use crate::model::Dialect;
use crate::model::contents::Contents;
use crate::model::history::{History, Shape};
use crate::model::kind::Kind;
use crate::model::rows::Op;
use crate::model::table::{CAPTURED_DB, Column, Partitions, Table};
use crate::model::value::Value;
use crate::rng::Rng;

/// What the name of each shard starts with.
pub const SHARD: &str = "orders_";
/// The first name of the other table.
pub const SOLE: &str = "people";
/// Each of its values is made of [`SECRET`](crate::model::filler::SECRET).
pub const SECRET_COLUMN: &str = "email";

const COLUMNS: [(&str, Kind); 6] = [
    ("id", Kind::Int(4)),
    ("tenant", Kind::Int(1)),
    (SECRET_COLUMN, Kind::Varchar(100)),
    ("card", Kind::Varchar(20)),
    ("note", Kind::Varchar(20)),
    ("amount", Kind::Int(2)),
];
const MOST_TABLES: usize = 4;

pub fn first_name(column: &Column) -> &str {
    column.name.split('_').next().unwrap_or_default()
}

/// A schema change that each shard goes through. It names its column by the column's original name.
#[derive(Clone)]
enum Migration {
    Rename(String, String),
    Widen(String),
    /// The new column, and the value that existing rows get.
    Add(String, Value),
    Drop(String),
}

struct ShardAuthor<'a> {
    author: Author<'a>,
    migrations: Vec<Migration>,
    /// How many migrations each table has had, by its serial.
    progress: BTreeMap<u64, usize>,
    widens_text: bool,
}

/// The table that is no shard comes first, and is never dropped.
pub fn generate(rng: Rng, dialect: Dialect, mix: &Mix, widens_text: bool) -> History {
    let mut author = Author::new(rng, dialect, mix);
    for nth in 0..author.rng.range(3..=MOST_TABLES as u64) {
        let name = match nth {
            0 => SOLE.into(),
            _ => author.new_name(SHARD),
        };
        let table = author.new_ruled_table(name);
        let rows = author.rows(&table, Op::Read);
        let ids: Vec<_> = (0..6).map(|_| author.any_id()).collect();
        let items = ids
            .into_iter()
            .map(|id| (id, author.new_item(id, &rows, None)))
            .collect();
        author.database.push(Rc::new(Contents { table, items }));
    }
    author.states.push(author.database.clone());
    let mut shards = ShardAuthor {
        author,
        migrations: Vec::new(),
        progress: BTreeMap::new(),
        widens_text,
    };
    for _ in 0..mix.groups {
        match shards.author.rng.one_in(2) {
            true => shards.ddl(),
            false => shards.author.write(),
        }
    }
    shards.author.finish(true)
}

impl Author<'_> {
    fn new_ruled_table(&mut self, name: String) -> Rc<Table> {
        self.version += 1;
        let column = |(name, kind): (&str, Kind)| Column {
            name: name.into(),
            named_at: 0,
            kind,
            excluded: name == SECRET_COLUMN,
            is_key: name == "id",
        };
        Rc::new(Table {
            db: CAPTURED_DB,
            name,
            serial: self.version,
            id: self.version,
            columns: COLUMNS.map(column).into(),
            partitions: Partitions::None,
        })
    }
}

impl ShardAuthor<'_> {
    fn ddl(&mut self) {
        let author = &mut self.author;
        let (count, index) = (
            author.database.len(),
            author.rng.index(author.database.len()),
        );
        let mut table = author.database[index].table.clone();
        let name = table.name.clone();
        let sql = match author.rng.below(14) {
            0 => {
                Rc::make_mut(&mut author.database[index]).items.clear();
                format!("TRUNCATE TABLE {name}")
            }
            1 if index > 0 => {
                author.database.remove(index);
                format!("DROP TABLE {name}")
            }
            2 if count < MOST_TABLES => {
                let name = author.new_name(SHARD);
                table = author.new_ruled_table(name);
                author.database.push(Contents::empty(table.clone()));
                format!("CREATE TABLE {} {}", table.name, table.definition())
            }
            3 => {
                let prefix = match index {
                    0 => SOLE,
                    _ => author.rng.pick(&[SHARD, "former"]),
                };
                let renamed = Table {
                    name: author.new_name(prefix),
                    ..Table::clone(&table)
                };
                let sql = format!("RENAME TABLE {name} TO {}", renamed.name);
                author.redefine(index, renamed);
                sql
            }
            _ => format!("ALTER TABLE {name} {}", self.migrate(index)),
        };
        let draft = self.author.draft_of(sql, table);
        self.author.commit(Shape::Ddl, draft);
    }

    /// Gives the table the next migration that it lacks.
    fn migrate(&mut self, index: usize) -> String {
        let mut table = Table::clone(&self.author.database[index].table);
        let done = self.progress.get(&table.serial).copied().unwrap_or(0);
        if done == self.migrations.len() {
            let migration = self.new_migration(&table);
            self.migrations.push(migration);
        }
        self.progress.insert(table.serial, done + 1);
        let position = |name: &str| {
            let found = table.columns.iter().position(|it| first_name(it) == name);
            found.expect("every table has had the same migrations before this one")
        };
        let mut added = None;
        let sql = match self.migrations[done].clone() {
            Migration::Rename(column, name) => {
                let at = position(&column);
                let old = std::mem::replace(&mut table.columns[at].name, name.clone());
                format!("RENAME COLUMN {old} TO {name}")
            }
            Migration::Widen(column) => {
                let at = position(&column);
                let column = &mut table.columns[at];
                column.kind = column.kind.widened().unwrap_or(column.kind);
                format!("MODIFY {}", column.sql())
            }
            Migration::Add(name, value) => {
                let default = match value {
                    Value::Number(number) => number.to_string(),
                    _ => "NULL".into(),
                };
                added = Some((table.columns.len(), value));
                let sql = format!("ADD COLUMN {name} int NULL DEFAULT {default}");
                table.columns.push(Column {
                    name,
                    named_at: 0,
                    kind: Kind::Int(4),
                    excluded: false,
                    is_key: false,
                });
                sql
            }
            Migration::Drop(column) => {
                let at = position(&column);
                format!("DROP COLUMN {}", table.columns.remove(at).name)
            }
        };
        self.author.redefine(index, table);
        if let Some((at, value)) = added {
            let contents = Rc::make_mut(&mut self.author.database[index]);
            for item in contents.items.values_mut() {
                Rc::make_mut(&mut item.values)[at] = value;
            }
        }
        sql
    }

    fn new_migration(&mut self, table: &Table) -> Migration {
        let author = &mut self.author;
        let column = &table.columns[1 + author.rng.index(table.columns.len() - 1)];
        let name = first_name(column).to_owned();
        // A `where` needs its columns.
        let is_spare = name == "note" || COLUMNS.iter().all(|it| it.0 != name);
        match author.rng.below(6) {
            0 | 1 if is_spare => Migration::Drop(name),
            2 if self.widens_text || matches!(column.kind, Kind::Int(_)) => Migration::Widen(name),
            3 if table.columns.len() < 10 => Migration::Add(
                author.new_name("extra"),
                author.rng.pick(&[Value::Null, Value::Number(7)]),
            ),
            _ => {
                let new = author.new_name(&format!("{name}_"));
                Migration::Rename(name, new)
            }
        }
    }
}
