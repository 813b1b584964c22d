//! Runs the files of `tests/inputs`, whose README explains their lines.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use binspool_tests::{Capture, Server, Version};
use serde_json::Value;

use crate::support::directory_holds;

#[test]
fn each_input_gives_its_right_result() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs");
    let mut paths: Vec<_> = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "sql"));
    assert!(!paths.is_empty());
    let mut failed = Vec::new();
    for path in paths {
        let input = Input(fs::read_to_string(&path).unwrap());
        for version in Version::selected()
            .into_iter()
            .filter(|&it| input.suits(it))
        {
            if catch_unwind(AssertUnwindSafe(|| input.check(version))).is_err() {
                failed.push(format!(
                    "{} on {version}",
                    path.file_name().unwrap().display()
                ));
            }
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

struct Input(String);

impl Input {
    fn header(&self, name: &str) -> Option<&str> {
        let prefix = format!("-- {name}:");
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(&prefix))
            .map(str::trim)
    }

    fn suits(&self, version: Version) -> bool {
        let numbers = |text: &str| text.split('.').flat_map(str::parse).collect::<Vec<u8>>();
        let wanted = self.header("server").unwrap();
        let (kind, least) = wanted.split_once(' ').unwrap_or((wanted, ""));
        let (own_kind, own) = version.name().split_once('-').unwrap();
        (kind == "any" || kind == own_kind) && numbers(own) >= numbers(least)
    }

    fn check(&self, version: Version) {
        let mut server = Server::start(version, &[]);
        let options: Vec<_> = self
            .header("options")
            .unwrap_or("")
            .split_whitespace()
            .collect();
        let capture = Capture::new(&server, &options);
        let (mut sql, mut lines) = (String::new(), self.0.lines().peekable());
        while let Some(line) = lines.next() {
            let Some(step) = line.strip_prefix("-- @") else {
                sql.extend([line, "\n"]);
                continue;
            };
            server.script(std::mem::take(&mut sql));
            match (
                step,
                self.header("stops").filter(|_| lines.peek().is_none()),
            ) {
                ("run", Some(words)) => return drop(capture.run_to_end(&[]).failure(3, &[words])),
                ("run", None) => drop(capture.catch_up()),
                ("restart", _) => server.restart(),
                ("purge", _) => server.purge_binlogs(),
                _ => panic!("unknown step {step}"),
            }
        }
        let read = capture.read(&[]);
        assert!(
            self.header("shows").or(self.header("replay")).is_some(),
            "it checks nothing"
        );
        if let Some(text) = self.header("shows") {
            assert!(
                read.stdout.contains(&format!("\"after\":{text}")),
                "{}",
                read.stdout
            );
        }
        if let Some(text) = self.header("absent") {
            assert!(!directory_holds(&capture, text));
        }
        if let Some((table, column)) = self.header("replay").and_then(|it| it.split_once(' ')) {
            let (db, name) = table.split_once('.').unwrap();
            let mut selected = server.session().column(&format!(
                "SELECT `{column}` FROM `{db}`.`{name}` LIMIT 1000"
            ));
            selected.sort();
            assert!(!selected.is_empty());
            assert_eq!(replay(&read.json(), name, column), selected);
        }
    }
}

fn replay(changes: &[Value], table: &str, column: &str) -> Vec<String> {
    let text = |image: &Value| {
        image
            .get(column)
            .map(|cell| cell.as_str().map_or(cell.to_string(), str::to_owned))
    };
    let mut values = Vec::new();
    for change in changes
        .iter()
        .filter(|change| change["source"]["table"] == table)
    {
        if change["op"] == "t" {
            values.clear();
        }
        let before = text(&change["before"]);
        values.retain(|value| Some(value) != before.as_ref());
        values.extend(text(&change["after"]));
    }
    values.sort();
    values
}
