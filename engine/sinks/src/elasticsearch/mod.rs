//! The `elasticsearch://` sink, for OpenSearch too.

mod bulk;
mod cascades;
mod child;
pub mod client;
mod diff;
mod fence;
mod http;
mod indexes;
mod lease;
mod mapping;
mod routes;
mod scroll;
mod sink;
mod statements;
pub mod transport;

use std::sync::Arc;

use binspool_delivery::diff::CopyReader;
use binspool_delivery::rules::Rules;
use binspool_delivery::{LeaseStore, Sink};
use binspool_io::network::Protocol;
use binspool_io::password::Password;
use binspool_io::url::{ServerUrl, UrlScheme};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::Role;

pub use self::bulk::Bulk;
use self::client::SearchClient;
use self::diff::SearchCopy;
pub use self::http::Http;
use self::lease::SearchLease;
use self::mapping::index_name;
use self::routes::IndexRoute;
pub use self::scroll::Scroll;
pub use self::sink::SearchSink;
use crate::spec::{Connector, RunOptions, SinkSpec};

struct SearchConnector {
    url: ServerUrl,
    api_key: Option<Password>,
    source_name: String,
    rules: Arc<Rules>,
}

/// Reads what follows `elasticsearch`.
pub fn parse(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    parse_with(rest, false, run)
}

/// Reads what follows `elasticsearch+https`.
pub fn parse_https(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    parse_with(rest, true, run)
}

fn parse_with(rest: &str, has_tls: bool, run: &RunOptions) -> Result<SinkSpec, Error> {
    let scheme = UrlScheme {
        name: "elasticsearch",
        role: Role::Sink,
        port: 9200,
        ssl_mode: has_tls.then_some("verify_identity"),
    };
    let (url, mut parameters) = ServerUrl::parse(&scheme, rest)?;
    url.require_tls_of(&scheme, "elasticsearch+https", &parameters)?;
    let api_key = parameters
        .take_path("api-key-file")?
        .map(|path| Password::from_file("api-key-file", &path))
        .transpose()?;
    if api_key.is_some() && !url.user.is_empty() {
        return Err(parameters.invalid("has both a user and api-key-file", "Give only one"));
    }
    let name = SinkSpec::server_name(scheme.name, &url.hosts);
    SinkSpec::copy(
        name,
        parameters,
        SearchConnector {
            url,
            api_key,
            source_name: run.format.name.clone(),
            rules: Arc::clone(&run.rules),
        },
    )
}

impl SearchConnector {
    fn client(&self) -> Box<SearchClient> {
        Box::new(SearchClient::new(&self.url, self.api_key.clone()))
    }
}

/// This sink has no `check` of its own: reading the checkpoint tries the connection, TLS and the login.
impl Connector for SearchConnector {
    fn sink(&self, _: &str) -> Box<dyn Sink> {
        Box::new(SearchSink::new(
            self.client(),
            self.source_name.clone(),
            Arc::clone(&self.rules),
        ))
    }

    fn lease_store(&self) -> Option<Box<dyn LeaseStore>> {
        Some(Box::new(SearchLease::new(
            self.client(),
            self.source_name.clone(),
        )))
    }

    fn copy_reader(&self) -> Option<Result<Box<dyn CopyReader>, Error>> {
        Some(
            SearchCopy::open(&*self.client(), &self.source_name, &self.rules)
                .map(|it| Box::new(it) as _),
        )
    }

    fn server(&self) -> Option<(&ServerUrl, Protocol)> {
        Some((&self.url, Protocol::Plain))
    }

    fn target_of(&self, table: &TableName) -> Option<String> {
        Some(
            IndexRoute::of(&self.rules, &self.source_name, table)
                .map_or_else(|| index_name(&self.source_name, table), |it| it.index),
        )
    }

    fn keeps_documents(&self) -> bool {
        true
    }
}
