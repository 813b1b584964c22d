//! A binlog file, through the decoder into a log, and out through the reader.

use binspool_capture::capture::Limits;
use binspool_capture::decode::{DecodeOptions, Decoder};
use binspool_capture::spool::OnStatement;
use binspool_formats::{EncoderOptions, encoder};
use binspool_log::disk::Disk;
use binspool_log::read::{ReadOptions, Reader};
use binspool_log::storage::{
    FrameReader, LogId, LogSizes, RecordKind, RowsRecord, SegmentHeader, segment_name,
};
use binspool_mysql::binlog::kind;
use binspool_types::bytes::little_endian;
use binspool_types::filter::Filter;
use binspool_types::print::Output;

use crate::lines::{Lines, catch_up};
use crate::memory::{SmallDisk, within};
use crate::settings;

const MAGIC_SIZE: usize = 4;
const HEADER_SIZE: usize = 19;
const FIXED_MEMORY: usize = 512 << 10;
/// The schema and the layouts of tables may grow with the input: a byte can declare a column.
const MEMORY_PER_BYTE: usize = 256;
const ROOMY: LogSizes = LogSizes {
    frame: 4096,
    segment: 1 << 20,
    batch: 16 << 10,
};

pub fn check(input: &[u8]) -> bool {
    let ([format, flags, frame, segment, batch, most, seed, read_size], file) =
        settings::split(input);
    let [keeps_checksums, skips, excludes, trims, ..] = settings::flags(flags);
    let mut file = file.to_vec();
    if !keeps_checksums {
        mend_checksums(&mut file);
    }
    let excluded = Vec::from_iter(excludes.then(|| "*.*.b".to_owned()));
    let run = |log: LogSizes, read_size, pieces: &mut dyn Iterator<Item = &[u8]>| {
        let decode = DecodeOptions {
            filter: Filter::new(&[], &[], &excluded).expect("the pattern is sound"),
            on_statement: [OnStatement::Stop, OnStatement::Skip][usize::from(skips)],
            schema_file: None,
            limits: Limits {
                log,
                kept_event: 4096,
                ..Limits::default()
            },
        };
        let format = settings::format(format);
        let read = ReadOptions {
            statements: encoder(&format).statements(),
            read_size,
            ..ReadOptions::default()
        };
        let (mut disk, mut lines) = (SmallDisk::default(), Lines::default());
        let result = within(FIXED_MEMORY + MEMORY_PER_BYTE * file.len(), || {
            print(pieces, decode, &read, &format, trims, &mut disk, &mut lines)
        });
        assert_retention_keeps_tables(&mut disk);
        (!disk.is_full() && !lines.is_full).then_some((result, lines))
    };
    let Some((result, lines)) = run(ROOMY, 4096, &mut [&file[..]].into_iter()) else {
        return false;
    };
    // The bytes are inverted, so that zeros give the largest sizes, which run fastest.
    let tiny = LogSizes {
        frame: usize::from(!frame) + 1,
        segment: u64::from(!segment) * 16 + 1,
        batch: usize::from(!batch) * 4 + 1,
    };
    let pieces = &mut settings::cut(&file, !most, seed);
    if let Some((cut_result, cut_lines)) = run(tiny, usize::from(!read_size) + 1, pieces) {
        // Of two faults in one compressed event, either may be met first.
        assert_eq!(
            result.as_ref().ok(),
            cut_result.as_ref().ok(),
            "{result:?} and {cut_result:?}"
        );
        lines.assert_same(&cut_lines);
    }
    result == Ok(false) && !lines.whole().is_empty()
}

/// Works as `binspool decode` does. Returns whether the file ends inside an event.
fn print(
    pieces: &mut dyn Iterator<Item = &[u8]>,
    decode: DecodeOptions,
    read: &ReadOptions,
    format: &EncoderOptions,
    trims: bool,
    disk: &mut SmallDisk,
    lines: &mut Lines,
) -> Result<bool, String> {
    let mut out = Output::new(Box::new(lines), read.read_size);
    let mut decoder = Decoder::new(disk, decode).expect("the disk is empty");
    let mut reader = Reader::open(disk, read)
        .expect("the log is new")
        .expect("the log exists");
    decoder.start_file("binlog.000001");
    let mut encoder = encoder(format);
    let mut oldest = 1;
    for mut piece in pieces {
        loop {
            let has_more = decoder.feed(disk, &mut piece);
            decoder.notices().for_each(drop);
            catch_up(&mut reader, disk, &mut *encoder, &mut out)
                .map_err(|error| error.to_string())?;
            if !has_more.map_err(|error| error.to_string())? {
                break;
            }
        }
        assert!(piece.is_empty(), "the decoder left bytes unread");
        while trims && oldest < decoder.oldest_needed_segment() {
            disk.remove(&segment_name(oldest)).expect("it exists");
            oldest += 1;
        }
    }
    decoder.end_file().map_err(|error| error.to_string())
}

/// Retention may make any segment the first, and then keeps only what its header asks for.
fn assert_retention_keeps_tables(disk: &mut SmallDisk) {
    let mut frames = FrameReader::new(LogId::default(), 4096);
    let mut next = SegmentHeader::first_frame(1);
    while let Ok(frame) = frames.next(disk, next) {
        next = frame.end.address;
        if matches!(frame.kind, RecordKind::Rows | RecordKind::LongRow) {
            let (rows, _) = RowsRecord::decode(frames.payload(&frame)).expect("it was written");
            let header = SegmentHeader::read(disk, LogId::default(), next.segment);
            assert!(
                rows.table.segment >= header.expect("it was written").oldest_needed,
                "the rows at {} need the table at {}",
                frame.address,
                rows.table
            );
        }
    }
}

/// Gives each event the checksum that its bytes call for, if the file has checksums.
fn mend_checksums(file: &mut [u8]) {
    const FLAGS_AT: usize = 17;
    const FILE_IN_USE: u8 = 1;
    let mut has_checksums = false;
    let mut rest = file.get_mut(MAGIC_SIZE..).unwrap_or_default();
    while let Some(size) = rest.get(9..13).map(|size| little_endian(size) as usize)
        && size >= HEADER_SIZE
        && let Some(event) = rest.split_off_mut(..size)
    {
        let (covered, checksum) = event.split_at_mut(size - 4);
        if covered[4] == kind::FORMAT_DESCRIPTION && covered.len() > HEADER_SIZE {
            covered[FLAGS_AT] &= !FILE_IN_USE;
            has_checksums = covered.last() == Some(&1);
        }
        if has_checksums {
            checksum.copy_from_slice(&crc32fast::hash(covered).to_le_bytes());
        }
    }
}
