//! The server's answers to SQL.

use std::time::Duration;

use super::Flavor;
use super::contents::Database;
use super::gtid::{Claimed, mariadb_text};
use super::kind::WIDE_LABEL;
use super::packet::Outbox;
use super::server::Server;
use super::table::{CAPTURED_DB, FILTERED_DB, KEYLESS, OPTIONAL_DB};

/// What a connection has `SET`.
#[derive(Debug)]
pub struct Variables {
    /// Whether the client asked for a checksum on the first event; `None` if it did not say.
    pub checksum: Option<bool>,
    pub heartbeat: Option<Duration>,
    pub knows_mariadb_events: bool,
    pub connect_state: Option<Claimed>,
    pub write_timeout: Duration,
}

impl Default for Variables {
    fn default() -> Self {
        Self {
            checksum: None,
            heartbeat: None,
            knows_mariadb_events: false,
            connect_state: None,
            write_timeout: Duration::from_secs(60),
        }
    }
}

impl Variables {
    fn set(&mut self, mut assignments: &str) -> Option<()> {
        while let Some((name, rest)) = assignments.split_once('=') {
            let rest = rest.trim_start();
            let (value, rest) = match rest.strip_prefix('\'') {
                Some(quoted) => quoted.split_once('\'')?,
                None => rest.split_once(',').unwrap_or((rest, "")),
            };
            assignments = rest;
            match name.trim_matches([' ', ',']) {
                "@master_binlog_checksum" => self.checksum = Some(value != "NONE"),
                "@master_heartbeat_period" => {
                    self.heartbeat = Some(Duration::from_nanos(value.parse().ok()?));
                }
                "@mariadb_slave_capability" => self.knows_mariadb_events = value == "4",
                "@slave_connect_state" => self.connect_state = Some(Claimed::from_mariadb(value)?),
                "SESSION net_write_timeout" => {
                    self.write_timeout = Duration::from_secs(value.parse().ok()?);
                }
                _ => {}
            }
        }
        Some(())
    }
}

/// Returns `None` for SQL that the model does not know.
pub fn answer(
    sql: &str,
    server: &Server,
    database: &Database,
    variables: &mut Variables,
    out: &mut Outbox,
) -> Option<()> {
    let mariadb = server.dialect.flavor == Flavor::MariaDb;
    let has_left = server.setting("membership").is_some();
    let has_keyless = server.setting("keyless_table").is_some();
    if server.setting("password").is_some() {
        out.error(1820, "You must reset your password");
    } else if sql.starts_with("SET ") && server.setting("session_variables").is_some() {
        out.error(1193, "Unknown system variable");
    } else if let Some(assignments) = sql.strip_prefix("SET ") {
        variables.set(assignments)?;
        out.ok();
    } else if sql == "COMMIT AND NO CHAIN NO RELEASE" {
        out.ok();
    } else if sql == "SHOW GLOBAL STATUS LIKE 'wsrep_cluster_status'" && mariadb {
        let status = if has_left { "non-Primary" } else { "Primary" };
        out.result(
            ["name", "value"],
            [[Some("wsrep_cluster_status"), Some(status)]],
        );
    } else if sql.ends_with("replication_group_members") && server.dialect.is_in_group {
        let flag = if has_left { "1" } else { "0" };
        out.result(["name", "value"], [[Some("left"), Some(flag)]]);
    } else if sql.starts_with("BEGIN NOT ATOMIC") || sql.ends_with(") labels") {
        out.error(1142, "The labels are not shown");
    } else if sql.starts_with("SHOW GLOBAL VARIABLES") {
        global_variables(server, sql, out);
    } else if sql == "SELECT CONNECTION_ID(), @@global.gtid_executed" && !mariadb {
        out.result(
            ["id", "executed"],
            [[Some("9"), Some(&*server.executed.mysql_text())]],
        );
    } else if sql == "SELECT @@global.gtid_purged" && !mariadb {
        let mut purged = server.files[server.first_file].executed_before;
        server
            .unlogged
            .into_iter()
            .for_each(|gtid| purged.add(gtid));
        let purged = purged.mysql_text();
        out.result(["purged"], [[Some(&*purged)]]);
    } else if sql
        == "SELECT CONNECTION_ID(), @@global.gtid_binlog_pos, @@global.gtid_binlog_state, @@global.gtid_slave_pos"
        && mariadb
    {
        let position = mariadb_text(server.executed.position());
        let state = mariadb_text(server.executed.lasts());
        out.result(
            ["id", "pos", "state", "replicated"],
            [[
                Some("9"),
                Some(&*position),
                Some(&*state),
                Some(&*mariadb_text(server.unlogged.into_iter())),
            ]],
        );
    } else if sql == server.dialect.binlog_status_query() {
        let (file, end) = (server.current(), server.current().end.to_string());
        out.result(
            ["File", "Position", "Do", "Ignore"],
            [[
                Some(&*file.name),
                Some(&*end),
                server.setting("binlog_do_db").or(Some("")),
                server.setting("binlog_ignore_db").or(Some("")),
            ]],
        );
    } else if sql == "SHOW GLOBAL STATUS LIKE 'Slaves_running'" && mariadb {
        out.result(
            ["name", "value"],
            [[
                Some("Slaves_running"),
                server.setting("replicas_running").or(Some("0")),
            ]],
        );
    } else if !mariadb
        && sql == ["SHOW REPLICA STATUS", "SHOW SLAVE STATUS"][usize::from(server.dialect.is_old)]
    {
        out.result(
            ["field"; 12],
            server
                .setting("replicas_running")
                .map(|_| [Some("Yes"); 12]),
        );
    } else if sql == "SHOW BINARY LOGS" && server.setting("grants").is_some() {
        out.error(
            1227,
            "Access denied; you need the REPLICATION CLIENT privilege",
        );
    } else if sql == "SHOW BINARY LOGS" {
        let files = &server.files[server
            .setting("files")
            .map_or(server.first_file, |_| server.files.len())..];
        let (header, encrypted) = match server.dialect.is_encrypted {
            true => (512, "Yes"),
            false => (0, "No"),
        };
        let sizes: Vec<_> = files
            .iter()
            .map(|f| (header + f.end + f.torn).to_string())
            .collect();
        let rows = files
            .iter()
            .zip(&sizes)
            .map(|(f, size)| [Some(&*f.name), Some(&**size), Some(encrypted)]);
        out.result(["Log_name", "File_size", "Encrypted"], rows);
    } else if let Some(arguments) = sql
        .strip_prefix("SELECT BINLOG_GTID_POS(X'")
        .filter(|_| mariadb)
    {
        let (hex, position) = arguments.strip_suffix(')')?.split_once("', ")?;
        let state = gtid_position(server, &unhex(hex)?, position.parse().ok()?);
        out.result(["state"], [[state.as_deref()]]);
    } else if sql.contains("information_schema.SCHEMATA") {
        let rows = [OPTIONAL_DB, FILTERED_DB, CAPTURED_DB].map(|db| [Some(db), Some("utf8mb4")]);
        out.result(["SCHEMA_NAME", "DEFAULT_CHARACTER_SET_NAME"], rows);
    } else if sql.contains("information_schema.TABLES") {
        let mut names: Vec<_> = database
            .iter()
            .map(|it| [it.table.db, &*it.table.name])
            .chain(has_keyless.then_some([CAPTURED_DB, KEYLESS]))
            .collect();
        names.sort_unstable();
        if let Some((_, last)) = sql.split_once(") > (") {
            let texts = last
                .split("X'")
                .skip(1)
                .map(|rest| unhex(rest.split_once('\'')?.0));
            let last = texts.collect::<Option<Vec<_>>>()?;
            names.retain(|name| {
                name.iter()
                    .map(|part| part.as_bytes())
                    .gt(last.iter().map(Vec::as_slice))
            });
        }
        out.result(
            ["TABLE_SCHEMA", "TABLE_NAME"],
            names.into_iter().map(|name| name.map(Some)),
        );
    } else if ["VIEWS", "TRIGGERS", "ROUTINES"]
        .iter()
        .any(|it| sql.contains(&format!("information_schema.{it}")))
    {
        out.result(["SCHEMA", "NAME"], [[None; 2]; 0]);
    } else {
        let name = sql.strip_prefix("SHOW CREATE TABLE `")?.strip_suffix('`')?;
        let (db, name) = name.split_once("`.`")?;
        match database
            .iter()
            .map(|it| &it.table)
            .find(|table| table.db == db && table.name == name)
        {
            Some(table) => {
                let sql = ["CREATE TABLE `", name, "` ", &table.definition()].concat();
                let sql = sql.replace(WIDE_LABEL, "?");
                out.result(["Table", "Create Table"], [[Some(name), Some(&*sql)]]);
            }
            None if has_keyless && name == KEYLESS => {
                let sql = format!("CREATE TABLE `{name}` (`id` int)");
                out.result(["Table", "Create Table"], [[Some(name), Some(&*sql)]]);
            }
            None => out.error(1146, &format!("Table '{db}.{name}' doesn't exist")),
        }
    }
    Some(())
}

