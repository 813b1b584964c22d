//! The questions of one errand, and what their answers mean.

use std::time::Duration;

use binspool_mysql::fault::Fault;
use binspool_mysql::literal::key as literal;
use binspool_mysql::position::Position;
use binspool_mysql::wire::{Reply, Row};
use binspool_types::charset::Charset;
use binspool_types::definition::Dialect;
use binspool_types::error::{Error, Malformed};
use binspool_types::gtid::GtidSet;
use binspool_types::row::TableName;
use binspool_types::server::ServerError;
use binspool_types::xa::XaId;

use super::Setting;
use super::line::{Line, text};
use super::reading::{Failure, Reading};
use crate::spool::{Spooler, Touches};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MOST_POLLS: u32 = 14;
/// A lock, a deadlock, a shutdown, a kill, DDL in mid-statement, or a limit on a statement's time.
const PASSING_ERRORS: [u16; 9] = [1205, 1213, 1053, 1317, 1927, 1412, 1615, 3024, 1969];
const DENIALS: [u16; 3] = [1044, 1142, 1143];

pub struct Errand {
    pub goal: Goal,
    pub step: Step,
    pub is_asked: bool,
    /// How much DDL had come when it began.
    pub ddl_count: u64,
    /// The log when it began. All of that must be visible before rows are read.
    floor: Floor,
    /// What the rows of the answer under way have shown.
    is_visible: bool,
    place: Position,
    polls: u32,
}

#[derive(Default)]
struct Floor {
    gtids: GtidSet,
    position: Option<Position>,
    xa_commits: Vec<XaId>,
}

pub enum Goal {
    /// Which tables there are.
    List,
    Find {
        table: TableName,
        sighting: Option<Sighting>,
    },
    Read(Box<Reading>),
}

pub struct Sighting {
    pub name: TableName,
    pub estimate: Option<u64>,
    pub needs_locks: bool,
    pub has_unpadded_chars: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The binlog gets a transaction before a SELECT can see it.
    Visibility,
    XaVisibility,
    Goal,
    End,
    CatchUp(Position),
}

impl Errand {
    pub fn begin(goal: Goal, spooler: &mut Spooler) -> Self {
        let mut errand = Self {
            goal,
            step: Step::Goal,
            is_asked: false,
            ddl_count: spooler.agenda.ddl_count,
            floor: Floor::default(),
            is_visible: false,
            place: Position {
                file: String::new(),
                offset: 0,
            },
            polls: 0,
        };
        if let (Goal::Read(_), Some(source)) = (&errand.goal, &spooler.log.state.source) {
            // The log may hold transactions from another server that lie further on in this one's binlog.
            let overlap = source.overlap_until.clone();
            let overlap =
                overlap.filter(|end| !end.is_reached_at(&source.file, source.place.offset));
            errand.floor = Floor {
                gtids: source.gtids.clone(),
                position: Some(overlap.unwrap_or(source.position())),
                xa_commits: spooler.watch.recent_xa.iter().cloned().collect(),
            };
            errand.step = Step::Visibility;
            spooler.watch.window = Some(Touches::default());
        }
        errand
    }

    pub fn has_question(&self) -> bool {
        !self.is_asked && !matches!(self.step, Step::CatchUp(_))
    }

    pub fn is_receiving(&self) -> bool {
        matches!(&self.goal, Goal::Read(reading) if reading.is_receiving())
    }

    pub fn is_caught_up(&self, spooler: &Spooler) -> bool {
        matches!((&self.step, spooler.source()), (Step::CatchUp(end), Some(source))
            if end.is_reached_at(&source.file, source.place.offset))
    }

    pub fn ask(&mut self, line: &mut Line, spooler: &Spooler) {
        let dialect = spooler.dialect();
        if line.needs_locks && self.step == Step::Visibility {
            self.step = Step::Goal;
        }
        (self.is_asked, self.is_visible) = (true, self.step == Step::XaVisibility);
        self.place.file.clear();
        match (&self.step, &self.goal) {
            (Step::Visibility, _) if dialect.is_mariadb() => {
                line.query("SHOW STATUS LIKE 'binlog_snapshot_%'")
            }
            (Step::Visibility, _) => {
                line.query("SELECT @@global.gtid_mode, @@global.gtid_executed")
            }
            (Step::XaVisibility, _) => line.query("XA RECOVER"),
            (Step::Goal, Goal::List) => line.query(&spooler.agenda.list.query()),
            (Step::Goal, Goal::Find { table, .. }) => line.query(&find_query(table, dialect)),
            (Step::Goal, Goal::Read(reading)) => {
                let sql = reading.range.sql(&reading.plan, dialect, line.needs_locks);
                line.client.select(&sql, &mut line.outbox);
            }
            _ => line.query(dialect.binlog_status_query()),
        }
    }

