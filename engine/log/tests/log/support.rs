//! A log under test, and a disk that records what is done to it.

use std::collections::BTreeMap;
use std::io;

use binspool_log::disk::{Disk, MemoryDisk};
use binspool_log::read::{Entry, ReadOptions, ReadStep, Reader};
use binspool_log::storage::{
    Address, Begin, Commit, DiskJob, Effects, LogFailure, LogId, LogSizes, LogWriter, MARK_FILE,
    Mark, Outcome, Prepared, ProgressRecord, RecordKind, Recovered, SegmentHeader, segment_name,
    segments,
};
use binspool_mysql::position::{EventBoundary, SourceCursor};
use binspool_types::change::{SchemaChange, Statement, StatementKind};
use binspool_types::error::Error;
use binspool_types::gtid::Gtid;
use binspool_types::xa::XaId;

pub const ID: LogId = [7; 16];
pub const READ_SIZE: usize = 1024;
pub const HEADER: u64 = SegmentHeader::SIZE as u64;
pub const SLOTS: [usize; 2] = [0, 4096];
/// No test fills such a segment, or earns a checkpoint in it.
pub const LARGE: u64 = 1 << 20;
/// Holds a few transactions.
pub const SMALL: u64 = 600;

#[derive(Clone, Default)]
pub struct Recorder {
    pub memory: MemoryDisk,
    /// Each change, such as `write 1@160` for a segment or `sync mark`.
    ops: Vec<String>,
    /// Every operation on this file fails.
    pub broken: Option<String>,
    pub bytes_read: usize,
    pub largest_read: usize,
    /// Where in memory the bytes lay that were last written to a segment.
    pub last_buffer: usize,
    /// How often a file's bytes or its size were asked for.
    pub looks: usize,
    /// What the files turn into, by the number of looks that come first.
    futures: BTreeMap<usize, MemoryDisk>,
}

impl Recorder {
    pub fn take_ops(&mut self) -> String {
        std::mem::take(&mut self.ops).join(", ")
    }

    pub fn file(&mut self, name: &str) -> &mut Vec<u8> {
        self.memory.files.get_mut(name).unwrap()
    }

    pub fn segment(&mut self, number: u64) -> &mut Vec<u8> {
        self.file(&segment_name(number))
    }

    pub fn segments(&mut self) -> Vec<u64> {
        segments(self).unwrap()
    }

    pub fn segment_bytes(&mut self) -> u64 {
        let numbers = self.segments().into_iter();
        numbers.map(|it| self.segment(it).len() as u64).sum()
    }

    pub fn header(&mut self, segment: u64) -> SegmentHeader {
        SegmentHeader::read(self, ID, segment).unwrap()
    }

    pub fn mark(&mut self) -> Mark {
        Mark::read(self).unwrap().unwrap()
    }

    pub fn flip(&mut self, at: Address) {
        self.segment(at.segment)[at.offset as usize] ^= 1;
    }

    pub fn flip_slot(&mut self, slot: usize) {
        self.file(MARK_FILE)[slot + 30] ^= 1;
    }

    /// After this many looks in all, another process has made the files like `other`'s.
    pub fn becomes(&mut self, looks: usize, other: &Self) {
        self.futures.insert(looks, other.memory.clone());
    }

    pub fn recover(&mut self) -> Result<Recovered, LogFailure> {
        match self.run(DiskJob::recover(ID, READ_SIZE)) {
            Outcome::Recovered(recovered) => Ok(*recovered),
            Outcome::Failed(failure) => Err(failure),
            other => panic!("{other:?}"),
        }
    }

    pub fn run(&mut self, mut job: DiskJob) -> Outcome {
        job.run(self);
        job.take_outcome()
    }

