//! A PostgreSQL database behind the sink's calls. It has transactions and takeovers, and reads no SQL.

mod session;
mod table;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use binspool_delivery::Checkpoint;
use binspool_formats::EncoderOptions;
use binspool_mysql::schema::parse_printed;
use binspool_sinks::postgres::shape::Shape;
use binspool_sinks::postgres::transport::{Holding, Progress, Step};
use binspool_sinks::postgres::values::{PgType, display};
use binspool_types::charset::Charset;
use binspool_types::definition::Dialect;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::ServerVersion;

pub use self::table::{Cell, Table};
use crate::model::contents::{Contents, Database};
use crate::model::kind::{Kind, LABELS};
use crate::model::table::{CAPTURED_DB, STOCK};
use crate::model::value::Value;

/// All that a transaction can change.
#[derive(Clone, Default)]
pub struct Store {
    pub tables: BTreeMap<TableName, Rc<Table>>,
    holdings: BTreeMap<(TableName, String), Rc<Holding>>,
    progress: BTreeMap<String, Progress>,
}

/// The requests that matter if they arrive after their sender has given up.
#[derive(Clone)]
enum Late {
    TakeOver(String),
    Commit(String, Option<Progress>),
    Close,
}

#[derive(Clone, Default)]
pub struct Server {
    pub committed: Store,
    /// Rises whenever `committed` may have changed.
    pub commits: u64,
    /// Whether any row has held a value that must stay off the target.
    pub has_had_secret: bool,
    /// Each session, with its open transaction's copy of the store.
    sessions: BTreeMap<u64, Option<Store>>,
    last_session: u64,
    /// The session that has each source's lock.
    writers: BTreeMap<String, u64>,
    late: VecDeque<(u64, Late)>,
}

/// What a column of the target has for this value of the source.
pub fn cell_of(value: Value, kind: Kind) -> Cell {
    let bytes = value.stored(kind)?;
    let text = String::from_utf8_lossy(&bytes);
    let label = |number: usize| LABELS[number];
    let with_micros = |time: &str| {
        let (whole, fraction) = time.split_once('.').unwrap_or((time, ""));
        format!("{whole}.{fraction:0<6}")
    };
    Some(match (value, kind) {
        (Value::Number(number), Kind::Enum(_)) => {
            (number as usize).checked_sub(1).map_or("", label).into()
        }
        (Value::Number(bits), Kind::Set(count)) => Vec::from_iter(
            (0..count.into())
                .filter(|it| bits >> it & 1 == 1)
                .map(label),
        )
        .join(","),
        (Value::Number(number), Kind::Float) => format!("{:e}", number as f32 / 4.0),
        (Value::Number(number), Kind::Double) => format!("{:e}", number as f64 / 4.0),
        (_, Kind::Time(_)) => with_micros(&text),
        (_, Kind::Date | Kind::DateTime(_) | Kind::Timestamp(_))
            if !text.contains(|it| ('1'..='9').contains(&it)) =>
        {
            "-infinity".into()
        }
        (_, Kind::Date) => day(&text),
        (_, Kind::DateTime(_) | Kind::Timestamp(_)) => {
            let (date, time) = text.split_once(' ').expect("it has a time");
            let zone = if matches!(kind, Kind::Timestamp(_)) {
                "+00"
            } else {
                ""
            };
            format!("{} {}{zone}", day(date), with_micros(time))
        }
        (_, Kind::Latin1) => Charset::Latin1.decode(&bytes),
        (_, Kind::Uuid) => text.replace('-', ""),
        (
            _,
            Kind::Binary(_) | Kind::Varbinary(_) | Kind::Blob(_) | Kind::Geometry | Kind::Vector,
        ) => display(PgType::Bytea, &bytes)?,
        _ => text.into(),
    })
}

/// A date without a month or a day is one after 10000-01-01.
fn day(text: &str) -> String {
    let fields = Vec::from_iter(
        text.split('-')
            .map(|it| it.parse::<i32>().expect("it is a date")),
    );
    match fields[..] {
        [year, month, day] if month == 0 || day == 0 => {
            let days = 2_921_940 + (year * 13 + month) * 32 + day;
            display(PgType::Date, &days.to_be_bytes()).expect("it is a date")
        }
        _ => text.into(),
    }
}

impl Store {
    fn table(&self, name: &TableName) -> Result<&Table, Error> {
        self.tables.get(name).map(|it| &**it).ok_or_else(gone)
    }

    fn table_mut(&mut self, name: &TableName) -> Result<&mut Table, Error> {
        self.tables.get_mut(name).map(Rc::make_mut).ok_or_else(gone)
    }

