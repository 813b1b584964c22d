//! Whether each pattern matches something, and whether the server logs what is to be captured.

use binspool_capture::capture::DatabaseFilters;

use binspool_io::mysql::Connection;

use binspool_mysql::schema::Match;
use binspool_types::definition::Dialect;
use binspool_types::error::Error;

use super::findings::Findings;
use crate::commands::run::Plan;
use crate::commands::server_patterns;

pub async fn judge(
    connection: &mut Connection,
    dialect: Dialect,
    plan: &Plan,
    findings: &mut Findings,
) -> Result<(), Error> {
    let today = server_patterns::read(connection, dialect, &plan.config).await?;
    for (pattern, verdict) in server_patterns::doubtful(&today, &plan.config, &plan.dir) {
        match verdict {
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
