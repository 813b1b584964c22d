//! Initialised data directories, made once and then copied: initialising costs many starts.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Version;
use crate::install::{Installation, cache, lock};
use crate::process::{announce, succeed};

/// Options that a data directory remembers from its initialisation.
const PERMANENT_OPTIONS: [&str; 2] = ["--lower-case-table-names", "--innodb-page-size"];

/// Settings that make a server small and quick. It survives SIGKILL, but not a power cut.
pub(crate) fn engine_options(installation: &Installation) -> Vec<String> {
    let mut options = vec![
        format!("--basedir={}", installation.prefix.display()),
        "--performance-schema=OFF".into(),
        "--innodb-buffer-pool-size=64M".into(),
        "--innodb-doublewrite=0".into(),
        "--innodb-flush-method=nosync".into(),
        "--innodb-flush-log-at-trx-commit=2".into(),
        "--innodb-use-native-aio=0".into(),
    ];
    options.push(match installation.version.is_mysql8() {
        true => "--innodb-redo-log-capacity=16M".into(),
        false => "--innodb-log-file-size=16M".into(),
    });
    if installation.version == Version::Mysql57 {
        let messages = installation.prefix.join("share/mysql");
        options.push(format!("--lc-messages-dir={}", messages.display()));
    }
    if installation.version.is_mariadb() {
        let share = installation.share_directory();
        options.push(format!("--lc-messages-dir={}", share.display()));
        options.push(format!("--character-sets-dir={}/charsets", share.display()));
        let plugins = installation.plugin_directory();
        options.extend(plugins.map(|dir| format!("--plugin-dir={}", dir.display())));
    }
    if rustix::process::geteuid().is_root() {
        options.push("--user=root".into());
    }
    options
}

/// Creates `target` as a fresh data directory that suits a server started with `options`.
pub(crate) fn copy_template(installation: &Installation, options: &[&str], target: &Path) {
    let template = template(installation, options);
    succeed(Command::new("cp").arg("-R").arg(template).arg(target));
}

fn template(installation: &Installation, options: &[&str]) -> PathBuf {
    let mut all = engine_options(installation);
    let permanent = options.iter().filter(|option| {
        let spelled = option.replace('_', "-");
        PERMANENT_OPTIONS.iter().any(|p| spelled.starts_with(p))
    });
    all.extend(permanent.map(|option| option.to_string()));

    let mut hasher = DefaultHasher::new();
    (installation.banner(), &all).hash(&mut hasher);
    let name = format!("{}-{:016x}", installation.version, hasher.finish());
    let templates = cache().join("templates");
    fs::create_dir_all(&templates).unwrap();
    let template = templates.join(&name);

    let _lock = lock(&templates.join(format!("{name}.lock")));
    if !template.exists() {
        announce(&format!(
            "initialising a data directory for {}",
            installation.version
        ));
        let partial = templates.join(format!("{name}.partial"));
        let _ = fs::remove_dir_all(&partial);
        initialise(installation, &all, &partial);
        fs::rename(partial, &template).unwrap();
    }
    template
}

fn initialise(installation: &Installation, options: &[String], dir: &Path) {
    let mut command = installation.server();
    command.arg(format!("--datadir={}", dir.display()));
    if installation.version.is_mariadb() {
        // mariadb-install-db would start the server without its own C library.
        fs::create_dir_all(dir).unwrap();
        command
            .arg("--bootstrap")
            .stdin(bootstrap_script(installation));
    } else {
        command.arg("--initialize-insecure");
    }
    succeed(command.args(options));
    // Without this file each copy makes a server UUID of its own.
    let _ = fs::remove_file(dir.join("auto.cnf"));
}

/// The SQL that makes MariaDB's system tables, with a `root` that has no password.
fn bootstrap_script(installation: &Installation) -> File {
    let mut script = tempfile::tempfile().unwrap();
    script
        .write_all(b"CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n")
        .unwrap();
    let share = installation.share_directory();
    for part in ["system_tables", "performance_tables", "system_tables_data"] {
        let names = ["mariadb", "mysql"].map(|start| share.join(format!("{start}_{part}.sql")));
        let sql = names.iter().find_map(|path| fs::read(path).ok());
        script
            .write_all(&sql.unwrap_or_else(|| panic!("no {names:?}")))
            .unwrap();
    }
    script.rewind().unwrap();
    script
}