    /// Returns how long to wait before the next question. If it leaves a result unread, `is_asked` is false.
    pub fn handle(
        &mut self,
        reply: Reply,
        line: &Line,
        setting: Setting<'_>,
        spooler: &mut Spooler,
    ) -> Result<Option<Duration>, Fault> {
        match (reply, &self.step, &mut self.goal) {
            (Reply::Columns(columns), Step::Goal, Goal::Read(reading)) => {
                if !reading.start(&columns) {
                    (self.step, self.is_asked) = (Step::End, false);
                }
            }
            (Reply::Done(Err(error)), Step::Goal, Goal::Read(reading)) => {
                fail(reading, &error, setting.user);
                (self.step, self.is_asked) = (Step::End, false);
            }
            (Reply::Done(Err(error)), Step::XaVisibility, _) if error.code == 1401 => {
                return Err(Error::usage(
                    "before MySQL 8.0.30, a snapshot needs XA RECOVER to see that an XA transaction has committed",
                    "Grant the user XA_RECOVER_ADMIN",
                )
                .into());
            }
            (Reply::Done(Err(error)), ..) => return Err(Fault::Refused(error)),
            (Reply::Done(Ok(())), ..) => return self.answered(spooler),
            (Reply::Row(row), ..) => self
                .read_row(&row, line, spooler)
                .ok_or(Malformed("an answer is not what the question calls for"))?,
            _ => return Err(Malformed("a reply comes that nothing asked for").into()),
        }
        Ok(None)
    }

    fn read_row(&mut self, row: &Row, line: &Line, spooler: &mut Spooler) -> Option<()> {
        let (dialect, cell) = (spooler.dialect(), |index| text(row, index));
        let name = || {
            Some(TableName {
                db: cell(0)?.to_owned(),
                table: cell(1)?.to_owned(),
            })
        };
        match (&self.step, &mut self.goal) {
            (Step::Visibility, _) if dialect.is_mariadb() => {
                match cell(0)?
                    .to_ascii_lowercase()
                    .strip_prefix("binlog_snapshot_")?
                {
                    "file" => cell(1)?.clone_into(&mut self.place.file),
                    "position" => self.place.offset = cell(1)?.parse().ok()?,
                    _ => {}
                }
            }
            (Step::Visibility, _) => {
                let executed: GtidSet = cell(0)
                    .filter(|&mode| mode == "ON")
                    .and(cell(1))?
                    .parse()
                    .ok()?;
                self.is_visible = executed.covers(&self.floor.gtids);
            }
            (Step::XaVisibility, _) => {
                let (gtrid, bqual) = row
                    .get(3)?
                    .as_deref()?
                    .split_at_checked(cell(1)?.parse().ok()?)?;
                let mut commits = self.floor.xa_commits.iter();
                self.is_visible &= !commits.any(|id| id.gtrid == gtrid && id.bqual == bqual);
            }
            (Step::Goal, Goal::List) => {
                spooler.agenda.list.pass(&name()?);
                let table = dialect.stored_table(&name()?);
                if spooler.wants_copy_of(&table) {
                    spooler.agenda.waiting.insert(table);
                }
            }
            (Step::Goal, Goal::Find { table, sighting }) => {
                if let Some(name) = name().filter(|name| dialect.is_same_table(table, name)) {
                    let estimate = cell(2).and_then(|rows| rows.parse().ok());
                    *sighting = Some(Sighting {
                        name,
                        estimate,
                        needs_locks: line.needs_locks,
                        has_unpadded_chars: cell(3) == Some("1"),
                    });
                }
            }
            (Step::End, _) => {
                self.place = Position {
                    file: cell(0)?.to_owned(),
                    offset: cell(1)?.parse().ok()?,
                };
            }
            _ => return None,
        }
        Some(())
    }

    fn answered(&mut self, spooler: &mut Spooler) -> Result<Option<Duration>, Fault> {
        let dialect = spooler.dialect();
        if self.step == Step::Visibility && dialect.is_mariadb() {
            let Position { file, offset } = &self.place;
            self.is_visible = self
                .floor
                .position
                .as_ref()
                .is_some_and(|it| it.is_reached_at(file, *offset));
        }
        // These count an XA commit as done once it is in the binlog, before the engine has it.
        let doubts_xa = !self.floor.xa_commits.is_empty() && !dialect.is_mysql_from(80030);
        self.is_asked = false;
        self.step = match self.step {
            Step::Visibility | Step::XaVisibility if !self.is_visible => {
                self.polls += 1;
                if self.polls > MOST_POLLS {
                    return Err(Fault::Link(
                        "the server does not show transactions that its binlog has".into(),
                    ));
                }
                return Ok((self.polls > 1).then(|| FIRST_PAUSE * (1 << (self.polls - 1))));
            }
            Step::Visibility if doubts_xa => Step::XaVisibility,
            Step::Visibility | Step::XaVisibility => {
                spooler.watch.forget_xa_commits(&self.floor.xa_commits);
                Step::Goal
            }
            Step::Goal => Step::End,
            _ if self.place.file.is_empty() => {
                return Err(Fault::Link("the server names no binlog file".into()));
            }
            _ => Step::CatchUp(self.place.clone()),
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

fn fail(reading: &mut Reading, error: &ServerError, user: &str) {
    let why = format!("the server answered with {error}");
    if PASSING_ERRORS.contains(&error.code) {
        reading.failure = Some(Failure::Passing(format!(
            "for {}, {why}",
            reading.plan.layout.name
        )));
    } else if DENIALS.contains(&error.code) {
        reading.fail(&why, &format!("Grant {user:?} SELECT on it"));
    } else {
        reading.fail(&why, "Mend what it names");
    }
}
