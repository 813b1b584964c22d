//! Joins capture with the sinks, the monitor and the commands that leave requests.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::thread::Thread;

use binspool_capture::capture::{Config, Status};
use binspool_capture::notice::Notice;
use binspool_capture::snapshot::{Request, RowRepair, Wishes};
use binspool_log::storage::Mark;

use crate::driver::{Alarm, Observer};
use crate::monitor::Monitor;
use crate::requests::Requests;
use crate::sink::{SinkThreads, WishBoard};
use crate::watchdog::Watchdog;

pub struct RunObserver<'a, 'monitor> {
    threads: &'a RefCell<SinkThreads<'monitor>>,
    printer: Option<Thread>,
    monitor: &'a Monitor,
    requests: Requests,
    row_repairs: Requests,
    board: &'a WishBoard,
    /// What capture was last told.
    wishes: Wishes,
    new_sinks: &'a Cell<Option<Config>>,
    pub watchdog: Watchdog,
}

impl<'a, 'monitor> RunObserver<'a, 'monitor> {
    pub fn new(
        dir: &Path,
        threads: &'a RefCell<SinkThreads<'monitor>>,
        printer: Option<Thread>,
        monitor: &'a Monitor,
        board: &'a WishBoard,
        new_sinks: &'a Cell<Option<Config>>,
    ) -> Self {
        Self {
            threads,
            printer,
            monitor,
            requests: Requests::new(dir),
            row_repairs: Requests::of_row_repairs(dir),
            board,
            wishes: Wishes::new(),
            new_sinks,
            watchdog: Watchdog::new(dir),
        }
    }

    pub fn wake_sinks(&self) {
        self.threads.borrow().wake();
        self.printer.iter().for_each(Thread::unpark);
    }
}

impl Observer for RunObserver<'_, '_> {
    fn notice(&mut self, notice: &Notice) {
        crate::notices::report(notice);
    }

    fn committed(&mut self, mark: &Mark) {
        self.wake_sinks();
        self.watchdog.committed(mark);
    }

    fn alarm(&mut self) -> Option<Alarm> {
        self.watchdog
            .check()
            .err()
            .map(Alarm::Fail)
            .or_else(|| self.monitor.take_finding().map(Alarm::Reconnect))
    }

    fn requests(&mut self) -> Option<Vec<Request>> {
        self.requests.look()
    }

    fn row_repair(&mut self) -> Option<RowRepair> {
        self.row_repairs.look()?.pop()
    }

    fn sinks(&mut self) -> Option<Config> {
        self.new_sinks.take()
    }

    fn wishes(&mut self) -> Option<Wishes> {
        let wishes = self.board.wishes();
        (std::mem::replace(&mut self.wishes, wishes.clone()) != wishes).then_some(wishes)
    }

    fn status(&mut self, status: Status) {
        self.monitor.update(status);
    }
}
