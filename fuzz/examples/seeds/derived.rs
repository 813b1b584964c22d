//! Seeds that the engine makes of a binlog.

use binspool_capture::capture::Limits;
use binspool_capture::decode::{DecodeOptions, Decoder};
use binspool_capture::spool::OnStatement;
use binspool_fuzz::values::{ENCODINGS, OPS, SPECIALS, encoding};
use binspool_fuzz::{SETTINGS, log};
use binspool_log::disk::MemoryDisk;
use binspool_log::storage::{
    FrameReader, LogId, LogSizes, RecordKind, RowsRecord, SegmentHeader, columns,
};
use binspool_types::charset::Charset;
use binspool_types::filter::Filter;
use binspool_types::row::{ColumnLayout, TableName};

use crate::save;

pub fn derive(name: &str, binlog: &[u8]) {
    let tiny = LogSizes {
        frame: 64,
        segment: 1500,
        batch: 1,
    };
    // Without its last byte, the file leaves a transaction open.
    let kept = match name {
        "mariadb-savepoints" => Some(&binlog[..binlog.len() - 1]),
        "mysql-xa" | "mysql-json" | "mariadb-compressed" => Some(binlog),
        _ => None,
    };
    if let Some(binlog) = kept {
        save("log", name, [0; SETTINGS], &log::pack(&spool(binlog, tiny)));
    }
    if !name.ends_with("-xa") && !name.ends_with("-savepoints") && !name.ends_with("-compressed") {
        save_rows(name, &mut spool(binlog, Limits::default().log));
    }
}

fn spool(mut binlog: &[u8], log: LogSizes) -> MemoryDisk {
    let options = DecodeOptions {
        filter: Filter::default(),
        on_statement: OnStatement::Stop,
        schema_file: None,
        limits: Limits {
            log,
            ..Limits::default()
        },
    };
    let mut disk = MemoryDisk::default();
    let mut decoder = Decoder::new(&mut disk, options).unwrap();
    decoder.start_file("binlog.000001");
    while decoder.feed(&mut disk, &mut binlog).unwrap() {}
    disk
}

fn save_rows(name: &str, disk: &mut MemoryDisk) {
    let mut frames = FrameReader::new(LogId::default(), 4096);
    let (mut next, mut count) = (SegmentHeader::first_frame(1), 0);
    while let Ok(frame) = frames.next(disk, next) {
        next = frame.end.address;
        if frame.kind != RecordKind::Rows {
            continue;
        }
        let payload = frames.payload(&frame).to_vec();
        let (RowsRecord { table, head, .. }, rows) = RowsRecord::decode(&payload).unwrap();
        let table = frames.next(disk, table).unwrap();
        let (record, _) = frames.record(disk, &table).unwrap();
        let layout = columns::decode(record, TableName::default()).unwrap();
        let absent = |columns: &[u8]| columns.first().map_or(0, |present| !present);
        let settings = [
            count,
            index_of(&OPS, &head.op),
            layout.columns.len() as u8 - 1,
            1,
            absent(head.first_columns),
            absent(head.second_columns),
            6,
            0,
        ];
        let mut bytes: Vec<u8> = layout.columns.iter().flat_map(describe).collect();
        bytes.extend(rows);
        count += 1;
        save("values", &format!("{name}-{count}"), settings, &bytes);
    }
}

fn describe(column: &ColumnLayout) -> [u8; 6] {
    let [kind, size, detail] = (0..=u16::MAX)
        .map(u16::to_le_bytes)
        .flat_map(|[size, detail]| (0..ENCODINGS).map(move |kind| [kind, size, detail]))
        .find(|&[kind, size, detail]| encoding(kind, size, detail) == column.encoding)
        .unwrap();
    let charset = index_of(Charset::ALL, &column.charset);
    let special = index_of(&SPECIALS, &column.special);
    [kind, size, detail, charset, special, column.unsigned.into()]
}

fn index_of<T: PartialEq>(choices: &[T], choice: &T) -> u8 {
    choices.iter().position(|it| it == choice).unwrap() as u8
}
