//! A throwaway server on loopback.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, thread};

use tempfile::TempDir;

use crate::install::{Installation, cache};
use crate::process::{Janitor, succeed};
use crate::template::{copy_template, engine_options};
use crate::{Position, Process, Sql, Version, wait_until};

/// The account in `Server::url`. It has REPLICATION SLAVE, REPLICATION CLIENT and SELECT.
pub const USER: &str = "capture";
pub const PASSWORD: &str = "Swordfish-4711";

/// Options for MySQL. MariaDB always has GTIDs.
pub const GTIDS_OFF: [&str; 2] = ["--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"];

const SYSTEM_SCHEMAS: &str = "'mysql', 'sys', 'information_schema', 'performance_schema'";

static IDLE: Mutex<Vec<Server>> = Mutex::new(Vec::new());

/// A server that logs rows to `binlog.*`, with GTIDs on, in utf8mb4 and UTC.
/// It is killed, and its files are removed, on drop or when the test process dies.
pub struct Server {
    process: Option<Process>,
    installation: Installation,
    options: Vec<String>,
    port: u16,
    _port_lock: File,
    dir: TempDir,
    _janitor: Janitor,
}

impl Server {
    /// A new server. `options` come last, so they beat the testbed's own.
    pub fn start(version: Version, options: &[&str]) -> Self {
        let installation = Installation::of(version);
        let dir = TempDir::with_prefix("testbed-").unwrap();
        let janitor = Janitor::new(r#"sleep 1; rm -rf "$1""#, dir.path());
        copy_template(&installation, options, &dir.path().join("data"));
        let (port, port_lock) = reserve_port();
        let mut server = Self {
            process: None,
            installation,
            options: options.iter().map(|option| option.to_string()).collect(),
            port,
            _port_lock: port_lock,
            dir,
            _janitor: janitor,
        };
        server.launch();
        server.execute(&format!(
            "SET sql_log_bin = 0;
             CREATE USER {USER} IDENTIFIED BY '{PASSWORD}';
             GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT ON *.* TO {USER}"
        ));
        server
    }

    /// A server for the `mysql://` sink to write to.
    pub fn start_target(version: Version, options: &[&str]) -> Self {
        let server = Self::start(version, &[&["--server-id=2"], options].concat());
        server.execute(&format!(
            "CREATE USER writer IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO writer"
        ));
        server
    }

    /// The value for `--sink`, if it was started as a target.
    pub fn sink_url(&self) -> String {
        self.url_as("writer", PASSWORD)
    }

    /// A server with no databases and an empty binlog, for this test alone until the drop. Later tests
    /// reuse it, so leave its global variables and accounts as they are, and no XA prepared.
    pub fn shared(version: Version) -> SharedServer {
        Self::reuse(version, false, || Self::start(version, &[]))
    }

    /// The same for a target.
    pub fn shared_target(version: Version) -> SharedServer {
        Self::reuse(version, true, || Self::start_target(version, &[]))
    }

    fn reuse(version: Version, is_target: bool, start: impl FnOnce() -> Self) -> SharedServer {
        let idle = {
            let mut idle = IDLE.lock().unwrap();
            let found = idle.iter().position(|server| {
                server.version() == version && server.options.is_empty() != is_target
            });
            found.map(|index| idle.swap_remove(index))
        };
        SharedServer(Some(idle.inspect(Self::wipe).unwrap_or_else(start)))
    }

    pub fn version(&self) -> Version {
        self.installation.version
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The value for `--source`.
    pub fn url(&self) -> String {
        self.url_as(USER, PASSWORD)
    }

    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("mysql://{user}:{password}@127.0.0.1:{}", self.port)
    }

    pub fn session(&self) -> Sql {
        Sql::connect(&self.socket()).expect("cannot connect to the server")
    }

    /// Runs statements in a session of their own.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.session().execute(sql);
    }

    /// Runs a script through the server's own client, which knows `DELIMITER` and takes any bytes.
    #[track_caller]
    pub fn script(&self, sql: impl AsRef<[u8]>) -> String {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(sql.as_ref()).unwrap();
        input.rewind().unwrap();
        succeed(
            self.client()
                .args(["--comments", "--max-allowed-packet=1G"])
                .stdin(input),
        )
    }

    /// The server's own client, logged in as root.
    pub fn client(&self) -> Command {
        let mut client = self.installation.client();
        client.args(self.login_arguments());
        client
    }

    /// What `mysqldump --no-data` writes for these databases.
    pub fn dump_schema(&self, databases: &[&str]) -> String {
        let tool = match self.version().is_mariadb() {
            true => "mariadb-dump",
            false => "mysqldump",
        };
        succeed(
            self.installation
                .command(tool)
                .args(self.login_arguments())
                .args(["--no-data", "--databases"])
                .args(databases),
        )
    }

    /// The end of the binlog.
    pub fn position(&self) -> Position {
        let status = self.session().rows(match self.version().is_mysql84() {
            true => "SHOW BINARY LOG STATUS",
            false => "SHOW MASTER STATUS",
        });
        Position {
            file: status[0][0].clone().unwrap(),
            offset: status[0][1].as_ref().unwrap().parse().unwrap(),
        }
    }

    /// The GTIDs that have been logged, as `gtid:` takes them.
    pub fn gtids(&self) -> String {
        let set = self.session().value(match self.version().is_mariadb() {
            true => "SELECT @@global.gtid_binlog_pos",
            false => "SELECT @@global.gtid_executed",
        });
        set.replace('\n', "")
    }

    pub fn binlog_path(&self, file: &str) -> PathBuf {
        self.dir.path().join("data").join(file)
    }

