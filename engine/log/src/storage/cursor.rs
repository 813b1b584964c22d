//! Where a sink or a consumer goes on. Retention deletes nothing that a cursor has not passed.

use std::io;

use binspool_types::error::Error;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::block::{self, Slot};
use super::{LogFailure, LogId};
use crate::disk::{self, Disk};

const MAGIC: &[u8; 8] = b"BINSCURS";
const EXTENSION: &str = ".cursor";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Where the copy lies, its `next_txn` and its `is_ahead`.
type SoundCopy = (Slot, u64, bool);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CursorOwner {
    Consumer(String),
    Sink(String),
}

impl CursorOwner {
    /// The stem of the cursor's file names. It is safe for any owner's name.
    pub fn file_stem(&self) -> String {
        match self {
            Self::Consumer(name) => format!("consumer-{}", utf8_percent_encode(name, ESCAPED)),
            Self::Sink(name) => format!("sink-{}", utf8_percent_encode(name, ESCAPED)),
        }
    }

    pub fn name(&self) -> &str {
        let (Self::Consumer(name) | Self::Sink(name)) = self;
        name
    }

    pub fn file(&self) -> String {
        self.file_stem() + EXTENSION
    }

    fn from_file(file: &str) -> Option<Self> {
        let (kind, name) = file.strip_suffix(EXTENSION)?.split_once('-')?;
        let name = percent_decode_str(name).decode_utf8().ok()?.into_owned();
        match kind {
            "consumer" => Some(Self::Consumer(name)),
            "sink" => Some(Self::Sink(name)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub owner: CursorOwner,
    /// The owner has had every transaction with a lower number. Zero means that it has had none.
    pub next_txn: u64,
    /// The owner may have passed on uncommitted changes numbered `next_txn`.
    pub is_ahead: bool,
    log_id: LogId,
    /// The copy whose last write has failed. It may be torn, so the other must stay until it is sound.
    torn: Option<Slot>,
}

impl Cursor {
    /// The owner's cursor. One that is new starts at the oldest retained change.
    pub fn open(
        disk: &mut dyn Disk,
        log_id: LogId,
        owner: CursorOwner,
    ) -> Result<Self, LogFailure> {
        let copies = Self::read(disk, log_id, &owner)?.into_iter().flatten();
        // Retention may have gone by a copy that was then lost, but never by more than the higher one.
        if let Some((slot, next_txn, is_ahead)) = copies.max_by_key(|copy| copy.1) {
            let mut cursor = Self {
                owner,
                next_txn,
                is_ahead,
                log_id,
                torn: None,
            };
            // The other copy may be torn, and either may be unsynced. A save needs both to be sound.
            cursor.write(disk, slot)?;
            return Ok(cursor);
        }
        let cursor = Self {
            owner,
            next_txn: 0,
            is_ahead: false,
            log_id,
            torn: None,
        };
        // A power loss could otherwise keep this name and lose that of a new mark.
        disk.sync_dir()?;
        disk::replace(
            disk,
            &cursor.owner.file(),
            &block::both_slots(&cursor.encode()),
        )?;
        Ok(cursor)
    }

    /// Every owner with its next transaction, or `None` where its cursor is damaged.
    pub fn list(disk: &mut dyn Disk, log_id: LogId) -> io::Result<Vec<(CursorOwner, Option<u64>)>> {
        let mut cursors = Vec::new();
        for owner in disk
            .list()?
            .iter()
            .filter_map(|file| CursorOwner::from_file(file))
        {
            match Self::read(disk, log_id, &owner) {
                // The lower copy is the one that a crash cannot take back.
                Ok(copies) => cursors
                    .extend(copies.map(|copies| (owner, copies.iter().map(|copy| copy.1).min()))),
                Err(LogFailure::Io(error)) => return Err(error),
                Err(_) => cursors.push((owner, None)),
            }
        }
        cursors.sort();
        Ok(cursors)
    }

    pub fn remove(disk: &mut dyn Disk, owner: &CursorOwner) -> io::Result<()> {
        disk.remove(&owner.file())?;
        disk.sync_dir()
    }

    /// Overwrites in place, which works on a full disk: that is when a cursor must move to free space.
    pub fn save(&mut self, disk: &mut dyn Disk, next_txn: u64) -> io::Result<()> {
        self.save_ahead(disk, next_txn, false)
    }

    pub fn save_ahead(
        &mut self,
        disk: &mut dyn Disk,
        next_txn: u64,
        is_ahead: bool,
    ) -> io::Result<()> {
        let mut moved = Self {
            next_txn,
            is_ahead,
            ..self.clone()
        };
        let written = moved.write(disk, self.torn.unwrap_or(Slot::BOTH[0]));
        self.torn = moved.torn;
        written.map(|()| *self = moved)
    }

    fn write(&mut self, disk: &mut dyn Disk, first: Slot) -> io::Result<()> {
        for slot in [first, first.other()] {
            self.torn = Some(slot);
            disk::write_all(disk, &self.owner.file(), slot.offset(), &self.encode())?;
            disk.sync(&self.owner.file())?;
        }
        self.torn = None;
        Ok(())
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = block::start(MAGIC, block::FORMAT_VERSION, self.log_id);
        out.extend(self.next_txn.to_le_bytes());
        out.push(self.is_ahead.into());
        block::seal(out)
    }

    /// The fields of each sound copy, of which there is at least one.
    fn read(
        disk: &mut dyn Disk,
        log_id: LogId,
        owner: &CursorOwner,
    ) -> Result<Option<Vec<SoundCopy>>, LogFailure> {
        let file = owner.file();
        let Some(copies) = block::read_slots(disk, &file, MAGIC, |id, mut fields| {
            Ok((id, fields.u64()?, fields.u8()? != 0))
        })?
        else {
            return Ok(None);
        };
        let sound: Vec<_> = Slot::BOTH
            .into_iter()
            .zip(copies)
            .filter_map(|(slot, copy)| {
                let ((id, next_txn, is_ahead), _) = copy?;
                (id == log_id).then_some((slot, next_txn, is_ahead))
            })
            .collect();
        if sound.is_empty() {
            return Err(Error::needs_person(
                format!("the cursor {file} is damaged, or belongs to another log"),
                "Remove it with `binspool consumers --remove`; its owner then starts at the oldest retained change, or at --from-txn",
            )
            .into());
        }
        Ok(Some(sound))
    }
}
