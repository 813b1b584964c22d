//! A connection up to its dump: the login, queries with small results, and selects that stream.

use std::collections::VecDeque;

use binspool_types::bytes::Fields;
use binspool_types::error::{Error, Malformed};
use binspool_types::server::{Role, ServerError, ServerVersion};

use super::dump::{Dump, DumpRequest};
use super::login::{Credentials, Login, LoginStep, Tls};
use super::packet::{EOF, ERR, Next, OK, Packet, PacketReader, packets, protocol_error};
use crate::stream_error::StreamError;

/// The largest message outside the dump: a table's definition or a GTID set.
const MAX_MESSAGE: usize = 4 << 20;
/// The most cells that a row of a result may have.
const MAX_COLUMNS: usize = 4096;
const COM_QUIT: u8 = 0x01;
const COM_QUERY: u8 = 0x03;
const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_CLOSE: u8 = 0x19;
const COM_SET_OPTION: u8 = 0x1b;
const NULL_CELL: u8 = 0xfb;

pub type ResultRow = Vec<Option<Vec<u8>>>;

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    /// Send these bytes in the clear and start TLS. What has been appended to `out` goes through it.
    StartTls(Vec<u8>),
    LoggedIn(ServerVersion),
    Row(ResultRow),
    /// A select has these columns. Its rows come from [`Client::next_rows`].
    Columns(Vec<ResultColumn>),
    /// One statement of a query has succeeded. See [`Client::queue_query`].
    Completed(Completion),
    /// The query is over.
    Done(Result<(), ServerError>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    /// For an update, how many rows it found. Otherwise how many it changed.
    pub count: u64,
    /// How many rows it changed.
    pub changed: u64,
    /// Whether the query has more statements.
    pub has_more: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResultColumn {
    /// The protocol's number for its type.
    pub kind: u8,
    pub nullable: bool,
}

/// A step through the rows of a select, which are in the binary protocol's encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowsStep<'a> {
    Bytes(&'a [u8]),
    RowEnd,
    NeedMore,
    /// [`Client::receive`] gives the outcome.
    Over,
}

pub struct Client {
    packets: PacketReader,
    message: Vec<u8>,
    expecting: Expecting,
    /// The server holds this prepared statement until the next command.
    statement: Option<u32>,
    /// A row that is too large to keep is left out of its result, and is no error.
    pub skips_large_rows: bool,
    is_skipping: bool,
    /// For each queued query, the sequence number that its answer starts with, and its count of statements.
    queued: VecDeque<(u8, usize)>,
    /// Set while a queued query is answered: at least this many results are still to come.
    results_due: Option<usize>,
}

enum Expecting {
    Login(Box<Login>),
    Nothing,
    Acknowledgement,
    ResultHead,
    Columns,
    Rows,
    Prepared,
    PreparedColumns,
    SelectHead,
    SelectColumns(Vec<ResultColumn>),
    SelectRows { is_in_row: bool },
}

impl Client {
    pub fn new(credentials: Credentials, tls: Tls) -> Self {
        Self::with_role(Role::Source, credentials, tls)
    }

    pub fn with_role(role: Role, credentials: Credentials, tls: Tls) -> Self {
        Self {
            packets: PacketReader::default(),
            message: Vec::new(),
            expecting: Expecting::Login(Box::new(Login::new(role, credentials, tls))),
            statement: None,
            skips_large_rows: false,
            is_skipping: false,
            queued: VecDeque::new(),
            results_due: None,
        }
    }

    pub fn query(&mut self, sql: &str, out: &mut Vec<u8>) {
        self.send(COM_QUERY, sql, out);
        (self.expecting, self.results_due) = (Expecting::ResultHead, None);
    }

    /// Returns the packets of a query that may be sent while earlier queued ones are unanswered.
    /// Each statement gets a [`Reply::Completed`], until one gets a [`Reply::Done`] with its error.
    /// `sql` has at least `statements` of them: MySQL does not say that more follow a `BINLOG` statement.
    pub fn queue_query<'a>(&mut self, sql: &'a [u8], statements: usize) -> Vec<Packet<'a>> {
        let packets: Vec<_> = packets(&[COM_QUERY], sql, 0).collect();
        self.queued.push_back((packets.len() as u8, statements));
        self.start_queued();
        packets
    }

    /// Chooses whether a query may hold several statements. No query may be unanswered.
    pub fn allow_several_statements(&mut self, allow: bool, out: &mut Vec<u8>) {
        self.packets
            .write_command(&[COM_SET_OPTION, u8::from(!allow), 0], out);
        self.expecting = Expecting::Acknowledgement;
    }

    /// Without this, the server logs an aborted connection.
    pub fn quit(&mut self, out: &mut Vec<u8>) {
        self.packets.write_command(&[COM_QUIT], out);
    }

    fn start_queued(&mut self) {
        if let Expecting::Nothing = self.expecting
            && let Some((sequence, statements)) = self.queued.pop_front()
        {
            self.packets.expect_sequence(sequence);
            (self.expecting, self.results_due) = (Expecting::ResultHead, Some(statements));
        }
    }

    /// Runs it as a prepared statement: only those give exact numbers, and say first which cells are NULL.
    pub fn select(&mut self, sql: &str, out: &mut Vec<u8>) {
        self.results_due = None;
        self.send(COM_STMT_PREPARE, sql, out);
        self.expecting = Expecting::Prepared;
    }

    fn send(&mut self, command: u8, sql: &str, out: &mut Vec<u8>) {
        if let Some(id) = self.statement.take() {
            self.packets
                .write_command(&[&[COM_STMT_CLOSE][..], &id.to_le_bytes()].concat(), out);
        }
        self.packets
            .write_command(&[&[command], sql.as_bytes()].concat(), out);
    }

    /// Takes the next piece of a select's rows off `input`.
    #[inline]
    pub fn next_rows<'a>(&mut self, input: &mut &'a [u8]) -> Result<RowsStep<'a>, StreamError> {
        let Expecting::SelectRows { is_in_row } = &mut self.expecting else {
            return Ok(RowsStep::Over);
        };
        loop {
            match (
                self.packets.peek(input).map_err(protocol_error)?,
                *is_in_row,
            ) {
                (Next::NeedMore, _) => return Ok(RowsStep::NeedMore),
                (Next::Payload(bytes), true) => {
                    self.packets.consume(input, bytes.len());
                    return Ok(RowsStep::Bytes(bytes));
                }
                (Next::MessageEnd, true) => {
                    self.packets.finish_message();
                    *is_in_row = false;
                    return Ok(RowsStep::RowEnd);
                }
                (Next::Payload([OK, ..]), false) => {
                    self.packets.consume(input, 1);
                    *is_in_row = true;
                }
                (_, false) => {
                    self.expecting = Expecting::Rows;
                    return Ok(RowsStep::Over);
                }
            }
        }
    }

    /// Starts a dump, which lasts as long as the connection.
    pub fn dump(&mut self, request: &DumpRequest, out: &mut Vec<u8>) -> Dump {
        self.packets.write_command(&request.encode(), out);
        Dump::new(std::mem::take(&mut self.packets))
    }

    /// Consumes `input` up to the next reply. What the login has to send is appended to `out`.
    pub fn receive(
        &mut self,
        input: &mut &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<Reply>, StreamError> {
        loop {
            match self.packets.peek(input).map_err(protocol_error)? {
                Next::NeedMore => return Ok(None),
                Next::Payload(bytes) if self.is_skipping => {
                    self.packets.consume(input, bytes.len())
                }
                Next::Payload(bytes) if self.message.len() + bytes.len() > MAX_MESSAGE => {
                    if !self.skips_large_rows || !matches!(self.expecting, Expecting::Rows) {
                        return Err(Error::needs_person(
                            "the server sent a reply of over 4 MiB to a query for a table's definition or a GTID set",
                            "Check that the address is that of a MySQL or MariaDB server",
                        )
                        .into());
                    }
                    (self.message, self.is_skipping) = (Vec::new(), true);
                }
                Next::MessageEnd if self.is_skipping => {
                    self.packets.finish_message();
                    self.is_skipping = false;
                }
                Next::Payload(bytes) => {
                    self.message.extend(bytes);
                    self.packets.consume(input, bytes.len());
                }
                Next::MessageEnd => {
                    self.packets.finish_message();
                    let message = std::mem::take(&mut self.message);
                    match self.handle(&message, out)? {
                        // Bytes sent before the handshake would pass for bytes that came through TLS.
                        Some(Reply::StartTls(_)) if !input.is_empty() => {
                            return Err(protocol_error(Malformed("bytes follow the greeting")));
                        }
                        Some(reply) => return Ok(Some(reply)),
                        None => {}
                    }
                }
            }
        }
    }

    fn handle(&mut self, message: &[u8], out: &mut Vec<u8>) -> Result<Option<Reply>, StreamError> {
        let Expecting::Login(login) = &mut self.expecting else {
            return self.handle_result(message, out).map_err(protocol_error);
        };
        match login.handle(message)? {
            LoginStep::Send(answer) => self.packets.write(&answer, out),
            LoginStep::StartTls(request, answer) => {
                let mut clear = Vec::new();
                self.packets.write(&request, &mut clear);
                self.packets.write(&answer, out);
                return Ok(Some(Reply::StartTls(clear)));
            }
            LoginStep::Wait => {}
            LoginStep::Done(version) => {
                self.expecting = Expecting::Nothing;
                return Ok(Some(Reply::LoggedIn(version)));
            }
        }
        Ok(None)
    }

    fn handle_result(
        &mut self,
        message: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<Reply>, Malformed> {
        let is_eof = message.first() == Some(&EOF) && message.len() < 9;
        let (next, reply) = match (&mut self.expecting, message) {
            (Expecting::Nothing | Expecting::Login(_) | Expecting::SelectRows { .. }, _) => {
                return Err(Malformed("a message came unasked"));
            }
            (_, [ERR, error @ ..]) => (
                Expecting::Nothing,
                Some(Reply::Done(Err(ServerError::parse(error)?))),
            ),
            (Expecting::Acknowledgement, _) => (Expecting::Nothing, Some(Reply::Done(Ok(())))),
            (Expecting::ResultHead, [OK, body @ ..]) => {
                let mut fields = Fields::new(body);
                let (affected, _insert_id, status) =
                    (fields.packed()?, fields.packed()?, fields.u16()?);
                let count = rows_matched(fields.rest()).unwrap_or(affected);
                self.end_of_result([count, affected], status)
            }
            (Expecting::Prepared, _) => {
                self.statement = Some(Fields::new(message.get(1..).unwrap_or_default()).u32()?);
                (Expecting::PreparedColumns, None)
            }
            (Expecting::PreparedColumns, _) if is_eof => {
                let (id, no_cursor, once) = (self.statement.unwrap_or(0), 0, 1u32);
                let execute = [
                    &[COM_STMT_EXECUTE][..],
                    &id.to_le_bytes(),
                    &[no_cursor],
                    &once.to_le_bytes(),
                ];
                self.packets.write_command(&execute.concat(), out);
                (Expecting::SelectHead, None)
            }
            (Expecting::PreparedColumns, _) => (Expecting::PreparedColumns, None),
            (Expecting::SelectHead, _) => (Expecting::SelectColumns(Vec::new()), None),
            (Expecting::SelectColumns(columns), _) if is_eof => (
                Expecting::SelectRows { is_in_row: false },
                Some(Reply::Columns(std::mem::take(columns))),
            ),
            (Expecting::SelectColumns(columns), _) if columns.len() == MAX_COLUMNS => {
                return Err(Malformed("a result has too many columns"));
            }
            (Expecting::SelectColumns(columns), _) => {
                columns.push(parse_column(message)?);
                return Ok(None);
            }
            (Expecting::Columns, _) if is_eof => (Expecting::Rows, None),
            (Expecting::ResultHead | Expecting::Columns, _) => (Expecting::Columns, None),
            (Expecting::Rows, _) if is_eof => self.end_of_result(
                [0, 0],
                Fields::new(message.get(3..).unwrap_or_default()).u16()?,
            ),
            (Expecting::Rows, _) => (Expecting::Rows, Some(Reply::Row(parse_row(message)?))),
        };
        self.expecting = next;
        self.start_queued();
        Ok(reply)
    }

    /// Unless the query was queued, the results of a compound statement count as one.
    fn end_of_result(
        &mut self,
        [count, changed]: [u64; 2],
        status: u16,
    ) -> (Expecting, Option<Reply>) {
        const MORE_RESULTS: u16 = 0x08;
        self.results_due = self.results_due.map(|due| due.saturating_sub(1));
        let has_more = status & MORE_RESULTS != 0 || self.results_due.is_some_and(|due| due > 0);
        let reply = match self.results_due {
            Some(_) => Some(Reply::Completed(Completion {
                count,
                changed,
                has_more,
            })),
            None => (!has_more).then_some(Reply::Done(Ok(()))),
        };
        (
            if has_more {
                Expecting::ResultHead
            } else {
                Expecting::Nothing
            },
            reply,
        )
    }
}

/// Rows that an update found with their new values are counted only in an OK packet's text.
fn rows_matched(text: &[u8]) -> Option<u64> {
    let text = String::from_utf8_lossy(text);
    let (_, rest) = text.split_once("Rows matched: ")?;
    rest.split(' ').next()?.parse().ok()
}

fn parse_column(message: &[u8]) -> Result<ResultColumn, Malformed> {
    const NAMES: usize = 6;
    const NOT_NULL: u16 = 1;
    let mut fields = Fields::new(message);
    (0..NAMES).try_for_each(|_| fields.packed_bytes().map(drop))?;
    let (_size, _collation, _length) = (fields.u8()?, fields.u16()?, fields.u32()?);
    Ok(ResultColumn {
        kind: fields.u8()?,
        nullable: fields.u16()? & NOT_NULL == 0,
    })
}

fn parse_row(message: &[u8]) -> Result<ResultRow, Malformed> {
    let mut fields = Fields::new(message);
    let mut row = ResultRow::new();
    while let Some(&first) = fields.rest().first() {
        if row.len() == MAX_COLUMNS {
            return Err(Malformed("a row has too many cells"));
        }
        row.push(match first {
            NULL_CELL => fields.u8().map(|_| None)?,
            _ => Some(fields.packed_bytes()?.to_vec()),
        });
    }
    Ok(row)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queued_queries_are_answered_statement_by_statement() {
        let mut client = Client::new(Credentials::default(), Tls::Off);
        client.expecting = Expecting::Nothing;
        assert_eq!(client.queue_query(b"a;b;c", 3).len(), 1);
        // With its command byte it fills one packet, which an empty one must follow.
        assert_eq!(client.queue_query(&vec![b' '; 0xff_fffe], 1).len(), 2);
        let mut answers = Vec::new();
        for (sequence, message) in [
            (1, &b"\0\x01\0\x08\0\0\0Rows matched: 3  Changed: 1"[..]),
            // As after a BINLOG statement, which does not say that more follows.
            (2, b"\0\x02\0\0\0\0\0"),
            (3, b"\xff\x26\x04no"),
            (2, b"\0\x05\0\0\0\0\0"),
        ] {
            answers.extend([message.len() as u8, 0, 0, sequence].iter().chain(message));
        }
        let mut input = &answers[..];
        let replies: Vec<_> =
            std::iter::from_fn(|| client.receive(&mut input, &mut Vec::new()).unwrap()).collect();
        let completed = |count, changed, has_more| {
            Reply::Completed(Completion {
                count,
                changed,
                has_more,
            })
        };
        let refusal = ServerError {
            code: 1062,
            message: "no".into(),
        };
        assert_eq!(
            replies,
            [
                completed(3, 1, true),
                completed(2, 2, true),
                Reply::Done(Err(refusal)),
                completed(5, 5, false)
            ]
        );
    }
}
