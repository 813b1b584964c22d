//! The sink's checkpoint, and the batch that may be on its way.
//!
//! A batch is durable before it is sent, and stays until the endpoint has settled it. So whoever sends it
//! again sends the same key and the same bytes, whatever has become of the log, the format or the process.

use std::io::{self, Read};
use std::time::Duration;

use binspool_delivery::Checkpoint;
use binspool_log::disk::{self, Disk};
use binspool_types::error::Error;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::target::hex;

const CHECKPOINT_FILE: &str = "checkpoint";
const BODY_FILE: &str = "batch";
const MAX_CHECKPOINT: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
struct Stored {
    /// What the endpoint has acknowledged.
    #[serde(flatten)]
    checkpoint: Checkpoint,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    batch: Option<Batch>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    pub key: String,
    pub length: u64,
    sha256: String,
    /// Whether it could be cut into smaller ones.
    pub has_several_changes: bool,
    /// What the endpoint holds with this batch.
    checkpoint: Checkpoint,
}

pub struct Outbox {
    disk: Box<dyn Disk>,
    stored: Option<Stored>,
    /// The length and the digest of the body that is being written.
    length: u64,
    digest: Sha256,
}

pub fn read_checkpoint(disk: &mut dyn Disk) -> Result<Option<Checkpoint>, Error> {
    Ok(read_stored(disk)?.map(|it| it.checkpoint))
}

fn read_stored(disk: &mut dyn Disk) -> Result<Option<Stored>, Error> {
    let Some(size) = size(disk, CHECKPOINT_FILE)? else {
        return Ok(None);
    };
    let mut json = vec![0; size.min(MAX_CHECKPOINT) as usize];
    disk.read(CHECKPOINT_FILE, 0, &mut json).map_err(unusable)?;
    // Reports a later version as such, and not as damage.
    Checkpoint::decode(&json)?;
    let is_sound = |batch: &Batch| batch.key.bytes().all(|it| it.is_ascii_hexdigit());
    serde_json::from_slice(&json)
        .ok()
        .filter(|it: &Stored| it.batch.as_ref().is_none_or(is_sound))
        .map(Some)
        .ok_or_else(Checkpoint::unreadable)
}

fn size(disk: &mut dyn Disk, name: &str) -> Result<Option<u64>, Error> {
    match disk.size(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        size => size.map(Some).map_err(unusable),
    }
}

impl Outbox {
    pub fn open(mut disk: Box<dyn Disk>) -> Result<Self, Error> {
        let mut outbox = Self {
            stored: read_stored(&mut *disk)?,
            disk,
            length: 0,
            digest: Sha256::new(),
        };
        let has_body = size(&mut *outbox.disk, BODY_FILE)?.is_some();
        if let Some(stored) = outbox.stored.as_mut().filter(|_| !has_body) {
            stored.batch = None;
        }
        // The last writer may have failed before the checkpoint was durable.
        outbox.store()?;
        match outbox.batch().cloned() {
            Some(batch) => outbox.verify(&batch)?,
            None => {
                outbox.disk.create(BODY_FILE).map_err(unusable)?;
                outbox.disk.sync_dir().map_err(unusable)?;
            }
        }
        Ok(outbox)
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.stored.as_ref().map(|it| &it.checkpoint)
    }

    /// The batch that is sealed and not settled.
    pub fn batch(&self) -> Option<&Batch> {
        self.stored.as_ref()?.batch.as_ref()
    }

    pub fn body(&mut self) -> impl Read {
        BodyReader {
            disk: &mut *self.disk,
            offset: 0,
        }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        disk::write_all(&mut *self.disk, BODY_FILE, self.length, bytes).map_err(unusable)?;
        self.length += bytes.len() as u64;
        self.digest.update(bytes);
        Ok(())
    }

    /// Makes what was appended the batch that leads to `checkpoint`. If that is nothing, it stores the checkpoint.
    pub fn seal(
        &mut self,
        checkpoint: &Checkpoint,
        has_several_changes: bool,
        now: Duration,
    ) -> Result<(), Error> {
        let checkpoint = checkpoint.clone();
        match &mut self.stored {
            Some(stored) if self.length > 0 => {
                self.disk.sync(BODY_FILE).map_err(unusable)?;
                let sha256 = hex(&std::mem::take(&mut self.digest).finalize());
                // Equal lines can be different changes, and a sink that starts over must not be taken for a repeat.
                // The checkpoint's place and writer, and the time, tell those apart.
                let whole = format!("{sha256}{}{}", checkpoint.encode(), now.as_nanos());
                stored.batch = Some(Batch {
                    key: hex(&Sha256::digest(whole)[..16]),
                    length: std::mem::take(&mut self.length),
                    sha256,
                    has_several_changes,
                    checkpoint,
                });
            }
            stored => {
                assert_eq!(self.length, 0, "a session's first commit holds no change");
                *stored = Some(Stored {
                    checkpoint,
                    batch: None,
                });
            }
        }
        self.store()
    }

    /// Forgets the batch. Unless it `is_accepted`, its changes are due again.
    pub fn settle(&mut self, is_accepted: bool) -> Result<(), Error> {
        if let Some(stored) = &mut self.stored
            && let Some(batch) = stored.batch.take()
            && is_accepted
        {
            stored.checkpoint = batch.checkpoint;
        }
        self.store()?;
        self.disk.truncate(BODY_FILE, 0).map_err(unusable)
    }

    fn store(&mut self) -> Result<(), Error> {
        let Some(stored) = &self.stored else {
            return Ok(());
        };
        let json = serde_json::to_vec(stored).expect("text and numbers are always JSON");
        disk::replace(&mut *self.disk, CHECKPOINT_FILE, &json).map_err(unusable)
    }

    fn verify(&mut self, batch: &Batch) -> Result<(), Error> {
        let (mut body, mut digest) = (self.body().take(batch.length), Sha256::new());
        let mut piece = vec![0; batch.length.min(256 << 10) as usize];
        while let count @ 1.. = body.read(&mut piece).map_err(unusable)? {
            digest.update(&piece[..count]);
        }
        if body.limit() == 0 && hex(&digest.finalize()) == batch.sha256 {
            return Ok(());
        }
        Err(Error::needs_person(
            "the batch in its outbox is damaged, and the endpoint may have it",
            format!(
                "Delete the file `{BODY_FILE}` in the sink's folder under `outbox` in the data directory. \
                 Its changes then come again, under another key"
            ),
        ))
    }
}

struct BodyReader<'a> {
    disk: &'a mut dyn Disk,
    offset: u64,
}

impl Read for BodyReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.disk.read(BODY_FILE, self.offset, buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}

pub fn unusable(error: io::Error) -> Error {
    Error::transient(
        format!("its outbox in the data directory cannot be read or written: {error}"),
        "Check that disk, its free space and its permissions",
    )
}
