//! The file `status`, by which `run` tells other processes how it is. `run` holds a lock on it.
//!
//! It is a line of JSON, a line with that one's CRC, and padding. It is overwritten in place, which
//! works on a full disk, and never synced. Other commands read it, but capture and delivery never do.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use binspool_log::storage::MARK_FILE;

use super::tracker::CaptureView;

pub const BUSY_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
const NAME: &str = "status";
const BLOCK: usize = 4096;
const MAX_SIZE: u64 = 1 << 20;

pub struct StatusFile {
    dir: PathBuf,
    file: Option<File>,
    written: Option<(Instant, CaptureView)>,
}

impl StatusFile {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            file: None,
            written: None,
        }
    }

    /// The file is opened only once the log has its mark.
    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    pub fn write_if_due(&mut self, view: &CaptureView) {
        let is_due = self.written.as_ref().is_none_or(|(at, written)| {
            // Heartbeats move only these.
            let same = CaptureView {
                time: view.time,
                received_bytes: view.received_bytes,
                ..written.clone()
            };
            let interval = if same == *view {
                IDLE_INTERVAL
            } else {
                BUSY_INTERVAL
            };
            let has_same_sinks = written
                .sinks
                .iter()
                .map(|it| it.state)
                .eq(view.sinks.iter().map(|it| it.state));
            written.state != view.state || !has_same_sinks || at.elapsed() >= interval
        });
        if is_due {
            self.write(view);
        }
    }

    /// A failure is left to the next try.
    pub fn write(&mut self, view: &CaptureView) {
        self.file = self.file.take().or_else(|| self.open());
        if let (Some(file), Ok(json)) = (&self.file, serde_json::to_string(view)) {
            let mut bytes = format!("{json}\n{}\n", checksum(&json)).into_bytes();
            bytes.resize(bytes.len().next_multiple_of(BLOCK), b'\n');
            if file.write_all_at(&bytes, 0).is_ok() {
                self.written = Some((Instant::now(), view.clone()));
            }
        }
    }

    fn open(&self) -> Option<File> {
        // A directory with this file and no log would not be taken for binspool's.
        self.dir.join(MARK_FILE).metadata().ok()?;
        let mut options = OpenOptions::new();
        let file = options
            .write(true)
            .create(true)
            .mode(0o600)
            .open(self.dir.join(NAME))
            .ok()?;
        file.try_lock().ok()?;
        Some(file)
    }
}

/// Whether `run` runs, and what it said last.
pub fn read(dir: &Path) -> (bool, Option<CaptureView>) {
    let open = || File::open(dir.join(NAME)).ok();
    // Trying the directory's own lock could turn away a `run` that is starting.
    let is_running =
        open().is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
    let attempt = |_| {
        let mut bytes = Vec::new();
        open()?.take(MAX_SIZE).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.lines();
        let json = lines
            .next()
            .filter(|json| lines.next() == Some(&checksum(json)))?;
        serde_json::from_str(json).ok()
    };
    // A read can meet a write halfway.
    (is_running, (0..3).find_map(attempt))
}

fn checksum(json: &str) -> String {
    format!("{:08x}", crc32fast::hash(json.as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::monitor::{Now, Tracker};

    #[test]
    fn appears_with_the_log_shows_who_runs_and_is_not_believed_when_torn() {
        let scratch = tempfile::tempdir().unwrap();
        let (dir, now) = (scratch.path(), Now::read());
        let view = Tracker::new(vec!["db:3306".into()], now).view(now);
        let mut file = StatusFile::new(dir);
        file.write(&view);
        assert_eq!(fs::read_dir(dir).unwrap().count(), 0);

        fs::write(dir.join(MARK_FILE), "").unwrap();
        file.write(&CaptureView {
            host: "é".repeat(5000),
            ..view.clone()
        });
        file.write(&view);
        assert_eq!(read(dir), (true, Some(view.clone())));
        drop(file);
        assert_eq!(read(dir), (false, Some(view)));

        let text =
            String::from_utf8_lossy(&fs::read(dir.join(NAME)).unwrap()).replace("db:", "dc:");
        fs::write(dir.join(NAME), text).unwrap();
        assert_eq!(read(dir), (false, None));
    }
}
