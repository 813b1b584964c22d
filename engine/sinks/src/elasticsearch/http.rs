//! Requests with JSON bodies, and what a status means.

use binspool_types::error::Error;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::transport::{Bytes, HttpConnection, Method, Response, SearchTransport};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Http {
    pub connection: Box<dyn HttpConnection>,
    /// Whether the last request got no answer.
    pub is_broken: bool,
}

/// `text` as one step of a path.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl Http {
    pub fn open(transport: &dyn SearchTransport) -> Result<Self, Error> {
        Ok(Self {
            connection: transport.connect()?,
            is_broken: false,
        })
    }

    /// A refused login and a server that is busy or broken are errors. Any other status is the caller's.
    pub fn request(&mut self, method: Method, path: &str, body: Bytes) -> Result<Response, Error> {
        // A write that failed may have taken effect, so only the checkpoint can say how to go on.
        let mut tries = if method == Method::GET {
            self.connection.host_count()
        } else {
            1
        };
        loop {
            self.is_broken = true;
            let response = self
                .connection
                .exchange(method.clone(), path, body.clone())?;
            self.is_broken = response.status >= 500;
            match response.status {
                401 | 403 => return Err(response.failure()),
                500.. => self.connection.leave_host(),
                _ => return Ok(response),
            }
            tries -= 1;
            if tries == 0 {
                return Err(response.failure());
            }
        }
    }

    /// Makes an index. `wishes` are settings that a managed cluster may refuse.
    pub fn create_index(
        &mut self,
        name: &str,
        mut body: Value,
        wishes: &Value,
    ) -> Result<(), Error> {
        let (path, plain) = (format!("/{}", escaped(name)), body.to_string());
        for (setting, value) in wishes.as_object().into_iter().flatten() {
            body["settings"][setting] = value.clone();
        }
        let mut response = self.request(Method::PUT, &path, body.to_string().into())?;
        if response.status == 400 && response.mentions("illegal_argument_exception") {
            response = self.request(Method::PUT, &path, plain.into())?;
        }
        response.parse::<Value>().map(drop)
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
            Response { status: 404, .. } => Ok(None),
            response => response.parse().map(Some),
        }
    }
}

impl Response {
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        if !(200..300).contains(&self.status) {
            return Err(self.failure());
        }
        serde_json::from_slice(&self.body).map_err(|_| garbled())
    }

    pub(super) fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(&self.body, text.as_bytes()).is_some()
    }

    pub(super) fn failure(&self) -> Error {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(400)]);
        let cause = format!("the cluster answered with status {}: {start}", self.status);
        match self.status {
            401 => Error::usage(cause, "Check the user and the password, or the API key"),
            403 => Error::needs_person(
                cause,
                "Lift the block that it names, or give the account all privileges on the sink's indexes",
            ),
            // A request of an earlier process has come between.
            400 if start.contains("resource_already_exists") => Error::transient(cause, "Wait"),
            // An index was deleted, or another writer has removed this one's aliases.
            404 if start.contains("index_not_found") => Error::transient(cause, "Wait"),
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
