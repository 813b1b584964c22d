//! Eager delivery: goes ahead of a reader into the open transaction, and says what became of it.

use std::str::FromStr;

use binspool_types::error::ChangeError;

use super::entry::Entry;
use super::options::ReadOptions;
use super::preview::{Preview, PreviewStep};
use super::reader::{Pass, ReadStep, Reader};
use crate::disk::Disk;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    #[default]
    Committed,
    Eager,
}

impl FromStr for Delivery {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match &*word.to_ascii_lowercase() {
            "committed" => Ok(Self::Committed),
            "eager" => Ok(Self::Eager),
            _ => Err("choose one of committed, eager"),
        }
    }
}

/// After any but `Read`, the sink makes its output and then its new state durable before the next
/// step. One that starts in the state "ahead" writes an undo marker first. So an undo is never
/// missed, and never follows the `last` of its transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EagerStep {
    Read(ReadStep),
    /// The sink is ahead from now on: uncommitted changes with this `txn` follow.
    Ahead(u64),
    /// The changes that were handed over are committed, and the reader goes on with this `index`.
    Confirmed(u64),
    /// The changes that were handed over are void. The sink writes an undo marker for this `txn`.
    Undone(u64),
}

/// Reads ahead of one reader, and lasts as long as that does.
pub struct Eager {
    options: ReadOptions,
    preview: Option<Preview>,
}

impl Eager {
    /// `options` are the reader's. Only the `json` format needs nothing from a commit.
    pub fn new(options: &ReadOptions) -> Self {
        Self {
            options: options.clone(),
            preview: None,
        }
    }

    /// Call this in place of [`Reader::visit`]. Without `may_lead` it goes no further than what is committed,
    /// and is not ahead once it has caught up.
    pub fn visit(
        &mut self,
        reader: &mut Reader,
        disk: &mut dyn Disk,
        may_lead: bool,
        visitor: &mut impl FnMut(&mut Entry<'_>) -> Result<(), ChangeError>,
    ) -> Result<EagerStep, ChangeError> {
        let is_waiting = matches!(reader.pass, Pass::Between) && reader.next >= reader.mark.visible;
        if let Some(preview) = self.preview.as_mut().filter(|_| is_waiting && may_lead) {
            let advance = preview.advance(disk, visitor);
            // A rollback removes segments, and others take their names.
            disk.close_files();
            match (advance?, preview.announced()) {
                (PreviewStep::Waits, _) => {}
                (PreviewStep::Cut, _) => return Ok(self.give_up()),
                (PreviewStep::Announces, Some(txn)) => return Ok(EagerStep::Ahead(txn)),
                _ => return Ok(EagerStep::Read(ReadStep::Worked)),
            }
        }
        // While there is a preview, the reader is at most in its validating pass, which hands nothing over.
        let step = reader.visit(disk, visitor)?;
        let Some(preview) = &self.preview else {
            if step == ReadStep::CaughtUp && may_lead {
                self.preview = Preview::open(disk, reader, &self.options);
                disk.close_files();
            }
            let has_begun = self.preview.is_some();
            return Ok(EagerStep::Read(if has_begun {
                ReadStep::Worked
            } else {
                step
            }));
        };
        Ok(match (step, reader.pass) {
            (ReadStep::CaughtUp, _) if !may_lead => self.give_up(),
            (ReadStep::Worked, Pass::Between) if !is_waiting => self.give_up(),
            (ReadStep::Worked, Pass::Emit { .. }) => {
                let announced = preview.announced();
                match announced.and_then(|_| preview.hand_back(disk, reader)) {
                    Some(index) => {
                        self.preview = None;
                        EagerStep::Confirmed(index)
                    }
                    None => self.give_up(),
                }
            }
            _ => EagerStep::Read(step),
        })
    }

    fn give_up(&mut self) -> EagerStep {
        let announced = self.preview.take().and_then(|it| it.announced());
        announced.map_or(EagerStep::Read(ReadStep::Worked), EagerStep::Undone)
    }
}
