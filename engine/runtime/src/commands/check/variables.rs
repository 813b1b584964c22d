//! The server's settings.

use std::collections::BTreeMap;

use binspool_capture::capture::Config;
use binspool_io::mysql::Connection;
use binspool_io::units;
use binspool_types::definition::Dialect;
use binspool_types::error::Error;
use binspool_types::server::{Flavor, ServerVersion};

use super::findings::Findings;

const DAY: u64 = 86_400;
/// An outage over a weekend should not lose history.
const SAFE_RETENTION: u64 = 3 * DAY;

pub struct Variables {
    version: ServerVersion,
    values: BTreeMap<String, String>,
    is_replicating: bool,
    /// How long Amazon RDS keeps the binlog, whatever the variables say. Zero if that is unset or unreadable.
    rds_hours: Option<u64>,
}

impl Variables {
    pub async fn read(connection: &mut Connection) -> Result<Self, Error> {
        let rows = connection.rows("SHOW GLOBAL VARIABLES").await?;
        let pairs = rows.into_iter().filter_map(|row| {
            let [name, value] = row.try_into().ok()?;
            Some((name.to_ascii_lowercase(), value))
        });
        let mut variables = Self {
            version: connection.version(),
            values: pairs.collect(),
            is_replicating: connection.is_replicating().await?,
            rds_hours: None,
        };
        let sql = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'";
        let configured = connection.query(sql).await?;
        if configured.is_ok() || variables.get("basedir").starts_with("/rdsdbbin") {
            variables.rds_hours = Some(
                configured
                    .unwrap_or_default()
                    .concat()
                    .concat()
                    .parse()
                    .unwrap_or(0),
            );
        }
        Ok(variables)
    }

    pub fn dialect(&self) -> Dialect {
        Dialect {
            version: self.version,
            lower_case_table_names: self.get("lower_case_table_names").parse().unwrap_or(0),
        }
    }

