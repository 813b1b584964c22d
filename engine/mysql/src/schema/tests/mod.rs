//! What real servers do not readily log. `tests/tests/schema` covers what they do.

mod changes;

use binspool_types::charset::Charset;
use binspool_types::definition::{Dialect, Table};
use binspool_types::filter::Filter;
use binspool_types::row::{Presence, TableLayout, TableName};
use binspool_types::server::{Flavor, ServerVersion};
use binspool_types::xa::XaId;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::binlog::query::Query;
use crate::binlog::table_map::TableMap;
use crate::sql::PlainStatement;

const MYSQL: Dialect = dialect(Flavor::MySql, 80402);
const MARIADB: Dialect = dialect(Flavor::MariaDb, 101119);

/// `d.t`: an INT NOT NULL and a VARCHAR of 36 bytes.
const MAP: &[u8] = b"\x01\0\0\0\0\0\x01\0\x01d\0\x01t\0\x02\x03\x0f\x02\x24\0\x02";
/// Unsigned; latin1; the names `id` and `s`; the key `id`.
const FULL_METADATA: &[u8] = b"\x01\x01\x80\x02\x01\x08\x04\x05\x02id\x01s\x08\x01\0";
const CREATE: &str = "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9)) CHARSET utf8mb4";

const fn dialect(flavor: Flavor, number: u32) -> Dialect {
    Dialect {
        version: ServerVersion { flavor, number },
        lower_case_table_names: 0,
    }
}

fn query(sql: &str) -> Query<'_> {
    Query {
        default_db: "d",
        sql: sql.as_bytes(),
        ..Query::default()
    }
}

fn name(table: &str) -> TableName {
    TableName {
        db: "d".into(),
        table: table.into(),
    }
}

fn follow(catalog: &mut Catalog, query: &Query, filter: &Filter) -> Ddl {
    let QueryMeaning::Ddl(ddl) = interpret(query, MYSQL, catalog, filter) else {
        panic!("not DDL");
    };
    merge(catalog, ddl.changes.clone());
    ddl
}

fn merge(catalog: &mut Catalog, changes: Vec<CatalogEdit>) {
    for change in changes {
        catalog.apply(change);
    }
}

fn catalog(statements: &[&str]) -> Catalog {
    let mut catalog = Catalog::default();
    for sql in statements {
        follow(&mut catalog, &query(sql), &Filter::default());
    }
    catalog
}

fn known(catalog: &Catalog) -> Vec<String> {
    let names = catalog.table_names();
    let known = names.filter(|name| catalog.table(name).is_some());
    known.map(|name| name.table).collect()
}

fn layout(map: &[u8], catalog: &Catalog, fallback: Fallback) -> Result<TableLayout, Unresolved> {
    let map = TableMap::parse(map, Flavor::MySql).unwrap();
    resolve(&map, MYSQL, catalog, &Filter::default(), fallback).map(|it| it.layout)
}

