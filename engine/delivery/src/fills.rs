//! Which of a sink's tables are not whole, and which it has to ask the log for.
//!
//! A wish is a request for a copy. It is stored in the checkpoint before capture gets it, so no crash can
//! lose it. It stays there until the sink reads the commit that took it in.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use binspool_log::read::{Entry, ReadOptions, ReplayState};
use binspool_log::storage::{Copies, LogState, Wanted};
use binspool_types::change::{Content, OnUnlogged, Statement, StatementKind, TableChange};
use binspool_types::definition::{Lineage, same_name};
use binspool_types::error::Error;
use binspool_types::filter::{Filter, FilterTexts};
use binspool_types::row::{Cascades, Holding, Reference, TableName};

use crate::rules::Rules;
use crate::{Checkpoint, OpenCopy};

/// A checkpoint names no more of the tables that wait.
const MOST_LISTED: usize = 16;
const FORGOTTEN: &str = "the log no longer has the rest of it";

#[derive(Clone, Debug, Default)]
pub struct FillOptions {
    /// The tables that `--snapshot` copies.
    pub snapshot: Option<Filter>,
    /// The sink holds tables, so new copies can make up for numbers that have changed.
    pub is_copy: bool,
    /// `--snapshot` covers all that is captured, so for such a sink it can make up for a gap too.
    pub copies_all: bool,
    pub on_unlogged: OnUnlogged,
    pub rules: Arc<Rules>,
}

#[derive(Default)]
pub struct Fills {
    /// `None` for a sink that cannot ask.
    sink: Option<String>,
    filter: Filter,
    options: FillOptions,
    /// The wishes that a checkpoint has, oldest first.
    stored: Vec<Wanted>,
    /// The wish that no checkpoint has yet.
    fresh: Wanted,
    /// The patterns of all wishes, compiled.
    patterns: Vec<Filter>,
    /// The tables that the checkpoint lists as unfinished, until this log is seen to list them too.
    unconfirmed: Vec<TableName>,
    /// The tables that the log is to fill, for when retention has deleted the records that tell.
    expected: BTreeSet<TableName>,
    /// The reader has yet to reach a record that says whether the log knows of `expected`.
    doubts_expected: bool,
    /// Makes the ids of wishes differ from those of other sessions.
    last_id: u64,
    pub copy: Option<OpenCopy>,
    /// Messages for the operator.
    pub(crate) reports: Vec<String>,
    skipped: BTreeSet<TableName>,
    /// The digest of the `--snapshot` filter.
    snapshot_digest: Option<u32>,
    /// That of the last `--snapshot` that the checkpoint has seen end.
    had_snapshot: Option<u32>,
    /// The target has had the snapshot from another log.
    inherits: bool,
    /// The checkpoint is another process's, whose log ran beside this one.
    is_from_peer: bool,
    /// The `txn` of a marker that removes rows, and its table. Only after it does the log know of their copy.
    row_repair: Option<(u64, TableName)>,
}

impl Fills {
    /// `is_current` says whether the checkpoint counts in this log's numbers.
    pub(crate) fn new(
        stored: &Checkpoint,
        is_current: bool,
        read: &ReadOptions,
        options: &FillOptions,
        seed: u64,
    ) -> Self {
        let mut fills = Self {
            sink: read.sink.clone(),
            filter: read.filter.clone(),
            options: options.clone(),
            stored: stored.wanted.clone(),
            unconfirmed: stored.copying.clone(),
            expected: stored.copying.iter().cloned().collect(),
            last_id: seed,
            snapshot_digest: options.snapshot.as_ref().map(Filter::digest),
            had_snapshot: stored.snapshot_done,
            copy: stored.copy.clone().filter(|_| is_current),
            ..Self::default()
        };
        // This log may have answered a wish before, with a copy that the sink is about to pass over.
        for wish in fills.stored.iter_mut().filter(|_| !is_current) {
            fills.last_id = fills.last_id.wrapping_add(1);
            wish.id = fills.last_id;
        }
        fills.compile_patterns();
        fills
    }

