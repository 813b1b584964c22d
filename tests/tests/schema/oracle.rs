//! Holds a catalog against `information_schema`, `SHOW INDEX` and FULL row metadata.

use std::collections::BTreeSet;

use binspool_mysql::schema::{Catalog, Fallback};
use binspool_mysql::sql::quote_name;
use binspool_tests::ServerDetails;
use binspool_types::charset::Charset;
use binspool_types::definition::Generated;
use binspool_types::row::{Presence, TableLayout, TableName};

use crate::follower::{Follower, discover_schema, name};

/// One line for each column, one for each unique index, and one for the key.
type Description = Vec<String>;

impl Follower<'_> {
    /// Reads the binlog to its end. Then the followed catalog and a freshly read one must both
    /// match the server, and fit the table maps that it writes.
    pub fn check(&mut self) -> Result<(), String> {
        self.catch_up();
        let tables = self.session.rows(
            "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE <> 'VIEW'
             AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')",
        );
        let mut tables: Vec<_> = (tables.into_iter().map(texts))
            .map(|row| name(&row[0], &row[1]))
            .collect();
        tables.sort();
        let details = tables
            .iter()
            .map(|it| ServerDetails::read(&mut self.session, it));
        let details: Vec<_> = details.collect();
        let discovered = discover_schema(&mut self.session, self.dialect);
        for (source, catalog) in [
            ("followed", self.catalog.clone()),
            ("discovered", discovered),
        ] {
            let known = catalog
                .table_names()
                .filter(|it| catalog.table(it).is_some());
            let known: Vec<_> = known.collect();
            if known != tables {
                let json = serde_json::to_value(&catalog).unwrap();
                let stored = &json["databases"]["d"];
                return Err(format!("{source} {stored}, but the server has {tables:?}"));
            }
            for (table, details) in tables.iter().zip(&details) {
                let expected = self.described_by_server(table);
                agree(source, &self.described_by(&catalog, table), &expected)?;
                let definition = catalog.table(table).expect("it is known");
                details
                    .compare(&definition, &mut self.probe)
                    .map_err(|why| format!("{source}: {why}"))?;
            }
        }
        self.check_table_maps(&tables)
    }

    pub fn described_by(&self, catalog: &Catalog, name: &TableName) -> Description {
        let table = catalog.table(name).expect("an unknown table");
        let columns = table.columns.iter().map(|column| {
            let declared = column.declared(self.dialect);
            let declared = declared.replace(|c| c > '\u{ffff}', "?");
            let generated = column.generated.is_some();
            column_line(
                &column.name,
                &declared,
                column.charset,
                column.not_null,
                generated,
            )
        });
        // A server adds the end of a row's life to each key, and does not always show it.
        let is_row_end = |name: &str| {
            let mut columns = table.columns.iter();
            columns.any(|it| *it.name == *name && it.generated == Some(Generated::RowEnd))
        };
        let unique = table.indexes.iter().filter(|index| index.is_unique());
        let indexes = unique.map(|index| {
            let parts = index.parts.iter().filter(|part| !is_row_end(&part.column));
            index_line(&index.name, parts.map(|part| &*part.column).collect())
        });
        let key = table.key(|at| !table.columns[at].not_null).into_iter();
        let key = key.filter_map(|at| Some(&*table.columns.get(at)?.name));
        let key: Vec<_> = key.filter(|name| !is_row_end(name)).collect();
        let key = format!("key {key:?}");
        let indexes: BTreeSet<_> = indexes.collect();
        columns.chain(indexes).chain([key]).collect()
    }

    pub fn described_by_server(&mut self, name: &TableName) -> Description {
        let columns = self.session.rows(&format!(
            "SELECT COLUMN_NAME, COLUMN_TYPE, CHARACTER_SET_NAME, IS_NULLABLE, GENERATION_EXPRESSION
             FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = '{}' AND TABLE_NAME = '{}'
             ORDER BY ORDINAL_POSITION",
            name.db, name.table
        ));
        let columns: Vec<_> = columns.into_iter().map(texts).collect();
        let mut lines: Description = (columns.iter())
            .map(|row| {
                let declared = row[1].split(" /*").next().unwrap();
                let charset = Charset::from_name(&row[2]);
                column_line(
                    &row[0],
                    declared,
                    charset,
                    row[3] == "NO",
                    !row[4].is_empty(),
                )
            })
            .collect();
        let column = |name: &str| columns.iter().find(|row| row[0] == name);
        let parts = self
            .session
            .rows(&format!("SHOW INDEX FROM {}", quoted(name)));
        let parts: Vec<_> = (parts.into_iter().map(texts))
            .filter(|row| row[1] == "0")
            .filter(|row| column(&row[4]).map_or(row[4].is_empty(), |it| it[4] != "ROW END"))
            .collect();
        let (mut indexes, mut key) = (BTreeSet::new(), None);
        for index in parts.chunk_by(|left, right| left[2] == right[2]) {
            let names: Vec<_> = index.iter().map(|row| row[4].as_str()).collect();
            indexes.insert(index_line(&index[0][2], names.clone()));

            if (names.iter()).all(|name| column(name).is_some_and(|row| row[3] == "NO")) {
                key.get_or_insert(names);
            }
        }
        lines.extend(indexes);
        lines.push(format!("key {:?}", key.unwrap_or_default()));
        lines
    }

    /// Writes a row to each table under the default row metadata, and deletes it under FULL.
    fn check_table_maps(&mut self, tables: &[TableName]) -> Result<(), String> {
        let version = self.server.version();
        let mut write = |statement: &str, metadata: &str| {
            if version.has_row_metadata() {
                (self.session).execute(&format!("SET GLOBAL binlog_row_metadata = {metadata}"));
            }
            for table in tables {
                // Some tables take no row of defaults.
                let _ = (self.session).try_execute(&statement.replace('?', &quoted(table)));
            }
        };
        write(
            "SET foreign_key_checks = 0; INSERT IGNORE ? () VALUES ()",
            "DEFAULT",
        );
        write("DELETE FROM ?", "FULL");
        write("DO 0", "DEFAULT");
        self.catch_up();
        for (map, layout) in &self.maps {
            let layout = layout
                .as_ref()
                .map_err(|why| format!("{}: {why:?}", map.name))?;
            if map.names_columns() {
                let told = self.resolve(map, &Catalog::default(), Fallback::Positional);
                let (_, plain) = self.maps.iter().find(|it| it.0.name == map.name).unwrap();
                let plain = plain.as_ref().unwrap();
                agree(
                    "without metadata",
                    &essence(plain),
                    &essence(&told.unwrap()),
                )?;
                agree("with metadata", &essence(layout), &essence(plain))?;
            }
        }
        Ok(())
    }
}

