//! The queries of one snapshot task, and what their results mean.

use std::time::Duration;

use binspool_mysql::literal::key as literal;
use binspool_mysql::position::Position;
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{Reply, ResultRow};
use binspool_types::charset::Charset;
use binspool_types::definition::Dialect;
use binspool_types::error::{Error, Malformed};
use binspool_types::gtid::GtidSet;
use binspool_types::row::TableName;
use binspool_types::server::ServerError;
use binspool_types::xa::XaId;

use super::chunk_read::{ChunkRead, ReadFailure};
use super::config::SnapshotSettings;
use super::connection::{SnapshotConnection, text};
use super::context::SnapshotContext;
use super::queue::wants_copy_of;
use super::watch::ChangedKeys;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MOST_POLLS: u32 = 14;
/// A lock, a deadlock, a shutdown, a kill, DDL in mid-statement, or a limit on a statement's time.
const TRANSIENT_ERRORS: [u16; 9] = [1205, 1213, 1053, 1317, 1927, 1412, 1615, 3024, 1969];

pub struct SnapshotTask {
    pub goal: TaskGoal,
    pub step: TaskStep,
    pub is_sent: bool,
    /// The queue's `ddl_count` when the task began.
    pub ddl_count: u64,
    /// What the log held when the task began. A SELECT must see all of that before rows are read.
    floor: VisibilityFloor,
    /// Whether the current result shows that `floor` is visible.
    is_visible: bool,
    place: Position,
    polls: u32,
}

#[derive(Default)]
struct VisibilityFloor {
    gtids: GtidSet,
    position: Option<Position>,
    xa_commits: Vec<XaId>,
}

pub enum TaskGoal {
    /// Which tables there are.
    List,
    Find {
        table: TableName,
        info: Option<TableInfo>,
    },
    Read(Box<ChunkRead>),
}

pub struct TableInfo {
    pub name: TableName,
    pub estimate: Option<u64>,
    pub needs_locks: bool,
    pub has_unpadded_chars: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskStep {
    /// The binlog gets a transaction before a SELECT can see it.
    Visibility,
    XaVisibility,
    Goal,
    End,
    CatchUp(Position),
}

impl SnapshotTask {
    pub fn begin(goal: TaskGoal, context: &mut SnapshotContext<'_>) -> Self {
        let mut task = Self {
            goal,
            step: TaskStep::Goal,
            is_sent: false,
            ddl_count: context.queue.ddl_count,
            floor: VisibilityFloor::default(),
            is_visible: false,
            place: Position {
                file: String::new(),
                offset: 0,
            },
            polls: 0,
        };
        if let (TaskGoal::Read(_), Some(source)) = (&task.goal, &context.spool.log.state.source) {
            // The log may hold transactions from another server that lie further on in this one's binlog.
            let overlap = source.overlap_until.clone();
            let overlap =
                overlap.filter(|end| !end.is_reached_at(&source.file, source.place.offset));
            task.floor = VisibilityFloor {
                gtids: source.gtids.clone(),
                position: Some(overlap.unwrap_or(source.position())),
                xa_commits: context.watch.recent_xa.iter().cloned().collect(),
            };
            task.step = TaskStep::Visibility;
            context.watch.window = Some(ChangedKeys::default());
        }
        task
    }

    pub fn has_query(&self) -> bool {
        !self.is_sent && !matches!(self.step, TaskStep::CatchUp(_))
    }

    pub fn is_receiving(&self) -> bool {
        matches!(&self.goal, TaskGoal::Read(reading) if reading.is_receiving())
    }

    pub fn is_caught_up(&self, context: &SnapshotContext<'_>) -> bool {
        matches!((&self.step, context.spool.source()), (TaskStep::CatchUp(end), Some(source))
            if end.is_reached_at(&source.file, source.place.offset))
    }

