//! Topic templates, schemas, flat records and no tombstones, and what they do to a topic as a copy.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use binspool_tests::{Broker, Capture, Server, Version};
use serde_json::{Value, json};

use crate::differential::latest_by_key;
use crate::kafka::broker;
use crate::kafka_topics::delete_topic;
use crate::support::{any_version, differences};

fn records(broker: &Broker, topics: &str) -> Vec<Value> {
    let dump = broker.dump(topics).finish().success().stdout;
    let lines = dump.lines().map(|line| line.split_once('\t').unwrap().1);
    lines.map(|line| line.parse().unwrap()).collect()
}

/// The ids that each table has in a shared topic.
fn shared_ids(broker: &Broker, topic: &str) -> Value {
    let mut tables = BTreeMap::<String, Vec<Value>>::new();
    for key in latest_by_key(broker, topic)[topic].keys() {
        let key: Value = key.parse().unwrap();
        let table = key["__dbz__physicalTableIdentifier"].as_str().unwrap();
        tables
            .entry(table.into())
            .or_default()
            .push(key["id"].clone());
    }
    json!(tables)
}

#[test]
fn in_a_shared_topic_each_table_keeps_to_its_own_keys() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let sink = format!("{}?topic=everything", broker.url());
    let capture = Capture::begin(&server, &["--sink", &sink, "--name", "one"]);
    let other = Capture::begin(
        &server,
        &["--sink", &sink, "--name", "two", "--include", "d.a"],
    );
    server.execute("CREATE DATABASE d");
    for table in ["a", "b", "c"] {
        server.execute(&format!("USE d; CREATE TABLE {table} (id INT PRIMARY KEY, n INT); INSERT INTO {table} VALUES (1, 1), (2, 2)"));
    }
    other.catch_up();
    server.execute("USE d; TRUNCATE a; DROP TABLE c; INSERT INTO a VALUES (3, 3)");
    capture.catch_up();
    assert_eq!(
        shared_ids(&broker, "everything"),
        json!({"one.d.a": [3], "one.d.b": [1, 2], "two.d.a": [1, 2]})
    );

    server.execute(
        "SET sql_log_bin = 0; DELETE FROM d.b WHERE id = 1; INSERT INTO d.a VALUES (1, 1)",
    );
    assert_eq!(
        differences(&capture.diff(&["--repair"]).success(), "kafka"),
        [r#"a {"id":1} missing []"#, r#"b {"id":1} extra []"#]
    );
    assert_eq!(capture.diff(&[]).success().stdout, "");

    // One table's row makes the topic again, and the other table follows.
    delete_topic(&broker, "everything");
    server.execute("INSERT INTO d.a VALUES (4, 4)");
    capture.catch_up();
    assert_eq!(
        shared_ids(&broker, "everything"),
        json!({"one.d.a": [1, 3, 4], "one.d.b": [2]})
    );
}

#[test]
fn a_new_template_fills_its_topics_and_a_second_source_stays_out_of_them() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let url = broker.url();
    let [capture, other] =
        ["moved", "second"].map(|name| Capture::begin(&server, &["--sink", &url, "--name", name]));
    for db in ["d", "e"] {
        server.execute(&format!("CREATE DATABASE {db}; CREATE TABLE {db}.t (id INT PRIMARY KEY); INSERT INTO {db}.t VALUES (1)"));
    }
    capture.catch_up();
    server.execute("INSERT INTO d.t VALUES (2)");
    capture.run_to_end(&["--topic", "own-{table}"]).success();
    let topics = latest_by_key(&broker, "own-.*");
    assert_eq!(
        Vec::from_iter(topics.values().map(BTreeMap::len)),
        [2, 1],
        "{topics:?}"
    );
    (other.run_to_end(&["--topic", "own-{table}"]))
        .failure(3, &["own-t holds the rows of moved.d.t", "{name}"]);
}

#[test]
fn without_tombstones_every_record_has_a_value_and_diff_says_why_it_cannot_compare() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let sink = format!(
        "{}?format=canal&topic={{name}}&tombstones=false",
        broker.url()
    );
    let capture = Capture::begin(&server, &["--sink", &sink, "--name", "adapter"]);
    server.execute(
        "CREATE DATABASE d; USE d; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2);
         DELETE FROM t WHERE id = 1; TRUNCATE t; INSERT INTO t VALUES (3)",
    );
    capture.catch_up();
    let records = records(&broker, "adapter.*");
    let mut kinds = Vec::from_iter(
        records
            .iter()
            .map(|it| it["value"]["type"].as_str().unwrap()),
    );
    kinds.sort_unstable();
    assert_eq!(
        kinds.join(" "),
        "CREATE DELETE INSERT INSERT INSERT QUERY TRUNCATE"
    );
    assert!(records.iter().all(|it| it["topic"] == "adapter"));
    let said = capture.diff(&[]).stderr;
    assert!(
        said.contains("d.t is not compared: the sink sends no tombstones"),
        "{said}"
    );
}

