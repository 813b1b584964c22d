//! The `kafka://` sink.

mod client;
mod producer;
mod store;

use std::sync::Arc;

use binspool_delivery::Target;
use binspool_types::error::Error;
use rdkafka::ClientConfig;

use self::producer::Producer;
use super::server_url::{self, Defaults};
use super::{Destination, Run, Sink};
use crate::first_contact::Protocol;
use crate::source_url::{Host, SourceUrl};
use crate::tls::Mode;

const DEFAULTS: Defaults = Defaults {
    kind: "kafka",
    port: 9092,
    ssl_mode: None,
};

pub struct Settings {
    url: SourceUrl,
    /// The URL's, or what takes the place of none.
    mode: Mode,
    sasl: Option<String>,
    /// `--name`, in the characters that a topic may have.
    prefix: String,
}

/// Reads what follows `kafka`.
pub fn parse(rest: &str, run: &Run) -> Result<Sink, Error> {
    let (url, mut parameters) = server_url::parse(rest, &DEFAULTS)?;
    let sasl = parameters.take("sasl", |word| {
        match &*word.to_ascii_uppercase().replace('_', "-") {
            mechanism @ ("PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512") => Ok(mechanism.to_owned()),
            _ => Err("expected plain, scram-sha-256 or scram-sha-512"),
        }
    })?;
    if sasl.is_some() == url.user.is_empty() {
        return Err(parameters.invalid(
            "has only one of a user and sasl",
            "Give both, as in kafka://user:password@host?sasl=scram-sha-512",
        ));
    }
    if url.ssl.mode == Mode::Preferred {
        return Err(parameters.invalid(
            "has ssl-mode=preferred, but a broker's port has TLS or has not",
            "Use disabled, required, verify_ca or verify_identity",
        ));
    }
    url.ssl.load()?;
    if !str::from_utf8(&url.credentials().password).is_ok_and(|text| !text.contains('\0')) {
        return Err(parameters.invalid("has a password that is not text", "Write % as %25"));
    }
    // The client makes its own connections, so the names decide, and not each peer's address.
    let mode = match url.ssl.mode {
        Mode::Unchosen if url.ssl.identity.is_none() && url.hosts.iter().all(Host::is_loopback) => {
            Mode::Disabled
        }
        Mode::Unchosen => Mode::VerifyIdentity,
        mode => mode,
    };
    let format = binspool_formats::Options {
        keyed: true,
        ..parameters.format(&run.format)?
    };
    let name = server_url::name(DEFAULTS.kind, &url.hosts);
    let settings = Settings {
        url,
        mode,
        sasl,
        prefix: binspool_formats::topic_name(&format.name),
    };
    Sink::new(name, format, parameters, Arc::new(settings))
}

/// How to reach the cluster, for every kind of client, with the password as it is now.
fn config(
    Settings {
        url, mode, sasl, ..
    }: &Settings,
) -> ClientConfig {
    let (mut config, ssl) = (ClientConfig::new(), &url.ssl);
    let hosts: Vec<_> = url.hosts.iter().map(Host::to_string).collect();
    let protocol = match (sasl, mode) {
        (None, Mode::Disabled) => "plaintext",
        (None, _) => "ssl",
        (Some(_), Mode::Disabled) => "sasl_plaintext",
        (Some(_), _) => "sasl_ssl",
    };
    config
        .set("bootstrap.servers", hosts.join(","))
        .set("client.id", "binspool")
        .set("security.protocol", protocol)
        .set("allow.auto.create.topics", "false")
        .set("enable.metrics.push", "false")
        .set("socket.keepalive.enable", "true")
        .set("socket.nagle.disable", "true")
        .set("retry.backoff.ms", "20")
        .set("reconnect.backoff.max.ms", "1000");
    if let Some(mechanism) = sasl {
        config
            .set("sasl.mechanism", mechanism)
            .set("sasl.username", &url.user)
            .set(
                "sasl.password",
                String::from_utf8_lossy(&url.credentials().password),
            );
    }
    if *mode != Mode::Disabled {
        let names = if *mode == Mode::VerifyIdentity {
            "https"
        } else {
            "none"
        };
        config
            .set(
                "enable.ssl.certificate.verification",
                mode.verifies().to_string(),
            )
            .set("ssl.endpoint.identification.algorithm", names);
    }
    if let Some(ca) = &ssl.ca {
        config.set("ssl.ca.location", ca.to_string_lossy());
    }
    if let Some(identity) = &ssl.identity {
        config
            .set(
                "ssl.certificate.location",
                identity.certificate.to_string_lossy(),
            )
            .set("ssl.key.location", identity.key.to_string_lossy());
    }
    config
}

impl Destination for Arc<Settings> {
    fn target(&self) -> Box<dyn Target> {
        Box::new(Producer::new(self))
    }

    fn server(&self) -> Option<(&SourceUrl, Protocol)> {
        Some((&self.url, Protocol::Tls))
    }

    fn takes_eager_delivery(&self) -> bool {
        true
    }

    /// Trying a transaction would fence the sink that may be running.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}
