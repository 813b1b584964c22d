//! Watches the binlog's changes to the table that a snapshot is copying.
//!
//! A chunk holds its rows as they were at some moment of its window. Those that no update or delete
//! in the window names are still so at its end, where the chunk commits. An insert needs no
//! watching: an older row with its key was deleted or moved first.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use binspool_log::storage::{CopyChange, Copying, Prepared};
use binspool_mysql::binlog::RowsStart;
use binspool_mysql::key::{Key, KeyId, KeyReader};
use binspool_types::bytes::bit;
use binspool_types::definition::same_name;
use binspool_types::error::Malformed;
use binspool_types::invariant;
use binspool_types::row::{Outline, Presence, RowOp, TableLayout, TableName};
use binspool_types::xa::XaId;

use super::parent_watch::ParentWatch;
use super::pin::Pin;

/// Roughly what a key takes beside its text.
const KEY_OVERHEAD: usize = 64;
const MAX_RECENT_XA: usize = 256;

/// The keys that some transactions changed in the table, within a memory budget.
#[derive(Debug, Default)]
pub struct ChangedKeys {
    pub rows: Vec<ChangedKey>,
    bytes: usize,
    /// `rows` may lack a row, or name one that has not changed.
    pub is_unsure: bool,
    /// The keys that partial images have moved rows to. The scan may have passed them.
    moved: Vec<Key>,
    lacks_moves: bool,
    /// The table that is pinned has changed, itself or by a cascade.
    pub meets_pin: bool,
}

#[derive(Debug)]
pub struct ChangedKey {
    pub id: KeyId,
    /// Set if the row is left with this key, and the binlog gave only a part of it.
    pub partial: Option<Box<Key>>,
}

impl ChangedKeys {
    pub fn unsure() -> Self {
        Self {
            is_unsure: true,
            ..Self::default()
        }
    }

    /// A parent's change has reached rows of the table, and the binlog does not say which.
    pub fn note_cascade(&mut self, moves_rows: bool) {
        (self.is_unsure, self.meets_pin) = (true, true);
        self.lacks_moves |= moves_rows;
    }

    pub fn has_moves(&self) -> bool {
        !self.moved.is_empty()
    }

    /// Each row's last change, sorted by id. It decides whether the log has all of the row.
    pub fn into_last_changes(mut self) -> Vec<ChangedKey> {
        self.rows.reverse();
        self.rows.sort_by_key(|change| change.id);
        self.rows.dedup_by_key(|change| change.id);
        self.rows
    }

    /// Some of the rows have been taken back.
    pub fn note_rewind(&mut self) {
        self.is_unsure |= self.bytes > 0;
    }

    fn note(&mut self, key: &Key, is_partial: bool, budget: usize) {
        let extra = if is_partial {
            key.size() + KEY_OVERHEAD
        } else {
            0
        };
        self.bytes = self.bytes.saturating_add(size_of::<ChangedKey>() + extra);
        self.is_unsure |= self.bytes > budget;
        if !self.is_unsure {
            let partial = is_partial.then(|| Box::new(key.clone()));
            self.rows.push(ChangedKey {
                id: key.id(),
                partial,
            });
        }
    }

    fn note_move(&mut self, to: &Key, budget: usize) {
        self.note(to, true, budget);
        if !self.lacks_moves {
            self.moved.push(to.clone());
            self.lacks_moves = !fit(&self.moved, budget);
        }
    }
}

/// Whether these keys fit the budget for rows that must be read again.
pub fn fit<'a>(keys: impl IntoIterator<Item = &'a Key>, budget: usize) -> bool {
    let sizes = keys.into_iter().map(|key| key.size() + KEY_OVERHEAD);
    sizes.sum::<usize>() <= budget / 4
}

/// Whether an update's images lack a column that consumers need to know the whole row.
fn is_partial(layout: &Outline<'_>, rows: &RowsStart<'_>) -> bool {
    let lacks = |present| {
        let mut columns = layout.columns.iter().enumerate();
        columns.any(|(index, &(_, presence))| !bit(present, index) && presence == Presence::Shown)
    };
    match rows.op {
        RowOp::Update => lacks(rows.second_columns),
        RowOp::PartialUpdate => lacks(rows.second_columns) || lacks(rows.first_columns),
        RowOp::Insert | RowOp::Delete | RowOp::Read => false,
    }
}

/// Whether these rows may change their key without giving the whole row.
#[inline]
pub fn moves_parts(layout: &Outline<'_>, rows: &RowsStart<'_>) -> bool {
    layout
        .key
        .iter()
        .any(|&index| bit(rows.second_columns, index))
        && is_partial(layout, rows)
}

#[derive(Debug, Default)]
pub struct Watch {
    /// How many bytes the open transaction, the window and the prepared transactions may each take.
    pub budget: usize,
    /// All that has committed since the current chunk was planned.
    pub window: Option<ChangedKeys>,
    /// Some servers call an XA transaction committed before its rows are visible.
    pub recent_xa: VecDeque<XaId>,
    pub pin: Option<Pin>,
    /// Of the small tables that are being read together, those that the binlog has not touched since.
    pub unchanged_tables: Vec<TableName>,
    /// Set while the current event's rows may cascade into the table.
    pub parent: Option<ParentWatch>,
    prepared: BTreeMap<XaId, ChangedKeys>,
    prepared_bytes: usize,
    keys: KeyReader,
    /// Whether the current event is watched and, if so, whether it is partial.
    event: Option<bool>,
}

