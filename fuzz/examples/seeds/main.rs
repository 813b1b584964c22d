//! Writes the seeds of the corpus: `cargo run --package binspool-fuzz --example seeds [servers]`.
//!
//! With `servers`, it first records `events` and `wire` from real ones. `log` and `values` are what
//! the engine makes of `events`, and `rules` has rows of `values`.

mod conditions;
mod derived;
mod recorded;
mod selects;

use std::fs;
use std::path::{Path, PathBuf};

use binspool_fuzz::SETTINGS;

fn main() {
    if std::env::args().any(|argument| argument == "servers") {
        recorded::record();
    }
    selects::write();
    for entry in fs::read_dir(directory("events")).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        if !name.starts_with("found-") {
            derived::derive(&name, &fs::read(entry.path()).unwrap()[SETTINGS..]);
        }
    }
    conditions::write();
}

fn directory(target: &str) -> PathBuf {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.join("corpus").join(target)
}

fn save(target: &str, name: &str, settings: [u8; SETTINGS], bytes: &[u8]) {
    fs::create_dir_all(directory(target)).unwrap();
    fs::write(directory(target).join(name), [&settings, bytes].concat()).unwrap();
}
