//! Applies changes in transactions that end with the checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Fills, SinkSession};
use binspool_log::read::{Entry, ReplayState};
use binspool_types::change::{Content, Statement, StatementKind};
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::{Cascades, RowOp, TableLayout, TableName};
use binspool_types::value::Rows;

use super::batch::Batch;
use super::cascades::{Cascader, parent_changes};
use super::conform::{Change, Conformer};
use super::ddl::{DdlRunner, retire};
use super::names::OWN_SCHEMA;
use super::owners::{Found, Target};
use super::rows::{Images, RowEncoder, RowWriter};
use super::shape::Shape;
use super::table::TargetTable;
use super::transport::{Holdings, Progress};
use super::{copies, copy_begin};

/// How much the batches of all tables hold before they are sent.
const BATCH_BYTES: usize = 4 << 20;
/// A transaction has locks on each table that it writes to, and the server has room for only so many.
const TABLES_PER_COMMIT: usize = 200;

pub struct Session {
    target: Target,
    encoder: RowEncoder,
    committed_changed_values: u64,
    has_claimed: bool,
    /// By the source's names, like `batches`. Both last until the commit, or until a table is altered.
    found: BTreeMap<TableName, Rc<Found>>,
    batches: BTreeMap<TableName, Batch>,
    batched_bytes: usize,
    /// A `txn`, and the tables that its cascades have reached.
    cascaded: (u64, BTreeSet<TableName>),
    /// The last `txn` whose snapshot has replaced the rows of a table without a key.
    replaced_in: u64,
}

impl Session {
    pub fn new(target: Target, changed_values: u64) -> Self {
        let mut encoder = RowEncoder::default();
        encoder.changed_values = changed_values;
        Self {
            target,
            encoder,
            committed_changed_values: changed_values,
            has_claimed: false,
            found: BTreeMap::new(),
            batches: BTreeMap::new(),
            batched_bytes: 0,
            cascaded: (0, BTreeSet::new()),
            replaced_in: 0,
        }
    }

    fn find(&mut self, table: &TableName) -> Result<Rc<Found>, Error> {
        if let Some(found) = self.found.get(table) {
            return Ok(Rc::clone(found));
        }
        let found = Rc::new(self.target.find_for_rows(table)?);
        self.found.insert(table.clone(), Rc::clone(&found));
        Ok(found)
    }

    fn finish(&mut self, table: &TableName) -> Result<(), Error> {
        match self.batches.get_mut(table) {
            Some(batch) => batch.finish(&mut *self.target.db),
            None => Ok(()),
        }
    }

    /// Sends all, and forgets what it knows of the target's tables.
    fn close_tables(&mut self) -> Result<(), Error> {
        self.flush()?;
        self.batches.clear();
        self.found.clear();
        Ok(())
    }

    /// Gives the table a batch. `None` if it takes no changes until its copy begins.
    fn open(
        &mut self,
        layout: &TableLayout,
        state: &ReplayState,
        fills: &mut Fills,
    ) -> Result<Option<Rc<TargetTable>>, Error> {
        let name = &layout.name;
        if let Some(batch) = self
            .batches
            .get(name)
            .filter(|it| it.table.layout == *layout)
        {
            return Ok(Some(Rc::clone(&batch.table)));
        }
        self.finish(name)?;
        let mut found = self.find(name)?;
        if let Some(why) = found.lack() {
            fills.want(name, state, why)?;
            return match fills.awaits(name, state) {
                true => Ok(None),
                false => Err(Error::needs_person(
                    format!("{} cannot take the rows of {name}: {why}", found.rows.table),
                    "Pass --on-unlogged copy to have it filled",
                )),
            };
        }
        let seen = copies::seen_table(&mut self.target, &found, fills)?;
        let mut table = TargetTable::new(layout, &found, seen);
        if table.is_none() {
            let why = found.shape().map_or(
                "the target has lacked it",
                |_| "it has other columns on the target",
            );
            fills.want(name, state, why)?;
            let is_refilled = fills.awaits(name, state);
            // The copy brings the table's whole definition.
            if is_refilled && found.shape().is_some() {
                return Ok(None);
            }
            self.close_tables()?;
            let (current, shape) = (self.target.find_for_ddl(name)?, Shape::of_layout(layout));
            Conformer {
                target: &mut self.target,
                fills,
            }
            .conform(
                &current,
                Change {
                    shape,
                    sources: None,
                    is_refilled,
                },
            )?;
            found = self.find(name)?;
            table = TargetTable::new(layout, &found, None);
        }
        let table = Rc::new(table.ok_or_else(|| {
            Error::needs_person(
                format!(
                    "{} cannot be given the columns and the key of {name}",
                    found.rows.table
                ),
                "Leave the table out with exclude= in the sink",
            )
        })?);
        self.batches
            .insert(name.clone(), Batch::new(Rc::clone(&table)));
        Ok(Some(table))
    }

