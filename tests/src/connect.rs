//! A standalone Kafka Connect worker on loopback, and Debezium's JDBC sink for it.

use std::fs::{self, File};
use std::process::Stdio;

use tempfile::TempDir;

use crate::process::Janitor;
use crate::server::reserve_port;
use crate::{Broker, JavaProject, PASSWORD, Postgres, Process};

pub struct ConnectWorker {
    pub process: Process,
    _port: (u16, File),
    _dir: TempDir,
    _janitor: Janitor,
}

pub struct JdbcSink;

impl JdbcSink {
    /// Upserts and deletes the rows of the topics that match, each in a table of its topic's name with `_` for `.`.
    pub fn start(broker: &Broker, topics: &str, target: &Postgres) -> ConnectWorker {
        ConnectWorker::start(broker, "connect", &Self::settings(topics, target))
    }

    pub fn settings(topics: &str, target: &Postgres) -> String {
        format!(
            "name=jdbc
             connector.class=io.debezium.connector.jdbc.JdbcSinkConnector
             topics.regex={}
             connection.url=jdbc:postgresql://127.0.0.1:{}/postgres
             connection.username=writer
             connection.password={PASSWORD}
             insert.mode=upsert
             primary.key.mode=record_key
             delete.enabled=true
             schema.evolution=basic",
            topics.replace('\\', r"\\"),
            target.port()
        )
    }
}

impl ConnectWorker {
    /// Runs one connector, whose jars are those of that directory under `tests/java`.
    pub fn start(broker: &Broker, project: &str, connector: &str) -> Self {
        let (dir, port) = (TempDir::with_prefix("testbed-").unwrap(), reserve_port());
        let worker = format!(
            "bootstrap.servers={}
             listeners=http://127.0.0.1:{}
             key.converter=org.apache.kafka.connect.json.JsonConverter
             value.converter=org.apache.kafka.connect.json.JsonConverter
             offset.storage.file.filename=offsets
             plugin.discovery=service_load
             consumer.isolation.level=read_committed
             consumer.metadata.max.age.ms=1000",
            broker.address(),
            port.0
        );
        let options = ["-Xmx1g", "-Duser.timezone=UTC"];
        let mut command = JavaProject::new(project)
            .command(&options, "org.apache.kafka.connect.cli.ConnectStandalone");
        for (file, settings) in [
            ("worker.properties", &*worker),
            ("connector.properties", connector),
        ] {
            fs::write(dir.path().join(file), settings).unwrap();
            command.arg(file);
        }
        Self {
            process: Process::spawn(command.current_dir(dir.path()).stdout(Stdio::null())),
            _port: port,
            _janitor: Janitor::new(r#"sleep 1; rm -rf "$1""#, dir.path()),
            _dir: dir,
        }
    }
}
