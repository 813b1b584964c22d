//! A throwaway Elasticsearch 8 node on loopback, with TLS and logins.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::install::once;
use crate::opensearch::{NOBODY, SearchNode};
use crate::process::{Janitor, succeed};
use crate::server::reserve_port;
use crate::{Certificates, PASSWORD, Process, java};

const ARTIFACT: &str = "org.elasticsearch.distribution.integ-test-zip:elasticsearch:8.19.0:zip";

/// Its superuser is `elastic`, with `PASSWORD`.
pub struct Elasticsearch {
    _process: Process,
    /// For HTTPS, and between nodes.
    ports: [(u16, File); 2],
    certificates: Certificates,
    _dir: TempDir,
    _janitor: Janitor,
}

impl Elasticsearch {
    pub fn start() -> Self {
        let unpacked = once("elasticsearch-8.19", |dir| {
            fs::create_dir_all(dir).unwrap();
            java::unpack(ARTIFACT, dir);
        });
        let dir = TempDir::with_prefix("testbed-").unwrap();
        let janitor = Janitor::new(r#"sleep 1; rm -rf "$1""#, dir.path());
        let (home, jvm) = (dir.path().join("home"), dir.path().join("jvm"));
        // Copies, since another user cannot reach into root's cache. A JDK may have dead links.
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        succeed(
            Command::new("cp")
                .arg("-r")
                .arg(unpacked.join("elasticsearch-8.19.0"))
                .arg(&home),
        );
        Command::new("cp")
            .arg("-rL")
            .arg(java::home())
            .arg(&jvm)
            .output()
            .unwrap();
        succeed(
            Command::new("chmod")
                .args(["-R", "+x"])
                .arg(home.join("bin")),
        );
        add_plugin(&home);
        let (ports, certificates) = ([(); 2].map(|()| reserve_port()), Certificates::new());
        for file in ["server.pem", "new.key"] {
            fs::copy(certificates.path(file), home.join("config").join(file)).unwrap();
        }
        let settings = format!(
            "network.host: 127.0.0.1\ndiscovery.type: single-node\nhttp.port: {}\ntransport.port: {}\n\
             xpack.security.enabled: true\nxpack.security.autoconfiguration.enabled: false\n\
             xpack.security.http.ssl: {{enabled: true, key: new.key, certificate: server.pem}}\n\
             telemetry.tracing.enabled: false\ntelemetry.metrics.enabled: false\n\
             cluster.routing.allocation.disk.threshold_enabled: false\n",
            ports[0].0, ports[1].0
        );
        fs::write(home.join("config/elasticsearch.yml"), settings).unwrap();
        fs::create_dir(home.join("tmp")).unwrap();
        fs::write(home.join("password"), PASSWORD).unwrap();
        let is_root = rustix::process::geteuid().is_root();
        if is_root {
            succeed(
                Command::new("chown")
                    .args(["-R", &format!("{NOBODY}:{NOBODY}")])
                    .arg(&home),
            );
        }
        let program = |name: &str| {
            let mut command = Command::new(home.join("bin").join(name));
            command
                .current_dir(&home)
                .env("ES_JAVA_HOME", &jvm)
                .env("ES_TMPDIR", home.join("tmp"))
                .env_remove("JAVA_TOOL_OPTIONS");
            command.env("ES_JAVA_OPTS", "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1");
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        succeed(
            program("elasticsearch-keystore")
                .args(["add", "-fx", "bootstrap.password"])
                .stdin(File::open(home.join("password")).unwrap()),
        );
        let process = Process::spawn(
            program("elasticsearch")
                .stdin(Stdio::null())
                .stdout(Stdio::null()),
        );
        process.wait_for("Elasticsearch to be ready", || {
            curl(ports[0].0, &certificates, "GET /_cluster/health", "")
                .is_some_and(|it| it["status"] == "green")
        });
        Self {
            _process: process,
            ports,
            certificates,
            _dir: dir,
            _janitor: janitor,
        }
    }

    /// The value for `--sink`. `login` is empty, or ends with `@`.
    pub fn url_as(&self, login: &str) -> String {
        format!(
            "elasticsearch+https://{login}127.0.0.1:{}?ssl-ca={}",
            self.ports[0].0,
            self.certificates.path("ca.pem")
        )
    }
}

impl SearchNode for Elasticsearch {
    fn url(&self) -> String {
        self.url_as(&format!("elastic:{PASSWORD}@"))
    }

    fn request(&self, line: &str, body: &str) -> Value {
        curl(self.ports[0].0, &self.certificates, line, body).unwrap()
    }
}

fn add_plugin(home: &Path) {
    const DESCRIPTOR: &str = "plugin-descriptor.properties";
    let (source, plugin) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("java/elasticsearch"),
        home.join("plugins/analysis"),
    );
    let classes = home.join("classes");
    fs::create_dir_all(&plugin).unwrap();
    fs::copy(source.join(DESCRIPTOR), plugin.join(DESCRIPTOR)).unwrap();
    succeed(
        java::tool("javac")
            .args(["--release", "17", "-proc:none", "-cp"])
            .arg(home.join("lib/*"))
            .arg("-d")
            .arg(&classes)
            .arg(source.join("Analysis.java")),
    );
    succeed(
        java::tool("jar")
            .current_dir(&classes)
            .arg("cf")
            .arg(plugin.join("analysis.jar"))
            .arg("."),
    );
}

fn curl(port: u16, certificates: &Certificates, line: &str, body: &str) -> Option<Value> {
    let (method, path) = line.split_once(' ')?;
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--noproxy",
        "*",
        "--cacert",
        &certificates.path("ca.pem"),
        "--user",
        &format!("elastic:{PASSWORD}"),
    ]);
    curl.args([
        "--request",
        method,
        "--header",
        "Content-Type: application/json",
        "--data-raw",
        body,
    ]);
    serde_json::from_slice(
        &curl
            .arg(format!("https://127.0.0.1:{port}{path}"))
            .output()
            .unwrap()
            .stdout,
    )
    .ok()
}
