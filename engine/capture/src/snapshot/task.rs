//! The queries of one snapshot task, and what their results mean.

use std::time::Duration;

use binspool_mysql::chunk::find_query;
use binspool_mysql::position::Position;
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{Reply, ResultRow};
use binspool_types::error::{Error, Malformed};
use binspool_types::gtid::GtidSet;
use binspool_types::row::TableName;
use binspool_types::server::ServerError;
use binspool_types::xa::XaId;

use super::chunk_read::{ChunkRead, ReadFailure};
use super::config::SnapshotSettings;
use super::connection::{SnapshotConnection, UNASKED, text};
use super::context::SnapshotContext;
use super::pin::{Opening, Pin, PinMethod, Seen, read_view_place};
use super::queue::wants_copy_of;
use super::watch::ChangedKeys;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MOST_POLLS: u32 = 14;
const UNFIT: Malformed = Malformed("an answer is not what the question calls for");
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
    view: Position,
    polls: u32,
    /// Set while its statements are answered.
    opening: Option<Opening>,
    /// It only reads rows. The main lane's task does the steps before and after.
    is_extra: bool,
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
    /// Finds a table whose copy has not begun and, if it is small, reads it. Otherwise `info` stays `None`.
    Small {
        table: TableName,
        info: Option<TableInfo>,
        reading: Box<ChunkRead>,
    },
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
    /// A pinned read starts its transaction, and then waits for the binlog to reach its view.
    Open,
    Reach(Position),
    /// The first query for [`TaskGoal::Small`].
    Find,
    Goal,
    End,
    CatchUp(Position),
    /// The last step of an extra lane's task.
    Done,
}

impl SnapshotTask {
    fn new(goal: TaskGoal) -> Self {
        Self {
            goal,
            step: TaskStep::Goal,
            is_sent: false,
            ddl_count: 0,
            floor: VisibilityFloor::default(),
            is_visible: false,
            place: Position::default(),
            view: Position::default(),
            polls: 0,
            opening: None,
            is_extra: false,
        }
    }

    pub fn extra(goal: TaskGoal) -> Self {
        let mut task = Self::new(goal);
        (task.step, task.is_extra) = (task.first_read_step(), true);
        task
    }

    pub fn begin(goal: TaskGoal, context: &mut SnapshotContext<'_>) -> Self {
        let mut task = Self::new(goal);
        task.ddl_count = context.queue.ddl_count;
        if let (Some(_), Some(source)) = (task.reading(), &context.spool.log.state.source) {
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
            match task.pin() {
                None => context.watch.window = Some(ChangedKeys::default()),
                Some(_) => {
                    context.watch.pin = context.queue.next.clone().map(|table| Pin {
                        table,
                        seen: Seen::All,
                        is_spoiled: false,
                    })
                }
            }
        }
        task
    }

    pub fn has_query(&self) -> bool {
        !self.is_sent
            && !matches!(
                self.step,
                TaskStep::CatchUp(_) | TaskStep::Reach(_) | TaskStep::Done
            )
    }

    pub fn reading(&self) -> Option<&ChunkRead> {
        match &self.goal {
            TaskGoal::Read(reading) | TaskGoal::Small { reading, .. } => Some(reading),
            TaskGoal::List | TaskGoal::Find { .. } => None,
        }
    }

    pub fn reading_mut(&mut self) -> Option<&mut ChunkRead> {
        match &mut self.goal {
            TaskGoal::Read(reading) | TaskGoal::Small { reading, .. } => Some(reading),
            TaskGoal::List | TaskGoal::Find { .. } => None,
        }
    }

    pub fn pin(&self) -> Option<PinMethod> {
        self.reading()?.pin
    }

    /// Once the binlog has reached a pinned read's view, the rows are read, unless the view is of no use.
    pub fn reach_view(&mut self, context: &mut SnapshotContext<'_>) {
        if let TaskStep::Reach(view) = &self.step
            && context.spool.has_reached(view)
            && context.is_between_transactions
        {
            let is_spoiled = context.watch.pin.as_ref().is_none_or(|it| it.is_spoiled);
            self.step = if is_spoiled {
                TaskStep::CatchUp(view.clone())
            } else {
                TaskStep::Goal
            };
        }
    }

    /// The step that follows the check on what the server shows.
    fn first_read_step(&self) -> TaskStep {
        match self.goal {
            TaskGoal::Small { .. } => TaskStep::Find,
            _ if self.pin().is_some() => TaskStep::Open,
            _ => TaskStep::Goal,
        }
    }

