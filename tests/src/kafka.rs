//! A throwaway Kafka broker on loopback.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::process::{Janitor, succeed};
use crate::server::reserve_port;
use crate::{Certificates, JavaProject, PASSWORD, Process};

/// One node that is its own controller. New topics have three partitions.
pub struct Broker {
    process: Option<Process>,
    java: JavaProject,
    /// Plain, with TLS and SASL, and the controller's.
    ports: [(u16, File); 3],
    pub certificates: Certificates,
    dir: TempDir,
    _janitor: Janitor,
}

impl Broker {
    /// `settings` are lines of the broker's properties.
    pub fn start(settings: &[&str]) -> Self {
        let dir = TempDir::with_prefix("testbed-").unwrap();
        let mut broker = Self {
            process: None,
            java: JavaProject::new("kafka"),
            ports: [(); 3].map(|()| reserve_port()),
            certificates: Certificates::new(),
            _janitor: Janitor::new(r#"sleep 1; rm -rf "$1""#, dir.path()),
            dir,
        };
        let read = |file| fs::read_to_string(broker.certificates.path(file)).unwrap();
        let identity = broker.certificates.path("identity.pem");
        fs::write(&identity, read("new.key") + &read("server.pem")).unwrap();
        let [plain, secure, controller] = broker.ports.each_ref().map(|(port, _)| port);
        let security = "org.apache.kafka.common.security";
        let properties = format!(
            "process.roles=broker,controller
             node.id=1
             controller.quorum.voters=1@127.0.0.1:{controller}
             controller.listener.names=CONTROLLER
             listeners=PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{secure},CONTROLLER://127.0.0.1:{controller}
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
             ssl.keystore.type=PEM
             ssl.keystore.location={identity}
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
             listener.name.sasl_ssl.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_writer=\"{PASSWORD}\";
             listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
             log.dirs={}/data
             num.partitions=3
             auto.create.topics.enable=false
             offsets.topic.replication.factor=1
             offsets.topic.num.partitions=1
             transaction.state.log.replication.factor=1
             transaction.state.log.min.isr=1
             transaction.state.log.num.partitions=1
             group.initial.rebalance.delay.ms=0
             broker.heartbeat.interval.ms=200
             broker.session.timeout.ms=3000
             log.cleaner.dedupe.buffer.size=2097152
             {}",
            broker.dir.path().display(),
            settings.join("\n"),
        );
        fs::write(broker.properties(), properties).unwrap();
        succeed(
            (broker.tool("kafka.tools.StorageTool"))
                .args([
                    "format",
                    "--cluster-id",
                    "Ymluc3Bvb2wtdGVzdGJlZA",
                    "--config",
                    &broker.properties(),
                ])
                .args([
                    "--add-scram",
                    &format!("SCRAM-SHA-512=[name=writer,password={PASSWORD}]"),
                ]),
        );
        broker.restart();
        broker
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[0].0)
    }

    /// It takes the user `writer` with `PASSWORD`, by PLAIN or SCRAM-SHA-512.
    pub fn secure_address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[1].0)
    }

    /// The value for `--sink`.
    pub fn url(&self) -> String {
        format!("kafka://{}", self.address())
    }

    /// A crash.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts again with the same data and ports, after a crash if it still runs.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = self.java.command(&["-Xmx1g"], "kafka.Kafka");
        let process = Process::spawn(command.arg(self.properties()).stdout(Stdio::null()));
        process.wait_for("the broker to answer", || self.ask_for_versions().is_ok());
        self.process = Some(process);
    }

    /// A class of Kafka's jars.
    pub fn tool(&self, class: &str) -> Command {
        self.java.command(&[], class)
    }

    /// Prints the committed records of the topics that match, each as its partition, a tab and the
    /// line of `--keyed`. It fails if Java's partitioner would have put one elsewhere.
    pub fn dump(&self, topics: &str) -> Process {
        Process::spawn(self.tool("Dump.java").args([&self.address(), topics]))
    }

    /// The sum of the end offsets of a topic's first three partitions. A transaction's marker takes an offset too.
    pub fn end_offsets(&self, topic: &str) -> u64 {
        const LIST_OFFSETS_1: [u8; 10] = [0, 2, 0, 1, 0, 0, 0, 1, 0xff, 0xff];
        let (one, no_replica, latest) = (1_i32.to_be_bytes(), [0xff; 4], [0xff; 8]);
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.ports[0].0)).unwrap();
        let end_offset = |partition: i32| {
            let request: [&[u8]; 8] = [
                &LIST_OFFSETS_1,
                &no_replica,
                &one,
                &(topic.len() as u16).to_be_bytes(),
                topic.as_bytes(),
                &one,
                &partition.to_be_bytes(),
                &latest,
            ];
            let (request, mut size) = (request.concat(), [0; 4]);
            stream
                .write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat())
                .unwrap();
            stream.read_exact(&mut size).unwrap();
            let mut answer = vec![0; u32::from_be_bytes(size) as usize];
            stream.read_exact(&mut answer).unwrap();
            // A partition that does not exist yet has the offset -1.
            i64::from_be_bytes(*answer.last_chunk().unwrap()).max(0) as u64
        };
        (0..3).map(end_offset).sum()
    }

    fn ask_for_versions(&self) -> io::Result<()> {
        const API_VERSIONS: [u8; 14] = [0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0xff, 0xff];
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.ports[0].0))?;
        stream.write_all(&API_VERSIONS)?;
        stream.read_exact(&mut [0; 4])
    }

    fn properties(&self) -> String {
        format!("{}/server.properties", self.dir.path().display())
    }
}
