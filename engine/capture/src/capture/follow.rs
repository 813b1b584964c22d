//! The dump that feeds the log. It starts at the last event that was read, to see that it is still the same.

use binspool_mysql::binlog::{Event, Handler, Origin};
use binspool_mysql::position::{EventBoundary, Fingerprint, Point, Position, SourceCursor};
use binspool_mysql::stream_error::StreamError;

use super::config::{Config, EndPoint};
use crate::notice::Notice;
use crate::transaction::Assembler;

const OTHER_EVENT: StreamError =
    StreamError::Diverged("the last event that was read is no longer in its place");

pub(super) struct Follow {
    file: String,
    file_created: Option<u32>,
    resume: EventBoundary,
    is_inside_transaction: bool,
    check: HistoryCheck,
    /// A larger last event is compared by its header alone.
    refetch_limit: usize,
    until: Option<Point>,
    /// `--until end` also waits for snapshots.
    awaits_snapshots: bool,
    /// The dump has delivered a new event or a heartbeat.
    pub is_healthy: bool,
    /// The last thing that came was a heartbeat.
    pub is_idle: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HistoryCheck {
    File,
    /// Passing over events up to the place to resume at.
    LastEvent,
    /// The header is the same, and the event is too large to fetch again. The next dump starts after it.
    HeaderMatches,
    Passed,
}

impl Follow {
    /// `open` is how far an open transaction is verified. Also returns the offset to dump from.
    pub fn new(
        cursor: &SourceCursor,
        open: Option<EventBoundary>,
        header_matched: bool,
        config: &Config,
        until: Option<Point>,
    ) -> (Self, u32) {
        let mut resume = open.unwrap_or(cursor.place);
        if header_matched && let Ok(offset) = u32::try_from(resume.offset) {
            resume = EventBoundary::at(offset.into());
        }
        let (file, file_created) = (cursor.file.clone(), cursor.file_created);
        (
            Self {
                file,
                file_created,
                resume,
                is_inside_transaction: open.is_some(),
                check: HistoryCheck::File,
                refetch_limit: config.limits.stream_sizes().piece,
                until,
                awaits_snapshots: config.until == Some(EndPoint::End),
                is_healthy: false,
                is_idle: false,
            },
            resume.seekable,
        )
    }

    /// Says where this dump goes on, once it is known that it can.
    pub fn announcement(&self) -> Option<Notice> {
        self.has_passed().then(|| Notice::Capturing {
            at: Position {
                file: self.file.clone(),
                offset: self.resume.offset,
            },
            inside_transaction: self.is_inside_transaction,
        })
    }

    /// The history is known to be the same.
    pub fn has_passed(&self) -> bool {
        self.check == HistoryCheck::Passed
    }

    pub fn header_matches(&self) -> bool {
        self.check == HistoryCheck::HeaderMatches
    }

    #[inline]
    pub fn has_arrived(&self, assembler: &Assembler) -> bool {
        let Some(until) = self
            .until
            .as_ref()
            .filter(|_| self.has_passed() && assembler.open_place().is_none())
            .filter(|_| {
                !(self.awaits_snapshots && assembler.snapshots().has_work(assembler.spool()))
            })
        else {
            return false;
        };
        assembler.source().is_some_and(|source| match until {
            Point::Position(end) => end.is_reached_at(&source.file, source.place.offset),
            Point::Gtids(end) => source.gtids.covers(end),
        })
    }
}

pub(super) struct FollowHandler<'a> {
    follow: &'a mut Follow,
    assembler: &'a mut Assembler,
    has_arrived: bool,
}

impl<'a> FollowHandler<'a> {
    pub fn new(follow: &'a mut Follow, assembler: &'a mut Assembler) -> Self {
        Self {
            has_arrived: follow.has_arrived(assembler),
            follow,
            assembler,
        }
    }

    fn check_file(&mut self, name: &str, created: u32) -> Result<(), StreamError> {
        let follow = &mut *self.follow;
        follow.check = match follow.check {
            HistoryCheck::File
                if name != follow.file
                    || follow.file_created.is_some_and(|known| known != created) =>
            {
                return Err(StreamError::Diverged(
                    "its file of the same name was created at another time",
                ));
            }
            HistoryCheck::File if u64::from(follow.resume.seekable) == follow.resume.offset => {
                HistoryCheck::Passed
            }
            HistoryCheck::File => HistoryCheck::LastEvent,
            HistoryCheck::Passed => HistoryCheck::Passed,
            HistoryCheck::LastEvent | HistoryCheck::HeaderMatches => return Err(OTHER_EVENT),
        };
        Ok(())
    }
}

impl Handler for FollowHandler<'_> {
    #[inline]
    fn is_ready(&self) -> bool {
        self.assembler.is_ready() && !self.has_arrived && !self.follow.header_matches()
    }

    #[inline]
    fn admit(&mut self, origin: &Origin) -> Result<bool, StreamError> {
        let (follow, header) = (&mut *self.follow, &origin.header);
        follow.is_idle = false;
        if follow.has_passed() {
            return self.assembler.admit(origin);
        }
        let end = origin.offset.saturating_add(header.size.into());
        if follow.check == HistoryCheck::LastEvent && end >= follow.resume.offset {
            let is_same = |last: Fingerprint| {
                (last.kind, last.size, last.timestamp)
                    == (header.kind, header.size, header.timestamp)
            };
            if end > follow.resume.offset || !follow.resume.after.is_none_or(is_same) {
                return Err(OTHER_EVENT);
            }
            if header.size as usize > follow.refetch_limit && u32::try_from(end).is_ok() {
                follow.check = HistoryCheck::HeaderMatches;
            }
        }
        Ok(false)
    }

    #[inline]
    fn handle(&mut self, origin: &Origin, event: Event<'_>) -> Result<(), StreamError> {
        match event {
            Event::File { name, created, .. } => {
                self.check_file(name, created)?;
                self.assembler.handle(origin, event)?;
                self.has_arrived = self.follow.has_arrived(self.assembler);
                Ok(())
            }
            Event::Heartbeat { .. } if self.follow.check == HistoryCheck::LastEvent => {
                Err(OTHER_EVENT)
            }
            Event::Heartbeat { .. } => {
                (self.follow.is_healthy, self.follow.is_idle) = (true, true);
                Ok(())
            }
            _ => self.assembler.handle(origin, event),
        }
    }

    #[inline]
    fn verified(&mut self, origin: &Origin, event: Fingerprint) -> Result<(), StreamError> {
        let follow = &mut *self.follow;
        if follow.has_passed() {
            follow.is_healthy = true;
            self.assembler.verified(origin, event)?;
        } else if origin.offset.saturating_add(event.size.into()) == follow.resume.offset {
            if follow.resume.after.is_some_and(|last| last != event) {
                return Err(OTHER_EVENT);
            }
            follow.check = HistoryCheck::Passed;
        }
        self.has_arrived = follow.has_arrived(self.assembler);
        Ok(())
    }
}
