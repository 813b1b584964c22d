//! Prints the log to standard output as it grows, for `read` and for the stdout sink. A holder's
//! cursor is saved about once a second, after the lines before it are taken: at least once.

mod eager;
mod place;

use std::path::Path;
use std::time::Duration;

use binspool_log::read::{Delivery, ReadOptions};
use binspool_log::storage::{Holder, Mark};
use binspool_types::error::Error;

use self::place::Place;
pub use self::place::advance;
use crate::background::Flag;
use crate::directory::{Access, Directory, blame};
use crate::output::raw_stdout;
use crate::printer::{Printed, Printer};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// Looking at the clock after every record would show in a profile.
const RECORDS_PER_LOOK: u32 = 256;

pub struct Feed<'a> {
    pub path: &'a Path,
    /// A `from_txn` other than zero beats the cursor.
    pub options: ReadOptions,
    pub holder: Option<Holder>,
    pub ack: Ack,
    /// Only a feed with a holder can be eager.
    pub delivery: Delivery,
    /// Once this is set, the feed ends at what is committed then.
    pub finish: &'a Flag,
    pub stop: &'a Flag,
}

/// What moves a consumer's cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Ack {
    Auto,
    Manual,
}

impl Feed<'_> {
    /// `wait` is called when all is printed, with whether there was anything, and returns within a second.
    pub fn run(mut self, mut wait: impl FnMut(bool)) -> Result<(), Error> {
        let mut place = loop {
            let is_final = self.finish.is_set();
            match Mark::read(&mut Directory::new(self.path, Access::Read)) {
                Ok(Some(mark))
                    if self.holder.is_some() && self.options.from_txn > mark.next_txn =>
                {
                    return Err(Error::usage(
                        format!(
                            "--from-txn {} is past the log's end, so the consumer would miss all that comes before it",
                            self.options.from_txn
                        ),
                        format!(
                            "To start with the next transaction, give --from-txn {}",
                            mark.next_txn
                        ),
                    ));
                }
                Ok(Some(mark)) => {
                    break self
                        .holder
                        .take()
                        .map(|holder| Place::open(self.path, mark.log_id, holder, self.ack))
                        .transpose()?;
                }
                Ok(None) if is_final || self.stop.is_set() => return Ok(()),
                Ok(None) => wait(false),
                Err(failure) => return Err(blame(self.path, failure.into())),
            }
        };
        if let Some(Err(error)) = place.as_mut().map(|place| self.undo_earlier(place)) {
            return self.conclude(Err(error));
        }
        match &mut place {
            Some(place) if self.options.from_txn == 0 => {
                self.options.from_txn = place.cursor.next_txn
            }
            Some(place) if self.options.from_txn < place.cursor.next_txn => {
                place.move_back(self.options.from_txn)?
            }
            _ => {}
        }
        if let (Delivery::Eager, Some(place)) = (self.delivery, &mut place) {
            return self.run_eagerly(place, wait);
        }
        let mut printer = Printer::to_stdout(self.path, self.options)?;
        let (mut end, stdout) = (None, raw_stdout()?);
        loop {
            if end.is_none() && self.finish.is_set() {
                end = Some(printer.end_txn()?);
            }
            let (before, mut records) = (printer.next_txn(), 0);
            let printed = printer.print(|next_txn| {
                records = (records + 1) % RECORDS_PER_LOOK;
                self.stop.is_set()
                    || end.is_some_and(|end| next_txn >= end)
                    || records == 0 && place.as_ref().is_some_and(Place::is_due)
            });
            let is_done = match printed {
                Ok(Printed::PipeClosed) => return Ok(()),
                Ok(printed) => {
                    self.stop.is_set()
                        || end.is_some_and(|end| {
                            printed == Printed::Everything || printer.next_txn() >= end
                        })
                }
                Err(_) => true,
            };
            if let Some(place) = &mut place {
                place.printed(printer.written_txn());
                if is_done {
                    place.close(self.stop)?;
                } else if place.is_due() {
                    place.save()?;
                }
            }
            if printed? == Printed::Everything && !is_done {
                let has_printed = printer.next_txn() != before;
                // Otherwise it would hold its consumer's name until the next change comes.
                if !has_printed && stdout.is_closed_within(Duration::ZERO) {
                    return place
                        .as_mut()
                        .map_or(Ok(()), |place| place.close(self.stop));
                }
                wait(has_printed);
            }
            if is_done {
                return Ok(());
            }
        }
    }
}
