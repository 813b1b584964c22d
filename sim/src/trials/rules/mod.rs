//! A sink runs under rules that change between its processes, while shards go through DDL and copies are under way.

mod oracle;
mod policy;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use binspool_capture::capture::{Config, StartPoint};
use binspool_capture::spool::SinkProfile;
use binspool_delivery::rules::{self, Catalogs, MaskKey, Rules};
use binspool_delivery::{
    DriverConfig, DriverStep, FillOptions, Sink, SinkDriver, Tracking, WriterIdentity,
};
use binspool_formats::EncoderOptions;
use binspool_log::read::{Delivery, ReadOptions};
use binspool_log::storage::LogSizes;
use binspool_mysql::wire::{Credentials, Tls};
use binspool_types::change::StatementKinds;
use binspool_types::filter::{Filter, Pattern};

use self::policy::{Policy, SOURCE_NAME};
use super::process::{Process, summarize};
use crate::aim::{self, AimPlan};
use crate::disk::Directory;
use crate::model::Dialect;
use crate::model::session::{PASSWORD, USER};
use crate::model::source::Source;
use crate::model::table::CAPTURED_DB;
use crate::model::workload::{Mix, shards};
use crate::plan::Plan;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{self, count, reached, tell};
use crate::targets::{Route, Target, TargetKind};
use crate::verdict::{Invariant, Verdict};
use crate::world::Summary;

const SINK: &str = "ruled";
const MOST_CALM_ROUNDS: u32 = 40;

struct SinkProcess {
    driver: SinkDriver,
    sink: Box<dyn Sink>,
    route: Rc<Route>,
}

struct Trial {
    source: Source,
    directory: Directory,
    capture: Process,
    kind: TargetKind,
    target: Target,
    policy: Policy,
    /// Some `to` has changed.
    has_moved: bool,
    process: Option<SinkProcess>,
    /// One in so many requests fails. With 0 no fault is aimed either.
    failures: u64,
    crashes: u64,
    now: Duration,
    rng: Rng,
}

/// It has a source and a log of its own, and takes only the kind of server and the history's length from the plan.
pub fn check(plan: &Plan, mut rng: Rng) -> Verdict<Summary> {
    let dialect = Dialect {
        galera: false,
        is_lone_node: false,
        is_in_group: false,
        has_tls: false,
        ..plan.dialect
    };
    let mix = Mix {
        groups: 2 * plan.mix.groups,
        most_rows: 3,
        longest_cell: 40,
        ..Mix::default()
    };
    let kind = rng.pick(&[
        TargetKind::MySql,
        TargetKind::MySql,
        TargetKind::Postgres,
        TargetKind::Search,
        TargetKind::Kafka,
    ]);
    // A merged index stops its sink when a `VARCHAR` becomes a `TEXT`.
    let history = shards::generate(rng.fork(), dialect, &mix, kind != TargetKind::Search);
    let trial = Trial {
        source: Source::new(Rc::new(history)),
        directory: Directory::default(),
        capture: Process::like(&config(kind, &mut rng)),
        kind,
        target: Target::new(kind, dialect.flavor, true, &mut rng),
        policy: Policy::draw(&mut rng),
        has_moved: false,
        process: None,
        failures: rng.pick(&[40, 80, 300]),
        crashes: 0,
        now: story::wall_clock(),
        rng,
    };
    aim::aside(|| trial.run())
}

fn config(kind: TargetKind, rng: &mut Rng) -> Config {
    let credentials = Credentials {
        user: USER.into(),
        password: PASSWORD.into(),
    };
    let mut config = Config::new(vec!["source".into()], credentials, [1; 16]);
    config.filter =
        Filter::only("the trial", &format!("{CAPTURED_DB}.*")).expect("the pattern is well-formed");
    (config.snapshot.tables, config.snapshot.may_lock) = (Some(config.filter.clone()), true);
    config.limits.log = LogSizes {
        frame: rng.pick(&[64, 4096]),
        segment: rng.pick(&[4000, 1 << 20]),
        batch: 4096,
    };
    config.sinks = vec![SinkProfile {
        name: SINK.into(),
        filter: Filter::everything(),
        is_copy: kind.is_copy(),
    }];
    config.tls = Tls::Off;
    config
}

