//! Whether each pattern matches something, and whether the server logs what is to be captured.

use binspool_capture::capture::DatabaseFilters;
use binspool_io::directory::{Access, Directory};
use binspool_io::mysql::Connection;
use binspool_log::storage;
use binspool_mysql::schema::{Catalog, CatalogQueries, Match};
use binspool_types::definition::Dialect;
use binspool_types::error::Error;

use super::findings::Findings;
use crate::commands::run::Plan;

pub async fn judge(
    connection: &mut Connection,
    dialect: Dialect,
    plan: &Plan,
    findings: &mut Findings,
) -> Result<(), Error> {
    let queries = CatalogQueries::new(dialect).with_system_schemas_of(&plan.config.filter);
    let today = read(connection, queries.for_patterns()).await?;
    // A log that cannot be read is reported with the directory.
    let summary = storage::summary(&mut Directory::new(&plan.dir, Access::Read));
    let logged = summary
        .ok()
        .flatten()
        .map(|it| it.catalog)
        .unwrap_or_default();
    for pattern in plan
        .config
        .patterns()
        .filter(|it| logged.judge(it) != Match::Something)
    {
        match today.judge(pattern) {
            Match::Something => {}
            Match::Nothing => {
                let remedy = "Check its spelling, unless it is for a table that is still to come";
                findings.warn(
                    "patterns",
                    &format!("{pattern} matches nothing on the server"),
                    &[remedy],
                );
            }
            Match::Mistake(error) => findings.error("patterns", &error),
        }
    }
    let status = connection
        .query(dialect.binlog_status_query())
        .await?
        .unwrap_or_default();
    let [_file, _position, only, ignored, ..] = &status.concat()[..] else {
        return Ok(());
    };
    for (option, databases, effect) in [
        ("binlog_do_db", only, "holds only"),
        ("binlog_ignore_db", ignored, "lacks"),
    ] {
        if !databases.is_empty() {
            findings.warn(
                option,
                &format!("the binlog {effect} {databases}"),
                &[&format!("If that leaves out what you need, take {option} out of my.cnf and restart the server")],
            );
        }
    }
    if let Err(error) = DatabaseFilters::new(only, ignored).unlogged(&today, dialect, &plan.config)
    {
        findings.error("binlog filters", &error);
    }
    Ok(())
}

async fn read(connection: &mut Connection, mut queries: CatalogQueries) -> Result<Catalog, Error> {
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
