//! The files by which `resnapshot` and `diff --repair` reach `run`: one line of JSON for each request.
//!
//! The log remembers the last request of each kind that it took in, so a crash repeats nothing.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use binspool_capture::snapshot::{Request, RowRepair};
use binspool_io::directory::{Access, Directory};
use binspool_io::report;
use binspool_log::disk::Disk;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::de::DeserializeOwned;

/// The file of `resnapshot`'s requests, which only grows.
const NAME: &str = "resnapshot";
/// The file of `diff --repair`, which holds one request.
const ROW_REPAIR: &str = "row-repair";

/// Opens a file of requests, and waits until no other command has it.
fn open_locked(dir: &Path, name: &str) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).append(true).create(true).mode(0o600);
    let file = options.open(dir.join(name))?;
    file.lock()?;
    // Root may ask it of a service that runs as another user.
    let owner = dir.metadata()?.uid();
    if file.metadata()?.uid() != owner && file.metadata()?.uid() == 0 {
        fchown(&file, Some(owner), None)?;
    }
    Ok(file)
}

pub fn unwritable(dir: &Path, error: &io::Error) -> Error {
    Error::transient(
        format!("cannot leave the request in {}: {error}", dir.display()),
        "Check that this user may write there, and that there is space",
    )
}

/// Keeps other requests out until it is dropped, which withdraws it.
pub struct PostedRepair(File);

impl PostedRepair {
    pub fn new(dir: &Path, repair: &RowRepair) -> io::Result<Self> {
        let mut file = open_locked(dir, ROW_REPAIR)?;
        file.set_len(0)?;
        file.write_all(&serde_json::to_vec(repair)?)
            .map(|()| Self(file))
    }
}

impl Drop for PostedRepair {
    fn drop(&mut self) {
        // A request that stays in the file is at worst carried out again.
        let _ = self.0.set_len(0);
    }
}

/// `last_taken` keeps the numbers rising even if the file was removed.
pub fn add(dir: &Path, tables: Vec<TableName>, last_taken: u64) -> io::Result<()> {
    let mut file = open_locked(dir, NAME)?;
    let mut earlier = Vec::new();
    file.read_to_end(&mut earlier)?;
    let numbers = parse::<Request>(&earlier)
        .into_iter()
        .map(|request| request.number);
    let number = numbers.fold(last_taken, u64::max).saturating_add(1);
    // A crash may have left half a line.
    let line = format!(
        "\n{}\n",
        serde_json::to_string(&Request { number, tables })?
    );
    file.write_all(line.as_bytes())?;
    file.sync_all()?;
    Directory::new(dir, Access::Write).sync_dir()
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Vec<T> {
    let lines = bytes.split(|&byte| byte == b'\n');
    lines
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect()
}

pub struct Requests {
    path: PathBuf,
    /// The length and the time of the file when it was last read.
    seen: Option<(u64, SystemTime)>,
    has_warned: bool,
}

impl Requests {
    pub fn new(dir: &Path) -> Self {
        Self {
            path: dir.join(NAME),
            seen: None,
            has_warned: false,
        }
    }

    pub fn of_row_repairs(dir: &Path) -> Self {
        Self {
            path: dir.join(ROW_REPAIR),
            seen: None,
            has_warned: false,
        }
    }

    /// All of them, if the file has changed since the last look.
    pub fn look<T: DeserializeOwned>(&mut self) -> Option<Vec<T>> {
        let metadata = self.path.metadata().ok()?;
        let version = (metadata.len(), metadata.modified().ok()?);
        if self.seen == Some(version) {
            return None;
        }
        match fs::read(&self.path) {
            Ok(bytes) => {
                (self.seen, self.has_warned) = (Some(version), false);
                Some(parse(&bytes))
            }
            Err(error) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    let path = self.path.display();
                    report::line(
                        "warning",
                        &format_args!("cannot read {path}, so its requests wait: {error}"),
                    );
                }
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_line_harms_no_other_and_numbers_rise() {
        let dir = tempfile::tempdir().unwrap();
        let mut requests = Requests::new(dir.path());
        assert_eq!(requests.look::<Request>(), None);
        let tables = vec![TableName {
            db: "a\nb".into(),
            table: "\"".into(),
        }];
        fs::write(dir.path().join(NAME), r#"{"number":9,"tab"#).unwrap();
        add(dir.path(), tables.clone(), 4).unwrap();
        add(dir.path(), tables.clone(), 0).unwrap();
        let expected = [5, 6].map(|number| Request {
            number,
            tables: tables.clone(),
        });
        assert_eq!(requests.look::<Request>(), Some(expected.to_vec()));
        assert_eq!(requests.look::<Request>(), None);
    }

    #[test]
    fn a_file_that_cannot_be_read_does_not_count_as_seen() {
        let dir = tempfile::tempdir().unwrap();
        let mut requests = Requests::new(dir.path());
        // Unlike a file's mode, this also stops root.
        fs::create_dir(&requests.path).unwrap();
        assert_eq!(requests.look::<Request>(), None);
        assert_eq!((requests.seen, requests.has_warned), (None, true));
        fs::remove_dir(&requests.path).unwrap();
        add(dir.path(), Vec::new(), 0).unwrap();
        assert_eq!(requests.look::<Request>().unwrap()[0].number, 1);
        assert!(!requests.has_warned);
    }
}