impl Trial {
    fn run(mut self) -> Verdict<Summary> {
        tell!("trial: {:?} under {:?}", self.kind, self.policy.texts());
        // Capture records that the rules' patterns have matched, so they stay valid once their tables are gone.
        self.capture.config.rule_patterns = Vec::from(self.policy.texts().map(|it| {
            Pattern::of_table("match", &it.pattern).expect("the pattern is well-formed")
        }));
        self.capture.config.from = Some(StartPoint::Now);
        self.capture(true)?;
        let change_odds = self.rng.pick(&[0, 12, 32]);
        while self.source.upcoming().is_some() {
            if self.rng.one_in(2) {
                self.source.step(0);
            }
            if self.rng.one_in(3) {
                let is_whole = self.rng.one_in(2);
                self.capture(is_whole)?;
            }
            // The rules change most often after a crash, which may have left a step half done.
            if self
                .rng
                .one_in(change_odds / if self.process.is_some() { 1 } else { 4 })
            {
                self.change_rules();
            }
            if self.rng.one_in(8) {
                self.target.deliver_late();
            }
            let turns = self.rng.skewed(12);
            self.work(turns)?;
        }
        self.calm_down()?;
        oracle::check(
            &self.target,
            &self.policy,
            self.source.database(),
            self.has_moved,
        )?;
        Ok(Summary {
            changes: summarize(&mut self.directory).total_changes,
            binlog_bytes: self.source.server().current().end,
            crashes: self.crashes,
            ..Summary::default()
        })
    }

    /// Brings the log up to the source, unless capture dies first.
    fn capture(&mut self, is_whole: bool) -> Verdict {
        self.capture.most_disk_jobs = match is_whole {
            true => u64::MAX,
            false => self.rng.skewed(12),
        };
        let exit = story::quietly(|| {
            self.capture
                .run(&mut self.directory, &mut self.source, |_, _| {})
        });
        match exit {
            Some(Ok(())) => Ok(()),
            None if !is_whole => Ok(()),
            _ => {
                Err(Invariant::Progress.broken(format!("under rules, capture ends with {exit:?}")))
            }
        }
    }

    fn change_rules(&mut self) {
        let old = self.policy.clone();
        self.policy.change(&mut self.rng);
        if self.policy == old {
            return;
        }
        reached!(
            Path::RulesChanged,
            "trial: the rules are now {:?}",
            self.policy.texts()
        );
        let checkpoint = self.process.as_ref().and_then(|it| it.driver.checkpoint());
        if checkpoint.is_some_and(|it| it.copy.is_some()) {
            count(Path::RulesChangedInCopy);
        }
        if !self.policy.routes_like(&old) {
            count(Path::RouteChanged);
            self.has_moved = true;
        }
        self.crash();
    }

    fn crash(&mut self) {
        if let Some(process) = self.process.take() {
            tell!("trial: the sink's process ends");
            process.route.kill();
            self.crashes += 1;
        }
        self.capture.wishes.clear();
    }

    /// Checks the rules against the log's catalog, as at a start while the source is down.
    fn verified_rules(&mut self) -> Verdict<Arc<Rules>> {
        let catalogs = Catalogs {
            logged: &summarize(&mut self.directory).catalog,
            today: None,
            captured: &self.capture.config.filter,
            delivered: &Filter::everything(),
        };
        let (key, now) = (
            MaskKey::new(&self.policy.mask_key),
            self.source.server().clock.into(),
        );
        Rules::parse(&self.policy.texts(), Some(key), SOURCE_NAME)
            .and_then(|it| rules::verify(&it, catalogs, now).map(|()| Arc::new(it)))
            .map_err(|error| Invariant::Refusal.broken(format!("sound rules are refused: {error}")))
    }