    fn write_rows(
        &mut self,
        rows: &mut Rows<'_>,
        txn: u64,
        state: &ReplayState,
        fills: &mut Fills,
    ) -> Result<(), ChangeError> {
        let (layout, head) = (&rows.table.layout, rows.head);
        let Some(table) = self.open(layout, state, fills)? else {
            return Ok(());
        };
        if table.key.is_empty()
            && (head.op == RowOp::Read && std::mem::replace(&mut self.replaced_in, txn) != txn
                || layout.is_sequence())
        {
            self.finish(&layout.name)?;
            self.target.db.clear(&table.rows)?;
        }
        // One statement can delete a parent and its children, and the binlog then has the children too.
        let may_be_gone = head.op == RowOp::Delete
            && self.cascaded.0 == txn
            && self.cascaded.1.contains(&layout.name);
        let may_differ = head.op == RowOp::Read || may_be_gone || self.target.options.overwrites;
        let mut gap = None;
        let mut writer = RowWriter {
            db: &mut *self.target.db,
            encoder: &mut self.encoder,
            batch: self
                .batches
                .get_mut(&layout.name)
                .expect("it has just been opened"),
            table: &table,
            images: &Images::new(&table, head),
            is_exact: !may_differ && !fills.is_filling(&layout.name, state),
            gap: &mut gap,
        };
        let (mut cursor, size) = (rows.cursor(), writer.batch.size());
        while let Some(mut row) = cursor.next_row()? {
            writer.write(&mut row)?;
            // Compressed values can make a small run large.
            if writer.batch.size() > 2 * BATCH_BYTES {
                writer.batch.send(writer.db)?;
            }
        }
        self.batched_bytes += writer
            .batch
            .size()
            .checked_sub(size)
            .unwrap_or(writer.batch.size());
        if let Some(why) = gap {
            fills.want(&layout.name, state, why)?;
        }
        if self.batched_bytes >= BATCH_BYTES {
            self.batched_bytes = 0;
            self.batches
                .values_mut()
                .try_for_each(|it| it.send(&mut *self.target.db))?;
        }
        Ok(())
    }

    /// Runs after the parent rows are written, which is safe since no update cascades back to its own table.
    fn cascade(
        &mut self,
        rows: &mut Rows<'_>,
        cascades: &Cascades,
        (txn, state): (u64, &ReplayState),
        fills: &mut Fills,
    ) -> Result<(), ChangeError> {
        let changes = parent_changes(rows, cascades, &mut self.encoder.values)?;
        if changes.is_empty() {
            return Ok(());
        }
        if self.cascaded.0 != txn {
            self.cascaded = (txn, BTreeSet::new());
        }
        let mut children = BTreeMap::new();
        for reference in &cascades.references {
            let child = &reference.child;
            self.cascaded.1.insert(child.clone());
            if reference.is_captured && fills.delivers(child) {
                self.finish(child)?;
                let found = self.find(child)?;
                if found.lack().is_none() && found.is_intact() {
                    children.insert(child, found);
                }
            }
        }
        let db = &mut *self.target.db;
        Ok(Cascader {
            db,
            cascades,
            children,
            state,
            fills,
        }
        .run(&changes)?)
    }

