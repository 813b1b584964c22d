//! The `elasticsearch://` sink, on OpenSearch.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use binspool_tests::{
    Capture, Certificates, OpenSearch, PASSWORD, SearchNode, Server, binspool, workload,
};
use serde_json::{Value, json};

use crate::gateway::{Gateway, failing_host};
use crate::support::{
    LEDGER, any_version, deliver_large_row, deliver_within_bound, kill_often, under_load,
    wide_server, wide_version,
};

/// For one test at a time.
pub fn node() -> MutexGuard<'static, OpenSearch> {
    static NODE: OnceLock<Mutex<OpenSearch>> = OnceLock::new();
    let node = NODE.get_or_init(|| Mutex::new(OpenSearch::start()));
    node.lock().unwrap_or_else(PoisonError::into_inner)
}

/// By id.
pub fn documents(node: &dyn SearchNode, index: &str) -> BTreeMap<String, Value> {
    node.request(&format!("POST /{index}/_refresh"), "");
    let mut page = node.request(&format!("POST /{index}/_search?scroll=1m&size=5000"), "");
    let mut documents = BTreeMap::new();
    loop {
        let hits = page["hits"]["hits"]
            .as_array()
            .unwrap_or_else(|| panic!("{page}"));
        if hits.is_empty() {
            return documents;
        }
        let entry = |hit: &Value| (hit["_id"].as_str().unwrap().into(), hit["_source"].clone());
        documents.extend(hits.iter().map(entry));
        let query = json!({"scroll": "1m", "scroll_id": page["_scroll_id"]});
        page = node.request("POST /_search/scroll", &query.to_string());
    }
}

#[track_caller]
fn assert_equals_ledger(node: &OpenSearch, index: &str, server: &Server) {
    let sql = "SELECT id, JSON_OBJECT('id', id, 'n', n, 'memo', memo) FROM shop.ledger";
    let rows = server.session().rows(sql).into_iter();
    let rows: BTreeMap<String, Value> = rows
        .map(|row| {
            (
                row[0].clone().unwrap(),
                row[1].as_ref().unwrap().parse().unwrap(),
            )
        })
        .collect();
    let documents = documents(node, index);
    assert_eq!(documents.len(), rows.len());
    assert!(!rows.is_empty() && documents == rows);
}

#[test]
fn kills_and_crashes_of_the_node_leave_an_index_that_equals_the_table() {
    let (node, server) = (
        std::cell::RefCell::new(node()),
        Server::shared(any_version()),
    );
    let capture = Capture::begin(
        &server,
        &["--sink", &node.borrow().url(), "--name", "kills"],
    );
    server.execute(LEDGER);
    let place = || {
        let checkpoint = node
            .borrow()
            .request("GET /binspool-checkpoints/_doc/kills", "");
        checkpoint["_source"]["txn"].clone()
    };
    let mut truncates = true;
    under_load(&server, || {
        kill_often(&capture, place, |_| {
            if std::mem::take(&mut truncates) {
                server.execute("TRUNCATE shop.ledger");
            } else {
                node.borrow_mut().restart();
            }
        });
    });
    capture.catch_up();
    assert_equals_ledger(&node.borrow(), "kills.shop.ledger", &server);
}

