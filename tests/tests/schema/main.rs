//! The schema that binspool follows through real binlogs, held against the servers' own account.

mod follower;
mod oracle;
mod random;
mod scenarios;

use binspool_tests::{Server, Version};
use follower::Follower;

const FIXTURE: &str =
    "DROP DATABASE IF EXISTS d; DROP DATABASE IF EXISTS e; CREATE DATABASE d; USE d;
    CREATE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(9), c INT, KEY ka (a));
    CREATE TABLE u (id INT);
    CREATE TABLE p (id INT) PARTITION BY RANGE (id)
        (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20))";

#[test]
fn the_corpus_is_followed() {
    let lines = include_str!("corpus.txt").lines();
    let cases: Vec<_> = lines.filter_map(|line| line.split_once('|')).collect();
    let mut failures = Vec::new();
    for version in Version::selected() {
        let server = Server::shared(version);
        let mut follower = Follower::new(&server);
        let mut accepted = 0;
        for &(servers, case) in &cases {
            let required = match version {
                Version::Mysql57 => servers == "5",
                Version::Mysql80 | Version::Mariadb104 => false,
                Version::Mysql84 => matches!(servers, "M" | "B"),
                Version::Mysql96 => servers == "9",
                Version::Mariadb1011 | Version::Mariadb114 | Version::Mariadb118 => {
                    matches!(servers, "A" | "B")
                }
            };
            let mut session = server.session();
            session.execute(FIXTURE);
            for statement in case.split("; ") {
                let outcome = match session.try_execute(statement) {
                    Ok(()) => follower.check(),
                    Err(error) if required => Err(error.to_string()),
                    Err(_) => break,
                };
                accepted += 1;
                if let Err(failure) = outcome {
                    failures.push(format!("{version}: {statement}\n{failure}"));
                    break;
                }
            }
        }
        println!("{version}: {accepted} statements of {} cases", cases.len());
        assert!(accepted > cases.len() / 2, "{version} refused most cases");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
