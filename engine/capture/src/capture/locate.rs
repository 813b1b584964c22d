//! Finds the position that a GTID set stands for, or the GTID set that a position stands for.
//! With both known, every other dump goes by position.

use binspool_mysql::binlog::{Event, Handler, Origin, kind};
use binspool_mysql::fault::Fault;
use binspool_mysql::position::{FIRST_EVENT, Fingerprint, Place, Position, SourceCursor};
use binspool_types::error::Error;
use binspool_types::gtid::GtidSet;
use binspool_types::server::Flavor;

use super::facts::Facts;

pub(super) struct Locator {
    cursor: SourceCursor,
    goal: Goal,
    /// The current event's header says that it follows the goal. Its checksum has yet to agree.
    is_at_goal: bool,
    is_done: bool,
}

enum Goal {
    /// The server skips our transactions: we want the first that it sends, or else this end.
    FirstUnseen { end: Position },
    /// The file is read from its start.
    Offset {
        offset: u64,
        is_end: bool,
        last_transaction: u64,
        has_previous: bool,
    },
}

impl Locator {
    pub fn after(gtids: GtidSet, facts: &Facts) -> Self {
        // With one MariaDB domain, all of ours lie before the first that is not.
        let may_overlap = facts.flavor() == Flavor::MySql || gtids.latest().len() > 1;
        let overlap_until = may_overlap.then(|| facts.end.clone());
        let cursor = SourceCursor {
            gtids,
            overlap_until,
            ..facts.cursor_at(&facts.end)
        };
        Self {
            cursor,
            goal: Goal::FirstUnseen {
                end: facts.end.clone(),
            },
            is_at_goal: false,
            is_done: false,
        }
    }

    pub fn at(position: &Position, facts: &Facts) -> Self {
        let goal = Goal::Offset {
            offset: position.offset,
            is_end: *position == facts.end,
            last_transaction: FIRST_EVENT,
            has_previous: false,
        };
        let mut cursor = facts.cursor_at(&Position {
            file: position.file.clone(),
            offset: FIRST_EVENT,
        });
        cursor.gtids.extend(&facts.purged);
        Self {
            cursor,
            goal,
            is_at_goal: false,
            is_done: false,
        }
    }

    pub fn found(&self) -> Option<&SourceCursor> {
        self.is_done.then_some(&self.cursor)
    }

    fn not_a_boundary(&self, offset: u64, last_transaction: u64) -> Fault {
        let file = &self.cursor.file;
        Error::usage(
            format!("--from {file}:{offset} is not a position between two transactions"),
            format!("The nearest before it is {file}:{last_transaction}"),
        )
        .into()
    }
}

impl Handler for Locator {
    fn is_ready(&self) -> bool {
        !self.is_done
    }

    fn admit(&mut self, origin: &Origin) -> Result<bool, Fault> {
        let event_kind = origin.header.kind;
        let starts_transaction = kind::is_gtid(event_kind) || event_kind == kind::INCIDENT;
        match &mut self.goal {
            Goal::FirstUnseen { .. } if starts_transaction => {
                self.cursor.place = Place::at(origin.offset);
                self.is_at_goal = true;
            }
            Goal::FirstUnseen { .. } => {}
            Goal::Offset {
                offset,
                last_transaction,
                has_previous,
                ..
            } => {
                *has_previous |= starts_transaction;
                let is_boundary = starts_transaction || kind::is_between_transactions(event_kind);
                if origin.offset >= *offset && *has_previous {
                    // A position within the file's first events means the start of its first transaction.
                    let is_found = is_boundary
                        && (origin.offset == *offset || *last_transaction == FIRST_EVENT);
                    let (offset, last_transaction) = (*offset, *last_transaction);
                    self.is_at_goal = is_found
                        .then_some(true)
                        .ok_or_else(|| self.not_a_boundary(offset, last_transaction))?;
                } else if starts_transaction {
                    *last_transaction = origin.offset;
                }
            }
        }
        Ok(!self.is_at_goal && kind::is_between_transactions(event_kind))
    }

    fn handle(&mut self, _: &Origin, event: Event<'_>) -> Result<(), Fault> {
        let cursor = &mut self.cursor;
        match (&mut self.goal, event) {
            (Goal::FirstUnseen { .. }, Event::File { name, created, .. }) => {
                (cursor.file, cursor.file_created) = (name.to_owned(), Some(created))
            }
            (Goal::FirstUnseen { end }, Event::Heartbeat { offset })
                if end.is_reached_by_heartbeat(&cursor.file, offset) =>
            {
                cursor.file_created.take_if(|_| cursor.file != end.file);
                (cursor.file, cursor.place) = (end.file.clone(), Place::at(end.offset));
                self.is_done = true;
            }
            (Goal::Offset { .. }, Event::File { name, created, .. }) if name == cursor.file => {
                cursor.file_created = Some(created)
            }
            // The file has ended.
            (
                &mut Goal::Offset {
                    offset,
                    last_transaction,
                    ..
                },
                Event::File { .. } | Event::Heartbeat { .. },
            ) => {
                if cursor.place.offset != offset
                    && (cursor.place.offset < offset || last_transaction != FIRST_EVENT)
                {
                    return Err(self.not_a_boundary(offset, last_transaction));
                }
                self.is_done = true;
            }
            (Goal::Offset { has_previous, .. }, Event::PreviousGtids(mut previous)) => {
                previous.extend(&cursor.gtids);
                cursor.gtids = previous;
                *has_previous = true;
            }
            (
                Goal::Offset { .. },
                Event::Gtid {
                    gtid: Some(gtid), ..
                },
            ) => cursor.gtids.insert(&gtid),
            _ => {}
        }
        Ok(())
    }

    fn verified(&mut self, origin: &Origin, event: Fingerprint) -> Result<(), Fault> {
        self.is_done |= self.is_at_goal;
        if let Goal::Offset {
            offset,
            is_end,
            has_previous,
            ..
        } = self.goal
            && !self.is_done
        {
            self.cursor.place.pass(origin.offset, event);
            self.is_done = is_end && has_previous && self.cursor.place.offset == offset;
        }
        Ok(())
    }
}
