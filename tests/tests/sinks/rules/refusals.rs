//! Rules that must not run, what `check` says of those that may, and what a sink's name stands for.

use binspool_tests::{Capture, Server, binspool};

use super::{Configured, section};
use crate::support::{any_version, shared_pair, sink_status};

const TABLES: &str = "CREATE DATABASE shop; CREATE DATABASE shop2; USE shop;
    CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(40), born DATE, photo BLOB); CREATE TABLE shop2.users LIKE users; CREATE TABLE tags (id INT PRIMARY KEY);
    INSERT INTO users VALUES (1, 'secret', NULL, NULL), (2, 'secret', NULL, NULL)";

#[test]
fn a_mistaken_rule_is_refused_before_any_row() {
    let source = Server::shared(any_version());
    source.execute(TABLES);
    let configured = Configured(Capture::new(&source, &["--snapshot"]));
    let users = |keys: &str| vec![format!("match = 'shop.users'\n{keys}")];
    for (rules, words) in [
        (
            vec![
                "match = 'shop.user'\nmask = { email = 'hash' }".into(),
                "match = '*.*'\nwhere = 'id > 0'".into(),
            ],
            "matches no table",
        ),
        (
            users("mask = { emial = 'hash' }"),
            "The nearest name is `email`",
        ),
        (
            users("exclude-columns = ['e_mail']"),
            "`e_mail` in `exclude-columns`, which matches no column",
        ),
        (
            users("columns = ['id', 'mail']"),
            "`mail` in `columns`, which matches no column",
        ),
        (
            users("where = 'tenant = 7'"),
            "`tenant` in `where`, which matches no column of shop.users",
        ),
        (
            vec!["match = 'shop.user'\nmask = { email = 'hash' }".into()],
            "matches no table",
        ),
        (
            vec![
                "match = 'shop.*'".into(),
                users("mask = { email = 'hash' }").remove(0),
            ],
            "never applies",
        ),
        (
            users("mask = { id = 'last4' }"),
            "could make two keys of shop.users equal",
        ),
        (
            users("mask = { id = 'null' }"),
            "could make two keys of shop.users equal",
        ),
        (users("mask = { photo = 'last4' }"), "holds bytes"),
        (
            users("mask = { email = 'md5' }"),
            r#"Use "hash", "last4" or "null""#,
        ),
        (users("columns = ['email']"), "part of the key"),
        (
            users("columns = ['id']\nexclude-columns = ['email']"),
            "has both",
        ),
        (users("where = 'email = 7'"), "write text in quotes"),
        (
            users(r#"where = "born > '2024-02-30'""#),
            "write it as '2026-03-01'",
        ),
        (
            users("where = 'id = 1; DROP TABLE users'"),
            "where AND, OR or its end should come",
        ),
        (users("origin-column = 'Email'"), "has already"),
        (
            users("masks = { email = 'hash' }"),
            r#"The nearest key of this section is "mask""#,
        ),
        (users("to = 'shop.tags'"), "origin-column"),
        (
            vec!["match = 'shop*.users'\nto = 'all.users'".into()],
            "shop.users and shop2.users both go to all.users",
        ),
        (vec!["to = 'a.b'".into()], "has no `match`"),
    ] {
        let run = configured.write(&section("out", "stdout", &rules)).run();
        assert_eq!(run.failure(2, &[words]).stdout, "");
    }
    for (text, words) in [
        ("[sinks.'a b']\nurl = 'stdout'", "is no name"),
        ("[sinks.a]", "without a url"),
        (
            "[sinks.a]\nurl = 'stdout'\n[sinks.a.tables]",
            "double brackets",
        ),
    ] {
        configured.write(text).run().failure(2, &[words]);
    }
    std::fs::write(
        configured.path(),
        section("out", "stdout", &users("mask = { email = 'hash' }")),
    )
    .unwrap();
    configured.run().failure(2, &["mask-key-file"]);

    // A table that is made anew without the column may have its values under another name.
    configured.write(&section(
        "out",
        "stdout",
        &users("mask = { email = 'hash' }"),
    ));
    let run = configured.start();
    source.execute("SET timestamp = UNIX_TIMESTAMP() + 5; DROP TABLE shop.users; CREATE TABLE shop.users (id INT PRIMARY KEY, mail TEXT); INSERT INTO shop.users VALUES (1, 'secret')");
    assert!(
        !run.finish()
            .failure(2, &["`email` in `mask`"])
            .stdout
            .contains("secret")
    );

    let run = configured
        .write(&section(
            "out",
            "stdout",
            &["match = 'shop2.users'\nwhere = 'born IS NULL'"],
        ))
        .start();
    source.execute("SET timestamp = UNIX_TIMESTAMP() + 5; ALTER TABLE shop2.users DROP born");
    run.finish().failure(2, &["`born` in `where`"]);
}

#[test]
fn check_shows_where_each_table_goes_with_which_columns() {
    let (source, target) = shared_pair();
    source.execute(TABLES);
    let configured = Configured(Capture::new(&source, &[]));
    let rule = "match = 'shop*.users'\nto = 'all.users'\norigin-column = 'shard'\nwhere = 'id > 1'\nexclude-columns = ['photo']\nmask = { email = 'hash' }";
    let check = |rule: &str| {
        configured.write(&section("reports", &target.sink_url(), &[rule]));
        binspool(&[
            "check",
            "--source",
            &source.url(),
            "--dir",
            &configured.0.dir().display().to_string(),
            "--config",
            &configured.path(),
        ])
    };
    let said = check(rule).success().stdout;
    let expected = "reports
  ok    table: shop.tags -> shop.tags: id
  ok    table: shop.users -> all.users: id, email (hash), born, shard (origin); where id > 1
  ok    table: shop2.users -> all.users: id, email (hash), born, shard (origin); where id > 1
";
    assert!(said.contains(expected), "{said}");
    let failed = check(&rule.replace("photo", "foto"));
    assert!(
        failed.code == Some(2) && failed.stdout.contains("FAIL  rules"),
        "{}",
        failed.stdout
    );
}

#[test]
fn named_sinks_share_a_server_and_keep_their_cursors_under_other_urls() {
    let (source, target) = shared_pair();
    source.execute(TABLES);
    let configured = Configured(Capture::new(&source, &["--snapshot"]));
    let url = target.sink_url();
    configured
        .write(&format!("sink = [{url:?}]"))
        .run()
        .success();
    let tenant = |name: &str, ids: &str, url: &str| {
        section(
            name,
            url,
            &[format!(
                "match = 'shop.users'\nto = '{name}.*'\nwhere = 'id {ids}'"
            )],
        )
        .replace("\n[[", "\ninclude = 'shop.users'\n[[")
    };
    configured
        .write(&(tenant("odd", "IN (1, 3)", &url) + &tenant("even", "IN (2, 4)", &url)))
        .run()
        .success();
    source.execute("INSERT INTO shop.users (id) VALUES (3), (4)");
    let moved = url.replace("127.0.0.1", "localhost");
    let run = configured
        .write(&(tenant("odd", "IN (1,3)", &moved) + &tenant("even", "IN (2,4)", &moved)))
        .run()
        .success();
    assert!(!run.stderr.contains("filled again"), "{}", run.stderr);
    let ids = |db: &str| {
        target
            .session()
            .column(&format!("SELECT id FROM {db}.users ORDER BY id"))
    };
    assert_eq!([ids("odd"), ids("even")], [["1", "3"], ["2", "4"]]);
    assert_eq!(target.session().column("SHOW TABLES FROM shop"), ["tags"]);
    assert_eq!(sink_status(&configured.0, "even")["name"], "even");
    configured
        .write(&tenant("even", "IN (2, 4)", &url))
        .run()
        .failure(2, &["is that of the sink odd"]);
    configured
        .write(
            &tenant("even", "IN (2, 4)", &url)
                .replace("include", "name = 'binspool-even'\ninclude"),
        )
        .run()
        .success();
}
