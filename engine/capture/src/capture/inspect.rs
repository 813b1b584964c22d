//! What every connection asks first: which server this is, whether its settings allow capture, and what its binlog holds.

use std::collections::BTreeMap;
use std::fmt::Write;

use binspool_mysql::position::{ENCRYPTION_HEADER, Position};
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{END_TRANSACTION, ResultRow, SESSION_SETTINGS};
use binspool_types::error::Error;
use binspool_types::gtid::Gtid;
use binspool_types::server::{Flavor, ServerError, ServerVersion};

use super::facts::{Galera, ServerFacts};
use super::{Cluster, DatabaseFilters};

/// A proxy greets with a version of its own, so that is asked for too.
const VARIABLES: [&str; 19] = [
    "version",
    "log_bin",
    "binlog_storage_engine",
    "binlog_format",
    "server_id",
    "server_uuid",
    "gtid_mode",
    "lower_case_table_names",
    "read_only",
    "log_slave_updates",
    "log_replica_updates",
    "secure_timestamp",
    "group_replication_group_name",
    "wsrep_on",
    "wsrep_gtid_mode",
    "wsrep_gtid_domain_id",
    "gtid_domain_id",
    "hostname",
    "port",
];
const MAX_FILES: usize = 200_000;
const NEEDS_PRIVILEGE: u16 = 1227;
const UNKNOWN_SETTING: [u16; 2] = [1115, 1193];
const ACCESS_DENIED: u16 = 1045;
const MUST_CHANGE_PASSWORD: u16 = 1820;

#[derive(Clone, Copy, PartialEq, Eq)]
enum InspectionQuery {
    EndTransaction,
    Settings,
    Variables,
    Membership(Cluster),
    Gtids,
    Files,
    /// Asked after the files, so that it covers every file that the list lacks.
    OldestGtids,
    DatabaseFilters,
    /// Asked only of a server that does not log what it replicates.
    Replicating,
}

pub(super) struct Inspection {
    question: Option<InspectionQuery>,
    variables: BTreeMap<&'static str, String>,
    is_replicating: bool,
    refused_settings: Option<ServerError>,
    pub facts: ServerFacts,
}

impl Inspection {
    pub fn new() -> Self {
        Self {
            question: Some(InspectionQuery::EndTransaction),
            variables: BTreeMap::new(),
            is_replicating: false,
            refused_settings: None,
            facts: ServerFacts::unknown(),
        }
    }

    /// `None` once the facts are complete.
    pub fn query(&self) -> Option<String> {
        Some(match (self.question?, self.facts.flavor()) {
            (InspectionQuery::EndTransaction, _) => END_TRANSACTION.into(),
            (InspectionQuery::Settings, _) => SESSION_SETTINGS.into(),
            (InspectionQuery::Variables, _) => format!(
                "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('{}')",
                VARIABLES.join("','")
            ),
            (InspectionQuery::Gtids, Flavor::MySql) => {
                "SELECT CONNECTION_ID(), @@global.gtid_executed".into()
            }
            (InspectionQuery::Gtids, Flavor::MariaDb) => {
                "SELECT CONNECTION_ID(), @@global.gtid_binlog_pos, @@global.gtid_binlog_state, @@global.gtid_slave_pos".into()
            }
            (InspectionQuery::Membership(cluster), _) => cluster.membership_query().into(),
            (InspectionQuery::Files, _) => "SHOW BINARY LOGS".into(),
            (InspectionQuery::Replicating, Flavor::MariaDb) => {
                "SHOW GLOBAL STATUS LIKE 'Slaves_running'".into()
            }
            (InspectionQuery::Replicating, _) if self.facts.dialect.version.number < 80022 => {
                "SHOW SLAVE STATUS".into()
            }
            (InspectionQuery::Replicating, _) => "SHOW REPLICA STATUS".into(),
            (InspectionQuery::DatabaseFilters, _) => self.facts.dialect.binlog_status_query().into(),
            (InspectionQuery::OldestGtids, Flavor::MySql) => "SELECT @@global.gtid_purged".into(),
            (InspectionQuery::OldestGtids, Flavor::MariaDb) => {
                let name = self
                    .facts
                    .first_file()
                    .bytes()
                    .fold(String::new(), |mut hex, byte| {
                        let _ = write!(hex, "{byte:02X}");
                        hex
                    });
                format!("SELECT BINLOG_GTID_POS(X'{name}', 4)")
            }
        })
    }

    pub fn handle_row(&mut self, row: &ResultRow) -> Result<(), StreamError> {
        self.read_row(row).ok_or_else(|| {
            StreamError::Connection("the server's description of its binlog is unreadable".into())
        })
    }

