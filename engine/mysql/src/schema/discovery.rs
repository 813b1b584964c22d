//! Schema discovery: the queries that read a server's present definitions.

use std::collections::{BTreeSet, VecDeque};

use binspool_types::charset::{Charset, Collation};
use binspool_types::definition::{Column, ColumnKind, Dialect, Doubts, PackedTable, fold_case};
use binspool_types::error::Error;
use binspool_types::filter::{Filter, SYSTEM_SCHEMAS};
use binspool_types::row::TableName;

use super::catalog::{Catalog, CatalogEdit, DatabaseFacts, EditKind, SchemaConfidence};
use super::draft::unknown;
use super::dump::Loader;
use super::note::{Note, TableNote};
use super::table_list::TableList;
use crate::sql::{ParsedStatement, Parser, SchemaStatement, SqlContext, quote_name, quote_table};

/// The server is shutting down, or the query or its connection was killed.
const INTERRUPTIONS: [u16; 3] = [1053, 1317, 1927];

const NO_SUCH_TABLE: [u16; 2] = [1049, 1146];

/// No database or table is expected to have this name.
const ABSENT: &str = "binspool probe";

/// No binlog holds their rows.
const UNLOGGED_SCHEMAS: [&str; 2] = ["information_schema", "performance_schema"];

/// Ask `next_query` for a query, pass its rows to `handle_row` and its outcome to `handle_end`,
/// and go on until there is none. The session must have [`SESSION_SETTINGS`](crate::wire::SESSION_SETTINGS).
/// After a broken connection, `next_query` goes on with the step that was under way.
pub struct CatalogQueries {
    dialect: Dialect,
    filter: Filter,
    /// Only the definitions that an `--exclude-column` may be about are read.
    is_for_patterns: bool,
    tables: TableList,
    /// The first step is under way once `next_query` has returned it.
    steps: VecDeque<DiscoveryStep>,
    /// The labels that the step under way has returned, with their numbers.
    labels: Vec<(usize, String)>,
    loader: Loader,
}

enum DiscoveryStep {
    Databases,
    Tables,
    Views,
    /// The account sees these only with the `TRIGGER` privilege.
    Triggers,
    Functions,
    /// Whether the account sees every database, or every table of one. Only then does the server
    /// admit that a table there is absent, and only then is one that it does not list known to be.
    Sight(Option<String>),
    Definition(TableName),
    /// Printing a table turns each 4-byte character of a label into `?`, so those are asked for.
    Labels(TableName, usize),
}

