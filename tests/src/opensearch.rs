//! A throwaway OpenSearch node on loopback.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::Process;
use crate::install::{conda, once};
use crate::process::{Janitor, succeed};
use crate::server::reserve_port;

/// A node refuses to run as root.
pub(crate) const NOBODY: u32 = 65534;

pub trait SearchNode {
    /// The value for `--sink`.
    fn url(&self) -> String;

    /// `line` is a method and a path. The reply is JSON, whatever its status.
    fn request(&self, line: &str, body: &str) -> Value;
}

pub struct OpenSearch {
    process: Option<Process>,
    /// For HTTP, and between nodes.
    ports: [(u16, File); 2],
    dir: TempDir,
    _janitor: Janitor,
}

impl OpenSearch {
    pub fn start() -> Self {
        let prefix = once("opensearch-2.19", |prefix| {
            conda(prefix, &["opensearch=2.19.1", "openjdk=21"])
        });
        let dir = TempDir::with_prefix("testbed-").unwrap();
        let mut node = Self {
            process: None,
            ports: [(); 2].map(|()| reserve_port()),
            _janitor: Janitor::new(r#"sleep 1; rm -rf "$1""#, dir.path()),
            dir,
        };
        // A copy, since another user cannot reach into root's cache.
        fs::set_permissions(node.dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        for (from, to) in [("libexec/opensearch", "home"), ("lib/jvm", "jvm")] {
            succeed(
                Command::new("cp")
                    .arg("-rL")
                    .arg(prefix.join(from))
                    .arg(node.path(to)),
            );
        }
        for dir in [
            "home/plugins",
            "home/data",
            "home/logs",
            "home/tmp",
            "home/config",
        ] {
            fs::create_dir_all(node.path(dir)).unwrap();
        }
        if rustix::process::geteuid().is_root() {
            chown(node.dir.path(), Some(NOBODY), None).unwrap();
            succeed(
                Command::new("chown")
                    .args(["-R", &NOBODY.to_string()])
                    .arg(node.path("home")),
            );
        }
        node.restart();
        node
    }

    pub fn port(&self) -> u16 {
        self.ports[0].0
    }

    /// Starts again with the same data and port, after a crash if it still runs.
    pub fn restart(&mut self) {
        self.process = None;
        let home = self.path("home");
        // Its own script would start three more JVMs to work these options out.
        let mut command = Command::new(self.path("jvm/bin/java"));
        command
            .args([
                "-Xms768m",
                "-Xmx768m",
                "-XX:+UseSerialGC",
                "-Djava.security.manager=allow",
            ])
            .args(crate::sized(Some("-XX:TieredStopAtLevel=1"), None))
            .args([
                "-Dlog4j2.disable.jmx=true",
                "-Dopensearch.distribution.type=tar",
            ])
            .arg(format!("-Djava.io.tmpdir={}/tmp", home.display()))
            .arg(format!("-Dopensearch.path.home={}", home.display()))
            .arg(format!("-Dopensearch.path.conf={}/config", home.display()))
            .arg("-cp")
            .arg(home.join("lib/*"))
            .arg("org.opensearch.bootstrap.OpenSearch")
            .args(["-Ediscovery.type=single-node", "-Enetwork.host=127.0.0.1"])
            .args(["-Ecluster.routing.allocation.disk.threshold_enabled=false"])
            .arg(format!("-Ehttp.port={}", self.port()))
            .arg(format!("-Etransport.port={}", self.ports[1].0))
            .current_dir(&home)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let process = Process::spawn(&mut command);
        process.wait_for("OpenSearch to be ready", || {
            let health = self.try_request("GET /_cluster/health", "");
            health.is_ok_and(|health| matches!(health["status"].as_str(), Some("yellow" | "green")))
        });
        self.process = Some(process);
    }

    fn try_request(&self, line: &str, body: &str) -> io::Result<Value> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()))?;
        let head = format!(
            "Content-Type: application/json\r\nContent-Length: {}",
            body.len()
        );
        stream.write_all(format!("{line} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        let (_, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
        Ok(serde_json::from_str(body)?)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

impl SearchNode for OpenSearch {
    fn url(&self) -> String {
        format!("elasticsearch://127.0.0.1:{}", self.port())
    }

    fn request(&self, line: &str, body: &str) -> Value {
        self.try_request(line, body).unwrap()
    }
}