    /// Asks for what the target lacks for another reason than a change: the sink's filter was wider, or
    /// the log that was to fill its tables is gone.
    pub(crate) fn want_missed(
        &mut self,
        stored: &Checkpoint,
        is_current: bool,
    ) -> Result<(), Error> {
        let FilterTexts {
            include: included,
            exclude: excluded,
            ..
        } = self.filter.texts();
        let lifted = stored
            .excluded
            .iter()
            .filter(|old| !excluded.iter().any(|it| same_name(it, old)));
        let unlisted = (stored.is_copying_more && !is_current).then(|| "*.*".to_owned());
        let everything = included.is_empty().then(|| "*.*".to_owned());
        let added = included.iter().cloned().chain(everything).filter(|new| {
            !stored.included.is_empty() && !stored.included.iter().any(|it| same_name(it, new))
        });
        for pattern in lifted.cloned().chain(unlisted).chain(added) {
            if self.may_ask(&pattern, "it has missed changes")? {
                self.fresh.patterns.insert(pattern);
            }
        }
        let rules = Arc::clone(&self.options.rules);
        for pattern in rules.changed_since(&stored.rules) {
            for table in rules.once_named(&pattern) {
                self.want_after_ddl(&table, "its rule has changed")?;
            }
            if self.may_ask(&pattern, "its rule has changed")? {
                self.fresh.patterns.insert(pattern);
            }
        }
        self.compile_patterns();
        // What the open copy has marked was of another shape.
        if stored.rules != rules.stored()
            && let Some(copy) = self.copy.take()
        {
            self.want_after_ddl(&copy.table, "the rules have changed during its copy")?;
        }
        Ok(())
    }

    /// Works out whether the target needs this log's snapshot. `is_standby` says that another log may have run beside it.
    pub(crate) fn inherit(&mut self, stored: &Checkpoint, is_same_log: bool, is_standby: bool) {
        self.is_from_peer = is_standby && !is_same_log;
        self.inherits = self.snapshot_digest.is_some()
            && stored.snapshot_done == self.snapshot_digest
            && (self.is_from_peer || is_same_log && stored.inherits_snapshot);
    }

    pub(crate) fn is_from_peer(&self) -> bool {
        self.is_from_peer
    }

    /// Whether the target is ahead of this log's snapshot.
    fn inherits(&self, copies: Option<&Copies>) -> bool {
        self.inherits && copies.is_none_or(|it| it.snapshot_done != self.snapshot_digest)
    }

    /// A checkpoint's `snapshot_done` and `inherits_snapshot`.
    pub(crate) fn snapshot_state(
        &self,
        copies: Option<&Copies>,
        committed: &Checkpoint,
    ) -> (Option<u32>, bool) {
        match self.inherits(copies) {
            true => (self.snapshot_digest, true),
            false => (
                copies.map_or(committed.snapshot_done, |it| it.snapshot_done),
                false,
            ),
        }
    }

    /// Whether these changes belong to a first copy of a table that the target has had from another log.
    #[inline]
    pub(crate) fn has_inherited(&self, entry: &Entry<'_>) -> bool {
        let is_candidate =
            self.inherits && entry.changes.transaction.is_copy && self.copy.is_none();
        let Some(LogState { copies, .. }) = entry
            .state
            .state()
            .filter(|it| is_candidate && self.inherits(Some(&it.copies)))
        else {
            return false;
        };
        match entry.changes.content {
            Content::Statement(marker) if marker.kind.begins_copy() => {
                marker.tables.iter().all(|table| {
                    let is_asked_for =
                        copies.requested.contains(table) || copies.owed_to(table).next().is_some();
                    !is_asked_for
                        && !copies.done.contains(table)
                        && copies
                            .current
                            .as_ref()
                            .is_none_or(|it| it.table != *table || it.is_first)
                })
            }
            Content::Statement(marker) if !marker.kind.ends_copy() => false,
            _ => copies.current.as_ref().is_some_and(|it| it.is_first),
        }
    }

    /// The target is new, and the log no longer has its first copies.
    pub(crate) fn want_snapshot(&mut self) {
        self.fresh.snapshot = self.options.snapshot.is_some();
        self.compile_patterns();
    }

