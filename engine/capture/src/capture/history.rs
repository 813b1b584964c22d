//! Whether a server's binlog continues the log. A server does not check that; it sends whatever lies at a position.

use binspool_mysql::position::{EventBoundary, FIRST_EVENT, SourceCursor, compare_files};
use binspool_mysql::stream_error::StreamError;
use binspool_types::error::Error;
use binspool_types::gtid::{Gtid, GtidSet};
use binspool_types::server::Flavor;

use super::facts::ServerFacts;

const LOST_HISTORY_REMEDY: &str = "Point --source at a server that has this history. \
    If none has, capture into a new directory with --snapshot";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ResumeMethod {
    /// At the cursor's position, whose last event the dump then compares.
    ByPosition,
    /// After these GTIDs, once the last transaction has been compared.
    ByGtids(GtidSet),
}

pub(super) fn resume_method(
    cursor: &SourceCursor,
    facts: &ServerFacts,
) -> Result<ResumeMethod, StreamError> {
    check_unlogged(cursor, facts)?;
    let by_gtids = cursor.gtids_suffice && facts.has_gtids;
    if !is_same_server(cursor, facts) {
        let has_own_gtids = facts
            .galera
            .as_ref()
            .is_some_and(|it| it.shared_domain.is_none());
        // A node whose host has a new name still has the same file, with the same last event.
        if has_own_gtids
            && cursor.server == facts.server
            && cursor.file_created.is_some()
            && facts.has_file(&cursor.file)
        {
            return Ok(ResumeMethod::ByPosition);
        }
        // Its GTIDs may equal the log's by chance, and the last transaction may be purged or unsigned.
        if has_own_gtids {
            return Err(stranger(
                facts,
                "it is a Galera node with wsrep_gtid_mode=OFF, whose GTIDs no other node shares",
            ));
        }
        if !by_gtids || cursor.gtids.is_empty() {
            return Err(stranger(
                facts,
                &format!(
                    "the log comes from server {}, and no GTIDs link the two",
                    cursor.server
                ),
            ));
        }
        let ours = gtids_for(cursor, facts)?;
        return check_gtids(&ours, facts).map(|()| ResumeMethod::ByGtids(ours));
    }
    if facts.has_file(&cursor.file) {
        return Ok(ResumeMethod::ByPosition);
    }
    // The checks below would stop here too, but might blame a purge.
    if compare_files(&cursor.file, facts.first_file()).is_ge() {
        return Err(diverged(&format!(
            "the log is at {}, and the server's binlog ends at {}",
            cursor.position(),
            facts.end
        ))
        .into());
    }
    if !by_gtids {
        return Err(purged(&format!(
            "{} on, and its first file is now {}",
            cursor.position(),
            facts.first_file()
        ))
        .into());
    }
    if facts.has_just_purged {
        return Err(StreamError::Connection(format!(
            "the server has just purged {}",
            facts.first_file()
        )));
    }
    let ours = gtids_for(cursor, facts)?;
    check_gtids(&ours, facts)?;
    // A reset server may reuse GTIDs. If the log's files are gone from its history, so is all that was read from them.
    let mut overlap = cursor.overlap_until.iter();
    let may_remain = overlap.any(|end| compare_files(&end.file, facts.first_file()).is_ge());
    if !may_remain && !facts.purged.covers(&ours) {
        let later = ours.without(&facts.purged);
        return Err(diverged(&format!(
            "it holds {later} in later files than the log found it in"
        ))
        .into());
    }
    Ok(ResumeMethod::ByGtids(ours))
}

/// Whether only GTIDs can show that the server still has what lies before the cursor.
pub(super) fn lacks_last_event(cursor: &SourceCursor, facts: &ServerFacts) -> bool {
    let EventBoundary { after, offset, .. } = cursor.place;
    // At a file's start, its creation time does.
    cursor.gtids_suffice && facts.has_gtids && after.is_none() && offset > FIRST_EVENT
}

