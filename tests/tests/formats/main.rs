//! Values and formats, against real servers.

mod charsets;
mod differs;
mod documents;
mod memory;
mod recordings;
mod schemas;
mod types;

use std::path::PathBuf;

use binspool_tests::{Capture, Server};
use serde_json::Value;

fn cases() -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "cases"].iter().collect()
}

/// Runs a script, and returns a log of what it did.
fn captured(server: &Server, script: impl AsRef<[u8]>) -> Capture {
    // The other tools copy no table again after DDL.
    let capture = Capture::begin(server, &["--on-unlogged", "skip"]);
    server.script(script);
    capture.catch_up();
    capture
}

/// A start for scripts that put any value into a fresh database `d`.
const LAX: &str =
    "DROP DATABASE IF EXISTS d; CREATE DATABASE d; USE d; SET sql_mode = 'ALLOW_INVALID_DATES';";

/// The after images in a log.
fn after_images(capture: &Capture) -> Vec<Value> {
    let changes = capture.read(&[]).json().into_iter();
    let images = changes.map(|mut change| change["after"].take());
    images.filter(Value::is_object).collect()
}

/// A value as a server would send it.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// Shows only where long texts start to differ.
#[track_caller]
fn assert_same_text(found: &str, expected: &str, what: &str) {
    let pairs = found.chars().zip(expected.chars());
    let common = pairs.take_while(|(left, right)| left == right).count();
    let near = |text: &str| -> String {
        text.chars()
            .skip(common.saturating_sub(60))
            .take(160)
            .collect()
    };
    assert_eq!(near(found), near(expected), "{what}, at character {common}");
}
