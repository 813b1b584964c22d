//! Runs the undo on a server, as one transaction.

use binspool_log::disk::Disk;
use binspool_mysql::wire::SqlConnection;
use binspool_types::error::Error;
use binspool_types::value::Result;

use crate::guards::guards;
use crate::markers::{self, BEGUN, Earlier};
use crate::options::{Allowance, OnConflict};
use crate::plan::{Plan, undecodable};
use crate::session::{Session, first_cell, refusal};
use crate::source::check_source;
use crate::statement::{Destination, Expect};
use crate::undo::{session_setup, undo};

const BATCH_SIZE: usize = 64 << 10;
/// Under `stop`, the search for conflicts ends once it has found so many.
const MOST_NAMED: usize = 20;
/// The server's error codes for a duplicate key, a missing parent and a remaining child.
const CONFLICTS: [u16; 8] = [1062, 1216, 1217, 1451, 1452, 1586, 1761, 1762];
const LOCK: &str = "'binspool revert'";

/// Is told how a run goes. An error from any method ends the run, and nothing is committed.
pub trait Observer {
    /// Nothing stands in the way, and the first change comes next.
    fn start(&mut self, plan: &Plan);

    /// The server's session with this id is still at work for another run, or rolling one back.
    fn wait_for(&mut self, session: &str) -> std::result::Result<(), Error>;

    fn progress(&mut self, rows: u64) -> std::result::Result<(), Error>;

    /// A change of this row was not undone.
    fn leave(&mut self, row: &str) -> std::result::Result<(), Error>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// With the number of changes that were left as they are.
    Now { left: u64 },
    /// The same command has committed before.
    Earlier,
}

#[derive(Default)]
struct Batch {
    sql: Vec<u8>,
    steps: Vec<(Expect, String)>,
    /// How many of the log's rows are undone once this batch has run.
    rows: u64,
}

struct Runner<'a> {
    connection: &'a mut dyn SqlConnection,
    observer: &'a mut dyn Observer,
    plan: &'a Plan,
    /// One batch is built while the server runs the one before.
    open: Batch,
    sent: Batch,
    rows: u64,
    left: u64,
    /// Under `stop`, the first rows in conflict.
    conflicts: Vec<String>,
}

/// Runs the undo and commits it. After an error, the caller rolls back by closing the connection.
pub fn apply(
    plan: &mut Plan,
    disk: &mut dyn Disk,
    connection: &mut dyn SqlConnection,
    observer: &mut dyn Observer,
) -> std::result::Result<Applied, Error> {
    let session = &mut Session(connection);
    // Reading a large transaction leaves the session idle for long.
    session.execute("SET wait_timeout=2147483")?;
    if !plan.options.allows(Allowance::OtherServer) {
        check_source(plan, session)?;
    }
    plan.examine(disk, Some(&mut |name| session.describe(name)))?;
    for guard in guards(plan) {
        if session.value(&format!("SELECT {}", guard.condition))? != "1" {
            plan.obstacles.add(&guard.table, guard.obstacle);
        }
    }
    plan.settle()?;
    // Galera has no such locks. There, the markers alone keep two runs apart.
    let lock = format!("SELECT GET_LOCK({LOCK},1)");
    while session
        .0
        .attempt(&lock)?
        .is_ok_and(|it| first_cell(&it) == "0")
    {
        observer.wait_for(&session.value(&format!("SELECT IS_USED_LOCK({LOCK})"))?)?;
    }
    markers::create_table(session)?;
    for statement in session_setup() {
        session.execute(&statement)?;
    }
    let can_roll_back = !plan.targets.values().any(|it| it.lacks_transactions());
    let outcome = plan.options.on_conflict.word();
    let earlier = markers::add(
        plan,
        disk,
        session,
        if can_roll_back { outcome } else { BEGUN },
    )?;
    let is_repeated = match earlier {
        Earlier::Nothing => false,
        _ if plan.options.allows(Allowance::Repeat) => true,
        Earlier::All(earlier) if earlier == outcome => return Ok(Applied::Earlier),
        Earlier::All(earlier) if earlier == BEGUN => return Err(repeated(plan, "in part")),
        Earlier::All(earlier) => {
            return Err(repeated(plan, &format!("with --on-conflict {earlier}")));
        }
        Earlier::Part => return Err(repeated(plan, "in part")),
    };
    if !can_roll_back {
        session.execute("COMMIT")?;
    }
    observer.start(plan);
    let left = Runner::run(plan, disk, session.0, observer).map_err(|error| match can_roll_back {
        true => error,
        false => Error::needs_person(
            error.cause,
            "The tables that cannot roll back keep what was undone so far. To go on, pass --on-conflict skip --allow repeat",
        ),
    })?;
    if is_repeated || !can_roll_back {
        markers::set_outcome(plan, disk, session, outcome)?;
    }
    let committed = session.0.attempt("COMMIT").map_err(|error| {
        Error::transient(
            format!(
                "it is not known whether the undo was committed: {}",
                error.cause
            ),
            "Run the same command again, which finds out, and does not undo twice",
        )
    })?;
    committed.map_err(|error| refusal(&error, ""))?;
    Ok(Applied::Now { left })
}

