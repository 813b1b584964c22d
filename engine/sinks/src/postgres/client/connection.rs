//! Runs statements and waits for them. Parameters and cells are in binary form.

use std::collections::BTreeMap;
use std::io;
use std::pin::{Pin, pin};
use std::time::Duration;

use binspool_io::blocking::{EventLoop, unreachable};
use binspool_io::url::ServerUrl;
use binspool_types::error::Error;
use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, TryStreamExt};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, CopyInSink, Statement};

use super::failure::Failure;
use super::login::log_in;
use crate::postgres::diff::EachRow;

const LOGIN_TIME: Duration = Duration::from_secs(30);
const FAREWELL_TIME: Duration = Duration::from_millis(200);
/// How many prepared statements are kept before all are closed.
const MOST_STATEMENTS: usize = 512;
const COPY_MESSAGE_SIZE: usize = 128 << 10;
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

pub struct Connection {
    /// `None` only during the drop.
    client: Option<Client>,
    statements: BTreeMap<String, Statement>,
    copy: Option<Pin<Box<CopyInSink<Bytes>>>>,
    unsent: BytesMut,
    task: JoinHandle<()>,
    events: EventLoop,
}

#[derive(Debug)]
struct Raw<'a>(&'a [u8]);

type CodecError = Box<dyn std::error::Error + Sync + Send>;

impl ToSql for Raw<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, CodecError> {
        out.extend_from_slice(self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, CodecError> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Connection {
    pub fn open(url: &ServerUrl, database: &str) -> Result<Self, Failure> {
        let events = EventLoop::new()?;
        let login = events.run(async { timeout(LOGIN_TIME, log_in(url, database)).await });
        let (client, task) = login.map_err(|_| unreachable(io::ErrorKind::TimedOut.into()))??;
        Ok(Self {
            client: Some(client),
            statements: BTreeMap::new(),
            copy: None,
            unsent: BytesMut::new(),
            task,
            events,
        })
    }

    fn client(&self) -> &Client {
        self.client.as_ref().expect("only the drop takes it")
    }

    /// Runs one or more statements that have no parameters.
    pub fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        Ok(self.events.run(self.client().batch_execute(sql))?)
    }

    fn prepare(&mut self, sql: &str) -> Result<Statement, Failure> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        if self.statements.len() >= MOST_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.events.run(self.client().prepare(sql))?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Has the statement planned anew at its next use.
    pub fn forget(&mut self, sql: &str) {
        self.statements.remove(sql);
    }

    /// Returns how many rows the statement has given or changed.
    pub fn query(
        &mut self,
        sql: &str,
        parameters: &[impl AsRef<[u8]>],
        each: EachRow<'_>,
    ) -> Result<u64, Failure> {
        let statement = self.prepare(sql)?;
        self.events.run(async {
            let parameters = parameters.iter().map(|it| Raw(it.as_ref()));
            let mut rows = pin!(self.client().query_raw(&statement, parameters).await?);
            while let Some(row) = rows.try_next().await? {
                let cell = |at| Ok(row.try_get::<_, Option<Raw<'_>>>(at)?.map(|it| it.0));
                each(
                    &(0..row.len())
                        .map(cell)
                        .collect::<Result<Vec<_>, Failure>>()?,
                )?;
            }
            Ok(rows.rows_affected().unwrap_or(0))
        })
    }

    /// For a small result whose columns are text.
    pub fn texts<const N: usize>(
        &mut self,
        sql: &str,
        parameters: &[&[u8]],
    ) -> Result<Vec<[String; N]>, Failure> {
        let mut rows = Vec::new();
        self.query(sql, parameters, &mut |cells| {
            let cell = |at| cells.get(at).copied().flatten().unwrap_or_default();
            rows.push(std::array::from_fn(|at| {
                String::from_utf8_lossy(cell(at)).into_owned()
            }));
            Ok::<_, Error>(())
        })?;
        Ok(rows)
    }

    pub fn begin_copy(&mut self, sql: &str) -> Result<(), Failure> {
        let statement = self.prepare(sql)?;
        self.copy = Some(Box::pin(
            self.events.run(self.client().copy_in(&statement))?,
        ));
        self.copy_data(COPY_HEADER)
    }

    pub fn copy_data(&mut self, piece: &[u8]) -> Result<(), Failure> {
        for part in piece.chunks(COPY_MESSAGE_SIZE) {
            self.unsent.extend_from_slice(part);
            if let Some(copy) = self
                .copy
                .as_mut()
                .filter(|_| self.unsent.len() >= COPY_MESSAGE_SIZE)
            {
                self.events.run(copy.send(self.unsent.split().freeze()))?;
            }
        }
        Ok(())
    }

    pub fn end_copy(&mut self) -> Result<(), Failure> {
        self.unsent.extend_from_slice(COPY_TRAILER);
        let (mut copy, rest) = (
            self.copy.take().expect("a copy has begun"),
            self.unsent.split(),
        );
        self.events.run(async {
            copy.send(rest.freeze()).await?;
            copy.as_mut().finish().await?;
            Ok(())
        })
    }
}

impl Drop for Connection {
    /// Waits briefly for `Terminate` to be sent, or the server would log a broken connection.
    fn drop(&mut self) {
        (self.copy, self.client) = (None, None);
        self.statements.clear();
        let _ = self
            .events
            .run(async { timeout(FAREWELL_TIME, &mut self.task).await });
    }
}
