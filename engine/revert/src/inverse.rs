//! The statements that undo one change.

use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::definition::ReferenceAction;
use binspool_types::row::{Encoding, RowsHead};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Cell, Result, Row, Side};

use crate::options::OnConflict;
use crate::shape::{Action, Shape, ShapeColumn};
use crate::statement::Expect;
use crate::values::{self, ValueWriter};

/// How many columns name a row that has no key.
const NAMING_COLUMNS: usize = 4;

/// The session's settings that rows depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Modes {
    checks_foreign_keys: bool,
    is_strict: bool,
}

impl Modes {
    pub const USUAL: Self = Self {
        checks_foreign_keys: true,
        is_strict: true,
    };

    pub fn sql(self) -> String {
        let strict = if self.is_strict {
            "STRICT_ALL_TABLES,"
        } else {
            ""
        };
        format!(
            "SET foreign_key_checks={},sql_mode='{strict}NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'",
            u8::from(self.checks_foreign_keys)
        )
    }
}

pub struct Inverter<'a> {
    pub values: ValueWriter<'a>,
    pub on_conflict: OnConflict,
    /// The transaction has written rows under `foreign_key_checks=0`.
    pub skips_foreign_keys: bool,
    modes: Modes,
    /// The columns that the current row's statement writes, as indexes into its shape's.
    assigned: Vec<usize>,
}

/// Writes the statements that undo one change.
struct Inverse<'a, 'writer, 'row, S> {
    out: &'a mut ValueWriter<'writer>,
    shape: &'a Shape,
    row: &'a mut Row<'row, S>,
    assigned: &'a [usize],
    /// The image that the table should have now.
    current: Side,
    has_key: bool,
    /// A row without a key is found by its values, so it cannot be overwritten.
    on_conflict: OnConflict,
}

impl<'a> Inverter<'a> {
    /// The session must have [`Modes::USUAL`] set.
    pub fn new(values: ValueWriter<'a>, on_conflict: OnConflict) -> Self {
        Self {
            values,
            on_conflict,
            skips_foreign_keys: false,
            modes: Modes::USUAL,
            assigned: Vec::new(),
        }
    }

    pub fn undo(
        &mut self,
        shape: &Shape,
        head: &RowsHead<'_>,
        row: &mut Row<impl RowSource>,
    ) -> Result {
        let Some(action) = shape.action(head.op, row)? else {
            return Ok(());
        };
        let modes = Modes {
            is_strict: self.choose_columns(shape, action, row)?,
            checks_foreign_keys: self.checks_foreign_keys(shape, head, action, row)?,
        };
        if action == Action::Update && self.assigned.is_empty() {
            return Ok(());
        }
        let current = if action == Action::Update {
            Side::Merged
        } else {
            Side::First
        };
        // An update may omit a generated column whose value it has changed.
        let is_logged = |&nth: &usize| {
            let column = &shape.columns[nth];
            let side = if action == Action::Update && column.is_generated {
                Side::Second
            } else {
                current
            };
            row.cell(side, column.index) != Cell::Absent
        };
        let has_key = !shape.key.is_empty() && shape.key.iter().all(is_logged);
        let mut inverse = Inverse {
            out: &mut self.values,
            shape,
            row,
            assigned: &self.assigned,
            current,
            has_key,
            on_conflict: match self.on_conflict {
                OnConflict::Overwrite if !has_key => OnConflict::Skip,
                chosen => chosen,
            },
        };
        inverse.name()?;
        if std::mem::replace(&mut self.modes, modes) != modes {
            inverse.out.sql.run(&modes.sql())?;
        }
        let has_children = modes.checks_foreign_keys && inverse.look_for_children(action)?;
        match action {
            Action::Insert => inverse.delete(has_children),
            Action::Update => inverse.update(has_children),
            Action::Delete => inverse.insert(),
        }
    }

