//! The `elasticsearch://` sink, for OpenSearch too.

mod bulk;
mod http;
mod indexer;
mod indexes;
mod mapping;

use std::sync::Arc;

use binspool_delivery::Target;
use binspool_types::error::Error;

use self::indexer::Indexer;
use super::server_url::{self, Defaults};
use super::{Destination, Run, Sink};
use crate::first_contact::Protocol;
use crate::source_url::SourceUrl;
use crate::tls::Mode;

pub struct Settings {
    url: SourceUrl,
    source_name: String,
}

/// Reads what follows the scheme.
pub fn parse(rest: &str, has_tls: bool, run: &Run) -> Result<Sink, Error> {
    let defaults = Defaults {
        kind: "elasticsearch",
        port: 9200,
        ssl_mode: has_tls.then_some("verify_identity"),
    };
    let (url, parameters) = server_url::parse(rest, &defaults)?;
    let is_plain = matches!(url.ssl.mode, Mode::Disabled | Mode::Unchosen);
    if url.ssl.mode == Mode::Preferred
        || has_tls == is_plain
        || is_plain && url.ssl.identity.is_some()
    {
        return Err(parameters.invalid(
            "has ssl- parameters that contradict its scheme",
            "For TLS use elasticsearch+https://, with no ssl-mode or with required, verify_ca or verify_identity",
        ));
    }
    url.ssl.load()?;
    let name = server_url::name(defaults.kind, &url.hosts);
    let format = binspool_formats::Options {
        keyed: true,
        ..binspool_formats::Options::default()
    };
    let source_name = run.format.name.clone();
    Sink::new(
        name,
        format,
        parameters,
        Arc::new(Settings { url, source_name }),
    )
}

impl Destination for Arc<Settings> {
    fn target(&self) -> Box<dyn Target> {
        Box::new(Indexer::new(self))
    }

    fn server(&self) -> Option<(&SourceUrl, Protocol)> {
        Some((&self.url, Protocol::Plain))
    }

    /// Reading the checkpoint tries the connection, TLS and the login.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    fn keeps_documents(&self) -> bool {
        true
    }
}
