//! The `http://` and `https://` sink.

use std::fs;
use std::time::{Duration, Instant};

use binspool_tests::{
    Capture, Certificates, Server, SharedServer, announce, binspool, sized, wait_until, workload,
};
use serde_json::Value;

use crate::endpoint::{Endpoint, Reply};
use crate::support::{
    LEDGER, any_version, deliver_within_bound, kill_often, sink_status, under_load, wait_for_state,
    wide_server, wide_version,
};

fn refuse(text: &str) -> Reply {
    Reply::Refuse(text.to_owned())
}

/// A log of one transaction with this many rows, each of which has its id in `memo`.
fn ledger(rows: u32) -> (SharedServer, Capture) {
    let server = Server::shared(any_version());
    server.execute(LEDGER);
    let capture = Capture::begin(&server, &[]);
    let rows: Vec<_> = (0..rows).map(|id| format!("({id}, 0, '<{id}>')")).collect();
    server.execute(&format!(
        "INSERT INTO shop.ledger VALUES {}",
        rows.join(",")
    ));
    (server, capture)
}

#[test]
fn an_endpoint_that_drops_repeats_has_each_change_once_after_kills_and_lost_answers() {
    let server = Server::shared(any_version());
    server.execute(LEDGER);
    let endpoints = [("json", 200_000), ("nifi", 20_000)].map(|(format, size)| {
        let (endpoint, mut rng) = (Endpoint::start(None), fastrand::Rng::with_seed(size));
        endpoint.decide(move |_| match rng.u8(..40) {
            0 | 1 => Reply::AcceptInSilence,
            2 => refuse("503 -"),
            3 => Reply::AcceptEndlessly,
            _ => Reply::Accept,
        });
        let url = format!(
            "{}/in?format={format}&batch-bytes={size}&timeout=200ms",
            endpoint.origin
        );
        (endpoint, format!("--sink={url}"), format, size)
    });
    let capture = Capture::begin(&server, &[&endpoints[0].1, &endpoints[1].1]);
    under_load(&server, || {
        let progress = || endpoints[0].0.received().requests.len();
        kill_often(&capture, progress, |_| {});
    });
    endpoints
        .iter()
        .for_each(|it| it.0.decide(|_| Reply::Accept));
    capture.catch_up();
    for (endpoint, _, format, size) in &endpoints {
        assert!(
            endpoint.lines() == capture.read(&["--format", format]).stdout,
            "{format}"
        );
        let received = endpoint.received();
        assert!(received.requests.iter().all(|it| it.length() <= *size));
        announce(&format!(
            "{format}: {} requests, {} repeats",
            received.requests.len(),
            received.repeats
        ));
    }
    assert!(endpoints.iter().any(|it| it.0.received().repeats > 0));
}

#[test]
fn a_batch_whose_answer_never_came_is_sent_again_as_it_was_whatever_the_options_are_now() {
    let ((_server, capture), endpoint) = (ledger(50), Endpoint::start(None));
    let sink = |parameters| format!("--sink={}/in?{parameters}", endpoint.origin);
    let post_and_die = |parameters| {
        endpoint.decide(|_| Reply::AcceptInSilence);
        let before = endpoint.received().requests.len();
        let run = capture.start(&[&sink(parameters)]);
        run.wait_for("a request", || endpoint.received().requests.len() > before);
        run.kill();
    };
    post_and_die("format=json");
    // A refused login says nothing of whether the first request has counted.
    endpoint.decide(|_| refuse("401 -"));
    capture.run_to_end(&[&sink("")]).failure(2, &["401"]);
    endpoint.decide(|_| Reply::Accept);
    let other = sink("format=canal&batch-bytes=1kB");
    capture.run_to_end(&[&other]).success();
    assert_eq!(endpoint.lines(), capture.read(&[]).stdout);
    assert_eq!(endpoint.received().repeats, 1);

    // A sink that starts over is not taken for a repeat, and a batch that has rotted is not sent.
    let name = sink_status(&capture, "http")["name"].clone();
    let remove = ["--remove", name.as_str().unwrap()];
    capture.spawn("consumers", &remove).finish().success();
    post_and_die("format=json");
    assert_eq!(endpoint.lines(), capture.read(&[]).stdout.repeat(2));
    let mut files = capture.files().into_iter();
    let batch = files.find(|it| it.ends_with("batch")).unwrap();
    fs::write(
        &batch,
        fs::read_to_string(&batch).unwrap().replace("<7>", "<8>"),
    )
    .unwrap();
    endpoint.decide(|_| Reply::Accept);
    capture
        .run_to_end(&[&sink("")])
        .failure(3, &["damaged", "Delete the file"]);
    fs::remove_file(batch).unwrap();
    capture.run_to_end(&[&sink("")]).success();
    assert_eq!(endpoint.lines(), capture.read(&[]).stdout.repeat(3));
}

