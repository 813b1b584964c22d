//! Packages of any Debian release, unpacked into a directory and run with that release's C library.

use std::env::consts::ARCH;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::install::which;
use crate::process::succeed;

/// Unpacks `packages` and all that they depend on. The machine's own apt state is not touched.
pub(crate) fn unpack(release: &str, packages: &[&str], prefix: &Path) {
    let state = tempfile::tempdir().unwrap();
    let path = |name: &str| state.path().join(name);
    for dir in ["lists/partial", "archives/partial", "no-sources"] {
        fs::create_dir_all(path(dir)).unwrap();
    }
    fs::write(path("status"), "").unwrap();
    let source = format!("deb {} {release} main\n", mirror());
    fs::write(path("sources.list"), source).unwrap();
    let apt = || {
        let mut command = Command::new("apt-get");
        command.args(["-qq", "-oDebug::NoLocking=1"]);
        for (option, name) in [
            ("Etc::sourcelist", "sources.list"),
            ("Etc::sourceparts", "no-sources"),
            ("State::lists", "lists"),
            ("State::status", "status"),
            ("Cache", ""),
            ("Cache::archives", "archives"),
        ] {
            command.arg(format!("-oDir::{option}={}", path(name).display()));
        }
        command
    };
    succeed(apt().arg("update"));
    let download = [
        "install",
        "--download-only",
        "--no-install-recommends",
        "--yes",
    ];
    succeed(apt().args(download).args(packages));
    for entry in fs::read_dir(path("archives")).unwrap() {
        let package = entry.unwrap().path();
        if package.extension().is_some_and(|it| it == "deb") {
            succeed(Command::new("dpkg-deb").arg("-x").arg(package).arg(prefix));
        }
    }
}

/// The Debian mirror that this machine's apt uses.
fn mirror() -> String {
    let remedy = "MariaDB can be installed only on Debian. Install it yourself, and put it on PATH or set its TESTBED_MARIADB_ variable";
    assert!(which("apt-get").is_some(), "{remedy}");
    let list = [
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI)",
    ];
    let sources = succeed(Command::new("apt-get").args(list));
    let mut sources = sources.lines();
    let found = sources.find(|uri| uri.trim_end_matches('/').ends_with("/debian"));
    found.expect(remedy).to_owned()
}

/// Runs `program` through the dynamic loader under `prefix`, if `unpack` has put one there.
pub(crate) fn command(prefix: &Path, program: &Path) -> Command {
    let libraries =
        ["usr/lib", "lib"].map(|dir| prefix.join(dir).join(format!("{ARCH}-linux-gnu")));
    let mut files = libraries.iter().flat_map(fs::read_dir).flatten().flatten();
    let loader = files.find(|file| file.file_name().to_string_lossy().starts_with("ld-linux"));
    let Some(loader) = loader else {
        return Command::new(program);
    };
    let mut command = Command::new(loader.path());
    command.arg("--library-path");
    command.arg(std::env::join_paths(libraries).unwrap());
    command.arg(program);
    command
}
