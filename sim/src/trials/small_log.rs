//! A log that a trial writes record by record, without capture.

use binspool_log::storage::{
    Address, Begin, Commit, Effects, LogId, LogSizes, LogWriter, Outcome, ProgressRecord,
    RecordKind, RowsRecord, Update, columns,
};
use binspool_mysql::position::{EventBoundary, Position, SourceCursor};
use binspool_types::change::{SchemaChange, Statement, StatementKind};
use binspool_types::charset::Charset;
use binspool_types::row::{
    ColumnLayout, Encoding, Presence, RowOp, RowsHead, TableLayout, TableName,
};

use super::process::recover_as;
use crate::disk::Directory;
use crate::rng::Rng;

pub const FILE: &str = "binlog.000001";
/// The bitmap of NULLs, and one `int`.
pub const ROW: [u8; 5] = [0, 1, 0, 0, 0];

pub struct SmallLog {
    pub directory: Directory,
    pub writer: LogWriter,
    /// Where the open transaction has its record of columns.
    columns: Address,
    /// Each change has the next position, which tells it from all others.
    pub position: u64,
}

impl SmallLog {
    pub fn new(rng: &mut Rng) -> Self {
        Self::starting_at(100, [1; 16], rng)
    }

    pub fn starting_at(position: u64, log_id: LogId, rng: &mut Rng) -> Self {
        let mut directory = Directory::default();
        let recovered = recover_as(&mut directory, log_id);
        let sizes = LogSizes {
            frame: rng.pick(&[64, 1024]),
            segment: rng.pick(&[400, 1 << 20]),
            batch: 1024,
        };
        let mut log = Self {
            directory,
            writer: LogWriter::new(sizes, recovered),
            columns: Address::default(),
            position,
        };
        log.move_to(FILE.into());
        log
    }

    pub fn move_to(&mut self, file: String) {
        let position = Position {
            file,
            offset: self.position,
        };
        self.writer
            .update(Update::moving_to(SourceCursor::at("1".into(), &position)));
    }

    pub fn flush(&mut self) {
        self.writer.take_job(true).run(&mut self.directory);
    }

    /// Deletes the segments that no cursor holds, and says whether there were any.
    pub fn delete_history(&mut self) -> bool {
        self.writer.retention.bytes = Some(0);
        self.writer.review(false);
        let mut job = self.writer.take_job(false);
        job.run(&mut self.directory);
        if let Outcome::Reviewed(decision) = job.take_outcome() {
            self.writer.apply_retention(decision);
        }
        self.flush();
        self.writer.mark().first_segment > 1
    }

    pub fn begin(&mut self) {
        let begin = Begin {
            server_id: 1,
            offset: self.position,
            file: FILE,
            thread: None,
        };
        self.writer
            .record(RecordKind::Begin, |_, out| begin.encode(None, out));
        let id = ColumnLayout {
            name: "id".into(),
            encoding: Encoding::Int { bytes: 4 },
            declared: "int".into(),
            nullable: false,
            unsigned: false,
            generated: false,
            charset: Charset::Binary,
            labels: Vec::new(),
            special: None,
            presence: Presence::Shown,
        };
        let layout = TableLayout {
            cascades: None,
            details: Default::default(),
            name: TableName::default(),
            key: vec![0],
            columns: vec![id].into(),
        };
        self.columns = self
            .writer
            .put_record(RecordKind::Columns, &columns::encode(&layout));
    }

    /// The head of one inserted row.
    pub fn head(&mut self, db: &'static str) -> RowsRecord<'static> {
        self.position += 1;
        let head = RowsHead {
            op: RowOp::Insert,
            first_columns: &[1],
            second_columns: &[],
            skips_cascades: false,
            needs_edits: false,
            table_id: 1,
            position: self.position,
            timestamp: 1,
            first_row: 0,
            count: 1,
        };
        RowsRecord {
            table: self.columns,
            name: Some([db, "t"]),
            head,
        }
    }

    pub fn put_rows(&mut self, kind: RecordKind, record: &RowsRecord<'_>, rows: &[u8]) {
        let mut head = Vec::new();
        record.encode(&mut head);
        self.writer.frame(kind, false, &head, rows);
    }

    pub fn insert(&mut self, db: &'static str) {
        let record = self.head(db);
        self.put_rows(RecordKind::Rows, &record, &ROW);
    }

    /// Writes a statement about the database for `AlterDatabase`, and about its table `t` for other kinds.
    pub fn state(&mut self, kind: StatementKind, db: &str) {
        self.state_with(kind, db, "", SchemaChange::default());
    }

    pub fn state_with(&mut self, kind: StatementKind, db: &str, sql: &str, schema: SchemaChange) {
        self.position += 1;
        let table = (kind != StatementKind::AlterDatabase).then(|| TableName::new(db, "t"));
        let statement = Statement {
            kind,
            tables: Vec::from_iter(table),
            db: db.into(),
            default_db: String::new(),
            sql: sql.into(),
            sql_mode: 0,
            session: None,
            schema,
            position: self.position,
            timestamp: 1,
        };
        self.writer.json(RecordKind::Statement, &statement);
    }

    pub fn vouch(&mut self) {
        let progress = ProgressRecord {
            place: EventBoundary::at(self.position),
            changes: 0,
            savepoint: None,
            table_maps: Vec::new(),
            schema: Vec::new(),
            filters: 0,
            copies: Vec::new(),
            moves_parts: false,
            signature: None,
            tally: None,
            skips_foreign_keys: false,
        };
        self.writer.json(RecordKind::Progress, &progress);
    }

    pub fn commit(&mut self, effects: Effects) {
        self.position += 1;
        self.writer.commit(Commit {
            txn: self.writer.state.next_txn(),
            total_changes: self.position,
            timestamp: 1,
            xid: None,
            gtid: None,
            repeated: false,
            place: EventBoundary::at(self.position),
            signature: None,
            effects,
        });
    }
}
