//! `binspool run`.

mod observer;
mod plan;
mod reload;
pub mod rules;

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use binspool_capture::capture::EndPoint;
use binspool_io::directory::{Access, Directory};
use binspool_io::flag::Flag;
use binspool_io::network::Protocol;
use binspool_io::{data_dir, report};
use binspool_log::storage::CursorOwner;
use binspool_sinks::StdoutSpec;
use binspool_types::error::Error;

use self::observer::RunObserver;
pub use self::plan::{Plan, RunArgs};
use self::reload::{ReadAgain, Reload, Reloader};
use crate::background::Worker;
use crate::disk_thread::DiskThread;
use crate::monitor::{self, Monitor};
use crate::settings::Settings;
use crate::signals::{self, Signals};
use crate::sink::{self, PrintJob, SinkThreads, WishBoard};
use crate::{driver, first_contact};

const MOST_ROUNDS: u32 = 16;

/// Why a capture has ended, other than by a failure.
enum Ending {
    Arrived,
    /// By a signal, or a closed pipe.
    CutShort,
    /// The file calls for a new connection.
    Replanned,
}

pub fn run(options: RunArgs, settings: &Settings, read_again: ReadAgain) -> Result<(), Error> {
    let plan = options.plan(settings)?;
    signals::block_on(async |signals| {
        serve(
            plan,
            signals,
            Some(Reloader::new(settings.clone(), read_again)?),
        )
        .await
    })
}

/// Without a reloader, it runs inside another command, which shows the progress.
pub async fn serve(
    mut plan: Plan,
    mut signals: Signals,
    reloader: Option<Reloader>,
) -> Result<(), Error> {
    let sinks = plan.sinks.others.iter().filter_map(|sink| sink.server());
    tokio::select! {
        verified = async {
            first_contact::verify(sinks.chain([(&plan.url, Protocol::MySql)])).await?;
            rules::verify(&plan).await
        } => verified?,
        () = signals.received() => return Ok(()),
    }
    let _lock = data_dir::claim(&plan.dir)?;
    tokio::select! {
        resumed = sink::resume(&plan.sinks.others, &plan.dir, &mut plan.config, plan.lease.is_standby) => resumed?,
        () = signals.received() => return Ok(()),
    }
    let listener = match &plan.metrics {
        Some(address) => Some(monitor::listen(address).await?),
        None => None,
    };
    let prints_to_terminal = plan.sinks.stdout.is_some() && io::stdout().is_terminal();
    let shows_progress = reloader.is_some() && report::can_show_progress() && !prints_to_terminal;
    let monitor = Monitor::start(&plan.dir, &plan.config, listener, shows_progress);
    if reloader.is_some() {
        sink::warn_of_idle_cursors(&plan.sinks, &plan.dir);
    }
    let mut run = Run {
        plan,
        monitor: &monitor,
        board: WishBoard::default(),
        signals,
        reloader,
    };
    let result = run.capture_until_whole().await;
    monitor.finish(&result).await;
    result
}

struct Run<'a> {
    plan: Plan,
    monitor: &'a Monitor,
    board: WishBoard,
    signals: Signals,
    reloader: Option<Reloader>,
}

impl Run<'_> {
    /// A sink may find only at the end of the log that it lacks a table. Capture then starts again to copy that.
    async fn capture_until_whole(&mut self) -> Result<(), Error> {
        let mut rounds = 0;
        while rounds < MOST_ROUNDS {
            match self.capture().await? {
                Ending::Replanned => self.monitor.reconfigure(&self.plan.config),
                Ending::Arrived
                    if self.plan.config.until == Some(EndPoint::End) && !self.board.is_empty() =>
                {
                    rounds += 1
                }
                Ending::Arrived | Ending::CutShort => return Ok(()),
            }
            self.plan
                .config
                .from
                .take_if(|_| sink::has_begun(&self.plan.dir));
            self.plan.config.wall_clock = monitor::wall_clock();
        }
        Err(Error::transient(
            "the source keeps changing in ways that call for new copies, so some tables are not whole yet",
            "Run again, or without --until",
        ))
    }

    fn print(&self, capture_ended: &Flag) -> Option<Worker> {
        let StdoutSpec {
            name,
            format,
            delivery,
            filter,
            rules,
        } = self.plan.sinks.stdout.clone()?;
        let job = PrintJob {
            owner: Some(CursorOwner::Sink(name)),
            filter,
            rules,
            delivery,
            ..PrintJob::new(&self.plan.dir, format)
        };
        let capture_ended = capture_ended.clone();
        // Capture unparks it at each commit.
        Some(Worker::spawn(move |stop| {
            job.run(&capture_ended, stop, |_| {
                thread::park_timeout(Duration::from_millis(500))
            })
        }))
    }

    async fn capture(&mut self) -> Result<Ending, Error> {
        let capture_ended = Flag::default();
        let mut printer = self.print(&capture_ended);
        let Self {
            plan,
            monitor,
            board,
            signals,
            reloader,
        } = self;
        let threads = RefCell::new(SinkThreads::new(monitor, board));
        threads
            .borrow_mut()
            .run(&plan.sinks, &plan.dir, &plan.config, plan.lease);
        let new_sinks = Cell::new(None);
        let mut observer = RunObserver::new(
            &plan.dir,
            &threads,
            printer.as_ref().map(Worker::thread),
            monitor,
            board,
            &new_sinks,
        );
        let (mut ending, mut printed, mut next_plan) = (Ending::Arrived, None, None);
        let reload = async {
            let Some(reloader) = reloader else {
                return pending().await;
            };
            loop {
                match reloader.next(next_plan.as_ref().unwrap_or(&*plan)).await {
                    Reload::Sinks(next) => {
                        threads
                            .borrow_mut()
                            .run(&next.sinks, &next.dir, &next.config, next.lease);
                        new_sinks.set(Some(next.config.clone()));
                        next_plan = Some(*next);
                    }
                    Reload::Capture(next) => {
                        next_plan = Some(*next);
                        return Ending::Replanned;
                    }
                    Reload::Exit => return Ending::CutShort,
                }
            }
        };
        let stop = async {
            ending = tokio::select! {
                () = signals.received() => Ending::CutShort,
                ending = reload => ending,
                Some(result) = async { Some(printer.as_mut()?.ended().await) } => {
                    printed = Some(result);
                    Ending::CutShort
                }
            };
        };
        let mut disk = DiskThread::spawn(Directory::new(&plan.dir, Access::Write));
        let captured = tokio::select! {
            biased;
            // First, since a busy capture uses up the task's turn and would starve it.
            never = monitor.probe(&plan.network) => match never {},
            captured = driver::drive(plan.config.clone(), &plan.network, &mut disk, &mut observer, stop) => captured,
        };
        let captured = observer
            .watchdog
            .check()
            .and(captured.map_err(|error| plan.network.explain(error)));

        // What was committed before a failure is still delivered.
        capture_ended.set();
        threads.borrow().capture_ended(captured.is_err());
        observer.wake_sinks();
        let mut wait_for_stop = async || {
            if matches!(ending, Ending::Arrived) {
                signals.received().await;
                ending = Ending::CutShort;
            }
        };
        let delivered = match (printed, printer) {
            (None, Some(printer)) => printer.join(wait_for_stop()).await,
            (printed, _) => printed.unwrap_or(Ok(())),
        };
        let joined = threads.into_inner().join(wait_for_stop()).await;
        if let Some(next) = next_plan {
            *plan = next;
        }
        captured.and(delivered).and(joined).map(|()| ending)
    }
}