    /// Asks for a copy of a table that rows come for, unless one has yet to begin anyway. `why` is a clause about it.
    pub fn want(&mut self, table: &TableName, state: &ReplayState, why: &str) -> Result<(), Error> {
        if self.awaits(table, state) {
            Ok(())
        } else {
            self.want_after_ddl(table, why)
        }
    }

    /// The same for a table that a statement names. What the log knew of that name before does not count.
    pub fn want_after_ddl(&mut self, table: &TableName, why: &str) -> Result<(), Error> {
        let is_new = self.sink.is_some()
            && self.delivers(table)
            && !self.fresh.tables.contains(table)
            && !self.skipped.contains(table);
        if is_new {
            let tables = if self.may_ask(table, why)? {
                &mut self.fresh.tables
            } else {
                &mut self.skipped
            };
            tables.insert(table.clone());
        }
        Ok(())
    }

    /// For a sink that keeps each row as it was sent: asks for the tables whose old rows no longer fit.
    pub fn want_reshaped(&mut self, statement: &Statement) -> Result<(), Error> {
        for change in statement
            .schema
            .tables
            .iter()
            .filter(|it| !it.is_copied_again)
        {
            // A log of an older release has no copy after an unlogged change.
            let was_passed_over = statement.schema.server.is_none() && !change.unlogged.is_empty();
            if let Some(table) = change
                .new_name
                .as_ref()
                .filter(|_| change.reshapes_rows() || was_passed_over)
            {
                self.want_after_ddl(table, "DDL has changed the columns or the key of its rows")?;
            }
        }
        Ok(())
    }

    fn may_ask(&mut self, tables: &dyn Display, why: &str) -> Result<bool, Error> {
        let what = format!("its copy of {tables} is not whole: {why}");
        self.reports.push(match self.options.on_unlogged {
            OnUnlogged::Copy => format!("{what}, so it is filled again"),
            OnUnlogged::Skip => format!("{what}, and --on-unlogged skip leaves it so"),
            OnUnlogged::Stop => {
                return Err(Error::needs_person(
                    what,
                    "Pass --on-unlogged copy to have it filled, or skip to go on without",
                ));
            }
        });
        Ok(self.options.on_unlogged == OnUnlogged::Copy)
    }

    /// A name without a database is the placeholder of a rename that a rule has split, and is never delivered.
    pub fn delivers(&self, table: &TableName) -> bool {
        !table.db.is_empty() && self.filter.captures(table)
    }

    /// Whether a copy of the table has yet to begin.
    pub fn awaits(&self, table: &TableName, state: &ReplayState) -> bool {
        self.is_requested(table, state)
            || state.state().is_some_and(|LogState { copies, .. }| {
                let is_under_way = copies
                    .current
                    .as_ref()
                    .is_some_and(|it| it.table == *table && it.audience.is_empty());
                self.is_snapshot_of(table)
                    && !self.inherits(Some(copies))
                    && !copies.done.contains(table)
                    && !is_under_way
            })
    }

    /// [`Self::awaits`] for the copies that follow the table through a rename.
    pub fn is_requested(&self, table: &TableName, state: &ReplayState) -> bool {
        let is_due = |it: &LogState| it.copies.awaits(table, self.sink.as_deref());
        self.is_wanted(table) || state.state().is_some_and(is_due)
    }

    /// [`Self::awaits`] for a sink that would otherwise stop. If the log no longer tells, it asks again.
    pub fn awaits_or_asks(
        &mut self,
        table: &TableName,
        state: &ReplayState,
    ) -> Result<bool, Error> {
        if self.may_be_due(table, state) {
            self.want(table, state, "the log no longer tells of its copy")?;
        }
        Ok(self.awaits(table, state))
    }

    /// A copy was to come, and retention has deleted the records that say whether it still is.
    fn may_be_due(&self, table: &TableName, state: &ReplayState) -> bool {
        state.state().is_none()
            && (self.expected.contains(table)
                || self.is_snapshot_of(table) && self.had_snapshot != self.snapshot_digest)
            && !self.is_copying(table)
    }

