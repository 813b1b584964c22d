//! A throwaway PostgreSQL server on loopback.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::TempDir;

use crate::install::{conda, once};
use crate::opensearch::NOBODY;
use crate::process::{Janitor, succeed};
use crate::server::reserve_port;
use crate::{PASSWORD, Process, Signal};

/// It has the database `postgres`, and the superuser `writer` with `PASSWORD`.
pub struct Postgres {
    process: Option<Process>,
    prefix: PathBuf,
    settings: Vec<String>,
    port: (u16, File),
    dir: TempDir,
    _janitor: Janitor,
}

/// An empty database of a test's own, on a server that the running tests share.
pub struct PgDatabase {
    server: Arc<Postgres>,
    name: String,
}

impl PgDatabase {
    pub fn create() -> Self {
        static SHARED: Mutex<Weak<Postgres>> = Mutex::new(Weak::new());
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let server = shared
            .upgrade()
            .unwrap_or_else(|| Arc::new(Postgres::start(&[])));
        *shared = Arc::downgrade(&server);
        let name = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
        server.execute(&format!("CREATE DATABASE {name}"));
        Self { server, name }
    }

    pub fn url(&self) -> String {
        self.server.url_of(&self.name)
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.rows(sql);
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        self.try_rows(sql).unwrap()
    }

    pub fn try_rows(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>, String> {
        self.server.try_rows_in(&self.name, sql)
    }
}

impl Drop for PgDatabase {
    fn drop(&mut self) {
        let _ = self
            .server
            .try_rows(&format!("DROP DATABASE {} (FORCE)", self.name));
    }
}

impl Postgres {
    /// `settings` are the server's, as `NAME=VALUE`.
    pub fn start(settings: &[&str]) -> Self {
        let prefix = once("postgresql-18", |prefix| conda(prefix, &["postgresql=18"]));
        let dir = TempDir::with_prefix("testbed-").unwrap();
        let mut server = Self {
            process: None,
            prefix,
            settings: settings.iter().map(ToString::to_string).collect(),
            port: reserve_port(),
            _janitor: Janitor::new(r#"sleep 1; rm -rf "$1""#, dir.path()),
            dir,
        };
        fs::write(server.dir.path().join("password"), PASSWORD).unwrap();
        succeed(server.program("initdb").args([
            "--no-sync",
            "--auth=scram-sha-256",
            "--username=writer",
            "--pwfile=password",
            "--encoding=UTF8",
            "--no-locale",
            "--pgdata=data",
        ]));
        server.restart();
        server
    }

    pub fn port(&self) -> u16 {
        self.port.0
    }

    /// With its login, and the database `postgres`.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    fn url_of(&self, database: &str) -> String {
        format!(
            "postgres://writer:{PASSWORD}@127.0.0.1:{}/{database}",
            self.port()
        )
    }

    /// A crash: the server and its backends end without a checkpoint.
    pub fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            process.signal(Signal::QUIT);
            process.finish();
        }
    }

    /// Starts again with the same data and port, after a crash if it still runs.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = self.program("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-c", "fsync=off"]);
        command.args(["-p", &self.port().to_string()]);
        command.args(self.settings.iter().flat_map(|it| ["-c", it]));
        let process = Process::spawn(command.stdout(Stdio::null()));
        process.wait_for("PostgreSQL to answer", || self.try_rows("SELECT 1").is_ok());
        self.process = Some(process);
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.try_rows(sql).unwrap();
    }

    /// Each cell as text, or `None` for NULL. The error is the server's.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>, String> {
        self.try_rows_in("postgres", sql)
    }

    fn try_rows_in(&self, database: &str, sql: &str) -> Result<Vec<Vec<Option<String>>>, String> {
        const NULL: &str = "\u{1e}";
        let mut psql = self.program("psql");
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"])
            .args(["--record-separator-zero", "--field-separator=\u{1f}"])
            .args([&format!("--pset=null={NULL}"), "--command", sql])
            .args([
                "--host=127.0.0.1",
                "--username=writer",
                "--dbname",
                database,
            ])
            .env("PGPORT", self.port().to_string())
            .env("PGPASSWORD", PASSWORD)
            .env("PGTZ", "UTC")
            .env("PGCLIENTENCODING", "UTF8");
        let output = psql.output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into_owned());
        }
        let cell = |text: &str| (text != NULL).then(|| text.to_owned());
        let text = String::from_utf8(output.stdout).unwrap();
        let rows = text.split_terminator('\0');
        Ok(rows
            .map(|row| row.split('\u{1f}').map(cell).collect())
            .collect())
    }

    /// The server refuses to run as root, and its files lie in root's cache, where no other user can reach them.
    /// So root gets another id in a user namespace.
    fn program(&self, name: &str) -> Command {
        let program = self.prefix.join("bin").join(name);
        let mut command = Command::new(&program);
        if rustix::process::geteuid().is_root() {
            command = Command::new("unshare");
            command.arg(format!("--map-user={NOBODY}")).arg(program);
        }
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command
    }
}

impl Drop for Postgres {
    /// SIGKILL would leave its shared memory behind.
    fn drop(&mut self) {
        self.kill();
    }
}
