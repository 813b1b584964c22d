//! `--snapshot-connections`.

use std::collections::BTreeMap;

use binspool_tests::{Capture, Server, Version, binspool};
use serde_json::Value;

use crate::mirror::assert_mirrors;
use crate::support::{CRAWL, ROWS, count, fill, numbers};

const FOUR: [&str; 3] = ["--snapshot", "--snapshot-connections", "4"];

/// The connections that have read chunks, but for the main one, which first asks what the server shows.
const EXTRA_READERS: &str = "SELECT thread_id FROM mysql.general_log GROUP BY thread_id
    HAVING SUM(argument LIKE '%FORCE INDEX%') > 0
    AND SUM(argument LIKE '%gtid_executed%' OR argument LIKE '%binlog_snapshot%') = 0";

fn copied(changes: &[Value]) -> impl Iterator<Item = &Value> {
    changes.iter().filter(|it| it["op"] == "r")
}

#[test]
fn several_connections_give_each_row_once_and_in_key_order() {
    const COUNT: u64 = 30_000;
    const GIANT: u64 = 15_001;
    for version in Version::selected() {
        let server = Server::start(version, &[]);
        server.execute(&format!(
            "CREATE DATABASE d;
             CREATE TABLE d.t (shelf VARCHAR(8), id INT, note MEDIUMTEXT, PRIMARY KEY (shelf, id));
             INSERT INTO d.t SELECT CONCAT('s', n % 7), n, CONCAT('note ', n) FROM {};
             UPDATE d.t SET note = REPEAT('x', 3 << 20) WHERE id = {GIANT};
             SET GLOBAL log_output = 'TABLE'; SET GLOBAL general_log = 1",
            numbers(COUNT)
        ));
        let capture = Capture::new(&server, &FOUR);
        // At full speed, the copy could end before the extra connections have logged in.
        let run = capture.start(&CRAWL);
        let mut sql = server.session();
        run.wait_for("chunks on two extra connections", || {
            sql.column(EXTRA_READERS).len() >= 2
        });
        run.kill();

        let changes = capture.changes();
        let mut ids = Vec::from_iter(1..=COUNT);
        ids.sort_by_key(|&id| (id % 7, id));
        assert_eq!(count(&changes, "r"), COUNT, "on {version}");
        for (change, id) in copied(&changes).zip(ids) {
            let note = match id {
                GIANT => "x".repeat(3 << 20),
                _ => format!("note {id}"),
            };
            let row = &change["after"];
            assert_eq!(row["id"], id, "on {version}");
            assert_eq!(row["shelf"], format!("s{}", id % 7));
            assert!(row["note"] == note, "another note in row {id}");
        }
    }
}

#[test]
fn small_tables_are_each_copied_once_and_parents_first() {
    const KEYED: &str = "id INT PRIMARY KEY";
    // By their names, the child would come first.
    let child = "id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t12_parent (id) ON DELETE CASCADE";
    let mut tables = Vec::from_iter((0..30).map(|nth| (format!("t{nth:02}"), KEYED, nth + 1)));
    tables.extend([
        ("t05_large".to_owned(), KEYED, 40_000),
        ("t20_keyless".to_owned(), "id INT", 9),
        ("t12_parent".to_owned(), KEYED, 20),
        ("t12_child".to_owned(), child, 10),
    ]);
    for version in Version::selected() {
        let server = Server::shared(version);
        let mut sql = server.session();
        sql.execute("CREATE DATABASE d; USE d");
        for (name, columns, rows) in &tables {
            sql.execute(&format!(
                "CREATE TABLE {name} ({columns}); INSERT INTO {name} SELECT n FROM {} ORDER BY n",
                numbers(*rows)
            ));
        }
        let changes = Capture::new(&server, &FOUR).changes();
        let (mut found, mut order) = (BTreeMap::<&str, Vec<u64>>::new(), Vec::new());
        for change in copied(&changes) {
            let table = change["source"]["table"].as_str().unwrap();
            found
                .entry(table)
                .or_default()
                .push(change["after"]["id"].as_u64().unwrap());
            order.push(table);
        }
        for (name, _, rows) in &tables {
            let mut ids = found.remove(name.as_str()).expect(name);
            ids.sort_unstable();
            assert!(ids.into_iter().eq(1..=*rows), "{name} on {version}");
        }
        assert!(found.is_empty(), "{found:?}");
        order.dedup();
        assert_eq!(order.len(), tables.len(), "{order:?}");
        let place = |name: &str| order.iter().position(|it| *it == name).unwrap();
        assert!(place("t12_parent") < place("t12_child"), "{order:?}");
    }
}

#[test]
fn a_limit_on_connections_costs_a_warning_and_no_row() {
    for version in Version::selected() {
        let server = Server::start(version, &[]);
        fill(&server, ROWS);
        // One too few for the dump and four more, yet with room for closed connections that still count.
        server.execute(
            "CREATE USER few IDENTIFIED BY 'p' WITH MAX_USER_CONNECTIONS 4;
             GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT ON *.* TO few",
        );
        let capture = Capture::from_source(&server.url_as("few", "p"), &FOUR);
        // The rate makes the copy outlast the logins by far.
        let run = capture.run_to_end(&["--snapshot-rate", "512KiB"]).success();
        assert_eq!(
            run.stderr.matches("fewer connections").count(),
            1,
            "{}",
            run.stderr
        );
        let changes = capture.read(&[]).json();
        assert_eq!(count(&changes, "r"), ROWS);
        assert_mirrors(&server, &changes);
    }
}

#[test]
fn a_count_out_of_range_is_refused() {
    for connections in ["0", "17"] {
        binspool(&["run", "--snapshot-connections", connections])
            .failure(2, &["--snapshot-connections", "from 1 to 16"]);
    }
}
