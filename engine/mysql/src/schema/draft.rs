//! Works out what one DDL statement does to a catalog, without changing it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use binspool_types::definition::{ForeignKey, Lineage, PackedTable, Table, same_name};
use binspool_types::filter::{Filter, originals};
use binspool_types::row::TableName;

use super::alter::{Altered, alter};
use super::catalog::{
    Catalog, CatalogEdit, CatalogEntry, DatabaseFacts, EditKind, SchemaConfidence,
};
use super::collations::TextDefaults;
use crate::sql::{AlterAction, CharsetChoice, Definition, ParseError, SchemaStatement, SqlContext};

pub(super) const NEVER_SEEN: &str = "binspool has seen no definition of it";
pub(super) const ONLY_PRESUMED: &str =
    "binspool has seen only a CREATE TABLE IF NOT EXISTS for it, which may have done nothing";

pub(super) struct CatalogDraft<'a> {
    catalog: &'a Catalog,
    filter: &'a Filter,
    pub session: &'a SqlContext<'a>,
    /// The tables that differ from the catalog so far; `None` for one that is gone.
    tables: BTreeMap<TableName, Option<CatalogEntry>>,
    database_changes: Vec<EditKind>,
    /// The name that each renamed table had before the statement.
    first_names: BTreeMap<TableName, TableName>,
    /// The indexes of the pairs that `RENAME TABLE IF EXISTS` has passed over.
    pub idle_renames: BTreeSet<usize>,
    /// What [`Altered::sources`] were, if the statement has altered a known table.
    pub sources: Vec<(Option<usize>, bool)>,
}

impl<'a> CatalogDraft<'a> {
    pub fn new(catalog: &'a Catalog, filter: &'a Filter, session: &'a SqlContext<'a>) -> Self {
        Self {
            catalog,
            filter,
            session,
            tables: BTreeMap::new(),
            database_changes: Vec::new(),
            sources: Vec::new(),
            idle_renames: BTreeSet::new(),
            first_names: BTreeMap::new(),
        }
    }

    pub fn finish(self) -> Vec<CatalogEdit> {
        let tables = self.tables.into_iter();
        let tables = tables
            .filter(|(name, entry)| self.catalog.entry(name) != entry.as_ref())
            .map(|(name, entry)| match entry {
                Some(entry) => EditKind::SetTable(name, entry),
                None => EditKind::DropTable(name),
            });
        let changes = self.database_changes.into_iter().chain(tables);
        changes.map(CatalogEdit).collect()
    }

