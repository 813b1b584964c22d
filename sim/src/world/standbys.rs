//! The run's history once more, for several processes with logs and clocks of their own and one target.
//! They pause, crash and lose requests, and the writer has single rows delivered again.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use binspool_capture::capture::StartPoint;
use binspool_capture::snapshot::{RepairedRows, RowRepair};
use binspool_delivery::{Checkpoint, DriverStep, LeaseHolder, LeaseStore, Renewal, Sink};
use binspool_log::storage::{Cursor, LogId, Mark, Retention};
use binspool_mysql::key::Key;
use binspool_mysql::schema::CopyPlan;
use binspool_types::definition::Dialect;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::ServerVersion;

use super::World;
use super::sink::{Process, RunningSink};
use crate::aim;
use crate::disk::Directory;
use crate::model::history::{Coverage, Gap};
use crate::model::source::Source;
use crate::model::table::{CAPTURED_DB, Table};

use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{self, reached, tell};
use crate::targets::{Routed, Shared, TargetKind};
use crate::trials::process::{self, summarize};
use crate::verdict::{Invariant, Verdict};

const LEASE: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_secs(2);
const MOST_CALM_TICKS: u32 = 400;

/// The checkpoint comes from the real sink, and the renewal from a cell beside the model target.
struct ModelLease {
    sink: Box<dyn Sink>,
    renewal: Routed<Option<Renewal>>,
}

impl LeaseStore for ModelLease {
    fn checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.sink.read_checkpoint()
    }

    fn renewal(&mut self) -> Result<Option<Renewal>, Error> {
        self.renewal
            .request((), |stored, ()| stored.clone(), |_, ()| {})
    }

    fn renew(&mut self, renewal: &Renewal) -> Result<(), Error> {
        self.renewal.request(
            renewal.clone(),
            |stored, renewal| *stored = Some(renewal),
            |_, _| {},
        )
    }
}

struct Node {
    directory: Directory,
    capture: process::Process,
    /// Until the source has so many groups, capture does not come to its snapshot.
    snapshot_from: usize,
    process: Process,
    lease: (LeaseHolder, ModelLease),
    renew_at: Duration,
    /// Its clock's offset, and its speed in percent.
    skew: (Duration, u32),
    paused_until: Duration,
    is_idle: bool,
    /// Its cursor when it last stood by.
    held_from: Option<(LogId, u64)>,
}

struct Trial<'a> {
    world: &'a World,
    sink: RunningSink,
    source: Source,
    renewal: Shared<Option<Renewal>>,
    nodes: Vec<Node>,
    now: Duration,
    takeovers: u32,
    asks_for_rows: bool,
    has_wished: bool,
    /// How many rows of snapshots a feed had when its checkpoint first said that there were no more.
    copied_rows: Option<usize>,
    rng: Rng,
}

impl World {
    pub(super) fn try_standbys(&mut self) -> Verdict {
        let (plan, mix, mut rng) = (&self.plan, &self.plan.mix, self.rng.fork());
        let is_plain = plan.mistake.is_none()
            && !(mix.failover
                || mix.deletes_domain
                || mix.optional_db
                || plan.dialect.has_wide_labels)
            && mix.padding.is_none();
        let fences = |kind| {
            matches!(
                kind,
                TargetKind::Kafka
                    | TargetKind::MySql
                    | TargetKind::Postgres
                    | TargetKind::Search
                    | TargetKind::Iceberg
            )
        };
        let Some(&sink) = plan
            .sinks
            .iter()
            .find(|it| is_plain && fences(it.kind) && !it.keeps_journal)
        else {
            return Ok(());
        };
        let mut history = self.source.history.clone();
        Rc::make_mut(&mut history).cover(&Coverage::default());
        if history.groups.iter().any(|it| it.gap != Gap::None) {
            return Ok(());
        }
        let mut sink = RunningSink::new(sink, &history, self.rng.fork());
        sink.begin(0, &history);
        sink.history = Some(history.clone());
        sink.expect_copies();
        sink.terms.has_changed_logs = true;
        let source = Source::new(history);
        let trial = Trial {
            world: self,
            sink,
            source,
            renewal: Rc::new(RefCell::new(None)),
            nodes: Vec::new(),
            now: Duration::ZERO,
            takeovers: 0,
            asks_for_rows: rng.one_in(2),
            has_wished: false,
            copied_rows: None,
            rng,
        };
        let Some(mut sink) = aim::aside(|| trial.run())? else {
            return Ok(());
        };
        self.compare_target(&mut sink, true).map_err(|it| {
            it.invariant
                .broken(format!("after standbys: {}", it.evidence))
        })
    }
}

