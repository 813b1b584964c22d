//! A snapshot's records. A chunk has the log's tail while its rows arrive, then waits in the log
//! like a prepared transaction until the binlog has caught up with it.

use binspool_log::storage::{Address, Begin, Commit, CopyChange, Effects, Kind, Tail, columns};
use binspool_mysql::binlog::{Origin, RowsStart};
use binspool_mysql::fault::Fault;
use binspool_mysql::position::Place;
use binspool_mysql::schema::CopyPlan;
use binspool_types::change::{SchemaChange, Statement, StatementKind};
use binspool_types::error::Malformed;
use binspool_types::row::{RowOp, TableName};

use super::Spooler;
use super::guard::Objection;

/// Who may append to the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Turn {
    #[default]
    Binlog,
    /// The binlog stops at the end of its open transaction.
    Wanted,
    Chunk {
        start: Tail,
        begin: Address,
    },
}

impl Spooler {
    /// Asks the binlog to make way, and says whether it has.
    pub fn take_turn(&mut self) -> bool {
        if self.turn == Turn::Binlog {
            self.turn = Turn::Wanted;
        }
        self.has_turn()
    }

    pub fn has_turn(&self) -> bool {
        self.turn != Turn::Binlog && self.group.is_none() && self.log.has_room()
    }

    /// Takes back a chunk whose rows have not all come.
    pub fn end_turn(&mut self) {
        if let Turn::Chunk { start, .. } = std::mem::take(&mut self.turn) {
            self.rows.pass_over();
            self.log.rewind(start);
        }
    }

    /// Appends rows in the binlog's encoding, with the columns in `present`.
    pub fn push_chunk(
        &mut self,
        plan: &CopyPlan,
        present: &[u8],
        server_id: u32,
        rows: &[u8],
    ) -> Result<(), Fault> {
        let layout = &plan.layout;
        if self.turn == Turn::Wanted {
            let start = self.log.tail();
            let begin = self.begin_copy(server_id);
            self.turn = Turn::Chunk { start, begin };
            let table = self.log.put_record(Kind::Columns, &columns::encode(layout));
            let head = RowsStart {
                op: RowOp::Read,
                table_id: 0,
                ends_statement: true,
                skips_cascades: false,
                column_count: layout.columns.len(),
                first_columns: present,
                second_columns: &[],
            };
            let mut origin = Origin {
                offset: self.place().offset,
                ..Origin::default()
            };
            origin.header.timestamp = self.now();
            let (name, outline) = (&layout.name, layout.outline());
            self.rows
                .start([&name.db, &name.table], &outline, table, &head, &origin);
            self.guard.start(&outline, &plan.doubts, &head);
        }
        if let Some(Objection::DoubtfulLabel(why)) = self.guard.push(rows)? {
            return Err(Fault::UnknownTable(Box::new(layout.name.clone()), why));
        }
        Ok(self.rows.push(rows, &mut self.log)?)
    }

    /// All of the chunk's rows have come, if there were any. The binlog goes on.
    pub fn close_chunk(&mut self) -> Result<(), Malformed> {
        if let Turn::Chunk { begin, .. } = self.turn {
            self.rows.finish(&mut self.log)?;
            self.log.waiting_chunk = Some(begin);
            self.commit_copy(0, Effects::default());
        }
        self.turn = Turn::Binlog;
        Ok(())
    }

    /// Makes the waiting chunk's `rows` visible, but for those that are `left_out`.
    pub fn commit_chunk(&mut self, rows: u64, left_out: Vec<u32>, change: CopyChange) {
        let mut effects = Effects {
            copies: vec![change],
            ..Effects::default()
        };
        let visible = rows.saturating_sub(left_out.len() as u64);
        let chunk = self.log.waiting_chunk.filter(|_| visible > 0);
        if chunk.is_some() {
            (effects.changes_at, effects.left_out) = (chunk, left_out);
        }
        self.commit_copy(chunk.map_or(0, |_| visible), effects);
        self.log.waiting_chunk = None;
    }

    pub fn change_copies(&mut self, copies: Vec<CopyChange>) {
        self.commit_copy(
            0,
            Effects {
                copies,
                ..Effects::default()
            },
        );
    }

    /// Commits a `copy_begin` or a `copy_end` with the change that it stands for.
    pub fn mark_copy(
        &mut self,
        kind: StatementKind,
        table: TableName,
        server_id: u32,
        change: CopyChange,
    ) {
        self.begin_copy(server_id);
        let marker = Statement {
            kind,
            db: table.db.clone(),
            tables: vec![table],
            default_db: String::new(),
            sql: String::new(),
            sql_mode: 0,
            session: None,
            schema: SchemaChange::default(),
            position: self.place().offset,
            timestamp: self.now(),
        };
        self.log.json(Kind::Statement, &marker);
        self.commit_copy(
            1,
            Effects {
                copies: vec![change],
                ..Effects::default()
            },
        );
    }

    fn begin_copy(&mut self, server_id: u32) -> Address {
        let offset = self.place().offset;
        self.log.record(Kind::Begin, |state, out| {
            let file = state.source.as_ref().map_or("", |source| &source.file);
            Begin {
                server_id,
                offset,
                file,
            }
            .encode(None, out);
        })
    }

    fn commit_copy(&mut self, visible: u64, effects: Effects) {
        assert!(
            self.group.is_none(),
            "a snapshot commits only between transactions"
        );
        let state = &self.log.state;
        self.log.commit(Commit {
            txn: if visible > 0 { state.next_txn() } else { 0 },
            total_changes: state.total_changes.saturating_add(visible),
            timestamp: self.now(),
            xid: None,
            gtid: None,
            repeated: true,
            place: self.place(),
            signature: None,
            effects: Effects {
                is_copy: true,
                ..effects
            },
        });
    }

    fn place(&self) -> Place {
        self.source().map_or(Place::at(0), |source| source.place)
    }

    fn now(&self) -> u32 {
        u32::try_from(self.log.clock).unwrap_or(u32::MAX)
    }
}
