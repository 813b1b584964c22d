//! The folder `skipped`, with a folder for each sink. That has the file `stopped-at` while the sink's target
//! refuses a change, and a file for each change that `binspool skip` has passed over. Its name tells the sink which.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use binspool_formats::{Destination, EncoderOptions, encoder};
use binspool_io::directory::{Access, Directory, create_durably};
use binspool_log::read::{ReadOptions, ReadStep, Reader};
use binspool_log::storage::CursorOwner;
use binspool_types::change::{ChangeId, StatementKinds};
use binspool_types::error::ChangeError;
use binspool_types::print::Output;
use binspool_types::serde_util::is_default;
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_rules: bool,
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
        self.open_stopped_at().ok().map(|(refusal, _)| refusal)
    }

    /// The reader stands after the first line.
    fn open_stopped_at(&self) -> io::Result<(Refusal, BufReader<File>)> {
        let (mut file, mut line) = (
            BufReader::new(File::open(self.0.join(STOPPED_AT))?),
            String::new(),
        );
        file.read_line(&mut line)?;
        Ok((serde_json::from_str(&line)?, file))
    }

    /// `skip` does not know a sink's rules, so a sink that has some also writes the change as they leave it.
    pub fn set_stopped_at(
        &self,
        refusal: &Refusal,
        dir: &Path,
        read: &ReadOptions,
    ) -> io::Result<()> {
        self.write(&self.0.join(STOPPED_AT), refusal, |file| {
            match refusal.has_rules {
                true => write_change(dir, refusal, read, file),
                false => Ok(()),
            }
        })
    }

    pub fn clear_stopped_at(&self) -> io::Result<()> {
        let path = self.0.join(STOPPED_AT);
        if path.exists() {
            fs::remove_file(path)
        } else {
            Ok(())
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

    /// From here on the sink passes over the change, which is the file's second line.
    pub fn keep(&self, refusal: &Refusal, dir: &Path) -> io::Result<()> {
        self.write(&self.path_of(refusal), refusal, |mut file| {
            match refusal.has_rules {
                false => write_change(dir, refusal, &ReadOptions::default(), file),
                true => match self.open_stopped_at()? {
                    (now, mut change) if self.path_of(&now) == self.path_of(refusal) => {
                        io::copy(&mut change, &mut file).map(drop)
                    }
                    _ => Err(io::Error::other("the sink has gone on")),
                },
            }
        })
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

/// Writes the change as a line of the `json` format.
fn write_change(dir: &Path, refusal: &Refusal, read: &ReadOptions, file: &File) -> io::Result<()> {
    let options = ReadOptions {
        from_txn: refusal.txn,
        sink: Some(refusal.sink.clone()),
        statements: StatementKinds::FOR_COPIES,
        hidden_parents: false,
        ..read.clone()
    };
    let (mut log, mut encoder) = (
        Directory::new(dir, Access::Read),
        encoder(&EncoderOptions::default()),
    );
    let (mut out, mut is_passed) = (Output::new(Box::new(file), 64 << 10), false);
    let mut reader = Reader::open(&mut log, &options).map_err(io::Error::other)?;
    while let Some(reader) = reader
        .as_mut()
        .filter(|it| !is_passed && it.next_txn() <= refusal.txn)
    {
        let step = reader.visit(&mut log, &mut |entry| {
            let changes = &mut entry.changes;
            is_passed =
                (changes.transaction.txn, changes.end_index()) > (refusal.txn, refusal.index);
            if !is_passed
                || changes.transaction.txn != refusal.txn
                || changes.index() > refusal.index
            {
                return Ok(());
            }
            changes.skip_to(refusal.index);
            changes.end_before(refusal.index + 1);
            match encoder.encode(changes, Destination::Lines(&mut out)) {
                // The sink may have stopped because no format can show this change. The first line still names it.
                Err(ChangeError::Failed(_)) => Ok(()),
                encoded => encoded,
            }
        });
        if step.map_err(io::Error::other)? != ReadStep::Worked {
            break;
        }
    }
    out.flush()
}