    fn read_row(&mut self, row: &ResultRow) -> Option<()> {
        let cell = |index: usize| str::from_utf8(row.get(index)?.as_deref()?).ok();
        let facts = &mut self.facts;
        match self.question? {
            InspectionQuery::Variables => {
                let name = VARIABLES
                    .into_iter()
                    .find(|name| cell(0).is_some_and(|cell| cell.eq_ignore_ascii_case(name)))?;
                self.variables
                    .insert(name, cell(1).unwrap_or_default().to_owned());
            }
            InspectionQuery::Gtids => {
                facts.session.thread_id = cell(0)?.parse::<u64>().ok()? as u32;
                facts.executed = cell(1)?.parse().ok()?;
                if facts.flavor() == Flavor::MariaDb {
                    facts.writers = cell(2)?
                        .split(',')
                        .filter_map(Gtid::parse_mariadb)
                        .collect();
                    facts.replicated = cell(3).unwrap_or_default().parse().ok()?;
                }
            }
            InspectionQuery::DatabaseFilters => {
                facts.database_filters =
                    DatabaseFilters::new(cell(2).unwrap_or_default(), cell(3).unwrap_or_default());
            }
            InspectionQuery::Files => {
                let header = if cell(2) == Some("Yes") {
                    ENCRYPTION_HEADER
                } else {
                    0
                };
                let file =
                    cell(0).filter(|name| name.len() <= 512 && facts.files.len() < MAX_FILES)?;
                facts.end = Position {
                    file: file.to_owned(),
                    offset: cell(1)?.parse::<u64>().ok()?.saturating_sub(header),
                };
                facts.files.push(file.to_owned());
            }
            InspectionQuery::Replicating => {
                const THREADS_RUNNING: [usize; 2] = [10, 11];
                self.is_replicating |= match facts.flavor() {
                    Flavor::MySql => THREADS_RUNNING
                        .into_iter()
                        .any(|column| cell(column) != Some("No")),
                    Flavor::MariaDb => cell(1) != Some("0"),
                };
            }
            InspectionQuery::Membership(cluster) => {
                facts.has_left_cluster = cell(1).is_some_and(|cell| cluster.has_left(cell));
            }
            InspectionQuery::EndTransaction | InspectionQuery::Settings => return None,
            // NULL if the file has just been purged. A dump that needs it then fails, and says so.
            InspectionQuery::OldestGtids => {
                facts.has_just_purged = cell(0).is_none();
                facts.purged = cell(0).unwrap_or_default().parse().ok()?
            }
        }
        Some(())
    }

    pub fn handle_end(
        &mut self,
        result: Result<(), ServerError>,
        user: &str,
    ) -> Result<(), StreamError> {
        match (self.question, result) {
            // A server that is too old for the settings is refused for its version.
            (Some(InspectionQuery::Settings), Err(error))
                if UNKNOWN_SETTING.contains(&error.code) =>
            {
                self.refused_settings = Some(error);
            }
            (Some(InspectionQuery::Membership(_)), _) => {}
            (_, result) => result.map_err(|error| refusal(&error, user))?,
        }
        self.question = match self.question {
            Some(InspectionQuery::EndTransaction) => Some(InspectionQuery::Settings),
            Some(InspectionQuery::Settings) => Some(InspectionQuery::Variables),
            Some(InspectionQuery::Variables) => {
                self.check_variables()?;
                Some(
                    self.facts
                        .cluster
                        .map_or(InspectionQuery::Gtids, InspectionQuery::Membership),
                )
            }
            Some(InspectionQuery::Membership(_)) => Some(InspectionQuery::Gtids),
            Some(InspectionQuery::Gtids) => Some(InspectionQuery::Files),
            Some(InspectionQuery::Files) if self.facts.files.is_empty() => {
                return Err(StreamError::Connection(
                    "the server lists no binlog file".into(),
                ));
            }
            Some(InspectionQuery::Files) => Some(InspectionQuery::OldestGtids),
            Some(InspectionQuery::OldestGtids) => Some(InspectionQuery::DatabaseFilters),
            Some(InspectionQuery::DatabaseFilters) => self
                .facts
                .omits_updates
                .then_some(InspectionQuery::Replicating),
            Some(InspectionQuery::Replicating) if self.is_replicating => {
                return Err(StreamError::Unsuitable(Error::usage(
                    "the server is a replica with log_slave_updates=OFF, so its binlog lacks the changes that it replicates",
                    "Restart it with --log-slave-updates (--log-replica-updates from MySQL 8.0.26), or point --source at the primary",
                )));
            }
            Some(InspectionQuery::Replicating) => {
                self.facts.unlogged = match self.facts.flavor() {
                    Flavor::MySql => self.facts.purged.clone(),
                    Flavor::MariaDb => self.facts.replicated.clone(),
                };
                None
            }
            None => None,
        };
        Ok(())
    }

