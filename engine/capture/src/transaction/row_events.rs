//! Rows events: finds each one's table, and passes its rows to the log and to the snapshot's watch.

use binspool_log::storage::CopyChange;
use binspool_mysql::binlog::{Origin, RowsSigner, RowsStart};
use binspool_mysql::schema::Fallback;
use binspool_mysql::stream_error::StreamError;
use binspool_types::error::{Error, Malformed};
use binspool_types::row::TableName;

use super::context::TransactionContext;
use super::recorder::Recorder;
use super::tables::{MappedTable, Resolver};
use crate::notice::Notice;
use crate::snapshot::SnapshotEffects;
use crate::spool::{OnStatement, RowGuard, RowProblem, RowSpool, Spool};

#[derive(Default)]
pub(super) struct RowEvents {
    rows: RowSpool,
    guard: RowGuard,
    pub recorder: Recorder,
}

impl RowEvents {
    /// Drops the rest of the current event.
    pub fn skip(&mut self) {
        self.rows.skip();
    }

    /// How many rows the current event has put in the log so far.
    pub fn count(&self) -> u64 {
        self.rows.count()
    }

    #[inline]
    pub fn start(
        &mut self,
        transaction: TransactionContext<'_>,
        origin: &Origin,
        start: &RowsStart<'_>,
    ) -> Result<(), StreamError> {
        let TransactionContext {
            group,
            spool,
            tables,
            snapshots,
        } = transaction;
        group.event.ends_statement = start.ends_statement;
        self.rows.skip();
        self.guard.skip();
        self.recorder.skip_rows();
        snapshots.skip_rows();
        // A statement that changed no row may end in an event that names no table.
        if group.repeated || start.column_count == 0 {
            return Ok(());
        }
        let resolver = Resolver {
            dialect: spool.dialect,
            policy: &spool.policy,
            notices: &mut spool.notices,
        };
        let MappedTable {
            map,
            shape,
            is_merge_table,
        } = tables.find(start.table_id, resolver, &mut spool.log, |log| {
            group.begin(log)
        })?;
        let has_values = shape.as_ref().is_some_and(|(shape, _)| {
            !shape.has_excluded_columns && shape.cascades.is_none_or(|it| !it.is_hidden)
        });
        group.signing.start_event(has_values, |has_values| {
            let columns = has_values.then_some(map.columns);
            RowsSigner::new(
                origin.header.timestamp,
                map.table,
                columns,
                start,
                spool.dialect.version,
            )
        });
        if is_merge_table {
            copy_merged_tables(&map.name(), origin.offset, spool, &mut group.snapshot)?;
        }
        let Some((shape, address)) = shape else {
            group.filtered_by = Some(spool.filter_digest());
            return Ok(());
        };
        if shape.outline.columns.len() != start.column_count {
            return Err(Malformed("a rows event and its table map differ in their columns").into());
        }
        if let Some(cascades) = shape.cascades.filter(|it| it.is_hidden) {
            group.filtered_by = Some(spool.filter_digest());
            if !cascades.may_be_set_off(start.op) || start.skips_cascades {
                return Ok(());
            }
        }
        snapshots.start_rows(
            spool,
            &map,
            &shape.outline,
            shape.record,
            start,
            &mut group.snapshot,
        )?;
        if let Some(cascades) = shape
            .cascades
            .filter(|it| !start.skips_cascades && it.may_be_set_off(start.op))
        {
            snapshots.start_parent_rows(
                spool,
                cascades,
                shape.record,
                start,
                &mut group.snapshot,
            )?;
        }
        group.skips_foreign_keys |= start.skips_foreign_keys;
        let is_shown = shape.cascades.is_none_or(|it| !it.is_hidden);
        let has_excluded_columns = shape.has_excluded_columns;
        self.guard.start(&shape.outline, shape.doubts, start);
        self.rows.keeps_edits =
            spool.policy.sinks_apply_edits && spool.policy.on_statement == OnStatement::Stop;
        if !self
            .rows
            .start([map.db, map.table], &shape.outline, address, start, origin)
        {
            let what = format!(
                "rows of {} were logged with no column at all, so not even their number is known",
                map.name()
            );
            spool.report_missing_rows(
                origin.offset,
                what,
                "Set binlog_row_image=FULL on the server",
            )?;
        } else if is_shown {
            let Spool { log, policy, .. } = spool;
            self.recorder.start_shown_rows(start.op, log, |text, log| {
                !has_excluded_columns && tables.may_keep(text, &log.state.catalog, &policy.filter)
            });
        }
        Ok(())
    }

    #[inline]
    pub fn push(
        &mut self,
        transaction: TransactionContext<'_>,
        origin: &Origin,
        bytes: &[u8],
    ) -> Result<(), StreamError> {
        let TransactionContext {
            group,
            spool,
            snapshots,
            ..
        } = transaction;
        let mut next = self.guard.push(bytes)?;
        while let Some(problem) = next {
            self.handle_problem(spool, origin, problem)?;
            next = self.guard.next_problem();
        }
        group.signing.push(bytes);
        snapshots.push_rows(bytes, &mut group.snapshot)?;
        Ok(self.rows.push(bytes, &mut spool.log)?)
    }

    #[inline]
    pub fn finish(&mut self, transaction: TransactionContext<'_>) -> Result<(), Malformed> {
        let TransactionContext {
            group,
            spool,
            tables,
            ..
        } = transaction;
        let count = self.rows.finish(&mut spool.log)?;
        self.recorder
            .end_rows(self.rows.table(), count, group.changes);
        group.changes += count;
        group.signing.end_event();
        if group.event.is_in_payload && std::mem::take(&mut group.event.ends_statement) {
            tables.end_statement();
            self.recorder.announce(None);
        }
        Ok(())
    }

    #[cold]
    fn handle_problem(
        &self,
        spool: &mut Spool,
        origin: &Origin,
        problem: RowProblem,
    ) -> Result<(), StreamError> {
        let table = self.rows.table().clone();
        match problem {
            RowProblem::DoubtfulLabel(why) if spool.policy.fallback == Fallback::Positional => {
                spool.notices.push_back(Notice::Unnamed(table, why));
                Ok(())
            }
            RowProblem::DoubtfulLabel(why) => Err(StreamError::UnknownTable(Box::new(table), why)),
            RowProblem::EditsAlone if self.rows.keeps_edits => Ok(()),
            RowProblem::EditsAlone => Ok(spool.report_missing_rows(
                origin.offset,
                format!("an update of {table} holds edits of a JSON document without the document, so that column's new value is unknown"),
                "Set binlog_row_image=FULL or binlog_row_value_options='' on the server, and resnapshot that table",
            )?),
        }
    }
}

/// The binlog has the rows of a MERGE table's parts under that table's name.
#[cold]
fn copy_merged_tables(
    merge: &TableName,
    offset: u64,
    spool: &mut Spool,
    effects: &mut SnapshotEffects,
) -> Result<(), Error> {
    for table in spool
        .log
        .state
        .catalog
        .merged_tables(&spool.dialect.stored_table(merge))
    {
        let owed = CopyChange::Owed(table.clone());
        if spool.policy.filter.captures(&table)
            && !effects.copies.contains(&owed)
            && spool.report_unlogged(
                offset,
                &table,
                &format!("it may be a part of the MERGE table {merge}"),
            )?
        {
            effects.copies.push(owed);
        }
    }
    Ok(())
}
