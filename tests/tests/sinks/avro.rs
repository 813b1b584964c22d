//! `format=avro`. The tests that `scripts/test-connect` runs have a real registry and a real reader.

use std::collections::BTreeMap;
use std::fs;
use std::io::BufReader;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread;

use binspool_tests::{
    Broker, Capture, PASSWORD, Registry, Server, Version, announce, binspool, workload,
};
use serde_json::{Value, json};

use crate::gateway::{Gateway, Request, answer};
use crate::kafka::broker;
use crate::support::{
    LEDGER, any_version, deliver_large_row, deliver_within_bound, differences, kill_often,
    sink_status, under_load, wait_for_state, wide_server, wide_version,
};

/// A registry that takes every schema, or answers with the status that it is given.
struct MockRegistry {
    port: u16,
    status: Arc<AtomicU16>,
}

impl MockRegistry {
    fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (port, status) = (
            listener.local_addr().unwrap().port(),
            Arc::<AtomicU16>::default(),
        );
        let forced = Arc::clone(&status);
        thread::spawn(move || {
            let mut schemas = Vec::<String>::new();
            for mut client in listener.incoming().flatten().map(BufReader::new) {
                let Ok(Request { line, body, .. }) = Request::read(&mut client) else {
                    continue;
                };
                let path = line.split(' ').nth(1).unwrap();
                let (is_new_version, forced) =
                    (path.ends_with("/versions"), forced.load(Ordering::Relaxed));
                if is_new_version && forced == 0 && !schemas.contains(&body) {
                    schemas.push(body.clone());
                }
                let (status, reply) = match (
                    path.strip_prefix("/schemas/ids/"),
                    schemas.iter().position(|it| *it == body),
                ) {
                    _ if forced >= 500 || forced > 0 && is_new_version => {
                        (forced, json!({"message": "as it was told"}))
                    }
                    _ if path == "/subjects" => (200, json!([])),
                    (Some(id), _) => (200, schemas[id.parse::<usize>().unwrap()].parse().unwrap()),
                    (None, Some(id)) => (200, json!({"id": id})),
                    (None, None) => (404, json!({"error_code": 40403})),
                };
                let _ = answer(client.get_mut(), &status.to_string(), &reply);
            }
        });
        Self { port, status }
    }
}

/// The sink, with the registry behind TLS and a login.
fn secured(broker: &Broker, port: u16, path: &str) -> String {
    let files = &broker.certificates;
    let gateway = Gateway::start(port, files);
    fs::write(files.path("registry-password"), PASSWORD).unwrap();
    format!(
        "{}?format=avro&schema-registry=https://127.0.0.1:{}{path}&schema-registry.ssl-ca={}&schema-registry.user=writer&schema-registry.password-file={}",
        broker.url(),
        gateway.port,
        files.path("ca.pem"),
        files.path("registry-password")
    )
}

