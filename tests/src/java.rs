//! Java programs whose jars come from Maven Central.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::install::{cache, conda, once, which};
use crate::process::succeed;

/// A directory under `tests/java`: a `pom.xml` that names jars, and programs of one file each.
pub struct JavaProject {
    source: PathBuf,
    jars: PathBuf,
}

impl JavaProject {
    /// Fetches the jars into the cache, once for each version of the `pom.xml`.
    pub fn new(name: &str) -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("java")
            .join(name);
        let pom = fs::read(source.join("pom.xml")).unwrap();
        let jars = once(&format!("{name}-{:08x}", crc32fast::hash(&pom)), |dir| {
            fs::create_dir_all(dir).unwrap();
            fs::write(dir.join("pom.xml"), &pom).unwrap();
            succeed(&mut fetch_into(dir, "copy-dependencies"));
        });
        Self { source, jars }
    }

    pub(crate) fn jars(&self) -> &Path {
        &self.jars
    }

    /// For a program whose memory is measured: `command` can then run its class without the compiler.
    pub fn compile(&self, file: &str) {
        let mut javac = tool("javac");
        javac.arg("-cp").arg(self.jars.join("*"));
        succeed(javac.arg("-d").arg(&self.jars).arg(self.source.join(file)));
    }

    /// `program` is a class, or a file of the project.
    pub fn command(&self, options: &[&str], program: &str) -> Command {
        let mut command = tool("java");
        let class_path = std::env::join_paths([&self.jars.join("*"), &self.jars]);
        command.arg("-cp").arg(class_path.unwrap());
        command.args([
            "-XX:+UseSerialGC",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        ]);
        // Short runs are quicker without the second compiler.
        command.args(crate::sized(Some("-XX:TieredStopAtLevel=1"), None));
        command.args(options);
        match program.ends_with(".java") {
            true => command.arg(self.source.join(program)),
            false => command.arg(program),
        };
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        command
    }
}

/// Runs `mvn package` on the `pom.xml` in that directory under `tests/java`, and returns where the result is.
pub(crate) fn package(name: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("java");
    let pom = fs::read(source.join(name).join("pom.xml")).unwrap();
    let built = once(&format!("{name}-{:08x}", crc32fast::hash(&pom)), |dir| {
        fs::create_dir_all(dir).unwrap();
        fs::write(dir.join("pom.xml"), &pom).unwrap();
        succeed(maven(dir).arg("package"));
    });
    built.join("target")
}

/// Unpacks the jar or zip `GROUP:ARTIFACT:VERSION[:zip]` into the empty directory `dir`.
pub(crate) fn unpack(artifact: &str, dir: &Path) {
    succeed(fetch_into(dir, "copy").arg(format!("-Dartifact={artifact}")));
    let jar = fs::read_dir(dir).unwrap().next().unwrap().unwrap().path();
    succeed(tool("jar").current_dir(dir).arg("xf").arg(jar));
}

/// `JAVA_HOME` of the JDK that the tools come from.
pub(crate) fn home() -> PathBuf {
    let output = tool("java")
        .args(["-XshowSettings:properties", "-version"])
        .output()
        .unwrap();
    let settings = String::from_utf8_lossy(&output.stderr);
    settings
        .lines()
        .find_map(|line| line.trim().strip_prefix("java.home = "))
        .unwrap()
        .into()
}

fn maven(dir: &Path) -> Command {
    let mut maven = tool("mvn");
    maven.current_dir(dir).args(["--batch-mode", "--quiet"]);
    maven.arg(format!(
        "-Dmaven.repo.local={}",
        cache().join("maven").display()
    ));
    maven
}

/// A goal of Maven's dependency plugin.
fn fetch_into(dir: &Path, goal: &str) -> Command {
    let mut maven = maven(dir);
    maven.arg(format!("-DoutputDirectory={}", dir.display()));
    maven.arg(format!(
        "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:{goal}"
    ));
    maven
}

/// From `PATH` if that has Maven and a JDK of version 17 or later, and otherwise from conda-forge.
pub(crate) fn tool(name: &str) -> Command {
    static IS_ON_PATH: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    let is_on_path = IS_ON_PATH.get_or_init(|| {
        let banner = Command::new("javac").arg("-version").output();
        let banner =
            String::from_utf8_lossy(&banner.map(|it| it.stdout).unwrap_or_default()).into_owned();
        let version = banner
            .split([' ', '.', '\n'])
            .nth(1)
            .and_then(|it| it.parse().ok());
        which("mvn").is_some() && version >= Some(17_u32)
    });
    if *is_on_path {
        return Command::new(name);
    }
    let prefix = once("jdk-17", |prefix| conda(prefix, &["openjdk=17", "maven"]));
    let mut command = Command::new(prefix.join("bin").join(name));
    command.env("JAVA_HOME", prefix.join("lib/jvm"));
    command
}
