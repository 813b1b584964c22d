//! The `file:` sink, and through it what all sinks share.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use binspool_tests::{Capture, Server, binspool, workload};

use crate::support::{
    LEDGER, any_version, deliver_within_bound, kill_often, sink_status, under_load, wide_server,
    wide_version,
};

fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "jsonl"));
    paths.sort();
    paths
}

pub fn contents(dir: &Path) -> String {
    let bytes = files(dir).into_iter().flat_map(|it| fs::read(it).unwrap());
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}

fn sink(dir: &Path, parameters: &str) -> String {
    format!("--sink=file:{}?{parameters}", dir.display())
}

#[test]
fn kills_leave_every_change_once_in_each_of_two_sinks() {
    let server = Server::shared(any_version());
    let out = tempfile::tempdir().unwrap();
    let (json, nifi) = (out.path().join("json"), out.path().join("a/nifi"));
    let sinks = [
        sink(&json, "rotate-bytes=64KiB"),
        sink(&nifi, "format=nifi"),
    ];
    let capture = Capture::begin(&server, &[&sinks[0], &sinks[1]]);
    server.execute(LEDGER);
    let size = || {
        files(&json)
            .iter()
            .map(|it| it.metadata().unwrap().len())
            .sum::<u64>()
    };
    under_load(&server, || kill_often(&capture, size, |_| {}));
    capture.catch_up();

    assert!(contents(&json) == capture.read(&[]).stdout);
    assert!(contents(&nifi) == capture.read(&["--format", "nifi"]).stdout);
    let files = files(&json);
    assert!(files.len() > 2, "{files:?}");
    for file in &files[..files.len() - 1] {
        let bytes = fs::read(file).unwrap();
        assert!(
            bytes.len() >= 64 << 10 && bytes.ends_with(b"\n"),
            "{file:?}"
        );
    }
}

#[test]
fn an_old_file_is_closed_while_nothing_happens_and_may_then_be_taken_away() {
    let server = Server::shared(any_version());
    let out = tempfile::tempdir().unwrap();
    let capture = Capture::new(&server, &[&sink(out.path(), "rotate-time=1s&exclude=d.x*")]);
    let run = capture.start(&[]);
    server.execute("CREATE DATABASE d");
    run.wait_for("a second file", || files(out.path()).len() == 2);
    run.terminate().success();
    fs::remove_file(&files(out.path())[0]).unwrap();
    server.execute("CREATE TABLE d.x1 (a INT); INSERT INTO d.x1 VALUES (1); DROP DATABASE d");
    capture.catch_up();
    let rest = contents(out.path());
    assert!(rest.lines().count() == 1 && rest.contains("DROP"), "{rest}");
}

#[test]
fn a_failing_sink_holds_up_nothing_shows_why_and_catches_up() {
    let server = Server::shared(any_version());
    let out = tempfile::tempdir().unwrap();
    let [busy, good, refused] = ["busy", "good", "refused"].map(|name| out.path().join(name));
    fs::create_dir(&busy).unwrap();
    let lock = File::open(&busy).unwrap();
    lock.lock().unwrap();
    fs::create_dir(&refused).unwrap();
    fs::write(refused.join("mine.jsonl"), "{}").unwrap();

    let capture = Capture::begin(&server, &[]);
    server.execute(&format!(
        "{LEDGER}; INSERT INTO shop.ledger VALUES (1, 1, 'x')"
    ));
    let sinks = [&busy, &good, &refused].map(|dir| sink(dir, ""));
    let run = capture.start(&sinks.each_ref().map(String::as_str));
    let status = |dir: &Path| sink_status(&capture, &format!("file:{}", dir.display()));
    run.wait_for("the three states", || {
        status(&busy)["state"] == "retrying"
            && status(&refused)["state"] == "stopped"
            && status(&good)["next_txn"] == 4
    });
    assert_eq!(status(&busy)["lag_transactions"], 3);
    let text = capture.spawn("status", &[]).finish().success().stdout;
    assert!(
        text.contains("another binspool") && text.contains("mine.jsonl"),
        "{text}"
    );

    drop(lock);
    run.wait_for("the retry", || status(&busy)["next_txn"] == 4);
    run.terminate().success();
    assert_eq!(contents(&busy), capture.read(&[]).stdout);
    assert_eq!(contents(&busy), contents(&good));
    capture
        .run_to_end(&[&sinks[2]])
        .failure(3, &["refused", "mine.jsonl"]);
    let check = binspool(&["check", "--source", &server.url(), &sinks[1], &sinks[2]]);
    assert!(
        check
            .stdout
            .contains("ok    sink: its checkpoint is at txn 4")
    );
    check.failure(3, &["sink"]);
}

