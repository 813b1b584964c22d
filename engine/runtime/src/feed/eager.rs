//! The stdout sink under eager delivery. Its cursor says whether it is ahead of the commits.

use std::io;
use std::time::Instant;

use binspool_formats::Output;
use binspool_log::disk::Disk;
use binspool_log::read::{Eager, EagerStep, ReadOptions, Reader, Step, undo_line};
use binspool_log::storage::LogFailure;
use binspool_types::change::RenderError;
use binspool_types::error::Error;

use super::{Feed, Place, RECORDS_PER_LOOK, SAVE_INTERVAL};
use crate::directory::{Access, Directory};
use crate::output::raw_stdout;
use crate::printer::{buffered, cut_short};

impl Feed<'_> {
    pub(super) fn run_eagerly(
        &self,
        place: &mut Place,
        wait: impl FnMut(bool),
    ) -> Result<(), Error> {
        let mut out = buffered(raw_stdout()?);
        let printed = self.print_eagerly(place, &mut out, wait);
        let flushed = out.flush().map_err(RenderError::Output);
        self.conclude(printed.and(flushed))
    }

    /// Takes back what an earlier process printed ahead, whatever this one's delivery.
    pub(super) fn undo_earlier(&self, place: &mut Place) -> Result<(), RenderError> {
        if place.cursor.is_ahead {
            let txn = place.cursor.next_txn;
            let line = undo_line(&self.options.format, txn);
            io::Write::write_all(&mut raw_stdout()?, line.as_bytes())
                .map_err(RenderError::Output)?;
            place.turn(txn, false, self.stop)?;
        }
        Ok(())
    }

    /// A closed pipe is no failure.
    pub(super) fn conclude(&self, result: Result<(), RenderError>) -> Result<(), Error> {
        result.or_else(|error| cut_short(self.path, error, "Try --delivery committed").map(drop))
    }

    fn print_eagerly(
        &self,
        place: &mut Place,
        out: &mut Output<'_>,
        mut wait: impl FnMut(bool),
    ) -> Result<(), RenderError> {
        let mut log = Directory::new(self.path, Access::Read);
        let (mut reader, mut eager) = self.open(&mut log, self.options.from_txn)?;
        let (mut opened_at, mut records, mut has_worked) = (Instant::now(), 0, false);
        loop {
            let is_finishing = self.finish.is_set();
            let step = eager.visit(&mut reader, &mut log, !is_finishing, &mut |changes| {
                changes.render(out)
            })?;
            let is_idle = step == EagerStep::Read(Step::CaughtUp);
            let is_done = self.stop.is_set() || is_idle && is_finishing;
            let is_busy = step == EagerStep::Read(Step::Worked);
            records = (records + 1) % RECORDS_PER_LOOK;
            let may_look = records == 0 || !is_busy;
            let is_due = is_done || may_look && opened_at.elapsed() >= SAVE_INTERVAL;
            if is_due || !is_busy {
                out.flush().map_err(RenderError::Output)?;
            }
            match step {
                EagerStep::Ahead(txn) => place.turn(txn, true, self.stop)?,
                EagerStep::Confirmed(_) => place.turn(place.cursor.next_txn, false, self.stop)?,
                EagerStep::Undone(_) => self.undo_earlier(place)?,
                EagerStep::Read(Step::Reopen) => {
                    self.undo_earlier(place)?;
                    log.close_files();
                    (reader, eager) = self.open(&mut log, reader.next_txn())?;
                }
                EagerStep::Read(_) => {}
            }
            if is_due {
                if !place.cursor.is_ahead {
                    place.printed(reader.next_txn());
                    if is_done {
                        place.close(self.stop)?
                    } else {
                        place.save()?
                    }
                }
                // Open files keep the space of deleted segments.
                log.close_files();
                opened_at = Instant::now();
            }
            if is_done {
                return Ok(());
            }
            if is_idle {
                wait(has_worked);
            }
            has_worked = !is_idle;
        }
    }

    fn open(&self, log: &mut Directory, from_txn: u64) -> Result<(Reader, Eager), RenderError> {
        let options = ReadOptions {
            from_txn,
            ..self.options.clone()
        };
        let reader = Reader::open(log, &options)?.ok_or(LogFailure::NoMark)?;
        Ok((reader, Eager::new(&options)))
    }
}
