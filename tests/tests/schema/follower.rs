//! Feeds a server's binlog to the schema code, as capture does.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use binspool_mysql::binlog::query::Query;
use binspool_mysql::binlog::table_map::TableMap;
use binspool_mysql::schema::{
    Catalog, CatalogQueries, Fallback, QueryMeaning, RedefinedNames, Unresolved, interpret, resolve,
};
use binspool_mysql::wire::SESSION_SETTINGS;
use binspool_tests::{DefaultProbe, Server, Sql};
use binspool_types::definition::Dialect;
use binspool_types::filter::Filter;
use binspool_types::row::{TableLayout, TableName};
use binspool_types::server::ServerVersion;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Follower<'a> {
    pub server: &'a Server,
    pub session: Sql,
    pub probe: DefaultProbe,
    pub dialect: Dialect,
    pub filter: Filter,
    pub catalog: Catalog,
    pub touched: RedefinedNames,
    /// What `catch_up` last found.
    pub meanings: Vec<QueryMeaning>,
    /// Of the last written table: a column, and its labels that may be wrong.
    pub doubted_labels: Vec<(usize, Vec<usize>)>,
    pub maps: Vec<(TableMap, Result<TableLayout, Unresolved>)>,
    binlog: PathBuf,
    offset: u64,
    in_transaction: bool,
}

impl<'a> Follower<'a> {
    /// Starts at the end of the binlog, with the server's definitions.
    pub fn new(server: &'a Server) -> Self {
        let mut session = server.session();
        let setting = session.value("SELECT @@lower_case_table_names");
        let dialect = Dialect {
            version: ServerVersion::parse(&session.value("SELECT VERSION()")),
            lower_case_table_names: setting.parse().unwrap(),
        };
        let position = server.position();
        Self {
            server,
            dialect,
            filter: Filter::default(),
            catalog: discover_schema(&mut session, dialect),
            session,
            probe: DefaultProbe::new(server.session()),
            touched: RedefinedNames::default(),
            meanings: Vec::new(),
            doubted_labels: Vec::new(),
            maps: Vec::new(),
            binlog: server.binlog_path(&position.file),
            offset: position.offset,
            in_transaction: false,
        }
    }

    pub fn run(&mut self, script: impl AsRef<[u8]>) {
        self.server.script(script);
        self.catch_up();
    }

    /// The layout of the table that was last written to.
    #[track_caller]
    pub fn layout(&self) -> Result<TableLayout, Unresolved> {
        self.maps.last().expect("no table map").1.clone()
    }

    pub fn catch_up(&mut self) {
        let mut file = File::open(&self.binlog).unwrap();
        file.seek(SeekFrom::Start(self.offset)).unwrap();
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).unwrap();
        self.meanings.clear();
        self.maps.clear();
        let mut rest = &bytes[..];
        while let Some(header) = rest.first_chunk::<19>() {
            let size = u32::from_le_bytes(header[9..13].try_into().unwrap()) as usize;
            let Some(body) = rest.get(19..size).and_then(|it| it.split_last_chunk::<4>()) else {
                break;
            };
            match header[4] {
                2 => self.follow(Query::parse(body.0).unwrap(), header[17]),
                18 => self.follow(Query::parse_execute_load(body.0).unwrap(), header[17]),
                19 => {
                    let map = TableMap::parse(body.0, self.dialect.version.flavor).unwrap();
                    let resolved = resolve(
                        &map,
                        self.dialect,
                        &self.catalog,
                        &self.filter,
                        Fallback::None,
                    );
                    let doubts = resolved.iter().flat_map(|it| &it.doubts);
                    self.doubted_labels = doubts.map(|it| (it.column, it.labels.clone())).collect();
                    let layout = resolved.map(|it| it.layout);
                    self.maps.push((map, layout));
                }
                33 | 34 => self.in_transaction = false,
                162 => self.in_transaction = body.0[12] & 1 == 0,
                _ => {}
            }
            rest = &rest[size..];
            self.offset += size as u64;
        }
    }

    pub fn resolve(
        &self,
        map: &TableMap,
        catalog: &Catalog,
        fallback: Fallback,
    ) -> Result<TableLayout, Unresolved> {
        resolve(map, self.dialect, catalog, &self.filter, fallback).map(|it| it.layout)
    }

    /// Every change is also undone, and goes through its stored form, as does the catalog.
    fn follow(&mut self, mut query: Query, flags: u8) {
        query.thread_specific = flags & 0x4 != 0;
        query.in_transaction = self.in_transaction;
        self.in_transaction |= query.sql == b"BEGIN";
        self.touched.note(&query, self.dialect);
        let meaning = interpret(&query, self.dialect, &self.catalog, &self.filter);
        if let QueryMeaning::Ddl(ddl) = &meaning {
            let before = self.catalog.clone();
            let changes = ddl.changes.iter();
            let undos: Vec<_> = changes.map(|it| self.catalog.apply(it.clone())).collect();
            let after = through_json(&self.catalog);
            for undo in undos.into_iter().rev() {
                self.catalog.undo(undo);
            }
            assert_eq!(self.catalog, before, "undoing {}", ddl.sql);
            for change in through_json(&ddl.changes) {
                self.catalog.apply(change);
            }
            assert_eq!(self.catalog, after, "replaying {}", ddl.sql);
        }
        if let QueryMeaning::Notes(notes) = &meaning {
            through_json(notes)
                .into_iter()
                .for_each(|note| drop(self.catalog.apply(note)));
        }
        self.meanings.push(meaning);
    }
}

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
}

pub fn discover_schema(session: &mut Sql, dialect: Dialect) -> Catalog {
    answer(session, CatalogQueries::new(dialect))
}

pub fn answer(session: &mut Sql, mut queries: CatalogQueries) -> Catalog {
    session.raw_rows(SESSION_SETTINGS);
    while let Some(query) = queries.next_query() {
        let (rows, error) = match session.query(&query) {
            Ok(rows) => (rows, None),
            // Only the question about a table that does not exist may be refused.
            Err(mysql::Error::MySqlError(error)) if query.contains("binspool probe") => {
                (Vec::new(), Some(error))
            }
            Err(error) => panic!("{error} in: {query}"),
        };
        for row in rows {
            let cells: Vec<_> = row.iter().map(Option::as_deref).collect();
            queries.handle_row(&cells);
        }
        let error = error.as_ref().map(|it| (it.code, it.message.as_str()));
        queries.handle_end(error).unwrap();
    }
    queries.finish()
}

pub fn name(db: &str, table: &str) -> TableName {
    TableName {
        db: db.into(),
        table: table.into(),
    }
}
