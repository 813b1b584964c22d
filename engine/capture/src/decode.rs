//! Spools binlog files into a log, as capture does a dump, so that one reader serves both.

use binspool_log::disk::Disk;
use binspool_log::storage::{DiskJob, LogId, Outcome, Update};
use binspool_mysql::binlog::{EventStream, Handler};
use binspool_mysql::position::{FIRST_EVENT, Position, SourceCursor};
use binspool_mysql::schema::{self, Fallback};
use binspool_mysql::stream_error::StreamError;
use binspool_types::bytes::fill;
use binspool_types::change::OnUnlogged;
use binspool_types::definition::Dialect;
use binspool_types::error::{Error, Malformed};
use binspool_types::filter::Filter;
use binspool_types::server::ServerVersion;

use crate::capture::Limits;
use crate::notice::{Abandonment, Notice};
use crate::spool::{OnStatement, Policy};
use crate::transaction::Assembler;

const MAGIC: &[u8] = b"\xfebin";
const ENCRYPTED_MAGIC: &[u8] = b"\xfdbin";
/// The magic number, the first event's header, the format's version, and the server's.
const FILE_HEAD: usize = 4 + 19 + 2 + 50;

#[derive(Clone, Debug)]
pub struct DecodeOptions {
    pub filter: Filter,
    pub on_statement: OnStatement,
    /// The contents of `--schema`.
    pub schema_file: Option<Vec<u8>>,
    pub limits: Limits,
}

pub struct Decoder {
    options: DecodeOptions,
    assembler: Assembler,
    name: String,
    head: Vec<u8>,
    /// `None` until the file's head has come.
    events: Option<EventStream>,
}

impl Decoder {
    /// `disk` must be empty.
    pub fn new(disk: &mut dyn Disk, options: DecodeOptions) -> Result<Self, Error> {
        let mut job = DiskJob::recover(LogId::default(), options.limits.log.frame);
        job.run(disk);
        let recovered = match job.take_outcome() {
            Outcome::Recovered(recovered) => *recovered,
            Outcome::Failed(failure) => return Err(failure.into()),
            _ => {
                unreachable!("a recovery ends in a log or a failure")
            }
        };
        let policy = Policy {
            filter: options.filter.clone(),
            on_statement: options.on_statement,
            // Nothing can be copied without a server.
            on_unlogged: OnUnlogged::Skip,
            sinks: Vec::new(),
            sinks_apply_edits: false,
            keeps_sql: false,
            fallback: Fallback::Positional,
            skips_repeats: false,
            copies: None,
        };
        let assembler = Assembler::new(options.limits.log, policy, recovered);
        Ok(Self {
            options,
            assembler,
            name: String::new(),
            head: Vec::new(),
            events: None,
        })
    }

    /// Also keeps the statements that the files hold beside rows.
    pub fn keep_sql(&mut self) {
        self.assembler.spool_mut().policy.keeps_sql = true;
    }

    pub fn start_file(&mut self, name: &str) {
        name.clone_into(&mut self.name);
        self.head.clear();
        self.events = None;
    }

    /// Consumes some of `input`, and says whether to call again before reading more. Whole
    /// transactions are in the log when it returns, also those before an error.
    pub fn feed(&mut self, disk: &mut dyn Disk, input: &mut &[u8]) -> Result<bool, Error> {
        let result = self.spool(input);
        let is_stalled = !self.assembler.is_ready();
        self.flush(disk)?;
        result.map(|()| is_stalled)
    }

    /// The file has no more bytes. Returns whether it ended inside an event.
    pub fn end_file(&mut self) -> Result<bool, Error> {
        let is_cut = match &self.events {
            None if self.head.starts_with(MAGIC) => self.head.len() > MAGIC.len(),
            None => return Err(self.not_a_binlog()),
            Some(events) if events.is_between_events() => false,
            Some(events) if events.is_size_plausible() => true,
            Some(events) => {
                return Err(explain(
                    Malformed("an event claims to be longer than the file").into(),
                    &events.position(),
                ));
            }
        };
        self.assembler.abandon(Abandonment::InputEnded);
        Ok(is_cut)
    }