fn unhex(hex: &str) -> Option<Vec<u8>> {
    let pairs = (0..hex.len()).step_by(2);
    pairs
        .map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok())
        .collect()
}

fn global_variables(server: &Server, sql: &str, out: &mut Outbox) {
    let id = server.origin.server_id().to_string();
    let mut all = vec![
        ("binlog_format", "ROW"),
        ("hostname", server.host),
        ("log_bin", "ON"),
        ("lower_case_table_names", "0"),
        ("port", "3306"),
        ("read_only", "OFF"),
        ("server_id", &id),
        ("version", server.dialect.version()),
    ];
    if server.dialect.flavor == Flavor::MySql {
        let mode = if server.dialect.gtids { "ON" } else { "OFF" };
        all.extend([
            ("gtid_mode", mode),
            ("server_uuid", server.origin.uuid_text()),
        ]);
        let group = ("group_replication_group_name", "6f1c1a52-7d4e-4b7e");
        all.extend(server.dialect.is_in_group.then_some(group));
    } else if server.dialect.galera || server.dialect.is_lone_node {
        let mode = if server.dialect.galera { "ON" } else { "OFF" };
        all.extend([
            ("wsrep_on", "ON"),
            ("wsrep_gtid_mode", mode),
            ("wsrep_gtid_domain_id", "0"),
            ("gtid_domain_id", "7"),
        ]);
    }
    if server.dialect.omits_updates {
        all.push(("log_slave_updates", "OFF"));
    }
    all.retain(|(name, _)| server.setting(name).is_none());
    all.extend(&server.settings);
    all.retain(|(name, _)| sql.contains(&format!("'{name}'")));
    let rows = all.iter().map(|&(name, value)| [Some(name), Some(value)]);
    out.result(["Variable_name", "Value"], rows);
}

/// In the middle of a transaction this counts it, as MariaDB does.
fn gtid_position(server: &Server, file: &[u8], position: u64) -> Option<String> {
    let file = &server.files[server.file_named(file)?];
    let mut executed = file.executed_before;
    let before = &file.events[..file.event_at(position)?];
    before
        .iter()
        .filter_map(|e| e.gtid)
        .for_each(|gtid| executed.add(gtid));
    Some(mariadb_text(executed.position()))
}
