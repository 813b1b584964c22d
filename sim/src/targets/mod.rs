//! Model targets, behind the transport traits that the real sinks' decisions run on.

mod files;
mod http;
pub mod iceberg;
pub mod kafka;
pub mod mysql;
mod pipe;
pub mod postgres;
pub mod registry;
mod route;
pub mod search;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use binspool_delivery::Sink;
use binspool_delivery::rules::Rules;
use binspool_formats::EncoderOptions;
use binspool_sinks::elasticsearch::SearchSink;
use binspool_sinks::file::FileSink;
use binspool_sinks::http::HttpSink;
use binspool_sinks::kafka::KafkaSink;
use binspool_sinks::mysql::{ApplyOptions, MySqlSink};
use binspool_sinks::postgres::PostgresSink;
use binspool_sinks::stdout::StdoutSink;
use binspool_types::filter::Filter;

pub use self::route::{Route, Routed};
use crate::model::Flavor;
use crate::model::contents::Database;
use crate::model::table::OPTIONAL_DB;
use crate::rng::Rng;

pub type Shared<T> = Rc<RefCell<T>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetKind {
    Files,
    Kafka,
    Stdout,
    MySql,
    Postgres,
    Search,
    Http,
    Iceberg,
}

impl TargetKind {
    /// Whether it holds tables, and not a stream of changes.
    pub fn is_copy(self) -> bool {
        matches!(
            self,
            Self::Iceberg | Self::MySql | Self::Postgres | Self::Search
        )
    }

    /// Whether it is a copy in an SQL server.
    pub fn is_sql(self) -> bool {
        matches!(self, Self::MySql | Self::Postgres)
    }

    pub fn filter(self) -> Filter {
        let excluded = self.is_copy().then(|| format!("{OPTIONAL_DB}.*"));
        Filter::everything()
            .without("exclude", excluded.as_slice())
            .expect("the pattern is well-formed")
    }
}

pub enum Target {
    Files(Shared<files::Folder>),
    Kafka(Shared<kafka::Cluster>),
    Stdout(Shared<pipe::Consumer>),
    MySql(Shared<mysql::Server>),
    Postgres(Shared<postgres::Server>),
    Search(Shared<search::Cluster>),
    Http(Shared<http::Endpoint>),
    Iceberg(Shared<iceberg::Lake>),
}

fn share<T>(value: T) -> Shared<T> {
    Rc::new(RefCell::new(value))
}

fn apply_options(format: &EncoderOptions, rules: Arc<Rules>) -> ApplyOptions {
    let mut options = ApplyOptions {
        source_name: format.name.clone(),
        ..ApplyOptions::default()
    };
    options.renames.rules = rules;
    options
}

impl Target {
    /// A journal lets a test put the same requests to a real server.
    pub fn new(kind: TargetKind, flavor: Flavor, keeps_journal: bool, rng: &mut Rng) -> Self {
        match kind {
            TargetKind::Files => Self::Files(share(files::Folder::new(rng))),
            TargetKind::Kafka => Self::Kafka(share(kafka::Cluster::new(keeps_journal))),
            TargetKind::Stdout => Self::Stdout(Shared::default()),
            TargetKind::MySql => Self::MySql(share(mysql::Server::new(flavor, keeps_journal))),
            TargetKind::Postgres => Self::Postgres(Shared::default()),
            TargetKind::Search => Self::Search(share(search::Cluster::new(keeps_journal))),
            TargetKind::Iceberg => Self::Iceberg(share(iceberg::Lake::new(rng))),
            TargetKind::Http => Self::Http(share(http::Endpoint::new(rng))),
        }
    }

    /// The real sink, for one process.
    pub fn sink(&self, route: &Rc<Route>, format: &EncoderOptions) -> Box<dyn Sink> {
        self.ruled_sink(route, format, Arc::default())
    }

    /// The reader applies the rules. A sink needs them only to name its tables, indexes or topics.
    pub fn ruled_sink(
        &self,
        route: &Rc<Route>,
        format: &EncoderOptions,
        rules: Arc<Rules>,
    ) -> Box<dyn Sink> {
        match self {
            Self::Files(folder) => Box::new(FileSink {
                transport: Box::new(route.to(folder)),
                rotation: folder.borrow().rotation,
                format: format.clone(),
            }),
            Self::Kafka(cluster) => Box::new(
                KafkaSink::new(Box::new(route.to(cluster)), format.clone()).with_rules(rules),
            ),
            Self::Stdout(consumer) => {
                let from_txn = consumer.borrow_mut().attach();
                let (pipe, cursor) = (
                    pipe::Writer::new(route.to(consumer), format),
                    route.to(consumer),
                );
                Box::new(StdoutSink::new(
                    Box::new(pipe),
                    Some(Box::new(cursor)),
                    from_txn,
                ))
            }
            Self::MySql(server) => Box::new(MySqlSink::new(
                Box::new(route.to(server)),
                apply_options(format, rules),
            )),
            Self::Postgres(server) => Box::new(PostgresSink::new(
                Box::new(route.to(server)),
                apply_options(format, rules),
            )),
            Self::Search(cluster) => Box::new(SearchSink::new(
                Box::new(route.to(cluster)),
                format.name.clone(),
                rules,
            )),
            Self::Iceberg(lake) => Box::new(iceberg::sink(route.to(lake), &format.name)),
            Self::Http(endpoint) => Box::new(HttpSink::new(
                Box::new(http::Client::new(route.to(endpoint))),
                endpoint.borrow().batch_bytes,
                format.clone(),
            )),
        }
    }