    fn alter(&mut self, name: &TableName, steps: &[Step]) -> Result<Result<(), Error>, Error> {
        let (mut tables, mut name) = (self.tables.clone(), name);
        for step in steps {
            let taken = match step {
                Step::Drop => tables.remove(name).and(None),
                Step::Create(columns) => {
                    let table = Table {
                        columns: columns.clone(),
                        ..Table::default()
                    };
                    tables.insert(name.clone(), Rc::new(table))
                }
                Step::Move(to) => {
                    let table = tables
                        .remove(std::mem::replace(&mut name, to))
                        .ok_or_else(gone)?;
                    tables.insert(to.clone(), table)
                }
                _ => match Rc::make_mut(tables.get_mut(name).ok_or_else(gone)?).alter(step) {
                    Ok(()) => None,
                    refused => return Ok(refused),
                },
            };
            assert!(taken.is_none(), "{name} is free");
        }
        let mut names = BTreeSet::new();
        let mut indexes = tables
            .iter()
            .flat_map(|(name, table)| table.indexes.iter().map(|it| (&name.db, &it.name)));
        assert!(
            indexes.all(|it| names.insert(it)),
            "no two indexes of a schema share a name"
        );
        self.tables = tables;
        Ok(Ok(()))
    }
}

fn gone() -> Error {
    Error::transient("a table does not exist", "Wait")
}

impl Server {
    /// As an earlier run of the sink would have left it, less the table that a snapshot fills.
    pub fn load(&mut self, database: &Database) {
        let dialect = Dialect {
            version: ServerVersion::parse("99.0.0"),
            lower_case_table_names: 0,
        };
        let mariadb = Dialect {
            version: ServerVersion::parse("99.0.0-MariaDB"),
            ..dialect
        };
        let tables = database
            .iter()
            .skip(usize::from(database[0].items.is_empty()));
        for Contents { table, items } in tables
            .map(|it| &**it)
            .filter(|it| it.table.db == CAPTURED_DB && !it.table.is_stock())
        {
            let (name, sql) = (
                TableName::new(CAPTURED_DB, &table.name),
                format!("CREATE TABLE t {}", table.definition()),
            );
            let definition = parse_printed(&sql, dialect).or_else(|| parse_printed(&sql, mariadb));
            let shape = Shape::of_definition(&definition.expect("it is a definition"), None);
            let row = |values: &[Value]| {
                values
                    .iter()
                    .zip(&table.columns)
                    .map(|(value, it)| cell_of(*value, it.kind))
                    .collect()
            };
            let loaded = Table {
                columns: shape.columns.iter().map(|it| it.field()).collect(),
                indexes: shape.all_indexes(&name),
                rows: items.values().map(|it| row(&it.values)).collect(),
            };
            let holding = Holding {
                table: name.clone(),
                owner: EncoderOptions::default().name,
                source: name.clone(),
                shape,
                ..Holding::default()
            };
            self.committed.tables.insert(name.clone(), Rc::new(loaded));
            self.committed
                .holdings
                .insert((name, String::new()), Rc::new(holding));
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let progress = self.committed.progress.get(&EncoderOptions::default().name);
        progress
            .and_then(|it| Checkpoint::decode(it.checkpoint.as_bytes()).ok())
            .unwrap_or_default()
    }

    /// Drops a table that a snapshot fills, unless it would have to wait for an open transaction.
    pub fn delete_stock(&mut self) -> bool {
        let stock = self
            .committed
            .tables
            .keys()
            .find(|it| it.table.starts_with(STOCK))
            .cloned();
        let stock = stock.filter(|_| self.sessions.values().all(Option::is_none));
        self.commits += 1;
        stock
            .and_then(|it| self.committed.tables.remove(&it))
            .is_some()
    }

    pub fn deliver_late(&mut self) -> bool {
        self.late
            .pop_front()
            .map(|(id, request)| self.apply(id, request))
            .is_some()
    }

    /// `None` if the session is gone.
    fn apply(&mut self, id: u64, request: Late) -> Option<()> {
        let open = self.sessions.get_mut(&id)?;
        match request {
            Late::TakeOver(name) => {
                let earlier = self.writers.insert(name, id);
                self.sessions.retain(|session, _| Some(*session) != earlier);
            }
            Late::Commit(name, progress) => {
                if let Some(store) = open.take() {
                    self.committed = store;
                }
                self.committed
                    .progress
                    .extend(progress.map(|it| (name, it)));
                self.commits += 1;
            }
            Late::Close => drop(self.sessions.remove(&id)),
        }
        Some(())
    }
}
