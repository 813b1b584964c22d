//! Debezium's embedded engine, which writes JSON lines and needs no Kafka.

use std::fs;
use std::path::Path;
use std::process::Command;

use binspool_tests::{Finished, JavaProject, PASSWORD, Process, Server};
use tempfile::TempDir;

const SETTINGS: [&str; 23] = [
    "name=peer",
    "topic.prefix=binspool",
    "connector.class=io.debezium.connector.mysql.MySqlConnector",
    "database.hostname=127.0.0.1",
    "database.user=debezium",
    "database.server.id=4711",
    "database.ssl.mode=disabled",
    "database.include.list=bench,sbtest",
    "tombstones.on.delete=false",
    "driver.allowPublicKeyRetrieval=true",
    "driver.connectionTimeZone=UTC",
    "snapshot.mode=no_data",
    "offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore",
    "schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory",
    "max.batch.size=2048",
    "max.queue.size=16384",
    "poll.interval.ms=1",
    "converter.schemas.enable=false",
    "key.converter.schemas.enable=false",
    "value.converter.schemas.enable=false",
    "extended.headers.enabled=false",
    "include.schema.changes=false",
    "errors.max.retries=0",
];

pub const FAST_JVM: [&str; 5] = [
    "-Xms2g",
    "-Xmx4g",
    "-XX:-UseSerialGC",
    "-XX:+UseParallelGC",
    "-XX:TieredStopAtLevel=4",
];
/// The heap grows only when a collection has not made room.
pub const LEAN_JVM: [&str; 3] = ["-Xms32m", "-Xmx8g", "-XX:TieredStopAtLevel=1"];

pub struct Debezium<'a> {
    pub server: &'a Server,
    java: JavaProject,
}

/// Stored offsets and schema history.
pub struct Place(TempDir);

impl<'a> Debezium<'a> {
    pub fn install(server: &'a Server) -> Self {
        create_account(server);
        let java = JavaProject::new("debezium");
        java.compile("Peer.java");
        Self { server, java }
    }

    /// The server's present position. Debezium stores one only with a change, so this makes one.
    pub fn place(&self) -> Place {
        let place = Place::default();
        self.server.drop_connections();
        let mut command = self.command(&place, &LEAN_JVM, 1);
        let run = Process::spawn(command.arg("offset.flush.interval.ms=0"));
        wait_for_dump(self.server, &run);
        self.server
            .execute("INSERT INTO bench.big_event SELECT COUNT(*), 0, '' FROM bench.big_event");
        run.finish().success();
        place
    }

    /// Goes on from `place`, which it moves, and ends after `count` changes.
    pub fn command(&self, place: &Place, jvm: &[&str], count: u64) -> Command {
        let path = |name: &str| place.0.path().join(name).display().to_string();
        let mut command = self.java.command(jvm, "Peer");
        command.arg(count.to_string()).args(SETTINGS).args([
            format!("database.port={}", self.server.port()),
            format!("database.password={PASSWORD}"),
            format!("offset.storage.file.filename={}", path("offsets")),
            format!("schema.history.internal.file.filename={}", path("history")),
        ]);
        command
    }
}

pub fn create_account(server: &Server) {
    server.execute(&format!(
        "CREATE USER debezium IDENTIFIED BY '{PASSWORD}';
         GRANT SELECT, RELOAD, SHOW DATABASES, LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO debezium"
    ));
}

pub fn wait_for_dump(server: &Server, run: &Process) {
    let dumps = "SELECT id FROM information_schema.processlist WHERE user = 'debezium' AND command LIKE 'Binlog Dump%'";
    let mut session = server.session();
    run.wait_for("Debezium's dump", || !session.column(dumps).is_empty());
}

impl Default for Place {
    /// Nothing is stored yet.
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Place {
    pub fn copy(&self) -> Self {
        let copy = TempDir::new().unwrap();
        copy_files(self.0.path(), copy.path());
        Self(copy)
    }
}

pub fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

/// The count of changes, and the seconds and CPU seconds from the first to the last.
pub fn report(finished: &Finished) -> [f64; 3] {
    let mut lines = finished.stderr.lines();
    let line = lines.find_map(|line| line.strip_prefix("measured "));
    let mut numbers = line.expect("Debezium's report").split(' ');
    [(); 3].map(|()| numbers.next().unwrap().parse().unwrap())
}