    fn check_variables(&mut self) -> Result<(), Error> {
        let value = |name| self.variables.get(name).map_or("", String::as_str);
        let facts = &mut self.facts;
        facts.dialect.version = ServerVersion::parse(value("version"));
        if !facts.dialect.version.is_supported() {
            return Err(Error::usage(
                "the server is older than MySQL 5.7 and MariaDB 10.2",
                "Upgrade it, or read its files with `binspool decode`",
            ));
        }
        if let Some(error) = &self.refused_settings {
            return Err(Error::usage(
                format!("the server refused binspool's session settings with {error}"),
                "Point --source at the MySQL or MariaDB server itself, not at a proxy",
            ));
        }
        if value("log_bin") != "ON" {
            return Err(Error::usage(
                "the server's binlog is off (log_bin=OFF)",
                "Start the server with --log-bin, --server-id=1 and --binlog-format=ROW",
            ));
        }
        if value("binlog_storage_engine").eq_ignore_ascii_case("innodb") {
            return Err(Error::usage(
                "the server keeps its binlog in InnoDB (binlog_storage_engine=innodb), which binspool cannot read",
                "Restart it without binlog_storage_engine, which starts a new binlog, or point --source at a replica that runs without it",
            ));
        }
        if value("binlog_format") != "ROW" {
            return Err(Error::usage(
                format!(
                    "the server's binlog_format is {}, not ROW",
                    value("binlog_format").escape_debug()
                ),
                "Run SET GLOBAL binlog_format = 'ROW', put binlog_format=ROW in its configuration, and reconnect the sessions that write",
            ));
        }
        facts.server = value(if facts.flavor() == Flavor::MySql {
            "server_uuid"
        } else {
            "server_id"
        })
        .to_owned();
        facts.has_gtids = facts.flavor() == Flavor::MariaDb || value("gtid_mode") == "ON";
        facts.read_only = value("read_only") != "OFF";
        facts.dialect.lower_case_table_names = value("lower_case_table_names").parse().unwrap_or(0);
        let number = |name| value(name).parse().unwrap_or(0);
        facts.session.server_id = number("server_id");
        facts.omits_updates = ["log_slave_updates", "log_replica_updates"]
            .map(value)
            .contains(&"OFF");
        facts.keeps_origin_time = value("secure_timestamp") != "YES";
        let is_galera = value("wsrep_on") == "ON";
        facts.cluster = match value("group_replication_group_name") {
            _ if is_galera => Some(Cluster::Galera),
            "" => None,
            _ => Some(Cluster::ReplicationGroup),
        };
        // MySQL's Galera nodes differ in `server_uuid`, and number the cluster's transactions alike.
        facts.galera = (is_galera && facts.flavor() == Flavor::MariaDb).then(|| Galera {
            node: format!("{}:{}", value("hostname"), value("port")),
            shared_domain: (value("wsrep_gtid_mode") == "ON")
                .then(|| number("wsrep_gtid_domain_id")),
            local_domain: number("gtid_domain_id"),
        });
        Ok(())
    }
}

/// What an error on a query or a dump amounts to, where nothing more is known.
pub(super) fn refusal(error: &ServerError, user: &str) -> StreamError {
    let remedy = match error.code {
        NEEDS_PRIVILEGE | ACCESS_DENIED => {
            format!(
                "Run GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT ON *.* TO '{}'@'%', with the account's own host",
                user.replace('\'', "''")
            )
        }
        MUST_CHANGE_PASSWORD => "Give the account a new password with ALTER USER".to_owned(),
        _ => return StreamError::Connection(format!("the server answered with {error}")),
    };
    Error::usage(format!("the server refused with {error}"), remedy).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use binspool_types::error::Severity;

    fn inspect(engine: &str) -> Result<(), StreamError> {
        let mut inspection = Inspection::new();
        while inspection.question != Some(InspectionQuery::Variables) {
            inspection.handle_end(Ok(()), "capture")?;
        }
        let query = inspection.query().unwrap();
        for (name, value) in [
            ("version", "12.3.1-MariaDB-log"),
            ("log_bin", "ON"),
            ("binlog_format", "ROW"),
            ("binlog_storage_engine", engine),
        ] {
            assert!(query.contains(name), "{query}");
            inspection.handle_row(&vec![Some(name.into()), Some(value.into())])?;
        }
        inspection.handle_end(Ok(()), "capture")
    }

    #[test]
    fn a_binlog_in_innodb_is_refused_by_name() {
        assert_eq!(inspect(""), Ok(()));
        for engine in ["innodb", "InnoDB"] {
            let Err(StreamError::Fatal(error)) = inspect(engine) else {
                panic!("{engine} is not refused");
            };
            assert_eq!(error.severity, Severity::Usage);
            assert!(error.cause.contains("binlog_storage_engine"), "{error}");
        }
    }
}
