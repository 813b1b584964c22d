//! One connection at a time to a server's hosts, on hyper. It follows no redirect.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use binspool_io::blocking::{EventLoop, unreachable};
use binspool_io::network::{Network, Tcp};
use binspool_io::tls::SslMode;
use binspool_io::url::ServerUrl;
use binspool_types::error::Error;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::body::{Pieces, WatchedStream};
use super::message::{HeaderValue, Request, Response, header};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a body that is not needed is waited for.
const EXCERPT_TIMEOUT: Duration = Duration::from_secs(1);

/// How many bytes of an answer's body are read.
#[derive(Clone, Copy)]
pub enum AnswerLimit {
    /// A body that is longer, or breaks off, fails the request.
    Whole(usize),
    /// Only the status matters, so a longer or broken body is truncated.
    Excerpt(usize),
}

pub struct HttpClient {
    connection: Option<Connection>,
    events: EventLoop,
    network: Tcp,
    hosts: Vec<String>,
    host: Rc<Cell<usize>>,
    has_tls: bool,
    timeout: Duration,
    limit: AnswerLimit,
}

struct Connection {
    sender: SendRequest<Pieces>,
    is_flushed: watch::Receiver<bool>,
    task: JoinHandle<hyper::Result<()>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl HttpClient {
    /// Does not connect yet. A request fails if the server neither reads nor answers for `timeout`.
    pub fn new(url: &ServerUrl, timeout: Duration, limit: AnswerLimit) -> Result<Self, Error> {
        Ok(Self {
            connection: None,
            events: EventLoop::new()?,
            network: Tcp::new(url)?,
            hosts: url.hosts.iter().map(ToString::to_string).collect(),
            host: Rc::default(),
            has_tls: !matches!(url.ssl.mode, SslMode::Disabled | SslMode::Unchosen),
            timeout,
            limit,
        })
    }

    /// Keeps the index of the host in use in `host`, so that the next client avoids a host that has failed.
    pub fn sharing_host(self, host: Rc<Cell<usize>>) -> Self {
        Self { host, ..self }
    }

    /// Any status is an answer. If none comes, the next request goes to the next host.
    pub fn send(&mut self, request: Request) -> Result<Response, Error> {
        let mut connection = self.take_connection()?;
        match self.events.run(self.exchange(&mut connection, request)) {
            Ok((response, is_reusable)) => {
                self.connection = Some(connection).filter(|_| is_reusable);
                self.close_dropped();
                Ok(response)
            }
            Err(error) => {
                drop(connection);
                self.leave_host();
                Err(unreachable(error))
            }
        }
    }

    /// Tries the connection and TLS, and sends no request.
    pub fn reach(&mut self) -> Result<(), Error> {
        self.connection = Some(self.take_connection()?);
        Ok(())
    }

    pub fn host_count(&self) -> usize {
        self.hosts.len()
    }

    pub fn leave_host(&mut self) {
        self.connection = None;
        self.close_dropped();
        self.host.set((self.host.get() + 1) % self.hosts.len());
    }

    /// A connection's task owns its socket, and ends only while the loop runs.
    fn close_dropped(&self) {
        self.events.run(tokio::task::yield_now());
    }

    /// Also says whether request and answer are both complete, so that another may follow.
    async fn exchange(
        &self,
        connection: &mut Connection,
        request: Request<'_>,
    ) -> io::Result<(Response, bool)> {
        let (mut body, (pieces, receiver)) = (request.body, mpsc::channel(1));
        let remaining = body.length();
        let mut head = hyper::Request::new(Pieces {
            receiver,
            remaining,
        });
        *head.method_mut() = request.method;
        *head.uri_mut() = request.path.parse().map_err(io::Error::other)?;
        *head.headers_mut() = request.headers;
        let host = self.host_header()?;
        head.headers_mut().entry(header::HOST).or_insert(host);

        let (sender, is_flushed) = (&mut connection.sender, &mut connection.is_flushed);
        let mut answering = pin!(async { sender.send_request(head).await.map_err(explain) });
        // If hyper lets go of the body or of the connection, the answer says why.
        let mut sending = pin!(async {
            while let Some(piece) = body.next_piece()? {
                within(self.timeout, async { Ok(pieces.send(piece).await.ok()) }).await?;
            }
            within(self.timeout, async {
                pieces.closed().await;
                let _ = is_flushed.wait_for(|it| *it).await;
                Ok(())
            })
            .await
        });
        let (answer, is_sent) = tokio::select! {
            biased;
            sent = &mut sending => {
                sent?;
                (within(self.timeout, answering).await?, true)
            }
            answer = &mut answering => (answer?, false),
        };
        let (head, mut incoming) = answer.into_parts();
        // A server may send a status of success first, and read the body afterwards.
        if !is_sent && head.status.is_success() && matches!(self.limit, AnswerLimit::Excerpt(_)) {
            let discarding = async {
                while let Some(Ok(_)) = incoming.frame().await {}
                std::future::pending().await
            };
            tokio::select! {
                sent = sending => sent?,
                () = discarding => {}
            }
        }
        let mut bytes = Vec::new();
        let is_whole = match self.limit {
            AnswerLimit::Whole(most) => within(self.timeout, read(incoming, most, &mut bytes))
                .await
                .map(|()| true)?,
            AnswerLimit::Excerpt(most) => within(EXCERPT_TIMEOUT, read(incoming, most, &mut bytes))
                .await
                .is_ok(),
        };
        let response = Response {
            status: head.status.as_u16(),
            headers: head.headers,
            body: bytes.into(),
        };
        Ok((response, is_whole && is_sent))
    }

    /// Omits the scheme's default port, which some gateways and signatures do not expect.
    fn host_header(&self) -> io::Result<HeaderValue> {
        let host = &self.hosts[self.host.get()];
        let default_port = if self.has_tls { ":443" } else { ":80" };
        HeaderValue::from_str(host.strip_suffix(default_port).unwrap_or(host))
            .map_err(io::Error::other)
    }

    /// The connection in use, or one to the first host that answers.
    fn take_connection(&mut self) -> Result<Connection, Error> {
        if let Some(mut connection) = self.connection.take() {
            // The connection's task runs only now, and may find that an idle one was closed.
            let ready = self.events.run(within(CONNECT_TIMEOUT, async {
                tokio::task::yield_now().await;
                connection.sender.ready().await.map_err(explain)
            }));
            if ready.is_ok() {
                return Ok(connection);
            }
        }
        let mut failure = io::Error::from(io::ErrorKind::NotConnected);
        for _ in 0..self.hosts.len() {
            match self.events.run(within(CONNECT_TIMEOUT, self.connect())) {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = error,
            }
            self.leave_host();
        }
        Err(unreachable(failure))
    }

    async fn connect(&self) -> io::Result<Connection> {
        let mut stream = self.network.connect(self.host.get()).await?;
        if self.has_tls {
            stream = self.network.start_tls(self.host.get(), stream).await?;
        } else {
            self.network.allow_plain(self.host.get(), &stream)?;
        }
        let (flushes, is_flushed) = watch::channel(true);
        let handshake = http1::handshake(TokioIo::new(WatchedStream { stream, flushes })).await;
        let (sender, connection) = handshake.map_err(explain)?;
        Ok(Connection {
            sender,
            is_flushed,
            task: tokio::spawn(connection),
        })
    }
}

/// The value of `Authorization` for the URL's user, with the password as it is now. `None` if it has no user.
pub fn basic_authorization(url: &ServerUrl) -> Option<HeaderValue> {
    let account =
        STANDARD.encode([url.user.as_bytes(), b":", &url.credentials().password].concat());
    HeaderValue::try_from(format!("Basic {account}"))
        .ok()
        .filter(|_| !url.user.is_empty())
}

/// Fails beyond `most` bytes, and leaves in `bytes` what has come until then.
async fn read(mut body: Incoming, most: usize, bytes: &mut Vec<u8>) -> io::Result<()> {
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(explain)?.into_data().unwrap_or_default();
        let room = most - bytes.len();
        bytes.extend_from_slice(&data[..data.len().min(room)]);
        if data.len() > room {
            return Err(io::Error::other("the answer is too long"));
        }
    }
    Ok(())
}

/// hyper's own text hides the cause, such as the server's verdict on a client certificate.
fn explain(error: hyper::Error) -> io::Error {
    let cause = std::error::Error::source(&error).and_then(|it| it.downcast_ref::<io::Error>());
    match cause.map(|it| (it, it.get_ref().and_then(|it| it.downcast_ref::<Error>()))) {
        Some((_, Some(explained))) => io::Error::other(explained.clone()),
        Some((cause, None)) => io::Error::new(cause.kind(), cause.to_string()),
        None => io::Error::other(error),
    }
}

async fn within<T>(timeout: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let result = tokio::time::timeout(timeout, work).await;
    result.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
