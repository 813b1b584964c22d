//! Places for Iceberg tables on loopback, and the engines that read them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::install::{conda, once, python};
use crate::process::Janitor;
use crate::server::reserve_port;
use crate::{JavaProject, PASSWORD, Process, java};

const KEY_ID: &str = "testbed";

pub struct Warehouse {
    url: String,
    /// As pyiceberg and Spark take them.
    properties: BTreeMap<&'static str, String>,
    servers: Vec<Process>,
    ports: Vec<(u16, File)>,
    dir: TempDir,
    _janitor: Janitor,
}

/// A process of pyiceberg, DuckDB or Spark.
pub struct IcebergReader {
    pub engine: &'static str,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    process: Process,
}

#[derive(Debug, Deserialize)]
pub struct IcebergTable {
    /// Each one's name and Arrow type.
    pub columns: Vec<(String, String)>,
    /// Binary values are in hex, and dates and times are days and microseconds since 1970.
    pub rows: Vec<Vec<Option<String>>>,
}

impl Warehouse {
    /// No catalog.
    pub fn directory() -> Self {
        let dir = TempDir::with_prefix("testbed-").unwrap();
        let root = dir.path().join("tables").display().to_string();
        Self {
            url: format!("iceberg:{root}?"),
            properties: [("root", root)].into(),
            servers: Vec::new(),
            ports: Vec::new(),
            _janitor: Janitor::new(r#"sleep 1; rm -rf "$1""#, dir.path()),
            dir,
        }
    }

    /// Iceberg's reference REST catalog with an OAuth login, on SeaweedFS's S3 or on local files.
    pub fn rest(has_s3: bool) -> Self {
        let mut warehouse = Self::directory();
        let (root, port) = (
            warehouse.properties.remove("root").unwrap(),
            warehouse.reserve(),
        );
        warehouse.url = format!("iceberg+http://client:{PASSWORD}@127.0.0.1:{port}?");
        let mut catalog = JavaProject::new("iceberg").command(&["-Xmx512m"], "Catalog.java");
        catalog
            .arg(port.to_string())
            .arg(format!("uri=jdbc:sqlite:{root}.db?busy_timeout=60000"));
        if has_s3 {
            warehouse.start_seaweed("s3.bucket.create -name tables");
            catalog.args([
                "warehouse=s3://tables",
                "io-impl=org.apache.iceberg.aws.s3.S3FileIO",
            ]);
        } else {
            catalog.arg(format!("warehouse=file://{root}"));
        }
        catalog.args(
            warehouse
                .properties
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
        );
        let process = Process::spawn(catalog.env("AWS_EC2_METADATA_DISABLED", "true"));
        process.wait_for_stderr("the catalog is up");
        warehouse.servers.push(process);
        warehouse
            .properties
            .insert("uri", format!("http://127.0.0.1:{port}"));
        warehouse
    }

    /// SeaweedFS's own REST catalog, which takes signed requests.
    pub fn seaweed() -> Self {
        let mut warehouse = Self::directory();
        warehouse.properties.clear();
        warehouse.url.clear();
        let port =
            warehouse.start_seaweed("s3tables.bucket -create -name tables -account 000000000000");
        warehouse.url = format!(
            "iceberg+http://127.0.0.1:{port}?warehouse=s3://tables/&prefix=tables&sigv4=s3&{}",
            warehouse.url
        );
        warehouse
    }

    fn reserve(&mut self) -> u16 {
        self.ports.push(reserve_port());
        self.ports.last().unwrap().0
    }

    /// `setup` is a command of its shell. Returns the port of its catalog.
    fn start_seaweed(&mut self, setup: &str) -> u16 {
        let weed = once("seaweedfs-4.18", |prefix| {
            conda(prefix, &["seaweedfs=4.18"])
        })
        .join("bin/weed");
        let [config, secret] = ["s3.json", "secret"].map(|it| self.dir.path().join(it));
        let identity = json!({"name": KEY_ID, "credentials": [{"accessKey": KEY_ID, "secretKey": PASSWORD}], "actions": ["Admin", "Read", "Write", "List", "Tagging"]});
        fs::write(&config, json!({"identities": [identity]}).to_string()).unwrap();
        fs::write(&secret, PASSWORD).unwrap();
        let mut server = Command::new(&weed);
        server.args([
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-s3",
            "-s3.config=s3.json",
        ]);
        server.args(["-master.volumeSizeLimitMB=256", "-volume.max=50"]);
        let [master, _, filer, s3] = ["master", "volume", "filer", "s3"].map(|part| {
            let [port, grpc] = [self.reserve(), self.reserve()];
            server.args([
                format!("-{part}.port={port}"),
                format!("-{part}.port.grpc={grpc}"),
            ]);
            (port, grpc)
        });
        let catalog = self.reserve();
        server.arg(format!("-s3.port.iceberg={catalog}"));
        let process = Process::spawn(server.current_dir(self.dir.path()).stdin(Stdio::null()));
        process.wait_for("SeaweedFS to listen", || {
            [s3.0, catalog]
                .iter()
                .all(|&port| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok())
        });
        let mut shell = Command::new(&weed);
        shell.arg("shell").args(
            [("master", master), ("filer", filer)]
                .map(|(part, (port, grpc))| format!("-{part}=127.0.0.1:{port}.{grpc}")),
        );
        let mut shell = Process::spawn(
            shell
                .current_dir(self.dir.path())
                .stdin(Stdio::piped())
                .stdout(Stdio::null()),
        );
        writeln!(shell.stdin(), "{setup}").unwrap();
        shell.finish().success();
        self.servers.push(process);
        let endpoint = format!("http://127.0.0.1:{}", s3.0);
        self.url += &format!(
            "s3.endpoint={endpoint}&s3.access-key-id={KEY_ID}&s3.secret-file={}&",
            secret.display()
        );
        let settings = [
            ("s3.endpoint", &*endpoint),
            ("s3.access-key-id", KEY_ID),
            ("s3.secret-access-key", PASSWORD),
            ("s3.path-style-access", "true"),
            ("client.region", "us-east-1"),
        ];
        self.properties
            .extend(settings.map(|(key, value)| (key, value.to_owned())));
        catalog
    }

    /// For `--sink`.
    pub fn url(&self, parameters: &str) -> String {
        format!("{}{parameters}", self.url)
    }

    /// Where `db.table` is, if on local files.
    pub fn folder(&self, table: &str) -> PathBuf {
        self.dir.path().join("tables").join(table.replace('.', "/"))
    }

    /// The current metadata of a table without a catalog.
    pub fn metadata(&self, table: &str) -> Option<Value> {
        let read =
            |name: &str| fs::read_to_string(self.folder(table).join("metadata").join(name)).ok();
        read(&format!("v{}.metadata.json", read("version-hint.text")?))?
            .parse()
            .ok()
    }

    /// `engine` is `pyiceberg`, `duckdb` or `spark`.
    pub fn reader(&self, engine: &'static str) -> IcebergReader {
        const PYICEBERG: &str = "pyiceberg[pyarrow]==0.12.0";
        let packages: &[&str] = match engine {
            "duckdb" => &[
                "duckdb==1.5.5",
                "duckdb-extension-iceberg==1.5.5",
                "duckdb-extension-avro==1.5.5",
                "duckdb-extension-httpfs==1.5.5",
                PYICEBERG,
            ],
            "spark" => &["pyspark==4.1.4", "pandas", PYICEBERG],
            _ => &[PYICEBERG],
        };
        let mut command = python(packages, "iceberg_read.py");
        if engine == "spark" {
            command
                .env("ICEBERG_JARS", JavaProject::new("spark").jars())
                .env("JAVA_HOME", java::home())
                .env("SPARK_LOCAL_IP", "127.0.0.1");
        }
        command
            .args([engine, &json!(self.properties).to_string()])
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let mut process = Process::spawn(
            command
                .current_dir(self.dir.path())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        IcebergReader {
            engine,
            input: process.stdin(),
            output: process.stdout(),
            process,
        }
    }
}

impl IcebergReader {
    #[track_caller]
    fn ask<T: serde::de::DeserializeOwned>(&mut self, verb: &str, argument: &str) -> T {
        let mut line = String::new();
        // If it has died, its error output says why.
        let _ = writeln!(self.input, "{}", json!([verb, argument]))
            .and_then(|()| self.output.read_line(&mut line));
        serde_json::from_str(&line).unwrap_or_else(|_| {
            panic!(
                "{} cannot {verb} {argument}: {line}\n{}",
                self.engine,
                self.process.stderr()
            )
        })
    }

    /// `None` if there is no such table.
    #[track_caller]
    pub fn read(&mut self, table: &str) -> Option<IcebergTable> {
        self.ask("read", table)
    }

    /// The seconds that a scan of all rows takes, and their number.
    pub fn time(&mut self, table: &str) -> (f64, u64) {
        self.ask("time", table)
    }

    /// For Spark, whose catalog is `c`.
    #[track_caller]
    pub fn sql(&mut self, statement: &str) -> Vec<Vec<String>> {
        self.ask("sql", statement)
    }
}