    /// The numbers of the transactions that a reader sees.
    pub fn read_from(&mut self, from_txn: u64) -> Result<Vec<u64>, String> {
        let options = ReadOptions {
            from_txn,
            read_size: READ_SIZE,
            ..ReadOptions::default()
        };
        let reader = Reader::open(self, &options).map_err(|error| error.cause)?;
        let (mut reader, mut numbers) = (reader.unwrap(), Vec::new());
        let visitor = &mut |entry: &mut Entry| {
            numbers.push(entry.changes.transaction.txn);
            Ok(())
        };
        while reader.visit(self, visitor).map_err(|it| it.to_string())? == ReadStep::Worked {}
        Ok(numbers)
    }

    fn reach(&self, name: &str) -> io::Result<()> {
        match self.broken.as_deref() == Some(name) {
            true => Err(io::Error::other("broken")),
            false => Ok(()),
        }
    }

    fn look(&mut self, name: &str) -> io::Result<()> {
        if let Some(memory) = self.futures.remove(&self.looks) {
            self.memory = memory;
        }
        self.looks += 1;
        self.reach(name)
    }

    fn note(&mut self, verb: &str, name: &str, detail: &str) -> io::Result<()> {
        let short = name.trim_start_matches('0').trim_end_matches(".seg");
        // A test that runs away must fail before it has used up the machine's memory.
        assert!(self.ops.len() < 10_000);
        self.ops.push(format!("{verb} {short}{detail}"));
        self.reach(name)
    }
}

impl Disk for Recorder {
    fn list(&mut self) -> io::Result<Vec<String>> {
        Ok(self.memory.list()?.into_iter().rev().collect())
    }

    fn size(&mut self, name: &str) -> io::Result<u64> {
        self.look(name)?;
        self.memory.size(name)
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.look(name)?;
        self.largest_read = self.largest_read.max(buffer.len());
        let count = self.memory.read(name, offset, buffer)?;
        self.bytes_read += count;
        assert!(self.bytes_read < 20 << 20);
        Ok(count)
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        self.note("create", name, "")?;
        self.memory.create(name)
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        self.note("write", name, &format!("@{offset}"))?;
        if name.ends_with(".seg") {
            self.last_buffer = bytes.as_ptr().addr();
        }
        self.memory.write(name, offset, bytes)
    }

    fn truncate(&mut self, name: &str, size: u64) -> io::Result<()> {
        self.note("truncate", name, &format!("@{size}"))?;
        self.memory.truncate(name, size)
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        self.note("sync", name, "")?;
        self.memory.sync(name)
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.note("rename", from, "")?;
        self.memory.rename(from, to)
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.note("remove", name, "")?;
        self.memory.remove(name)
    }

    fn sync_dir(&mut self) -> io::Result<()> {
        self.note("sync", "directory", "")
    }
}

pub struct Log {
    pub disk: Recorder,
    pub writer: LogWriter,
}

impl Log {
    pub fn new(segment: u64) -> Self {
        Self::open(Recorder::default(), segment)
    }

    /// With this many transactions, all settled.
    pub fn holding(count: u64, segment: u64) -> Self {
        let mut log = Self::new(segment);
        log.add(count);
        log.disk.take_ops();
        log
    }

    pub fn open(mut disk: Recorder, segment: u64) -> Self {
        let sizes = LogSizes {
            frame: 100,
            segment,
            batch: 2000,
        };
        let writer = LogWriter::new(sizes, disk.recover().unwrap());
        disk.take_ops();
        Self { disk, writer }
    }

    pub fn end(&self) -> Address {
        self.writer.tail().address
    }

    pub fn flush(&mut self, settle: bool) -> Outcome {
        self.disk.run(self.writer.take_job(settle))
    }

    /// Returns what that did to the disk.
    pub fn settle(&mut self) -> String {
        let outcome = self.flush(true);
        assert!(matches!(outcome, Outcome::Done), "{outcome:?}");
        self.disk.take_ops()
    }

    pub fn add(&mut self, count: u64) {
        for _ in 0..count {
            self.transaction();
        }
        self.settle();
    }

    /// Returns where it begins.
    pub fn transaction(&mut self) -> Address {
        let begin = self.begin();
        self.commit(Effects::default());
        begin
    }

