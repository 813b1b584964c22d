//! Notices that the log's files were deleted, moved or replaced under `run`. Writes to a file that is
//! open go on succeeding, so capture would never find out.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use binspool_log::storage::{Address, MARK_FILE, Mark, segment_name};
use binspool_types::error::Error;

pub struct Watchdog {
    dir: PathBuf,
    committed: Option<Address>,
    /// The mark and the newest segment. They are held open, so that no other file gets their inodes.
    mark: Option<File>,
    segment: Option<File>,
}

impl Watchdog {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            committed: None,
            mark: None,
            segment: None,
        }
    }

    pub fn committed(&mut self, mark: &Mark) {
        let segment = self.committed.replace(mark.committed).map(|it| it.segment);
        if segment.is_none() {
            self.mark = File::open(self.dir.join(MARK_FILE)).ok();
        }
        if segment != Some(mark.committed.segment) {
            self.segment = File::open(self.dir.join(segment_name(mark.committed.segment))).ok();
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        let Some(committed) = self.committed else {
            return Ok(());
        };
        if !self.dir.exists() {
            return Err(Error::needs_person(
                format!(
                    "the data directory {} was deleted or moved while binspool ran",
                    self.dir.display()
                ),
                "Put it back, and start again. Without it, a new log starts at the sinks' checkpoints, or at --from",
            ));
        }
        self.check_file(MARK_FILE, self.mark.as_ref(), 0)?;
        match committed.segment {
            0 => Ok(()),
            segment => self.check_file(
                &segment_name(segment),
                self.segment.as_ref(),
                committed.offset,
            ),
        }
    }

    /// Other failures of the disk are for capture to meet.
    fn check_file(&self, name: &str, held: Option<&File>, size: u64) -> Result<(), Error> {
        let path = self.dir.join(name);
        let harm = match (fs::metadata(&path), held.map(File::metadata)) {
            (Err(error), _) if error.kind() == io::ErrorKind::NotFound => "deleted or moved",
            (Ok(named), Some(Ok(held)))
                if (named.dev(), named.ino()) != (held.dev(), held.ino()) =>
            {
                "replaced"
            }
            (Ok(named), _) if named.len() < size => "cut short",
            _ => return Ok(()),
        };
        Err(Error::needs_person(
            format!("{} was {harm} while binspool ran", path.display()),
            "Run `binspool repair`, and start again",
        ))
    }
}