fn repeated(plan: &Plan, how: &str) -> Error {
    Error::needs_person(
        format!("{} has been undone before, {how}", plan.options.subject()),
        "Nothing was changed. Choose what is left with --txn and --exclude, or pass --allow repeat, which inserts the deleted rows of a table without a key again",
    )
}

impl<'a> Runner<'a> {
    /// Returns how many changes were not undone because of a conflict.
    fn run(
        plan: &'a Plan,
        disk: &mut dyn Disk,
        connection: &'a mut dyn SqlConnection,
        observer: &'a mut dyn Observer,
    ) -> std::result::Result<u64, Error> {
        (connection.allow_several_statements(true)?).map_err(|error| refusal(&error, ""))?;
        let mut runner = Self {
            connection,
            observer,
            plan,
            open: Batch::default(),
            sent: Batch::default(),
            rows: 0,
            left: 0,
            conflicts: Vec::new(),
        };
        undo(plan, disk, &mut runner).map_err(undecodable)?;
        runner.send()?;
        runner.receive()?;
        match runner.conflicts.is_empty() {
            true => Ok(runner.left),
            false => Err(runner.conflict("")),
        }
    }

    fn send(&mut self) -> std::result::Result<(), Error> {
        self.receive()?;
        self.open.rows = self.rows;
        std::mem::swap(&mut self.open, &mut self.sent);
        match self.sent.steps.len() {
            0 => Ok(()),
            count => self.connection.send(&self.sent.sql, count),
        }
    }

    fn receive(&mut self) -> std::result::Result<(), Error> {
        for (expect, label) in std::mem::take(&mut self.sent.steps) {
            let result = match self.connection.receive()? {
                Ok(result) => result,
                Err(error) if CONFLICTS.contains(&error.code) => {
                    self.conflicts.push(format!("{label} ({error})"));
                    return Err(self.conflict(""));
                }
                Err(error) => return Err(refusal(&error, &label)),
            };
            let is_met = match expect {
                Expect::Success => true,
                Expect::Change => result.completion.changed == 1,
                Expect::Truth | Expect::Necessity => first_cell(&result) == "1",
            };
            match self.plan.options.on_conflict {
                _ if is_met => {}
                _ if expect == Expect::Necessity => {
                    return Err(Error::needs_person(
                        label,
                        "Nothing was committed. Mend that, and run the command again",
                    ));
                }
                OnConflict::Stop if self.conflicts.contains(&label) => {}
                OnConflict::Stop if self.conflicts.len() == MOST_NAMED => {
                    return Err(self.conflict(", and more"));
                }
                OnConflict::Stop => self.conflicts.push(label),
                OnConflict::Skip | OnConflict::Overwrite => {
                    self.left += 1;
                    self.observer.leave(&label)?;
                }
            }
        }
        self.sent.sql.clear();
        self.observer.progress(self.sent.rows)
    }

    fn conflict(&self, more: &str) -> Error {
        let (subject, rows) = (self.plan.options.subject(), self.conflicts.join(", "));
        let or_overwrite = match self.plan.options.on_conflict {
            OnConflict::Stop => ", or overwrite to set them back all the same",
            _ => "",
        };
        Error::needs_person(
            format!("{subject} conflicts with later changes at {rows}{more}"),
            format!(
                "All was rolled back. Pass --on-conflict skip to leave those rows{or_overwrite}"
            ),
        )
    }
}

impl Destination for Runner<'_> {
    fn step(&mut self, sql: &[u8], expect: Expect, label: &str) -> Result {
        let batch = &mut self.open;
        if matches!(expect, Expect::Truth | Expect::Necessity) {
            batch.sql.extend_from_slice(b"SELECT ");
        }
        batch.sql.extend_from_slice(sql);
        batch.sql.push(b';');
        batch.steps.push((expect, label.to_owned()));
        if batch.sql.len() >= BATCH_SIZE {
            self.send()?;
        }
        Ok(())
    }

    fn begin_transaction(&mut self, _: u64) -> Result {
        Ok(())
    }

    fn end_row(&mut self) -> Result {
        self.rows += 1;
        Ok(())
    }
}
