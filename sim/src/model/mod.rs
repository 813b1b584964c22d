//! A model of the source: a history made from a seed, and servers that log it and speak the wire
//! protocol. None of it uses the engine's code.

mod compress;
pub mod contents;
pub mod dump;
pub mod event;
pub mod filler;
pub mod gtid;
pub mod history;
pub mod impostor;
pub mod kind;
mod packet;
mod queries;
pub mod reads;
pub mod rows;
pub mod server;
pub mod session;
pub mod source;

pub mod successor;
pub mod table;
pub mod tape;
pub mod value;
pub mod workload;

pub use packet::LARGEST_PACKET;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    MySql,
    MariaDb,
}

/// The kind of server, and the settings that shape its binlog.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub flavor: Flavor,
    /// Always true on MariaDB.
    pub gtids: bool,
    pub full_metadata: bool,
    /// MariaDB 11.4 and later give no position to the events inside a transaction.
    pub sparse_positions: bool,
    /// MariaDB 12.3 cuts a rows event with a body of more than this into fragments.
    pub fragment_size: Option<u64>,
    /// The servers are MariaDB nodes with one `server_id` and `wsrep_gtid_mode=ON`.
    pub galera: bool,
    /// The server is a Galera node with `wsrep_gtid_mode=OFF`, whose host gets another name at each restart.
    pub is_lone_node: bool,
    /// The servers are members of a MySQL replication group.
    pub is_in_group: bool,
    /// A proxy greets in the server's place, with another flavor's version.
    pub proxied: bool,
    /// MySQL 9, which has `VECTOR`.
    pub has_vectors: bool,
    /// MySQL 8.0.21. It has the old names of statements, and announces an XA commit before it is visible.
    pub is_old: bool,
    /// The list of MySQL's files counts the headers of their encryption.
    pub is_encrypted: bool,
    /// Some `ENUM` and `SET` columns have a label that `SHOW CREATE TABLE` prints as `?`.
    pub has_wide_labels: bool,
    /// `log_slave_updates=OFF`, which does no harm on a server that replicates nothing.
    pub omits_updates: bool,
    /// The server asks for TLS. The model knows only the request for it, and encrypts nothing.
    pub has_tls: bool,
}

impl Dialect {
    pub fn has_old_statements(self) -> bool {
        self.flavor == Flavor::MariaDb || self.is_old
    }

    pub fn binlog_status_query(self) -> &'static str {
        match self.has_old_statements() {
            true => "SHOW MASTER STATUS",
            false => "SHOW BINARY LOG STATUS",
        }
    }

    pub fn version(self) -> &'static str {
        match self.flavor {
            Flavor::MySql if self.has_vectors => "9.1.0",
            Flavor::MySql if self.is_old => "8.0.21",
            Flavor::MySql => "8.4.2",
            Flavor::MariaDb if self.fragment_size.is_some() => "12.3.2-MariaDB-log",
            Flavor::MariaDb if self.sparse_positions => "11.4.5-MariaDB-log",
            Flavor::MariaDb => "10.11.19-MariaDB-log",
        }
    }
}
