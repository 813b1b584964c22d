//! A table of the model of PostgreSQL. Each cell is the text that the server would read as its value.

use std::collections::BTreeSet;

use binspool_sinks::postgres::shape::{Field, IndexMethod, IndexShape};
use binspool_sinks::postgres::transport::{Described, OwnRows, Step};
use binspool_sinks::postgres::values::{PgType, display, tuple};
use binspool_types::error::Error;

pub type Cell = Option<String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub columns: Vec<Field>,
    pub indexes: Vec<IndexShape>,
    pub rows: Vec<Vec<Cell>>,
}

pub fn decode(types: &[PgType], mut tuples: &[u8]) -> Vec<Vec<Cell>> {
    let mut rows = Vec::new();
    while !tuples.is_empty() {
        let cells = Vec::from_iter(tuple::take(&mut tuples));
        assert_eq!(cells.len(), types.len(), "a tuple has every cell");
        let text = |(cell, ty): (Option<&[u8]>, &PgType)| {
            cell.map(|it| display(*ty, it).expect("a cell is of its type"))
        };
        rows.push(cells.into_iter().zip(types).map(text).collect());
    }
    rows
}

fn refusal(what: &str) -> Error {
    Error::needs_person(format!("the target refuses {what}"), "Mend it")
}

/// The model's types only ever widen, unless a mask comes or goes.
fn cast(text: &str, from: PgType, to: PgType) -> Option<String> {
    match to {
        PgType::Double if from == PgType::Real => {
            Some(format!("{:e}", f64::from(text.parse::<f32>().ok()?)))
        }
        PgType::SmallInt => Some(text.parse::<i16>().ok()?.to_string()),
        PgType::Integer => Some(text.parse::<i32>().ok()?.to_string()),
        PgType::BigInt => Some(text.parse::<i64>().ok()?.to_string()),
        _ => (to == PgType::Text || from.casts_exactly(to)).then(|| text.to_owned()),
    }
}

impl Table {
    #[track_caller]
    pub fn position(&self, name: &str) -> usize {
        let at = self.columns.iter().position(|it| it.name == name);
        at.unwrap_or_else(|| panic!("the target has no column {name} among {:?}", self.columns))
    }

    /// A real server would take bytes of another type for a value, if their length fits.
    pub fn positions(&self, fields: &[Field]) -> Vec<usize> {
        let position = |field: &Field| {
            let at = self.position(&field.name);
            assert_eq!(&self.columns[at], field, "the sink knows the column's type");
            at
        };
        fields.iter().map(position).collect()
    }

    pub fn is_own(&self, rows: &OwnRows) -> impl Fn(&[Cell]) -> bool + use<> {
        let origin = rows
            .origin
            .as_ref()
            .map(|it| (self.position(&it.column), it.value.clone()));
        move |row| {
            origin
                .as_ref()
                .is_none_or(|(at, value)| row[*at].as_ref() == Some(value))
        }
    }

    pub fn key(&self) -> &[Field] {
        let is_key =
            |it: &&IndexShape| matches!(it.method, IndexMethod::PrimaryKey | IndexMethod::Digests);
        self.indexes
            .iter()
            .find(is_key)
            .map_or(&[], |it| &it.columns)
    }

    pub fn check_key(&self) -> Result<(), Error> {
        if self
            .indexes
            .iter()
            .all(|it| it.method != IndexMethod::PrimaryKey)
        {
            return Ok(());
        }
        let (key, mut met) = (self.positions(self.key()), BTreeSet::new());
        let is_new = |row: &Vec<Cell>| {
            let cells: Option<Vec<_>> = key.iter().map(|&at| row[at].clone()).collect();
            cells.is_some_and(|it| met.insert(it))
        };
        self.rows
            .iter()
            .all(is_new)
            .then_some(())
            .ok_or_else(|| refusal("a key that is NULL or not unique"))
    }

    pub fn describe(&self) -> Described {
        Described {
            columns: self
                .columns
                .iter()
                .map(|it| (it.name.clone(), Some(it.ty)))
                .collect(),
            indexes: self.indexes.iter().map(|it| it.name.clone()).collect(),
            obstacle: None,
        }
    }

    /// An error says that the rows are in the way.
    pub fn alter(&mut self, step: &Step) -> Result<(), Error> {
        match step {
            Step::Create(_) | Step::Drop | Step::Move(_) => {
                unreachable!("the database takes these")
            }
            Step::Truncate => self.rows.clear(),
            Step::AddColumn(field, value) => {
                assert!(
                    self.columns.iter().all(|it| it.name != field.name),
                    "{field:?} is new"
                );
                let cell = value.as_ref().and_then(|it| display(field.ty, it));
                self.columns.push(field.clone());
                self.rows.iter_mut().for_each(|it| it.push(cell.clone()));
            }
            Step::DropColumn(name) => {
                let at = self.position(name);
                self.columns.remove(at);
                self.rows.iter_mut().for_each(|it| drop(it.remove(at)));
                self.indexes
                    .retain(|index| index.columns.iter().all(|it| it.name != *name));
            }
            Step::RenameColumn(from, to) => {
                assert!(self.columns.iter().all(|it| it.name != *to), "{to} is free");
                let indexed = self.indexes.iter_mut().flat_map(|it| &mut it.columns);
                let fields = self.columns.iter_mut().chain(indexed);
                fields
                    .filter(|it| it.name == *from)
                    .for_each(|it| it.name.clone_from(to));
            }
            Step::Retype(columns) => {
                for (field, old) in columns {
                    let at = self.position(&field.name);
                    self.columns[at].ty = field.ty;
                    for row in &mut self.rows {
                        let converted = row[at]
                            .as_ref()
                            .zip(*old)
                            .map(|(text, old)| cast(text, old, field.ty));
                        row[at] = converted
                            .map(|it| it.ok_or_else(|| refusal("a value")))
                            .transpose()?;
                    }
                }
            }
            Step::CreateIndex(index) => {
                self.indexes.push(index.clone());
                self.check_key()?;
            }
            Step::DropIndex(index) => drop(self.indexes.remove(self.index(&index.name))),
            Step::RenameIndex(from, to) => {
                let at = self.index(from);
                self.indexes[at].name.clone_from(to);
            }
        }
        Ok(())
    }

    fn index(&self, name: &str) -> usize {
        self.indexes
            .iter()
            .position(|it| it.name == name)
            .expect("the index exists")
    }
}