#[test]
fn a_busy_endpoint_is_left_alone_for_as_long_as_it_asks_and_a_signal_ends_the_wait() {
    let ((_server, capture), endpoint) = (ledger(1), Endpoint::start(None));
    let mut answers = [
        "408 -",
        "425 -",
        "429 -\r\nRetry-After: 2",
        "503 -\r\nDate: Sun, 06 Nov 1994 08:49:37 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:49:39 GMT",
        "500 -\r\nRetry-After: 3000",
    ]
    .into_iter();
    endpoint.decide(move |_| answers.next().map_or(Reply::Accept, refuse));
    let sink = format!("--sink={}", endpoint.origin);
    let run = capture.start(&[&sink]);
    run.wait_for("the last answer", || {
        sink_status(&capture, "http")
            .to_string()
            .contains("status 500")
    });
    assert_eq!(sink_status(&capture, "http")["state"], "retrying");
    let began = Instant::now();
    run.terminate().success();
    assert!(began.elapsed() < Duration::from_secs(10));
    capture.run_to_end(&[&sink]).success();
    assert_eq!(endpoint.lines(), capture.read(&[]).stdout);
    let requests = &endpoint.received().requests;
    assert!(requests.len() == 6 && requests.iter().all(|it| it.key() == requests[0].key()));
    for asked in [2, 3] {
        assert!(requests[asked + 1].at - requests[asked].at >= Duration::from_secs(2));
    }
}

#[test]
fn an_answer_that_retrying_cannot_mend_stops_the_sink_and_no_redirect_is_followed() {
    let (_server, capture) = ledger(3);
    let (endpoint, elsewhere) = (Endpoint::start(None), Endpoint::start(None));
    let sink = format!("--sink={}/in", endpoint.origin);
    let redirect = format!("307 -\r\nLocation: {}/new", elsewhere.origin);
    for (answer, words) in [
        (&*redirect, ["no redirect", &elsewhere.origin]),
        ("404 -\r\n\r\nno such\nhook", ["404", "no such hook"]),
        ("403 -", ["403", "right to post"]),
    ] {
        let answer = answer.to_owned();
        endpoint.decide(move |_| refuse(&answer));
        let stopped = capture.run_to_end(&[&sink]).failure(3, &words);
        assert!(
            !stopped.stderr.contains("binspool skip"),
            "no change is at fault"
        );
    }
    assert!(elsewhere.received().requests.is_empty());
    for (option, word) in [
        ("--delivery=eager", "committed"),
        ("--standby", "cannot fence"),
    ] {
        capture
            .spawn("run", &[&sink, option])
            .finish()
            .failure(2, &[word]);
    }
    endpoint.decide(|_| Reply::Accept);
    capture.run_to_end(&[&sink]).success();
    assert_eq!(endpoint.lines(), capture.read(&[]).stdout);
}

