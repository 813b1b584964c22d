//! Topics as tables: their names, their tombstones and their limits.

use binspool_tests::{Broker, Capture, Server, binspool, wait_until};

use crate::differential::latest_by_key;
use crate::kafka::broker;
use crate::support::any_version;

fn topics_tool(broker: &Broker, arguments: &str) -> String {
    let mut tool = broker.tool("org.apache.kafka.tools.TopicCommand");
    let output = tool
        .args(["--bootstrap-server", &broker.address()])
        .args(arguments.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn delete_topic(broker: &Broker, topic: &str) {
    topics_tool(broker, &format!("--delete --topic {topic}"));
    wait_until("the topic to go", || {
        topics_tool(broker, "--list").lines().all(|it| it != topic)
    });
}

/// Each topic's keys, in the order of the topics' names.
fn keys(broker: &Broker, topics: &str) -> Vec<String> {
    latest_by_key(broker, topics)
        .into_values()
        .map(|rows| Vec::from_iter(rows.into_keys()).join(" "))
        .collect()
}

#[test]
fn keys_that_are_gone_get_tombstones_and_a_deleted_topic_is_filled_again() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let capture = Capture::begin(&server, &["--sink", &broker.url(), "--name", "gone"]);
    server.execute("CREATE DATABASE d");
    for table in ["a", "b", "c", "e"] {
        server.execute(&format!("USE d; CREATE TABLE {table} (id INT PRIMARY KEY); INSERT INTO {table} VALUES (1), (2), (3)"));
    }
    capture.catch_up();
    delete_topic(&broker, "gone.d.e");
    server.execute(
        "USE d; TRUNCATE a; CREATE TABLE n LIKE b; INSERT INTO n VALUES (2); RENAME TABLE b TO o, n TO b; DROP TABLE o;
         ALTER TABLE c CHANGE id k INT; DELETE FROM c; INSERT INTO a VALUES (7); INSERT INTO c VALUES (7); INSERT INTO e VALUES (7)");
    capture.catch_up();
    assert_eq!(
        keys(&broker, r"gone\.d\.[abcen]"),
        [
            r#"{"id":7}"#,
            r#"{"id":2}"#,
            r#"{"k":7}"#,
            r#"{"id":1} {"id":2} {"id":3} {"id":7}"#,
            ""
        ]
    );
}

#[test]
fn a_truncate_of_more_keys_than_memory_holds_leaves_none() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let capture = Capture::begin(&server, &["--sink", &broker.url(), "--name", "spill"]);
    server.execute("CREATE DATABASE d; USE d; CREATE TABLE t (n INT, k VARCHAR(700) CHARSET ascii PRIMARY KEY); INSERT INTO t VALUES (0, '')");
    for step in (0..15).map(|it| 1 << it) {
        server.execute(&format!(
            "INSERT INTO d.t SELECT n + {step}, LPAD(n + {step}, 700, 'k') FROM d.t"
        ));
    }
    server.execute("TRUNCATE d.t; INSERT INTO d.t VALUES (1, 'last')");
    capture.catch_up();
    assert_eq!(keys(&broker, r"spill\.d\.t"), [r#"{"k":"last"}"#]);
}

#[test]
fn no_two_tables_share_a_topic() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let capture = Capture::begin(&server, &["--sink", &broker.url(), "--name", "names"]);
    server.execute("CREATE DATABASE d");
    for (id, table) in ["订单", "用户", "a_b", "a b", "a.b"].iter().enumerate() {
        server.execute(&format!(
            "CREATE TABLE d.`{table}` (id INT PRIMARY KEY); INSERT INTO d.`{table}` VALUES ({id})"
        ));
        capture.catch_up();
    }
    let topics = latest_by_key(&broker, r"names\..*");
    assert!(
        topics.len() == 5 && topics.values().all(|it| it.len() == 1),
        "{topics:?}"
    );
    assert!(topics["names.d.a_b"].contains_key(r#"{"id":2}"#));
}

#[test]
fn every_codec_works_and_batches_shrink_to_what_a_topic_takes() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    topics_tool(
        &broker,
        "--create --topic codecs.d.t --partitions 1 --config max.message.bytes=262144",
    );
    let capture = Capture::begin(&server, &["--name", "codecs"]);
    let run = |setting: &str| {
        capture.run_to_end(&["--sink", &format!("{}?producer.{setting}", broker.url())])
    };
    run("acks=1").failure(2, &["producer.acks"]);
    run("lingr.ms=1").failure(2, &["producer.lingr.ms"]);
    server.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY AUTO_INCREMENT, b TEXT); INSERT INTO d.t VALUES (1, REPEAT('x', 1000))");
    server.execute(&"INSERT INTO d.t (b) SELECT b FROM d.t;".repeat(11));
    run("linger.ms=200").success();
    for codec in ["zstd", "gzip", "snappy", "lz4", "none"] {
        server.execute("INSERT INTO d.t (b) VALUES (REPEAT('y', 1000))");
        run(&format!("compression.type={codec}")).success();
    }
    assert_eq!(
        latest_by_key(&broker, r"codecs\.d\.t")["codecs.d.t"].len(),
        2048 + 5
    );

    server.execute(
        "ALTER TABLE d.t MODIFY b LONGTEXT; INSERT INTO d.t (b) VALUES (REPEAT('x', 110000000))",
    );
    run("linger.ms=1").failure(3, &["the record of 110000", "codecs.d.t"]);
}

#[test]
fn changes_carry_their_cascades_and_check_names_the_stale_topics() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let capture = Capture::begin(&server, &[]);
    server.execute("CREATE DATABASE d; USE d; CREATE TABLE p (id INT PRIMARY KEY);
        CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE); INSERT INTO p VALUES (1); DELETE FROM p");
    let cascades = capture.changes().pop().unwrap()["cascades"].clone();
    assert_eq!(cascades[0]["table"], "c", "{cascades}");
    let found = binspool(&[
        "check",
        "--source",
        &server.url(),
        "--sink",
        &broker.url(),
        "--name",
        "stale",
    ])
    .stdout;
    assert!(found.contains("stale.d.c"), "{found}");
}
