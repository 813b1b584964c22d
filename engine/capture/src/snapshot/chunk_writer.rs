//! Writes one part of a chunk. The part has the log's tail until it is closed, then waits in the log
//! like a prepared transaction until the binlog has caught up with it.

use binspool_log::storage::{Address, Effects, LogWriter, RecordKind, Tail, columns};
use binspool_mysql::binlog::{Origin, RowsStart};
use binspool_mysql::position::Position;
use binspool_mysql::schema::CopyPlan;
use binspool_mysql::stream_error::StreamError;
use binspool_types::error::Malformed;
use binspool_types::row::RowOp;

use super::group;
use crate::spool::{RowGuard, RowProblem, RowSpool, Spool};

#[derive(Default)]
pub(super) struct ChunkWriter {
    owner: TailOwner,
    /// The binlog goes no further than this.
    pub stop_at: Option<Position>,
    rows: RowSpool,
    guard: RowGuard,
}

/// Who may append to the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum TailOwner {
    #[default]
    Binlog,
    /// The binlog pauses at the end of its open transaction.
    Requested,
    Chunk {
        start: Tail,
        begin: Address,
    },
}

impl ChunkWriter {
    #[inline]
    pub fn wants_tail(&self) -> bool {
        self.owner != TailOwner::Binlog
    }

    pub fn request_tail(&mut self) {
        if self.owner == TailOwner::Binlog {
            self.owner = TailOwner::Requested;
        }
    }

    /// Takes back a chunk whose rows have not all come.
    pub fn release_tail(&mut self, log: &mut LogWriter) {
        if let TailOwner::Chunk { start, .. } = std::mem::take(&mut self.owner) {
            self.rows.skip();
            log.rewind(start);
        }
    }

    /// Appends rows in the binlog's encoding, with the columns in `present`.
    pub fn push(
        &mut self,
        spool: &mut Spool,
        plan: &CopyPlan,
        present: &[u8],
        server_id: u32,
        rows: &[u8],
    ) -> Result<(), StreamError> {
        let layout = &plan.layout;
        if self.owner == TailOwner::Requested {
            let start = spool.log.tail();
            let begin = group::begin_copy(spool, server_id);
            self.owner = TailOwner::Chunk { start, begin };
            let table = spool
                .log
                .put_record(RecordKind::Columns, &columns::encode(layout));
            let head = RowsStart {
                op: RowOp::Read,
                table_id: 0,
                ends_statement: true,
                skips_cascades: false,
                skips_foreign_keys: false,
                column_count: layout.columns.len(),
                first_columns: present,
                second_columns: &[],
            };
            let mut origin = Origin {
                offset: group::place(spool).offset,
                ..Origin::default()
            };
            origin.header.timestamp = group::now(spool);
            let (name, outline) = (&layout.name, layout.outline());
            self.rows
                .start([&name.db, &name.table], &outline, table, &head, &origin);
            self.guard.start(&outline, &plan.doubts, &head);
        }
        for rows in rows.chunks(spool.log.frame_size()) {
            if let Some(RowProblem::DoubtfulLabel(why)) = self.guard.push(rows)? {
                return Err(StreamError::UnknownTable(
                    Box::new(layout.name.clone()),
                    why,
                ));
            }
            self.rows.push(rows, &mut spool.log)?;
        }
        Ok(())
    }

    /// Returns where the part begins, if it has rows. The binlog goes on.
    pub fn close(&mut self, spool: &mut Spool) -> Result<Option<Address>, Malformed> {
        let mut closed = None;
        if let TailOwner::Chunk { begin, .. } = self.owner {
            self.rows.finish(&mut spool.log)?;
            spool.log.waiting_chunk.get_or_insert(begin);
            group::commit_copy(spool, 0, Effects::default());
            closed = Some(begin);
        }
        self.owner = TailOwner::Binlog;
        Ok(closed)
    }
}
