//! Reads the sink's URL, and joins its decisions with the real client.

use std::path::{Component, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use binspool_delivery::diff::CopyReader;
use binspool_delivery::{LeaseStore, Sink};
use binspool_io::network::Protocol;
use binspool_io::password::Password;
use binspool_io::url::{Parameters, ServerUrl, UrlScheme};
use binspool_io::{data_dir, units};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::Role;

use super::catalog::{RestOptions, escaped};
use super::client::{ClientSettings, IcebergClient, Login, RestSettings, S3Settings};
use super::diff::IcebergCopy;
use super::record::Place;
use super::settings::{CatalogKind, IcebergSettings};
use super::sink::IcebergSink;
use super::transport::IcebergTransport;
use crate::file::{LocalDirectory, directory_of};
use crate::spec::{Connector, RunOptions, SinkSpec};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const DEFAULT_SNAPSHOTS: usize = 100;

struct IcebergConnector {
    settings: IcebergSettings,
    client: ClientSettings,
    /// The data directory.
    dir: PathBuf,
}

/// Reads what follows `iceberg`.
pub fn parse(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    let (path, parameters) = directory_of("iceberg", rest)?;
    let root = path.to_string_lossy().into_owned();
    if rest.starts_with("://") && !rest.starts_with(":///")
        || rest
            .split('?')
            .next()
            .is_some_and(|it| it.get(1..).is_some_and(|it| it.contains("://")))
    {
        return Err(parameters.invalid(
            "names a server, and not a directory",
            "Write iceberg:DIR, or for a catalog and for S3 iceberg+https://host/path",
        ));
    }
    // Readers take a table's location for a URI.
    if root.contains(['?', '#']) || path.components().any(|it| it == Component::ParentDir) {
        return Err(parameters.invalid(
            "has a path with ?, # or .., which the tables' readers would not follow",
            "Give the directory's whole path, without those",
        ));
    }
    let client = ClientSettings {
        rest: None,
        s3: S3Settings::default(),
        root: Some(path),
    };
    spec(
        format!("iceberg:{root}"),
        CatalogKind::Directory(root),
        client,
        parameters,
        run,
    )
}

/// Reads what follows `iceberg+http`.
pub fn parse_http(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    parse_rest(
        &UrlScheme {
            name: "iceberg+http",
            role: Role::Sink,
            port: 80,
            ssl_mode: None,
        },
        rest,
        run,
    )
}

/// Reads what follows `iceberg+https`.
pub fn parse_https(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    parse_rest(
        &UrlScheme {
            name: "iceberg+https",
            role: Role::Sink,
            port: 443,
            ssl_mode: Some("verify_identity"),
        },
        rest,
        run,
    )
}

fn parse_rest(scheme: &UrlScheme, rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    // A password may hold a slash, so the path starts after the last @.
    let host_at = rest.rfind('@').map_or(3, |it| it + 1).min(rest.len());
    let (account, rest) = rest.split_at_checked(host_at).unwrap_or((rest, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (url, mut parameters) = ServerUrl::parse(scheme, &format!("{account}{host}?{query}"))?;
    url.require_tls_of(scheme, "iceberg+https", &parameters)?;
    if url.hosts.len() > 1
        || format!("{path}/").parse::<hyper::Uri>().is_err()
        || path.contains('#')
    {
        return Err(parameters.invalid(
            "has several hosts, or a path that needs escaping",
            "Write it as iceberg+https://host[:port]/path?warehouse=NAME",
        ));
    }
    let mut text = |name| parameters.take(name, str::parse::<String>);
    let (options, scope, service) = (
        RestOptions {
            warehouse: text("warehouse")?,
            prefix: text("prefix")?,
        },
        text("scope")?,
        text("sigv4")?,
    );
    let server = parameters.take("oauth-url", |it| {
        it.parse::<hyper::Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
            .ok_or("expected https://host/path")
    })?;
    let token = parameters
        .take_path("token-file")?
        .map(|it| Password::from_file("token-file", &it))
        .transpose()?;
    let login = match (
        !url.user.is_empty(),
        scope.is_some() || server.is_some(),
        token,
        service,
    ) {
        (true, _, None, None) => Login::OAuth {
            scope: scope.unwrap_or_else(|| "catalog".to_owned()),
            server,
        },
        (false, false, Some(token), None) => Login::Token(token),
        (false, false, None, Some(service)) => Login::SigV4(service),
        (false, false, None, None) => Login::None,
        _ => {
            return Err(parameters.invalid(
                "has two kinds of login, or a part of one",
                "Give a client's id as the user for OAuth, or token-file, or sigv4",
            ));
        }
    };
    let path = path.trim_end_matches('/').trim_end_matches("/v1");
    let warehouse = options
        .warehouse
        .as_ref()
        .map_or(String::new(), |it| format!("?warehouse={it}"));
    let name = format!(
        "{}{path}{warehouse}",
        SinkSpec::server_name(scheme.name, &url.hosts)
    );
    let client = ClientSettings {
        rest: Some(RestSettings {
            url,
            path: format!("{path}/v1"),
            login,
        }),
        s3: S3Settings::take(&mut parameters)?,
        root: None,
    };
    spec(name, CatalogKind::Rest(options), client, parameters, run)
}

fn spec(
    name: String,
    catalog: CatalogKind,
    client: ClientSettings,
    mut parameters: Parameters,
    run: &RunOptions,
) -> Result<SinkSpec, Error> {
    let version = parameters.take("version", |it| {
        it.parse()
            .ok()
            .filter(|it| (2..=3).contains(it))
            .ok_or("expected 2 or 3")
    })?;
    let interval = parameters.take("commit-interval", |it| {
        Some(units::parse_time(it)?)
            .filter(|it| it.as_secs() <= 86_400)
            .ok_or("expected a time of up to 24h")
    })?;
    let snapshots = parameters.take("snapshots", |it| {
        it.parse()
            .ok()
            .filter(|it| (2..=10_000).contains(it))
            .ok_or("expected a number from 2 to 10000")
    })?;
    let settings = IcebergSettings {
        catalog,
        name: run.format.name.clone(),
        rules: Arc::clone(&run.rules),
        format_version: version.unwrap_or(2),
        commit_interval: interval.unwrap_or(DEFAULT_INTERVAL),
        kept_snapshots: snapshots.unwrap_or(DEFAULT_SNAPSHOTS),
    };
    SinkSpec::copy(
        name,
        parameters,
        IcebergConnector {
            settings,
            client,
            dir: run.dir.clone(),
        },
    )
}

impl IcebergConnector {
    /// `sink` names the folder of its index, which only a writer opens.
    fn transport(&self, sink: &str) -> Rc<dyn IcebergTransport> {
        Rc::new(IcebergClient::new(
            &self.client,
            data_dir::index(&self.dir, sink),
        ))
    }
}

impl Connector for IcebergConnector {
    fn sink(&self, name: &str) -> Box<dyn Sink> {
        Box::new(IcebergSink::new(
            self.transport(name),
            self.settings.clone(),
        ))
    }

    /// Reading the checkpoint tries a catalog and its login. Reading the lease tries S3, once the sink has run.
    fn check(&self) -> Result<(), Error> {
        self.client.root.iter().try_for_each(|path| {
            LocalDirectory {
                path: path.clone(),
                mode: None,
            }
            .check()
        })?;
        IcebergSink::new(self.transport(""), self.settings.clone())
            .renewal()
            .map(drop)
    }

    fn server(&self) -> Option<(&ServerUrl, Protocol)> {
        self.client
            .rest
            .as_ref()
            .map(|it| (&it.url, Protocol::Plain))
    }

    fn lease_store(&self) -> Option<Box<dyn LeaseStore>> {
        Some(Box::new(IcebergSink::new(
            self.transport(""),
            self.settings.clone(),
        )))
    }

    fn copy_reader(&self) -> Option<Result<Box<dyn CopyReader>, Error>> {
        Some(
            self.settings
                .connect(&self.transport(""))
                .map(|it| Box::new(IcebergCopy::new(it, self.settings.clone())) as _),
        )
    }

    fn target_of(&self, table: &TableName) -> Option<String> {
        let TableName { db, table } = Place::of(&self.settings.rules, table).table;
        Some(format!("{}.{}", escaped(&db), escaped(&table)))
    }

    fn takes_partitions(&self) -> bool {
        true
    }
}
