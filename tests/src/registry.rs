//! Apicurio's schema registry on loopback, and confluent-kafka as the reader of its topics.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Stdio;

use serde_json::Value;

use crate::install::python;
use crate::server::reserve_port;
use crate::{Broker, Process, java};

/// It keeps its schemas in memory, and checks no compatibility until it is told to.
pub struct Registry {
    _process: Process,
    port: (u16, File),
}

impl Registry {
    /// Where it has Confluent's API.
    pub const PATH: &str = "/apis/ccompat/v6";

    pub fn start() -> Self {
        let (built, port) = (java::package("registry"), reserve_port());
        let mut command = java::tool("java");
        command
            .args(["-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"])
            .args([
                "-Dquarkus.http.host=127.0.0.1",
                "-Dregistry.enable.sentry=false",
            ])
            .arg(format!("-Dquarkus.http.port={}", port.0))
            .arg("-jar")
            .arg(built.join("registry-1-runner.jar"));
        let process = Process::spawn(command.stdin(Stdio::null()).stdout(Stdio::null()));
        process.wait_for("the registry to answer", || {
            request(port.0, "GET", "/subjects", "").is_ok_and(|it| it.is_array())
        });
        Self {
            _process: process,
            port,
        }
    }

    pub fn port(&self) -> u16 {
        self.port.0
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port(), Self::PATH)
    }

    /// The reply is JSON, whatever its status.
    pub fn request(&self, method: &str, path: &str, body: &str) -> Value {
        request(self.port(), method, path, body).unwrap()
    }

    /// The committed records of the topics that match, each as the JSON of `--keyed`.
    pub fn dump(&self, broker: &Broker, topics: &str) -> Vec<Value> {
        let mut command = python(
            &["confluent-kafka[avro,schemaregistry]==2.16.2"],
            "avro_dump.py",
        );
        command.args([&broker.address(), &self.url(), topics]);
        Process::spawn(command.stdout(Stdio::piped()))
            .finish()
            .success()
            .json()
    }
}

fn request(port: u16, method: &str, path: &str, body: &str) -> io::Result<Value> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    let head = format!(
        "{method} {}{path} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}",
        Registry::PATH,
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    let reply = io::read_to_string(stream)?;
    Ok(serde_json::from_str(
        reply.split_once("\r\n\r\n").unwrap_or_default().1,
    )?)
}
