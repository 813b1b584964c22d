//! A statement under a sink's rules.

use binspool_types::change::{ColumnOrigin, Move, Statement, StatementKind, TableChange};
use binspool_types::definition::{Column, ColumnKind, Lineage, PackedTable, Table};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::ServerVersion;

use super::definition::layout_for;
use super::projection::{Projection, Treatment, require_names};
use super::set::{Rules, Selection};

/// One of the two definitions of a change.
struct Defined {
    source: Table,
    projection: Projection,
    projected: Table,
}

impl Rules {
    /// `holds_tables` says that the sink moves its tables when the source renames them.
    pub(super) fn apply_to(
        &self,
        statement: &mut Statement,
        holds_tables: bool,
    ) -> Result<(), Error> {
        if holds_tables {
            self.break_moves(statement);
        }
        let (kind, server) = (statement.kind, statement.schema.server);
        let moved = Vec::from_iter(
            statement
                .schema
                .moves()
                .iter()
                .map(|it| [it.from.clone(), it.to.clone()]),
        );
        for change in &mut statement.schema.tables {
            // A name between the steps of a swap has no rule of its own.
            let counts = |side: usize, name: &&TableName| {
                statement.tables.contains(name)
                    && (kind != StatementKind::RenameTable
                        || moved.iter().any(|it| it[side] == **name))
            };
            let names = [(0, &change.old_name), (1, &change.new_name)]
                .map(|(side, name)| name.as_ref().filter(|it| counts(side, it)).cloned());
            self.change_table(change, names, (kind, statement.timestamp), server)?;
        }
        statement.schema.renamed = self.renamed(statement).map(Box::new);
        Ok(())
    }

    fn selection_in(&self, change: &TableChange, side: usize, name: &TableName) -> Selection {
        self.select(
            name,
            change.lineages[side].as_deref().unwrap_or(Lineage::NONE),
        )
    }

    /// A table whose rows would differ under its new name leaves the sink's tables, and another arrives there.
    fn break_moves(&self, statement: &mut Statement) {
        let is_broken = |step: &Move<'_>| {
            [step.from, step.to]
                .iter()
                .any(|it| self.route(it).origin.is_some())
                || self.route(step.from).table_of(step.from)
                    == self.route(step.to).table_of(step.to)
                || self.selection_in(step.first, 0, step.from).withholding
                    != self.selection_in(step.last, 1, step.to).withholding
        };
        let moves = statement.schema.moves();
        if !moves.iter().any(is_broken) {
            return;
        }
        let (mut leaving, mut arriving) = (Vec::new(), Vec::new());
        for (nth, step) in moves.iter().enumerate() {
            if statement.kind != StatementKind::RenameTable && !is_broken(step) {
                return;
            }
            let outside = |end: &str| {
                Some(TableName::new(
                    "",
                    &format!("{nth}{}", if is_broken(step) { end } else { "" }),
                ))
            };
            leaving.push(TableChange {
                new_name: outside(" left"),
                is_copied_again: false,
                ..step.first.clone()
            });
            arriving.push(TableChange {
                old_name: outside(" arrived"),
                ..step.last.clone()
            });
        }
        leaving.append(&mut arriving);
        statement.schema.tables = leaving;
    }

    fn change_table(
        &self,
        change: &mut TableChange,
        names: [Option<TableName>; 2],
        (kind, timestamp): (StatementKind, u32),
        server: Option<ServerVersion>,
    ) -> Result<(), Error> {
        let define = |side: usize, packed: &Option<PackedTable>| {
            let Some((name, source)) = names[side]
                .as_ref()
                .zip(packed.as_ref().map(PackedTable::unpack))
            else {
                return Ok(None);
            };
            let (selection, layout) = (
                self.selection_in(change, side, name),
                layout_for(name, &source, change.lineages[side].clone(), server),
            );
            if !self.is_reshaping(&selection) {
                return Ok(None);
            }
            if side == 1 {
                require_names(self, &selection, &layout, timestamp)?;
            }
            let projection = Projection::new(self, &selection, &layout)?;
            Ok::<_, Error>(Some(Defined {
                projected: projection.define(&source, &layout),
                source,
                projection,
            }))
        };
        // Rules that did not fit the old definition have kept its rows from the sink.
        let (before, after) = (
            define(0, &change.before).unwrap_or(None),
            define(1, &change.after)?,
        );
        match (&before, &after) {
            (Some(before), Some(after)) if !change.columns.is_empty() => {
                change.needs_copy = outdates_rows(&change.columns, before, after);
                change.columns = origins(&change.columns, before, after);
            }
            (None, None) => {}
            _ => change.needs_copy = !std::mem::take(&mut change.columns).is_empty(),
        }
        // No row may come to replace those of a table without a key.
        change.is_empty |= kind.begins_copy()
            && after.as_ref().is_some_and(|it| {
                it.projection.test.is_some() && it.projection.layout.key.is_empty()
            });
        for (packed, defined) in [(&mut change.before, before), (&mut change.after, after)] {
            if let Some(defined) = defined {
                *packed = Some(PackedTable::new(defined.projected));
            }
        }
        Ok(())
    }

    /// `None` if no name changes. A statement on one shard keeps that shard's name, since it does not apply to the merged table.
    fn renamed(&self, statement: &Statement) -> Option<Statement> {
        let new_name = |table: &TableName| {
            Some(self.route(table))
                .filter(|it| it.origin.is_none())?
                .table
        };
        statement.tables.iter().find_map(new_name)?;
        let mut renamed = statement.clone();
        let changed = renamed
            .schema
            .tables
            .iter_mut()
            .flat_map(|it| it.old_name.iter_mut().chain(&mut it.new_name));
        for table in changed.chain(&mut renamed.tables) {
            *table = new_name(table).unwrap_or_else(|| table.clone());
        }
        renamed.db.clone_from(&renamed.tables[0].db);
        Some(renamed)
    }
}

