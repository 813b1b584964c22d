//! Debezium's MySQL connector on Kafka Connect.

use std::thread::sleep;
use std::time::Duration;

use binspool_tests::{Broker, ConnectWorker, PASSWORD, Server, Signal};

use crate::debezium::{create_account, wait_for_dump};

/// Its process is stopped between the runs, so that each starts at a backlog with a warm JVM.
pub struct SourceConnector(ConnectWorker);

impl SourceConnector {
    /// Its topics are `peer.bench.wide` and `peer.bench.small`. `settings` come after its own.
    pub fn start(server: &Server, broker: &Broker, settings: &str) -> Self {
        create_account(server);
        // Its dump waits while the source runs a workload.
        server.execute("SET GLOBAL net_write_timeout = 3600");
        let settings = format!(
            "name=source
             connector.class=io.debezium.connector.mysql.MySqlConnector
             topic.prefix=peer
             database.hostname=127.0.0.1
             database.port={}
             database.user=debezium
             database.password={PASSWORD}
             database.server.id=4711
             database.ssl.mode=disabled
             driver.allowPublicKeyRetrieval=true
             driver.connectionTimeZone=UTC
             table.include.list=bench.wide,bench.small
             snapshot.mode=no_data
             connect.keep.alive=false
             include.schema.changes=false
             extended.headers.enabled=false
             schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
             schema.history.internal.file.filename=history
             topic.creation.default.replication.factor=1
             max.batch.size=2048
             max.queue.size=16384
             poll.interval.ms=10
             producer.override.batch.size=1000000
             producer.override.linger.ms=20
             producer.override.compression.type=lz4
             {settings}",
            server.port()
        );
        let worker = ConnectWorker::start(broker, "debezium", &settings);
        wait_for_dump(server, &worker.process);
        worker.process.signal(Signal::STOP);
        Self(worker)
    }

    pub fn run_until(&self, poll_time: Duration, mut is_done: impl FnMut() -> bool) {
        self.0.process.signal(Signal::CONT);
        while !is_done() {
            require_no_failure(&self.0);
            sleep(poll_time);
        }
        self.0.process.signal(Signal::STOP);
    }
}

pub fn require_no_failure(worker: &ConnectWorker) {
    let said = worker.process.stderr();
    assert!(!said.contains("unrecoverable exception"), "{said}");
}
