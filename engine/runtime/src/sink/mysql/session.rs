//! A connection to the target that can send many statements at once, and read their results later.

use std::io;

use binspool_types::bytes::Fields;
use binspool_types::error::{Error, Malformed};
use binspool_types::server::{ServerError, ServerVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufStream};

use crate::network::{Stream, Tcp};
use crate::query::Connection;
use crate::sink::blocking::{EventLoop, keep_alive, unreachable};
use crate::source_url::SourceUrl;

const COM_QUIT: u8 = 0x01;
const COM_QUERY: u8 = 0x03;
const COM_SET_OPTION: u8 = 0x1b;
const MAX_PAYLOAD: usize = 0xff_ffff;
const MORE_RESULTS: u16 = 0x08;
/// A table's definition, or a checkpoint, is far smaller.
const MAX_RESULT: usize = 16 << 20;

/// The server is busy, restarting, read-only or out of space, or has ended the statement.
const PASSING: [u16; 22] = [
    1021, 1040, 1041, 1047, 1053, 1114, 1158, 1159, 1160, 1161, 1180, 1205, 1213, 1290, 1317, 1412,
    1792, 1836, 1927, 1969, 3101, 4031,
];

/// NULL is the empty text.
pub type Rows = Vec<Vec<String>>;

pub struct Done {
    /// For an update, how many rows it found. Otherwise how many it changed.
    pub count: u64,
    pub rows: Rows,
    pub has_more: bool,
}

pub struct Session {
    stream: BufStream<Stream>,
    events: EventLoop,
    pub version: ServerVersion,
}

impl Session {
    pub fn open(url: &SourceUrl) -> Result<Self, Error> {
        let (events, network) = (EventLoop::new()?, Tcp::new(url)?);
        let connection = events.run(Connection::open(&network, 0))?;
        let version = connection.version();
        let stream = connection.into_stream();
        keep_alive(&stream).map_err(unreachable)?;
        let mut session = Self {
            stream: BufStream::new(stream),
            events,
            version,
        };
        session.execute(
            "SET wait_timeout = 2147483, net_write_timeout = 3600, lock_wait_timeout = DEFAULT",
        )?;
        Ok(session)
    }

    pub fn allow_several_statements(&mut self, allow: bool) -> Result<(), Error> {
        self.command(COM_SET_OPTION, &[u8::from(!allow), 0])?;
        match self.message()?.split_first() {
            Some((0xff, error)) => Err(refusal(&ServerError::parse(error).map_err(garbled)?)),
            _ => Ok(()),
        }
    }

    pub fn send(&mut self, sql: &[u8]) -> Result<(), Error> {
        self.command(COM_QUERY, sql)
    }

    /// The result of the next statement. None follows a refusal.
    pub fn receive(&mut self) -> Result<Result<Done, ServerError>, Error> {
        let (mut message, mut rows, mut size) = (self.message()?, Rows::new(), 0);
        match message.first() {
            Some(0x00) => return parse_ok(&message[1..]).map(Ok).map_err(garbled),
            Some(0xff) => {}
            _ => {
                while !is_end(&self.message()?) {}
                message = self.message()?;
                while !is_end(&message) {
                    size += message.len() + 64;
                    if size > MAX_RESULT {
                        return Err(garbled(Malformed("a result is too large")));
                    }
                    rows.push(parse_row(&message).map_err(garbled)?);
                    message = self.message()?;
                }
            }
        }
        if let [0xff, error @ ..] = &message[..] {
            return ServerError::parse(error).map(Err).map_err(garbled);
        }
        let status = Fields::new(message.get(3..).unwrap_or_default()).u16();
        Ok(Ok(Done {
            count: 0,
            rows,
            has_more: status.map_err(garbled)? & MORE_RESULTS != 0,
        }))
    }

