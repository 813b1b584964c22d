//! The core alone, on a disk in memory, with binlogs that a real server has just written.

use std::fs;
use std::hint::black_box;
use std::io::{self, Write};

use binspool_benches::{WORKLOADS, start_server};
use binspool_capture::capture::Limits;
use binspool_capture::decode::{DecodeOptions, Decoder};
use binspool_capture::spool::OnStatement;
use binspool_formats::{Destination, EncoderOptions, Format, encoder};
use binspool_log::disk::MemoryDisk;
use binspool_log::read::{Entry, ReadOptions, ReadStep, Reader};
use binspool_types::filter::Filter;
use binspool_types::print::Output;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};

const ROWS: u64 = 20_000;
const READ_SIZE: usize = 256 << 10;

fn capture(binlog: &[u8], schema: &str) -> MemoryDisk {
    let mut disk = MemoryDisk::default();
    let options = DecodeOptions {
        filter: Filter::default(),
        on_statement: OnStatement::Stop,
        schema_file: Some(schema.into()),
        limits: Limits::default(),
    };
    let mut decoder = Decoder::new(&mut disk, options).unwrap();
    decoder.start_file("binlog.000001");
    for mut bytes in binlog.chunks(READ_SIZE) {
        while decoder.feed(&mut disk, &mut bytes).unwrap() {}
    }
    disk
}

struct ByteCounter(u64);

impl Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += black_box(bytes).len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the size of the output.
fn render(disk: &mut MemoryDisk, format: Format) -> u64 {
    let mut encoder = encoder(&EncoderOptions {
        format,
        ..EncoderOptions::default()
    });
    let options = ReadOptions {
        statements: encoder.statements(),
        ..ReadOptions::default()
    };
    let mut reader = Reader::open(disk, &options).unwrap().unwrap();
    let mut counter = ByteCounter(0);
    let mut out = Output::new(Box::new(&mut counter), READ_SIZE);
    let visitor =
        &mut |entry: &mut Entry| encoder.encode(&mut entry.changes, Destination::Lines(&mut out));
    while reader.visit(disk, visitor).unwrap() == ReadStep::Worked {}
    out.flush().unwrap();
    drop(out);
    counter.0
}

fn core(criterion: &mut Criterion) {
    let server = start_server();
    let schema = server.dump_schema(&["bench"]);
    let binlogs = WORKLOADS.map(|workload| {
        (
            workload.name,
            fs::read(workload.run(&server, ROWS)).unwrap(),
        )
    });
    drop(server);
    for (name, binlog) in binlogs {
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(binlog.len() as u64));
        group.bench_function("capture, binlog bytes", |bencher| {
            bencher.iter(|| capture(&binlog, &schema))
        });
        let mut disk = capture(&binlog, &schema);
        for (label, format) in [
            ("render json, output bytes", Format::Json),
            ("render debezium, output bytes", Format::Debezium),
        ] {
            let size = render(&mut disk, format);
            assert!(size > ROWS, "{name} rendered too little to hold its rows");
            group.throughput(Throughput::Bytes(size));
            group.bench_function(label, |bencher| bencher.iter(|| render(&mut disk, format)));
        }
    }
}

criterion_group!(benches, core);
criterion_main!(benches);