#[test]
fn batches_shrink_to_the_endpoints_limit_and_only_the_changes_that_it_refuses_are_skipped() {
    let ((server, capture), endpoint) = (ledger(2000), Endpoint::start(None));
    server.execute(
        "CREATE TABLE shop.files (id INT PRIMARY KEY, body LONGTEXT);
         INSERT INTO shop.files VALUES (1, 'a'), (2, REPEAT('<large>', 1500000)), (3, 'c')",
    );
    endpoint.received().most_bytes = 150_000;
    endpoint.decide(
        |request| match String::from_utf8_lossy(&request.body).contains("<1234>") {
            true => refuse("422 -\r\n\r\nbad memo"),
            false => Reply::Accept,
        },
    );
    let url = format!("{}/in", endpoint.origin);
    for words in [["bad memo", "index 1234"], ["413", "index 1)"]] {
        capture.run_to_end(&["--sink", &url]).failure(3, &words);
        capture.spawn("skip", &[&url]).finish().success();
    }
    capture.run_to_end(&["--sink", &url]).success();
    let all = capture.read(&[]).stdout;
    let is_taken = |line: &&str| !line.contains("<1234>") && !line.contains("<large>");
    assert!(
        endpoint.lines()
            == all
                .split_inclusive('\n')
                .filter(is_taken)
                .collect::<String>()
    );
}

#[test]
fn an_endpoint_that_answers_before_it_reads_gets_the_whole_body() {
    let ((server, capture), endpoint) = (ledger(1), Endpoint::start(None));
    server.execute("CREATE TABLE shop.files AS SELECT REPEAT('x', 15000000) AS body");
    endpoint.received().answers_early = true;
    capture.run_to_end(&["--sink", &endpoint.origin]).success();
    let all = capture.read(&[]).stdout;
    wait_until("the endpoint to have every line", || {
        endpoint.lines() == all
    });
}

#[test]
fn named_sinks_on_one_endpoint_have_their_own_outboxes_and_rules() {
    let ((_server, capture), endpoint) = (ledger(300), Endpoint::start(None));
    let section = |name: &str, condition: &str| {
        format!(
            "[sinks.{name}]\nurl = '{}/in?batch-bytes=2kB'\n[[sinks.{name}.tables]]\nmatch = 'shop.ledger'\nwhere = '{condition}'\n",
            endpoint.origin
        )
    };
    let config = capture.scratch().join("binspool.toml");
    fs::write(
        &config,
        section("low", "id < 100") + &section("high", "id BETWEEN 200 AND 249"),
    )
    .unwrap();
    for _ in 0..2 {
        capture
            .run_to_end(&["--config", config.to_str().unwrap()])
            .success();
    }
    let lines = endpoint.lines();
    let changes = lines
        .lines()
        .map(|it| serde_json::from_str::<Value>(it).unwrap());
    let (low, high): (Vec<_>, Vec<_>) = changes
        .map(|it| (it["after"]["id"].as_u64().unwrap(), it["last"] == true))
        .partition(|it| it.0 < 100);
    assert_eq!(low, Vec::from_iter((0..100).map(|id| (id, id == 99))));
    assert_eq!(high, Vec::from_iter((200..250).map(|id| (id, id == 249))));
}

