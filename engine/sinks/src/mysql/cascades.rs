//! Applies what a run of rows did to other tables.

use std::collections::BTreeSet;

use binspool_delivery::Fills;
use binspool_log::read::{Entry, ReplayState};
use binspool_types::change::{ChangeId, Content};
use binspool_types::definition::same_name;
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::{Cascades, Holding, TableName};
use binspool_types::value::ParentChange;

use super::applier::Applier;
use super::sql::CascadeWriter;

/// How many parents one statement finds the children of.
const MOST_PARENTS: usize = 256;

impl Applier {
    /// Runs after the parent rows are written, which is safe since no update cascades back to its own table.
    pub fn cascade(
        &mut self,
        entry: &mut Entry<'_>,
        cascades: &Cascades,
        fills: &mut Fills,
    ) -> Result<(), ChangeError> {
        let (id, state) = (
            (entry.changes.transaction.txn, entry.changes.index()),
            entry.state,
        );
        let Content::Rows(rows) = &mut entry.changes.content else {
            return Ok(());
        };
        let (head, mut cursor, mut changes) = (rows.head, rows.cursor(), Vec::new());
        while let Some(mut row) = cursor.next_row()? {
            if let Some(change) = row.parent_change(head, cascades)? {
                changes.push(change.render(|side, index| {
                    let mut sql = Vec::new();
                    self.literals
                        .write(&mut row, side, index, &mut sql)
                        .map(|()| sql)
                })?);
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        for reference in cascades
            .references
            .iter()
            .filter(|it| it.is_captured && fills.delivers(&it.child))
        {
            self.finish_keyless_of(&reference.child)?;
            self.catalog.load_child(&reference.child)?;
        }
        if self.cascaded.0 != id.0 {
            self.cascaded = (id.0, BTreeSet::new());
        }
        self.cascaded
            .1
            .extend(cascades.references.iter().map(|it| it.child.clone()));
        for parents in ParentChange::groups(&changes, MOST_PARENTS) {
            self.cascade_from(parents, cascades, id, state, fills)?;
            self.send_if_full()?;
        }
        Ok(())
    }

    fn cascade_from(
        &mut self,
        parents: &[ParentChange<Vec<u8>>],
        cascades: &Cascades,
        id: ChangeId,
        state: &ReplayState,
        fills: &mut Fills,
    ) -> Result<(), Error> {
        let children = &self.catalog.children;
        let tells_case = |table: &TableName, columns: &[String]| {
            children.get(table).is_some_and(|own| {
                own.case_sensitive
                    .iter()
                    .any(|it| columns.iter().any(|name| same_name(name, it)))
            })
        };
        let mut plan = cascades.plan(&parents[0].effect, &mut |it| {
            let is_joined = it.parent != cascades.root || it.child == it.parent;
            let misses_rows = it.ignores_case
                && (tells_case(&it.child, &it.columns)
                    || is_joined && tells_case(&it.parent, &it.parent_columns));
            if misses_rows || !children.contains_key(&it.child) {
                Holding::Unsearchable
            } else {
                fills.holding(it, state)
            }
        });
        let ignores_duplicates = self.options.overwrites
            || cascades
                .references
                .iter()
                .any(|it| fills.is_filling(&it.child, state));
        for step in &plan.steps {
            let referring = cascades.referring(parents, step.reference, &mut plan.stale);
            if referring.is_empty() {
                continue;
            }
            let mut writer = CascadeWriter {
                children,
                referring: &referring,
                ignores_duplicates,
                statements: Vec::new(),
            };
            writer.write(step, &mut Vec::new());
            for (table, sql) in writer.statements {
                self.batch.add_statement(
                    &sql,
                    &table,
                    id,
                    &format!("a reference to {}", cascades.root),
                );
            }
        }
        fills.want_stale(plan.stale, cascades, state)
    }
}
