//! Every table that binspool knows of, captured or not, and the changes to that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use binspool_types::charset::{Charset, Collation};
use binspool_types::definition::{Dialect, Lineage, PackedTable, Table};
use binspool_types::filter::Filter;
use binspool_types::row::TableName;
use binspool_types::serde_util::is_default;
use serde::{Deserialize, Serialize};

use super::former_names::FormerNames;
use super::note::Note;

/// Its JSON form is in `stored.rs`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub(super) databases: BTreeMap<String, Database>,
    /// Whether a database that is not here does not exist.
    pub(super) complete: bool,
    pub(super) notes: BTreeSet<Note>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Database {
    pub facts: DatabaseFacts,
    pub tables: BTreeMap<String, CatalogEntry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct DatabaseFacts {
    /// What a new table gets; `None` if that is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub charset: Option<Charset>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub collation: Option<Collation>,
    /// Whether a table that is not here does not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub complete: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct CatalogEntry<T = PackedTable> {
    #[serde(rename = "is")]
    pub confidence: SchemaConfidence<T>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub formerly: FormerNames,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SchemaConfidence<T = PackedTable> {
    Known(T),
    /// The table may not exist: a dump has it though the catalog had seen it dropped, or a `DROP` of it failed.
    Supplied(T),
    /// From `CREATE TABLE IF NOT EXISTS`, where the table may have existed in another form.
    Presumed(T),
    /// The definition is unknown, for this reason. The table may not exist at all.
    Unknown(String),
}

impl<T> SchemaConfidence<T> {
    pub fn table(&self) -> Option<&T> {
        match self {
            Self::Known(table) | Self::Supplied(table) | Self::Presumed(table) => Some(table),
            Self::Unknown(_) => None,
        }
    }

    /// The definition, unless it is only presumed.
    pub fn known(&self) -> Option<&T> {
        self.table().filter(|_| !matches!(self, Self::Presumed(_)))
    }

    pub fn try_map<U, E>(
        &self,
        map: impl FnOnce(&T) -> Result<U, E>,
    ) -> Result<SchemaConfidence<U>, E> {
        Ok(match self {
            Self::Known(table) => SchemaConfidence::Known(map(table)?),
            Self::Supplied(table) => SchemaConfidence::Supplied(map(table)?),
            Self::Presumed(table) => SchemaConfidence::Presumed(map(table)?),
            Self::Unknown(why) => SchemaConfidence::Unknown(why.clone()),
        })
    }
}

impl SchemaConfidence {
    /// Ranks entries: a higher rank leaves less to guess.
    fn strength(&self) -> u8 {
        match self {
            Self::Unknown(_) => 0,
            Self::Presumed(_) => 1,
            Self::Known(table) | Self::Supplied(table) => 2 + u8::from(table.unpack().is_certain()),
        }
    }

    /// Whether this is the same definition as `other`, with the details that `other` lacks.
    fn adds_details_to(&self, other: &Self) -> bool {
        let tables = self
            .known()
            .zip(other.known())
            .filter(|(own, other)| own != other);
        tables.is_some_and(|(own, other)| {
            let (own, other) = (own.unpack(), other.unpack());
            own.is_detailed
                && !other.is_detailed
                && own.without_details() == other.without_details()
        })
    }
}

impl CatalogEntry {
    pub fn lineage(&self) -> Option<Arc<Lineage>> {
        match self
            .confidence
            .table()
            .filter(|_| !self.formerly.outdated.is_empty())
        {
            Some(table) => self.formerly.lineage_for(&table.unpack().columns),
            None => self.formerly.lineage.clone(),
        }
    }

    /// Changes the definition, if there is one.
    pub fn edit(&mut self, edit: impl FnOnce(&mut Table)) {
        if let SchemaConfidence::Known(packed)
        | SchemaConfidence::Supplied(packed)
        | SchemaConfidence::Presumed(packed) = &mut self.confidence
        {
            let mut table = packed.unpack();
            edit(&mut table);
            *packed = PackedTable::new(table);
        }
    }
}

impl From<SchemaConfidence> for CatalogEntry {
    fn from(confidence: SchemaConfidence) -> Self {
        Self {
            confidence,
            formerly: FormerNames::default(),
        }
    }
}

/// One step from a catalog to the next. It holds the outcome, so replaying it needs no parser.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CatalogEdit(pub(super) EditKind);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum EditKind {
    SetTable(TableName, CatalogEntry),
    DropTable(TableName),
    SetDatabase(String, DatabaseFacts),
    DropDatabase(String),
    SetComplete(bool),
    /// Adds the note, or takes it away.
    SetNote(Note, bool),
}

/// Takes back one change.
#[derive(Debug)]
pub struct Undo(UndoStep);

#[derive(Debug)]
enum UndoStep {
    Change(EditKind),
    /// Puts back a dropped database with its tables.
    Restore(String, Database),
    Nothing,
}

impl Catalog {
    /// The definition, if it is known.
    pub fn table(&self, name: &TableName) -> Option<Table> {
        self.packed(name).map(PackedTable::unpack)
    }

    pub fn packed(&self, name: &TableName) -> Option<&PackedTable> {
        self.entry(name)?.confidence.known()
    }

    pub fn lineage(&self, name: &TableName) -> Option<Arc<Lineage>> {
        self.entry(name)?.lineage()
    }

    /// Whether the catalog has an entry for the table, with or without a definition.
    pub fn names(&self, name: &TableName) -> bool {
        self.entry(name).is_some()
    }

    /// Every table that has an entry, with or without a definition.
    pub fn table_names(&self) -> impl Iterator<Item = TableName> {
        self.databases.iter().flat_map(|(db, database)| {
            database.tables.keys().map(|table| TableName {
                db: db.clone(),
                table: table.clone(),
            })
        })
    }

    pub(super) fn names_where(
        &self,
        is_wanted: &impl Fn(&str, &CatalogEntry) -> bool,
    ) -> impl Iterator<Item = TableName> {
        self.databases.iter().flat_map(move |(db, database)| {
            let tables = database
                .tables
                .iter()
                .filter(move |(_, entry)| is_wanted(db, entry));
            tables.map(move |(table, _)| TableName::new(db, table))
        })
    }

    /// Whether the table is known not to exist.
    pub fn is_absent(&self, name: &TableName) -> bool {
        !self.names(name) && self.facts(&name.db).map_or(self.complete, |it| it.complete)
    }

    pub fn database_collation(&self, db: &str) -> Option<Collation> {
        self.facts(db)?.collation
    }

    pub fn database_names(&self) -> impl Iterator<Item = &str> {
        self.databases.keys().map(String::as_str)
    }

    pub(super) fn entry(&self, name: &TableName) -> Option<&CatalogEntry> {
        self.databases.get(&name.db)?.tables.get(&name.table)
    }

    pub(super) fn facts(&self, db: &str) -> Option<DatabaseFacts> {
        self.databases.get(db).map(|database| database.facts)
    }

    /// Whether a table of `db` that has no entry does not exist.
    pub(super) fn lists_all_of(&self, db: &str) -> bool {
        self.facts(db).is_some_and(|facts| facts.complete)
    }

    pub fn apply(&mut self, change: CatalogEdit) -> Undo {
        let reverse = |change| Undo(UndoStep::Change(change));
        match change.0 {
            EditKind::SetTable(name, entry) => {
                let is_new = !self.databases.contains_key(&name.db);
                let database = self.databases.entry(name.db.clone()).or_default();
                reverse(match database.tables.insert(name.table.clone(), entry) {
                    Some(previous) => EditKind::SetTable(name, previous),
                    None if is_new => EditKind::DropDatabase(name.db),
                    None => EditKind::DropTable(name),
                })
            }
            EditKind::DropTable(name) => {
                let database = self.databases.get_mut(&name.db);
                match database.and_then(|database| database.tables.remove(&name.table)) {
                    Some(previous) => reverse(EditKind::SetTable(name, previous)),
                    None => Undo(UndoStep::Nothing),
                }
            }
            EditKind::SetDatabase(name, facts) => {
                let previous = self.facts(&name);
                self.databases.entry(name.clone()).or_default().facts = facts;
                reverse(match previous {
                    Some(previous) => EditKind::SetDatabase(name, previous),
                    None => EditKind::DropDatabase(name),
                })
            }
            EditKind::DropDatabase(name) => Undo(match self.databases.remove(&name) {
                Some(database) => UndoStep::Restore(name, database),
                None => UndoStep::Nothing,
            }),
            EditKind::SetComplete(complete) => {
                let previous = std::mem::replace(&mut self.complete, complete);
                reverse(EditKind::SetComplete(previous))
            }
            EditKind::SetNote(note, is_set) => {
                let was_set = self.notes.remove(&note);
                self.notes.extend(is_set.then(|| note.clone()));
                reverse(EditKind::SetNote(note, was_set))
            }
        }
    }

    /// Takes the tables that `changes` set into a catalog of their own, for [`Self::set_tables`].
    pub fn split_off_tables(mut changes: Vec<CatalogEdit>) -> (Vec<CatalogEdit>, Self) {
        let mut tables = Self::default();
        for change in changes.extract_if(.., |change| matches!(change.0, EditKind::SetTable(..))) {
            tables.apply(change);
        }
        (changes, tables)
    }

    pub fn set_tables(&mut self, other: Self) {
        for (name, mut database) in other.databases {
            let own = &mut self.databases.entry(name).or_default().tables;
            match own.is_empty() {
                true => std::mem::swap(own, &mut database.tables),
                false => own.extend(database.tables),
            }
        }
    }

    /// Roughly how much memory its tables would take if no two shared a definition.
    pub fn bytes(&self) -> usize {
        const BYTES_PER_ENTRY: usize = 256;
        let entries = self
            .databases
            .values()
            .flat_map(|database| database.tables.values());
        entries
            .map(|entry| BYTES_PER_ENTRY + entry.confidence.table().map_or(0, PackedTable::size))
            .sum()
    }

    /// Changes must be undone in reverse order.
    pub fn undo(&mut self, undo: Undo) {
        match undo.0 {
            UndoStep::Change(change) => drop(self.apply(CatalogEdit(change))),
            UndoStep::Restore(name, database) => drop(self.databases.insert(name, database)),
            UndoStep::Nothing => {}
        }
    }

    /// The changes that add what `other` knows and this catalog does not. Both must describe the
    /// same position in the binlog. A definition is replaced only if it left something to guess.
    pub fn missing_from(&self, other: &Catalog, filter: &Filter) -> Vec<CatalogEdit> {
        let mut changes = Vec::new();
        for (db, theirs) in &other.databases {
            let ours = self.facts(db);
            let seen_absent = ours.map_or(self.complete, |facts| facts.complete);
            let may_be_stale = seen_absent && !theirs.facts.complete;
            let mut facts = ours.unwrap_or_default();
            facts.complete |= theirs.facts.complete;
            if ours.is_some() || !may_be_stale {
                facts.charset = facts.charset.or(theirs.facts.charset);
                if facts.charset == theirs.facts.charset {
                    facts.collation = facts.collation.or(theirs.facts.collation);
                }
            }
            if Some(facts) != ours {
                changes.push(EditKind::SetDatabase(db.clone(), facts));
            }
            for (table, entry) in &theirs.tables {
                let name = TableName {
                    db: db.clone(),
                    table: table.clone(),
                };
                let mut entry: CatalogEntry = match (self.entry(&name), entry.confidence.clone()) {
                    // Details are not taken from a dump: it is never complete, and its defaults may be out of date.
                    (Some(ours), confidence)
                        if confidence.strength() > ours.confidence.strength()
                            || theirs.facts.complete
                                && confidence.adds_details_to(&ours.confidence) =>
                    {
                        CatalogEntry {
                            confidence,
                            formerly: ours.formerly.clone(),
                        }
                    }
                    (Some(_), _) => continue,
                    (None, SchemaConfidence::Unknown(_)) if seen_absent => continue,
                    (None, SchemaConfidence::Known(table)) if may_be_stale => {
                        SchemaConfidence::Supplied(table).into()
                    }
                    (None, confidence) => confidence.into(),
                };
                entry.hide_excluded_defaults(filter, &name);
                changes.push(EditKind::SetTable(name, entry));
            }
        }
        if other.complete && !self.complete {
            changes.push(EditKind::SetComplete(true));
        }
        let notes = other.notes.difference(&self.notes);
        changes.extend(notes.map(|note| EditKind::SetNote(note.clone(), true)));
        changes.into_iter().map(CatalogEdit).collect()
    }

    /// The change that makes a table unknown, so that `missing_from` can replace a definition
    /// that a table map has shown to be wrong.
    pub fn distrust(&self, name: &TableName, dialect: Dialect, why: &str) -> CatalogEdit {
        let name = dialect.stored_table(name);
        let formerly = self.entry(&name).map(|entry| entry.formerly.clone());
        let mut formerly = formerly.unwrap_or_default();
        if let Some(table) = self.table(&name).filter(|_| formerly.outdated.is_empty()) {
            formerly.outdated = table.columns.iter().map(|it| it.name.to_string()).collect();
        }
        let entry = CatalogEntry {
            confidence: SchemaConfidence::Unknown(why.into()),
            formerly,
        };
        CatalogEdit(EditKind::SetTable(name, entry))
    }
}