/// A log that has recorded no Galera node goes by the server id alone.
pub(super) fn is_same_server(cursor: &SourceCursor, facts: &ServerFacts) -> bool {
    let mut nodes = cursor.node.iter().zip(&facts.galera);
    cursor.server == facts.server && nodes.all(|(node, galera)| *node == galera.node)
}

/// The log's GTIDs, in the MariaDB domains that mean the same on this server.
pub(super) fn gtids_for(cursor: &SourceCursor, facts: &ServerFacts) -> Result<GtidSet, Error> {
    let mut ours = cursor.gtids.clone();
    let is_same_server = is_same_server(cursor, facts);
    let other_node = facts
        .galera
        .as_ref()
        .filter(|_| !is_same_server && cursor.node.is_some());
    let executed = facts.ever_executed();
    for domain in cursor.gtids.domains() {
        let (latest, theirs) = (ours.latest_in(domain), executed.latest_in(domain));
        let is_deleted = cursor.deleted_domains.contains(&domain);
        let has_ended_alike = facts.replicated.latest_in(domain) == latest;
        let is_local = other_node.is_some_and(|galera| galera.shared_domain != Some(domain));
        let is_only_in_first_file = theirs == latest && facts.executed.latest_in(domain).is_none();
        if theirs.is_none() && (is_deleted || has_ended_alike || is_local)
            || is_deleted && is_same_server && !is_only_in_first_file
        {
            ours.set_domain(domain, None);
        } else if let Some(latest) =
            latest.filter(|latest| !is_local && theirs.as_ref() != Some(latest))
        {
            let has_others = cursor
                .gtids
                .domains()
                .any(|other| facts.executed.latest_in(other).is_some());
            // A replica that is behind in a live domain may have yet to come to this one's end.
            let is_behind = !is_same_server
                && (cursor.gtids.without(&executed).domains())
                    .any(|it| !cursor.deleted_domains.contains(&it));
            // `check_gtids` would stop here too, but would blame a reset.
            if is_deleted && !is_behind || theirs.is_none() && is_same_server && has_others {
                return Err(Error::needs_person(
                    format!(
                        "the GTID domain {domain} was deleted, and no binlog that the server still has shows whether it ended with {latest}, as in the log"
                    ),
                    LOST_HISTORY_REMEDY,
                ));
            }
        }
    }
    // What a node has written for itself alone was never a part of the log's history.
    if let Some(galera) =
        other_node.filter(|galera| galera.shared_domain != Some(galera.local_domain))
    {
        ours.set_domain(
            galera.local_domain,
            facts.executed.latest_in(galera.local_domain),
        );
    }
    Ok(ours)
}

/// Galera nodes that number their transactions apart cannot take over from each other.
pub(super) fn check_failover(facts: &ServerFacts, hosts: usize) -> Result<(), Error> {
    match &facts.galera {
        Some(galera) if hosts > 1 && galera.shared_domain.is_none() => Err(Error::usage(
            "--source names several hosts, but the server is a Galera node with wsrep_gtid_mode=OFF, so each node gives a change another GTID",
            "Name one node only. Or give all nodes wsrep_gtid_mode=ON and one wsrep_gtid_domain_id, and each a gtid_domain_id of its own",
        )),
        _ => Ok(()),
    }
}

/// A server that was a replica for a time, and did not log what it replicated, has a hole in its binlog.
fn check_unlogged(cursor: &SourceCursor, facts: &ServerFacts) -> Result<(), Error> {
    let missing = facts.unlogged.without(&cursor.gtids);
    let is_same_server = is_same_server(cursor, facts);
    let is_hole = match facts.flavor() {
        // Purged files account for missing GTIDs as well, and are reported as such.
        Flavor::MySql => {
            !missing.is_empty()
                && cursor.gtids_suffice
                && is_same_server
                && facts.has_file(&cursor.file)
        }
        // Transactions from before the log first saw their domain do not count as missing.
        Flavor::MariaDb => missing
            .domains()
            .any(|domain| cursor.gtids.latest_in(domain).is_some()),
    };
    if !is_hole {
        return Ok(());
    }
    Err(Error::needs_person(
        format!(
            "the server has applied {missing} with log_slave_updates=OFF, so its binlog lacks those changes"
        ),
        format!("Turn log_slave_updates on everywhere. {LOST_HISTORY_REMEDY}"),
    ))
}

