//! The transport on real connections.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

use std::cell::Cell;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use binspool_io::password::Password;
use binspool_io::url::ServerUrl;
use binspool_types::error::Error;

use super::transport::{Bytes, HttpConnection, Method, Response, SearchTransport};
use crate::http_client::{
    AnswerLimit, Body, HeaderMap, HeaderValue, HttpClient, Request, basic_authorization, header,
};

const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REPLY: AnswerLimit = AnswerLimit::Whole(256 << 20);

pub struct SearchClient {
    url: ServerUrl,
    api_key: Option<Password>,
    /// The index of the host in use. It outlives a connection, so that the next avoids a host that has failed.
    host: Rc<Cell<usize>>,
}

struct SearchConnection {
    client: HttpClient,
    authorization: Option<HeaderValue>,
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
        let client = HttpClient::new(&self.url, TIMEOUT, MAX_REPLY)?;
        Ok(Box::new(SearchConnection {
            client: client.sharing_host(Rc::clone(&self.host)),
            authorization: match &self.api_key {
                Some(key) => api_key_header(&key.current()).try_into().ok(),
                None => basic_authorization(&self.url),
            },
        }))
    }

    fn wall_clock(&self) -> u64 {
        UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
    }
}

impl HttpConnection for SearchConnection {
    fn exchange(&mut self, method: Method, path: &str, body: Bytes) -> Result<Response, Error> {
        let kind = if path.contains("_bulk?") {
            "application/x-ndjson"
        } else {
            "application/json"
        };
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        if let Some(authorization) = &self.authorization {
            headers.insert(header::AUTHORIZATION, authorization.clone());
        }
        self.client.send(Request {
            method,
            path,
            headers,
            body: Body::Whole(body),
        })
    }

    fn host_count(&self) -> usize {
        self.client.host_count()
    }

    fn leave_host(&mut self) {
        self.client.leave_host();
    }

    fn pause(&mut self, time: Duration) {
        thread::sleep(time);
    }
}

/// A cluster hands a key out both encoded and as `id:key`.
fn api_key_header(key: &[u8]) -> String {
    match key.contains(&b':') {
        true => format!("ApiKey {}", STANDARD.encode(key.trim_ascii())),
        false => format!("ApiKey {}", key.trim_ascii().escape_ascii()),
    }
}
