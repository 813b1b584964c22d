//! What DDL tells the log's readers.

use binspool_types::change::{ColumnOrigin, SchemaChange, TableChange, Unlogged};
use binspool_types::definition::{DefaultValue, Literal};

use super::*;

fn described(sql: &str) -> SchemaChange {
    let create =
        "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9), e ENUM('a','b')) CHARSET utf8mb4";
    let mut catalog = catalog(&[
        create,
        "CREATE TABLE u (x INT, FOREIGN KEY (x) REFERENCES t (id))",
    ]);
    follow(&mut catalog, &query(sql), &Filter::default()).schema
}

fn altered(clauses: &str) -> TableChange {
    described(&format!("ALTER TABLE t {clauses}"))
        .tables
        .remove(0)
}

/// Each change as `old>new`, with a `*` for a definition.
fn outline(schema: &SchemaChange) -> Vec<String> {
    let side = |name: &Option<TableName>, is_defined: bool| {
        format!(
            "{}{}",
            name.as_ref().map_or("", |it| &it.table),
            if is_defined { "*" } else { "" }
        )
    };
    let line = |it: &TableChange| {
        format!(
            "{}>{}",
            side(&it.old_name, it.before.is_some()),
            side(&it.new_name, it.after.is_some())
        )
    };
    schema.tables.iter().map(line).collect()
}

#[test]
fn an_alter_says_which_column_became_which_and_what_old_rows_get() {
    use ColumnOrigin::{Constant, Kept, Null};
    let change = altered(
        "CHANGE s id2 TEXT FIRST, DROP e, ADD a INT, ADD b INT NOT NULL, ADD c CHAR(2) DEFAULT 'x' AFTER id",
    );
    let (text, zero) = (Literal::Text("x".into()), Literal::Number("0".into()));
    assert_eq!(
        change.columns,
        [Kept(1), Kept(0), Constant(text), Null, Constant(zero)]
    );
    assert_eq!(change.unlogged, []);
    assert_eq!(
        altered("DROP s, ADD s VARCHAR(9)").columns,
        [Kept(0), Kept(2), Null]
    );
    assert_eq!(altered("FORCE").columns, [Kept(0), Kept(1), Kept(2)]);
}

#[test]
fn rows_that_change_without_events_are_named_by_their_cause() {
    use Unlogged::{ComputedColumn, ConvertedColumn, ImportedRows, RemovedPartition, Unknown};
    for (clauses, causes) in [
        (
            "MODIFY id BIGINT, MODIFY s VARCHAR(10), MODIFY e ENUM('a','b','c')",
            &[][..],
        ),
        ("ADD INDEX (s), RENAME v", &[]),
        ("MODIFY id SMALLINT", &[ConvertedColumn]),
        ("MODIFY id INT UNSIGNED", &[ConvertedColumn]),
        ("MODIFY id INT AUTO_INCREMENT", &[ConvertedColumn]),
        ("MODIFY s VARCHAR(8)", &[ConvertedColumn]),
        ("MODIFY s CHAR(9)", &[ConvertedColumn]),
        ("MODIFY s VARCHAR(9) NOT NULL", &[ConvertedColumn]),
        ("MODIFY e ENUM('b','a')", &[ConvertedColumn]),
        ("DROP PRIMARY KEY, ADD PRIMARY KEY (s)", &[ConvertedColumn]),
        ("CONVERT TO CHARSET latin1", &[ConvertedColumn]),
        ("ADD a DATETIME DEFAULT NOW()", &[ComputedColumn]),
        ("ADD a CHAR(36) DEFAULT (UUID())", &[ComputedColumn]),
        ("ADD a INT AS (id + 1)", &[ComputedColumn]),
        ("TRUNCATE PARTITION p", &[RemovedPartition]),
        ("IMPORT TABLESPACE", &[ImportedRows]),
        ("ENGINE = BLACKHOLE", &[Unknown]),
        ("ADD a NEWTYPE", &[Unknown]),
    ] {
        assert_eq!(altered(clauses).unlogged, causes, "{clauses}");
    }
    assert!(described("ALTER IGNORE TABLE t ADD UNIQUE (s)").has(Unlogged::IgnoredRows));
}

