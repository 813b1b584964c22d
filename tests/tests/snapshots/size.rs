//! Cells and tables far larger than the memory that binspool may use.

use std::io::BufRead;

use base64::prelude::{BASE64_STANDARD, Engine};
use binspool_tests::workload::{self, fill_wide};
use binspool_tests::{Capture, Server, Version, announce, sized};

const MEMORY_LIMIT: u64 = 32 << 20;

#[track_caller]
fn copy_within_the_limit(what: &str, server: &Server) -> Capture {
    let capture = Capture::new(server, &["--snapshot"]);
    let run = capture.spawn("run", &["--until", "end"]).measured();
    let usage = run.finish().success().usage();
    announce(&format!(
        "snapshot of {what} on {}: {:.1} MiB",
        server.version(),
        usage.peak_mib()
    ));
    assert!(usage.peak_rss <= MEMORY_LIMIT);
    capture
}

#[test]
fn a_giant_cell_is_copied_whole() {
    let mib = sized(64, 256);
    for version in Version::selected() {
        let server = Server::shared(version);
        server.script(format!(
            "{}\nALTER TABLE big_blob ENGINE = MyISAM; SET sql_log_bin = 0, @mib = {mib};\n{}
             INSERT INTO big_blob VALUES (0, 'before'), (2, 'after');",
            workload::SCHEMA,
            workload::BLOB
        ));
        let changes = copy_within_the_limit(&format!("a {mib} MiB blob"), &server)
            .read(&[])
            .json();
        let bodies = changes.iter().map(|it| {
            BASE64_STANDARD
                .decode(it["after"]["body"].as_str().unwrap())
                .unwrap()
        });
        let unit = server.session().raw_rows("SELECT UNHEX(SHA2('blob', 512))");
        let giant = unit[0][0].as_ref().unwrap().repeat(mib * 16384);
        assert!(
            bodies.eq([b"before".to_vec(), giant, b"after".to_vec()]),
            "other bytes"
        );
    }
}

#[test]
fn the_wide_table_is_copied_in_key_order() {
    let rows = sized(150_000, 1_000_000);
    for version in Version::selected_where(Version::runs_wide_workloads) {
        let server = Server::start(version, &workload::ROOMY);
        server.script(workload::SCHEMA);
        fill_wide(&server, rows);
        let capture = copy_within_the_limit(&format!("{rows} wide rows"), &server);
        let mut read = capture.spawn("read", &[]);
        let mut found = 0;
        for line in read.stdout().lines() {
            found += 1;
            let start = format!(r#"{{"op":"r","before":null,"after":{{"id":{found},"#);
            assert!(line.unwrap().starts_with(&start), "row {found}");
        }
        assert_eq!(found, rows);
    }
}