#[test]
fn types_keys_and_ddl_come_out_right() {
    let (node, server) = (node(), Server::shared(any_version()));
    let capture = Capture::begin(&server, &["--sink", &node.url(), "--name", "Types"]);
    server.execute(
        "SET sql_mode = ''; CREATE DATABASE d; USE d;
         CREATE TABLE T (k VARCHAR(9), id BIGINT UNSIGNED, price DECIMAL(30, 2), at DATETIME(6), day DATE,
             body TEXT, bytes BLOB, place POINT, PRIMARY KEY (id, k));
         INSERT INTO T VALUES ('a', 18446744073709551615, 12.5, '2024-02-29 13:14:15.123456', 0, 'Two words', 'x', POINT(1, 2));
         UPDATE T SET k = 'b';
         CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY); CREATE TABLE c (id INT PRIMARY KEY);
         INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (3); INSERT INTO c VALUES (4);
         RENAME TABLE a TO t2, b TO a, t2 TO b; ALTER TABLE c ADD n INT, RENAME TO e; INSERT INTO e VALUES (5, 5);
         TRUNCATE a; INSERT INTO a VALUES (3), (6)",
    );
    capture.catch_up();
    let ids =
        |table: &str| Vec::from_iter(documents(&*node, &format!("types.d.{table}")).into_keys());
    assert_eq!(
        [ids("a"), ids("b"), ids("e")],
        [["3", "6"], ["1", "2"], ["4", "5"]]
    );
    assert_eq!(ids("t"), [r#"[18446744073709551615,"b"]"#]);
    let query = json!({"query": {"bool": {"filter": [
        {"range": {"price": {"gt": 9, "lt": 100}}},
        {"range": {"at": {"gte": "2024-02-29||+13h"}}},
        {"range": {"id": {"gt": 18446744073709551614_u64}}},
        {"match": {"body": "two"}},
        {"term": {"k": "b"}},
    ]}}});
    let found = node.request("POST /types.d.t/_search", &query.to_string());
    let document = &found["hits"]["hits"][0]["_source"];
    assert_eq!(
        [&document["price"], &document["day"]],
        ["12.50", "0000-00-00"],
        "{found}"
    );

    server.execute(
        "ALTER TABLE d.e ADD b LONGBLOB; UPDATE d.e SET b = REPEAT('x', 9000000) WHERE id = 5",
    );
    deliver_large_row(&capture, 12_000_000);
    let indexes = || node.request("GET /types.*", "").as_object().unwrap().len();
    assert_eq!(indexes(), 4);
    server.execute("DROP TABLE d.a");
    capture.catch_up();
    assert_eq!(indexes(), 3);
    if any_version().is_mariadb() {
        server.execute(
            "CREATE OR REPLACE TABLE d.b (id INT PRIMARY KEY); INSERT INTO d.b VALUES (7)",
        );
        capture.catch_up();
        assert_eq!(ids("b"), ["7"]);
    }
    let own = json!({
        "settings": {"analysis": {"analyzer": {"whole": {"tokenizer": "keyword"}}}},
        "mappings": {"properties": {"body": {"type": "text", "analyzer": "whole"}}},
    });
    node.request("PUT /types.d.own", &own.to_string());
    server.execute(
        "CREATE TABLE d.own (id INT PRIMARY KEY, body TEXT); INSERT INTO d.own VALUES (8, 'x');
         RENAME TABLE d.own TO d.moved",
    );
    capture.catch_up();
    assert_eq!(ids("moved"), ["8"]);
    server.execute("DROP DATABASE d");
    capture.catch_up();
    assert_eq!(indexes(), 0);
}

#[test]
fn what_cannot_be_indexed_stops_the_sink_until_it_is_mended_or_left_out() {
    let (node, server) = (node(), Server::shared(any_version()));
    let capture = Capture::begin(&server, &["--name", "refused"]);
    let run = |parameters: &str| capture.run_to_end(&["--sink", &(node.url() + parameters)]);
    node.request(
        "PUT /refused.shop.ledger",
        r#"{"mappings": {"properties": {"n": {"type": "byte"}}}}"#,
    );
    server.execute(&format!(
        "{LEDGER}; INSERT INTO shop.ledger VALUES (1, 1, ''), (2, 999, ''), (3, 3, '')"
    ));
    run("").failure(3, &["refused.shop.ledger", "document \"2\"", "mapping"]);
    node.request("DELETE /refused.shop.ledger", "");
    server.execute("USE shop; CREATE TABLE x1 (n INT); INSERT INTO x1 VALUES (1)");
    run("").failure(3, &["shop.x1 has no key"]);
    let check = binspool(&["check", "--source", &server.url(), "--sink", &node.url()]);
    let found = check.failure(2, &["keys"]).stdout;
    assert!(found.contains("none in shop.x1\n"), "{found}");
    server.execute(
        "USE shop; CREATE TABLE x2 (id INT PRIMARY KEY, n INT); INSERT INTO x2 VALUES (1, 1);
         SET binlog_row_image = MINIMAL; UPDATE x2 SET n = 2",
    );
    run("?exclude=shop.x1").failure(3, &["shop.x2", "binlog_row_image"]);
    server.execute(
        "USE shop; CREATE TABLE LEDGER (id INT PRIMARY KEY); INSERT INTO LEDGER VALUES (1)",
    );
    run("?exclude=shop.x*").failure(3, &["would share the index"]);
    assert_equals_ledger(&node, "refused.shop.ledger", &server);
}

#[test]
fn tls_a_login_and_a_busy_cluster_are_met() {
    let (node, server) = (node(), Server::shared(any_version()));
    let certificates = Certificates::new();
    let gateway = Gateway::start(node.port(), &certificates);
    let sink = |password: &str, ca: &str| {
        let (port, ca) = (gateway.port, certificates.path(ca));
        format!("elasticsearch+https://writer:{password}@127.0.0.1:{port}?ssl-ca={ca}")
    };
    let check = |sink: &str| binspool(&["check", "--source", &server.url(), "--sink", sink]);
    check(&sink(PASSWORD, "ca.pem")).success();
    assert!(
        check(&sink("wrong", "ca.pem"))
            .failure(2, &[])
            .stdout
            .contains("401")
    );
    assert!(
        check(&sink(PASSWORD, "other-ca.pem"))
            .failure(2, &[])
            .stdout
            .contains("trusted")
    );

    let capture = Capture::begin(
        &server,
        &["--sink", &sink(PASSWORD, "ca.pem"), "--name", "busy"],
    );
    server.execute(LEDGER);
    let run = capture.start(&[]);
    under_load(&server, || {
        run.wait_for("many refusals", || gateway.refusals() > 20)
    });
    run.terminate().success();
    capture.catch_up();
    assert_equals_ledger(&node, "busy.shop.ledger", &server);
}

#[test]
fn a_host_that_answers_503_is_left_for_the_next() {
    let (node, server) = (node(), Server::shared(any_version()));
    let sink = |failing_requests| {
        let first = failing_host(node.port(), failing_requests);
        format!(
            "elasticsearch://127.0.0.1:{first},127.0.0.1:{}",
            node.port()
        )
    };
    binspool(&["check", "--source", &server.url(), "--sink", &sink("GET")]).success();

    // This one serves the checkpoint, so a sink that went back to it would never deliver.
    let capture = Capture::begin(&server, &["--sink", &sink("_bulk"), "--name", "failover"]);
    server.execute(LEDGER);
    server.execute("INSERT INTO shop.ledger VALUES (1, 1, 'one'), (2, 2, NULL)");
    let stderr = capture.catch_up().stderr;
    assert!(stderr.contains("status 503"), "{stderr}");
    assert_equals_ledger(&node, "failover.shop.ledger", &server);
}

#[test]
fn a_giant_update_passes_in_bounded_memory() {
    let (server, rows) = wide_server(wide_version(), &[]);
    let capture = Capture::begin(&server, &["--name", "giant"]);
    server.script(workload::WIDE_UPDATE);
    let node = node();
    deliver_within_bound(&capture, &node.url(), rows);
    node.request("POST /giant.bench.wide/_refresh", "");
    let query = json!({"size": 0, "track_total_hits": true, "query": {"term": {"version": 2}},
        "aggs": {"all": {"sum": {"field": "tenant_id"}}}});
    let found = node.request("POST /giant.bench.wide/_search", &query.to_string());
    assert_eq!(found["hits"]["total"]["value"], rows);
    let sum = server
        .session()
        .value("SELECT SUM(tenant_id) FROM bench.wide");
    assert_eq!(
        found["aggregations"]["all"]["value"].as_f64(),
        sum.parse().ok()
    );
    node.request("DELETE /giant.bench.wide", "");
}
