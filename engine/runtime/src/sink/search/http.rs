//! Requests over one connection.

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use binspool_types::error::Error;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::driver::Network;
use crate::network::Tcp;
use crate::sink::blocking::{EventLoop, unreachable};
use crate::source_url::SourceUrl;
use crate::tls::Mode;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_REPLY: usize = 256 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Http {
    sender: Option<SendRequest<Full<Bytes>>>,
    events: EventLoop,
    network: Tcp,
    hosts: Vec<String>,
    /// Which of them is in use.
    host: usize,
    has_tls: bool,
    authorization: Option<String>,
}

pub struct Reply {
    pub status: u16,
    pub body: Bytes,
}

/// `text` as one step of a path.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl Http {
    /// `host` is the one to try first.
    pub fn new(url: &SourceUrl, host: usize) -> Result<Self, Error> {
        let password = url.credentials().password;
        let account = STANDARD.encode([url.user.as_bytes(), b":", &password].concat());
        Ok(Self {
            sender: None,
            events: EventLoop::new()?,
            network: Tcp::new(url)?,
            hosts: url.hosts.iter().map(ToString::to_string).collect(),
            host,
            has_tls: !matches!(url.ssl.mode, Mode::Disabled | Mode::Unchosen),
            authorization: (!url.user.is_empty()).then(|| format!("Basic {account}")),
        })
    }

    /// The host that the next request goes to.
    pub fn host(&self) -> usize {
        self.host
    }

    /// A refused login and a server that is busy or broken are errors. Any other status is the caller's.
    pub fn request(&mut self, method: Method, path: &str, body: Bytes) -> Result<Reply, Error> {
        // A write that failed may have taken effect, so only the checkpoint can say how to go on.
        let mut tries = if method == Method::GET {
            self.hosts.len()
        } else {
            1
        };
        loop {
            let reply = self.exchange(method.clone(), path, body.clone())?;
            match reply.status {
                401 | 403 => return Err(reply.failure()),
                500.. => self.leave_host(),
                _ => return Ok(reply),
            }
            tries -= 1;
            if tries == 0 {
                return Err(reply.failure());
            }
        }
    }

    fn leave_host(&mut self) {
        (self.sender, self.host) = (None, (self.host + 1) % self.hosts.len());
    }

    fn exchange(&mut self, method: Method, path: &str, body: Bytes) -> Result<Reply, Error> {
        let mut sender = self.sender()?;
        let kind = if path.contains("_bulk?") {
            "application/x-ndjson"
        } else {
            "application/json"
        };
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, &self.hosts[self.host])
            .header(CONTENT_TYPE, kind);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let reply = self.events.run(within(PATIENCE, async {
            let request = request.body(Full::new(body)).map_err(io::Error::other)?;
            let response = sender
                .send_request(request)
                .await
                .map_err(io::Error::other)?;
            let status = response.status().as_u16();
            let body = Limited::new(response.into_body(), MAX_REPLY)
                .collect()
                .await;
            let body = body.map_err(io::Error::other)?.to_bytes();
            Ok(Reply { status, body })
        }));
        match reply {
            Ok(_) => self.sender = Some(sender),
            Err(_) => self.leave_host(),
        }
        reply.map_err(unreachable)
    }

    /// `None` if it is not found.
    pub fn json<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Option<T>, Error> {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        match self.request(method, path, body.into())? {
            Reply { status: 404, .. } => Ok(None),
            reply => reply.parse().map(Some),
        }
    }

    /// The connection in use, or one to the first host that answers.
    fn sender(&mut self) -> Result<SendRequest<Full<Bytes>>, Error> {
        if let Some(mut sender) = self.sender.take() {
            // The connection's task runs only now, and may find that an idle one was closed.
            let is_open = self.events.run(async {
                tokio::task::yield_now().await;
                sender.ready().await.is_ok()
            });
            if is_open {
                return Ok(sender);
            }
        }
        let mut failure = io::Error::from(io::ErrorKind::NotConnected);
        for _ in 0..self.hosts.len() {
            match self.events.run(within(CONNECT_PATIENCE, self.connect())) {
                Ok(sender) => return Ok(sender),
                Err(error) => failure = error,
            }
            self.leave_host();
        }
        Err(unreachable(failure))
    }

    async fn connect(&self) -> io::Result<SendRequest<Full<Bytes>>> {
        let mut stream = self.network.connect(self.host).await?;
        if !self.has_tls {
            self.network.allow_plain(self.host, &stream)?;
        }
        if self.has_tls {
            stream = self.network.start_tls(self.host, stream).await?;
        }
        let handshake = http1::handshake(TokioIo::new(stream)).await;
        let (sender, connection) = handshake.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

impl Reply {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        if !(200..300).contains(&self.status) {
            return Err(self.failure());
        }
        serde_json::from_slice(&self.body).map_err(|_| garbled())
    }

    pub fn failure(&self) -> Error {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(400)]);
        let cause = format!("the cluster answered with status {}: {start}", self.status);
        match self.status {
            401 => Error::usage(cause, "Check the user and the password"),
            403 => Error::needs_person(
                cause,
                "Lift the block that it names, or give the account all privileges on the sink's indexes",
            ),
            // A request of an earlier process has come between.
            400 if start.contains("resource_already_exists") => Error::transient(cause, "Wait"),
            408 | 409 | 429 | 500.. => {
                Error::transient(cause, "Look at the cluster, if this goes on")
            }
            _ => Error::needs_person(cause, "Mend what it names"),
        }
    }
}

pub fn garbled() -> Error {
    Error::transient(
        "the cluster's reply is incomplete, or not what Elasticsearch sends",
        "Check the host and the port, and the cluster's health",
    )
}

async fn within<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let result = tokio::time::timeout(patience, work).await;
    result.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