    /// The step that follows the rows. A view's point is known, and the log stands there.
    pub fn after_rows(&self) -> TaskStep {
        match self.pin() {
            Some(PinMethod::View) => TaskStep::CatchUp(self.view.clone()),
            _ if self.is_extra => TaskStep::Done,
            _ => TaskStep::End,
        }
    }

    pub fn is_caught_up(&self, context: &SnapshotContext<'_>) -> bool {
        matches!(&self.step, TaskStep::CatchUp(end) if context.spool.has_reached(end))
    }

    pub fn ask(&mut self, connection: &mut SnapshotConnection, context: &SnapshotContext<'_>) {
        let dialect = context.spool.dialect;
        if connection.needs_locks && self.step == TaskStep::Visibility {
            self.step = self.first_read_step();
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
            (TaskStep::Open, TaskGoal::Read(reading)) => {
                self.opening = reading.pin.map(|method| {
                    Opening::send(method, &reading.plan.layout.name, dialect, connection)
                });
            }
            (TaskStep::Goal, TaskGoal::List) => connection.query(&context.queue.list.query()),
            (TaskStep::Goal, TaskGoal::Find { table, .. })
            | (TaskStep::Find, TaskGoal::Small { table, .. }) => {
                connection.query(&find_query(table, dialect))
            }
            (TaskStep::Goal, TaskGoal::Read(reading) | TaskGoal::Small { reading, .. }) => {
                let locks = reading
                    .pin
                    .map_or(connection.needs_locks, |it| it == PinMethod::Locks);
                let sql = reading.range.sql(&reading.plan, dialect, locks);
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
        let after_rows = self.after_rows();
        match (reply, &self.step, &mut self.goal) {
            (Reply::Row(row), TaskStep::Open, _) => self
                .opening
                .as_mut()
                .and_then(|it| it.read_row(&row))
                .ok_or(UNFIT)?,
            (Reply::Completed(_), TaskStep::Open, _) => self.opened(context),
            // DDL may be the cause, which the binlog will show.
            (Reply::Done(Err(error)), TaskStep::Open, TaskGoal::Read(reading)) => {
                fail(reading, &error, settings.user);
                (self.step, self.is_sent, self.opening) = (TaskStep::End, false, None);
                context.release_tail();
            }
            (
                Reply::Columns(columns),
                TaskStep::Goal,
                TaskGoal::Read(reading) | TaskGoal::Small { reading, .. },
            ) => {
                if !reading.start(&columns) {
                    (self.step, self.is_sent) = (after_rows, false);
                }
            }
            (
                Reply::Done(Err(error)),
                TaskStep::Goal,
                TaskGoal::Read(reading) | TaskGoal::Small { reading, .. },
            ) => {
                fail(reading, &error, settings.user);
                (self.step, self.is_sent) = (after_rows, false);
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
            (Reply::Row(row), ..) => self.read_row(&row, connection, context).ok_or(UNFIT)?,
            _ => return Err(UNASKED.into()),
        }
        Ok(None)
    }

    /// One of the statements that start a pinned read is answered.
    fn opened(&mut self, context: &mut SnapshotContext<'_>) {
        let Some(opening) = self.opening.take_if(|it| it.end_answer()) else {
            return;
        };
        if let Some(pin) = &mut context.watch.pin {
            (pin.is_spoiled, pin.seen) = (opening.may_have_met_ddl(), opening.seen);
        }
        (self.is_sent, self.step) = (false, TaskStep::Goal);
        if self.pin() == Some(PinMethod::View) {
            (self.step, self.view) = (TaskStep::Reach(opening.place.clone()), opening.place);
            context.chunk.stop_at = Some(self.view.clone());
        }
        context.release_tail();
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
                read_view_place(row, &mut self.place)?;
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
            (TaskStep::Goal, TaskGoal::Find { table, info })
            | (TaskStep::Find, TaskGoal::Small { table, info, .. }) => {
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

    /// A table that is missing or large is left for a task of its own.
    fn after_find(&mut self) -> TaskStep {
        if let TaskGoal::Small { info, reading, .. } = &mut self.goal {
            info.take_if(|it| it.needs_locks || it.estimate >= Some(reading.range.limit()));
            if let Some(info) = info {
                reading.plan.layout.name.clone_from(&info.name);
                reading.plan.has_unpadded_chars = info.has_unpadded_chars;
                return TaskStep::Goal;
            }
        }
        self.after_rows()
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
                self.first_read_step()
            }
            TaskStep::Find => self.after_find(),
            TaskStep::Goal => self.after_rows(),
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