#[test]
fn options_that_change_a_topics_keys_stop_the_sink() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let capture = Capture::begin(&server, &["--sink", &broker.url(), "--name=rekeyed"]);
    server.execute(
        "CREATE DATABASE d; USE d; CREATE TABLE plain (id INT PRIMARY KEY, total DECIMAL(4, 2));
         CREATE TABLE priced (id DECIMAL(4, 2) PRIMARY KEY); INSERT INTO plain VALUES (1, 1); INSERT INTO priced VALUES (1)",
    );
    capture.run_to_end(&["--format=debezium"]).success();
    let as_text = ["--format=debezium", "--decimal=string"];
    let keys = |topic: &str| {
        Vec::from_iter(
            latest_by_key(&broker, topic)
                .remove(topic)
                .unwrap()
                .into_keys(),
        )
    };

    server.execute("INSERT INTO d.plain VALUES (2, 2)");
    let stopped = capture.run_to_end(&["--format=maxwell"]);
    stopped.failure(3, &["or format", "rekeyed.d.plain"]);
    capture.run_to_end(&as_text).success();
    assert_eq!(keys("rekeyed.d.plain"), [r#"{"id":1}"#, r#"{"id":2}"#]);

    server.execute("INSERT INTO d.priced VALUES (2)");
    capture
        .run_to_end(&as_text)
        .failure(3, &["or format", "rekeyed.d.priced"]);
    delete_topic(&broker, "rekeyed.d.priced");
    capture.run_to_end(&as_text).success();
    assert_eq!(
        keys("rekeyed.d.priced"),
        [r#"{"id":"1.00"}"#, r#"{"id":"2.00"}"#]
    );
}

#[test]
fn schemas_have_debeziums_defaults_and_a_keys_new_schema_stops_the_sink() {
    let (broker, server) = (broker(), Server::shared(Version::Mysql84));
    let sink = format!("{}?format=debezium&schemas=true&flat=true", broker.url());
    let options = [
        "--sink",
        &sink,
        "--name=golden",
        "--decimal=string",
        "--bigint-unsigned=precise",
    ];
    let capture = Capture::begin(&server, &options);
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("cases");
    let script = fs::read_to_string(cases.join("more_types.sql")).unwrap();
    // The row comes to another process than the definition does.
    let (definition, rows) = script.split_at(script.find("INSERT").unwrap());
    server.script(definition);
    capture.catch_up();
    server.script(format!("USE more_types; {rows}"));
    capture.catch_up();
    let recorded = fs::read_to_string(cases.join("more_types.flat.jsonl")).unwrap();
    let recorded = recorded
        .lines()
        .next()
        .unwrap()
        .replace(r#""default":3,"#, "");
    let topic = "golden.more_types.defaults";
    let dump = broker.dump(topic).finish().success().stdout;
    assert_eq!(dump.trim_end().split_once('\t').unwrap().1, recorded);

    server.execute("USE more_types; INSERT INTO defaults (id) VALUES (2), (3); SET sql_log_bin = 0; UPDATE defaults SET i = 0 WHERE id = 1; DELETE FROM defaults WHERE id = 2");
    assert_eq!(
        differences(&capture.diff(&["--repair"]).success(), "kafka"),
        [
            r#"defaults {"id":1} changed ["i"]"#,
            r#"defaults {"id":2} extra []"#
        ]
    );
    assert_eq!(capture.diff(&[]).success().stdout, "");

    server.execute("USE more_types; INSERT INTO defaults (id) VALUES (4); ALTER TABLE defaults MODIFY id BIGINT; INSERT INTO defaults (id) VALUES (5)");
    capture
        .run_to_end(&[])
        .failure(3, &["another schema", topic, "delete that topic"]);
    delete_topic(&broker, topic);
    capture.catch_up();
    let keys = latest_by_key(&broker, topic).remove(topic).unwrap();
    assert!(
        keys.len() == 4 && keys.keys().all(|it| it.contains("int64")),
        "{keys:?}"
    );
}