#[track_caller]
fn assert_unknown(catalog: &Catalog, complaint: &str) {
    match layout(MAP, catalog, Fallback::Metadata) {
        Err(Unresolved::Unknown(why)) => assert!(why.contains(complaint), "{why}"),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_statement_in_doubt_spoils_only_the_tables_that_it_names() {
    let plain = query("ALTER TABLE t ADD z INT");
    for (query, complaint) in [
        (query("ALTER TABLE t ADD z NEWTYPE"), "past byte 20"),
        (query("ALTER TABLE t ADD z INT NEWFANGLED"), "past byte 24"),
        (query("ALTER TABLE t REVERSE ALL COLUMNS"), "cannot read"),
        (query("ALTER TABLE t SHUFFLE COLUMNS"), "cannot read"),
        (query("ALTER TABLE u ADD z NEW, RENAME t"), "cannot read"),
        (query("ALTER TABLE t DROP z"), "`z`, which"),
        (query("ALTER TABLE t ADD S INT"), "two columns"),
        (query("CREATE TABLE t AS (SELECT 1)"), "logged as text"),
        (
            Query {
                truncated: true,
                ..plain
            },
            "too long",
        ),
        (
            Query {
                thread_specific: true,
                ..plain
            },
            "temporary",
        ),
    ] {
        let mut catalog = catalog(&[CREATE, "CREATE TABLE other LIKE t"]);
        follow(&mut catalog, &query, &Filter::default());
        assert_unknown(&catalog, complaint);
        assert_eq!(known(&catalog), ["other"]);
    }
}

#[test]
fn a_table_that_outlives_a_failed_drop_keeps_its_columns() {
    let mut catalog = catalog(&[CREATE]);
    let failed = Query {
        error_code: 1051,
        ..query("DROP TABLE t, x")
    };
    follow(&mut catalog, &failed, &Filter::default());
    let layout = layout(MAP, &catalog, Fallback::Metadata).unwrap();
    assert_eq!(layout.columns[1].name, "s");
}

#[test]
fn a_cut_list_of_renames_spoils_every_table() {
    let mut catalog = catalog(&[CREATE]);
    let cut = Query {
        truncated: true,
        ..query("RENAME TABLE a TO b")
    };
    follow(&mut catalog, &cut, &Filter::default());
    assert_unknown(&catalog, "which tables");
}

#[test]
fn create_if_not_exists_is_believed_only_where_the_table_was_absent() {
    let create = CREATE.replace("TABLE", "TABLE IF NOT EXISTS");
    assert_eq!(known(&catalog(&["CREATE DATABASE d", &create])), ["t"]);
    let mut unsure = catalog(&["CREATE DATABASE IF NOT EXISTS d", &create]);
    assert_unknown(&unsure, "IF NOT EXISTS");
    let guess = layout(MAP, &unsure, Fallback::Positional).unwrap();
    assert_eq!(guess.columns[1].name, "s");
    let changes = unsure.missing_from(&catalog(&[CREATE]), &Filter::default());
    merge(&mut unsure, changes);
    assert_eq!(known(&unsure), ["t"]);
}

#[test]
fn a_stale_dump_does_not_hide_a_new_table() {
    let dump = load_dump(b"USE d; CREATE TABLE t (old INT, s TEXT);", MYSQL).unwrap();
    let mut catalog = catalog(&["CREATE DATABASE d"]);
    let changes = catalog.missing_from(&dump, &Filter::default());
    merge(&mut catalog, changes);
    assert_eq!(known(&catalog), ["t"]);
    let create = CREATE.replace("TABLE", "TABLE IF NOT EXISTS");
    follow(&mut catalog, &query(&create), &Filter::default());
    assert_unknown(&catalog, "IF NOT EXISTS");
}

#[test]
fn a_charset_is_guessed_only_on_request() {
    let catalog = catalog(&["CREATE TABLE t (id INT, s VARCHAR(12))"]);
    assert_unknown(&catalog, "default charset");
    let guess = layout(MAP, &catalog, Fallback::Positional).unwrap();
    assert_eq!(guess.columns[1].charset, Charset::Utf8mb3);
}

#[test]
fn labels_that_a_server_garbles_are_not_believed() {
    for statements in [
        &["CREATE TABLE t (e ENUM('😀')) CHARSET utf8"][..],
        &[
            "CREATE TABLE t (e ENUM('é')) CHARSET latin1",
            "ALTER TABLE t CONVERT TO CHARSET utf8",
        ],
        &[
            "CREATE TABLE t (e ENUM('a')) CHARSET latin1",
            "ALTER TABLE t CONVERT TO CHARSET ucs2",
        ],
    ] {
        let catalog = catalog(statements);
        assert_eq!(catalog.table(&name("t")).unwrap().columns[0].doubts(), [0]);
    }
}

#[test]
fn a_label_keeps_what_its_charset_can_hold() {
    for (charset, stored) in [("ujis", "é名[?"), ("eucjpms", "é名[?"), ("swe7", "é???")] {
        let create = format!("CREATE TABLE t (e ENUM('é名[한') CHARSET {charset})");
        let catalog = catalog(&[&create]);
        let column = &catalog.table(&name("t")).unwrap().columns[0];
        assert_eq!((&*column.labels[0], column.doubts()), (stored, vec![]));
    }
}

#[test]
fn full_metadata_serves_alone_only_as_a_fallback() {
    let map = [MAP, FULL_METADATA].concat();
    let renamed = catalog(&["CREATE TABLE t (id INT, was VARCHAR(36)) CHARSET latin1"]);
    for catalog in [Catalog::default(), renamed] {
        assert!(layout(&map, &catalog, Fallback::None).is_err());
        let layout = layout(&map, &catalog, Fallback::Metadata).unwrap();
        let columns = layout.columns.iter();
        let columns: Vec<_> = columns
            .map(|it| format!("{} {}", it.name, it.declared))
            .collect();
        assert_eq!(columns, ["id int unsigned", "s varchar(36)"]);
        assert_eq!(layout.key, [0]);
    }
}

#[test]
fn a_year_has_no_signedness_bit_in_early_mysql_8() {
    let catalog = catalog(&[
        "CREATE TABLE t (y YEAR, a INT UNSIGNED, b INT, c INT, d INT, e INT, f INT, g INT, h INT UNSIGNED)",
    ]);
    let columns =
        b"\x01\0\0\0\0\0\x01\0\x01d\0\x01t\0\x09\x0d\x03\x03\x03\x03\x03\x03\x03\x03\0\xff\x01";
    for (number, signedness) in [
        (80019, &b"\x01\x01\x81"[..]),
        (80019, b"\x01\x02\xc0\x80"),
        (80028, b"\x01\x01\x81"),
        (80033, b"\x01\x02\xc0\x80"),
    ] {
        let map = TableMap::parse(&[&columns[..], signedness].concat(), Flavor::MySql).unwrap();
        let server = dialect(Flavor::MySql, number);
        let resolved = resolve(&map, server, &catalog, &Filter::default(), Fallback::None).unwrap();
        let integers = resolved.layout.columns.iter().skip(1);
        let unsigned = integers.filter(|it| it.unsigned).map(|it| it.name.as_str());
        assert_eq!(unsigned.collect::<Vec<_>>(), ["a", "h"], "{number}");
    }
}

#[test]
fn an_unknown_type_is_refused_and_not_malformed() {
    let mut map = MAP.to_vec();
    map[15] = 0;
    let refusal = layout(&map, &Catalog::default(), Fallback::Positional);
    assert!(matches!(refusal, Err(Unresolved::Refused(error)) if error.cause.contains("type 0")));
}

#[test]
fn an_exclusion_outlives_the_definition() {
    let filter = Filter::new(&[], &[], &["d.u.secret".into()]).unwrap();
    let mut ours = Catalog::default();
    for sql in [
        "ALTER TABLE u RENAME COLUMN secret TO s",
        "ALTER TABLE u ADD z NEW, RENAME t",
    ] {
        follow(&mut ours, &query(sql), &filter);
    }
    let changes = ours.missing_from(&catalog(&[CREATE]), &Filter::default());
    merge(&mut ours, changes);
    let map = TableMap::parse(MAP, Flavor::MySql).unwrap();
    let layout = resolve(&map, MYSQL, &ours, &filter, Fallback::None).unwrap();
    assert_eq!(layout.layout.columns[1].presence, Presence::Excluded);
}

#[test]
fn an_expression_follows_a_renamed_column_whose_name_another_takes() {
    let catalog = catalog(&[
        "CREATE TABLE t (a INT, g INT AS (a + 1))",
        "ALTER TABLE t CHANGE a b INT, ADD a INT, ADD h INT AS (a + 1)",
    ]);
    let table = catalog.table(&name("t")).unwrap();
    for (computed, input, expression) in [("g", "b", None), ("h", "a", Some("(a + 1)"))] {
        let column = table.column(computed).unwrap();
        assert_eq!(column.inputs, Some(vec![input.to_owned()]));
        assert_eq!(column.expression.as_deref(), expression);
    }
}

#[test]
fn a_key_column_of_a_captured_table_cannot_be_excluded() {
    let check = |exclude: &[String], column: &str| {
        let filter = Filter::new(&[], exclude, &[column.into()]).unwrap();
        catalog(&[CREATE]).check_exclusions(&filter)
    };
    assert!(check(&[], "*.*.ID").unwrap_err().cause.contains("d.t.id"));
    assert_eq!(check(&[], "d.t.s"), Ok(()));
    assert_eq!(check(&["d.t".into()], "d.t.id"), Ok(()));
}

#[test]
fn passwords_in_table_options_are_masked() {
    for sql in [
        "CREATE TABLE t (a INT) ENGINE=FEDERATED CONNECTION='mysql://u:secret@h/d/t' COMMENT 'kept'",
        "CREATE TABLE t (password INT CHECK (password = 'kept')) PASSWORD \"secret\"",
        "ALTER TABLE t ADD kept NEWTYPE, /*!50100 CONNECTION 'secret' */",
        r#"CREATE TABLE t (kept INT) PARTITION BY KEY () (PARTITION p COMMENT = 'password "secret"')"#,
    ] {
        let ddl = follow(&mut Catalog::default(), &query(sql), &Filter::default());
        assert!(!ddl.sql.contains("secret"), "{}", ddl.sql);
        assert!(
            ddl.sql.contains("kept") && ddl.sql.contains("'***'"),
            "{}",
            ddl.sql
        );
    }
}

#[test]
fn a_new_column_name_in_ansi_quotes_is_no_password() {
    for sql in [
        r#"ALTER TABLE t CHANGE password "pw" TEXT, PASSWORD="secret""#,
        r#"ALTER TABLE t CHANGE COLUMN IF EXISTS connection "c" TEXT, CONNECTION "secret""#,
        r#"ALTER TABLE d.change PASSWORD "secret""#,
    ] {
        let mut ansi = query(sql);
        ansi.sql_mode = 1 << 2;
        let ddl = follow(&mut Catalog::default(), &ansi, &Filter::default());
        assert_eq!(ddl.sql, sql.replace("\"secret\"", "'***'"));
    }
}

#[test]
fn statements_are_told_apart() {
    let dml = |tables: &[&str]| PlainStatement::Dml {
        tables: Some(tables.iter().map(|table| name(table)).collect()),
    };
    let id = XaId {
        format: 7,
        gtrid: vec![0x78, 0],
        bqual: Vec::new(),
    };
    assert_eq!(id.to_string(), "X'7800',X'',7");
    for (sql, meaning) in [
        ("ROLLBACK", PlainStatement::Rollback),
        ("ROLLBACK TO `Sp`", PlainStatement::RollbackTo("sp".into())),
        (
            "rollback work to savepoint a",
            PlainStatement::RollbackTo("a".into()),
        ),
        (
            "ROLLBACK TO `a`B`",
            PlainStatement::RollbackTo("a`b".into()),
        ),
        (
            "ROLLBACK TO `a``B`",
            PlainStatement::RollbackTo("a`b".into()),
        ),
        ("XA START X'78',X'',1", PlainStatement::XaStart),
        ("XA ROLLBACK X'7800',X'',7", PlainStatement::XaRollback(id)),
        (
            "# Dummy event replacing event type 160",
            PlainStatement::Other,
        ),
        (
            "CREATE DEFINER=`u`@`%` PROCEDURE p() DROP TABLE t",
            PlainStatement::Other,
        ),
        ("SET PASSWORD FOR u = 'x'", PlainStatement::Other),
        ("SET STATEMENT a = (1) FOR DELETE FROM t", dml(&["t"])),
        ("ANALYZE FORMAT=JSON UPDATE t SET a = 1", dml(&["t"])),
        (
            "WITH c AS (SELECT 1) UPDATE t, u SET a = 1",
            dml(&["t", "u"]),
        ),
        (
            "UPDATE t USE INDEX FOR JOIN (i) JOIN u ON t.order = 1, v SET a = 1",
            dml(&["t", "u", "v"]),
        ),
        (
            "LOAD DATA INFILE 'into' REPLACE INTO TABLE `t` (a)",
            dml(&["t"]),
        ),
        ("SELECT `d`.`f`(1)", PlainStatement::Dml { tables: None }),
        ("MERGE INTO t", PlainStatement::Dml { tables: None }),
    ] {
        let found = interpret(
            &query(sql),
            MARIADB,
            &Catalog::default(),
            &Filter::default(),
        );
        assert_eq!(found, QueryMeaning::Plain(meaning), "{sql}");
    }
}

#[test]
fn a_dump_may_have_a_bom_and_bytes_that_are_no_text_spoil_only_their_table() {
    let clean = "USE d; CREATE TABLE t (é INT);";
    let marked = format!("\u{feff}{clean}");
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [marked.as_bytes(), &utf16] {
        assert_eq!(load_dump(file, MYSQL), load_dump(clean.as_bytes(), MYSQL));
    }
    let catalog = load_dump(
        b"USE d; CREATE TABLE t (`\xe9` INT); CREATE TABLE u (a INT COMMENT '\xe9');",
        MYSQL,
    )
    .unwrap();
    let is_known = |table| catalog.table(&TableName::new("d", table)).is_some();
    assert_eq!(["t", "u"].map(is_known), [false, true]);
}

#[test]
fn a_dump_that_cannot_serve_says_why() {
    for (dump, complaint) in [
        (&b""[..], "no table"),
        (b"CREATE TABLE t (a INT);", "which database"),
        (b"-- A dump\rUSE d;\rCREATE TABLE t (a INT);", "line ends"),
        (b"\x1f\x8b\x08", "compressed"),
        (b"USE d;\nCREATE TABLE `t (a INT);", "line 2"),
    ] {
        let error = load_dump(dump, MYSQL).unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
}

#[test]
fn a_table_that_the_server_will_not_show_is_unknown() {
    let mut queries = CatalogQueries::new(MYSQL);
    let mut asked = Vec::new();
    while let Some(sql) = queries.next_query() {
        if sql.contains("information_schema.TABLES") {
            for (db, table) in [("d", "t"), ("mysql", "user"), ("d", "a`b")] {
                queries.handle_row(&[Some(db.as_bytes()), Some(table.as_bytes())]);
            }
        }
        let table = sql.strip_prefix("SHOW CREATE TABLE ");
        queries
            .handle_end(table.map(|_| (1142, "command denied")))
            .unwrap();
        asked.extend(table.map(str::to_owned));
    }
    assert_eq!(
        asked,
        ["`binspool probe`.`binspool probe`", "`d`.`t`", "`d`.`a``b`"]
    );
    assert_unknown(&queries.finish(), "command denied");
}

/// Logs hold these forms, so they must stay readable.
#[test]
fn the_stored_forms_are_stable() {
    let mut catalog = catalog(&[
        "CREATE DATABASE d CHARSET latin1",
        CREATE,
        "CREATE TABLE u LIKE t",
    ]);
    let stored = concat!(
        r#"{"complete":false,"databases":{"d":{"facts":{"charset":"latin1","collation":"latin1_swedish_ci","#,
        r#""complete":true},"tables":{"t":{"is":{"known":0}},"u":{"is":{"known":0}}}}},"#,
        r#""definitions":[[[["id",0],["s",1]],"#,
        r#"{"indexes":[{"name":"PRIMARY","kind":"primary","parts":[{"column":"id"}]}],"#,
        r#""charset":"utf8mb4","collation":"utf8mb4_0900_ai_ci","is_detailed":true}]],"#,
        r#""types":[{"type":"int","not_null":true},"#,
        r#"{"type":"varchar","length":9,"charset":"utf8mb4","collation":"utf8mb4_0900_ai_ci"}]}"#,
    );
    assert_eq!(serde_json::to_string(&catalog).unwrap(), stored);
    assert_eq!(serde_json::from_str::<Catalog>(stored).unwrap(), catalog);
    assert!(serde_json::from_str::<Catalog>(&stored.replace(":0", ":1")).is_err());
    let format_1 = concat!(
        r#"{"complete":false,"types":[{"type":"int","not_null":true},"#,
        r#"{"type":"varchar","length":9,"charset":"utf8mb4"}],"definitions":[[[["id",0],["s",1]],"#,
        r#"{"indexes":[{"name":"PRIMARY","kind":"primary","parts":[{"column":"id"}]}],"#,
        r#""charset":"utf8mb4"}]],"databases":{"d":{"facts":{"charset":"latin1","complete":true},"#,
        r#""tables":{"t":{"is":{"known":0}},"u":{"is":{"known":0}}}}}}"#,
    );
    let old = serde_json::from_str::<Catalog>(format_1).unwrap();
    assert_eq!(
        old.table(&name("u")),
        catalog.table(&name("u")).map(Table::without_details)
    );
    let ddl = follow(
        &mut catalog,
        &query("RENAME TABLE x TO y, t TO x"),
        &Filter::default(),
    );
    let changes = serde_json::to_string(&ddl.changes).unwrap();
    assert!(changes.starts_with(concat!(
        r#"[{"drop_table":{"db":"d","table":"t"}},"#,
        r#"{"set_table":[{"db":"d","table":"x"},{"is":{"known":{"columns":"#
    )));
}

const FRAGMENTS: &str = "CREATE TABLE t|ALTER TABLE t|RENAME|TO|ADD|DROP|CHANGE|MODIFY|IF EXISTS|id|s|u|(|)|,|INT|\
    VARCHAR(4294967295)|TEXT|ENUM('?')|UNIQUE|KEY|FIRST|AFTER|DEFAULT|CHARSET|gbk|CONVERT TO|'|`|\\|\"|/*!|\
    /*|*/|99999|.|=|;|DELIMITER|USE d;|CONNECTION|UPDATE|JOIN|XA COMMIT|0x|é|PERIOD FOR|SEQUENCE|AS|-- ";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_gives_changes_that_can_be_undone(
        start in prop::sample::select(&["", "ALTER TABLE t ", "CREATE TABLE t ( id "][..]),
        words in prop::collection::vec(prop::sample::select(FRAGMENTS.split('|').collect::<Vec<_>>()), 0..9),
        dialect in prop::sample::select(&[MYSQL, MARIADB][..]),
    ) {
        let sql = start.to_owned() + &words.join(" ");
        let before = catalog(&[CREATE]);
        let mut catalog = before.clone();
        if let QueryMeaning::Ddl(ddl) = interpret(&query(&sql), dialect, &catalog, &Filter::default()) {
            let undos: Vec<_> = ddl.changes.into_iter().map(|it| catalog.apply(it)).collect();
            undos.into_iter().rev().for_each(|undo| catalog.undo(undo));
        }
        prop_assert_eq!(catalog, before);
        let _ = load_dump(sql.as_bytes(), dialect);
    }

    #[test]
    fn a_damaged_table_map_is_refused_or_stays_consistent(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..3),
    ) {
        let mut bytes = [MAP, FULL_METADATA].concat();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(map) = TableMap::parse(&bytes, Flavor::MySql)
            && let Ok(layout) = layout(&bytes, &catalog(&[CREATE]), Fallback::Positional)
        {
            prop_assert_eq!(layout.columns.len(), map.columns.len());
            prop_assert!(layout.key.iter().all(|&at| at < map.columns.len()));
        }
    }
}
