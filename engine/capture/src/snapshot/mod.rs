//! Copies the rows that tables hold into the log, chunk by chunk, while the binlog goes on.
//!
//! Every errand has the same course. It begins between two transactions; it asks the server, on a
//! connection of its own; it then asks where the binlog ends, and concludes once capture has passed
//! that point. By then the log has every change and all DDL that the answer could reflect.

mod conclude;
mod encode;
mod errand;
mod line;
mod pace;
mod reading;
mod refusals;
mod select;
mod transcode;

use std::time::Duration;

use binspool_mysql::fault::Fault;
use binspool_mysql::wire::{Credentials, Reply, Tls};
use binspool_types::backoff::Backoff;
use binspool_types::error::Malformed;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;

use self::errand::{Errand, Goal, Step};
use self::line::Line;
use self::pace::Pace;
use self::reading::Flow;
pub use self::refusals::check_keys;
pub use self::transcode::Transcoder;
use crate::notice::Notice;
use crate::spool::Spooler;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The tables that `--snapshot` copies.
    pub tables: Option<Filter>,
    /// Whether rows may be locked where nothing else is safe.
    pub may_lock: bool,
    /// Bytes a second.
    pub rate: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The table that is being copied.
    pub table: Option<TableName>,
    pub rows: u64,
    /// The server's guess at how many it has.
    pub estimate: Option<u64>,
    pub time_left: Option<Duration>,
    /// Those that wait, and the one that is being copied.
    pub tables_left: u64,
}

/// What the copier needs to know beside the log.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub options: &'a Options,
    pub user: &'a str,
    /// How long the server may stay silent.
    pub silence: Duration,
    /// How long a result may wait for the log's tail.
    pub patience: Duration,
    pub backoff: Backoff,
}

/// What its connection is to do.
#[derive(Debug)]
pub enum Action {
    Connect,
    Send(Vec<u8>),
    StartTls(Vec<u8>),
    Disconnect,
}

#[derive(Default)]
pub struct Copier {
    pub actions: Vec<Action>,
    line: Option<Line>,
    errand: Option<Errand>,
    /// Nothing is asked before this time.
    resting_until: Duration,
    /// Errands in a row that came to nothing, and those of them that may never succeed.
    setbacks: u32,
    strikes: u32,
    timeouts: u32,
    found: Option<Found>,

    /// Of the server that the last connection reached.
    server_id: u32,
}

/// What the server has said of the table that is being copied.
struct Found {
    table: TableName,
    /// Its name in the server's own letter case.
    name: TableName,
    estimate: Option<u64>,
    has_unpadded_chars: bool,
    pace: Pace,
    /// When this process took it up, and how many rows were copied by then.
    since: (Duration, u64),
}

impl Copier {
    /// The dump has ended, so the server may no longer be what the errand has seen of it.
    pub fn interrupt(&mut self, spooler: Option<&mut Spooler>) {
        self.hang_up();
        self.errand = None;
        if let Some(spooler) = spooler {
            spooler.end_turn();
            (spooler.watch.window, spooler.log.waiting_chunk) = (None, None);
        }
    }

    fn hang_up(&mut self) {
        if self.line.take().is_some() {
            self.actions.clear();
            self.actions.push(Action::Disconnect);
        }
    }

    pub fn wake_at(&self, setting: Setting<'_>, spooler: &Spooler) -> Option<Duration> {
        let asks = self.errand.as_ref().is_none_or(Errand::has_question);
        match self.deadline(setting, spooler) {
            None if asks && self.resting_until > Duration::ZERO => Some(self.resting_until),
            deadline => deadline,
        }
    }

    fn deadline(&self, setting: Setting<'_>, spooler: &Spooler) -> Option<Duration> {
        let since = self.line.as_ref()?.waiting_since?;
        // A select may have to pass many deleted rows, and each try starts that over.
        Some(
            since
                + match self.is_blocked(spooler) {
                    true => setting.patience,
                    false => setting.silence * (1 << self.timeouts.min(5)),
                },
        )
    }

    fn is_blocked(&self, spooler: &Spooler) -> bool {
        self.errand.as_ref().is_some_and(Errand::is_receiving) && !spooler.has_turn()
    }

    pub fn wants_bytes(&self, spooler: &Spooler) -> bool {
        self.line.as_ref().is_some_and(Line::is_open) && !self.is_blocked(spooler)
    }

