//! Peak memory against the size of one event, which holds one blob.

use std::io::BufRead;

use binspool_benches::debezium::{Debezium, LEAN_JVM};
use binspool_tests::{Process, workload};

use crate::{TO_JSON, chart, plain_capture};

const EVENT_MIB: [usize; 4] = [1, 16, 64, 256];

pub fn compare(debezium: &Debezium) {
    let server = debezium.server;
    println!("| Event, MiB | binspool, peak MiB | Debezium, peak MiB |\n|--:|--:|--:|");
    let groups = EVENT_MIB.map(|mib| {
        server.execute("TRUNCATE bench.big_blob");
        let (place, capture) = (debezium.place(), plain_capture(server));
        capture.catch_up();
        server.script(format!("SET @mib = {mib};\n{}", workload::BLOB));

        let commands = [
            capture.command("run", &TO_JSON),
            debezium.command(&place, &LEAN_JVM, 1),
        ];
        let peaks = commands.map(|mut command| {
            let mut run = Process::spawn(&mut command).measured();
            let printed = run.stdout().skip_until(b'\n').unwrap();
            let finished = run.finish();
            (finished.code == Some(0) && printed > mib << 20).then(|| finished.usage().peak_mib())
        });
        let [own, peer] = peaks.map(chart::label);
        println!("| {mib} | {own} | {peer} |");
        (format!("{mib} MiB event"), peaks)
    });
    chart::draw("memory", "Peak resident memory, in MiB", &groups);
}
