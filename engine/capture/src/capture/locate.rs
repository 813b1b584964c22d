//! Finds the position that a GTID set stands for, or the GTID set that a position stands for.
//! With both known, every other dump goes by position.

use binspool_mysql::binlog::{Event, Handler, Origin, kind};
use binspool_mysql::position::{EventBoundary, FIRST_EVENT, Fingerprint, Position, SourceCursor};
use binspool_mysql::stream_error::StreamError;
use binspool_types::error::Error;
use binspool_types::gtid::GtidSet;
use binspool_types::server::Flavor;

use super::facts::ServerFacts;

pub(super) struct Locator {
    cursor: SourceCursor,
    goal: LocateTarget,
    /// The current event's header says that it follows the goal. Its checksum has yet to agree.
    is_at_goal: bool,
    is_done: bool,
    is_exact: bool,
    /// The boundary at the very offset that is sought, once it is reached.
    asked: Option<EventBoundary>,
}

enum LocateTarget {
    /// The server skips the log's transactions. The target is the first one that it sends, or else this end.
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
    pub fn after(gtids: GtidSet, facts: &ServerFacts) -> Self {
        // With one MariaDB domain in the log and on the server, all of the log's transactions lie before the first new one.
        let may_overlap = facts.flavor() == Flavor::MySql
            || gtids.latest().len().max(facts.executed.latest().len()) > 1;
        let overlap_until = may_overlap.then(|| facts.end.clone());
        let cursor = SourceCursor {
            gtids,
            overlap_until,
            ..facts.cursor_at(&facts.end)
        };
        Self {
            cursor,
            goal: LocateTarget::FirstUnseen {
                end: facts.end.clone(),
            },
            is_at_goal: false,
            is_done: false,
            is_exact: false,
            asked: None,
        }
    }

    pub fn at(position: &Position, facts: &ServerFacts) -> Self {
        let goal = LocateTarget::Offset {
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
            is_exact: false,
            asked: None,
        }
    }

    /// Like [`Self::at`], but a position among a file's header events is not moved past them. A sink whose
    /// checkpoint is there would otherwise conclude that the log starts too late.
    pub fn exactly_at(position: &Position, facts: &ServerFacts) -> Self {
        Self {
            is_exact: true,
            asked: (position.offset == FIRST_EVENT).then(|| EventBoundary::at(FIRST_EVENT)),
            ..Self::at(position, facts)
        }
    }

    pub fn found(&self) -> Option<SourceCursor> {
        let place = self
            .asked
            .filter(|_| self.is_exact)
            .unwrap_or(self.cursor.place);
        self.is_done.then(|| SourceCursor {
            place,
            ..self.cursor.clone()
        })
    }

    fn not_a_boundary(&self, offset: u64, last_transaction: u64) -> StreamError {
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

    fn admit(&mut self, origin: &Origin) -> Result<bool, StreamError> {
        let event_kind = origin.header.kind;
        let starts_transaction = kind::is_gtid(event_kind) || event_kind == kind::INCIDENT;
        match &mut self.goal {
            LocateTarget::FirstUnseen { .. } if starts_transaction => {
                self.cursor.place = EventBoundary::at(origin.offset);
                self.is_at_goal = true;
            }
            LocateTarget::FirstUnseen { .. } => {}
            LocateTarget::Offset {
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

    fn handle(&mut self, _: &Origin, event: Event<'_>) -> Result<(), StreamError> {
        let cursor = &mut self.cursor;
        match (&mut self.goal, event) {
            (LocateTarget::FirstUnseen { .. }, Event::File { name, created, .. }) => {
                (cursor.file, cursor.file_created) = (name.to_owned(), Some(created))
            }
            (LocateTarget::FirstUnseen { end }, Event::Heartbeat { offset })
                if end.is_reached_by_heartbeat(&cursor.file, offset) =>
            {
                cursor.file_created.take_if(|_| cursor.file != end.file);
                (cursor.file, cursor.place) = (end.file.clone(), EventBoundary::at(end.offset));
                self.is_done = true;
            }
            (LocateTarget::Offset { .. }, Event::File { name, created, .. })
                if name == cursor.file =>
            {
                cursor.file_created = Some(created)
            }
            // The file has ended.
            (
                &mut LocateTarget::Offset {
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
            (LocateTarget::Offset { has_previous, .. }, Event::PreviousGtids(mut previous)) => {
                previous.extend(&cursor.gtids);
                cursor.gtids = previous;
                *has_previous = true;
            }
            (
                LocateTarget::Offset { .. },
                Event::Gtid {
                    gtid: Some(gtid), ..
                },
            ) => cursor.gtids.insert(&gtid),
            _ => {}
        }
        Ok(())
    }

    fn verified(&mut self, origin: &Origin, event: Fingerprint) -> Result<(), StreamError> {
        self.is_done |= self.is_at_goal;
        if let LocateTarget::Offset {
            offset,
            is_end,
            has_previous,
            ..
        } = self.goal
            && !self.is_done
        {
            self.cursor.place.pass(origin.offset, event);
            if self.cursor.place.offset == offset {
                self.asked = Some(self.cursor.place);
            }
            self.is_done = is_end && has_previous && self.cursor.place.offset == offset;
        }
        Ok(())
    }
}
