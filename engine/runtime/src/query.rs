//! A connection for a few questions, beside the one that captures.

use std::io;
use std::time::Duration;

use binspool_mysql::fault::Fault;
use binspool_mysql::position::FIRST_EVENT;
use binspool_mysql::wire::{
    Client, DumpRequest, DumpStart, END_TRANSACTION, Reply, SESSION_SETTINGS,
};
use binspool_types::error::Error;
use binspool_types::server::{Flavor, ServerError, ServerVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::driver::Network;
use crate::network::{Stream, Tcp};

/// For the login, and for each query.
const PATIENCE: Duration = Duration::from_secs(20);
/// What a result may take in memory, with `CELL_OVERHEAD` for each cell.
const MAX_RESULT: usize = 64 << 20;
const CELL_OVERHEAD: usize = 48;
const QUIT: [u8; 5] = [1, 0, 0, 0, 1];

/// NULL is the empty text.
pub type Rows = Vec<Vec<String>>;

pub struct Connection {
    link: Link,
    version: ServerVersion,
}

struct Link {
    stream: Stream,
    client: Client,
    unread: Vec<u8>,
    unsent: Vec<u8>,
}

impl Connection {
    /// Logs in to this host of the network's URL, and asks the server what it is.
    pub async fn open(network: &Tcp, host: usize) -> Result<Self, Error> {
        let mut connection = patiently(Self::log_in(network, host))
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
        let mut link = Link {
            stream,
            client,
            unread: Vec::new(),
            unsent: Vec::new(),
        };
        loop {
            match link.reply().await? {
                Reply::StartTls(request) => {
                    link.stream.write_all(&request).await?;
                    link.stream = network.start_tls(host, link.stream).await?;
                }
                Reply::LoggedIn(version) => return Ok(Self { link, version }),
                _ => return Err(unexpected()),
            }
        }
    }

    /// A refusal counts as no: the grant that it lacks is reported by itself.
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

    /// For a caller that speaks the protocol itself from here on.
    pub fn into_stream(self) -> Stream {
        self.link.stream
    }

    /// For a query that the server may refuse.
    pub async fn query(&mut self, sql: &str) -> Result<Result<Rows, ServerError>, Error> {
        let link = &mut self.link;
        link.client.query(sql, &mut link.unsent);
        patiently(async {
            let (mut rows, mut size) = (Rows::new(), 0);
            while size <= MAX_RESULT {
                match link.reply().await? {
                    Reply::Row(row) => {
                        let cells = row.iter().map(|cell| cell.as_deref().unwrap_or_default());
                        size += cells
                            .clone()
                            .map(|cell| cell.len() + CELL_OVERHEAD)
                            .sum::<usize>();
                        size += CELL_OVERHEAD;
                        rows.push(
                            cells
                                .map(|cell| String::from_utf8_lossy(cell).into())
                                .collect(),
                        );
                    }
                    Reply::Done(result) => return Ok(result.map(|()| rows)),
                    _ => return Err(unexpected()),
                }
            }
            Err(io::Error::other("a result is larger than 64 MiB"))
        })
        .await
    }

    pub async fn rows(&mut self, sql: &str) -> Result<Rows, Error> {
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
            // It displaces no replica, and the server ends such a dump by itself.
            replica_id: 0,
            heartbeat: PATIENCE,
            start: DumpStart::At {
                file,
                offset: FIRST_EVENT as u32,
            },
        };
        self.rows(&request.preamble()).await?;
        let mut link = self.link;
        link.client.dump(&request, &mut link.unsent);
        patiently(async {
            link.send().await?;
            let length = link.stream.read_u32_le().await? & 0xff_ffff;
            let mut start = Vec::new();
            let mut message = (&mut link.stream).take(length.min(4096).into());
            message.read_to_end(&mut start).await?;
            match &start[..] {
                [0xff, error @ ..] => ServerError::parse(error).map(Err).map_err(io::Error::other),
                [] => Err(unexpected()),
                _ => Ok(Ok(())),
            }
        })
        .await
    }

    /// Without this, the server logs an aborted connection.
    pub async fn close(mut self) {
        self.link.unsent.extend(QUIT);
        let _ = patiently(self.link.send()).await;
    }
}

impl Link {
    async fn send(&mut self) -> io::Result<()> {
        self.stream
            .write_all(&std::mem::take(&mut self.unsent))
            .await?;
        self.stream.flush().await
    }

    async fn reply(&mut self) -> io::Result<Reply> {
        loop {
            let mut input = &self.unread[..];
            let reply = self.client.receive(&mut input, &mut self.unsent);
            self.unread.drain(..self.unread.len() - input.len());
            match reply {
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => self.send().await?,
                Err(Fault::Fatal(error)) => return Err(io::Error::other(error)),
                Err(Fault::Link(why)) => return Err(io::Error::other(why)),
                Err(_) => return Err(unexpected()),
            }
            self.unread.reserve(4096);
            if self.stream.read_buf(&mut self.unread).await? == 0 {
                return Err(io::Error::other("the server closed the connection"));
            }
        }
    }
}

fn unexpected() -> io::Error {
    io::Error::other("the reply does not follow the MySQL protocol")
}

async fn patiently<T>(work: impl Future<Output = io::Result<T>>) -> Result<T, Error> {
    let result = tokio::time::timeout(PATIENCE, work).await;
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