impl CatalogQueries {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            filter: Filter::default(),
            is_for_patterns: false,
            tables: TableList::default(),
            steps: [
                DiscoveryStep::Databases,
                DiscoveryStep::Tables,
                DiscoveryStep::Views,
                DiscoveryStep::Triggers,
                DiscoveryStep::Functions,
                DiscoveryStep::Sight(None),
            ]
            .into(),
            labels: Vec::new(),
            loader: Loader::default(),
        }
    }

    /// Also reads the system schemas that `filter` captures from, and asks for no labels that it leaves out.
    pub fn with_system_schemas_of(mut self, filter: &Filter) -> Self {
        self.filter = filter.clone();
        self
    }

    /// Reads only as much as it takes to judge the filter's patterns.
    pub fn for_patterns(mut self) -> Self {
        self.is_for_patterns = true;
        self.steps = [DiscoveryStep::Databases, DiscoveryStep::Tables].into();
        self
    }

    /// Reads only these tables, into a catalog that has the others.
    pub fn again(mut self, mut catalog: Catalog, names: &BTreeSet<TableName>) -> Self {
        for name in names {
            catalog.apply(CatalogEdit(EditKind::DropTable(name.clone())));
        }
        self.loader.catalog = catalog;
        self.steps = names
            .iter()
            .cloned()
            .map(DiscoveryStep::Definition)
            .collect();
        self
    }

    pub fn next_query(&mut self) -> Option<String> {
        self.labels.clear();
        Some(match self.steps.front()? {
            DiscoveryStep::Databases => {
                "SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME, DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA"
                    .into()
            }
            DiscoveryStep::Tables => self.tables.query(),
            DiscoveryStep::Views => "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.VIEWS WHERE TABLE_SCHEMA <> 'sys'".into(),
            DiscoveryStep::Triggers => "SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, TRIGGER_NAME FROM information_schema.TRIGGERS".into(),
            DiscoveryStep::Functions => "SELECT ROUTINE_SCHEMA, ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_TYPE = 'FUNCTION'".into(),
            DiscoveryStep::Sight(db) => {
                let absent = TableName::new(db.as_deref().unwrap_or(ABSENT), ABSENT);
                format!("SHOW CREATE TABLE {}", quote_table(&absent))
            }
            DiscoveryStep::Definition(name) => format!("SHOW CREATE TABLE {}", quote_table(name)),
            DiscoveryStep::Labels(name, position) => {
                let column = self.column(name, *position)?;
                labels_query(name, &column, self.dialect)
            }
        })
    }

    pub fn handle_row(&mut self, row: &[Option<&[u8]>]) {
        let [Some(first), Some(second), ..] = *row else {
            return;
        };
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let is_skipped = |db: &str| {
            let db = fold_case(db);
            UNLOGGED_SCHEMAS.contains(&db.as_str())
                || SYSTEM_SCHEMAS.contains(&db.as_str()) && !self.filter.captures_database(&db)
        };
        match self.steps.front() {
            Some(DiscoveryStep::Databases) => {
                let name = text(first);
                let facts = DatabaseFacts {
                    charset: Charset::from_name(&text(second)),
                    collation: row
                        .get(2)
                        .copied()
                        .flatten()
                        .and_then(|name| Collation::from_name(&text(name))),
                    complete: !is_skipped(&name),
                };
                let catalog = &mut self.loader.catalog;
                let name = self.dialect.stored_name(&name);
                catalog.apply(CatalogEdit(EditKind::SetDatabase(name, facts)));
            }
            Some(DiscoveryStep::Tables) => {
                let name = TableName {
                    db: text(first),
                    table: text(second),
                };
                self.tables.pass(&name);
                if is_skipped(&name.db) {
                    return;
                }
                let has_foreign_syntax = || {
                    self.filter
                        .patterns()
                        .any(|it| it.is_of_columns() && it.has_foreign_syntax())
                };
                match !self.is_for_patterns
                    || self.filter.excludes_columns_of(&name)
                    || has_foreign_syntax()
                {
                    true => self.steps.push_back(DiscoveryStep::Definition(name)),
                    false => self.set_unknown(&name, ""),
                }
            }
            Some(DiscoveryStep::Views | DiscoveryStep::Triggers | DiscoveryStep::Functions)
                if is_skipped(&text(first)) => {}
            Some(DiscoveryStep::Views | DiscoveryStep::Triggers) => {
                let table = self.dialect.stored_table(&TableName {
                    db: text(first),
                    table: text(second),
                });
                let trigger = row
                    .get(2)
                    .copied()
                    .flatten()
                    .map(|name| self.dialect.stored_name(&text(name)));
                let note = Note::Table(table, trigger.map_or(TableNote::View, TableNote::Trigger));
                self.loader.catalog.notes.insert(note);
            }
            Some(DiscoveryStep::Functions) => drop(
                self.loader
                    .catalog
                    .notes
                    .insert(Note::Function(fold_case(&text(second)))),
            ),
            Some(DiscoveryStep::Definition(name)) => self.define(&name.clone(), second),
            Some(DiscoveryStep::Labels(..)) => {
                let number = text(first).parse().unwrap_or(0);
                self.labels.push((number, text(second)));
            }
            Some(DiscoveryStep::Sight(_)) | None => {}
        }
    }

    /// `error` is the server's code and message. A table that it refuses to show is unknown.
    pub fn handle_end(&mut self, error: Option<(u16, &str)>) -> Result<(), Error> {
        let labels = std::mem::take(&mut self.labels);
        let interrupted = error.is_some_and(|(code, _)| INTERRUPTIONS.contains(&code));
        let is_needed = matches!(
            self.steps.front(),
            Some(DiscoveryStep::Databases | DiscoveryStep::Tables)
        );
        if let Some((code, message)) = error.filter(|_| interrupted || is_needed) {
            return Err(Error::transient(
                format!("reading the table definitions failed with error {code}: {message}"),
                "Try again, and check the server's log if it persists",
            ));
        }
        // Only the error "no such table" shows that the table is absent.
        let is_denied = !error.is_some_and(|(code, _)| NO_SUCH_TABLE.contains(&code));
        let catalog = &mut self.loader.catalog;
        match (self.steps.pop_front(), error) {
            (Some(DiscoveryStep::Sight(None)), _) if is_denied => {
                let listed = catalog
                    .database_names()
                    .filter(|db| catalog.lists_all_of(db));
                self.steps
                    .extend(listed.map(|db| DiscoveryStep::Sight(Some(db.to_owned()))));
            }
            (Some(DiscoveryStep::Sight(None)), _) => catalog.complete = true,
            (Some(DiscoveryStep::Sight(Some(db))), _) if is_denied => {
                let facts = DatabaseFacts {
                    complete: false,
                    ..catalog.facts(&db).unwrap_or_default()
                };
                catalog.apply(CatalogEdit(EditKind::SetDatabase(db, facts)));
            }
            (Some(DiscoveryStep::Definition(_)), Some((code, _)))
                if NO_SUCH_TABLE.contains(&code) => {}
            (Some(DiscoveryStep::Definition(name)), _)
                if !self.loader.catalog.names(&self.dialect.stored_table(&name)) =>
            {
                let answer = error.map_or("over 4 MiB, or no table", |(_, message)| message);
                self.set_unknown(&name, &format!("SHOW CREATE TABLE answered: {answer}"));
            }
            (Some(DiscoveryStep::Labels(name, position)), _) => {
                self.relabel(&name, position, labels)
            }
            _ => {}
        }
        Ok(())
    }

    fn set_unknown(&mut self, name: &TableName, why: &str) {
        let change = EditKind::SetTable(self.dialect.stored_table(name), unknown(why).into());
        self.loader.catalog.apply(CatalogEdit(change));
    }

    pub fn finish(self) -> Catalog {
        self.loader.catalog
    }

    fn define(&mut self, table: &TableName, sql: &[u8]) {
        let session = SqlContext::of_printout(&table.db, self.dialect);
        let ParsedStatement::Schema(_, Ok(mut statement)) = Parser::new(sql, &session).statement()
        else {
            return;
        };
        let SchemaStatement::CreateTable { name, .. } = &mut statement else {
            return;
        };
        let stored = self.dialect.stored_table(table);
        name.clone_from(&stored);
        self.loader.load(&statement, &session);

        if !self.is_for_patterns
            && self.filter.captures(&stored)
            && sql.contains(&b'?')
            && let Some(definition) = self.loader.catalog.table(&stored)
        {
            let columns = definition.columns.iter().enumerate();
            let doubtful = columns.filter(|(_, column)| !column.doubts().is_empty());
            (self.steps).extend(
                doubtful.map(|(position, _)| DiscoveryStep::Labels(table.clone(), position)),
            );
        }
    }

    fn column(&self, name: &TableName, position: usize) -> Option<Column> {
        let stored = self.dialect.stored_table(name);
        self.loader
            .catalog
            .table(&stored)?
            .columns
            .into_iter()
            .nth(position)
    }

    /// Takes each answered label that prints as before. The others stay in doubt.
    fn relabel(&mut self, name: &TableName, position: usize, answer: Vec<(usize, String)>) {
        let stored = self.dialect.stored_table(name);
        let Some(mut table) = self.loader.catalog.table(&stored) else {
            return;
        };
        let Some(column) = table.columns.get_mut(position) else {
            return;
        };
        let plain = |label: &str| label.replace(|c| c == '?' || c > '\u{ffff}', "");
        let mut doubts = column.doubts();
        doubts.retain(|&index| {
            let printed = &mut column.labels[index];
            let answered = answer.iter().find(|(number, _)| *number == index + 1);
            let fitting =
                answered.filter(|(_, label)| !label.is_empty() && plain(label) == plain(printed));
            fitting
                .inspect(|(_, label)| printed.clone_from(label))
                .is_none()
        });
        column.doubtful_labels = Doubts::Labels(doubts);
        let change = EditKind::SetTable(
            stored,
            SchemaConfidence::Known(PackedTable::new(table)).into(),
        );
        self.loader.catalog.apply(CatalogEdit(change));
    }
}