    /// Opens a transaction with one change.
    pub fn begin(&mut self) -> Address {
        let begin = Begin {
            thread: None,
            server_id: 1,
            offset: 44,
            file: "f.1",
        };
        let gtid = gtid(self.writer.state.next_txn());
        let address =
            (self.writer).record(RecordKind::Begin, |_, out| begin.encode(Some(&gtid), out));
        let statement = Statement {
            kind: StatementKind::CreateDatabase,
            tables: Vec::new(),
            db: "d".to_owned(),
            default_db: String::new(),
            sql: "CREATE DATABASE d".to_owned(),
            sql_mode: 0,
            session: None,
            schema: SchemaChange::default(),
            position: 0,
            timestamp: 0,
        };
        self.writer.json(RecordKind::Statement, &statement);
        address
    }

    /// Makes the open transaction span this many more segments.
    pub fn grow(&mut self, segments: u64) {
        let last = self.end().segment + segments;
        for _ in 0..100 {
            if self.end().segment == last {
                return;
            }
            self.writer.frame(RecordKind::Table, false, &[0; 92], &[]);
        }
        panic!("no segment ends");
    }

    pub fn progress(&mut self) -> ProgressRecord {
        let progress = ProgressRecord {
            tally: None,
            skips_foreign_keys: false,
            signature: None,
            copies: Vec::new(),
            moves_parts: false,
            place: EventBoundary::at(99),
            changes: 1,
            savepoint: None,
            table_maps: Vec::new(),
            schema: Vec::new(),
            filters: 5,
        };
        self.writer.json(RecordKind::Progress, &progress);
        progress
    }

    pub fn commit(&mut self, effects: Effects) {
        let txn = self.writer.state.next_txn();
        self.writer.commit(Commit {
            effects,
            ..commit(txn)
        });
    }

    pub fn prepare(&mut self, name: u8) -> Address {
        let begin = self.begin();
        let mut prepare = commit(0);
        prepare.effects.prepares = Some(Prepared {
            filtered_by: None,
            moves_parts: false,
            id: xa(name),
            begin: Some(begin),
            changes: 1,
        });
        self.writer.commit(prepare);
        begin
    }

    pub fn commit_prepared(&mut self, name: u8, begin: Address) {
        self.commit(Effects {
            resolves: Some(xa(name)),
            changes_at: Some(begin),
            ..Effects::default()
        });
    }
}

pub fn at(segment: u64, offset: u64) -> Address {
    Address { segment, offset }
}

pub fn gtid(sequence: u64) -> Gtid {
    Gtid::MariaDb {
        domain: 0,
        server_id: 1,
        sequence,
    }
}

pub fn xa(name: u8) -> XaId {
    XaId {
        format: 1,
        gtrid: vec![name],
        bqual: Vec::new(),
    }
}

pub fn commit(txn: u64) -> Commit {
    Commit {
        txn,
        total_changes: txn,
        timestamp: 1000,
        xid: None,
        gtid: Some(gtid(txn)),
        repeated: false,
        place: EventBoundary::at(100),
        signature: None,
        effects: Effects::default(),
    }
}

pub fn source() -> SourceCursor {
    SourceCursor::at(
        "1".to_owned(),
        &binspool_mysql::position::Position {
            file: "f.1".to_owned(),
            offset: 4,
        },
    )
}

pub fn up_to(last: u64) -> Result<Vec<u64>, String> {
    Ok((1..=last).collect())
}

/// Overwrites bytes of a header, a mark or a cursor, and gives it the right CRC.
pub fn forge(block: &mut [u8], offset: usize, bytes: &[u8]) {
    block[offset..][..bytes.len()].copy_from_slice(bytes);
    let (covered, crc) = block[..HEADER as usize].split_at_mut(HEADER as usize - 4);
    crc.copy_from_slice(&crc32fast::hash(covered).to_le_bytes());
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, LogFailure>, words: &str) {
    let cause = Error::from(result.err().expect("it succeeded")).cause;
    assert!(cause.contains(words), "{cause}");
}
