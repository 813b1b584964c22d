//! Runs the files of `tests/inputs`, whose README explains their lines.

use std::fs;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use binspool_tests::{Capture, PgDatabase, Server, SharedServer, Version, sized, skip};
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
    paths.sort();
    if let Ok(part) = std::env::var("TESTBED_INPUT") {
        paths.retain(|path| path.to_string_lossy().contains(&part));
    }
    assert!(!paths.is_empty());
    // Keeps PostgreSQL running from one input to the next.
    let _postgres = sized(false, true).then(PgDatabase::create);
    let mut failed = Vec::new();
    for path in paths {
        let input = Input(fs::read_to_string(&path).unwrap());
        let (name, versions) = (path.file_name().unwrap().display(), input.versions());
        if versions.is_empty() {
            skip(&format!("TESTBED_SERVERS names no server for {name}"));
        }
        for version in versions {
            if catch_unwind(AssertUnwindSafe(|| input.check(version))).is_err() {
                failed.push(format!("{name} on {version}"));
            }
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

enum Lent {
    Own(Server),
    Shared(SharedServer),
}

impl Deref for Lent {
    type Target = Server;

    fn deref(&self) -> &Server {
        match self {
            Self::Own(server) => server,
            Self::Shared(server) => server,
        }
    }
}

struct Input(String);

impl Input {
    fn headers(&self, name: &str) -> impl Iterator<Item = &str> {
        let prefix = format!("-- {name}:");
        self.0
            .lines()
            .filter_map(move |line| line.strip_prefix(&prefix))
            .map(str::trim)
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    fn words(&self, name: &str) -> Vec<&str> {
        self.headers(name).flat_map(str::split_whitespace).collect()
    }

    fn versions(&self) -> Vec<Version> {
        let numbers = |text: &str| text.split('.').flat_map(str::parse).collect::<Vec<u8>>();
        let wanted = self.header("server").unwrap();
        if wanted.contains('-') {
            return vec![Version::named(wanted)];
        }
        let (kind, least) = wanted.split_once(' ').unwrap_or((wanted, ""));
        let suits = |version: &Version| {
            let (own_kind, own) = version.name().split_once('-').unwrap();
            (kind == "any" || kind == own_kind) && numbers(own) >= numbers(least)
        };
        Version::selected().into_iter().filter(suits).collect()
    }

    /// A new server takes seconds, so an input gets one only if it may leave state behind.
    fn check(&self, version: Version) {
        let target = self.header("target").map(|name| {
            let version = if name == "same" {
                version
            } else {
                Version::named(name)
            };
            match self.words("target-flags") {
                flags if flags.is_empty() => Lent::Shared(Server::shared_target(version)),
                flags => Lent::Own(Server::start_target(version, &flags)),
            }
        });
        let mut server = match self.words("flags") {
            flags if flags.is_empty() && target.is_some() => Lent::Shared(Server::shared(version)),
            flags => Lent::Own(Server::start(version, &flags)),
        };
        let suits_postgres = target.is_some() && self.header("stops").is_none();
        let postgres = (sized(false, true) && suits_postgres).then(PgDatabase::create);
        let urls = target
            .iter()
            .map(|it| it.sink_url())
            .chain(postgres.as_ref().map(PgDatabase::url));
        let urls = Vec::from_iter(urls);
        let sinks = |parameters: &str| {
            Vec::from_iter(urls.iter().map(|url| format!("--sink={url}?{parameters}")))
        };
        let capture = Capture::new(&server, &self.words("options"));
        let (mut sql, mut lines) = (String::new(), self.0.lines().peekable());
        let (mut is_for_target, mut parameters) = (false, "");
        while let Some(line) = lines.next() {
            let Some(step) = line.strip_prefix("-- @") else {
                sql.extend([line, "\n"]);
                continue;
            };
            target
                .as_ref()
                .filter(|_| is_for_target)
                .unwrap_or(&server)
                .script(std::mem::take(&mut sql));
            let sinks = sinks(parameters);
            let run = || capture.run_to_end(&Vec::from_iter(sinks.iter().map(String::as_str)));
            match (
                step,
                self.header("stops").filter(|_| lines.peek().is_none()),
                &mut server,
            ) {
                ("run", Some(words), _) => return drop(run().failure(3, &[words])),
                ("run", None, _) => drop(run().success()),
                ("restart", _, Lent::Own(server)) => server.restart(),
                ("purge", _, server) => server.purge_binlogs(),
                ("source" | "target", ..) => is_for_target = step == "target",
                ("lose", ..) => fs::remove_dir_all(capture.dir()).unwrap(),
                _ => parameters = step.strip_prefix("sink").expect("an unknown step").trim(),
            }
        }
        for query in self.headers("same") {
            let [expected, got] = [&server, target.as_ref().unwrap()].map(|it| {
                let mut rows = it.session().raw_rows(query);
                rows.sort();
                rows
            });
            assert_eq!(got, expected, "{query}");
        }
        for sink in sinks(parameters) {
            capture.diff(&[&sink]).success();
        }
        let read = capture.read(&[]);
        assert!(
            ["shows", "replay", "same"]
                .iter()
                .any(|name| self.header(name).is_some()),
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
    let (mut values, mut named) = (Vec::new(), Vec::new());
    for change in changes
        .iter()
        .filter(|change| change["source"]["table"] == table)
    {
        match change["op"].as_str() {
            Some("t") => values.clear(),
            Some("copy_begin") => named.clear(),
            Some("copy_end") => values.retain(|value| named.contains(value)),
            _ => named.extend(text(&change["after"])),
        }
        let before = text(
            &change[if change["op"] == "r" {
                "after"
            } else {
                "before"
            }],
        );
        values.retain(|value| Some(value) != before.as_ref());
        values.extend(text(&change["after"]));
    }
    values.sort();
    values
}
