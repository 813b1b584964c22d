//! The `http://` and `https://` sink: batches of lines by `POST`, one at a time.
//!
//! An endpoint keeps no checkpoint, so the sink keeps it in an outbox in the data directory.

mod answer;
mod client;
mod endpoint;
mod headers;
mod outbox;
mod secrets;
mod sink;
mod target;
pub mod transport;

use std::path::PathBuf;
use std::time::Duration;

use binspool_delivery::Sink;
use binspool_formats::EncoderOptions;
use binspool_io::network::Protocol;
use binspool_io::url::{ServerUrl, UrlScheme};
use binspool_io::{data_dir, units};
use binspool_log::read::Delivery;
use binspool_types::error::Error;
use binspool_types::server::Role;

use self::client::{EndpointClient, EndpointSettings};
use self::headers::HeaderFile;
pub use self::sink::HttpSink;
use self::target::UrlParts;
use crate::spec::{Connector, RunOptions, SinkSpec};

/// Within the 1 MB that many servers take by default.
const DEFAULT_BATCH_BYTES: usize = 1_000_000;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

struct HttpConnector {
    settings: EndpointSettings,
    /// The data directory.
    dir: PathBuf,
    batch_bytes: usize,
    format: EncoderOptions,
}

/// Reads what follows `http`.
pub fn parse(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    parse_with(rest, false, run)
}

/// Reads what follows `https`.
pub fn parse_https(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    parse_with(rest, true, run)
}

fn parse_with(rest: &str, has_tls: bool, run: &RunOptions) -> Result<SinkSpec, Error> {
    let scheme = UrlScheme {
        name: if has_tls { "https" } else { "http" },
        role: Role::Sink,
        port: if has_tls { 443 } else { 80 },
        ssl_mode: has_tls.then_some("verify_identity"),
    };
    let parts = UrlParts::split(scheme.name, rest)?;
    let (url, mut parameters) = ServerUrl::parse(&scheme, &parts.without_path())?;
    if url.hosts.len() > 1 || !url.hosts[0].name.bytes().all(|it| it.is_ascii_graphic()) {
        return Err(parameters.invalid(
            "has several hosts, or one that is not ASCII",
            "Give one host, and write an international name as xn--",
        ));
    }
    url.require_tls_of(&scheme, "https", &parameters)?;
    let header_file = parameters
        .take_path("header-file")?
        .map(|path| HeaderFile::open(&path, !url.user.is_empty()))
        .transpose()?;
    let batch_bytes = parameters.take("batch-bytes", parse_batch_bytes)?;
    let timeout = parameters.take("timeout", parse_timeout)?;
    let format = run.format_for(&mut parameters)?;
    if !format.keyed && format.topic != run.format.topic {
        return Err(parameters.invalid(
            "has a topic, but its lines name none",
            "If that parameter is the endpoint's, write it as query.topic",
        ));
    }
    let target = parts.request_target(&mut parameters)?;
    let name = SinkSpec::server_name(scheme.name, &url.hosts) + &parts.path_digest();
    if run.delivery == Delivery::Eager {
        return Err(Error::usage(
            format!(
                "--delivery eager cannot feed the sink {name}, whose batches hold only committed changes"
            ),
            "Use --delivery committed",
        ));
    }
    let connector = HttpConnector {
        settings: EndpointSettings {
            url,
            target,
            header_file,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        },
        dir: run.dir.clone(),
        batch_bytes: batch_bytes.unwrap_or(DEFAULT_BATCH_BYTES),
        format: format.clone(),
    };
    SinkSpec::feed(name, &format, run, parameters, connector)
}

fn parse_batch_bytes(text: &str) -> Result<usize, &'static str> {
    match units::parse_size(text)? {
        size @ 1..=0x200_0000 => Ok(size as usize),
        _ => Err("expected a size from 1B to 32MiB"),
    }
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(86_400);
    Some(units::parse_time(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("expected a time from 1ms to 24h")
}

impl Connector for HttpConnector {
    fn sink(&self, name: &str) -> Box<dyn Sink> {
        let client = EndpointClient::new(self.settings.clone(), data_dir::outbox(&self.dir, name));
        Box::new(HttpSink::new(
            Box::new(client),
            self.batch_bytes,
            self.format.clone(),
        ))
    }

    /// Any request could be taken for a batch, so none is sent.
    fn check(&self) -> Result<(), Error> {
        self.settings.client()?.reach()
    }

    fn server(&self) -> Option<(&ServerUrl, Protocol)> {
        Some((&self.settings.url, Protocol::Plain))
    }
}

#[cfg(test)]
mod tests;
