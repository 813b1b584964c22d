//! SQL, and the other text that servers and users give: dumps, GTID sets, patterns and points.

use binspool_capture::capture::{EndPoint, StartPoint};
use binspool_mysql::binlog::query::{Collations, Query};
use binspool_mysql::schema::{
    Catalog, CatalogQueries, QueryMeaning, RedefinedNames, interpret, load_dump,
};
use binspool_types::definition::Dialect;
use binspool_types::filter::Filter;
use binspool_types::gtid::GtidSet;
use binspool_types::row::TableName;
use binspool_types::server::ServerVersion;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::memory::within;
use crate::settings::{self, flags, pick};

const FIXED_MEMORY: usize = 256 << 10;
/// The schema may grow with the input, and each statement's undo holds the table as it was.
const MEMORY_PER_BYTE: usize = 512;
const VERSIONS: [&str; 5] = [
    "8.4.2",
    "10.11.0-MariaDB",
    "5.7.20",
    "9.6.0",
    "12.1.2-MariaDB",
];
/// utf8mb4, latin1, sjis, gbk, big5, gb18030, binary, swe7, and one that no server has.
const COLLATIONS: [u16; 9] = [45, 8, 13, 28, 1, 248, 63, 10, 999];

pub fn check(input: &[u8]) -> bool {
    let ([kind, version, case, collation, traits, modes @ ..], text) = settings::split(input);
    let dialect = Dialect {
        version: ServerVersion::parse(pick(&VERSIONS, version)),
        lower_case_table_names: case % 3,
    };
    let [truncated, thread_specific, failed, no_db, explicit, ..] = flags(traits);
    let collation = pick(&COLLATIONS, collation);
    let session = Query {
        default_db: if no_db { "" } else { "d" },
        truncated,
        thread_specific,
        error_code: failed.into(),
        sql_mode: u32::from_le_bytes([modes[0], modes[1], modes[2], 0]).into(),
        collations: Some(Collations {
            client: collation,
            connection: collation,
            server: 8,
        }),
        explicit_defaults_for_timestamp: Some(explicit),
        ..Query::default()
    };
    within(FIXED_MEMORY + MEMORY_PER_BYTE * text.len(), || {
        match kind % 8 {
            0..4 => statements(text, session, dialect),
            4 => dump(text, dialect),
            5 => survey(text, dialect),
            6 => gtids(text),
            _ => options(&String::from_utf8_lossy(text)),
        }
    })
}

/// One statement to a line.
fn statements(text: &[u8], session: Query<'_>, dialect: Dialect) -> bool {
    let filter = Filter::new(&[], &[], &["d.t.b".to_owned()]).expect("the pattern is sound");
    let (mut catalog, mut touched) = (Catalog::default(), RedefinedNames::default());
    for sql in text.split(|&byte| byte == b'\n') {
        let query = Query { sql, ..session };
        touched.note(&query, dialect);
        let QueryMeaning::Ddl(ddl) = interpret(&query, dialect, &catalog, &filter) else {
            continue;
        };
        let before = catalog.clone();
        let changes = ddl.changes.iter().cloned();
        let undos: Vec<_> = changes.map(|change| catalog.apply(change)).collect();
        for undo in undos.into_iter().rev() {
            catalog.undo(undo);
        }
        assert_eq!(catalog, before, "undoing {}", ddl.sql);
        for change in ddl.changes {
            catalog.apply(change);
        }
    }
    assert_storable(&catalog);
    let knows_a_table = knows_a_table(&catalog);
    catalog.forget(&touched);
    knows_a_table
}

fn dump(text: &[u8], dialect: Dialect) -> bool {
    let Ok(given) = load_dump(text, dialect) else {
        return false;
    };
    assert_storable(&given);
    assert_storable(&Catalog::default().missing_from(&given, &Filter::default()));
    knows_a_table(&given)
}

/// A server's answers about its tables: results end at a form feed, rows at a NUL, cells at a tab.
fn survey(text: &[u8], dialect: Dialect) -> bool {
    let mut queries = CatalogQueries::new(dialect);
    for result in text.split(|&byte| byte == 0x0c) {
        if queries.next_query().is_none() {
            break;
        }
        let error = result.strip_prefix(b"!").map(|code| {
            let code = String::from_utf8_lossy(code).parse().unwrap_or(1146);
            (code, "refused")
        });
        let rows = result.split(|&byte| byte == 0);
        for row in rows.filter(|row| error.is_none() && !row.is_empty()) {
            let cells = row.split(|&byte| byte == b'\t');
            let cells = cells.map(|cell| Some(cell).filter(|&cell| cell != b"NULL"));
            queries.handle_row(&cells.collect::<Vec<_>>());
        }
        if queries.handle_end(error).is_err() {
            return false;
        }
    }
    let catalog = queries.finish();
    assert_storable(&catalog);
    knows_a_table(&catalog)
}

fn gtids(bytes: &[u8]) -> bool {
    let sets = [
        String::from_utf8_lossy(bytes).parse(),
        GtidSet::decode_mysql(bytes),
    ];
    for set in sets.iter().flatten() {
        assert_storable(set);
        assert!(set.covers(set));
        let mut mysql = GtidSet::default();
        mysql.extend(set);
        assert_eq!(GtidSet::decode_mysql(&set.encode_mysql()), Ok(mysql));
    }
    sets.iter().any(Result::is_ok)
}

/// Lines: a point, three patterns, and the names of a database, a table and a column.
fn options(text: &str) -> bool {
    let mut lines = text.split('\n').map(str::to_owned);
    let [point, include, exclude, exclude_column, db, table, column] =
        std::array::from_fn(|_| lines.next().unwrap_or_default());
    let start = point.parse::<StartPoint>();
    if let Ok(StartPoint::At(start)) = &start {
        assert_eq!(point.parse(), Ok(EndPoint::At(start.clone())));
    }
    let Ok(filter) = Filter::new(&[include], &[exclude], &[exclude_column]) else {
        return false;
    };
    let name = TableName { db, table };
    assert!(filter.captures_database(&name.db) || !filter.captures(&name));
    assert!(filter.excludes_columns_of(&name) || !filter.excludes_column(&name, &column));
    start.is_ok()
}

fn knows_a_table(catalog: &Catalog) -> bool {
    let mut names = catalog.table_names();
    names.any(|name| catalog.table(&name).is_some())
}

/// What the log stores must read back as it was, or a restart would change it.
fn assert_storable<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(value: &T) {
    let json = serde_json::to_vec(value).expect("it can be written");
    let read: T = serde_json::from_slice(&json).expect("it can be read");
    assert_eq!(&read, value);
}