impl Watch {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            ..Self::default()
        }
    }

    /// These tables may have changed, and no row event says how.
    pub fn spoil(&mut self, is_affected: impl Fn(&TableName) -> bool) {
        self.unchanged_tables.retain(|it| !is_affected(it));
        if let Some(pin) = &mut self.pin {
            pin.is_spoiled |= is_affected(&pin.table);
        }
    }

    pub fn skip(&mut self) {
        self.event = None;
        self.parent = None;
    }

    pub fn start(
        &mut self,
        copying: &Copying,
        layout: &TableLayout,
        rows: &RowsStart<'_>,
        changed: &mut ChangedKeys,
    ) {
        if rows.op == RowOp::Insert {
            return;
        }
        let position = |[name, _]: &[String; 2]| {
            layout
                .columns
                .iter()
                .position(|column| same_name(&column.name, name))
        };
        let key: Option<Vec<_>> = copying.key_columns.iter().map(position).collect();
        let present = [rows.first_columns, rows.second_columns];
        if key.is_some_and(|key| self.keys.start(layout, &key, rows.op, present)) {
            self.event = Some(is_partial(&layout.outline(), rows));
        } else {
            changed.is_unsure = true;
            changed.lacks_moves |= moves_parts(&layout.outline(), rows);
        }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8], changed: &mut ChangedKeys) -> Result<(), Malformed> {
        // Once a transaction has exceeded the budget, only its changes of keys still matter.
        let Some(is_partial) = self.event.filter(|&partial| partial || !changed.is_unsure) else {
            return Ok(());
        };
        self.keys.push(bytes, |keys| match keys {
            [Some(before), Some(after)] => {
                changed.note(before, is_partial && before == after, self.budget);
                if is_partial && before != after {
                    changed.note_move(after, self.budget);
                }
            }
            _ => {
                changed.is_unsure = true;
                changed.lacks_moves |= is_partial;
            }
        })
    }

    /// Another table is copied from here on, or the table has another definition.
    pub fn forget_prepared(&mut self) {
        self.prepared.clear();
        self.prepared_bytes = 0;
    }

    pub fn prepare(&mut self, id: &XaId, changed: ChangedKeys) {
        self.take_prepared(id);
        let cost = self.cost(&changed);
        if self.prepared.is_empty() || self.prepared_bytes + cost <= self.budget {
            self.prepared_bytes += cost;
            self.prepared.insert(id.clone(), changed);
        }
    }

    fn take_prepared(&mut self, id: &XaId) -> Option<ChangedKeys> {
        let changed = self.prepared.remove(id)?;
        self.prepared_bytes -= self.cost(&changed);
        Some(changed)
    }

    fn cost(&self, changed: &ChangedKeys) -> usize {
        changed.bytes.min(self.budget) + size_of::<(XaId, ChangedKeys)>()
    }

    /// What the end of an XA transaction does to the table. `commits` is `None` for a rollback.
    pub fn resolve(&mut self, id: &XaId, commits: Option<&Prepared>) -> ChangedKeys {
        let known = self.take_prepared(id);
        let Some(prepared) = commits.filter(|prepared| prepared.changes > 0) else {
            return ChangedKeys::default();
        };
        self.note_xa_commit(id);
        known.unwrap_or(ChangedKeys {
            lacks_moves: prepared.moves_parts,
            ..ChangedKeys::unsure()
        })
    }

    pub fn note_xa_commit(&mut self, id: &XaId) {
        if self.recent_xa.len() == MAX_RECENT_XA {
            self.recent_xa.pop_front();
        }
        self.recent_xa.push_back(id.clone());
    }

    /// These commits are now visible on the server. An id that has committed again since then stays.
    pub fn forget_xa_commits(&mut self, ids: &[XaId]) {
        for id in ids {
            let at = self.recent_xa.iter().position(|recent| recent == id);
            at.and_then(|at| self.recent_xa.remove(at));
        }
    }

    /// Returns what the commit must change in the copy.
    pub fn commit(&mut self, changed: ChangedKeys, copying: &Copying) -> Option<CopyChange> {
        let again = || BTreeSet::from_iter(copying.to_read_again.iter().chain(&changed.moved));
        let restarts =
            changed.lacks_moves || !changed.moved.is_empty() && !fit(again(), self.budget);
        if let Some(window) = &mut self.window {
            window.bytes = window.bytes.saturating_add(changed.bytes);
            window.is_unsure |= changed.is_unsure || restarts || window.bytes > self.budget;
            if !window.is_unsure {
                window.rows.extend(changed.rows);
            }
            invariant!(
                window.is_unsure || !restarts,
                "no chunk outlives a restart of its copy"
            );
        }
        match changed.moved {
            _ if restarts => Some(CopyChange::Restarted),
            moved if moved.is_empty() => None,
            moved => Some(CopyChange::ReadAgain(moved)),
        }
    }
}