    fn new_process(&mut self) -> Verdict<SinkProcess> {
        let rules = self.verified_rules()?;
        let (rng, config) = (&mut self.rng, &self.capture.config);
        let aims = AimPlan {
            states: self.failures.min(2),
            rare_steps: rng.pick(&[0, 4]),
        };
        aim::begin(aims, rng.fork());
        let identity = WriterIdentity {
            name: SINK.into(),
            filters: config.filter.digest(),
            process: u128::from(rng.bits()).to_le_bytes(),
            fills: FillOptions {
                snapshot: config.snapshot.tables.clone(),
                is_copy: self.kind.is_copy(),
                copies_all: true,
                on_unlogged: config.on_unlogged,
                rules: rules.clone(),
            },
            neighbours: Some(Vec::new()),
        };
        let driver = SinkDriver::new(DriverConfig {
            read: ReadOptions {
                read_size: rng.pick(&[64, 4096]),
                hidden_parents: self.kind.is_copy(),
                statements: StatementKinds::FOR_COPIES,
                stage: rules.stage_for_reader(),
                ..ReadOptions::default()
            },
            delivery: Delivery::Committed,
            tracking: Tracking::InTarget(identity),
            turn_size: rng.pick(&[1, 8, 1000]),
        });
        let format = EncoderOptions {
            keyed: self.kind == TargetKind::Kafka,
            ..EncoderOptions::default()
        };
        let route = Route::new(rng.fork(), self.failures, rng.one_in(2));
        Ok(SinkProcess {
            driver,
            sink: self.target.ruled_sink(&route, &format, rules),
            route,
        })
    }

    /// Says whether the sink has all of the log, and wants nothing more.
    fn work(&mut self, turns: u64) -> Verdict<bool> {
        for _ in 0..turns {
            let mut process = match self.process.take() {
                Some(process) => process,
                None => self.new_process()?,
            };
            self.now += Duration::from_millis(self.rng.pick(&[0, 0, 300]));
            let step = process
                .driver
                .turn(self.now, &mut self.directory, &mut *process.sink);
            let process = self.process.insert(process);
            if process.route.is_dead() {
                self.crash();
                return Ok(false);
            }
            for report in process.driver.take_reports() {
                tell!("sink: {report}");
            }
            let wishes = process.driver.wishes();
            if let Some(wanted) = wishes {
                self.capture.wishes.insert(SINK.into(), wanted.to_vec());
            }
            match step {
                Ok(DriverStep::Worked) => {}
                Ok(DriverStep::Idle(_)) => return Ok(wishes.is_some_and(<[_]>::is_empty)),
                Ok(DriverStep::Waiting(pause)) => self.now += pause,
                Ok(DriverStep::Failed(error, pause)) => {
                    tell!("sink: {}", error.cause);
                    self.now += pause;
                    if self.rng.one_in(3) {
                        self.crash();
                    }
                    return Ok(false);
                }
                Err(error) => {
                    return Err(
                        Invariant::Refusal.broken(format!("under rules, a sink stops: {error}"))
                    );
                }
            }
        }
        Ok(false)
    }

    /// The faults end, and the sink must then come to rest.
    fn calm_down(&mut self) -> Verdict {
        self.failures = 0;
        self.process.iter().for_each(|it| it.route.odds.set(0));
        aim::end();
        let mut was_done = false;
        for _ in 0..MOST_CALM_ROUNDS {
            self.now += Duration::from_secs(2);
            while self.target.deliver_late() {}
            self.capture(true)?;
            let is_done = self.work(10_000)?;
            // The second round commits what the first has left open.
            if std::mem::replace(&mut was_done, is_done) && is_done {
                return Ok(());
            }
        }
        Err(Invariant::Progress.broken("under rules, a sink never catches up"))
    }
}
