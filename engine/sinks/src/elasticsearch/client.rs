//! The transport on hyper.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};
use std::{io, thread};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use binspool_io::blocking::{EventLoop, unreachable};
use binspool_io::network::{Network, Tcp};
use binspool_io::password::Password;
use binspool_io::tls::SslMode;
use binspool_io::url::ServerUrl;
use binspool_types::error::Error;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;

use super::transport::{HttpConnection, Response, SearchTransport};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REPLY: usize = 256 << 20;

pub struct SearchClient {
    url: ServerUrl,
    api_key: Option<Password>,
    /// The index of the host in use. It outlives a connection, so that the next avoids a host that has failed.
    host: Rc<Cell<usize>>,
}

struct HyperConnection {
    sender: Option<SendRequest<Full<Bytes>>>,
    events: EventLoop,
    network: Tcp,
    hosts: Vec<String>,
    host: Rc<Cell<usize>>,
    has_tls: bool,
    authorization: Option<String>,
}

impl SearchClient {
    pub fn new(url: &ServerUrl, api_key: Option<Password>) -> Self {
        Self {
            api_key,
            url: url.clone(),
            host: Rc::default(),
        }
    }
}

impl SearchTransport for SearchClient {
    fn connect(&self) -> Result<Box<dyn HttpConnection>, Error> {
        let url = &self.url;
        let account =
            STANDARD.encode([url.user.as_bytes(), b":", &url.credentials().password].concat());
        Ok(Box::new(HyperConnection {
            sender: None,
            events: EventLoop::new()?,
            network: Tcp::new(url)?,
            hosts: url.hosts.iter().map(ToString::to_string).collect(),
            host: Rc::clone(&self.host),
            has_tls: !matches!(url.ssl.mode, SslMode::Disabled | SslMode::Unchosen),
            authorization: match &self.api_key {
                Some(key) => Some(api_key_header(&key.current())),
                None => (!url.user.is_empty()).then(|| format!("Basic {account}")),
            },
        }))
    }

    fn wall_clock(&self) -> u64 {
        UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
    }
}

impl HttpConnection for HyperConnection {
    fn exchange(&mut self, method: Method, path: &str, body: Bytes) -> Result<Response, Error> {
        let mut sender = self.sender()?;
        let kind = if path.contains("_bulk?") {
            "application/x-ndjson"
        } else {
            "application/json"
        };
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, &self.hosts[self.host.get()])
            .header(CONTENT_TYPE, kind);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let response = self.events.run(within(TIMEOUT, async {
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
            Ok(Response { status, body })
        }));
        match response {
            Ok(_) => self.sender = Some(sender),
            Err(_) => self.leave_host(),
        }
        response.map_err(unreachable)
    }

    fn host_count(&self) -> usize {
        self.hosts.len()
    }

    fn leave_host(&mut self) {
        self.sender = None;
        self.host.set((self.host.get() + 1) % self.hosts.len());
    }

    fn pause(&mut self, time: Duration) {
        thread::sleep(time);
    }
}

impl HyperConnection {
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
            match self.events.run(within(CONNECT_TIMEOUT, self.connect())) {
                Ok(sender) => return Ok(sender),
                Err(error) => failure = error,
            }
            self.leave_host();
        }
        Err(unreachable(failure))
    }

    async fn connect(&self) -> io::Result<SendRequest<Full<Bytes>>> {
        let mut stream = self.network.connect(self.host.get()).await?;
        if !self.has_tls {
            self.network.allow_plain(self.host.get(), &stream)?;
        }
        if self.has_tls {
            stream = self.network.start_tls(self.host.get(), stream).await?;
        }
        let handshake = http1::handshake(TokioIo::new(stream)).await;
        let (sender, connection) = handshake.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

/// A cluster hands a key out both encoded and as `id:key`.
fn api_key_header(key: &[u8]) -> String {
    match key.contains(&b':') {
        true => format!("ApiKey {}", STANDARD.encode(key.trim_ascii())),
        false => format!("ApiKey {}", key.trim_ascii().escape_ascii()),
    }
}

async fn within<T>(timeout: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let result = tokio::time::timeout(timeout, work).await;
    result.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