    pub fn ask(&mut self, connection: &mut SnapshotConnection, context: &SnapshotContext<'_>) {
        let dialect = context.spool.dialect;
        if connection.needs_locks && self.step == TaskStep::Visibility {
            self.step = TaskStep::Goal;
        }
        (self.is_sent, self.is_visible) = (true, self.step == TaskStep::XaVisibility);
        self.place.file.clear();
        match (&self.step, &self.goal) {
            (TaskStep::Visibility, _) if dialect.is_mariadb() => {
                connection.query("SHOW STATUS LIKE 'binlog_snapshot_%'")
            }
            (TaskStep::Visibility, _) => {
                connection.query("SELECT @@global.gtid_mode, @@global.gtid_executed")
            }
            (TaskStep::XaVisibility, _) => connection.query("XA RECOVER"),
            (TaskStep::Goal, TaskGoal::List) => connection.query(&context.queue.list.query()),
            (TaskStep::Goal, TaskGoal::Find { table, .. }) => {
                connection.query(&find_query(table, dialect))
            }
            (TaskStep::Goal, TaskGoal::Read(reading)) => {
                let sql = reading
                    .range
                    .sql(&reading.plan, dialect, connection.needs_locks);
                connection.client.select(&sql, &mut connection.outbox);
            }
            _ => connection.query(dialect.binlog_status_query()),
        }
    }