    fn write_statement(
        &mut self,
        statement: &Statement,
        state: &ReplayState,
        fills: &mut Fills,
    ) -> Result<(), Error> {
        self.close_tables()?;
        let target = &mut self.target;
        match statement.kind {
            StatementKind::RowRepair => {
                for change in statement
                    .schema
                    .tables
                    .iter()
                    .filter(|it| !it.extra_rows.is_empty())
                {
                    // A table that waits for a copy may have another key.
                    if let Some(table) = change
                        .new_name
                        .as_ref()
                        .filter(|it| !fills.awaits(it, state))
                    {
                        copies::remove_extra_rows(target, table, &change.extra_rows)?;
                    }
                }
                Ok(())
            }
            kind if kind.begins_copy() => copy_begin::begin(Conformer { target, fills }, statement),
            kind if kind.ends_copy() => copies::end(target, statement, fills),
            _ => DdlRunner {
                tables: Conformer { target, fills },
                statement,
            }
            .run(),
        }
    }
}

impl SinkSession for Session {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: false,
            isolates_statements: false,
            linger: Duration::ZERO,
        }
    }

    /// DDL locks readers out, so it gets a short transaction of its own. `CREATE TABLE ... SELECT` has no readers yet.
    fn prepare(&mut self, entry: &mut Entry<'_>, _: &mut Fills) -> Result<bool, ChangeError> {
        Ok(
            matches!(entry.changes.content, Content::Statement(it) if it.kind != StatementKind::CreateTable || entry.changes.ordinal.last),
        )
    }

    fn write(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<(), ChangeError> {
        let (txn, state) = (entry.changes.transaction.txn, entry.state);
        match &mut entry.changes.content {
            // The source may be the target of another binspool.
            Content::Statement(statement) if statement.db == OWN_SCHEMA => Ok(()),
            Content::Rows(rows) if rows.table.layout.name.db == OWN_SCHEMA => Ok(()),
            Content::Statement(statement) => Ok(self.write_statement(statement, state, fills)?),
            Content::Rows(rows) => {
                let layout = &rows.table.layout;
                if !layout.is_hidden() {
                    self.write_rows(rows, txn, state, fills)?;
                }
                match layout
                    .cascades
                    .as_ref()
                    .filter(|it| it.may_be_set_off(rows.head.op))
                {
                    Some(cascades) => self.cascade(rows, cascades, (txn, state), fills),
                    None => Ok(()),
                }
            }
        }
    }

    fn missing_tables(&mut self, whole: &BTreeSet<TableName>) -> Result<Vec<TableName>, Error> {
        self.target.missing(whole)
    }

    fn held_tables(&mut self) -> Result<Vec<TableName>, Error> {
        let held = self.target.db.holdings(Holdings::Own)?;
        Ok(held.into_iter().map(|it| it.source).collect())
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.batched_bytes = 0;
        self.batches
            .values_mut()
            .try_for_each(|it| it.finish(&mut *self.target.db))
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        self.close_tables()?;
        if !std::mem::replace(&mut self.has_claimed, true) {
            // A shard that this makes lacking is found by the next search for missing tables.
            retire(
                Conformer {
                    target: &mut self.target,
                    fills: &mut Fills::default(),
                },
                checkpoint,
            )?;
        }
        let changed_values = self.encoder.changed_values;
        self.target.db.commit(Some(&Progress {
            checkpoint: checkpoint.encode(),
            changed_values,
        }))?;
        self.committed_changed_values = changed_values;
        Ok(())
    }

    fn changed_values(&self) -> u64 {
        self.committed_changed_values
    }

    fn wants_commit(&self, _: Duration) -> bool {
        self.found.len() >= TABLES_PER_COMMIT
    }
}