    /// The last result of statements that the server may refuse.
    pub fn attempt(&mut self, sql: &str) -> Result<Result<Done, ServerError>, Error> {
        self.send(sql.as_bytes())?;
        loop {
            match self.receive()? {
                Ok(done) if done.has_more => {}
                result => return Ok(result),
            }
        }
    }

    pub fn execute(&mut self, sql: &str) -> Result<Done, Error> {
        self.attempt(sql)?.map_err(|error| refusal(&error))
    }

    /// The first cell, or the empty text.
    pub fn value(&mut self, sql: &str) -> Result<String, Error> {
        let mut cells = self.execute(sql)?.rows.into_iter().flatten();
        Ok(cells.next().unwrap_or_default())
    }

    fn command(&mut self, command: u8, mut body: &[u8]) -> Result<(), Error> {
        let sent = self.events.run(async {
            let (mut head, mut sequence) = (&[command][..], 0_u8);
            loop {
                let (piece, rest) = body.split_at(body.len().min(MAX_PAYLOAD - head.len()));
                let length = head.len() + piece.len();
                let header = length as u32 | u32::from(sequence) << 24;
                self.stream.write_u32_le(header).await?;
                self.stream.write_all(head).await?;
                self.stream.write_all(piece).await?;
                if length < MAX_PAYLOAD {
                    return self.stream.flush().await;
                }
                (head, body, sequence) = (&[], rest, sequence.wrapping_add(1));
            }
        });
        sent.map_err(unreachable)
    }

    fn message(&mut self) -> Result<Vec<u8>, Error> {
        let received = self.events.run(async {
            let length = self.stream.read_u32_le().await? as usize & MAX_PAYLOAD;
            if length == 0 || length == MAX_PAYLOAD {
                return Err(io::Error::other("a reply is empty or too large"));
            }
            let mut message = vec![0; length];
            self.stream.read_exact(&mut message).await.map(|_| message)
        });
        received.map_err(unreachable)
    }
}

impl Drop for Session {
    /// Without this, the server logs an aborted connection.
    fn drop(&mut self) {
        let _ = self.command(COM_QUIT, &[]);
    }
}

pub fn is_passing(error: &ServerError) -> bool {
    PASSING.contains(&error.code)
}

pub fn refusal(error: &ServerError) -> Error {
    let cause = format!("the target answered with {error}");
    if is_passing(error) {
        Error::transient(cause, "Look at the target, if this goes on")
    } else {
        Error::needs_person(
            cause,
            "Mend what it names. The account needs all privileges on `_binspool` and on the databases that it writes to",
        )
    }
}

fn garbled(why: Malformed) -> Error {
    unreachable(io::Error::other(format!(
        "the reply does not follow the MySQL protocol: {why}"
    )))
}

/// The end of columns or rows, or an error in their place.
fn is_end(message: &[u8]) -> bool {
    matches!(message, [0xff, ..]) || matches!(message, [0xfe, ..] if message.len() < 9)
}

fn parse_ok(body: &[u8]) -> Result<Done, Malformed> {
    let mut fields = Fields::new(body);
    let (affected, _insert_id, status) = (fields.packed()?, fields.packed()?, fields.u16()?);
    // Rows that already had their new values are counted only here.
    let info = String::from_utf8_lossy(fields.rest());
    let matched = info.split_once("Rows matched: ");
    let matched = matched.and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    Ok(Done {
        count: matched.unwrap_or(affected),
        rows: Rows::new(),
        has_more: status & MORE_RESULTS != 0,
    })
}

fn parse_row(message: &[u8]) -> Result<Vec<String>, Malformed> {
    let (mut fields, mut row) = (Fields::new(message), Vec::new());
    while let Some(&first) = fields.rest().first() {
        row.push(match first {
            0xfb => fields.u8().map(|_| String::new())?,
            _ => String::from_utf8_lossy(fields.packed_bytes()?).into_owned(),
        });
        if row.len() > 64 {
            return Err(Malformed("a row has too many cells"));
        }
    }
    Ok(row)
}