    fn is_copying(&self, table: &TableName) -> bool {
        self.copy.as_ref().is_some_and(|it| it.table == *table)
    }

    /// Whether the target may lack rows of the table, or hold stale ones.
    pub fn is_filling(&self, table: &TableName, state: &ReplayState) -> bool {
        let Some(LogState { copies, .. }) = state.state() else {
            return true;
        };
        let current = copies
            .current
            .as_ref()
            .filter(|it| it.is_for(self.sink.as_deref()));
        // An unmarked copy is that of a `--snapshot`, which an earlier run may have had.
        current
            .is_some_and(|it| it.table == *table || !it.is_marked && !copies.done.contains(table))
            || self.awaits(table, state)
    }

    /// How far a cascade can be followed through the child of `reference`.
    pub fn holding(&self, reference: &Reference, state: &ReplayState) -> Holding {
        let child = &reference.child;
        let is_under_way = self.is_copying(child);
        let is_due = || self.awaits(child, state) || self.may_be_due(child, state);
        match self.delivers(child) {
            false => Holding::Unsearchable,
            true if is_under_way || reference.is_filtered || is_due() => Holding::Part,
            true => Holding::Whole,
        }
    }

    /// Asks for the tables that a cascade has changed in ways that the sink cannot work out.
    pub fn want_stale<'a>(
        &mut self,
        stale: impl IntoIterator<Item = &'a TableName>,
        cascades: &Cascades,
        state: &ReplayState,
    ) -> Result<(), Error> {
        let is_captured = |table: &&TableName| {
            cascades
                .references
                .iter()
                .any(|it| it.is_captured && it.child == **table)
        };
        let why = format!("a cascade from {} cannot be followed there", cascades.root);
        stale
            .into_iter()
            .filter(is_captured)
            .try_for_each(|table| self.want(table, state, &why))
    }

    fn is_snapshot_of(&self, table: &TableName) -> bool {
        self.options
            .snapshot
            .as_ref()
            .is_some_and(|it| it.captures(table))
    }

    /// Whether the sink itself has asked for the table.
    pub fn is_wanted(&self, table: &TableName) -> bool {
        self.wishes().any(|it| it.tables.contains(table))
            || self.patterns.iter().any(|it| it.captures(table))
    }

    fn wishes(&self) -> impl Iterator<Item = &Wanted> {
        self.stored.iter().chain([&self.fresh])
    }

    fn compile_patterns(&mut self) {
        let texts = self.wishes().flat_map(|it| &it.patterns);
        let snapshot = self
            .wishes()
            .find_map(|it| it.snapshot_tables(self.options.snapshot.as_ref()));
        self.patterns = texts
            .flat_map(|it| Filter::only("exclude", it))
            .chain(snapshot)
            .collect();
    }

    pub(crate) fn stored_count(&self) -> usize {
        self.stored.len()
    }

    /// Whether something is wanted that no checkpoint has.
    pub(crate) fn has_news(&self) -> bool {
        self.fresh != Wanted::default()
    }

    /// To be called after each of the reader's steps before the checkpoint's place.
    pub(crate) fn confirm(&mut self, state: &ReplayState, stored_txn: u64) {
        if let Some(state) = state.state().filter(|it| it.next_txn() >= stored_txn) {
            let sink = self.sink.as_deref();
            self.unconfirmed
                .retain(|table| !state.copies.unfinished(sink).any(|it| it == table));
        }
    }

    /// The reader has passed what the target holds. A restored or a new log may not know of its unfinished copies.
    pub(crate) fn resume(&mut self, state: &ReplayState, is_current: bool) -> Result<(), Error> {
        // This log may have copied tables, before the checkpoint, that the other had not come to.
        let has_copied = |it: &LogState| it.copies.current.is_some() || !it.copies.done.is_empty();
        if std::mem::take(&mut self.is_from_peer)
            && !self.inherits
            && state.state().is_none_or(has_copied)
        {
            self.want_snapshot();
        }
        for table in std::mem::take(&mut self.unconfirmed) {
            if !is_current || state.state().is_some() {
                self.want(&table, state, FORGOTTEN)?;
            } else {
                self.doubts_expected = true;
            }
        }
        Ok(())
    }

    /// Does what [`Self::resume`] could not, once the log tells of its copies again.
    #[inline]
    pub(crate) fn confirm_late(&mut self, replay: &ReplayState) -> Result<(), Error> {
        if let (true, Some(state)) = (self.doubts_expected, replay.state()) {
            self.doubts_expected = false;
            let mut forgotten = self.expected.clone();
            for table in state.copies.unfinished(self.sink.as_deref()) {
                forgotten.remove(table);
            }
            forgotten
                .iter()
                .try_for_each(|it| self.want(it, replay, FORGOTTEN))?;
        }
        Ok(())
    }

    /// Drops the wishes that the log has accepted.
    #[inline]
    pub(crate) fn follow(&mut self, state: &ReplayState) {
        self.row_repair
            .take_if(|(txn, _)| state.state().is_some_and(|it| it.last_txn >= *txn));
        if let (false, Some(sink)) = (self.stored.is_empty(), &self.sink)
            && let Some(last) = self
                .stored
                .iter()
                .position(|it| Some(it.id) == state.answered(sink))
        {
            self.expected
                .extend(self.stored.drain(..=last).flat_map(|it| it.tables));
            self.compile_patterns();
        }
    }

    /// Before the sink gets a statement.
    pub(crate) fn prepare(&mut self, txn: u64, statement: &Statement) -> Result<(), Error> {
        if statement
            .schema
            .tables
            .iter()
            .any(|it| !it.extra_rows.is_empty())
        {
            self.row_repair = statement.tables.first().map(|table| (txn, table.clone()));
        }
        for change in statement
            .schema
            .tables
            .iter()
            .filter(|it| it.needs_copy && !it.is_copied_again)
        {
            change.new_name.iter().try_for_each(|it| {
                self.want_after_ddl(it, "DDL has changed what its rule makes of the rows")
            })?;
        }
        for step in statement
            .schema
            .moves()
            .iter()
            .filter(|it| !it.last.is_copied_again)
        {
            // Capture takes a wish in later, by the names that tables have then.
            if self.is_wanted(step.from) || !self.delivers(step.from) {
                self.want_after_ddl(step.to, &format!("it was {}", step.from))?;
            }
        }
        if let Some(table) = statement
            .tables
            .first()
            .filter(|_| statement.kind.begins_copy())
        {
            self.fresh.tables.remove(table);
        }
        Ok(())
    }

    /// For a statement that the target has had. Its checkpoint lists the unfinished tables as they were before it.
    pub(crate) fn skip(&mut self, statement: &Statement) -> Result<(), Error> {
        let owed = statement
            .schema
            .tables
            .iter()
            .filter(|it| it.is_copied_again);
        self.expected
            .extend(owed.flat_map(|it| it.new_name.clone()));
        for step in statement.schema.moves() {
            if self.expected.contains(step.from) {
                self.expected.insert(step.to.clone());
            }
            if !step.last.is_copied_again && self.is_wanted(step.from) && !self.is_wanted(step.to) {
                self.want_after_ddl(step.to, &format!("it was {}", step.from))?;
            }
        }
        Ok(())
    }

    /// Asks for a table that had a changed rule under an earlier name, and is gone by now. Neither the rule's pattern
    /// nor the catalog finds it, though the sink has yet to get its last changes.
    #[inline]
    pub(crate) fn want_dropped(&mut self, content: &Content<'_>) -> Result<(), Error> {
        match content {
            _ if self.patterns.is_empty() => Ok(()),
            Content::Rows(rows) => {
                let layout = &rows.table.layout;
                self.want_by_lineage(&layout.name, layout.details.lineage())
            }
            Content::Statement(statement) => {
                let changes = statement.schema.tables.iter();
                changes
                    .filter_map(|it| it.old_name.as_ref().zip(it.lineages[0].as_ref()))
                    .try_for_each(|(table, lineage)| self.want_by_lineage(table, lineage))
            }
        }
    }

    fn want_by_lineage(&mut self, table: &TableName, lineage: &Lineage) -> Result<(), Error> {
        let is_matched = |old| self.patterns.iter().any(|it| it.captures(old));
        if lineage.tables.iter().any(is_matched)
            && !self.is_wanted(table)
            && self.options.rules.lacks_renamed(table)
        {
            self.want_after_ddl(table, "its rule has changed")?;
        }
        Ok(())
    }

    /// Before the sink gets rows that a rule has taken the cascades from.
    pub(crate) fn want_children(&mut self, entry: &Entry<'_>) -> Result<(), Error> {
        let Content::Rows(rows) = &entry.changes.content else {
            return Ok(());
        };
        rows.table.layout.cascades.iter().try_for_each(|cascades| {
            self.want_stale(
                cascades.references.iter().map(|it| &it.child),
                cascades,
                entry.state,
            )
        })
    }

    /// After the sink has had a statement. The sink itself opens a copy, since only it knows the mark.
    pub(crate) fn pass(&mut self, statement: &Statement) {
        let moves = statement.schema.moves();
        let moved: Vec<_> = moves
            .iter()
            .filter(|it| self.expected.remove(it.from))
            .map(|it| it.to)
            .collect();
        let owed = statement
            .schema
            .tables
            .iter()
            .filter(|it| it.is_copied_again)
            .flat_map(|it| &it.new_name);
        let begun = statement
            .tables
            .iter()
            .filter(|_| statement.kind.begins_copy());
        self.expected
            .extend(moved.into_iter().chain(owed).chain(begun).cloned());
        if statement.kind.ends_copy() || statement.kind == StatementKind::DropTable {
            for table in &statement.tables {
                self.expected.remove(table);
            }
        }

        let Some(copy) = self.copy.as_mut().filter(|_| !statement.kind.begins_copy()) else {
            return;
        };
        let is_void = |it: &TableChange| {
            it.old_name.as_ref() == Some(&copy.table)
                && (it.new_name.is_none() || it.is_copied_again)
        };
        if statement.kind.ends_copy() || statement.schema.tables.iter().any(is_void) {
            self.copy = None;
        } else if let Some(step) = moves.iter().find(|it| *it.from == copy.table) {
            copy.table = step.to.clone();
        }
    }

    /// Forgets a copy that capture has given up, which gets no closing marker.
    #[inline]
    pub(crate) fn check_copy(&mut self, state: &ReplayState) {
        if self.copy.is_some()
            && state.state().is_some_and(|it| {
                it.copies
                    .current
                    .as_ref()
                    .is_none_or(|it| !it.is_for(self.sink.as_deref()))
            })
        {
            self.copy = None;
        }
    }

    /// Adds what the next session has to know.
    pub(crate) fn store_in(&mut self, checkpoint: &mut Checkpoint) {
        if self.has_news() {
            self.last_id = self.last_id.wrapping_add(1);
            self.stored.push(Wanted {
                id: self.last_id,
                ..std::mem::take(&mut self.fresh)
            });
        }
        (checkpoint.wanted, checkpoint.copy) = (self.stored.clone(), self.copy.clone());
        let texts = self.filter.texts();
        (checkpoint.included, checkpoint.excluded) = (texts.include, texts.exclude);
        checkpoint.rules = self.options.rules.stored();
    }

    /// The first of the tables that the log is to fill, and whether there are more.
    pub(crate) fn unfinished(&self, copies: Option<&Copies>) -> (Vec<TableName>, bool) {
        let known = copies.into_iter().flat_map(|it| {
            let is_inherited =
                self.inherits(copies) && it.current.as_ref().is_some_and(|it| it.is_first);
            it.unfinished(self.sink.as_deref())
                .skip(is_inherited.into())
        });
        let expected = self.expected.iter().take_while(|_| copies.is_none());
        let mut tables = known
            .chain(expected)
            .chain(self.row_repair.iter().map(|(_, table)| table))
            .filter(|it| self.delivers(it));
        (
            tables.by_ref().take(MOST_LISTED).cloned().collect(),
            tables.next().is_some(),
        )
    }
}