    /// Returns how long to wait before the next query. If it leaves a result unread, `is_sent` is false.
    pub fn handle(
        &mut self,
        reply: Reply,
        connection: &SnapshotConnection,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<Option<Duration>, StreamError> {
        match (reply, &self.step, &mut self.goal) {
            (Reply::Columns(columns), TaskStep::Goal, TaskGoal::Read(reading)) => {
                if !reading.start(&columns) {
                    (self.step, self.is_sent) = (TaskStep::End, false);
                }
            }
            (Reply::Done(Err(error)), TaskStep::Goal, TaskGoal::Read(reading)) => {
                fail(reading, &error, settings.user);
                (self.step, self.is_sent) = (TaskStep::End, false);
            }
            (Reply::Done(Err(error)), TaskStep::XaVisibility, _) if error.code == 1401 => {
                return Err(Error::usage(
                    "before MySQL 8.0.30, a snapshot needs XA RECOVER to see that an XA transaction has committed",
                    "Grant the user XA_RECOVER_ADMIN",
                )
                .into());
            }
            (Reply::Done(Err(error)), ..) => return Err(StreamError::Refused(error)),
            (Reply::Done(Ok(())), ..) => return self.answered(context),
            (Reply::Row(row), ..) => self
                .read_row(&row, connection, context)
                .ok_or(Malformed("an answer is not what the question calls for"))?,
            _ => return Err(Malformed("a reply comes that nothing asked for").into()),
        }
        Ok(None)
    }

    fn read_row(
        &mut self,
        row: &ResultRow,
        connection: &SnapshotConnection,
        context: &mut SnapshotContext<'_>,
    ) -> Option<()> {
        let (dialect, cell) = (context.spool.dialect, |index| text(row, index));
        let name = || {
            Some(TableName {
                db: cell(0)?.to_owned(),
                table: cell(1)?.to_owned(),
            })
        };
        match (&self.step, &mut self.goal) {
            (TaskStep::Visibility, _) if dialect.is_mariadb() => {
                match cell(0)?
                    .to_ascii_lowercase()
                    .strip_prefix("binlog_snapshot_")?
                {
                    "file" => cell(1)?.clone_into(&mut self.place.file),
                    "position" => self.place.offset = cell(1)?.parse().ok()?,
                    _ => {}
                }
            }
            (TaskStep::Visibility, _) => {
                let executed: GtidSet = cell(0)
                    .filter(|&mode| mode == "ON")
                    .and(cell(1))?
                    .parse()
                    .ok()?;
                self.is_visible = executed.covers(&self.floor.gtids);
            }
            (TaskStep::XaVisibility, _) => {
                let (gtrid, bqual) = row
                    .get(3)?
                    .as_deref()?
                    .split_at_checked(cell(1)?.parse().ok()?)?;
                let mut commits = self.floor.xa_commits.iter();
                self.is_visible &= !commits.any(|id| id.gtrid == gtrid && id.bqual == bqual);
            }
            (TaskStep::Goal, TaskGoal::List) => {
                context.queue.list.pass(&name()?);
                let table = dialect.stored_table(&name()?);
                if wants_copy_of(context.spool, &table) {
                    context.queue.waiting.insert(table);
                }
            }
            (TaskStep::Goal, TaskGoal::Find { table, info }) => {
                if let Some(name) = name().filter(|name| dialect.is_same_table(table, name)) {
                    let estimate = cell(2).and_then(|rows| rows.parse().ok());
                    *info = Some(TableInfo {
                        name,
                        estimate,
                        needs_locks: connection.needs_locks,
                        has_unpadded_chars: cell(3) == Some("1"),
                    });
                }
            }
            (TaskStep::End, _) => {
                self.place = Position {
                    file: cell(0)?.to_owned(),
                    offset: cell(1)?.parse().ok()?,
                };
            }
            _ => return None,
        }
        Some(())
    }

    fn answered(
        &mut self,
        context: &mut SnapshotContext<'_>,
    ) -> Result<Option<Duration>, StreamError> {
        let dialect = context.spool.dialect;
        if self.step == TaskStep::Visibility && dialect.is_mariadb() {
            let Position { file, offset } = &self.place;
            self.is_visible = self
                .floor
                .position
                .as_ref()
                .is_some_and(|it| it.is_reached_at(file, *offset));
        }
        // These servers count an XA commit as done once it is in the binlog, before the engine has it.
        let doubts_xa = !self.floor.xa_commits.is_empty() && !dialect.is_mysql_from(80030);
        self.is_sent = false;
        self.step = match self.step {
            TaskStep::Visibility | TaskStep::XaVisibility if !self.is_visible => {
                self.polls += 1;
                if self.polls > MOST_POLLS {
                    return Err(StreamError::Connection(
                        "the server does not show transactions that its binlog has".into(),
                    ));
                }
                return Ok((self.polls > 1).then(|| FIRST_PAUSE * (1 << (self.polls - 1))));
            }
            TaskStep::Visibility if doubts_xa => TaskStep::XaVisibility,
            TaskStep::Visibility | TaskStep::XaVisibility => {
                context.watch.forget_xa_commits(&self.floor.xa_commits);
                TaskStep::Goal
            }
            TaskStep::Goal => TaskStep::End,
            _ if self.place.file.is_empty() => {
                return Err(StreamError::Connection(
                    "the server names no binlog file".into(),
                ));
            }
            _ => TaskStep::CatchUp(self.place.clone()),
        };
        Ok(None)
    }
}

fn find_query(table: &TableName, dialect: Dialect) -> String {
    let mut named = String::new();
    for (column, name) in [("TABLE_SCHEMA", &table.db), ("TABLE_NAME", &table.table)] {
        named.extend([" AND ", column, " = "]);
        literal::string(Charset::Utf8mb3, name.as_bytes(), &mut named);
    }
    let has_unpadded_chars = match dialect.is_mariadb() {
        true => format!(
            "EXISTS (SELECT 1 FROM information_schema.COLUMNS \
             WHERE DATA_TYPE = 'char' AND COLLATION_NAME LIKE '%nopad%'{named})"
        ),
        false => "0".into(),
    };
    format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_ROWS, {has_unpadded_chars} \
         FROM information_schema.TABLES WHERE TABLE_TYPE NOT LIKE '%VIEW'{named}"
    )
}

fn fail(reading: &mut ChunkRead, error: &ServerError, user: &str) {
    let why = format!("the server answered with {error}");
    if TRANSIENT_ERRORS.contains(&error.code) {
        reading.failure = Some(ReadFailure::Transient(format!(
            "for {}, {why}",
            reading.plan.layout.name
        )));
    } else if error.is_denial() {
        reading.fail(&why, &format!("Grant {user:?} SELECT on it"));
    } else {
        reading.fail(&why, "Mend what it names");
    }
}