impl Trial<'_> {
    /// `None` if capture outlasts the time that a trial gives it, and then the target is not checked.
    fn run(mut self) -> Verdict<Option<RunningSink>> {
        tell!("trial: standbys share a target of {}", self.sink.name());
        for _ in 0..self.rng.range(2..=3) {
            let node = self.new_node();
            self.nodes.push(node);
            if !self.capture(self.nodes.len() - 1, true)? {
                return Ok(None);
            }
        }
        let mut spare_ticks = self.rng.below(40);
        while self.source.upcoming().is_some() || spare_ticks > 0 {
            self.now += TICK * self.rng.below(5) as u32;
            match self.source.upcoming() {
                Some(_) if self.now > LEASE && self.rng.one_in(3) => self.source.step(0),
                Some(_) => {}
                None => spare_ticks -= 1,
            }
            for index in 0..self.nodes.len() {
                if self.now < self.nodes[index].paused_until {
                    continue;
                }
                self.disturb(index);
                let is_whole = !self.rng.one_in(3);
                if self.rng.one_in(5) && !self.capture(index, is_whole)? {
                    return Ok(None);
                }
                let turns = self.rng.skewed(30);
                self.work(index, turns)?;
            }
            if self.rng.one_in(8) {
                self.sink.target.deliver_late();
            }
        }
        self.calm_down()
    }

    fn new_node(&mut self) -> Node {
        let mut capture = process::Process::like(&self.world.config);
        let config = &mut capture.config;
        (config.from, config.entropy, config.snapshot.rate) = (
            Some(StartPoint::Now),
            (u128::from(self.rng.bits()) << 64 | 1).to_be_bytes(),
            None,
        );
        config.sinks = vec![self.sink.profile()];
        config.retention = Retention {
            sinks: 1,
            ..config.retention
        };
        let (process, lease) = self.new_process(true);
        let groups = self.source.history.groups.len();
        // Rows that were prepared before a log's start are made up for only by a snapshot that is under way.
        let snapshot_from = if self.world.plan.mix.xa > 0 {
            0
        } else {
            self.rng.index(groups + 1)
        };
        let skew = (
            self.rng.pause(Duration::from_secs(86_400)),
            self.rng.pick(&[80, 100, 130]),
        );
        Node {
            directory: Directory::default(),
            capture,
            snapshot_from,
            process,
            lease,
            renew_at: Duration::ZERO,
            skew,
            paused_until: Duration::ZERO,
            is_idle: false,
            held_from: None,
        }
    }

    fn new_process(&mut self, has_faults: bool) -> (Process, (LeaseHolder, ModelLease)) {
        let mut process = self.sink.new_process(&self.world.config, has_faults);
        let store = || ModelLease {
            sink: self.sink.target.sink(&process.route, &self.sink.format),
            renewal: process.route.to(&self.renewal),
        };
        let (own, holder) = (
            store(),
            LeaseHolder::new(u128::from(process.id).to_le_bytes(), LEASE),
        );
        let standby = Box::new(store());
        process.driver.stand_by(standby, LEASE);
        (process, (holder, own))
    }

    fn disturb(&mut self, index: usize) {
        let is_writer = self.nodes[index].process.driver.is_writer();
        match self.rng.below(if is_writer { 16 } else { 100 }) {
            0 | 5 => {
                tell!("trial: process {index} crashes");
                let (process, lease) = self.new_process(true);
                let node = &mut self.nodes[index];
                node.process.route.kill();
                node.capture.wishes.clear();
                (node.process, node.lease, node.paused_until) =
                    (process, lease, self.now + self.rng.pause(LEASE));
            }
            1 | 2 => {
                tell!("trial: process {index} pauses");
                self.nodes[index].paused_until = self.now + TICK * self.rng.below(40) as u32;
            }
            3 | 4 if is_writer && self.asks_for_rows => self.ask_for_rows(index),
            _ => {}
        }
    }

    /// Requests a row repair that lists rows as extra although the source has them. The target must keep them.
    fn ask_for_rows(&mut self, index: usize) {
        let (node, kind) = (&mut self.nodes[index], self.sink.plan.kind);
        let has_plain_key = |table: &Table| {
            table
                .columns
                .iter()
                .enumerate()
                .all(|(at, it)| it.is_key == (at == 0))
        };
        let tables: Vec<_> = self
            .source
            .database()
            .iter()
            .filter(|it| it.table.db == CAPTURED_DB && has_plain_key(&it.table))
            .collect();
        let Some(contents) = tables.get(self.rng.index(tables.len())) else {
            return;
        };
        let (table, dialect) = (
            TableName::new(CAPTURED_DB, &contents.table.name),
            Dialect {
                version: ServerVersion::parse(""),
                lower_case_table_names: 0,
            },
        );
        let Ok(plan) = CopyPlan::new(
            &table,
            &summarize(&mut node.directory).catalog,
            dialect,
            &node.capture.config.filter,
        ) else {
            return;
        };
        let mut rows = RepairedRows {
            key_columns: plan.key_columns(),
            ..RepairedRows::default()
        };
        for id in contents.items.keys().filter(|_| self.rng.one_in(2)).take(4) {
            rows.keys.push(Key::from_text(&id.to_string()));
            rows.extra.push(if kind == TargetKind::Kafka {
                format!("{{\"{}\":{id}}}", contents.table.columns[0].name)
            } else if kind == TargetKind::Postgres {
                format!("{id:08x}")
            } else if kind == TargetKind::Iceberg {
                format!("[{id}]")
            } else {
                id.to_string()
            });
        }
        reached!(
            Path::RowsRepaired,
            "trial: process {index} is asked for {:?} of {table}",
            rows.extra
        );
        node.capture.row_repair = Some(RowRepair {
            id: self.rng.bits() | 1,
            sink: self.sink.name(),
            table,
            rows: Some(rows),
        });
    }

    /// Brings a log up to the source, unless capture dies first. False if it has run out of time.
    fn capture(&mut self, index: usize, is_whole: bool) -> Verdict<bool> {
        let node = &mut self.nodes[index];
        let has_come_to_snapshot = self.source.server().places.len() >= node.snapshot_from;
        node.capture.config.snapshot.tables = self
            .world
            .config
            .snapshot
            .tables
            .clone()
            .filter(|_| has_come_to_snapshot);
        node.capture.most_disk_jobs = if is_whole {
            u64::MAX
        } else {
            self.rng.skewed(12)
        };
        match story::quietly(|| {
            node.capture
                .run(&mut node.directory, &mut self.source, |_, _| {})
        }) {
            Some(result) => result.map(|()| true).map_err(|error| {
                Invariant::Refusal.broken(format!("capture {index} of several stops: {error}"))
            }),
            None => Ok(!is_whole),
        }
    }

    fn work(&mut self, index: usize, turns: u64) -> Verdict {
        let node = &mut self.nodes[index];
        let now = node.skew.0 + self.now * node.skew.1 / 100;
        let Process {
            driver,
            sink,
            probe,
            ..
        } = &mut node.process;
        if driver.is_writer() && now >= node.renew_at {
            node.renew_at = now + node.lease.0.period();
            if node.lease.0.renew(&mut node.lease.1, true) == Ok(false) {
                let _ = driver.close(&mut node.directory);
            }
        }
        for _ in 0..turns {
            let was_writer = driver.is_writer();
            if !was_writer {
                node.held_from = cursor(&mut node.directory);
            }
            let step = driver.turn(now, &mut node.directory, &mut **sink);
            let step = step.map_err(|error| {
                Invariant::Refusal.broken(format!("process {index} of several stops: {error}"))
            })?;
            let stored = probe.stored.borrow();
            match (was_writer, driver.is_writer()) {
                (false, true) => {
                    self.takeovers += 1;

                    reached!(
                        Path::StandbyTookOver,
                        "trial: process {index} takes over at {stored:?}"
                    );
                }
                (true, false) => {
                    reached!(Path::WriterSteppedDown, "trial: process {index} steps down")
                }
                _ => {}
            }
            if let Some(checkpoint) = driver.checkpoint() {
                if node
                    .held_from
                    .is_some_and(|(log, txn)| checkpoint.is_of(log) && checkpoint.txn < txn)
                {
                    return Err(Invariant::Refusal.broken(format!(
                        "process {index} had let go of history that the target lacks"
                    )));
                }
                if checkpoint.inherits_snapshot {
                    story::count(Path::StandbyInherited);
                }
                if checkpoint.snapshot_done.is_some()
                    && checkpoint.filling().is_empty()
                    && self.copied_rows.is_none()
                {
                    self.copied_rows = count_lines(&self.sink, br#"{"op":"r""#);
                }
            }
            self.has_wished |= driver
                .wishes()
                .is_some_and(|it| it.iter().any(|it| !it.tables.is_empty()));
            match driver.wishes() {
                Some(wanted) => drop(
                    node.capture
                        .wishes
                        .insert(self.sink.name(), wanted.to_vec()),
                ),
                None if driver.is_standing_by() => node.capture.wishes.clear(),
                None => {}
            }
            node.is_idle = matches!(step, DriverStep::Idle(_));
            if step != DriverStep::Worked {
                break;
            }
        }
        Ok(())
    }

    /// One of the processes that are left must deliver all, and then keep its lease.
    fn calm_down(mut self) -> Verdict<Option<RunningSink>> {
        if self.rng.one_in(2) {
            self.nodes
                .swap_remove(self.rng.index(self.nodes.len()))
                .process
                .route
                .kill();
        }
        for node in &mut self.nodes {
            node.process.route.odds.set(0);
            node.snapshot_from = 0;
        }
        let (mut settled, mut is_captured) = (None, false);
        for _ in 0..MOST_CALM_TICKS {
            self.now += TICK;
            while self.sink.target.deliver_late() {}
            for index in 0..self.nodes.len() {
                let has_wishes = self.nodes[index]
                    .capture
                    .wishes
                    .values()
                    .any(|it| !it.is_empty());
                if (has_wishes || !is_captured) && !self.capture(index, true)? {
                    return Ok(None);
                }
                self.work(index, 10_000)?;
            }
            is_captured = true;
            let mut writers = self.nodes.iter().filter(|it| it.process.driver.is_writer());
            let is_done = |node: &Node| {
                node.is_idle && node.process.driver.wishes().is_some_and(<[_]>::is_empty)
            };
            match (
                settled,
                writers
                    .next()
                    .filter(|_| writers.next().is_none())
                    .is_some_and(is_done),
            ) {
                (None, true) => settled = Some((self.now, self.takeovers)),
                // A takeover that was due when the faults ended may still come.
                (Some((_, takeovers)), _) if self.takeovers > takeovers + 1 => {
                    return Err(
                        Invariant::Refusal.broken("standbys take over from writers that are alive")
                    );
                }
                (Some((since, _)), true) if self.now > since + 4 * LEASE => {
                    return self.finish().map(Some);
                }
                _ => {}
            }
        }
        Err(Invariant::Progress.broken("of several processes, none delivers all"))
    }

    fn finish(self) -> Verdict<RunningSink> {
        let has_copied_again = self.asks_for_rows
            || self.has_wished
            || count_lines(&self.sink, br#"{"op":"copy_begin""#) != Some(0)
            || self.sink.plan.is_eager;
        match (self.copied_rows, count_lines(&self.sink, br#"{"op":"r""#)) {
            (Some(then), Some(now)) if now != then && !has_copied_again => Err(Invariant::Delivery
                .broken(format!(
                    "a standby has repeated its own snapshot: {now} rows, after {then}"
                ))),
            _ => Ok(self.sink),
        }
    }
}

fn cursor(directory: &mut Directory) -> Option<(LogId, u64)> {
    let log = Mark::read(directory).expect("the log is sound")?.log_id;
    let cursors = Cursor::list(directory, log).expect("it has no faults");
    Some((log, cursors.first()?.1?))
}

/// `None` for a copy.
fn count_lines(sink: &RunningSink, start: &[u8]) -> Option<usize> {
    Some(
        sink.target
            .lines()?
            .ok()?
            .split(|&byte| byte == b'\n')
            .filter(|line| line.starts_with(start))
            .count(),
    )
}