#[test]
fn tokens_go_over_tls_may_be_rotated_and_show_nowhere() {
    let ((server, capture), certificates) = (ledger(1), Certificates::new());
    let endpoint = Endpoint::start(Some(&certificates));
    let headers = capture.scratch().join("headers");
    let save = |token| {
        let text = format!("\u{feff}# shop\r\n\r\nAuthorization: Bearer {token} \r\nX-Team: a\r\n");
        fs::write(&headers, text).unwrap();
    };
    let demand = |token: &'static str| {
        endpoint.decide(
            move |request| match request.headers["authorization"].ends_with(token) {
                true => Reply::Accept,
                false => refuse(&format!(
                    "401 -\r\n\r\nnot for {} {:?}",
                    request.line, request.headers
                )),
            },
        );
    };
    let url = |ca: &str| {
        format!(
            "{}/hooks/s3cr3tA?sig=s3cr3tB%2F&header-file={}&query.format=x&ssl-ca={}",
            endpoint.origin,
            headers.display(),
            certificates.path(ca)
        )
    };
    let check = |ca| {
        let (dir, url) = (capture.dir().display().to_string(), url(ca));
        binspool(&[
            "check",
            "--dir",
            &dir,
            "--source",
            &server.url(),
            "--sink",
            &url,
        ])
    };
    save("s3cr3tC");
    let mut ended = vec![check("ca.pem").success(), check("other-ca.pem")];
    assert!(ended[1].code != Some(0) && ended[1].stdout.contains("certificate"));
    assert!(endpoint.received().requests.is_empty() && !capture.dir().join("outbox").exists());

    demand("s3cr3tC");
    let run = capture.start(&["--sink", &url("ca.pem")]);
    let wait_for_lines =
        |count| run.wait_for("a line", || endpoint.lines().lines().count() == count);
    wait_for_lines(1);
    save("s3cr3tD");
    demand("s3cr3tD");
    server.execute("UPDATE shop.ledger SET n = 1");
    wait_for_lines(2);
    demand("another");
    server.execute("UPDATE shop.ledger SET n = 2");
    wait_for_state(&run, &capture, "https", "stopped");
    ended.push(capture.spawn("status", &["--json"]).finish());
    ended.push(run.terminate());
    assert!(
        ended[3].stderr.contains("401 (not for POST"),
        "{}",
        ended[3].stderr
    );
    ended.push(
        capture
            .spawn("skip", &[&url("ca.pem").replace("/hooks", "/x")])
            .finish(),
    );
    ended.push(capture.spawn("run", &[&url("ca.pem")]).finish());

    let first = &endpoint.received().requests[0];
    assert_eq!(
        first.line,
        "POST /hooks/s3cr3tA?sig=s3cr3tB%2F&format=x HTTP/1.1"
    );
    assert_eq!(first.headers["x-team"], "a");
    assert_eq!(first.headers["content-type"], "application/x-ndjson");
    let stored = capture.files().into_iter().map(|path| {
        format!(
            "{path:?} {}",
            String::from_utf8_lossy(&fs::read(&path).unwrap())
        )
    });
    for text in ended
        .into_iter()
        .map(|it| it.stdout + &it.stderr)
        .chain(stored)
    {
        assert!(!text.contains("s3cr3t"), "{text}");
    }
}

#[test]
fn a_giant_update_passes_in_bounded_memory() {
    let ((server, rows), endpoint) = (wide_server(wide_version(), &[]), Endpoint::start(None));
    let capture = Capture::begin(&server, &[]);
    server.script(workload::WIDE_UPDATE);
    deliver_within_bound(&capture, &endpoint.origin, rows);
    assert_eq!(
        workload::check_wide_update(&server, endpoint.reader()),
        rows
    );
    assert!(
        endpoint
            .received()
            .requests
            .iter()
            .all(|it| it.length() <= 1_000_000)
    );
}

#[test]
fn a_giant_cell_goes_alone_and_in_bounded_memory() {
    let (server, endpoint) = (
        Server::start(wide_version(), &workload::ROOMY),
        Endpoint::start(None),
    );
    server.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, body LONGTEXT)");
    let (capture, size) = (Capture::begin(&server, &[]), sized(80 << 20, 500 << 20));
    server.execute(&format!(
        "INSERT INTO d.t VALUES (1, ''), (2, REPEAT('x', {size})), (3, '')"
    ));
    let run = capture.spawn("run", &["--sink", &endpoint.origin, "--until", "end"]);
    let peak = run.measured().finish().success().usage().peak_mib();
    announce(&format!(
        "http: a cell of {} MiB took {peak:.1} MiB",
        size >> 20
    ));
    assert!(peak < 64.0, "{peak} MiB");
    assert!(endpoint.lines() == capture.read(&[]).stdout);
    let requests = &endpoint.received().requests;
    let are_giant: Vec<_> = requests.iter().map(|it| it.length() > size).collect();
    assert_eq!(are_giant, [false, true, false]);
}