/// Makes the topics of `d.t` and `d.days` differ from their tables, and has `diff` find and mend that.
fn find_and_mend_differences(server: &Server, capture: &Capture) {
    assert_eq!(capture.diff(&[]).success().stdout, "");
    server.execute("SET sql_log_bin = 0; USE d; UPDATE t SET `the price` = 7 WHERE id = 1; DELETE FROM t WHERE id = 200; DELETE FROM days");
    let found = differences(&capture.diff(&["--repair"]).success(), "kafka");
    assert!(found[0].starts_with(r#"days {"day":19782,"#), "{found:?}");
    assert_eq!(
        found[1..],
        [
            r#"t {"id":1} changed ["the price"]"#,
            r#"t {"id":200} extra []"#
        ]
    );
    assert_eq!(capture.diff(&[]).success().stdout, "");
}

const TABLES: &str = "CREATE DATABASE d; USE d;
    CREATE TABLE t (id INT PRIMARY KEY, `the price` DECIMAL(9, 2), memo TEXT); INSERT INTO t VALUES (1, 1.5, 'é'), (200, NULL, '');
    CREATE TABLE days (day DATE PRIMARY KEY); INSERT INTO days VALUES ('2024-02-29')";

#[test]
fn the_sink_waits_for_its_registry_and_stops_at_a_refusal_or_another_id() {
    let (broker, server, registry) = (
        broker(),
        Server::shared(any_version()),
        MockRegistry::start(),
    );
    let sink = secured(&broker, registry.port, "");
    let capture = Capture::begin(&server, &["--sink", &sink, "--name", "mock"]);
    let with = |sink: &str| {
        let (dir, source) = (capture.dir(), server.url());
        binspool(&[
            "run",
            "--until=end",
            "--name=mock",
            "--source",
            &source,
            "--dir",
            dir.to_str().unwrap(),
            "--sink",
            sink,
        ])
    };
    server.execute(TABLES);
    let wrong_user = sink.replace("user=writer", "user=reader");
    let refusal = with(&wrong_user).failure(2, &["401", "schema-registry.user"]);
    assert!(!refusal.stderr.contains(PASSWORD));
    with(&sink.replace("/ca.pem", "/other-ca.pem")).failure(2, &["schema registry", "certificate"]);
    let check = |sink: &str| binspool(&["check", "--source", &server.url(), "--sink", sink]).stdout;
    assert!(check(&wrong_user).contains("status 401") && !check(&sink).contains("registry"));

    registry.status.store(503, Ordering::Relaxed);
    let run = capture.spawn("run", &["--until", "end"]);
    wait_for_state(&run, &capture, "kafka", "retrying");
    registry.status.store(0, Ordering::Relaxed);
    run.finish().success();
    find_and_mend_differences(&server, &capture);

    server.execute("ALTER TABLE d.t ADD n INT; INSERT INTO d.t (id) VALUES (3)");
    registry.status.store(409, Ordering::Relaxed);
    capture
        .run_to_end(&[])
        .failure(3, &["mock.d.t-value", "as it was told"]);
    registry.status.store(0, Ordering::Relaxed);
    capture.catch_up();

    server.execute("INSERT INTO d.t (id) VALUES (4)");
    with(&secured(&broker, MockRegistry::start().port, "")).failure(3, &["schema id", "mock.d.t"]);
}

/// Avro's 32-bit floats reach Python as doubles.
fn is_alike(avro: &Value, json: &Value) -> bool {
    match (avro, json) {
        (Value::Object(avro), Value::Object(json)) => {
            let name = |it: &str| {
                it.replace("1st", "_1st")
                    .replace(['-', ' ', '`', '"', '$', '.'], "_")
            };
            let name = |it: &str| -> String {
                let unit = |it: char| {
                    if it.is_ascii() {
                        it.to_string()
                    } else {
                        format!("_u{:04x}", u32::from(it))
                    }
                };
                name(it).chars().map(unit).collect()
            };
            avro.len() == json.len()
                && json
                    .iter()
                    .all(|(key, json)| avro.get(&name(key)).is_some_and(|it| is_alike(it, json)))
        }
        (Value::Array(avro), Value::Array(json)) => {
            avro.len() == json.len() && avro.iter().zip(json).all(|(a, b)| is_alike(a, b))
        }
        (Value::Number(avro), Value::Number(json)) if avro.is_f64() && json.is_f64() => {
            avro == json
                || avro.as_f64().unwrap() as f32 == json.to_string().parse::<f32>().unwrap()
        }
        _ => avro == json,
    }
}

/// Each key has the values that `read` prints for it, once and in order. Returns their count.
#[track_caller]
fn assert_same_records(found: Vec<Value>, expected: Vec<Value>) -> usize {
    let by_key = |records: Vec<Value>| {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        // The sink sends more tombstones than `read` prints.
        for record in records.into_iter().filter(|it| !it["value"].is_null()) {
            let mut key = Vec::from_iter(
                record["key"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|it| it.1.to_string()),
            );
            key.sort();
            keys.entry((record["topic"].to_string(), key))
                .or_default()
                .push(record);
        }
        keys.into_values().flatten().collect::<Vec<_>>()
    };
    let (found, expected) = (by_key(found), by_key(expected));
    for (found, expected) in found.iter().zip(&expected) {
        assert!(is_alike(found, expected), "{found}\n{expected}");
    }
    assert!(found.len() == expected.len() && !found.is_empty());
    found.len()
}

#[test]
#[ignore = "it builds a registry; run scripts/test-connect"]
fn confluents_deserializer_reads_what_the_debezium_format_prints() {
    let (broker, registry) = (broker(), Registry::start());
    let cases = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("cases")).unwrap();
    let scripts = cases.map(|it| it.unwrap().path());
    let scripts = scripts.filter(|it| {
        it.to_str().unwrap().ends_with("_a.sql")
            || it.ends_with("more_types.sql")
            || it.ends_with("differs_zero_dates.sql")
    });
    let mut scripts: Vec<_> = scripts
        .map(|it| (Version::Mysql84, fs::read_to_string(it).unwrap()))
        .collect();
    scripts.push((Version::Mariadb118, "CREATE DATABASE maria; USE maria;
        CREATE TABLE t (u UUID PRIMARY KEY, a INET4, b INET6, j JSON, v VECTOR(2), z TEXT COMPRESSED, big BIGINT UNSIGNED);
        INSERT INTO t VALUES (UUID(), '10.0.0.1', '::1', '{\"a\": 1}', VEC_FromText('[1.1,-2]'), REPEAT('z', 999), 7); DELETE FROM t".into()));
    let variants = [
        ("usual", &[][..]),
        (
            "other",
            &[
                "--flat",
                "--no-tombstones",
                "--topic={name}",
                "--decimal=string",
                "--bigint-unsigned=precise",
            ],
        ),
    ];
    let (sink, mut count) = (
        format!(
            "{}?format=avro&schema-registry={}",
            broker.url(),
            registry.url()
        ),
        0,
    );
    for (nth, (version, script)) in scripts.iter().enumerate() {
        let server = Server::shared(*version);
        let capture = |(name, options): (&str, &[&'static str])| {
            let name = format!("{name}{nth}");
            let common = ["--sink", &sink, "--name", &name, "--on-unlogged=skip"];
            (
                Capture::begin(&server, &[&common, options].concat()),
                name,
                options.to_vec(),
            )
        };
        let captures = variants.map(capture);
        server.script(script);
        for (capture, name, options) in captures {
            capture.catch_up();
            let printed = capture.read(
                &[
                    &["--format=debezium", "--keyed", "--name", &name],
                    &options[..],
                ]
                .concat(),
            );
            count += assert_same_records(
                registry.dump(&broker, &format!(r"{name}(\..*)?")),
                printed.json(),
            );
        }
    }
    announce(&format!(
        "confluent-kafka has read {count} records of {} scripts",
        scripts.len()
    ));
}

#[test]
#[ignore = "it builds a registry; run scripts/test-connect"]
fn ddl_makes_new_versions_until_the_registry_refuses_one() {
    let (broker, server, registry) = (broker(), Server::shared(any_version()), Registry::start());
    let set_compatibility = |level: &str| {
        let reply = registry.request(
            "PUT",
            "/config",
            &json!({"compatibility": level}).to_string(),
        );
        assert!(reply.to_string().contains(level), "{reply}");
    };
    set_compatibility("BACKWARD");
    let sink = secured(&broker, registry.port(), Registry::PATH);
    let capture = Capture::begin(&server, &["--sink", &sink, "--name", "evolve"]);
    server.execute(&format!(
        "{TABLES}; ALTER TABLE t ADD a INT; INSERT INTO t (id) VALUES (3);
         ALTER TABLE t ADD b DECIMAL(5, 2) NOT NULL DEFAULT -1.5, ADD c ENUM('x', 'y') NOT NULL DEFAULT 'y'; INSERT INTO t (id) VALUES (4);
         ALTER TABLE t MODIFY a BIGINT, DROP memo; INSERT INTO t (id) VALUES (5);
         ALTER TABLE t MODIFY `the price` DECIMAL(10, 3); UPDATE t SET `the price` = 2 WHERE id = 5;
         CREATE TABLE e (id INT PRIMARY KEY); INSERT INTO e VALUES (1); TRUNCATE e"
    ));
    capture.catch_up();
    let versions =
        |part: &str| registry.request("GET", &format!("/subjects/evolve.d.t-{part}/versions"), "");
    assert_eq!(
        [versions("key"), versions("value")],
        [json!([1]), json!([1, 2, 3, 4, 5])]
    );
    find_and_mend_differences(&server, &capture);

    server
        .execute("ALTER TABLE d.t ADD must INT NOT NULL; INSERT INTO d.t (id, must) VALUES (6, 6)");
    let refusal = capture
        .run_to_end(&[])
        .failure(3, &["evolve.d.t-value", "ncompatible"]);
    announce(refusal.stderr.lines().last().unwrap());
    set_compatibility("NONE");
    capture.catch_up();
    assert_eq!(versions("value"), json!([1, 2, 3, 4, 5, 6]));
    let mut rows = BTreeMap::new();
    for record in registry.dump(&broker, r"evolve\.d\.t") {
        rows.insert(
            record["key"]["id"].to_string(),
            record["value"]["after"]["must"].clone(),
        );
    }
    assert_eq!(
        json!(rows),
        json!({"1": 0, "3": 0, "4": 0, "5": 0, "6": 6, "200": null})
    );
}

#[test]
#[ignore = "it builds a registry; run scripts/test-connect"]
fn each_avro_record_comes_once_through_kills_and_crashes_of_the_broker() {
    let (mut broker, server, registry) =
        (broker(), Server::shared(any_version()), Registry::start());
    let sink = format!(
        "{}?format=avro&schema-registry={}",
        broker.url(),
        registry.url()
    );
    let capture = Capture::begin(&server, &["--sink", &sink, "--name", "once"]);
    server.execute(LEDGER);
    under_load(&server, || {
        let place = || sink_status(&capture, "kafka")["next_txn"].clone();
        kill_often(&capture, place, |_| broker.restart());
    });
    capture.catch_up();
    let printed = capture
        .read(&["--format=debezium", "--keyed", "--name=once"])
        .json();
    let found = registry.dump(&broker, r"once(\..*)?");
    assert_eq!(found.len(), printed.len());
    assert_same_records(found, printed.clone());
    announce(&format!("each of {} Avro records came once", printed.len()));
}

#[test]
#[ignore = "it is slow; run scripts/test-connect"]
fn avro_keeps_the_bounds_on_memory() {
    let broker = Broker::start(&["message.max.bytes=100000000"]);
    let sink = format!(
        "{}?format=avro&schema-registry=http://127.0.0.1:{}",
        broker.url(),
        MockRegistry::start().port
    );
    let (server, rows) = wide_server(wide_version(), &[]);
    let capture = Capture::begin(&server, &["--name", "wide"]);
    server.script(workload::WIDE_UPDATE);
    deliver_within_bound(&capture, &sink, rows);

    let capture = Capture::begin(&server, &["--sink", &sink, "--name", "large"]);
    server.execute("CREATE TABLE bench.large (id INT PRIMARY KEY, t LONGTEXT); INSERT INTO bench.large VALUES (1, REPEAT('x', 48 << 20))");
    deliver_large_row(&capture, 48 << 20);
}