    /// The binlog files, oldest first.
    pub fn binlog_paths(&self) -> Vec<PathBuf> {
        let files = self.session().column("SHOW BINARY LOGS");
        files.iter().map(|file| self.binlog_path(file)).collect()
    }

    /// Deletes every binlog file but the current one.
    pub fn purge_binlogs(&self) {
        let purge = format!("PURGE BINARY LOGS TO '{}'", self.position().file);
        // A dump that is still reading a file, or MariaDB's checkpoint, holds it for a moment.
        wait_until("the purge", || {
            self.execute(&purge);
            self.binlog_paths().len() == 1
        });
    }

    /// Forgets the binlog and its GTIDs.
    pub fn reset_binlog(&self) {
        self.execute(match self.version().is_mysql84() {
            true => "RESET BINARY LOGS AND GTIDS",
            false => "RESET MASTER",
        });
    }

    /// Ends the connections of `USER`, or of any other account but root.
    pub fn drop_connections(&self) {
        let mut sql = self.session();
        let others = "SELECT id FROM information_schema.processlist
                      WHERE user NOT IN ('root', 'event_scheduler', 'system user')";
        let killed = sql.column(others);
        for id in &killed {
            // It may have ended by itself.
            let _ = sql.try_execute(&format!("KILL {id}"));
        }
        // Until a killed TLS session has ended, MySQL may write its last words to the next
        // connection, which gets the same descriptor.
        wait_until("the killed sessions to end", || {
            !sql.column(others).iter().any(|id| killed.contains(id))
        });
    }

    /// A clean shutdown.
    pub fn stop(&mut self) {
        if let Some(process) = self.process.take() {
            process.terminate();
        }
    }

    /// A crash.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts again with the same data and port, after a clean shutdown if it still runs.
    pub fn restart(&mut self) {
        self.stop();
        self.launch();
    }

    /// Restarts it with these options too.
    pub fn restart_with(&mut self, options: impl IntoIterator<Item = String>) {
        self.options.extend(options);
        self.restart();
    }

    #[track_caller]
    pub(crate) fn wait_for_log(&self, text: &str) {
        let process = self.process.as_ref().expect("the server runs");
        process.wait_for_stderr(text);
    }

    /// Programs here are on the server's `PATH`. Its files are in `data` below.
    pub(crate) fn program_directory(&self) -> &Path {
        self.dir.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("socket")
    }

    fn login_arguments(&self) -> [String; 3] {
        [
            format!("--socket={}", self.socket().display()),
            "--user=root".into(),
            "--default-character-set=utf8mb4".into(),
        ]
    }

    fn launch(&mut self) {
        let dir = self.dir.path().display();
        let mut command = self.installation.server();
        command
            .args(engine_options(&self.installation))
            .arg(format!("--datadir={dir}/data"))
            .arg(format!("--tmpdir={dir}"))
            .arg(format!("--pid-file={dir}/pid"))
            .arg(format!("--socket={}", self.socket().display()))
            .arg(format!("--port={}", self.port))
            .args(["--bind-address=127.0.0.1", "--skip-name-resolve"])
            .args(["--secure-file-priv=", "--max-connect-errors=1000000"])
            .args(["--server-id=1", "--binlog-format=ROW", "--sync-binlog=0"])
            .args(["--character-set-server=utf8mb4", "--max-allowed-packet=1G"])
            .arg("--default-time-zone=+00:00");
        if !self.options.iter().any(|option| option == "--skip-log-bin") {
            command.arg("--log-bin=binlog");
        }
        if self.version().is_mysql() {
            command.args(["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]);
        }
        if self.version().is_mysql8() {
            command.arg("--mysqlx=OFF");
        }
        command.args(&self.options);
        command.env(
            "PATH",
            format!("{dir}:{}", env::var("PATH").unwrap_or_default()),
        );
        let process = Process::spawn(command.stdin(Stdio::null()).stdout(Stdio::null()));
        process.wait_for("accepting connections", || {
            Sql::connect(&self.socket()).is_ok()
        });
        self.process = Some(process);
    }

    fn wipe(&self) {
        self.drop_connections();
        let mut sql = self.session();
        sql.execute("SET foreign_key_checks = 0");
        for name in sql.column(&format!(
            "SELECT schema_name FROM information_schema.schemata
             WHERE schema_name NOT IN ({SYSTEM_SCHEMAS})"
        )) {
            sql.execute(&format!("DROP DATABASE `{}`", name.replace('`', "``")));
        }
        // MariaDB refuses while a dump that was just killed still has a file open.
        wait_until("the dumps to end", || {
            sql.column(
                "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'",
            )
            .is_empty()
        });
        self.reset_binlog();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let log = self.process.take().map(|it| it.kill().stderr);
        if thread::panicking() {
            eprintln!("--- the server was {} {:?}", self.version(), self.options);
            let lines = Vec::from_iter(log.iter().flat_map(|it| it.lines()));
            eprintln!("{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

/// A port below the range of outgoing connections, locked against other tests for as long as the file
/// is open, so that it is still free after a restart.
pub(crate) fn reserve_port() -> (u16, File) {
    let locks = cache().join("ports");
    fs::create_dir_all(&locks).unwrap();
    let reserve = |port: u16| {
        let lock = File::create(locks.join(port.to_string())).unwrap();
        lock.try_lock().ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        Some((port, lock))
    };
    (23_300..24_300).find_map(reserve).expect("no free port")
}

/// See `Server::shared`.
pub struct SharedServer(Option<Server>);

impl Deref for SharedServer {
    type Target = Server;

    fn deref(&self) -> &Server {
        self.0.as_ref().unwrap()
    }
}

impl Drop for SharedServer {
    fn drop(&mut self) {
        if !thread::panicking() {
            IDLE.lock().unwrap().extend(self.0.take());
        }
    }
}