#[test]
fn a_target_that_has_lost_its_checkpoint_or_is_of_a_gone_history_is_refused() {
    let server = Server::shared(any_version());
    let out = tempfile::tempdir().unwrap();
    let (dir, sink) = (out.path().join("out"), sink(&out.path().join("out"), ""));
    let capture = Capture::begin(&server, &[&sink]);
    server.execute(LEDGER);
    capture.catch_up();

    server.execute("INSERT INTO shop.ledger VALUES (1, 1, 'the later log misses this')");
    let later = Capture::begin(&server, &[]);
    later
        .run_to_end(&[&sink])
        .failure(3, &["another log", "starts at"]);

    fs::remove_dir_all(&dir).unwrap();
    capture.run_to_end(&[]).failure(3, &["checkpoint is gone"]);
    let name = format!("file:{}", dir.display());
    capture
        .spawn("consumers", &["--remove", &name])
        .finish()
        .success();
    capture.catch_up();
    assert_eq!(contents(&dir), capture.read(&[]).stdout);
}

#[test]
fn a_giant_update_passes_in_bounded_memory() {
    let (server, rows) = wide_server(wide_version(), &[]);
    let capture = Capture::begin(&server, &[]);
    server.script(workload::WIDE_UPDATE);
    let out = capture.scratch().join("out");
    deliver_within_bound(&capture, &format!("file:{}", out.display()), rows);
    let nothing: Box<dyn Read> = Box::new(io::empty());
    let lines = files(&out).into_iter().fold(nothing, |before, path| {
        Box::new(before.chain(File::open(path).unwrap()))
    });
    assert_eq!(
        workload::check_wide_update(&server, BufReader::new(lines)),
        rows
    );
}

#[test]
fn files_are_as_private_as_the_log_unless_a_mode_or_their_directory_says_otherwise() {
    use std::os::unix::fs::PermissionsExt;
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let server = Server::shared(any_version());
    server.execute(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (1)",
    );
    for (parameters, existing, expected) in [
        ("", None, [0o700, 0o600]),
        ("?mode=660", None, [0o770, 0o660]),
        ("", Some(0o750), [0o750, 0o640]),
    ] {
        let capture = Capture::new(&server, &["--from", "earliest"]);
        let out = capture.scratch().join("out");
        if let Some(existing) = existing {
            fs::create_dir(&out).unwrap();
            fs::set_permissions(&out, fs::Permissions::from_mode(existing)).unwrap();
        }
        let run = capture.command(
            "run",
            &[
                "--until",
                "end",
                "--sink",
                &format!("file:{}{parameters}", out.display()),
            ],
        );
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", r#"umask 022; exec "$0" "$@""#])
            .arg(run.get_program())
            .args(run.get_args());
        assert!(shell.output().unwrap().status.success());
        let files: Vec<_> = fs::read_dir(&out)
            .unwrap()
            .map(|entry| [mode(&out), mode(&entry.unwrap().path())])
            .collect();
        assert!(
            !files.is_empty() && files.iter().all(|modes| *modes == expected),
            "{parameters}: {files:?}"
        );
    }
}