    /// Fills `assigned`, and says whether strict mode takes those values.
    fn choose_columns(
        &mut self,
        shape: &Shape,
        action: Action,
        row: &mut Row<impl RowSource>,
    ) -> Result<bool> {
        self.assigned.clear();
        let mut is_lax = shape.computes || action == Action::Delete && shape.lacks_default;
        for (nth, column) in shape.columns.iter().enumerate() {
            let is_assigned = match action {
                _ if column.is_generated => false,
                Action::Insert => false,
                Action::Update => values::is_changed(row, column)?,
                Action::Delete => true,
            };
            if is_assigned {
                is_lax |= values::needs_lax_mode(row, column)?;
                if action == Action::Update || !values::is_left_out(row, column) {
                    self.assigned.push(nth);
                }
            }
        }
        Ok(!is_lax)
    }

    /// Going backward passes through the states that the source went through, so the checks that held then hold again.
    fn checks_foreign_keys(
        &self,
        shape: &Shape,
        head: &RowsHead<'_>,
        action: Action,
        row: &mut Row<impl RowSource>,
    ) -> Result<bool> {
        if self.skips_foreign_keys {
            return Ok(action != Action::Insert && !head.skips_cascades);
        }
        // The log has the rows that this update has cascaded to, and they are undone by themselves.
        for link in &shape.links {
            if head.skips_cascades && action == Action::Update && link.is_set_off(row)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl<'a, S: RowSource> Inverse<'a, '_, '_, S> {
    fn key(&self) -> impl Iterator<Item = &'a ShapeColumn> + use<'a, S> {
        let shape = self.shape;
        let key = if self.has_key { &shape.key[..] } else { &[] };
        key.iter().map(|&nth| &shape.columns[nth])
    }

    fn assigned(&self) -> impl Iterator<Item = &'a ShapeColumn> + use<'a, S> {
        let shape = self.shape;
        self.assigned.iter().map(|&nth| &shape.columns[nth])
    }

    fn name(&mut self) -> Result {
        self.out.sql.label.clone_from(&self.shape.label);
        let others = if self.has_key { 0 } else { NAMING_COLUMNS };
        for column in self.key().chain(self.shape.written().take(others)) {
            self.out.name(self.row, self.current, column)?;
        }
        Ok(())
    }

    /// Under `skip`, a broken key must leave the row instead of ending the script.
    fn ignore(&self) -> &'static str {
        if self.on_conflict == OnConflict::Skip {
            " IGNORE"
        } else {
            ""
        }
    }

    /// Sets `@children` to whether other rows now refer to this one, since a cascade would change them. Returns
    /// false, and writes nothing, if no cascade can.
    fn look_for_children(&mut self, action: Action) -> Result<bool> {
        let mut joint = "SET @children=";
        for link in &self.shape.links {
            let reference = &link.reference;
            let would_lose = match action {
                Action::Insert => reference.on_delete != ReferenceAction::Restrict,
                Action::Update => !link.lost_on_update.is_empty() && link.is_set_off(self.row)?,
                Action::Delete => false,
            };
            if !would_lose || !link.may_be_referred_to(self.row, self.current) {
                continue;
            }
            let child = quote_table(&reference.child);
            (self.out.sql).put([joint, "EXISTS(SELECT 1 FROM ", &child]);
            joint = " WHERE ";
            for (name, &index) in reference.columns.iter().zip(&link.columns) {
                self.out.sql.put([joint, &quote_name(name), "="]);
                self.out.value(self.row, self.current, index)?;
                joint = " AND ";
            }
            if reference.child == reference.parent && self.has_key {
                self.out.sql.put([" AND NOT("]);
                self.write_key(self.current)?;
                self.out.sql.put([")"]);
            }
            self.out.sql.put([" LOCK IN SHARE MODE)"]);
            joint = " OR ";
        }
        let has_looked = joint == " OR ";
        if has_looked {
            self.out.sql.finish(Expect::Success)?;
        }
        Ok(has_looked)
    }

    fn delete(&mut self, has_children: bool) -> Result {
        (self.out.sql).put(["DELETE", self.ignore(), " FROM ", &self.shape.table]);
        self.write_condition(self.shape.written(), has_children)?;
        self.finish_with("NOT EXISTS", self.current)
    }

    fn update(&mut self, has_children: bool) -> Result {
        let may_collide = self.assigned().any(|it| it.is_constrained);
        self.write_update(if may_collide { self.ignore() } else { "" })?;
        self.write_condition(self.assigned(), has_children)?;
        self.finish_with("EXISTS", Side::First)
    }

    fn insert(&mut self) -> Result {
        let overwrites = self.on_conflict == OnConflict::Overwrite;
        if overwrites && !self.assigned.is_empty() {
            self.write_update("")?;
            self.write_condition([].into_iter(), false)?;
            self.out.sql.finish(Expect::Success)?;
        }
        (self.out.sql).put(["INSERT", self.ignore(), " INTO ", &self.shape.table, " ("]);
        for (nth, column) in self.assigned().enumerate() {
            (self.out.sql).put([if nth == 0 { "" } else { "," }, &column.quoted]);
        }
        self.out.sql.put([") VALUES ("]);
        for (nth, column) in self.assigned().enumerate() {
            self.out.sql.put([if nth == 0 { "" } else { "," }]);
            self.out.value(self.row, Side::First, column.index)?;
        }
        self.out.sql.put([")"]);
        // The row is there already, or another has one of its unique values and must not be touched.
        if let Some(ShapeColumn { quoted, .. }) = self.assigned().next().filter(|_| overwrites) {
            (self.out.sql).put([" ON DUPLICATE KEY UPDATE ", quoted, "=", quoted]);
        }
        self.finish_with("EXISTS", Side::First)
    }

    /// Under `overwrite`, a row may be right without a change. So what counts is whether the key is there afterwards.
    fn finish_with(&mut self, existence: &str, side: Side) -> Result {
        if self.on_conflict != OnConflict::Overwrite {
            return self.out.sql.finish(Expect::Change);
        }
        self.out.sql.finish(Expect::Success)?;
        (self.out.sql).put([existence, "(SELECT 1 FROM ", &self.shape.table, " WHERE "]);
        self.write_key(side)?;
        self.out.sql.put([" LOCK IN SHARE MODE)"]);
        self.out.sql.finish(Expect::Truth)
    }

    fn write_update(&mut self, ignore: &str) -> Result {
        self.out.sql.put(["UPDATE", ignore, " ", &self.shape.table]);
        let mut joint = " SET ";
        for column in self.assigned() {
            self.out.sql.put([joint, &column.quoted, "="]);
            self.out.value(self.row, Side::First, column.index)?;
            joint = ", ";
        }
        // A column that is assigned does not set itself.
        for name in &self.shape.self_updating {
            if self.assigned().all(|it| it.quoted != *name) {
                self.out.sql.put([", ", name, "=", name]);
            }
        }
        Ok(())
    }

    fn write_key(&mut self, side: Side) -> Result {
        for (nth, column) in self.key().enumerate() {
            self.out.sql.put([if nth == 0 { "" } else { " AND " }]);
            self.out.equal(self.row, side, column)?;
        }
        Ok(())
    }

    /// Finds the row, provided that the `compared` columns still hold what the transaction wrote.
    fn write_condition(
        &mut self,
        compared: impl Iterator<Item = &'a ShapeColumn>,
        has_children: bool,
    ) -> Result {
        let is_string = |it: &ShapeColumn| {
            matches!(
                it.encoding,
                Encoding::Char { .. } | Encoding::VarChar { .. }
            )
        };
        self.out.sql.put([" WHERE "]);
        if self.has_key {
            self.write_key(self.current)?;
            for column in compared.filter(|_| self.on_conflict != OnConflict::Overwrite) {
                let is_found = !is_string(column)
                    && !matches!(column.encoding, Encoding::Blob { .. })
                    && self.key().any(|it| it.index == column.index);
                if !is_found {
                    self.out.sql.put([" AND "]);
                    self.out.identical(self.row, self.current, column)?;
                }
            }
        } else {
            self.out.sql.put(["TRUE"]);
            for column in self.shape.written() {
                // The collation would take 'a' for 'A ', but lets an index help.
                if is_string(column) && self.row.cell(self.current, column.index) != Cell::Null {
                    self.out.sql.put([" AND "]);
                    self.out.equal(self.row, self.current, column)?;
                }
                self.out.sql.put([" AND "]);
                self.out.identical(self.row, self.current, column)?;
            }
        }
        let children = if has_children {
            " AND NOT @children"
        } else {
            ""
        };
        (self.out.sql).put([children, if self.has_key { "" } else { " LIMIT 1" }]);
        Ok(())
    }
}
