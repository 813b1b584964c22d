//! The folder `skipped`, with a folder for each sink. That has the file `stopped-at` while the sink's target
//! refuses a change, and a file for each change that `binspool skip` has passed over. Its name tells the sink which.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use binspool_io::directory::create_durably;
use binspool_log::storage::CursorOwner;
use binspool_types::change::ChangeId;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const STOPPED_AT: &str = "stopped-at";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub sink: String,
    /// A repair of the log may give the numbers to other changes.
    pub epoch: u32,
    pub txn: u64,
    pub index: u64,
    pub reason: String,
    pub ts_ms: u64,
}

pub struct SkipFolder(PathBuf);

impl SkipFolder {
    pub fn new(dir: &Path, sink: &str) -> Self {
        Self(
            dir.join("skipped")
                .join(CursorOwner::Sink(sink.to_owned()).file_stem()),
        )
    }

    pub fn stopped_at(&self) -> Option<Refusal> {
        serde_json::from_slice(&fs::read(self.0.join(STOPPED_AT)).ok()?).ok()
    }

    pub fn set_stopped_at(&self, refusal: Option<&Refusal>) -> io::Result<()> {
        let path = self.0.join(STOPPED_AT);
        match refusal {
            Some(refusal) => self.write(&path, refusal, |_| Ok(())),
            None if path.exists() => fs::remove_file(path),
            None => Ok(()),
        }
    }

    pub fn path_of(
        &self,
        Refusal {
            epoch, txn, index, ..
        }: &Refusal,
    ) -> PathBuf {
        self.0.join(format!("{epoch}-{txn}-{index}.json"))
    }

    /// From here on the sink passes over the change. `change` writes the file's second line.
    pub fn keep(
        &self,
        refusal: &Refusal,
        change: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.write(&self.path_of(refusal), refusal, change)
    }

    fn write(
        &self,
        path: &Path,
        refusal: &Refusal,
        rest: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        create_durably(&self.0, 0o700)?;
        let mut file = NamedTempFile::new_in(&self.0)?;
        writeln!(file, "{}", serde_json::to_string(refusal)?)?;
        rest(file.as_file())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(&self.0)?.sync_all()
    }

    fn list(&self) -> impl Iterator<Item = (u32, ChangeId)> {
        fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .filter_map(|entry| {
                let name = entry.ok()?.file_name();
                let mut numbers = name
                    .to_str()?
                    .strip_suffix(".json")?
                    .split('-')
                    .map(|it| it.parse::<u64>().ok());
                Some((
                    numbers.next()??.try_into().ok()?,
                    (numbers.next()??, numbers.next()??),
                ))
            })
    }

    pub fn count(&self) -> u64 {
        self.list().count() as u64
    }

    pub fn skipped_in(&self, epoch: u32) -> BTreeSet<ChangeId> {
        self.list()
            .filter(|it| it.0 == epoch)
            .map(|it| it.1)
            .collect()
    }
}