    /// Loads a dump, as an operator does before a copy's sink first runs.
    pub fn load(&self, database: &Database) {
        match self {
            Self::MySql(server) => server.borrow_mut().load(database),
            Self::Postgres(server) => server.borrow_mut().load(database),
            Self::Search(cluster) => cluster.borrow_mut().load(database),
            _ => {}
        }
    }

    /// Deletes one of the tables that a snapshot fills, and says whether there was one.
    pub fn delete_stock(&self) -> bool {
        while self.deliver_late() {}
        match self {
            Self::MySql(server) => server.borrow_mut().delete_stock(),
            Self::Postgres(server) => server.borrow_mut().delete_stock(),
            Self::Search(cluster) => cluster.borrow_mut().delete_stock(),
            Self::Iceberg(lake) => lake.borrow_mut().delete_stock(),
            _ => false,
        }
    }

    /// Lets the oldest request arrive whose sender has given up on it. Says whether there was one.
    pub fn deliver_late(&self) -> bool {
        match self {
            Self::Kafka(cluster) => cluster.borrow_mut().deliver_late(),
            Self::MySql(server) => server.borrow_mut().deliver_late(),
            Self::Postgres(server) => server.borrow_mut().deliver_late(),
            Self::Search(cluster) => cluster.borrow_mut().deliver_late(),
            Self::Http(endpoint) => endpoint.borrow_mut().deliver_late(),
            Self::Iceberg(lake) => lake.borrow_mut().deliver_late(),
            Self::Files(_) | Self::Stdout(_) => false,
        }
    }

    /// The directory that the sink writes beside the log.
    pub fn folder(&self) -> Option<Shared<files::Folder>> {
        match self {
            Self::Files(folder) => Some(folder.clone()),
            Self::Http(endpoint) => Some(endpoint.borrow().outbox.clone()),
            _ => None,
        }
    }

    /// For the servers, which an operator can restore.
    pub fn backup(&self) -> Option<Self> {
        while self.deliver_late() {}
        match self {
            Self::Kafka(cluster) => Some(Self::Kafka(share(cluster.borrow().clone()))),
            Self::Iceberg(lake) => Some(Self::Iceberg(share(lake.borrow().clone()))),
            Self::MySql(server) => Some(Self::MySql(share(server.borrow().clone()))),
            Self::Postgres(server) => Some(Self::Postgres(share(server.borrow().clone()))),
            _ => None,
        }
    }

    /// A table that the sink had written in that backup, and that has other rows now.
    pub fn changed_since(&self, backup: &Self) -> Option<String> {
        match (self, backup) {
            (Self::MySql(now), Self::MySql(then)) => {
                let (now, mut tables) = (now.borrow(), then.borrow().owned_tables().into_iter());
                let changed = tables.find(|(name, table)| {
                    now.tables.get(name).is_none_or(|it| it.rows != table.rows)
                });
                changed.map(|it| it.0.join("."))
            }
            (Self::Postgres(now), Self::Postgres(then)) => {
                let (now, then) = (
                    &now.borrow().committed.tables,
                    &then.borrow().committed.tables,
                );
                let changed = then
                    .iter()
                    .find(|(name, table)| now.get(name) != Some(table));
                changed.map(|it| it.0.to_string())
            }
            _ => None,
        }
    }

    /// What a consumer of a feed reads. `None` for a copy.
    pub fn lines(&self) -> Option<Result<Vec<u8>, &'static str>> {
        match self {
            Self::Files(folder) => Some(folder.borrow_mut().lines()),
            Self::Kafka(cluster) => Some(cluster.borrow().lines()),
            Self::Stdout(consumer) => Some(Ok(consumer.borrow().lines.clone())),
            Self::Http(endpoint) => Some(Ok(endpoint.borrow().lines.clone())),
            Self::Iceberg(_) | Self::MySql(_) | Self::Postgres(_) | Self::Search(_) => None,
        }
    }
}
