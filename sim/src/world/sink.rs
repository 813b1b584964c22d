//! One sink through a whole run: its target, the processes that write to it, and what it must end with.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use binspool_capture::capture::Config;
use binspool_capture::spool::SinkProfile;
use binspool_delivery::{
    Checkpoint, DriverConfig, DriverStep, FillOptions, Sink, SinkDriver, Tracking, WriterIdentity,
};
use binspool_formats::{EncoderOptions, encoder};
use binspool_log::disk::Disk;
use binspool_log::read::ReadOptions;
use binspool_log::storage::{CursorOwner, Wanted};
use binspool_types::change::StatementKinds;
use binspool_types::error::Error;

use crate::disk::{Directory, FaultyDisk, delegate_disk};
use crate::model::history::History;
use crate::oracle::audit::{AuditedSink, Probe};
use crate::oracle::feed::Terms;
use crate::plan::SinkPlan;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{self, reached, tell};
use crate::targets::{Route, Target, TargetKind};
use crate::verdict::{Invariant, Verdict};

pub struct Process {
    pub driver: SinkDriver,
    pub sink: Box<dyn Sink>,
    pub route: Rc<Route>,
    pub is_finishing: bool,
    pub id: u64,
    has_claimed: bool,
    pub probe: Rc<Probe>,
    /// The directory's count of cuts at its first turn.
    earlier_cuts: Option<u64>,
}

/// A process that runs beside the rightful one, on a copy of the directory.
struct Rival {
    process: Process,
    log: Directory,
    turns_left: u64,
}

/// Why the sink may have to stop.
#[derive(Default)]
pub struct Grounds {
    /// Since this process started.
    pub has_had_rival: bool,
    /// A new log has begun without regard to its checkpoint, or retention has kept that from saying where the source stood.
    pub was_missed: bool,
    /// The target was restored from a backup, or emptied.
    pub has_gone_back: bool,
    /// The operator has deleted one of its tables.
    pub has_lost_table: bool,
}

pub struct RunningSink {
    pub plan: SinkPlan,
    pub target: Target,
    pub format: EncoderOptions,
    pub process: Option<Process>,
    pub due_at: Duration,
    pub is_backing_off: bool,
    pub grounds: Grounds,
    pub terms: Terms,
    /// What it must get, if that is no longer what the log holds.
    pub history: Option<Rc<History>>,
    pub backup: Option<Target>,
    /// The whole lines that a follower of its files has seen. `None` after a power loss, which may tear what is unsynced.
    pub followed: Option<Vec<u8>>,
    /// The earliest moment of the history that the copy can be at, and the target's count of commits then.
    pub copy_at: (usize, u64),
    /// Nothing deletes the start of its log.
    pub has_all_history: bool,
    pub has_waiting_groups: bool,
    may_copy: Rc<Cell<bool>>,
    /// What its checkpoint was last seen to want, and whether the running capture has been told.
    pub wanted: Vec<Wanted>,
    pub has_posted: bool,
    rival: Option<Rival>,
    /// The process that has claimed the target last.
    owner: u64,
    rng: Rng,
}

/// The log's disk, for a sink. Its reads meet no faults, or they would draw most of them.
struct SinkDisk<'a>(&'a mut FaultyDisk, &'a Route);

impl SinkDisk<'_> {
    fn operate<T>(
        &mut self,
        is_write: bool,
        work: impl FnOnce(&mut dyn Disk) -> io::Result<T>,
    ) -> io::Result<T> {
        let result = match is_write {
            _ if self.1.is_dead() => Err(io::ErrorKind::Other.into()),
            true => work(self.0),
            false => work(&mut self.0.directory),
        };
        if self.0.blown {
            self.1.kill();
        }
        result
    }
}

