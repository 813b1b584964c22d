//! What the catalog knows beside definitions: views, triggers, functions, temporary tables, matched patterns.

use std::collections::BTreeMap;

use binspool_types::definition::fold_case;
use binspool_types::row::TableName;

use super::catalog::{Catalog, CatalogEdit, EditKind};
use super::note::{Note, SessionId, TableNote};
use crate::sql::{AlterAction, ObjectStatement, SchemaStatement};

pub(super) fn set(note: Note, is_set: bool) -> CatalogEdit {
    CatalogEdit(EditKind::SetNote(note, is_set))
}

impl CatalogEdit {
    pub fn is_about_temporary_table(&self) -> bool {
        matches!(self.0, EditKind::SetNote(Note::Temporary(..), _))
    }
}

impl Catalog {
    fn notes_from(&self, first: TableName) -> impl Iterator<Item = (&TableName, &TableNote)> {
        let notes = self.notes.range(Note::Table(first, TableNote::View)..);
        notes.map_while(|note| match note {
            Note::Table(table, note) => Some((table, note)),
            _ => None,
        })
    }

    pub(super) fn notes_on(&self, name: &TableName) -> impl Iterator<Item = &TableNote> {
        let notes = self.notes_from(name.clone());
        notes.map_while(move |(table, note)| (table == name).then_some(note))
    }

    fn notes_in(&self, db: &str) -> impl Iterator<Item = (&TableName, &TableNote)> {
        let notes = self.notes_from(TableName::new(db, ""));
        notes.take_while(move |(table, _)| table.db == db)
    }

    /// Whether a write to this table may change other tables.
    pub(super) fn is_view_or_has_trigger(&self, name: &TableName) -> bool {
        self.notes_on(name)
            .any(|note| matches!(note, TableNote::View | TableNote::Trigger(_)))
    }

    /// The names of the table's triggers, as far as the log knows them.
    pub fn triggers_on(&self, name: &TableName) -> impl Iterator<Item = &str> {
        self.notes_on(name).filter_map(|note| match note {
            TableNote::Trigger(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub(super) fn has_temporary(&self, session: SessionId, name: &TableName) -> bool {
        self.notes.contains(&Note::Temporary(session, name.clone()))
    }

    fn first_sessions(&self) -> impl Iterator<Item = SessionId> {
        let lowest = Note::SessionsFrom(SessionId {
            server_id: 0,
            thread_id: 0,
        });
        self.notes.range(lowest..).map_while(|note| match note {
            Note::SessionsFrom(first) => Some(*first),
            _ => None,
        })
    }

    fn first_session_of(&self, server_id: u32) -> Option<SessionId> {
        self.first_sessions()
            .find(|first| first.server_id == server_id)
    }

    /// Whether the log has seen every temporary table that this session has logged.
    pub(super) fn knows_temporaries_of(&self, session: SessionId) -> bool {
        match self.first_session_of(session.server_id) {
            Some(first) => first <= session,
            // The source replicates this session, and in ROW format does not log its temporary tables.
            None => self.first_sessions().next().is_some(),
        }
    }

    /// Notes that `session` is newer than the log, unless an older one of its server is known to be.
    pub fn note_new_session(&self, session: SessionId) -> Option<CatalogEdit> {
        let is_first = self.first_session_of(session.server_id).is_none();
        is_first.then(|| set(Note::SessionsFrom(session), true))
    }

    /// A restart has ended all sessions of the server, and numbers the next ones from the start.
    pub fn note_restart(&self, server_id: u32) -> Vec<CatalogEdit> {
        let first = Note::SessionsFrom(SessionId {
            server_id,
            thread_id: 0,
        });
        let ended = self.notes.iter().filter(|note| {
            matches!(note, Note::Temporary(session, _) | Note::SessionsFrom(session) if session.server_id == server_id)
        });
        ended
            .map(|note| set(note.clone(), false))
            .chain([set(first, true)])
            .collect()
    }

    pub(super) fn follow_object(
        &self,
        statement: ObjectStatement,
        session: SessionId,
    ) -> Vec<CatalogEdit> {
        use ObjectStatement::*;
        let temporary = |name| Note::Temporary(session, name);
        let view = |name| Note::Table(name, TableNote::View);
        let (notes, is_set): (Vec<_>, _) = match statement {
            CreateTemporary(name) => (vec![temporary(name)], true),
            DropTemporary(names) => (names.into_iter().map(temporary).collect(), false),
            CreateView(name) => (vec![view(name)], true),
            DropViews(names) => (names.into_iter().map(view).collect(), false),
            CreateTrigger { name, table } => (
                vec![Note::Table(table, TableNote::Trigger(name.table))],
                true,
            ),
            DropTrigger(TableName { db, table: name }) => {
                let trigger = TableNote::Trigger(name);
                let found = self.notes_in(&db).filter(|(_, note)| **note == trigger);
                (
                    found
                        .map(|(table, note)| Note::Table(table.clone(), note.clone()))
                        .collect(),
                    false,
                )
            }
            CreateFunction(name) => (vec![Note::Function(fold_case(&name.table))], true),
        };
        let changed = notes
            .into_iter()
            .filter(|note| self.notes.contains(note) != is_set);
        changed.map(|note| set(note, is_set)).collect()
    }

    /// A table's notes follow it through a rename or a drop.
    pub(super) fn follow_tables(&self, statement: &SchemaStatement) -> Vec<CatalogEdit> {
        let mut names = statement.tables();
        if let SchemaStatement::DropDatabase(db) = statement {
            names.extend(self.notes_in(db).map(|(table, _)| table.clone()));
        }
        let before: BTreeMap<_, Vec<_>> = names
            .iter()
            .map(|name| (name, self.notes_on(name).collect()))
            .collect();
        let mut after = before.clone();
        let mut rename = |from, to| {
            let notes = after.remove(from).unwrap_or_default();
            after.entry(to).or_default().extend(notes);
        };
        match statement {
            SchemaStatement::RenameTables { pairs, .. } => {
                pairs.iter().for_each(|[from, to]| rename(from, to))
            }
            SchemaStatement::AlterTable { name, actions, .. } => {
                for action in actions.iter().flatten() {
                    if let AlterAction::RenameTo(to) = action {
                        rename(name, to);
                    }
                }
            }
            SchemaStatement::DropDatabase(_)
            | SchemaStatement::DropTables(_)
            | SchemaStatement::CreateTable {
                if_not_exists: false,
                ..
            } => after.clear(),
            _ => {}
        }
        let changes = |notes: BTreeMap<&TableName, Vec<&TableNote>>, is_set| -> Vec<_> {
            let pairs = notes
                .into_iter()
                .flat_map(|(name, notes)| notes.into_iter().map(move |note| (name, note)));
            pairs
                .map(|(name, note)| set(Note::Table(name.clone(), note.clone()), is_set))
                .collect()
        };
        match before == after {
            true => Vec::new(),
            false => [changes(before, false), changes(after, true)].concat(),
        }
    }
}
