//! The flows of `docs/recipes.md`, read from that page and run on NiFi's own processors.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use binspool_tests::{Capture, JavaProject, PASSWORD, Process, Server, announce, enter_namespace};
use serde_json::Value;

use crate::support::{LEDGER, MEMORY_BOUND_MIB, any_version, kill_often, under_load};

const RECIPES: &str = include_str!("../../../docs/recipes.md");
const GIANT_ROWS: usize = 200_000;
/// A source's type, the target's if the page advises another, and two values.
#[rustfmt::skip]
const TYPES: &[(&str, Option<&str>, [&str; 2])] = &[
    ("BIGINT", None, ["-9223372036854775808", "~0 >> 1"]),
    ("TINYINT UNSIGNED", Some("SMALLINT"), ["0", "255"]),
    ("INT UNSIGNED", Some("BIGINT"), ["0", "4294967295"]),
    ("BIGINT UNSIGNED", Some("DECIMAL(20, 0)"), ["0", "~0"]),
    ("BOOL", Some("TINYINT"), ["0", "5"]),
    ("BIT(9)", Some("SMALLINT"), ["0", "261"]),
    ("YEAR", Some("SMALLINT"), ["1901", "2155"]),
    ("DECIMAL(40, 10)", None, ["0.0000000001", "-123456789012345678901234567890.0123456789"]),
    ("FLOAT", None, ["1.1", "-3e38"]),
    ("DOUBLE", None, ["0.1", "1.7976931348623157e308"]),
    ("DATE", None, ["'1000-01-01'", "'9999-12-31'"]),
    ("DATETIME(6)", None, ["'1000-01-01'", "'2024-03-31 02:30:00.123456'"]),
    ("TIME(6)", Some("VARCHAR(30)"), ["'-100:00:01'", "'01:02:03.456789'"]),
    ("TIMESTAMP(6) NULL", Some("VARCHAR(30)"), ["FROM_UNIXTIME(1)", "FROM_UNIXTIME(1700000000.12)"]),
    ("VARCHAR(9)", None, ["'007'", "'null'"]),
    ("TEXT", None, [r#"'Zoë 😀 "\\ ${op}\n'"#, "''"]),
    ("BLOB", None, ["x'00ff80'", "''"]),
    ("ENUM('a', 'b')", None, ["'a'", "'b'"]),
    ("SET('a', 'b')", None, ["'a,b'", "''"]),
    ("JSON", None, [r#"'{"a": [1]}'"#, "'[]'"]),
];

/// A piece of SQL for each column of `shop.types`, from its name and its entry above.
fn for_each_type(piece: impl Fn(&str, &str, Option<&str>, [&str; 2]) -> String) -> String {
    let pieces = TYPES
        .iter()
        .enumerate()
        .map(|(at, it)| piece(&format!("c_{at}"), it.0, it.1, it.2));
    pieces.collect::<Vec<_>>().join(", ")
}

/// The processors that every flow starts with, and those under `heading`.
fn flow(heading: &str, port: &str) -> String {
    let (_, page) = RECIPES.split_once("\n## NiFi").unwrap();
    let mut sections = page.split("\n### ");
    let start = sections.next().unwrap().replace("8081", port);
    start + sections.find(|it| it.starts_with(heading)).unwrap()
}

#[test]
#[ignore = "it fetches NiFi and takes minutes; run scripts/test-nifi"]
fn both_flows_end_equal_to_the_source_through_a_giant_transaction_and_kills() {
    let (java, server) = (JavaProject::new("nifi"), Server::start(any_version(), &[]));
    // ListenHTTP cannot be told to stay on loopback.
    let name = "nifi::both_flows_end_equal_to_the_source_through_a_giant_transaction_and_kills";
    if !enter_namespace(name, &[]) {
        return;
    }
    let target = Server::start_target(any_version(), &["--innodb-flush-log-at-trx-commit=0"]);
    for (server, is_target) in [(&server, false), (&target, true)] {
        let columns = for_each_type(|name, own, advised, _| {
            format!("{name} {}", advised.filter(|_| is_target).unwrap_or(own))
        });
        server.execute(&format!(
            "{LEDGER}; CREATE TABLE shop.types (id INT PRIMARY KEY, {columns})"
        ));
    }
    // The load's ids are below these.
    let rows: Vec<_> = (0..GIANT_ROWS)
        .map(|id| format!("({}, 0, 'old')", id + 100_000_000))
        .collect();
    for server in [&server, &target] {
        server.execute(&format!(
            "INSERT INTO shop.ledger VALUES {}",
            rows.join(",")
        ));
    }
    let capture = Capture::new(
        &server,
        &[
            "--sink=http://127.0.0.1:8081/changes?format=nifi",
            "--sink=http://127.0.0.1:8082/changes?format=json",
        ],
    );
    let database = format!(
        "jdbc:mariadb://127.0.0.1:{}/shop?user=writer&password={PASSWORD}&allowPublicKeyRetrieval=true",
        target.port()
    );
    let flows = [("In place of", "8081"), ("Into a database", "8082")].map(|(heading, port)| {
        let mut command = java.command(&["-Xmx1g", "-Dfile.encoding=UTF-8"], "Flow.java");
        command
            .args([&flow(heading, port), &database])
            .stdin(Stdio::piped());
        let mut nifi =
            Process::spawn(command.stdout(File::create(capture.scratch().join(port)).unwrap()));
        nifi.wait_for_stderr("listening");
        (nifi.stdin(), nifi)
    });
    let count = || {
        for (_, nifi) in &flows {
            assert!(!nifi.has_ended(), "{}", nifi.stderr());
        }
        flows[1].1.stderr().matches("received").count()
    };
    capture.catch_up();

    // The third of each column's values is NULL.
    let values = |nth: usize| {
        for_each_type(|name, _, _, values| {
            format!("{name} = {}", values.get(nth % 3).unwrap_or(&"NULL"))
        })
    };
    for id in 0..6 {
        server.execute(&format!("INSERT shop.types SET id = {id}, {}", values(id)));
    }
    for id in 3..6 {
        server.execute(&format!(
            "UPDATE shop.types SET id = id + 10, {} WHERE id = {id}",
            values(id + 1)
        ));
    }
    server.execute("CREATE TABLE shop.other (id INT)");
    under_load(&server, || kill_often(&capture, count, |_| {}));
    capture.catch_up();

    server.execute(
        "UPDATE shop.ledger SET n = n + 1, memo = CONCAT('new ', id) WHERE id >= 100000000",
    );
    let (began, mut warnings) = (count(), String::new());
    for round in 1..=6 {
        let run = capture.start(&[]);
        run.wait_for("a part of the giant transaction", || {
            count() >= began + round * 6
        });
        // Not a wait: it picks the moment of the crash.
        thread::sleep(Duration::from_millis(round as u64 * 10));
        warnings += &run.kill().stderr;
    }
    let run = capture
        .spawn("run", &["--until", "end"])
        .measured()
        .finish()
        .success();
    let peak = run.usage().peak_mib();
    assert!(peak < MEMORY_BOUND_MIB, "{peak} MiB");
    assert!(
        (warnings + &run.stderr).contains("status 503"),
        "NiFi has applied no backpressure"
    );
    let [events, rows] = flows.map(|(input, nifi)| {
        drop(input);
        let said = nifi.finish().success().stderr;
        ["received", "duplicate"].map(|word| said.matches(word).count())
    });
    assert!(
        events[1] + rows[1] > 0,
        "no kill has made a batch come twice"
    );

    let expected = capture.read(&["--format", "nifi"]).stdout;
    let mut printed = BufReader::new(File::open(capture.scratch().join("8081")).unwrap()).lines();
    for event in expected.lines() {
        let kind = &serde_json::from_str::<Value>(event).unwrap()["type"];
        assert_eq!(
            printed.next().unwrap().unwrap(),
            format!("{} {event}", kind.as_str().unwrap())
        );
    }
    assert!(printed.next().is_none());
    let as_in_target = for_each_type(|name, own, _, _| match own {
        "BIT(9)" => format!("{name} + 0"),
        "TIMESTAMP(6) NULL" => format!("DATE_FORMAT({name}, '%Y-%m-%dT%T.%fZ')"),
        _ => name.to_owned(),
    });
    for (table, columns) in [
        ("types", format!("id, {as_in_target}")),
        ("ledger", "*".into()),
    ] {
        let [source, copy] = [(&server, &*columns), (&target, "*")].map(|(server, columns)| {
            let mut sql = server.session();
            sql.execute("SET time_zone = '+00:00'");
            sql.raw_rows(&format!("SELECT {columns} FROM shop.{table} ORDER BY id"))
        });
        let difference = source.iter().zip(&copy).find(|(one, other)| one != other);
        assert_eq!((difference, copy.len()), (None, source.len()), "{table}");
    }
    announce(&format!(
        "nifi: {} events, in {peak:.1} MiB; batches and repeats were {events:?} as events and {rows:?} into the database",
        expected.lines().count()
    ));
}
