//! A connection to a MySQL server for queries: those of `check` and monitoring, and those of a sink.

use std::io;
use std::time::Duration;

use binspool_mysql::position::FIRST_EVENT;
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{
    Client, Completion, DumpRequest, DumpStart, END_TRANSACTION, Packet, QueryResult, Reply,
    ResultColumn, ResultRow, RowsStep, SESSION_SETTINGS,
};
use binspool_types::error::Error;
use binspool_types::server::{Flavor, ServerError, ServerVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::network::{NetStream, Network, Tcp};

/// For the login, and for each query.
const TIMEOUT: Duration = Duration::from_secs(20);
/// What a result may take in memory, with `CELL_OVERHEAD` for each cell.
const MAX_RESULT: usize = 64 << 20;
const CELL_OVERHEAD: usize = 48;
const LARGEST_COPIED: usize = 1 << 20;
const READ_SIZE: usize = 32 << 10;

/// For showing and comparing settings: NULL is the empty text.
pub type TextRows = Vec<Vec<String>>;

pub enum SelectStep<'a> {
    Columns(&'a [ResultColumn]),
    Bytes(&'a [u8]),
    RowEnd,
}

pub struct Connection {
    channel: Channel,
    version: ServerVersion,
}

struct Channel {
    stream: NetStream,
    client: Client,
    unread: Vec<u8>,
    /// How many bytes at the start of `unread` the client has consumed.
    consumed: usize,
    unsent: Vec<u8>,
}

impl Connection {
    /// Tries the first `hosts` hosts in order, and returns the first connection or the last error.
    pub async fn open_any(network: &Tcp, hosts: usize) -> Result<Self, Error> {
        let mut opened = Self::open(network, 0).await;
        for host in 1..hosts {
            if opened.is_err() {
                opened = Self::open(network, host).await;
            }
        }
        opened
    }

    /// Logs in to this host of the network's URL, and asks the server what it is.
    pub async fn open(network: &Tcp, host: usize) -> Result<Self, Error> {
        let mut connection = with_timeout(Self::log_in(network, host))
            .await
            .map_err(|error| network.explain(error))?;
        connection.rows(END_TRANSACTION).await?;
        let settings = connection.rows(SESSION_SETTINGS).await;
        let version = connection
            .rows("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version')")
            .await?;
        connection.version =
            ServerVersion::parse(version.concat().get(1).map_or("", String::as_str));
        // A server that is too old for the settings is refused for its version.
        if connection.version.is_supported() {
            settings?;
        }
        Ok(connection)
    }

    async fn log_in(network: &Tcp, host: usize) -> io::Result<Self> {
        let stream = network.connect(host).await?;
        let (credentials, tls) = network.login(&stream)?.unwrap_or_default();
        let client = Client::with_role(network.role(), credentials, tls);
        let mut channel = Channel {
            stream,
            client,
            unread: Vec::new(),
            consumed: 0,
            unsent: Vec::new(),
        };
        loop {
            match channel.reply().await? {
                Reply::StartTls(request) => {
                    channel.stream.write_all(&request).await?;
                    channel.stream = network.start_tls(host, channel.stream).await?;
                }
                Reply::LoggedIn(version) => return Ok(Self { channel, version }),
                _ => return Err(unexpected()),
            }
        }
    }

    /// Whether a replication thread runs. A refused query counts as no, as missing grants are reported separately.
    pub async fn is_replicating(&mut self) -> Result<bool, Error> {
        let (sql, columns, stopped) = match (self.version.flavor, self.version.number) {
            (Flavor::MariaDb, _) => ("SHOW GLOBAL STATUS LIKE 'Slaves_running'", 1..2, "0"),
            (Flavor::MySql, ..80022) => ("SHOW SLAVE STATUS", 10..12, "No"),
            (Flavor::MySql, _) => ("SHOW REPLICA STATUS", 10..12, "No"),
        };
        let rows = self.query(sql).await?.unwrap_or_default();
        let mut threads = rows
            .iter()
            .filter_map(|row| row.get(columns.clone()))
            .flatten();
        Ok(threads.any(|state| state != stopped))
    }

    pub fn version(&self) -> ServerVersion {
        self.version
    }

    pub fn stream(&self) -> &NetStream {
        &self.channel.stream
    }

    /// Sends statements without waiting for the results of earlier ones. This and `receive` have no timeout.
    pub async fn send(&mut self, sql: &[u8], statements: usize) -> io::Result<()> {
        let channel = &mut self.channel;
        for Packet { head, body } in channel.client.queue_query(sql, statements) {
            channel.unsent.extend(head);
            if body.len() <= LARGEST_COPIED {
                channel.unsent.extend_from_slice(body);
            } else {
                channel.send().await?;
                channel.stream.write_all(body).await?;
            }
        }
        channel.send().await
    }

    /// The result of the next statement. The rest of its query gets none after a refusal.
    pub async fn receive(&mut self) -> io::Result<Result<QueryResult, ServerError>> {
        let (mut rows, mut size) = (Vec::new(), 0);
        while size <= MAX_RESULT {
            match self.channel.reply().await? {
                Reply::Row(row) => {
                    size += (row.len() + 1) * CELL_OVERHEAD
                        + row.iter().flatten().map(Vec::len).sum::<usize>();
                    let text = |cell: Vec<u8>| String::from_utf8_lossy(&cell).into_owned();
                    rows.push(row.into_iter().map(|cell| cell.map(text)).collect());
                }
                Reply::Completed(completion) => return Ok(Ok(QueryResult { rows, completion })),
                Reply::Done(result) => {
                    return Ok(result.map(|()| QueryResult {
                        rows,
                        completion: Completion::default(),
                    }));
                }
                _ => return Err(unexpected()),
            }
        }
        Err(io::Error::other("a result is larger than 64 MiB"))
    }

    /// Like [`receive`](Self::receive), for a result of any size.
    pub async fn receive_each(
        &mut self,
        each: &mut dyn FnMut(ResultRow) -> Result<(), Error>,
    ) -> io::Result<Result<(), ServerError>> {
        loop {
            match self.channel.reply().await? {
                Reply::Row(row) => each(row).map_err(io::Error::other)?,
                Reply::Completed(_) => return Ok(Ok(())),
                Reply::Done(result) => return Ok(result),
                _ => return Err(unexpected()),
            }
        }
    }

    /// Runs a prepared select, and hands over its columns and then its rows in pieces.
    pub async fn select(
        &mut self,
        sql: &str,
        each: &mut dyn FnMut(SelectStep<'_>) -> Result<(), Error>,
    ) -> io::Result<Result<(), ServerError>> {
        let channel = &mut self.channel;
        channel.client.select(sql, &mut channel.unsent);
        match channel.reply().await? {
            Reply::Columns(columns) => {
                each(SelectStep::Columns(&columns)).map_err(io::Error::other)?
            }
            Reply::Done(Err(error)) => return Ok(Err(error)),
            _ => return Err(unexpected()),
        }
        loop {
            let mut input = &channel.unread[channel.consumed..];
            let step = channel.client.next_rows(&mut input).map_err(failure)?;
            channel.consumed = channel.unread.len() - input.len();
            match step {
                RowsStep::Bytes(bytes) => {
                    each(SelectStep::Bytes(bytes)).map_err(io::Error::other)?
                }
                RowsStep::RowEnd => each(SelectStep::RowEnd).map_err(io::Error::other)?,
                RowsStep::NeedMore => channel.read().await?,
                RowsStep::Over => return Ok(self.receive().await?.map(drop)),
            }
        }
    }

    pub async fn allow_several_statements(
        &mut self,
        allow: bool,
    ) -> io::Result<Result<(), ServerError>> {
        let channel = &mut self.channel;
        channel
            .client
            .allow_several_statements(allow, &mut channel.unsent);
        Ok(self.receive().await?.map(drop))
    }

    /// For a query that the server may refuse.
    pub async fn query(&mut self, sql: &str) -> Result<Result<TextRows, ServerError>, Error> {
        let channel = &mut self.channel;
        channel.client.query(sql, &mut channel.unsent);
        let texts =
            |row: Vec<Option<String>>| row.into_iter().map(Option::unwrap_or_default).collect();
        let result = with_timeout(self.receive()).await?;
        Ok(result.map(|it| it.rows.into_iter().map(texts).collect()))
    }

    pub async fn rows(&mut self, sql: &str) -> Result<TextRows, Error> {
        self.query(sql).await?.map_err(|error| {
            Error::usage(
                format!("the server refused with {error}"),
                "Mend what it names",
            )
        })
    }

    /// Asks for a binlog file, and hangs up at the first answer.
    pub async fn try_dump(mut self, file: String) -> Result<Result<(), ServerError>, Error> {
        let request = DumpRequest {
            flavor: self.version.flavor,
            // Replica id 0 displaces no replica, and the server ends such a dump by itself.
            replica_id: 0,
            heartbeat: TIMEOUT,
            start: DumpStart::At {
                file,
                offset: FIRST_EVENT as u32,
            },
        };
        self.rows(&request.preamble()).await?;
        let mut channel = self.channel;
        channel.client.dump(&request, &mut channel.unsent);
        with_timeout(async {
            channel.send().await?;
            let length = channel.stream.read_u32_le().await? & 0xff_ffff;
            let mut start = Vec::new();
            let mut message = (&mut channel.stream).take(length.min(4096).into());
            message.read_to_end(&mut start).await?;
            match &start[..] {
                [0xff, error @ ..] => ServerError::parse(error).map(Err).map_err(io::Error::other),
                [] => Err(unexpected()),
                _ => Ok(Ok(())),
            }
        })
        .await
    }

    pub async fn close(&mut self) {
        self.channel.client.quit(&mut self.channel.unsent);
        let _ = with_timeout(self.channel.send()).await;
    }
}

impl Channel {
    async fn send(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.unsent).await?;
        self.unsent.clear();
        self.stream.flush().await
    }

    async fn reply(&mut self) -> io::Result<Reply> {
        loop {
            let mut input = &self.unread[self.consumed..];
            let reply = self.client.receive(&mut input, &mut self.unsent);
            self.consumed = self.unread.len() - input.len();
            match reply.map_err(failure)? {
                Some(reply) => return Ok(reply),
                None => self.send().await?,
            }
            self.read().await?;
        }
    }

    async fn read(&mut self) -> io::Result<()> {
        self.unread.drain(..std::mem::take(&mut self.consumed));
        self.unread.reserve(READ_SIZE);
        match self.stream.read_buf(&mut self.unread).await? {
            0 => Err(io::Error::other("the server closed the connection")),
            _ => Ok(()),
        }
    }
}

fn failure(error: StreamError) -> io::Error {
    match error {
        StreamError::Fatal(error) => io::Error::other(error),
        StreamError::Connection(why) => io::Error::other(why),
        _ => unexpected(),
    }
}

fn unexpected() -> io::Error {
    io::Error::other("the reply does not follow the MySQL protocol")
}

async fn with_timeout<T>(work: impl Future<Output = io::Result<T>>) -> Result<T, Error> {
    let result = tokio::time::timeout(TIMEOUT, work).await;
    let result = result.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    result.map_err(|error| {
        error.downcast().unwrap_or_else(|error| {
            Error::transient(
                error.to_string(),
                "Check the host, the port and the firewall, and that the server runs",
            )
        })
    })
}
