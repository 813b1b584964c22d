//! A data directory, and the `binspool` commands that work on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::process::Janitor;
use crate::{Finished, Process, Server, binspool_command};

/// A data directory for one server. It is removed on drop.
pub struct Capture {
    source: String,
    options: Vec<String>,
    scratch: TempDir,
    _janitor: Janitor,
}

impl Capture {
    /// Nothing is run or created yet. Every `run` gets `options`.
    pub fn new(server: &Server, options: &[&str]) -> Self {
        Self::from_source(&server.url(), options)
    }

    pub fn from_source(source: &str, options: &[&str]) -> Self {
        let scratch = TempDir::with_prefix("testbed-").unwrap();
        Self {
            source: source.into(),
            options: options.iter().map(|option| option.to_string()).collect(),
            _janitor: Janitor::new(r#"sleep 1; rm -rf "$1""#, scratch.path()),
            scratch,
        }
    }

    /// A log that starts at the server's present position.
    #[track_caller]
    pub fn begin(server: &Server, options: &[&str]) -> Self {
        let capture = Self::new(server, options);
        capture.catch_up();
        capture
    }

    /// The value for `--dir`.
    pub fn dir(&self) -> PathBuf {
        self.scratch().join("data")
    }

    /// A place for the test's own files, beside the data directory.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Every file under the data directory.
    pub fn files(&self) -> Vec<PathBuf> {
        let (mut files, mut pending) = (Vec::new(), vec![self.dir()]);
        while let Some(path) = pending.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => pending.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => files.extend(path.is_file().then_some(path)),
            }
        }
        files
    }

    /// The length of all its files. It may be asked while `run` runs.
    pub fn size(&self) -> u64 {
        let files = self.files().into_iter();
        files.flat_map(fs::metadata).map(|file| file.len()).sum()
    }

    /// `binspool SUBCOMMAND --dir DIR ARGUMENTS`, with the source and options if it takes them.
    pub fn command(&self, subcommand: &str, arguments: &[&str]) -> Command {
        let mut command = binspool_command();
        command.args([subcommand, "--dir"]).arg(self.dir());
        if ["run", "diff"].contains(&subcommand) {
            command.args(["--source", &self.source]).args(&self.options);
        }
        command.args(arguments);
        command
    }

    pub fn spawn(&self, subcommand: &str, arguments: &[&str]) -> Process {
        Process::spawn(&mut self.command(subcommand, arguments))
    }

    /// Starts `run` and waits until it captures.
    #[track_caller]
    pub fn start(&self, arguments: &[&str]) -> Process {
        let run = self.spawn("run", arguments);
        run.wait_for_stderr("capturing");
        run
    }

    /// `run --until end`, however it ends.
    #[track_caller]
    pub fn run_to_end(&self, arguments: &[&str]) -> Finished {
        let mut command = self.command("run", arguments);
        Process::spawn(command.args(["--until", "end"])).finish()
    }

    /// `run --until end`, which must succeed.
    #[track_caller]
    pub fn catch_up(&self) -> Finished {
        self.run_to_end(&[]).success()
    }

    /// `diff`, however it ends.
    #[track_caller]
    pub fn diff(&self, arguments: &[&str]) -> Finished {
        self.spawn("diff", arguments).finish()
    }

    /// `read`, which must succeed.
    #[track_caller]
    pub fn read(&self, arguments: &[&str]) -> Finished {
        self.spawn("read", arguments).finish().success()
    }

    /// Catches up, then reads the whole log in the `json` format.
    #[track_caller]
    pub fn changes(&self) -> Vec<Value> {
        self.catch_up();
        self.read(&[]).json()
    }
}