    fn get(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    /// What a log knows the server by.
    pub fn identity(&self) -> &str {
        self.get(match self.version.flavor {
            Flavor::MySql => "server_uuid",
            Flavor::MariaDb => "server_id",
        })
    }

    /// Without a readable binlog, a refused dump says nothing about the account.
    pub fn has_readable_binlog(&self) -> bool {
        self.has_binlog() && !self.keeps_binlog_in_innodb()
    }

    fn has_binlog(&self) -> bool {
        self.get("log_bin") == "ON"
    }

    /// An option of MariaDB from 12.3 on.
    fn keeps_binlog_in_innodb(&self) -> bool {
        self.get("binlog_storage_engine")
            .eq_ignore_ascii_case("innodb")
    }

    fn is_mariadb(&self) -> bool {
        self.version.flavor == Flavor::MariaDb
    }

    /// The statement that changes a setting for good, or what comes closest.
    fn set(&self, name: &str, value: &str) -> String {
        if self.is_mariadb() || self.version.number < 80000 {
            format!("SET GLOBAL {name} = {value}; -- and put {name}={value} in my.cnf")
        } else {
            format!("SET PERSIST {name} = {value};")
        }
    }

    pub fn judge(&self, config: &Config, findings: &mut Findings) {
        let has_peers = config.hosts.len() > 1;
        if self.version.is_supported() {
            findings.ok("version", self.get("version"));
        } else {
            let remedy = "Upgrade it, or read its files with `binspool decode`";
            findings.fail(
                "version",
                "it is older than MySQL 5.7 and MariaDB 10.2",
                &[remedy],
            );
        }
        if self.has_binlog() {
            findings.ok("log_bin", "ON");
        } else {
            let remedy =
                "Put log_bin=binlog and a server_id other than 0 in my.cnf, and restart the server";
            findings.fail("log_bin", "OFF, so the server writes no binlog", &[remedy]);
        }
        if self.keeps_binlog_in_innodb() {
            findings.fail(
                "binlog_storage_engine",
                "innodb, so the binlog is in a form that binspool cannot read",
                &[
                    "Take binlog_storage_engine out of my.cnf, and restart the server, which starts a new binlog",
                    "Or point --source at a replica that runs without it",
                ],
            );
        }
        if self.get("server_id") == "0" {
            let remedy = self.set("server_id", "1");
            findings.fail(
                "server_id",
                "0, so the server sends its binlog to nobody",
                &[&remedy],
            );
        }
        match self.get("binlog_format") {
            "ROW" => findings.ok("binlog_format", "ROW"),
            other => findings.fail(
                "binlog_format",
                &format!("{other}, so changes may be logged as SQL text"),
                &[
                    &self.set("binlog_format", "ROW"),
                    "Then reconnect the sessions that write",
                ],
            ),
        }
        for (name, good, risk) in [
            ("binlog_row_image", "FULL", "changes lack some columns"),
            (
                "sync_binlog",
                "1",
                "a power loss can erase transactions that binspool already has",
            ),
        ] {
            match self.get(name) {
                value if value == good => findings.ok(name, good),
                value => findings.warn(
                    name,
                    &format!("{value}, so {risk}"),
                    &[&self.set(name, good)],
                ),
            }
        }
        self.judge_retention(findings);
        self.judge_gtids(config, findings);
        self.judge_galera(has_peers, findings);
        self.judge_relaying(has_peers, findings);
    }

    fn judge_retention(&self, findings: &mut Findings) {
        let seconds = self.get("binlog_expire_logs_seconds").parse::<u64>().ok();
        let days = self.get("expire_logs_days").parse::<f64>().unwrap_or(0.0);
        let kept = seconds
            .filter(|&seconds| seconds > 0)
            .unwrap_or((days * DAY as f64) as u64);
        let subject = "binlog retention";
        let size_limit = ["max_binlog_total_size", "binlog_space_limit"]
            .into_iter()
            .find_map(|name| {
                Some((
                    name,
                    self.get(name).parse().ok().filter(|&bytes| bytes > 0)?,
                ))
            });
        if let Some((name, bytes)) = size_limit {
            let risk = format!(
                "{name} is {}, so a burst of writes can purge what binspool has not read",
                units::size(bytes)
            );
            findings.warn(subject, &risk, &[&self.set(name, "0")]);
        }
        if let Some(hours) = self.rds_hours {
            let remedy = "CALL mysql.rds_set_configuration('binlog retention hours', 168);";
            match hours.saturating_mul(3600) {
                0 => findings.warn(
                    subject,
                    "RDS shows no retention, and without one it purges each file at once",
                    &[remedy],
                ),
                kept @ SAFE_RETENTION.. => findings.ok(subject, &units::time(kept)),
                kept => findings.warn(
                    subject,
                    &format!(
                        "RDS keeps {}, so a longer outage loses changes",
                        units::time(kept)
                    ),
                    &[remedy],
                ),
            }
        } else if kept == 0 && seconds.is_some() && !self.is_mariadb() {
            let risk = "binlog_expire_logs_seconds is 0. MySQL then keeps all, but Azure's service purges each file at once";
            findings.warn(
                subject,
                risk,
                &[&self.set("binlog_expire_logs_seconds", &(7 * DAY).to_string())],
            );
        } else if kept == 0 {
            if size_limit.is_none() {
                findings.ok(
                    subject,
                    "no expiry is set, though a managed service may have its own",
                );
            }
        } else if kept >= SAFE_RETENTION {
            findings.ok(subject, &units::time(kept));
        } else {
            // MySQL 8.0 refuses to have both set.
            let remedy = match seconds {
                Some(1..) => self.set("binlog_expire_logs_seconds", &(7 * DAY).to_string()),
                _ => self.set("expire_logs_days", "7"),
            };
            let risk = format!("{}, so a longer outage loses changes", units::time(kept));
            findings.warn(subject, &risk, &[&remedy]);
        }
    }

    fn judge_gtids(&self, config: &Config, findings: &mut Findings) {
        let mode = self.get("gtid_mode");
        if self.is_mariadb() || mode == "ON" {
            return findings.ok("GTIDs", "on");
        }
        // The mode moves one step at a time.
        let modes = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"];
        let steps = modes.iter().skip_while(|&&step| step != mode).skip(1);
        let mut remedy = vec![
            "On every member, each step in turn; before the last, wait until replicas have caught up".to_owned(),
            self.set("enforce_gtid_consistency", "ON"),
        ];
        remedy.extend(steps.map(|step| self.set("gtid_mode", step)));
        let remedy: Vec<_> = remedy.iter().map(String::as_str).collect();
        let risk = format!("gtid_mode is {mode}, so capture cannot move to another server");
        if config.hosts.len() > 1 {
            findings.fail("GTIDs", &risk, &remedy);
        } else if config.snapshot.tables.is_some() && !config.snapshot.may_lock {
            let fault = format!("gtid_mode is {mode}, so --snapshot needs --snapshot-locks");
            findings.fail("GTIDs", &fault, &remedy);
        } else {
            findings.warn("GTIDs", &risk, &remedy);
        }
    }

    fn judge_galera(&self, has_peers: bool, findings: &mut Findings) {
        if !self.is_mariadb() || self.get("wsrep_on") != "ON" {
            return;
        }
        let remedy = "Give all nodes wsrep_gtid_mode=ON and one wsrep_gtid_domain_id, and each a gtid_domain_id of its own";
        let risk = "wsrep_gtid_mode is OFF, so each node gives a change another GTID, and capture cannot move to another node";
        match self.get("wsrep_gtid_mode") {
            "ON" if self.get("gtid_domain_id") != self.get("wsrep_gtid_domain_id") => findings.ok("Galera", "all nodes give a change the same GTID"),
            "ON" => findings.warn("Galera", "a write that stays on this node takes a GTID of the cluster's domain, which can stop a failover", &[remedy]),
            _ if has_peers => findings.fail("Galera", risk, &[remedy, "Or name one node only"]),
            _ => findings.warn("Galera", risk, &[remedy]),
        }
    }

    fn judge_relaying(&self, has_peers: bool, findings: &mut Findings) {
        let is_new = self.values.contains_key("log_replica_updates");
        let name = if is_new {
            "log_replica_updates"
        } else {
            "log_slave_updates"
        };
        let remedy = format!("Put {name}=ON in my.cnf, and restart the server");
        if self.get(name) == "ON" {
            findings.ok(name, "ON");
        } else if self.is_replicating {
            let fault = "OFF, so this replica's binlog lacks what it replicates";
            findings.fail(name, fault, &[&remedy]);
        } else if has_peers || self.get("read_only") != "OFF" {
            let risk = "OFF, so as a replica this server could not be captured";
            findings.warn(name, risk, &[&remedy]);
        }
    }
}