    pub fn notices(&mut self) -> impl Iterator<Item = Notice> + '_ {
        self.assembler.spool_mut().notices.drain(..)
    }

    /// No reader that has caught up needs a segment before this one.
    pub fn oldest_needed_segment(&self) -> u64 {
        self.assembler.spool().log.oldest_needed_segment()
    }

    fn spool(&mut self, input: &mut &[u8]) -> Result<(), Error> {
        if self.events.is_none() {
            if !fill(&mut self.head, FILE_HEAD, input) {
                return Ok(());
            }
            self.open_file()?;
        }
        let Some(events) = &mut self.events else {
            return Ok(());
        };
        // The file's head is kept until the stream has consumed all of it.
        let mut head = self.head.get(MAGIC.len()..).unwrap_or_default();
        let result = events.feed(&mut head, &mut self.assembler);
        let unread = head.len();
        self.head.drain(MAGIC.len()..self.head.len() - unread);
        result
            .and_then(|()| events.feed(input, &mut self.assembler))
            .map_err(|failure| explain(failure, &events.position()))
    }

    fn open_file(&mut self) -> Result<(), Error> {
        const FORMAT_DESCRIPTION_AT: usize = 8;
        if !self.head.starts_with(MAGIC)
            || self.head[FORMAT_DESCRIPTION_AT] != binspool_mysql::binlog::kind::FORMAT_DESCRIPTION
        {
            return Err(self.not_a_binlog());
        }
        let version = ServerVersion::parse(&String::from_utf8_lossy(&self.head[FILE_HEAD - 50..]));
        let given = self.options.schema_file.take().map(|file| {
            schema::load_dump(
                &file,
                Dialect {
                    version,
                    lower_case_table_names: 0,
                },
            )
        });
        let schema = given.transpose()?.map(|given| {
            self.assembler
                .spool()
                .log
                .state
                .catalog
                .missing_from(&given, &self.assembler.spool().policy.filter)
        });
        let start = Position {
            file: self.name.clone(),
            offset: FIRST_EVENT,
        };
        let source = SourceCursor::at(String::new(), &start);
        self.assembler
            .update(Update::with_schema(source, schema.unwrap_or_default()));
        self.events = Some(EventStream::of_file(
            self.options.limits.stream_sizes(),
            &self.name,
        ));
        Ok(())
    }

    fn flush(&mut self, disk: &mut dyn Disk) -> Result<(), Error> {
        let mut job = self.assembler.spool_mut().log.take_job(false);
        job.run(disk);
        match job.take_outcome() {
            Outcome::Failed(failure) => return Err(failure.into()),
            Outcome::Searched(savepoint) => self.assembler.roll_back_to(savepoint)?,
            _ => {}
        }
        self.assembler.spool_mut().log.recycle(job);
        Ok(())
    }

    fn not_a_binlog(&self) -> Error {
        let name = &self.name;
        if self.head.starts_with(ENCRYPTED_MAGIC) {
            let remedy = "Fetch it from the server with mysqlbinlog --read-from-remote-server --raw, which decrypts it";
            return Error::needs_person(
                format!("{name} is an encrypted binlog, as offset 0 shows"),
                remedy,
            );
        }
        Error::needs_person(
            format!(
                "{name} is no binlog: at offset 0 it lacks the magic number and the format description"
            ),
            "Give a binlog file as the server wrote it; unpack a compressed one first",
        )
    }
}

fn explain(failure: StreamError, at: &Position) -> Error {
    let Position { file, offset } = at;
    match failure {
        StreamError::Fatal(error) | StreamError::UnmatchedPattern(error) => error,
        StreamError::UnknownTable(table, why) => Error::needs_person(
            format!("the columns of {table} are unknown at {at}: {why}"),
            "Pass --schema with its definition at that point",
        ),
        StreamError::Corrupt(why) => Error::needs_person(
            format!("{file} is damaged at offset {offset}: {why}"),
            "Get a sound copy of the file, from the server or a backup",
        ),
        StreamError::Connection(_)
        | StreamError::Refused(_)
        | StreamError::Diverged(_)
        | StreamError::Unsuitable(_) => {
            unreachable!("only a connection has these failures")
        }
    }
}
