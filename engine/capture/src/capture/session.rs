//! One connection: login, inspection, perhaps the table definitions, then one dump.

use binspool_mysql::binlog::EventStream;
use binspool_mysql::position::Position;
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{Client, Dump, DumpRequest, Reply};
use binspool_types::server::Flavor;

use super::config::Config;
use super::follow::{Follow, FollowHandler};
use super::inspect::{Inspection, refusal};
use super::planner::{ConnectionPlanner, DumpPurpose, SessionTask};
use super::status::Activity;
use crate::notice::Notice;
use crate::snapshot::UNASKED;
use crate::transaction::Assembler;

pub(super) struct SourceSession {
    client: Client,
    /// Known once the server has been inspected.
    pub flavor: Option<Flavor>,
    /// A query for the table definitions has been answered.
    pub has_read_catalog: bool,
    phase: SessionPhase,
    /// Bytes to send in the clear before TLS starts.
    pub tls_request: Option<Vec<u8>>,
    /// Bytes to send.
    pub outbox: Vec<u8>,
}

enum SessionPhase {
    Login,
    Inspect(Box<Inspection>),
    Catalog,
    Preamble(DumpRequest, Box<DumpPurpose>),
    Dump(Box<ActiveDump>),
}

struct ActiveDump {
    dump: Dump,
    events: EventStream,
    purpose: DumpPurpose,
}

/// What outlives the connection.
pub(super) struct SessionContext<'a> {
    pub config: &'a Config,
    pub planner: &'a mut ConnectionPlanner,
    pub assembler: &'a mut Assembler,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SessionStatus {
    Working,
    /// The connection has done its task. Only a disconnect ends a dump, so the next task needs a new one.
    Served,
    /// `--until` is reached.
    Arrived,
}

impl SourceSession {
    pub fn new(config: &Config) -> Self {
        Self {
            client: Client::new(config.credentials.clone(), config.tls),
            tls_request: None,
            flavor: None,
            has_read_catalog: false,
            phase: SessionPhase::Login,
            outbox: Vec::new(),
        }
    }

    pub fn has_logged_in(&self) -> bool {
        self.flavor.is_some() || !matches!(self.phase, SessionPhase::Login)
    }

    /// What the dump is for, and where it is.
    pub fn dump(&self) -> Option<(&DumpPurpose, Position)> {
        match &self.phase {
            SessionPhase::Dump(dumping) => Some((&dumping.purpose, dumping.events.position())),
            _ => None,
        }
    }

    pub fn activity(&self) -> Activity {
        match (&self.phase, self.dump()) {
            (_, Some((DumpPurpose::Follow(_), _))) => Activity::Streaming,
            (_, Some((DumpPurpose::Locate(_) | DumpPurpose::Compare(_), _))) => Activity::Locating,
            (SessionPhase::Catalog, _) | (_, Some((DumpPurpose::Scan, _))) => {
                Activity::DiscoveringSchema
            }
            _ => Activity::Connecting,
        }
    }

    /// Whether the bytes that come now are new, and not a repeat of what the log holds.
    pub fn is_advancing(&self) -> bool {
        self.follow().map_or(
            matches!(self.phase, SessionPhase::Catalog | SessionPhase::Dump(_)),
            Follow::has_passed,
        )
    }

    /// How much has come of an event that is being spooled.
    pub fn bytes_in_event(&self) -> u64 {
        match &self.phase {
            SessionPhase::Dump(dumping) if self.follow().is_some_and(Follow::has_passed) => {
                dumping.events.bytes_in_event()
            }
            _ => 0,
        }
    }

    pub fn follow(&self) -> Option<&Follow> {
        match &self.phase {
            SessionPhase::Dump(dumping) => match &dumping.purpose {
                DumpPurpose::Follow(follow) => Some(follow),
                _ => None,
            },
            _ => None,
        }
    }

    /// Consumes `input`, unless the log has no room for it.
    pub fn feed(
        &mut self,
        input: &mut &[u8],
        context: &mut SessionContext<'_>,
    ) -> Result<SessionStatus, StreamError> {
        loop {
            if let SessionPhase::Dump(dumping) = &mut self.phase {
                return dumping.feed(input, context);
            }
            match self.client.receive(input, &mut self.outbox)? {
                Some(reply) => self.handle(reply, context)?,
                None => return Ok(SessionStatus::Working),
            }
        }
    }

