//! The steps from one shape of a table to another.

use binspool_types::row::TableName;

use super::shape::{Constant, Field, IndexShape, Shape};
use super::transport::{Described, Step};

/// What the old rows have in a column of the new shape.
#[derive(Clone, Debug)]
pub enum ColumnSource {
    /// The values of the column with this name.
    Kept(String),
    New(Constant),
}

pub struct Alteration<'a> {
    pub table: &'a TableName,
    pub actual: &'a Described,
    /// Only the columns and indexes that are in this are the sink's.
    pub applied: &'a Shape,
    pub wanted: &'a Shape,
    pub sources: &'a [ColumnSource],
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Some values will not be those that the sink would write.
    pub spoils_rows: bool,
    pub changes_key: bool,
}

/// Each column keeps its values, and one that `old` lacks gets `new`.
pub fn by_names(old: &Shape, wanted: &Shape, new: &Constant) -> Vec<ColumnSource> {
    let source = |name: &str| match old.column(name) {
        Some(column) => ColumnSource::Kept(column.name.clone()),
        None => ColumnSource::New(new.clone()),
    };
    wanted.columns.iter().map(|it| source(&it.name)).collect()
}

impl Alteration<'_> {
    /// Unless it `converts`, a column that gets another type loses its values.
    pub fn plan(&self, converts: bool) -> Plan {
        let (mut plan, mut added, mut retyped) = (Plan::default(), Vec::new(), Vec::new());
        // The old name of each column that stays, with the new one and whether its type stays too.
        let mut kept = Vec::new();
        for (column, source) in self.wanted.columns.iter().zip(self.sources) {
            let old = match source {
                ColumnSource::Kept(name) => self.applied.column(name),
                ColumnSource::New(_) => None,
            };
            let Some((old, actual)) = old.and_then(|it| Some((it, self.actual.type_of(&it.name)?)))
            else {
                let value = match source {
                    ColumnSource::New(Constant::Value(bytes)) => Some(bytes.clone()),
                    _ => None,
                };
                plan.spoils_rows |=
                    value.is_none() && !matches!(source, ColumnSource::New(Constant::Null));
                added.push(Step::AddColumn(column.field(), value));
                continue;
            };
            let keeps_type = actual == Some(column.ty);
            plan.spoils_rows |= actual != Some(old.ty)
                || !(keeps_type || converts && old.ty.casts_exactly(column.ty));
            if !keeps_type {
                retyped.push((
                    column.field(),
                    Some(actual.unwrap_or(old.ty)).filter(|_| converts),
                ));
            }
            kept.push((&old.name, &column.name, keeps_type));
        }

        let mut old_indexes = self.applied.all_indexes(self.table);
        old_indexes.retain(|it| self.actual.indexes.contains(&it.name));
        let mut new_indexes = self.wanted.all_indexes(self.table);
        let is_same = |old: &IndexShape, new: &IndexShape| {
            let stays = |(old, new): (&Field, &Field)| kept.contains(&(&old.name, &new.name, true));
            (&old.name, old.method, old.columns.len()) == (&new.name, new.method, new.columns.len())
                && old.columns.iter().zip(&new.columns).all(stays)
        };
        old_indexes.retain(|old| {
            let same = new_indexes.iter().position(|new| is_same(old, new));
            same.map(|at| new_indexes.remove(at)).is_none()
        });
        plan.changes_key = match self.wanted.key_index(self.table) {
            Some(key) => new_indexes.contains(&key),
            None => !self.applied.key.is_empty(),
        };

        let steps = &mut plan.steps;
        steps.extend(old_indexes.into_iter().map(Step::DropIndex));
        let dropped = self.applied.columns.iter().filter(|it| {
            self.actual.type_of(&it.name).is_some() && kept.iter().all(|(old, ..)| **old != it.name)
        });
        steps.extend(dropped.map(|it| Step::DropColumn(it.name.clone())));
        // Columns may take each other's names.
        let renamed = || kept.iter().enumerate().filter(|(_, it)| it.0 != it.1);
        let aside = |nth: usize| format!("renaming~{nth:016x}");
        steps.extend(renamed().map(|(nth, it)| Step::RenameColumn(it.0.clone(), aside(nth))));
        steps.extend(renamed().map(|(nth, it)| Step::RenameColumn(aside(nth), it.1.clone())));
        steps.extend((!retyped.is_empty()).then_some(Step::Retype(retyped)));
        steps.extend(added);
        steps.extend(new_indexes.into_iter().map(Step::CreateIndex));
        plan
    }
}

pub fn creation(table: &TableName, shape: &Shape) -> Vec<Step> {
    let fields = shape.columns.iter().map(|it| it.field()).collect();
    let indexes = shape.all_indexes(table).into_iter().map(Step::CreateIndex);
    [Step::Create(fields)].into_iter().chain(indexes).collect()
}

/// An index is named after its table. `actual` has the names that the indexes had in `first`.
pub fn moving(shape: &Shape, actual: &Described, [first, from, to]: [&TableName; 3]) -> Vec<Step> {
    let [first, old, new] = [first, from, to].map(|it| shape.all_indexes(it));
    let renames = first.into_iter().zip(old.into_iter().zip(new));
    let renames = renames
        .filter(|(first, _)| actual.indexes.contains(&first.name))
        .map(|(_, (old, new))| Step::RenameIndex(old.name, new.name));
    [Step::Move(to.clone())]
        .into_iter()
        .chain(renames)
        .collect()
}
