//! Indexes through swaps, changes of type and takeovers, on OpenSearch and on Elasticsearch 8.

use binspool_tests::{Capture, Elasticsearch, SearchNode, Server, Signal, binspool};
use serde_json::{Value, json};

use crate::search::{documents, node};
use crate::support::any_version;

#[test]
fn indexes_follow_their_tables_on_opensearch() {
    let node = node();
    follow_tables(&*node, &node.url());
    replace_a_writer(&*node);
}

#[test]
fn a_rename_that_was_begun_under_other_exclusions_is_finished() {
    let (node, source) = (node(), Server::shared(any_version()));
    source.execute(
        "CREATE DATABASE d; USE d;
        CREATE TABLE a (id INT PRIMARY KEY); INSERT INTO a VALUES (1);
        CREATE TABLE b (id INT PRIMARY KEY); INSERT INTO b VALUES (2)",
    );
    let capture = Capture::new(&source, &["--snapshot", "--name", "halfway"]);
    capture.run_to_end(&["--sink", &node.url()]).success();
    source.execute("USE d; RENAME TABLE a TO old, b TO a");
    let edited = node.request(
        "POST /binspool-checkpoints/_update/halfway",
        r#"{"doc":{"steps":1}}"#,
    );
    assert_eq!(edited["result"], "updated");

    let sink = node.url() + "?exclude=d.a";
    capture.run_to_end(&["--sink", &sink]).success();
    assert_eq!(node.request("GET /halfway.d.b", "")["status"], 404);
    assert_eq!(capture.diff(&["--sink", &sink]).success().stdout, "");
}

#[test]
fn indexes_follow_their_tables_on_elasticsearch_with_an_api_key() {
    let node = Elasticsearch::start();
    let privileges = json!({"indices": [{"names": ["ix.*", "binspool-checkpoints*"], "privileges": ["all"]}, {"names": ["live"], "privileges": ["manage"]}]});
    let key = node.request(
        "POST /_security/api_key",
        &json!({"name": "sink", "role_descriptors": {"sink": privileges}}).to_string(),
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    let sink = format!("{}&api-key-file={}", node.url_as(""), file.path().display());
    std::fs::write(&file, "bm86a2V5\n").unwrap();
    let refused = binspool(&[
        "check",
        "--source",
        &Server::shared(any_version()).url(),
        "--sink",
        &sink,
    ])
    .failure(2, &[])
    .stdout;
    assert!(
        refused.contains("401") && !refused.contains("bm86a2V5"),
        "{refused}"
    );
    std::fs::write(
        &file,
        format!(
            "{}\r\n",
            key["encoded"].as_str().unwrap_or_else(|| panic!("{key}"))
        ),
    )
    .unwrap();
    follow_tables(&node, &sink);
    replace_a_writer(&node);
}

fn follow_tables(node: &dyn SearchNode, sink: &str) {
    let server = Server::shared(any_version());
    let capture = Capture::begin(&server, &["--snapshot", "--sink", sink, "--name", "ix"]);
    let after = |sql: &str| {
        server.execute(sql);
        capture.catch_up();
    };
    let rows = |index: &str| Value::from_iter(documents(node, index).into_values());
    let ids = |index: &str| Vec::from_iter(documents(node, index).into_keys());
    let own = json!({"settings": {"number_of_shards": 2, "index.mapping.total_fields.limit": 77}, "aliases": {"live": {}}});
    node.request("PUT /ix.d.t", &own.to_string());
    after(
        "CREATE DATABASE d; USE d; CREATE TABLE t (id INT PRIMARY KEY, price INT, _id INT); INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)",
    );

    after(
        "USE d; CREATE TABLE _new LIKE t; INSERT INTO _new VALUES (1, 5, 1), (3, 3, 3); RENAME TABLE t TO _old, _new TO t; DROP TABLE _old",
    );
    assert_eq!(ids("live"), ["1", "3"]);
    after(
        "USE d; ALTER TABLE t MODIFY price DECIMAL(9, 2), CHANGE _id n INT; UPDATE t SET price = 19.99 WHERE id = 3",
    );
    assert_eq!(
        rows("live"),
        json!([{"id": 1, "price": "5.00", "n": 1}, {"id": 3, "price": "19.99", "n": 3}])
    );
    let found = node.request(
        "POST /ix.d.t/_search",
        r#"{"query": {"range": {"price": {"gt": 19.5}}}}"#,
    );
    assert_eq!(found["hits"]["total"]["value"], 1, "{found}");
    let settings = node.request("GET /live/_settings", "").to_string();
    assert!(
        settings.contains(r#""number_of_shards":"2""#) && settings.contains(r#""limit":"77""#),
        "{settings}"
    );

    after(
        "USE d; CREATE TABLE Days (at DATETIME PRIMARY KEY); INSERT INTO Days VALUES ('2024-01-01'); RENAME TABLE Days TO days",
    );
    after("ALTER TABLE d.days MODIFY at DATETIME(3)");
    assert_eq!(ids("ix.d.days").len(), 1);
    assert!(ids("ix.d.days")[0].contains(".000"));

    let columns: String = (0..1005).map(|it| format!(", c{it} TINYINT")).collect();
    after(&format!(
        "USE d; CREATE TABLE wide (id INT PRIMARY KEY{columns}); INSERT INTO wide (id) VALUES (1), (2); RENAME TABLE wide TO wider"
    ));
    assert_eq!(ids("ix.d.wider"), ["1", "2"]);
    // A replica would have no place on one node, and halve the number of tables that it takes.
    assert_eq!(
        node.request("GET /ix.d.wider/_settings", "")["ix.d.wider"]["settings"]["index"]["number_of_replicas"],
        "0"
    );
    if any_version().is_mariadb() && any_version().has_row_metadata() {
        after("RENAME TABLE IF EXISTS d.gone TO d.wider");
        assert_eq!(ids("ix.d.wider"), ["1", "2"]);
    }

    after("USE d; CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO p VALUES (1), (2); INSERT INTO c VALUES (1, 1), (2, 2); DELETE FROM p WHERE id = 1; UPDATE p SET id = 9");
    assert_eq!(rows("ix.d.c"), json!([{"id": 2, "p": 9}]));

    let run = capture.start(&[]);
    let count = || {
        node.request("POST /ix.d.p/_refresh", "");
        node.request("GET /ix.d.p/_count", "")["count"].clone()
    };
    server.execute("INSERT INTO d.p VALUES (3)");
    run.wait_for("the row", || count() == 2);
    node.request("DELETE /ix.d.p", "");
    server.execute("INSERT INTO d.p VALUES (4)");
    run.wait_for("all rows", || count() == 3);
    run.terminate().success();
}

fn replace_a_writer(node: &dyn SearchNode) {
    let server = Server::shared(any_version());
    let [old, new] =
        [(); 2].map(|()| Capture::begin(&server, &["--sink", &node.url(), "--name", "zombie"]));
    let zombie = old.start(&[]);
    server.execute(
        "CREATE DATABASE d; USE d; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)",
    );
    zombie.wait_for("the row", || {
        node.request("GET /zombie.d.t/_doc/1", "")["found"] == true
    });
    zombie.signal(Signal::STOP);
    server.execute("USE d; INSERT INTO t VALUES (2); DROP TABLE t; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (3)");
    new.catch_up();
    zombie.signal(Signal::CONT);
    zombie.wait_for_stderr("another binspool has taken the target over");
    assert_eq!(
        Vec::from_iter(documents(node, "zombie.d.t").into_keys()),
        ["3"]
    );
}