/// What FULL metadata alone must get right too.
fn essence(layout: &TableLayout) -> Description {
    let columns = layout.columns.iter().map(|column| {
        let name = Some(&column.name).filter(|_| column.presence != Presence::Hidden);
        let facts = (column.unsigned, column.charset, &column.labels);
        format!("{name:?} {facts:?}")
    });
    columns.collect()
}

fn agree(source: &str, ours: &Description, theirs: &Description) -> Result<(), String> {
    let same = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
    match ours == theirs {
        true => Ok(()),
        false => Err(format!(
            "{source}: {:?}\nexpected: {:?}",
            &ours[same..],
            &theirs[same..]
        )),
    }
}

fn column_line(
    name: &str,
    declared: &str,
    charset: Option<Charset>,
    not_null: bool,
    generated: bool,
) -> String {
    let charset = charset.filter(|&charset| charset != Charset::Binary);
    let charset = charset.map_or("-", Charset::name);
    let null = if not_null { " not null" } else { "" };
    let generated = if generated { " generated" } else { "" };
    format!("{name} {declared} {charset}{null}{generated}")
}

fn index_line(name: &str, parts: Vec<&str>) -> String {
    format!("unique {name} {parts:?}").replace('"', "")
}

fn texts(row: Vec<Option<String>>) -> Vec<String> {
    row.into_iter().map(Option::unwrap_or_default).collect()
}

fn quoted(name: &TableName) -> String {
    format!("{}.{}", quote_name(&name.db), quote_name(&name.table))
}