    fn handle(
        &mut self,
        reply: Reply,
        context: &mut SessionContext<'_>,
    ) -> Result<(), StreamError> {
        let user = &context.config.credentials.user;
        match (&mut self.phase, reply) {
            (SessionPhase::Login, Reply::StartTls(request)) => {
                self.tls_request = Some(request);
                return Ok(());
            }
            (SessionPhase::Login, Reply::LoggedIn(_)) => {
                self.phase = SessionPhase::Inspect(Box::new(Inspection::new()))
            }
            (SessionPhase::Inspect(inspection), Reply::Row(row)) => {
                return inspection.handle_row(&row);
            }
            (SessionPhase::Inspect(inspection), Reply::Done(result)) => {
                inspection.handle_end(result, user)?
            }
            (SessionPhase::Catalog, Reply::Row(row)) => {
                let queries = context.planner.queries().ok_or(UNASKED)?;
                queries.handle_row(&row.iter().map(Option::as_deref).collect::<Vec<_>>());
                return Ok(());
            }
            (SessionPhase::Catalog, Reply::Done(result)) => {
                let error = result
                    .as_ref()
                    .err()
                    .map(|error| (error.code, error.message.as_str()));
                let queries = context.planner.queries().ok_or(UNASKED)?;
                queries
                    .handle_end(error)
                    .map_err(|error| StreamError::Connection(error.cause))?;
                self.has_read_catalog = true;
            }
            (SessionPhase::Preamble(..), Reply::Done(result)) => {
                result.map_err(|error| refusal(&error, user))?
            }
            _ => return Err(UNASKED.into()),
        }
        self.ask_next(context)
    }

    /// Sends the phase's next query, or moves on to the next phase if it has none left.
    fn ask_next(&mut self, context: &mut SessionContext<'_>) -> Result<(), StreamError> {
        loop {
            let query = match &mut self.phase {
                SessionPhase::Inspect(inspection) => inspection.query(),
                SessionPhase::Catalog => context
                    .planner
                    .queries()
                    .and_then(|queries| queries.next_query()),
                _ => None,
            };
            if let Some(query) = query {
                self.client.skips_large_rows = matches!(self.phase, SessionPhase::Catalog);
                self.client.query(&query, &mut self.outbox);
                return Ok(());
            }
            match std::mem::replace(&mut self.phase, SessionPhase::Login) {
                SessionPhase::Inspect(inspection) => {
                    self.flavor = Some(inspection.facts.flavor());
                    match context.planner.next_task(
                        &inspection.facts,
                        context.config,
                        context.assembler,
                    )? {
                        SessionTask::ReadCatalog => self.phase = SessionPhase::Catalog,
                        SessionTask::Dump(request, purpose) => {
                            self.client.query(&request.preamble(), &mut self.outbox);
                            self.phase = SessionPhase::Preamble(request, purpose);
                            return Ok(());
                        }
                    }
                }
                // The scan needs an end of the binlog that was read after the definitions.
                SessionPhase::Catalog => {
                    context.planner.catalog_read();
                    self.phase = SessionPhase::Inspect(Box::new(Inspection::new()));
                }
                SessionPhase::Preamble(request, purpose) => {
                    let dump = self.client.dump(&request, &mut self.outbox);
                    let events = EventStream::of_dump(context.config.limits.stream_sizes());
                    self.phase = SessionPhase::Dump(Box::new(ActiveDump {
                        dump,
                        events,
                        purpose: *purpose,
                    }));
                    return Ok(());
                }
                _ => return Ok(()),
            }
        }
    }
}

impl ActiveDump {
    fn feed(
        &mut self,
        input: &mut &[u8],
        context: &mut SessionContext<'_>,
    ) -> Result<SessionStatus, StreamError> {
        let Self {
            dump,
            events,
            purpose,
        } = self;
        match purpose {
            DumpPurpose::Compare(comparison) => {
                dump.feed(input, events, comparison)?;
                if !comparison.is_done() {
                    return Ok(SessionStatus::Working);
                }
                context.planner.compared();
                context.assembler.notify(Notice::ComparedBySignature);
            }
            DumpPurpose::Locate(locator) => {
                dump.feed(input, events, locator)?;
                let Some(cursor) = locator.found() else {
                    return Ok(SessionStatus::Working);
                };
                context.planner.located(cursor, context.assembler);
            }
            DumpPurpose::Scan => {
                if let Some(scan) = context.planner.scan() {
                    dump.feed(input, events, scan)?;
                    if !scan.is_done() {
                        return Ok(SessionStatus::Working);
                    }
                }
            }
            DumpPurpose::Follow(follow) => {
                dump.feed(
                    input,
                    events,
                    &mut FollowHandler::new(follow, context.assembler),
                )?;
                if !follow.header_matches() {
                    return Ok(if follow.has_arrived(context.assembler) {
                        SessionStatus::Arrived
                    } else {
                        SessionStatus::Working
                    });
                }
                context.planner.header_matched();
                context.assembler.notify(Notice::ComparedByHeader);
            }
        }
        Ok(SessionStatus::Served)
    }
}
