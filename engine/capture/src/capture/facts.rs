//! What a server has said of itself and of its binlog.

use binspool_mysql::position::{Position, SourceCursor};
use binspool_mysql::schema::SessionId;
use binspool_types::definition::Dialect;
use binspool_types::gtid::{Gtid, GtidSet};
use binspool_types::server::{Flavor, ServerVersion};

use super::{Cluster, DatabaseFilters};

#[derive(Clone, Debug)]
pub(super) struct ServerFacts {
    pub dialect: Dialect,
    /// MySQL's `server_uuid`, or MariaDB's `server_id`.
    pub server: String,
    pub galera: Option<Galera>,
    /// Set for a cluster member, which may lag although it takes writes.
    pub cluster: Option<Cluster>,
    pub has_left_cluster: bool,
    /// The id of the connection that inspected the server.
    pub session: SessionId,
    pub has_gtids: bool,
    pub read_only: bool,
    /// As a replica, the server logs each change under the origin's time.
    pub keeps_origin_time: bool,
    /// Every transaction in this set ends at or before `end`.
    pub executed: GtidSet,
    /// What lies before the first file.
    pub purged: GtidSet,
    /// The first file was purged while the server was being asked, so `purged` is unknown.
    pub has_just_purged: bool,
    /// MariaDB's latest transaction from each server in each domain.
    pub writers: Vec<Gtid>,
    /// What MariaDB has applied as a replica.
    pub replicated: GtidSet,
    /// Transactions that it may have applied as a replica and left out of its binlog.
    pub unlogged: GtidSet,
    /// The server runs with `log_slave_updates=OFF`.
    pub omits_updates: bool,
    pub database_filters: DatabaseFilters,
    pub files: Vec<String>,
    pub end: Position,
}

#[derive(Clone, Debug)]
pub(super) struct Galera {
    /// The node's host name and port.
    pub node: String,
    /// The domain in which all nodes number the cluster's transactions alike, with `wsrep_gtid_mode=ON`.
    pub shared_domain: Option<u32>,
    /// The domain of the writes that stay on this node.
    pub local_domain: u32,
}

impl ServerFacts {
    pub fn unknown() -> Self {
        Self {
            dialect: Dialect {
                version: ServerVersion::parse(""),
                lower_case_table_names: 0,
            },
            server: String::new(),
            galera: None,
            cluster: None,
            has_left_cluster: false,
            session: SessionId {
                server_id: 0,
                thread_id: 0,
            },
            has_gtids: false,
            read_only: false,
            keeps_origin_time: true,
            executed: GtidSet::default(),
            purged: GtidSet::default(),
            has_just_purged: false,
            writers: Vec::new(),
            replicated: GtidSet::default(),
            unlogged: GtidSet::default(),
            omits_updates: false,
            database_filters: DatabaseFilters::default(),
            files: Vec::new(),
            end: Position {
                file: String::new(),
                offset: 0,
            },
        }
    }

    pub fn flavor(&self) -> Flavor {
        self.dialect.version.flavor
    }

    pub fn node(&self) -> Option<String> {
        self.galera.as_ref().map(|galera| galera.node.clone())
    }

    /// Differs between any two servers of a topology.
    pub fn identity(&self) -> (String, Option<String>) {
        (self.server.clone(), self.node())
    }

    pub fn first_file(&self) -> &str {
        self.files.first().unwrap_or(&self.end.file)
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.files.iter().any(|file| file == name)
    }

    /// Whether MariaDB has this transaction, or a later one by the same writer.
    pub fn has_from_writer_of(&self, gtid: &Gtid) -> bool {
        let writer = |gtid: &Gtid| match *gtid {
            Gtid::MariaDb {
                domain, server_id, ..
            } => Some((domain, server_id)),
            Gtid::MySql { .. } => None,
        };
        let mut writers = self.writers.iter();
        writers.any(|known| writer(known) == writer(gtid) && known.number() >= gtid.number())
            || self.purged.latest().any(|known| known == *gtid)
    }

    /// `executed`, with the deleted domains that the first file still lists. A dump from there must name them.
    pub fn ever_executed(&self) -> GtidSet {
        let mut all = self.executed.clone();
        for domain in self.purged.domains() {
            if all.latest_in(domain).is_none() {
                all.set_domain(domain, self.purged.latest_in(domain));
            }
        }
        all
    }

    /// A cursor on this server that knows no GTID yet.
    pub fn cursor_at(&self, position: &Position) -> SourceCursor {
        SourceCursor {
            gtids_suffice: self.has_gtids,
            node: self.node(),
            ..SourceCursor::at(self.server.clone(), position)
        }
    }
}
