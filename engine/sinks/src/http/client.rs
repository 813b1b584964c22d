//! The transport on a real connection and a real directory.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

use std::cell::RefCell;
use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use binspool_io::directory::{self, Access, Directory};
use binspool_io::password::mask_password;
use binspool_io::url::ServerUrl;
use binspool_log::disk::Disk;
use binspool_types::error::Error;

use super::headers::HeaderFile;
use super::outbox::unusable;
use super::secrets::Secrets;
use super::transport::{Answer, HttpTransport};
use crate::http_client::{
    AnswerLimit, Body, HeaderMap, HeaderValue, HttpClient, Method, Request, Response,
    basic_authorization, header,
};

const USER_AGENT: &str = concat!("binspool/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub struct EndpointSettings {
    pub url: ServerUrl,
    /// The path and the endpoint's query.
    pub target: String,
    pub header_file: Option<HeaderFile>,
    pub timeout: Duration,
}

pub struct EndpointClient {
    settings: EndpointSettings,
    outbox: PathBuf,
    client: RefCell<Option<HttpClient>>,
}

impl EndpointSettings {
    pub fn client(&self) -> Result<HttpClient, Error> {
        HttpClient::new(&self.url, self.timeout, AnswerLimit::Excerpt(4 << 10))
    }

    /// The user's headers, as their files are now.
    fn headers(&self) -> Result<HeaderMap, Error> {
        let headers = self.header_file.as_ref().map(HeaderFile::current);
        // The file was valid at startup, so an error may only mean that it is being rewritten.
        let mut headers = headers
            .transpose()
            .map_err(|error| Error::transient(error.cause, error.remedy))?
            .unwrap_or_default();
        if let Some(login) = basic_authorization(&self.url) {
            headers.insert(header::AUTHORIZATION, login);
        }
        Ok(headers)
    }

    fn answer(&self, response: &Response, sent: &HeaderMap) -> Answer {
        let mut secrets = Secrets::default();
        if !(200..300).contains(&response.status) {
            secrets.add(self.target.as_bytes());
            secrets.add(self.url.user.as_bytes());
            secrets.add(&self.url.credentials().password);
            sent.values().for_each(|it| secrets.add(it.as_bytes()));
        }
        let value = |name| Some(response.headers.get(name)?.to_str().ok()?.to_owned());
        // The path of another webhook is a secret too.
        let location = value(header::LOCATION).map(|it| mask_password(&it));
        Answer {
            status: response.status,
            text: secrets.hide_in(&response.body),
            retry_after: value(header::RETRY_AFTER),
            date: value(header::DATE),
            location: location.map(|it| secrets.hide_in(it.as_bytes())),
        }
    }
}

impl EndpointClient {
    pub fn new(settings: EndpointSettings, outbox: PathBuf) -> Self {
        Self {
            outbox,
            settings,
            client: RefCell::default(),
        }
    }
}

impl HttpTransport for EndpointClient {
    fn open_outbox(&self) -> Option<Box<dyn Disk>> {
        let path = &self.outbox;
        path.exists()
            .then(|| Box::new(Directory::new(path, Access::Read)) as _)
    }

    fn create_outbox(&self) -> Result<Box<dyn Disk>, Error> {
        let path = &self.outbox;
        directory::create_durably(path, 0o700).map_err(unusable)?;
        Ok(Box::new(Directory::new(path, Access::Write)))
    }

    fn post(&self, key: &str, length: u64, body: &mut dyn Read) -> Result<Answer, Error> {
        let (settings, given) = (&self.settings, self.settings.headers()?);
        let mut headers = given.clone();
        for (name, value) in [
            ("content-type", "application/x-ndjson"),
            ("user-agent", USER_AGENT),
            ("idempotency-key", key),
        ] {
            let value = HeaderValue::from_str(value).expect("each is printable ASCII");
            headers.entry(name).or_insert(value);
        }
        let client = &mut *self.client.borrow_mut();
        let client = match client {
            Some(client) => client,
            None => client.insert(settings.client()?),
        };
        let response = client.send(Request {
            method: Method::POST,
            path: &settings.target,
            headers,
            body: Body::Streamed(length, body),
        })?;
        if matches!(response.status, 401 | 403) && settings.headers()? != given {
            return Err(Error::transient(
                "its login was rotated during a request, and the endpoint has refused the old one",
                "Wait",
            ));
        }
        Ok(settings.answer(&response, &given))
    }

    fn wall_clock(&self) -> Duration {
        UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}
