//! Whether a server is the one whose transactions are being undone.

use binspool_mysql::literal::quote_text;
use binspool_mysql::position::compare_files;
use binspool_types::change::Transaction;
use binspool_types::error::Error;
use binspool_types::gtid::Gtid;
use binspool_types::server::Flavor;

use crate::plan::Plan;
use crate::session::{Session, first_cell};

pub fn check_source(plan: &Plan, session: &mut Session<'_>) -> Result<(), Error> {
    match difference(plan, session)? {
        None => Ok(()),
        Some(why) => Err(Error::needs_person(
            format!(
                "the server of --apply is not the source of {}: {why}",
                plan.options.subject()
            ),
            "Nothing was changed. Give the source, or pass --allow other-server if this one has taken its place",
        )),
    }
}

/// The server must be the one that the log follows, or the one that first ran the transaction. And it must have it.
fn difference(plan: &Plan, session: &mut Session<'_>) -> Result<Option<String>, Error> {
    let transaction = &plan.last;
    // Binlog files name no server.
    let followed = plan.source.as_ref().map_or("", |it| &it.server);
    let is_mysql = session.0.version().flavor == Flavor::MySql;
    let server_id = session.value("SELECT @@global.server_id")?;
    let identity = match is_mysql {
        true => session.value("SELECT @@global.server_uuid")?,
        false => server_id.clone(),
    };
    let has_same_id = server_id == transaction.server_id.to_string();
    let is_origin = match &transaction.gtid {
        Some(gtid @ Gtid::MySql { .. }) => is_mysql && gtid.to_string().starts_with(&identity),
        Some(Gtid::MariaDb { .. }) => !is_mysql && has_same_id,
        None => followed.is_empty() && has_same_id,
    };
    if !is_origin && identity != followed {
        return Ok(Some(format!("it is the server {identity}")));
    }
    if let Some(gtid) = &transaction.gtid
        && !has_executed(gtid, is_mysql, session)?
    {
        return Ok(Some(format!("it lacks the GTID {gtid}")));
    }
    // Many servers have the id 1 and the same GTIDs. Galera's nodes share an id, but not their binlogs.
    let is_known_by_uuid = is_mysql && (identity == followed || transaction.gtid.is_some());
    let is_of_cluster = plan.source.as_ref().is_some_and(|it| it.node.is_some());
    let has_written_the_file = has_same_id && (followed.is_empty() || identity == followed);
    if has_written_the_file
        && !is_known_by_uuid
        && !is_of_cluster
        && !may_have_logged(transaction, followed.is_empty(), session)?
    {
        let Transaction {
            file,
            commit_position,
            ..
        } = transaction;
        return Ok(Some(format!(
            "its binlog does not have that commit at {file}:{commit_position}"
        )));
    }
    Ok(None)
}

fn has_executed(gtid: &Gtid, is_mysql: bool, session: &mut Session<'_>) -> Result<bool, Error> {
    let &Gtid::MariaDb {
        domain,
        server_id,
        sequence,
    } = gtid
    else {
        let sql = format!("SELECT GTID_SUBSET('{gtid}',@@global.gtid_executed)");
        return Ok(is_mysql && session.value(&sql)? == "1");
    };
    let sql = "SELECT CONCAT_WS(',',@@global.gtid_binlog_state,@@global.gtid_current_pos)";
    let state = session.0.attempt(sql)?.unwrap_or_default();
    let mut latest = first_cell(&state)
        .split(',')
        .filter_map(Gtid::parse_mariadb);
    Ok(latest.any(|it| {
        matches!(it, Gtid::MariaDb { domain: d, server_id: s, .. } if (d, s) == (domain, server_id))
            && it.number() >= sequence
    }))
}

/// True also if the account may not look, or the file is gone. `is_copy` says that the file may have been renamed.
fn may_have_logged(
    transaction: &Transaction,
    is_copy: bool,
    session: &mut Session<'_>,
) -> Result<bool, Error> {
    const NEEDS_PRIVILEGE: u16 = 1227;
    let Transaction {
        file,
        commit_position,
        xid,
        ..
    } = transaction;
    let (Some(xid), Ok(listed)) = (xid, session.0.attempt("SHOW BINARY LOGS")?) else {
        return Ok(true);
    };
    if !listed
        .rows
        .iter()
        .any(|row| row.first().is_some_and(|it| it.as_ref() == Some(file)))
    {
        return Ok(is_copy || compare_files(file, first_cell(&listed)).is_lt());
    }
    let sql = format!(
        "SHOW BINLOG EVENTS IN {} FROM {commit_position} LIMIT 1",
        quote_text(file)
    );
    Ok(match session.0.attempt(&sql)? {
        Err(error) => error.code == NEEDS_PRIVILEGE,
        Ok(events) => events
            .rows
            .concat()
            .iter()
            .flatten()
            .any(|cell| cell == "Transaction_payload" || cell.contains(&format!("xid={xid} "))),
    })
}
