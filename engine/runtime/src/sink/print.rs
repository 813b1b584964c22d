//! Drives the stdout sink, for `run`, `read` and `decode`. Unlike another sink, it ends at its first failure.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use binspool_delivery::rules::Rules;
use binspool_delivery::{DriverConfig, DriverStep, SinkDriver, Tracking};
use binspool_formats::{EncoderOptions, encoder};
use binspool_io::cursor_file::CursorFile;
use binspool_io::directory::{Access, Directory, blame};
use binspool_io::flag::Flag;
use binspool_log::read::{Delivery, ReadOptions, txns_within};
use binspool_log::storage::{CursorOwner, Mark};
use binspool_sinks::stdout::transport::CursorStore;
use binspool_sinks::stdout::{StandardOutput, StdoutSink};
use binspool_types::error::Error;
use binspool_types::filter::Filter;

use crate::clock::{Clock, TURN_SIZE};

pub struct PrintJob {
    pub dir: PathBuf,
    pub format: EncoderOptions,
    pub filter: Filter,
    pub rules: Arc<Rules>,
    /// Any but zero beats the cursor.
    pub from_txn: u64,
    /// The job ends after this transaction.
    pub to_txn: u64,
    /// Transactions that commit at other times are passed over.
    pub seconds: Range<u64>,
    pub owner: Option<CursorOwner>,
    /// Whether printing moves the cursor. Otherwise only `binspool ack` does.
    pub acks: bool,
    /// Only a job with an owner can be eager.
    pub delivery: Delivery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Printed {
    /// All that is committed.
    Everything,
    /// The caller wanted a pause.
    Part,
    /// Nobody reads the output any more.
    PipeClosed,
}

pub struct Printer {
    dir: PathBuf,
    log: Directory,
    driver: SinkDriver,
    sink: StdoutSink,
    clock: Clock,
}

impl PrintJob {
    /// Prints the whole log in `dir`, and keeps no cursor.
    pub fn new(dir: &Path, format: EncoderOptions) -> Self {
        Self {
            dir: dir.to_owned(),
            format,
            filter: Filter::everything(),
            rules: Arc::default(),
            from_txn: 0,
            to_txn: u64::MAX,
            seconds: ReadOptions::default().seconds,
            owner: None,
            acks: true,
            delivery: Delivery::Committed,
        }
    }

    /// Prints until `stop` is set, or until `finish` is and all that was committed then is printed.
    /// `wait` is called when all is printed, with whether there was anything, and returns within a second.
    pub fn run(
        mut self,
        finish: &Flag,
        stop: &Flag,
        mut wait: impl FnMut(bool),
    ) -> Result<(), Error> {
        let mark = loop {
            let is_final = finish.is_set();
            match read_mark(&self.dir)? {
                Some(mark) => break mark,
                None if is_final || stop.is_set() => return Ok(()),
                None => wait(false),
            }
        };
        self.seek_by_time(&mark, finish.is_set())?;
        let mut cursor = self.open_cursor(&mark)?;
        let mut printer = self.printer(cursor.take_if(|_| self.acks), stop)?;
        let mut is_finishing = false;
        let end_txn = self.to_txn.saturating_add(1);
        let has_arrived = |printer: &Printer| printer.driver.next_txn() >= Some(end_txn);
        if self.to_txn != u64::MAX {
            printer.driver.finish_before(end_txn);
        }
        while !stop.is_set() {
            if !is_finishing && finish.is_set() {
                is_finishing = true;
                let next_txn = read_mark(&self.dir)?.map_or(0, |mark| mark.next_txn);
                printer.driver.finish_before(next_txn.min(end_txn));
            }
            let before = printer.driver.next_txn();
            match printer.print(|| stop.is_set() || !is_finishing && finish.is_set())? {
                Printed::PipeClosed => return Ok(()),
                Printed::Part => {}
                Printed::Everything if is_finishing || has_arrived(&printer) => break,
                Printed::Everything => wait(printer.driver.next_txn() != before),
            }
        }
        printer.close()
    }

