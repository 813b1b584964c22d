//! One connection: login, inspection, perhaps the table definitions, then one dump.

use binspool_mysql::binlog::EventStream;
use binspool_mysql::fault::Fault;
use binspool_mysql::position::Position;
use binspool_mysql::wire::{Client, Dump, DumpRequest, Reply};
use binspool_types::error::Malformed;
use binspool_types::server::Flavor;

use super::config::Config;
use super::course::{Course, Purpose, Task};
use super::follow::{Follow, Following};
use super::inspect::{Inspection, refusal};
use super::status::Activity;
use crate::notice::Notice;
use crate::spool::Spooler;

const UNASKED: Malformed = Malformed("a reply comes that nothing asked for");

pub(super) struct Session {
    client: Client,
    /// Known once the server has been inspected.
    pub flavor: Option<Flavor>,
    /// A query for the table definitions has been answered.
    pub has_read_catalog: bool,
    phase: Phase,
    /// Bytes to send in the clear before TLS starts.
    pub tls_request: Option<Vec<u8>>,
    /// Bytes to send.
    pub outbox: Vec<u8>,
}

enum Phase {
    Login,
    Inspect(Box<Inspection>),
    Catalog,
    Preamble(DumpRequest, Box<Purpose>),
    Dump(Box<Dumping>),
}

struct Dumping {
    dump: Dump,
    events: EventStream,
    purpose: Purpose,
}

/// What outlives the connection.
pub(super) struct Context<'a> {
    pub config: &'a Config,
    pub course: &'a mut Course,
    pub spooler: &'a mut Spooler,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Working,
    /// It has done its part. Only hanging up ends a dump, so the next needs a new connection.
    Served,
    /// `--until` is reached.
    Arrived,
}

impl Session {
    pub fn new(config: &Config) -> Self {
        Self {
            client: Client::new(config.credentials.clone(), config.tls),
            tls_request: None,
            flavor: None,
            has_read_catalog: false,
            phase: Phase::Login,
            outbox: Vec::new(),
        }
    }

    pub fn has_logged_in(&self) -> bool {
        self.flavor.is_some() || !matches!(self.phase, Phase::Login)
    }

    /// What the dump is for, and where it is.
    pub fn dump(&self) -> Option<(&Purpose, Position)> {
        match &self.phase {
            Phase::Dump(dumping) => Some((&dumping.purpose, dumping.events.position())),
            _ => None,
        }
    }

    pub fn activity(&self) -> Activity {
        match (&self.phase, self.dump()) {
            (_, Some((Purpose::Follow(_), _))) => Activity::Streaming,
            (_, Some((Purpose::Locate(_) | Purpose::Compare(_), _))) => Activity::Locating,
            (Phase::Catalog, _) | (_, Some((Purpose::Scan, _))) => Activity::Surveying,
            _ => Activity::Connecting,
        }
    }

    /// Whether what comes now brings the capture forward, where other bytes only retrace its steps.
    pub fn is_advancing(&self) -> bool {
        self.follow().map_or(
            matches!(self.phase, Phase::Catalog | Phase::Dump(_)),
            Follow::has_passed,
        )
    }

    /// How much has come of an event that is being spooled.
    pub fn bytes_in_event(&self) -> u64 {
        match &self.phase {
            Phase::Dump(dumping) if self.follow().is_some_and(Follow::has_passed) => {
                dumping.events.bytes_in_event()
            }
            _ => 0,
        }
    }

    pub fn follow(&self) -> Option<&Follow> {
        match &self.phase {
            Phase::Dump(dumping) => match &dumping.purpose {
                Purpose::Follow(follow) => Some(follow),
                _ => None,
            },
            _ => None,
        }
    }

    /// Consumes `input`, unless the log has no room for it.
    pub fn feed(&mut self, input: &mut &[u8], context: &mut Context<'_>) -> Result<Stage, Fault> {
        loop {
            if let Phase::Dump(dumping) = &mut self.phase {
                return dumping.feed(input, context);
            }
            match self.client.receive(input, &mut self.outbox)? {
                Some(reply) => self.handle(reply, context)?,
                None => return Ok(Stage::Working),
            }
        }
    }