/// Asks for each doubtful label's number and text.
///
/// MariaDB can put any label in a variable of the column's type. MySQL can only show the labels
/// that some row uses, so it is given a few seconds to find such rows.
fn labels_query(name: &TableName, column: &Column, dialect: Dialect) -> String {
    let (table, field) = (quote_table(name), quote_name(&column.name));
    let is_set = column.kind == ColumnKind::Set;
    let (mut variables, mut rows) = (String::new(), Vec::new());
    for number in column.doubts().into_iter().map(|index| index + 1) {
        let value = if is_set {
            1 << (number - 1).min(63)
        } else {
            number as u64
        };
        rows.push(if dialect.is_mariadb() {
            variables += &format!("DECLARE v{number} TYPE OF {table}.{field} DEFAULT {value}; ");
            format!("SELECT {number}, CONCAT(v{number})")
        } else if is_set {
            let members = format!("BIT_COUNT({field} & {})", value | (value - 1));
            let label =
                format!("SUBSTRING_INDEX(SUBSTRING_INDEX({field}, ',', {members}), ',', -1)");
            format!("(SELECT {number}, {label} FROM {table} WHERE {field} & {value} LIMIT 1)")
        } else {
            format!(
                "(SELECT {number}, CONCAT({field}) FROM {table} WHERE {field} = {value} LIMIT 1)"
            )
        });
    }
    let rows = rows.join(" UNION ALL ");
    match dialect.is_mariadb() {
        true => format!("BEGIN NOT ATOMIC {variables}{rows}; END"),
        false => format!("SELECT /*+ MAX_EXECUTION_TIME(5000) */ * FROM ({rows}) labels"),
    }
}