#[test]
fn each_statement_lists_its_tables_before_and_after() {
    for (sql, expected) in [
        ("CREATE TABLE v LIKE t", &[">v*"][..]),
        ("CREATE TABLE IF NOT EXISTS t (z INT)", &["t*>t*"]),
        ("DROP TABLE t, v", &["t*>", "v>"]),
        ("ALTER TABLE t ADD a INT, RENAME v", &["t*>v*"]),
        (
            "RENAME TABLE t TO v, u TO t, v TO u",
            &["t*>v*", "u*>t*", "v*>u*"],
        ),
        (
            "ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u",
            &["t*>t*", "u*>u*"],
        ),
        (
            "ALTER TABLE t CONVERT PARTITION p TO TABLE v",
            &["t*>t*", ">v*"],
        ),
        (
            "ALTER TABLE t CONVERT TABLE u TO PARTITION p VALUES IN (1)",
            &["t*>t*", "u*>"],
        ),
        ("TRUNCATE t", &[]),
    ] {
        assert_eq!(outline(&described(sql)), expected, "{sql}");
    }
    assert!(described("CREATE OR REPLACE DATABASE d").replaces);
    let swap = described("RENAME TABLE t TO v, u TO t, v TO u");
    assert_eq!(
        swap.tables[1].after.as_ref().unwrap().unpack().foreign_keys[0].parent_table,
        "u"
    );
}

#[test]
fn other_tables_keep_only_the_names_of_their_renames() {
    let mut schema = described("RENAME TABLE t TO v, u TO w");
    schema.retain(|table| table.table == "v");
    assert_eq!(outline(&schema), ["t*>v*", "u>w"]);
    let mut schema = described("DROP TABLE t, u");
    schema.retain(|table| table.table == "u");
    assert_eq!(outline(&schema), ["u*>"]);
}

#[test]
fn the_stored_form_is_stable() {
    let schema = described("ALTER TABLE u ADD y INT DEFAULT 5, MODIFY x TINYINT");
    let key = r#""foreign_keys":[{"name":{"numbered":1},"columns":["x"],"parent_table":"t","parent_columns":["id"]}]"#;
    let rest = format!(
        r#""indexes":[{{"name":"x","kind":"for_foreign_key","parts":[{{"column":"x"}}]}}],{key},"is_detailed":true"#
    );
    let stored = [
        r#"{"tables":[{"old_name":{"db":"d","table":"u"},"new_name":{"db":"d","table":"u"},"#,
        r#""before":{"columns":[{"name":"x","type":"int"}],"#,
        &rest,
        r#"},"after":{"columns":[{"name":"x","type":"tinyint"},"#,
        r#"{"name":"y","type":"int","default":{"literal":{"number":"5"}}}],"#,
        &rest,
        r#"},"columns":[{"kept":0},{"constant":{"number":"5"}}],"unlogged":["converted_column"]}]}"#,
    ]
    .concat();
    assert_eq!(serde_json::to_string(&schema).unwrap(), stored);
    assert_eq!(
        serde_json::from_str::<SchemaChange>(&stored).unwrap(),
        schema
    );
}

#[test]
fn a_comment_is_no_part_of_a_default() {
    let change = altered("ADD z INT DEFAULT 0 /* none */ NOT NULL");
    assert_eq!(
        change.columns.last(),
        Some(&ColumnOrigin::Constant(Literal::Number("0".into())))
    );
    let after = altered("ADD z INT DEFAULT (1 + 1) /*!80023 INVISIBLE */")
        .after
        .unwrap()
        .unpack();
    assert_eq!(
        after.column("z").unwrap().default,
        Some(DefaultValue::Expression("(1 + 1)".into()))
    );
}

#[test]
fn an_alter_that_names_a_wider_table_is_not_traced_into_it() {
    let schema = described("ALTER TABLE u ALGORITHM=COPY TABLE t");
    assert_eq!(schema.tables[0].columns, []);
}

#[test]
fn a_definition_without_details_gets_them_only_from_the_server_and_only_if_it_is_the_same() {
    let with = |column: &str, is_complete: bool| {
        let create = format!("CREATE TABLE t ({column})");
        catalog(&["CREATE DATABASE d", &create][usize::from(!is_complete)..])
    };
    let mut old = with("a INT UNSIGNED", true);
    let entry = old
        .databases
        .get_mut("d")
        .unwrap()
        .tables
        .get_mut("t")
        .unwrap();
    entry.edit(|table| table.is_detailed = false);
    for (column, is_complete, is_taken) in [
        ("a INT UNSIGNED DEFAULT 1", true, true),
        ("a INT UNSIGNED DEFAULT 1", false, false),
        ("a INT", true, false),
        ("b INT UNSIGNED", true, false),
    ] {
        let edits = old.missing_from(&with(column, is_complete), &Filter::default());
        assert_eq!(!edits.is_empty(), is_taken, "{column} {is_complete}");
    }
}

#[test]
fn the_default_of_an_excluded_column_is_not_taken_from_the_server() {
    let server = catalog(&[
        "CREATE TABLE t (a CHAR(9) DEFAULT 's3cret', b CHAR(9) DEFAULT 'plain') CHARSET latin1",
    ]);
    let filter = Filter::new(&[], &[], &["d.t.a".into()]).unwrap();
    let stored = serde_json::to_string(&Catalog::default().missing_from(&server, &filter)).unwrap();
    assert!(
        stored.contains("plain") && !stored.contains("s3cret"),
        "{stored}"
    );
}
