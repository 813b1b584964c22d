//! The testbed: throwaway database servers on loopback, and the `binspool` binary as a black box.
//!
//! ```no_run
//! use binspool_tests::{Capture, Server, Version};
//!
//! for version in Version::selected() {
//!     let server = Server::shared(version);
//!     let capture = Capture::begin(&server, &[]);
//!     server.script("CREATE DATABASE d; CREATE TABLE d.t (a INT); INSERT INTO d.t VALUES (1);");
//!     let changes = capture.changes();
//!     assert_eq!(changes[2]["after"]["a"], 1);
//! }
//! ```
//!
//! Everything here panics on failure, with what a person needs to see.

mod binspool;
mod capture;
mod certificates;
mod cluster;
mod connect;
mod debian;
mod details;
mod elasticsearch;
mod events;
mod iceberg;
mod install;
mod java;
mod kafka;
mod namespace;
mod opensearch;
mod postgres;
mod process;
mod registry;
mod replication;
mod server;
mod sql;
mod sysbench;
mod template;
mod version;
pub mod workload;

pub use binspool::{binspool, binspool_command};
pub use capture::Capture;
pub use certificates::Certificates;
pub use cluster::Cluster;
pub use connect::{ConnectWorker, JdbcSink};
pub use details::{DefaultProbe, ServerDetails};
pub use elasticsearch::Elasticsearch;
pub use events::{Event, events};
pub use iceberg::{IcebergReader, IcebergTable, Warehouse};
pub use java::JavaProject;
pub use kafka::Broker;
pub use namespace::enter_namespace;
pub use opensearch::{OpenSearch, SearchNode};
pub use postgres::{PgDatabase, Postgres};
pub use process::{Finished, Process, Usage, announce, skip, wait_until};
pub use registry::Registry;
pub use rustix::process::Signal;
pub use server::{GTIDS_OFF, PASSWORD, Server, SharedServer, USER};
pub use sql::{Position, Sql};
pub use sysbench::Sysbench;
pub use version::Version;
pub use workload::sized;
