//! What the patterns of a run match on the server today.

use std::path::Path;

use binspool_capture::capture::Config;
use binspool_io::directory::{Access, Directory};
use binspool_io::mysql::Connection;
use binspool_log::storage;
use binspool_mysql::schema::{Catalog, CatalogQueries, Match};
use binspool_types::definition::Dialect;
use binspool_types::error::Error;
use binspool_types::filter::Pattern;

pub async fn dialect(connection: &mut Connection) -> Result<Dialect, Error> {
    let setting = connection
        .rows("SELECT @@lower_case_table_names")
        .await?
        .concat()
        .concat();
    Ok(Dialect {
        version: connection.version(),
        lower_case_table_names: setting.parse().unwrap_or(0),
    })
}

/// Empty for a log that cannot be read, which is reported with the directory.
pub fn logged(dir: &Path) -> Catalog {
    let summary = storage::summary(&mut Directory::new(dir, Access::Read));
    summary
        .ok()
        .flatten()
        .map(|it| it.catalog)
        .unwrap_or_default()
}

/// The verdicts on the patterns that match nothing in the log.
pub fn doubtful<'a>(today: &Catalog, config: &'a Config, dir: &Path) -> Vec<(&'a Pattern, Match)> {
    let logged = logged(dir);
    config
        .patterns()
        .filter(|it| logged.judge(it) != Match::Something)
        .map(|it| (it, today.judge(it)))
        .collect()
}

pub async fn read(
    connection: &mut Connection,
    dialect: Dialect,
    config: &Config,
) -> Result<Catalog, Error> {
    answer(
        connection,
        CatalogQueries::new(dialect)
            .with_system_schemas_of(&config.filter)
            .for_patterns(),
    )
    .await
}

pub async fn answer(
    connection: &mut Connection,
    mut queries: CatalogQueries,
) -> Result<Catalog, Error> {
    while let Some(sql) = queries.next_query() {
        let result = connection.query(&sql).await?;
        for row in result.iter().flatten() {
            queries.handle_row(
                &row.iter()
                    .map(|cell| Some(cell.as_bytes()))
                    .collect::<Vec<_>>(),
            );
        }
        queries.handle_end(
            result
                .as_ref()
                .err()
                .map(|error| (error.code, error.message.as_str())),
        )?;
    }
    Ok(queries.finish())
}