/// What the old rows hold in each column that the sink gets.
fn origins(origins: &[ColumnOrigin], before: &Defined, after: &Defined) -> Vec<ColumnOrigin> {
    let origin = |(origin, treatment): (&ColumnOrigin, &Treatment)| {
        Some(match (origin, treatment) {
            (_, Treatment::Dropped) => return None,
            (ColumnOrigin::Kept(old), _) => before
                .projection
                .place_of(*old)
                .map_or(ColumnOrigin::Computed, ColumnOrigin::Kept),
            (ColumnOrigin::Constant(_), Treatment::Masked(_)) => ColumnOrigin::Computed,
            (origin, _) => origin.clone(),
        })
    };
    let last = after
        .projection
        .origin
        .as_ref()
        .map(|_| ColumnOrigin::Kept(before.projected.columns.len() - 1));
    origins
        .iter()
        .zip(&after.projection.treatments)
        .filter_map(origin)
        .chain(last)
        .collect()
}

/// Whether the rules now let other rows pass, or make other values of them.
fn outdates_rows(origins: &[ColumnOrigin], before: &Defined, after: &Defined) -> bool {
    let old_index = |index: usize| match origins.get(index) {
        Some(ColumnOrigin::Kept(old)) => Some(*old),
        _ => None,
    };
    let reading = |it: &Column| {
        (
            it.scale,
            it.collation,
            it.kind.has_charset().then_some(it.kind == ColumnKind::Char),
            it.length
                .filter(|_| !it.kind.has_charset() && it.kind.default_width(false).is_none()),
        )
    };
    let reads_alike = |index: usize| {
        let old = old_index(index).and_then(|at| before.source.columns.get(at));
        old.zip(after.source.columns.get(index))
            .is_some_and(|(old, new)| {
                reading(old) == reading(new) && new.labels.starts_with(&old.labels)
            })
    };
    let tests_alike = before.projection.tested.len() == after.projection.tested.len()
        && before
            .projection
            .tested
            .iter()
            .zip(&after.projection.tested)
            .all(|(old, new)| match *new {
                Some(new) if old.is_some() => old_index(new) == *old && reads_alike(new),
                Some(new) => origins.get(new) == Some(&ColumnOrigin::Null),
                None => old.is_none(),
            });
    let is_outdated = |(index, (origin, treatment)): (usize, (&ColumnOrigin, &Treatment))| match (
        origin, treatment,
    ) {
        (_, Treatment::Dropped) | (ColumnOrigin::Null, _) => false,
        (ColumnOrigin::Kept(old), _) => {
            before.projection.treatments.get(*old) != Some(treatment)
                || *treatment != Treatment::Kept && !reads_alike(index)
        }
        _ => *treatment != Treatment::Kept,
    };
    !tests_alike
        || origins
            .iter()
            .zip(&after.projection.treatments)
            .enumerate()
            .any(is_outdated)
}
