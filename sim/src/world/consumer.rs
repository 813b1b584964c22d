//! One process that reads the log with the engine's reader, and has its output proofread.

use binspool_formats::{Destination, EncoderOptions, encoder};
use binspool_log::read::{ReadOptions, ReadStep, Reader};
use binspool_types::change::Content;
use binspool_types::error::{ChangeError, Error};
use binspool_types::print::Output;
use binspool_types::row::RowOp;
use binspool_types::value::Rows;

use crate::disk::Directory;
use crate::memory::{Account, charge};
use crate::model::event::skips_cascades;
use crate::model::source::Source;
use crate::oracle::transcript::{Line, Proofreader, Seen, Transcript};
use crate::verdict::{Invariant, Violation};

pub enum Stop {
    Wrong(Violation),
    /// The reader gave an error, which may or may not be called for.
    Complained(Error),
}

pub struct Consumer {
    reader: Option<Reader>,
    pub is_spent: bool,
    read_size: usize,
    pub next_txn: u64,
    transcript: Transcript,
}

impl Consumer {
    /// It asks for `next_txn`, and must get `group`.
    pub fn at(next_txn: u64, group: usize, read_size: usize, source: &Source) -> Self {
        Self {
            reader: None,
            is_spent: false,
            read_size,
            next_txn,
            transcript: Transcript::at(Line::first_from(&source.history, group)),
        }
    }

    pub fn has_started(&self) -> bool {
        self.reader.is_some() || self.is_spent
    }

    pub fn is_inside_transaction(&self) -> bool {
        !self.transcript.is_between_transactions()
    }

    /// The group that it must read next.
    pub fn group(&self) -> usize {
        self.transcript.line.group
    }

    /// Says whether the steps were too few to catch up.
    pub fn read(
        &mut self,
        steps: u64,
        directory: &mut Directory,
        source: &Source,
        seen: &mut Seen,
    ) -> Result<bool, Stop> {
        let mut proofreader = Proofreader {
            transcript: &mut self.transcript,
            source,
            seen,
            verdict: Ok(()),
        };
        let result = charge(Account::Reader, || {
            let mut out = Output::new(Box::new(&mut proofreader), self.read_size);
            let mut encoder = encoder(&EncoderOptions::default());
            let mut reopened = 0;
            let mut step = || {
                let Some(reader) = &mut self.reader else {
                    let (from_txn, read_size) = (self.next_txn, self.read_size);
                    self.reader = Reader::open(
                        directory,
                        &ReadOptions {
                            from_txn,
                            read_size,
                            ..ReadOptions::default()
                        },
                    )?;
                    return Ok(self.reader.is_some());
                };
                let step = reader.visit(directory, &mut |entry| {
                    if let Content::Rows(Rows { head, .. }) = &entry.changes.content {
                        assert_eq!(
                            head.skips_cascades,
                            head.op != RowOp::Insert && skips_cascades(head.table_id),
                            "rows keep their session's foreign_key_checks"
                        );
                    }
                    encoder.encode(&mut entry.changes, Destination::Lines(&mut out))
                })?;
                self.next_txn = reader.next_txn();
                if step == ReadStep::Reopen {
                    reopened += 1;
                    assert!(
                        reopened < 100,
                        "a reader opens an unchanged log again and again"
                    );
                    self.reader = None;
                }
                Ok(step != ReadStep::CaughtUp)
            };
            let end = (0..steps)
                .map(|_| step())
                .find(|more| !matches!(more, Ok(true)));
            out.flush().map_err(ChangeError::Output)?;
            end.unwrap_or(Ok(true))
        });
        proofreader.verdict.map_err(Stop::Wrong)?;
        self.is_spent = result.is_err();
        let wrong = |evidence| Err(Stop::Wrong(Invariant::Prefix.broken(evidence)));
        match result {
            Ok(false) if !self.transcript.is_between_transactions() => {
                wrong("the log ends inside a transaction".into())
            }
            Ok(has_more) => Ok(has_more),
            Err(ChangeError::Failed(error)) => Err(Stop::Complained(error)),
            Err(other) => wrong(format!("the reader failed: {other}")),
        }
    }
}