    fn handle(&mut self, reply: Reply, context: &mut Context<'_>) -> Result<(), Fault> {
        let user = &context.config.credentials.user;
        match (&mut self.phase, reply) {
            (Phase::Login, Reply::StartTls(request)) => {
                self.tls_request = Some(request);
                return Ok(());
            }
            (Phase::Login, Reply::LoggedIn(_)) => {
                self.phase = Phase::Inspect(Box::new(Inspection::new()))
            }
            (Phase::Inspect(inspection), Reply::Row(row)) => return inspection.handle_row(&row),
            (Phase::Inspect(inspection), Reply::Done(result)) => {
                inspection.handle_end(result, user)?
            }
            (Phase::Catalog, Reply::Row(row)) => {
                let queries = context.course.queries().ok_or(UNASKED)?;
                queries.handle_row(&row.iter().map(Option::as_deref).collect::<Vec<_>>());
                return Ok(());
            }
            (Phase::Catalog, Reply::Done(result)) => {
                let error = result
                    .as_ref()
                    .err()
                    .map(|error| (error.code, error.message.as_str()));
                let queries = context.course.queries().ok_or(UNASKED)?;
                queries
                    .handle_end(error)
                    .map_err(|error| Fault::Link(error.cause))?;
                self.has_read_catalog = true;
            }
            (Phase::Preamble(..), Reply::Done(result)) => {
                result.map_err(|error| refusal(&error, user))?
            }
            _ => return Err(UNASKED.into()),
        }
        self.ask_next(context)
    }

    /// The last question is answered.
    fn ask_next(&mut self, context: &mut Context<'_>) -> Result<(), Fault> {
        loop {
            let query = match &mut self.phase {
                Phase::Inspect(inspection) => inspection.query(),
                Phase::Catalog => context
                    .course
                    .queries()
                    .and_then(|queries| queries.next_query()),
                _ => None,
            };
            if let Some(query) = query {
                self.client.skips_large_rows = matches!(self.phase, Phase::Catalog);
                self.client.query(&query, &mut self.outbox);
                return Ok(());
            }
            match std::mem::replace(&mut self.phase, Phase::Login) {
                Phase::Inspect(inspection) => {
                    self.flavor = Some(inspection.facts.flavor());
                    match context.course.next_task(
                        &inspection.facts,
                        context.config,
                        context.spooler,
                    )? {
                        Task::ReadCatalog => self.phase = Phase::Catalog,
                        Task::Dump(request, purpose) => {
                            self.client.query(&request.preamble(), &mut self.outbox);
                            self.phase = Phase::Preamble(request, purpose);
                            return Ok(());
                        }
                    }
                }
                // The scan needs an end of the binlog that was read after the definitions.
                Phase::Catalog => {
                    context.course.catalog_read();
                    self.phase = Phase::Inspect(Box::new(Inspection::new()));
                }
                Phase::Preamble(request, purpose) => {
                    let dump = self.client.dump(&request, &mut self.outbox);
                    let events = EventStream::of_dump(context.config.limits.stream_sizes());
                    self.phase = Phase::Dump(Box::new(Dumping {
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

impl Dumping {
    fn feed(&mut self, input: &mut &[u8], context: &mut Context<'_>) -> Result<Stage, Fault> {
        let Self {
            dump,
            events,
            purpose,
        } = self;
        match purpose {
            Purpose::Compare(comparison) => {
                dump.feed(input, events, comparison)?;
                if !comparison.is_done() {
                    return Ok(Stage::Working);
                }
                context.course.compared();
                context
                    .spooler
                    .notices
                    .push_back(Notice::ComparedBySignature);
            }
            Purpose::Locate(locator) => {
                dump.feed(input, events, locator)?;
                let Some(cursor) = locator.found() else {
                    return Ok(Stage::Working);
                };
                context.course.located(cursor.clone(), context.spooler);
            }
            Purpose::Scan => {
                if let Some(scan) = context.course.scan() {
                    dump.feed(input, events, scan)?;
                    if !scan.is_done() {
                        return Ok(Stage::Working);
                    }
                }
            }
            Purpose::Follow(follow) => {
                dump.feed(input, events, &mut Following::new(follow, context.spooler))?;
                if !follow.header_matches() {
                    return Ok(if follow.has_arrived(context.spooler) {
                        Stage::Arrived
                    } else {
                        Stage::Working
                    });
                }
                context.course.header_matched();
                context.spooler.notices.push_back(Notice::ComparedByHeader);
            }
        }
        Ok(Stage::Served)
    }
}