    pub fn run(&mut self, statement: &SchemaStatement) {
        match statement {
            SchemaStatement::CreateDatabase {
                name,
                if_not_exists,
                charset,
                ..
            } => {
                let is_absent = self.catalog.complete && self.catalog.facts(name).is_none();
                if !if_not_exists || is_absent {
                    self.database_changes
                        .push(EditKind::DropDatabase(name.clone()));
                    let choice = charset.map(|choice| choice.unwrap_or_default());
                    self.set_database(
                        name,
                        choice.ok().map(|it| (self.server_defaults(), it)),
                        true,
                    );
                }
            }
            SchemaStatement::AlterDatabase { name, charset } => {
                if let Some(choice) = charset.transpose() {
                    let current = self.database_defaults(name);
                    self.set_database(
                        name,
                        choice.ok().map(|it| (current, it)),
                        self.catalog.lists_all_of(name),
                    );
                }
            }
            SchemaStatement::DropDatabase(name) => {
                self.database_changes
                    .push(EditKind::DropDatabase(name.clone()));
            }
            SchemaStatement::CreateTable {
                name,
                if_not_exists,
                definition,
                copies_rows,
                replaces,
                ..
            } => {
                let mut entry = match definition {
                    _ if *copies_rows => unknown("its CREATE ... SELECT was logged as text").into(),
                    Ok(definition) => self.create(name, definition, *replaces),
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
                for (nth, [from, to]) in pairs.iter().enumerate() {
                    // Had the source existed, the statement would have failed.
                    let is_taken = matches!(self.confidence(to), Some(SchemaConfidence::Known(_)));
                    let is_absent =
                        self.find(from).is_none() && self.catalog.lists_all_of(&from.db);
                    if *if_exists && (is_taken || is_absent) {
                        self.idle_renames.insert(nth);
                    } else {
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
        let renames = std::mem::take(&mut self.first_names).into_iter();
        let new_names: BTreeMap<_, _> = renames.map(|(now, first)| (first, now)).collect();
        self.edit_references(&new_names.keys().collect(), |child, key| {
            key.set_parent(child, &new_names[&key.parent(child)]);
        });
    }

    /// Makes what `statement` may have changed unknown. Exclusions spread to all that it names.
    pub fn give_up(&mut self, statement: &SchemaStatement, confidence: &SchemaConfidence) {
        if !statement.may_change_definitions() {
            return;
        }
        if let Some(name) = statement.database() {
            self.set_database(name, None, false);
            if !matches!(statement, SchemaStatement::AlterDatabase { .. }) {
                self.forget(|table| table.db == name, confidence);
            }
            return;
        }
        let names = statement.tables();
        let mut formerly = super::former_names::FormerNames::default();
        for name in &names {
            formerly.absorb(self.copy_of(name).formerly);
        }
        if names.len() > 1
            && matches!(
                statement,
                SchemaStatement::RenameTables { .. } | SchemaStatement::AlterTable { .. }
            )
        {
            formerly.edit_lineage(|it| it.add(names.clone(), []));
        }
        if let SchemaStatement::AlterTable {
            name,
            renamed_columns,
            ..
        } = statement
        {
            // The renames may not have run, so the old names stay excluded too.
            let renames = renamed_columns.iter().cloned();
            let renames = renames.map(|[from, to]| AlterAction::RenameColumn {
                from,
                to,
                if_exists: true,
            });
            formerly.follow(self.filter, name, &renames.collect::<Vec<_>>());
        }
        for name in names {
            let (confidence, formerly) = (confidence.clone(), formerly.clone());
            self.set(
                &name,
                CatalogEntry {
                    confidence,
                    formerly,
                },
            );
        }
    }

    /// A `DROP TABLE` failed for some of these. Those that are left are as they were.
    pub fn doubt_existence(&mut self, names: &[TableName]) {
        for name in names {
            if let Some(mut entry) = self.find(name).cloned()
                && let SchemaConfidence::Known(table) = entry.confidence
            {
                entry.confidence = SchemaConfidence::Supplied(table);
                self.set(name, entry);
            }
        }
    }

    pub fn forget(&mut self, is_meant: impl Fn(&TableName) -> bool, confidence: &SchemaConfidence) {
        for name in self.catalog.table_names().filter(is_meant) {
            let mut entry = self.entry(&name);
            entry.confidence = confidence.clone();
            self.set(&name, entry);
        }
    }

    /// Makes a table of a dump that does not say its charset, which need not be its database's.
    pub fn create_without_charset(&mut self, name: &TableName, actions: &[AlterAction]) {
        let empty = Table {
            is_detailed: true,
            ..Table::default()
        };
        self.set(
            name,
            self.fill(name, &empty, actions, TextDefaults::default()),
        );
    }

    /// `choice` comes with what it changes. `None` means that it could not be read.
    fn set_database(
        &mut self,
        name: &str,
        choice: Option<(TextDefaults, CharsetChoice)>,
        complete: bool,
    ) {
        let chosen = choice
            .map(|(current, choice)| current.choose(choice, self.server_defaults(), self.session));
        let TextDefaults { charset, collation } = chosen.unwrap_or_default();
        let facts = DatabaseFacts {
            charset,
            collation,
            complete,
        };
        (self.database_changes).push(EditKind::SetDatabase(name.into(), facts));
    }

    fn server_defaults(&self) -> TextDefaults {
        TextDefaults {
            charset: self.session.server_charset,
            collation: self.session.server_collation,
        }
    }

    fn database_defaults(&self, db: &str) -> TextDefaults {
        let DatabaseFacts {
            charset, collation, ..
        } = self.catalog.facts(db).unwrap_or_default();
        TextDefaults { charset, collation }
    }

    /// The definition that the table has now, if it is known.
    pub fn table(&self, name: &TableName) -> Option<&PackedTable> {
        self.confidence(name)?.known()
    }

    /// The statement changes only details, and may have been meant for a temporary table.
    pub fn doubt_details(&mut self, name: &TableName) {
        self.edit(name, |table| table.is_detailed = false);
    }

    fn edit(&mut self, name: &TableName, edit: impl FnOnce(&mut Table)) {
        if let Some(entry) = self.find(name).filter(|it| it.confidence.table().is_some()) {
            let mut entry = entry.clone();
            entry.edit(edit);
            self.set(name, entry);
        }
    }

    /// Changes each foreign key to one of `parents`, as the server does when these or their columns are renamed.
    fn edit_references(
        &mut self,
        parents: &BTreeSet<&TableName>,
        edit: impl Fn(&TableName, &mut ForeignKey),
    ) {
        /// For more parents than this, unpacking a table costs less than searching it for each.
        const MOST_SEARCHED: usize = 16;
        if parents.is_empty() {
            return;
        }
        let may_be_child = |db: &str, entry: &CatalogEntry| {
            let table = entry
                .confidence
                .table()
                .filter(|table| table.has_foreign_keys());
            table.is_some_and(|table| {
                // A key names its parent's database only if that is another than the child's.
                let may_refer_to = |parent: &&TableName| {
                    (parent.db == db || table.may_name(&parent.db)) && table.may_name(&parent.table)
                };
                parents.len() > MOST_SEARCHED || parents.iter().any(may_refer_to)
            })
        };
        let drafted = self
            .tables
            .iter()
            .filter(|(name, entry)| entry.as_ref().is_some_and(|it| may_be_child(&name.db, it)));
        let drafted = drafted.map(|(name, _)| name.clone());
        let children: BTreeSet<_> = self
            .catalog
            .names_where(&may_be_child)
            .chain(drafted)
            .collect();
        for child in children {
            let Some(mut entry) = self.find(&child).cloned() else {
                continue;
            };
            entry.edit(|table| {
                let keys = table.foreign_keys.iter_mut();
                keys.filter(|key| parents.contains(&key.parent(&child)))
                    .for_each(|key| edit(&child, key));
            });
            if self.find(&child) != Some(&entry) {
                self.set(&child, entry);
            }
        }
    }

    /// `CREATE TABLE ... LIKE` copies no foreign key.
    fn like(&self, model: &TableName) -> CatalogEntry {
        let mut entry = self.copy_of(model);
        entry.edit(|table| table.foreign_keys.clear());
        entry.formerly.edit_lineage(|it| it.tables.clear());
        entry
    }

    fn find(&self, name: &TableName) -> Option<&CatalogEntry> {
        match self.tables.get(name) {
            Some(drafted) => drafted.as_ref(),
            None => self.catalog.entry(name),
        }
    }

    pub fn lineage(&self, name: &TableName) -> Option<Arc<Lineage>> {
        self.find(name)?.lineage()
    }

    fn confidence(&self, name: &TableName) -> Option<&SchemaConfidence> {
        self.find(name).map(|entry| &entry.confidence)
    }

    fn entry(&self, name: &TableName) -> CatalogEntry {
        let entry = self.find(name).cloned();
        entry.unwrap_or_else(|| unknown(NEVER_SEEN).into())
    }

    /// The entry of `name`, for a table of another name.
    fn copy_of(&self, name: &TableName) -> CatalogEntry {
        let mut entry = self.entry(name);
        entry.formerly.leave(self.filter, name);
        entry
    }

    fn set(&mut self, name: &TableName, entry: CatalogEntry) {
        self.tables.insert(name.clone(), Some(entry));
    }

    fn rename(&mut self, from: &TableName, to: &TableName) {
        let mut entry = self.copy_of(from);
        // A working copy has had the rules of its original all along.
        let former = (from.db != to.db || originals(&from.table).all(|it| it != to.table))
            .then(|| from.clone());
        entry.formerly.edit_lineage(|it| {
            it.add(former, []);
            it.tables.retain(|it| it != to);
        });
        if from.db != to.db {
            let keep_parent = |key: &mut ForeignKey| key.set_parent(to, &key.parent(from));
            entry.edit(|table| table.foreign_keys.iter_mut().for_each(keep_parent));
        }
        self.tables.insert(from.clone(), None);
        self.set(to, entry);
        let first_name = self
            .first_names
            .remove(from)
            .unwrap_or_else(|| from.clone());
        self.first_names.insert(to.clone(), first_name);
    }

    fn create(&self, name: &TableName, definition: &Definition, replaces: bool) -> CatalogEntry {
        let actions = match definition {
            Definition::Like(model) => return self.like(model),
            Definition::Actions(actions) => actions,
        };
        let database = self.database_defaults(&name.db);
        let mut empty = Table {
            charset: database.charset,
            collation: database.collation,
            is_detailed: true,
            ..Table::default()
        };
        if self.session.omits_table_options {
            // An entry for a table that does not exist yet is from discovery or `--schema`. So is one
            // that has replaced an outdated definition.
            let supplied = self
                .find(name)
                .filter(|it| !replaces || !it.formerly.outdated.is_empty());
            let supplied = supplied
                .and_then(|it| it.confidence.known())
                .map(PackedTable::unpack);
            let Table {
                charset,
                collation,
                engine,
                is_detailed,
                ..
            } = supplied.unwrap_or_default();
            empty = Table {
                charset,
                collation,
                engine,
                is_detailed,
                ..empty
            };
        }
        self.fill(name, &empty, actions, database)
    }

    /// The entry of a new table, which has only its options so far.
    fn fill(
        &self,
        name: &TableName,
        empty: &Table,
        actions: &[AlterAction],
        database: TextDefaults,
    ) -> CatalogEntry {
        match alter(name, empty, actions, database, self.session) {
            Ok(altered) => SchemaConfidence::Known(PackedTable::new(altered.table)).into(),
            Err(how) => contradicted("CREATE TABLE", &how).into(),
        }
    }

    /// MySQL logs `CREATE TABLE IF NOT EXISTS` whether or not it made the table; MariaDB only if it did.
    fn create_if_absent(&mut self, name: &TableName, mut entry: CatalogEntry) {
        let plain = |table: &PackedTable| table.unpack().without_details();
        match self.confidence(name) {
            None if self.catalog.lists_all_of(&name.db) => return self.set(name, entry),
            Some(SchemaConfidence::Known(_)) => return,
            _ if self.session.dialect.is_mariadb_from(100_100) => return self.set(name, entry),
            Some(SchemaConfidence::Presumed(_)) => return,
            Some(SchemaConfidence::Supplied(table))
                if entry.confidence.table().map(plain) == Some(plain(table)) =>
            {
                return;
            }
            _ => {}
        }
        if let Some(table) = entry.confidence.table() {
            entry.confidence = SchemaConfidence::Presumed(table.clone());
        }
        entry.formerly.absorb(self.entry(name).formerly);
        self.set(name, entry);
    }

    fn alter(&mut self, name: &TableName, actions: &[AlterAction]) {
        if actions.is_empty() {
            return;
        }
        let mut entry = self.entry(name);
        entry.pin_computed_columns(self.filter, name, actions);
        entry.formerly.lineage = entry.lineage();
        entry.formerly.follow(self.filter, name, actions);
        entry.formerly.outdated.clear();
        let (database, mut renamed) = (self.database_defaults(&name.db), Vec::new());
        let altered = entry.confidence.try_map(|packed| {
            let old = packed.unpack();
            let Altered { table, sources } = alter(name, &old, actions, database, self.session)?;
            let kept = sources
                .iter()
                .zip(&table.columns)
                .filter_map(|(&(was, _), column)| Some([&old.columns[was?].name, &column.name]));
            renamed.extend(
                kept.filter(|[was, now]| was != now)
                    .map(|names| names.map(ToString::to_string)),
            );
            self.sources = sources;
            Ok::<_, String>(PackedTable::new(table))
        });
        entry.confidence = altered.unwrap_or_else(|how| contradicted("ALTER TABLE", &how));
        self.set(name, entry);
        if !renamed.is_empty() {
            self.edit_references(&[name].into(), |_, key| {
                for column in &mut key.parent_columns {
                    if let Some([_, now]) = renamed.iter().find(|[was, _]| same_name(was, column)) {
                        column.clone_from(now);
                    }
                }
            });
        }
        let mut new_name = None;
        for action in actions {
            match action {
                AlterAction::RenameTo(to) => new_name = Some(to),
                AlterAction::SplitOff(table) => self.set(table, self.like(name)),
                AlterAction::Absorb(table) => drop(self.tables.insert(table.clone(), None)),
                _ => {}
            }
        }
        if let Some(to) = new_name {
            self.rename(name, to);
        }
    }
}

pub(super) fn unknown(why: &str) -> SchemaConfidence {
    SchemaConfidence::Unknown(why.into())
}

/// The statement itself stays out of the reason, as it may hold a password.
fn unreadable(verb: &str, ParseError(offset): ParseError) -> SchemaConfidence {
    SchemaConfidence::Unknown(format!(
        "binspool cannot read its {verb} past byte {offset}"
    ))
}

fn contradicted(verb: &str, how: &str) -> SchemaConfidence {
    SchemaConfidence::Unknown(format!("binspool cannot follow its {verb}: {how}"))
}