    /// Does what is due. Call it only while the dump feeds the log.
    pub fn drive(
        &mut self,
        now: Duration,
        setting: Setting<'_>,
        spooler: &mut Spooler,
    ) -> Result<(), Fault> {
        if self.deadline(setting, spooler).is_some_and(|at| now >= at) {
            if self.is_blocked(spooler) {
                // The server is holding a read view for it.
                self.interrupt(Some(spooler));
                spooler.notices.push_back(Notice::ChunkDiscarded);
            } else {
                self.timeouts += 1;
                self.fail(now, "the server has not answered".into(), setting, spooler);
            }
        }
        if let Some(errand) = self
            .errand
            .take_if(|it| it.is_caught_up(spooler) && spooler.take_turn())
        {
            let concluded = self.conclude(errand, now, setting, spooler);
            spooler.end_turn();
            concluded?;
        }
        if now < self.resting_until {
            return Ok(());
        }
        self.resting_until = Duration::ZERO;
        // Readers wait for the numbers that a repair has cut, so nothing else may take them.
        if self.errand.is_none() && spooler.log.left_to_refetch().is_none() {
            if spooler.has_copy_work() && spooler.take_turn() {
                self.errand = self
                    .plan(setting, spooler)
                    .map(|goal| Errand::begin(goal, spooler));
                spooler.end_turn();
            }
            if !spooler.has_copy_work() {
                self.hang_up();
            }
        }
        self.ask(now, spooler);
        Ok(())
    }

    fn ask(&mut self, now: Duration, spooler: &Spooler) {
        let Some(errand) = self.errand.as_mut().filter(|it| it.has_question()) else {
            return;
        };
        match &mut self.line {
            None => {
                self.line = Some(Line::new(now));
                self.actions.push(Action::Connect);
            }
            Some(line) if line.waiting_since.is_none() => {
                errand.ask(line, spooler);
                line.waiting_since = Some(now);
                self.actions
                    .push(Action::Send(std::mem::take(&mut line.outbox)));
            }
            Some(_) => {}
        }
    }

    pub fn handle_connected(&mut self, now: Duration, credentials: &Credentials, tls: Tls) {
        if let Some(line) = &mut self.line {
            line.open(now, credentials, tls);
        }
    }

    /// The errand is given up, and begun anew after a while.
    pub fn fail(
        &mut self,
        now: Duration,
        reason: String,
        setting: Setting<'_>,
        spooler: &mut Spooler,
    ) {
        if self.errand.is_some() {
            let delay = self.back_off(now, setting);
            spooler
                .notices
                .push_back(Notice::CopyDelayed { reason, delay });
        }
        self.interrupt(Some(spooler));
    }

    fn back_off(&mut self, now: Duration, setting: Setting<'_>) -> Duration {
        let delay = setting.backoff.after(self.setbacks);
        (self.setbacks, self.resting_until) = (self.setbacks.saturating_add(1), now + delay);
        delay
    }

    /// Consumes `input`, unless rows have to wait for the log.
    pub fn feed(
        &mut self,
        now: Duration,
        input: &mut &[u8],
        setting: Setting<'_>,
        spooler: &mut Spooler,
    ) -> Result<(), Fault> {
        while let Some(line) = &mut self.line {
            line.waiting_since = line.waiting_since.and(Some(now));
            if let Some(Errand {
                goal: Goal::Read(reading),
                step,
                is_asked,
                ..
            }) = &mut self.errand
                && reading.is_receiving()
            {
                let flow = reading.receive(input, &mut line.client, line.server_id, spooler)?;
                if reading.bytes > 0 {
                    reading.times.get_or_insert([now; 2])[1] = now;
                }
                if flow == Flow::Waiting {
                    break;
                }
                reading.stop_receiving();
                if reading.failure.is_some() {
                    spooler.end_turn();
                } else {
                    spooler.close_chunk()?;
                }
                if flow == Flow::CutShort {
                    (*step, *is_asked) = (Step::End, false);
                    self.hang_up();
                    break;
                }
            }
            let reply = line.receive(input, &mut self.actions, spooler)?;
            self.server_id = line.server_id;
            match (reply, &mut self.errand) {
                (None, _) => break,
                (Some(reply), Some(errand)) if errand.is_asked => {
                    let is_done = matches!(reply, Reply::Done(_));
                    let pause = errand.handle(reply, line, setting, spooler)?;
                    if is_done {
                        line.waiting_since = None;
                        self.resting_until = pause.map_or(Duration::ZERO, |pause| now + pause);
                    } else if !errand.is_asked {
                        self.hang_up();
                    }
                }
                _ => return Err(Malformed("a reply comes that nothing asked for").into()),
            }
        }
        Ok(())
    }

    /// `None` if there is nothing to copy.
    pub fn progress(&self, now: Duration, spooler: &Spooler) -> Option<Progress> {
        let current = spooler.active_copy();
        let found = self
            .found
            .as_ref()
            .filter(|found| current.is_some_and(|it| it.table == found.table));
        let rows = current.map_or(0, |it| it.rows);
        let estimate = found.and_then(|found| found.estimate);
        let time_left = found.zip(estimate).and_then(|(found, estimate)| {
            let (since, earlier_rows) = found.since;
            let left =
                u128::from(estimate.checked_sub(rows)?) * now.saturating_sub(since).as_millis();
            let millis = left.checked_div(rows.checked_sub(earlier_rows)?.into())?;
            Some(Duration::from_millis(millis.try_into().ok()?))
        });
        let waiting = spooler.agenda.waiting.len() + spooler.log.state.copies.requested.len();
        spooler.has_copy_work().then(|| Progress {
            table: current.map(|it| it.table.clone()),
            rows,
            estimate,
            time_left,
            tables_left: waiting as u64 + u64::from(current.is_some()),
        })
    }
}
