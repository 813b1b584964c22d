//! A table that the transactions changed, as later DDL has left it.

use std::collections::BTreeMap;

use binspool_mysql::schema::keeps_values;
use binspool_types::change::{ColumnOrigin, Statement, StatementKind, TableChange, Unlogged};
use binspool_types::definition::{Column, Table, fold_case};
use binspool_types::filter::originals;
use binspool_types::row::{Cascades, TableName};

/// The engines that come with a server and have no transactions.
const NON_TRANSACTIONAL: [&str; 10] = [
    "archive",
    "aria",
    "blackhole",
    "csv",
    "federated",
    "heap",
    "memory",
    "merge",
    "mrg_myisam",
    "myisam",
];

#[derive(Debug)]
pub struct Target {
    /// The table's name today.
    pub name: TableName,
    /// The table's definition today, if it is known.
    pub definition: Option<Table>,
    /// Today's foreign keys that cascade from it.
    pub cascades: Option<Cascades>,
    /// What later DDL has done that cannot be followed, as a clause.
    pub lost: Option<String>,
    /// The definition that its rows were written under, if today's may be another.
    original: Option<Table>,
    /// Today's name of each of those columns, by its case-folded name then. `None` if it was dropped.
    renamed: BTreeMap<String, Option<String>>,
}

/// What has become of a column.
pub enum ColumnStatus<'a> {
    Dropped,
    /// Today's definition lacks it, and the log does not say why.
    Missing,
    Kept {
        name: &'a str,
        /// `None` if the table's definition is unknown.
        definition: Option<&'a Column>,
        is_retyped: bool,
    },
}

impl Target {
    pub fn new(name: TableName) -> Self {
        Self {
            name,
            definition: None,
            cascades: None,
            lost: None,
            original: None,
            renamed: BTreeMap::new(),
        }
    }

    /// Takes in a statement of a later transaction.
    pub fn follow(&mut self, statement: &Statement, txn: u64) {
        let schema = &statement.schema;
        let drops_database = statement.kind == StatementKind::DropDatabase
            || statement.kind == StatementKind::CreateDatabase && schema.replaces;
        if drops_database && statement.db == self.name.db {
            self.lose(format!("was dropped in txn {txn}"));
        }
        if !statement.tables.contains(&self.name) || self.follow_swap(statement) {
            return;
        }
        for step in &schema.tables {
            let is_own = |name: &Option<TableName>| name.as_ref() == Some(&self.name);
            match &step.new_name {
                Some(name) if is_own(&step.old_name) => {
                    self.name = name.clone();
                    if !self.follow_columns(step) {
                        self.lose(format!(
                            "was altered in txn {txn} in a way that the log does not show"
                        ));
                    }
                }
                _ if is_own(&step.old_name) || schema.replaces && is_own(&step.new_name) => {
                    self.lose(format!("was dropped in txn {txn}"))
                }
                _ => {}
            }
        }
    }

    fn lose(&mut self, how: String) {
        self.lost.get_or_insert(how);
    }

    /// An online schema change puts a copy in the table's place. The copy is the table from then on.
    fn follow_swap(&mut self, statement: &Statement) -> bool {
        let moves = statement.schema.moves();
        let retired = moves.iter().find(|it| {
            *it.from == self.name && originals(&it.to.table).any(|it| it == self.name.table)
        });
        let Some(retired) = retired.filter(|_| moves.iter().any(|it| *it.to == self.name)) else {
            return false;
        };
        if self.original.is_none() {
            self.original = retired.first.before.as_ref().map(|it| it.unpack());
        }
        true
    }

    /// Follows the columns through one step's renames and drops. False if the log does not show what the step did.
    fn follow_columns(&mut self, step: &TableChange) -> bool {
        let (Some(before), Some(after), false) =
            (&step.before, &step.after, step.columns.is_empty())
        else {
            return !step.unlogged.contains(&Unlogged::Unknown);
        };
        let (before, after) = (before.unpack(), after.unpack());
        for column in &self.original.get_or_insert_with(|| before.clone()).columns {
            let name = (self.renamed.entry(fold_case(&column.name)))
                .or_insert_with(|| Some(column.name.to_string()));
            let Some(index) = name.as_ref().and_then(|it| before.position(it)) else {
                continue;
            };
            let mut successors = step.columns.iter().zip(&after.columns);
            let kept = successors.find(|(origin, _)| **origin == ColumnOrigin::Kept(index));
            *name = kept.map(|(_, column)| column.name.to_string());
        }
        true
    }

    /// The server's definition takes the place of the log's, which may be out of date.
    pub fn use_server_definition(&mut self, printed: Table) {
        if let Some(logged) = self.definition.take() {
            let places = logged
                .columns
                .iter()
                .flat_map(|it| printed.position(&it.name));
            if !places.is_sorted() {
                self.lose(
                    "has had its columns moved or renamed since the log's end; let `run` catch up"
                        .into(),
                );
            }
            self.original.get_or_insert(logged);
        }
        self.definition = Some(printed);
    }

    /// `logged` is the column's name in the rows.
    pub fn column_status<'a>(&'a self, logged: &'a str) -> ColumnStatus<'a> {
        let name = match self.renamed.get(&fold_case(logged)) {
            Some(None) => return ColumnStatus::Dropped,
            Some(Some(name)) => name,
            None => logged,
        };
        let definition = self.definition.as_ref().map(|it| it.column(name));
        if definition == Some(None) {
            return ColumnStatus::Missing;
        }
        let original = self.original.as_ref().and_then(|it| it.column(logged));
        let pair = original.zip(definition.flatten());
        ColumnStatus::Kept {
            name,
            definition: definition.flatten(),
            is_retyped: pair.is_some_and(|(old, new)| !holds_values(old, new)),
        }
    }

    pub fn lacks_transactions(&self) -> bool {
        let engine = self.definition.as_ref().and_then(|it| it.engine.as_deref());
        engine.is_some_and(|it| NON_TRANSACTIONAL.contains(&it))
    }
}

/// Whether `new` holds every value of `old`. A charset or a label that either is unsure of counts as unchanged.
fn holds_values(old: &Column, new: &Column) -> bool {
    let mut old = old.clone();
    old.charset = old.charset.filter(|_| !new.lacks_charset());
    if old.lacks_charset() {
        old.charset = new.charset;
    }
    for index in old.doubts().into_iter().chain(new.doubts()) {
        if let Some((label, other)) = old.labels.get_mut(index).zip(new.labels.get(index)) {
            label.clone_from(other);
        }
    }
    old.auto_increment = new.auto_increment;
    keeps_values(&old, new, false)
}
