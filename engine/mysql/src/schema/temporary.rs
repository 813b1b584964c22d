//! A temporary table hides the table of the same name from its session, and the binlog does not say
//! which of the two a statement meant. It only flags statements that may have used a temporary table,
//! which on most servers is every statement of a procedure that has one.

use binspool_types::row::TableName;

use super::catalog::{Catalog, CatalogEdit};
use super::note::{Note, SessionId};
use super::notes;
use crate::binlog::query::Query;
use crate::sql::{Definition, SchemaStatement};

/// The temporary tables that one statement can see.
pub(super) struct Temporaries<'a> {
    pub session: SessionId,
    catalog: &'a Catalog,
    is_flagged: bool,
    is_atomic_ddl: bool,
}

impl<'a> Temporaries<'a> {
    pub fn of(query: &Query, catalog: &'a Catalog) -> Self {
        Self {
            session: SessionId {
                server_id: query.server_id,
                thread_id: query.thread_id,
            },
            catalog,
            is_flagged: query.thread_specific,
            is_atomic_ddl: query.is_atomic_ddl,
        }
    }

    pub fn has(&self, name: &TableName) -> bool {
        self.is_flagged && self.catalog.has_temporary(self.session, name)
    }

    /// Leaves only what the statement does to other tables, and says whether there is any.
    pub fn take_out_of(
        &self,
        statement: &mut SchemaStatement,
        notes: &mut Vec<CatalogEdit>,
    ) -> bool {
        let mut rename = |from: &TableName, to: &TableName| {
            for (name, is_set) in [(from, false), (to, true)] {
                notes.push(notes::set(
                    Note::Temporary(self.session, name.clone()),
                    is_set,
                ));
            }
        };
        match statement {
            SchemaStatement::Truncate(name) => !self.has(name),
            SchemaStatement::AlterTable { name, others, .. } if self.has(name) => {
                others.last().inspect(|to| rename(name, to));
                false
            }
            SchemaStatement::RenameTables { pairs, .. } => {
                // Whether each name that an earlier pair has used is now a temporary table's.
                let mut moved = std::collections::BTreeMap::new();
                pairs.retain(|[from, to]| {
                    let is_temporary = moved.get(from).copied().unwrap_or_else(|| self.has(from));
                    if is_temporary {
                        rename(from, to);
                        moved.extend([(from.clone(), false), (to.clone(), true)]);
                    }
                    !is_temporary
                });
                !pairs.is_empty()
            }
            _ => true,
        }
    }

    pub fn is_model_of(&self, statement: &SchemaStatement) -> bool {
        matches!(statement, SchemaStatement::CreateTable { definition: Ok(Definition::Like(model)), .. } if self.has(model))
    }

    /// Whether the statement may be about a temporary table that was made before the log began.
    pub fn may_be_meant_by(&self, statement: &SchemaStatement) -> bool {
        let can_be = match statement {
            SchemaStatement::Truncate(_) => true,
            SchemaStatement::AlterTable { .. } | SchemaStatement::RenameTables { .. } => {
                !self.is_atomic_ddl
            }
            _ => false,
        };
        can_be && self.is_flagged && !self.catalog.knows_temporaries_of(self.session)
    }
}
