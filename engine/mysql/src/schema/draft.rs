//! Works out what one DDL statement does to a catalog, without changing it.

use std::collections::BTreeMap;

use binspool_types::definition::{PackedTable, Table};
use binspool_types::filter::{Filter, originals};
use binspool_types::row::TableName;

use super::alter::alter;
use super::catalog::{Belief, Catalog, Change, DatabaseFacts, Entry, SchemaChange};
use crate::sql::{Action, CharsetChoice, Definition, SchemaStatement, Session, Stuck};

pub(super) const NEVER_SEEN: &str = "binspool has seen no definition of it";
pub(super) const ONLY_PRESUMED: &str =
    "binspool has seen only a CREATE TABLE IF NOT EXISTS for it, which may have done nothing";

pub(super) struct Draft<'a> {
    catalog: &'a Catalog,
    filter: &'a Filter,
    session: &'a Session<'a>,
    /// The tables that differ from the catalog so far; `None` for one that is gone.
    tables: BTreeMap<TableName, Option<Entry>>,
    database_changes: Vec<Change>,
}

impl<'a> Draft<'a> {
    pub fn new(catalog: &'a Catalog, filter: &'a Filter, session: &'a Session<'a>) -> Self {
        Self {
            catalog,
            filter,
            session,
            tables: BTreeMap::new(),
            database_changes: Vec::new(),
        }
    }

    pub fn finish(self) -> Vec<SchemaChange> {
        let tables = self.tables.into_iter();
        let tables = tables
            .filter(|(name, entry)| self.catalog.entry(name) != entry.as_ref())
            .map(|(name, entry)| match entry {
                Some(entry) => Change::SetTable(name, entry),
                None => Change::DropTable(name),
            });
        let changes = self.database_changes.into_iter().chain(tables);
        changes.map(SchemaChange).collect()
    }

    pub fn run(&mut self, statement: &SchemaStatement) {
        match statement {
            SchemaStatement::CreateDatabase {
                name,
                if_not_exists,
                charset,
            } => {
                let is_absent = self.catalog.complete && self.catalog.facts(name).is_none();
                if !if_not_exists || is_absent {
                    self.database_changes
                        .push(Change::DropDatabase(name.clone()));
                    let choice = charset.map(|choice| choice.unwrap_or(CharsetChoice::Inherited));
                    self.set_database(name, choice.ok(), true);
                }
            }
            SchemaStatement::AlterDatabase { name, charset } => {
                if let Some(choice) = charset.transpose() {
                    self.set_database(name, choice.ok(), self.catalog.lists_all_of(name));
                }
            }
            SchemaStatement::DropDatabase(name) => {
                self.database_changes
                    .push(Change::DropDatabase(name.clone()));
            }
            SchemaStatement::CreateTable {
                name,
                if_not_exists,
                definition,
                copies_rows,
            } => {
                let mut entry = match definition {
                    _ if *copies_rows => unknown("its CREATE ... SELECT was logged as text").into(),
                    Ok(definition) => self.create(name, definition),
                    Err(stuck) => unreadable("CREATE TABLE", *stuck).into(),
                };
                for table in originals(&name.table) {
                    let (db, table) = (name.db.clone(), table.to_owned());
                    entry
                        .formerly
                        .absorb(self.entry(&TableName { db, table }).formerly);
                }
                match if_not_exists {
                    true => self.create_if_absent(name, entry),
                    false => self.set(name, entry),
                }
            }
            SchemaStatement::AlterTable {
                name,
                actions: Ok(actions),
                ..
            } => self.alter(name, actions),
            SchemaStatement::AlterTable {
                actions: Err(stuck),
                ..
            } => self.give_up(statement, &unreadable("ALTER TABLE", *stuck)),
            SchemaStatement::RenameTables { pairs, if_exists } => {
                for [from, to] in pairs {
                    // Had the source existed, the statement would have failed.
                    let is_taken = matches!(self.belief(to), Some(Belief::Known(_)));
                    if !(*if_exists && is_taken) {
                        self.rename(from, to);
                    }
                }
            }
            SchemaStatement::DropTables(names) => {
                self.tables
                    .extend(names.iter().map(|name| (name.clone(), None)));
            }
            SchemaStatement::Truncate(_) => {}
        }
    }

    /// Makes what `statement` may have changed unknown. Exclusions spread to all that it names.
    pub fn give_up(&mut self, statement: &SchemaStatement, belief: &Belief) {
        if !statement.may_change_definitions() {
            return;
        }
        if let Some(name) = statement.database() {
            self.set_database(name, None, false);
            if !matches!(statement, SchemaStatement::AlterDatabase { .. }) {
                self.forget(|table| table.db == name, belief);
            }
            return;
        }
        let names = statement.tables();
        let mut formerly = super::exclusion::FormerNames::default();
        for name in &names {
            formerly.absorb(self.copy_of(name).formerly);
        }
        if let SchemaStatement::AlterTable {
            name,
            renamed_columns,
            ..
        } = statement
        {
            // They may not have run, so the old names stay excluded too.
            let renames = renamed_columns.iter().cloned();
            let renames = renames.map(|[from, to]| Action::RenameColumn {
                from,
                to,
                if_exists: true,
            });
            formerly.follow(self.filter, name, &renames.collect::<Vec<_>>());
        }
        for name in names {
            let (belief, formerly) = (belief.clone(), formerly.clone());
            self.set(&name, Entry { belief, formerly });
        }
    }