/// Whether the server has all of `ours`, and still has all that follows.
pub(super) fn check_gtids(ours: &GtidSet, facts: &ServerFacts) -> Result<(), StreamError> {
    check_gtids_beside(ours, &GtidSet::default(), facts)
}

/// The same for a log whose file the server still has. The first file may list a domain that was deleted later.
pub(super) fn check_gtids_in_place(
    cursor: &SourceCursor,
    facts: &ServerFacts,
) -> Result<(), StreamError> {
    check_gtids_beside(&gtids_for(cursor, facts)?, &cursor.gtids, facts)
}

fn check_gtids_beside(
    ours: &GtidSet,
    also_read: &GtidSet,
    facts: &ServerFacts,
) -> Result<(), StreamError> {
    let mut missing = ours.without(&facts.ever_executed());
    if let Some(replaced) = ours
        .latest()
        .find(|gtid| !missing.contains(gtid) && !facts.has_from_writer_of(gtid))
    {
        return Err(diverged(&format!(
            "it holds other transactions in place of {replaced}"
        ))
        .into());
    }
    if !missing.is_empty() {
        if shares_nothing(ours, facts) {
            return Err(stranger(facts, &format!("it has none of {ours}")));
        }
        if will_never_have(&missing, ours, facts) {
            return Err(diverged(&format!("it lacks {missing}, and has gone its own way")).into());
        }
        return Err(StreamError::Connection(format!(
            "the server is behind the log: it lacks {missing}"
        )));
    }
    missing = facts.purged.without(ours).without(also_read);
    if !missing.is_empty() {
        let what = if facts.flavor() == Flavor::MySql {
            missing.to_string()
        } else {
            format!("what follows {ours} up to {missing}")
        };
        return Err(purged(&what).into());
    }
    Ok(())
}

fn shares_nothing(ours: &GtidSet, facts: &ServerFacts) -> bool {
    let shares_domain = ours
        .domains()
        .any(|domain| facts.executed.latest_in(domain).is_some());
    !shares_domain && ours.without(&facts.executed) == *ours
}

/// A replica that is behind catches up. A server that takes writes of its own has stopped replicating what it lacks.
fn will_never_have(missing: &GtidSet, ours: &GtidSet, facts: &ServerFacts) -> bool {
    let is_own = |gtid: Gtid| matches!(gtid, Gtid::MariaDb { server_id, .. } if server_id.to_string() == facts.server);
    match facts.flavor() {
        _ if facts.cluster.is_some() => false,
        Flavor::MySql => {
            missing.to_string().contains(&facts.server)
                || !facts.read_only && !ours.covers(&facts.executed)
        }
        Flavor::MariaDb => {
            missing.latest().any(is_own) || !facts.read_only && facts.executed.latest().any(is_own)
        }
    }
}

fn stranger(facts: &ServerFacts, detail: &str) -> StreamError {
    Error::needs_person(
        format!("the source is another server ({}): {detail}", facts.server),
        LOST_HISTORY_REMEDY,
    )
    .into()
}

pub(super) fn diverged(detail: &str) -> Error {
    Error::needs_person(
        format!(
            "the server's history has diverged from the log's, as after a reset or a restore: {detail}"
        ),
        LOST_HISTORY_REMEDY,
    )
}

pub(super) fn purged(what: &str) -> Error {
    Error::needs_person(
        format!("the server has purged binlogs that are still needed: {what}"),
        LOST_HISTORY_REMEDY,
    )
}
