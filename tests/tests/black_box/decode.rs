//! `decode`: binlog files, with no server.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::{env, fs, thread};

use binspool_tests::{Event, Finished, Process, Server, binspool, binspool_command, events, skip};
use serde_json::json;

use crate::support::{insert, servers, story};

fn decode_file(bytes: &[u8]) -> Finished {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    binspool(&["decode", file.path().to_str().unwrap()])
}

/// A binlog with the changes `c1 | c2 c3`, and the events of its last transaction.
fn sample(server: &Server) -> (Vec<u8>, Vec<Event>) {
    insert(server, [1]);
    let last = server.position();
    server
        .execute("BEGIN; INSERT INTO d.t VALUES (2, 'x'); INSERT INTO d.t VALUES (3, 'y'); COMMIT");
    let path = server.binlog_path(&last.file);
    let mut events = events(&path);
    events.retain(|event| event.offset >= last.offset);
    (fs::read(path).unwrap(), events)
}

#[test]
fn public_files_have_the_rows_that_their_index_counts() {
    let Some(dir) = env::var_os("TESTBED_BINLOGS") else {
        return skip("TESTBED_BINLOGS names no directory of binlog files");
    };
    let dir = Path::new(&dir);
    let index = fs::read_to_string(dir.join("index.tsv")).unwrap();
    let mut lines = index.lines().map(|l| l.split('\t').collect::<Vec<_>>());
    let header = lines.next().unwrap();
    let (mut files, mut wrong) = (0, Vec::new());
    for line in lines {
        let field = |name| line[header.iter().position(|&h| h == name).unwrap()];
        let path = dir.join(field("file"));
        let decoded = binspool(&["decode", "--on-statement", "skip", path.to_str().unwrap()]);
        let changes = decoded.json();
        let found = ["c", "u", "d"].map(|op| changes.iter().filter(|c| c["op"] == op).count());
        let expected =
            ["inserted", "updated", "deleted"].map(|n| field(n).parse::<usize>().unwrap());
        if decoded.code != Some(0) || found != expected {
            let said = decoded.stderr.lines().last().unwrap_or_default();
            wrong.push(format!(
                "{}: {found:?}, not {expected:?}. {said}",
                field("file")
            ));
        }
        files += 1;
    }
    assert!(files > 0 && wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn standard_input_is_a_file_too() {
    for server in servers() {
        let (bytes, _) = sample(&server);
        let mut command = binspool_command();
        let mut decode = Process::spawn(command.args(["decode", "-"]).stdin(Stdio::piped()));
        let mut input = decode.stdin();
        thread::spawn(move || bytes.chunks(7).try_for_each(|piece| input.write_all(piece)));
        assert_eq!(story(&decode.finish().success().json()), "c1 | c2 c3");
    }
}

#[test]
fn a_file_that_ends_inside_a_transaction_gives_the_whole_ones_and_a_notice() {
    for server in servers() {
        let (bytes, events) = sample(&server);
        let whole = decode_file(&bytes).success();
        for event in &events {
            for end in [
                event.offset + 5,
                event.offset + event.size - 1,
                event.offset + event.size,
            ] {
                if end < bytes.len() as u64 {
                    let decoded = decode_file(&bytes[..end as usize]).success();
                    assert_eq!(story(&decoded.json()), "c1", "cut at {end}");
                    let notices = |finished: &Finished| finished.stderr.lines().count();
                    assert!(notices(&decoded) > notices(&whole), "cut at {end}");
                }
            }
        }
    }
}

#[test]
fn damage_is_reported_with_its_offset_and_none_of_its_transaction_appears() {
    for server in servers() {
        let (bytes, events) = sample(&server);
        for event in &events {
            // The timestamp, the type, the body's ends and the checksum.
            for within in [0, 4, 19, event.size - 5, event.size - 1] {
                let mut damaged = bytes.clone();
                damaged[(event.offset + within) as usize] ^= 0x10;
                let decoded = decode_file(&damaged).failure(3, &[&event.offset.to_string()]);
                assert_eq!(story(&decoded.json()), "c1", "byte {within} of {event:?}");
            }
        }
    }
}

#[test]
fn a_file_that_is_no_binlog() {
    for bytes in [&b"SELECT 'this is no binlog';\n"[..], b"", b"\xfebi"] {
        assert_eq!(decode_file(bytes).failure(3, &["binlog", "0"]).stdout, "");
    }
}

#[test]
fn columns_that_nothing_names_are_numbered_with_one_warning() {
    for server in servers() {
        server.execute("FLUSH BINARY LOGS");
        insert(&server, [1, 2]);
        let file = server.binlog_path(&server.position().file);
        let decoded = decode_file(&fs::read(file).unwrap()).success();
        assert_eq!(decoded.json()[1]["after"], json!({"@1": 2, "@2": null}));
        assert_eq!(decoded.stderr.matches("d.t").count(), 1, "{decoded:?}");
    }
}