delegate_disk!(SinkDisk<'_>);

impl RunningSink {
    pub fn new(plan: SinkPlan, history: &History, mut rng: Rng) -> Self {
        let is_keyed = plan.kind == TargetKind::Kafka;
        Self {
            target: Target::new(
                plan.kind,
                history.dialect.flavor,
                plan.keeps_journal,
                &mut rng,
            ),
            format: EncoderOptions {
                format: plan.format,
                keyed: is_keyed,
                ..EncoderOptions::default()
            },
            process: None,
            due_at: Duration::MAX,
            is_backing_off: false,
            grounds: Grounds::default(),
            terms: Terms {
                start: 0..=0,
                may_lack_copies: false,
                is_keyed,
                may_repeat: plan.kind == TargetKind::Stdout,
                has_changed_logs: false,
            },
            history: None,
            backup: None,
            followed: Some(Vec::new()),
            copy_at: (0, 0),
            has_all_history: false,
            has_waiting_groups: false,
            may_copy: Rc::default(),
            wanted: Vec::new(),
            has_posted: false,
            rival: None,
            owner: 0,
            plan,
            rng,
        }
    }

    pub fn name(&self) -> String {
        format!("{:?}", self.plan.kind)
    }

    /// `None` for `stdout`, whose cursor the model keeps.
    pub fn cursor(&self) -> Option<CursorOwner> {
        (self.plan.kind != TargetKind::Stdout).then(|| CursorOwner::Sink(self.name()))
    }

    pub fn expect_copies(&mut self) {
        self.may_copy.set(true);
        self.has_waiting_groups = true;
    }

    pub fn profile(&self) -> SinkProfile {
        SinkProfile {
            name: self.name(),
            filter: self.plan.kind.filter(),
            is_copy: self.plan.kind.is_copy(),
        }
    }

    /// Says whether there is news for capture.
    pub fn post_wishes(&mut self) -> bool {
        let Some(wanted) = self.process.as_ref().and_then(|it| it.driver.wishes()) else {
            return false;
        };
        let is_news = *wanted != self.wanted || !self.has_posted && !wanted.is_empty();
        wanted.clone_into(&mut self.wanted);
        self.has_posted = true;

        is_news
    }

    /// Its log starts with this group.
    pub fn begin(&mut self, start: usize, history: &History) {
        (self.terms.start, self.copy_at.0) = (start..=start, start);
        self.target.load(&history.states[start]);
        if self.plan.is_backed_up_empty {
            self.backup = self.target.backup();
        }
    }

    pub fn new_process(&mut self, config: &Config, has_faults: bool) -> Process {
        let (rng, plan) = (&mut self.rng, self.plan);
        let route = Route::new(
            rng.fork(),
            if has_faults { plan.failures } else { 0 },
            plan.has_rivals || plan.kind == TargetKind::Http,
        );
        let id = rng.bits();
        let identity = WriterIdentity {
            name: format!("{:?}", plan.kind),
            filters: config.filter.digest(),
            process: u128::from(id).to_le_bytes(),
            fills: FillOptions {
                snapshot: config.snapshot.tables.clone(),
                is_copy: plan.kind.is_copy(),
                copies_all: config.snapshot.tables.as_ref() == Some(&config.filter),
                on_unlogged: config.on_unlogged,
                ..FillOptions::default()
            },
            neighbours: None,
        };
        let mut read = ReadOptions {
            read_size: rng.pick(&[64, 1024, 4096]),
            ..ReadOptions::default()
        };
        (read.filter, read.hidden_parents) = (plan.kind.filter(), plan.kind.is_copy());
        read.statements = match plan.kind {
            TargetKind::Files | TargetKind::Stdout | TargetKind::Http => {
                encoder(&self.format).statements()
            }
            _ => StatementKinds::FOR_COPIES,
        };
        let driver = SinkDriver::new(DriverConfig {
            read,
            delivery: ["committed", "eager"][usize::from(plan.is_eager && !rng.one_in(10))]
                .parse()
                .expect("both are known"),
            tracking: if plan.kind == TargetKind::Stdout {
                Tracking::ByNumber
            } else {
                Tracking::InTarget(identity)
            },
            turn_size: rng.pick(&[1, 1, 8, 1000]),
        });
        let sink = self.target.sink(&route, &self.format);
        let needs_source = self.has_all_history && self.cursor().is_some();
        let probe = Rc::<Probe>::default();
        Process {
            driver,
            sink: Box::new(AuditedSink {
                sink,
                needs_source,
                may_copy: self.may_copy.clone(),
                probe: probe.clone(),
            }),
            probe,
            earlier_cuts: None,
            route,
            id,
            has_claimed: false,
            is_finishing: false,
        }
    }

    pub fn start(&mut self, config: &Config, has_faults: bool) {
        self.process = Some(self.new_process(config, has_faults));
        self.grounds.has_had_rival = self.rival.is_some();
    }

    pub fn read_checkpoint(
        &mut self,
        config: &Config,
        has_faults: bool,
    ) -> Result<Option<Checkpoint>, Error> {
        let found = self
            .new_process(config, has_faults)
            .sink
            .read_checkpoint()?;
        if let Target::Files(folder) = &self.target {
            assert!(
                !folder
                    .borrow()
                    .disk
                    .directory
                    .may_forget(|name| name == ".checkpoint"),
                "a power loss could take back the checkpoint that was read"
            );
        }
        Ok(found)
    }

    /// Ends the process as a signal does.
    pub fn close(&mut self, disk: &mut FaultyDisk) {
        if let Some(mut process) = self.process.take() {
            // A failure here leaves no more behind than a crash does.
            let _ = process
                .driver
                .stop(story::wall_clock(), &mut SinkDisk(disk, &process.route));
        }
    }

    /// Kills the process, or lets it live on as a zombie writer.
    pub fn crash(&mut self, log: &Directory, may_live_on: bool) {
        let Some(process) = self.process.take() else {
            return;
        };
        if may_live_on && self.plan.has_rivals && !process.route.is_dead() && self.rng.one_in(3) {
            reached!(
                Path::Zombie,
                "sink {}: the old process lives on",
                self.name()
            );
            return self.add_rival(process, log);
        }
        process.route.kill();
    }

    pub fn add_rival(&mut self, process: Process, log: &Directory) {
        self.end_rival();
        self.rival = Some(Rival {
            process,
            log: log.copy(),
            turns_left: self.rng.skewed(60),
        });
        self.grounds.has_had_rival = true;
    }

    pub fn lift_faults(&mut self) {
        self.end_rival();
        self.process
            .iter()
            .for_each(|process| process.route.odds.set(0));
        if let Some(folder) = self.target.folder() {
            folder.borrow_mut().disk.mend();
        }
    }

    pub fn end_rival(&mut self) {
        self.rival
            .take()
            .inspect(|rival| rival.process.route.kill());
    }

    /// A rival may stop for any reason.
    pub fn let_rival_work(&mut self) -> Verdict {
        let Some(mut rival) = self.rival.take() else {
            return Ok(());
        };
        let step = self.drive(&mut rival.process, &mut rival.log)?;
        rival.turns_left -= 1;
        if step.is_ok() && rival.turns_left > 0 {
            self.rival = Some(rival);
        }
        Ok(())
    }

    /// `None` if no process is alive.
    pub fn turn(&mut self, disk: &mut FaultyDisk) -> Verdict<Option<Result<DriverStep, Error>>> {
        let Some(mut process) = self.process.take() else {
            return Ok(None);
        };
        let route = process.route.clone();
        let step = self.drive(&mut process, &mut SinkDisk(disk, &route))?;
        let cuts = disk.directory.cuts - *process.earlier_cuts.get_or_insert(disk.directory.cuts);
        let may_undo = process.is_finishing || self.has_waiting_groups || route.is_dead();
        if process.probe.undos.get() > cuts && !may_undo {
            return Err(Invariant::Delivery.broken("rows were undone that the log has kept"));
        }
        self.process = Some(process);
        Ok((!route.is_dead()).then_some(step))
    }

    pub fn drive(
        &mut self,
        process: &mut Process,
        log: &mut dyn Disk,
    ) -> Verdict<Result<DriverStep, Error>> {
        let was_connected = process.driver.next_txn().is_some();
        let step = process
            .driver
            .turn(story::wall_clock(), log, &mut *process.sink);
        if let Ok(DriverStep::Failed(error, _)) = &step {
            tell!("sink {}: {}", self.name(), error.cause);
        }
        if !was_connected && process.driver.next_txn().is_some() {
            tell!(
                "sink {}: process {:04x} has the target, and reads from txn {:?}",
                self.name(),
                process.id >> 48,
                process.driver.next_txn()
            );
            if self.owner == 0 && self.plan.is_backed_up_empty && self.rng.one_in(2) {
                self.backup = self.target.backup();
            }
            let earlier = std::mem::replace(&mut self.owner, process.id);
            if std::mem::replace(&mut process.has_claimed, true) && earlier != process.id {
                return Err(Invariant::Refusal
                    .broken("a writer that was replaced has taken its target back"));
            }
        }
        Ok(step)
    }
}