    /// A `DROP TABLE` failed for some of these. Those that are left are as they were.
    pub fn doubt_existence(&mut self, names: &[TableName]) {
        for name in names {
            if let Some(mut entry) = self.find(name).cloned()
                && let Belief::Known(table) = entry.belief
            {
                entry.belief = Belief::Supplied(table);
                self.set(name, entry);
            }
        }
    }

    pub fn forget(&mut self, is_meant: impl Fn(&TableName) -> bool, belief: &Belief) {
        for name in self.catalog.table_names().filter(is_meant) {
            let mut entry = self.entry(&name);
            entry.belief = belief.clone();
            self.set(&name, entry);
        }
    }

    /// Makes a table of a dump that does not say its charset, which need not be its database's.
    pub fn create_without_charset(&mut self, name: &TableName, actions: &[Action]) {
        self.set(
            name,
            create(actions, DatabaseFacts::default(), self.session).into(),
        );
    }

    /// `None` for the choice means that it could not be read.
    fn set_database(&mut self, name: &str, choice: Option<CharsetChoice>, complete: bool) {
        let charset = choice.and_then(|choice| match choice {
            CharsetChoice::Named(charset) => Some(charset),
            CharsetChoice::Inherited => self.session.server_charset,
        });
        let facts = DatabaseFacts { charset, complete };
        (self.database_changes).push(Change::SetDatabase(name.into(), facts));
    }

    fn find(&self, name: &TableName) -> Option<&Entry> {
        match self.tables.get(name) {
            Some(drafted) => drafted.as_ref(),
            None => self.catalog.entry(name),
        }
    }

    fn belief(&self, name: &TableName) -> Option<&Belief> {
        self.find(name).map(|entry| &entry.belief)
    }

    fn entry(&self, name: &TableName) -> Entry {
        let entry = self.find(name).cloned();
        entry.unwrap_or_else(|| unknown(NEVER_SEEN).into())
    }

    /// The entry of `name`, for a table of another name.
    fn copy_of(&self, name: &TableName) -> Entry {
        let mut entry = self.entry(name);
        entry.formerly.leave(self.filter, name);
        entry
    }

    fn set(&mut self, name: &TableName, entry: Entry) {
        self.tables.insert(name.clone(), Some(entry));
    }

    fn rename(&mut self, from: &TableName, to: &TableName) {
        let entry = self.copy_of(from);
        self.tables.insert(from.clone(), None);
        self.set(to, entry);
    }

    fn create(&self, name: &TableName, definition: &Definition) -> Entry {
        match definition {
            Definition::Like(model) => self.copy_of(model),
            Definition::Actions(actions) => {
                let facts = self.catalog.facts(&name.db).unwrap_or_default();
                create(actions, facts, self.session).into()
            }
        }
    }

    /// MySQL logs `CREATE TABLE IF NOT EXISTS` whether or not it made the table; MariaDB only if it did.
    fn create_if_absent(&mut self, name: &TableName, mut entry: Entry) {
        match self.belief(name) {
            None if self.catalog.lists_all_of(&name.db) => return self.set(name, entry),
            Some(Belief::Known(_)) => return,
            _ if self.session.dialect.is_mariadb_from(100_100) => return self.set(name, entry),
            Some(Belief::Presumed(_)) => return,
            Some(Belief::Supplied(table)) if entry.belief.table() == Some(table) => return,
            _ => {}
        }
        if let Some(table) = entry.belief.table() {
            entry.belief = Belief::Presumed(table.clone());
        }
        entry.formerly.absorb(self.entry(name).formerly);
        self.set(name, entry);
    }

    fn alter(&mut self, name: &TableName, actions: &[Action]) {
        if actions.is_empty() {
            return;
        }
        let mut entry = self.entry(name);
        entry.pin_computed_columns(self.filter, name, actions);
        entry.formerly.follow(self.filter, name, actions);
        entry.formerly.outdated.clear();
        let charset = self.catalog.facts(&name.db).and_then(|facts| facts.charset);
        let altered = (entry.belief).try_map(|table| {
            alter(&table.unpack(), actions, charset, self.session).map(PackedTable::new)
        });
        entry.belief = altered.unwrap_or_else(|how| contradicted("ALTER TABLE", &how));
        self.set(name, entry);
        let mut new_name = None;
        for action in actions {
            match action {
                Action::RenameTo(to) => new_name = Some(to),
                Action::SplitOff(table) => self.set(table, self.copy_of(name)),
                Action::Absorb(table) => drop(self.tables.insert(table.clone(), None)),
                _ => {}
            }
        }
        if let Some(to) = new_name {
            self.rename(name, to);
        }
    }
}

fn create(actions: &[Action], database: DatabaseFacts, session: &Session) -> Belief {
    let empty = Table {
        charset: database.charset,
        ..Table::default()
    };
    match alter(&empty, actions, database.charset, session) {
        Ok(table) => Belief::Known(PackedTable::new(table)),
        Err(how) => contradicted("CREATE TABLE", &how),
    }
}

pub(super) fn unknown(why: &str) -> Belief {
    Belief::Unknown(why.into())
}

/// The statement itself stays out of the reason, as it may hold a password.
fn unreadable(verb: &str, Stuck(offset): Stuck) -> Belief {
    Belief::Unknown(format!(
        "binspool cannot read its {verb} past byte {offset}"
    ))
}

fn contradicted(verb: &str, how: &str) -> Belief {
    Belief::Unknown(format!("binspool cannot follow its {verb}: {how}"))
}