    /// Narrows the numbers to the segments that have commits of the wanted times. `is_final` says that no later ones count.
    fn seek_by_time(&mut self, mark: &Mark, is_final: bool) -> Result<(), Error> {
        if self.seconds == ReadOptions::default().seconds {
            return Ok(());
        }
        let log = &mut Directory::new(&self.dir, Access::Read);
        let txns = txns_within(log, mark, &self.seconds);
        let txns = txns.map_err(|failure| blame(&self.dir, failure.into()))?;
        if self.seconds.start > 0 {
            self.from_txn = self.from_txn.max(txns.start);
        }
        if is_final {
            self.to_txn = self.to_txn.min(txns.end.saturating_sub(1));
        }
        Ok(())
    }

    /// Also settles `from_txn`.
    fn open_cursor(&mut self, mark: &Mark) -> Result<Option<CursorFile>, Error> {
        let Some(owner) = self.owner.clone() else {
            return Ok(None);
        };
        if self.from_txn > mark.next_txn {
            return Err(Error::usage(
                format!(
                    "--from-txn {} is past the log's end, so the consumer would miss all that comes before it",
                    self.from_txn
                ),
                format!(
                    "To start with the next transaction, give --from-txn {}",
                    mark.next_txn
                ),
            ));
        }
        let mut file = CursorFile::open(&self.dir, mark.log_id, owner)?;
        let saved = file.cursor().next_txn;
        if self.from_txn == 0 {
            self.from_txn = saved;
        } else if self.from_txn < saved && self.acks {
            // History has to be held before it is read again.
            file.set(self.from_txn, false)
                .map_err(|failure| blame(&self.dir, failure.into()))?;
        }
        Ok(Some(file))
    }

    pub fn printer(&self, cursor: Option<CursorFile>, stop: &Flag) -> Result<Printer, Error> {
        let read = ReadOptions {
            filter: self.filter.clone(),
            stage: self.rules.stage_for_reader(),
            statements: encoder(&self.format).statements(),
            to_txn: self.to_txn,
            seconds: self.seconds.clone(),
            ..ReadOptions::default()
        };
        let pipe = Box::new(StandardOutput::new(&self.format, stop.clone())?);
        let cursor = cursor.map(|file| Box::new(file) as Box<dyn CursorStore>);
        Ok(Printer {
            dir: self.dir.clone(),
            log: Directory::new(&self.dir, Access::Read),
            driver: SinkDriver::new(DriverConfig {
                read,
                delivery: self.delivery,
                tracking: Tracking::ByNumber,
                turn_size: TURN_SIZE,
            }),
            sink: StdoutSink::new(pipe, cursor, self.from_txn),
            clock: Clock::start(),
        })
    }
}

impl Printer {
    /// Prints until it has caught up, or `pause` says so.
    pub fn print(&mut self, pause: impl Fn() -> bool) -> Result<Printed, Error> {
        while !pause() {
            let now = Instant::now();
            self.log.refresh(now);
            match self
                .driver
                .turn(self.clock.at(now), &mut self.log, &mut self.sink)
            {
                Ok(DriverStep::Worked) => {}
                Ok(DriverStep::Idle(_) | DriverStep::Waiting(_)) => return Ok(Printed::Everything),
                Ok(DriverStep::Failed(error, _)) | Err(error) => return self.explain(error),
            }
        }
        Ok(Printed::Part)
    }

    /// Writes what is still buffered, and saves the cursor.
    pub fn close(mut self) -> Result<(), Error> {
        self.driver
            .stop(self.clock.at(Instant::now()), &mut self.log)
            .or_else(|error| self.explain(error).map(drop))
    }

    /// A closed pipe is no failure.
    fn explain(&self, error: Error) -> Result<Printed, Error> {
        match self.sink.output_failure(&error) {
            Some(io::ErrorKind::BrokenPipe) => Ok(Printed::PipeClosed),
            Some(_) => Err(error),
            None => Err(blame(&self.dir, error)),
        }
    }
}

fn read_mark(dir: &Path) -> Result<Option<Mark>, Error> {
    Mark::read(&mut Directory::new(dir, Access::Read)).map_err(|failure| blame(dir, failure.into()))
}
