//! After a failover, the log's last transaction is compared with the one that has its GTID on the new server.
//! A restart inside that transaction must not weaken the comparison, and a deleted domain must end it.

use std::rc::Rc;

use binspool_capture::capture::Config;

use super::process::{Process, is_refusal};
use crate::disk::Directory;
use crate::model::Flavor;
use crate::model::history::{Entry, Group, Shape};
use crate::model::impostor::log_other_rows;
use crate::model::server::Server;
use crate::model::successor::Successor;
use crate::model::table::Table;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::count;
use crate::verdict::{Invariant, Verdict};

/// With frames this small, each statement below is long enough to be followed by a progress record.
const FRAME: usize = 64;
const MAPS: usize = 8;

/// The log has been recovered, and ends where `current` does.
pub fn check(
    mut directory: Directory,
    config: &Config,
    current: Successor,
    rng: &mut Rng,
) -> Verdict {
    let dialect = current.history.dialect;
    if !dialect.gtids || dialect.galera || dialect.omits_updates {
        return Ok(());
    }
    let mut process = Process::like(config);
    process.config.limits.log.frame = FRAME;
    let checked = if dialect.flavor == Flavor::MariaDb && rng.one_in(3) {
        check_remade_domain(&mut directory, &process, current)
    } else if current.history.has_plain_rows {
        check_resumed_group(&mut directory, &process, current, rng)
    } else {
        Ok(())
    };
    checked.map_err(|evidence| Invariant::Refusal.broken(evidence))
}

/// One process reads a transaction up to its first rows, and the next one the rest.
fn check_resumed_group(
    directory: &mut Directory,
    process: &Process,
    mut current: Successor,
    rng: &mut Rng,
) -> Result<(), String> {
    let mut group = Group {
        compressed: false,
        ..current.renew_pattern(0)
    };
    let table = current.history.states[0][0].table.clone();
    let creates = rng.one_in(2);
    if creates {
        fill_new_table(&mut group, &table, current.history.dialect.flavor);
    } else {
        group.entries.splice(..0, vec![Entry::Map(table); MAPS]);
    }
    let first_rows = group
        .entries
        .iter()
        .position(|it| matches!(it, Entry::Rows { .. }));
    let mut unfinished = current.clone();
    unfinished
        .server
        .log(&group, first_rows.expect("a write has rows") + 1);
    process.run_at(directory, &unfinished);

    let before = current.server.places.len();
    let mut impostor = Server::third(&current.history, before, true);
    log_other_rows(&mut impostor, std::slice::from_ref(&group));
    current.commit(group, 1 + u64::from(creates));
    process.catch_up(directory, &mut current)?;
    current.server = impostor;
    let exit = process.run_at(directory, &current);
    count(Path::ResumedGroupCompared);
    is_refusal(&exit).then_some(()).ok_or_else(|| {
        format!(
            "at other rows under the GTID of a resumed transaction, binspool ends with {exit:?}"
        )
    })
}

/// Turns a write to `like` into a `CREATE TABLE AS SELECT`.
fn fill_new_table(group: &mut Group, like: &Table, flavor: Flavor) {
    let table = Rc::new(Table {
        name: "selected".into(),
        id: like.id + 1000,
        ..like.clone()
    });
    group.move_rows(&table);
    let suffix = match flavor {
        Flavor::MySql => " START TRANSACTION",
        Flavor::MariaDb => "",
    };
    let (definition, comment) = (table.definition(), "-".repeat(4 * FRAME));
    let sql = format!("CREATE TABLE selected {definition} COMMENT '{comment}'{suffix}");
    group.entries.insert(0, Entry::Query(sql));
    group.shape = Shape::CreateAsSelect;
}

/// The domain of the log's last transaction is deleted, and then gives that GTID to another transaction.
fn check_remade_domain(
    directory: &mut Directory,
    process: &Process,
    mut current: Successor,
) -> Result<(), String> {
    const LANE: usize = 1;
    current.write(0);
    let last = current.renew_pattern(LANE).gtid;
    current.write(LANE);
    process.catch_up(directory, &mut current)?;
    current.server.rotate_and_purge();
    current.server.delete_domain(LANE);
    process.catch_up(directory, &mut current)?;
    current.server.rotate_and_purge();
    (0..last.number).for_each(|_| current.write(LANE));
    count(Path::RemadeDomainRead);
    process
        .catch_up(directory, &mut current)
        .map_err(|it| format!("in a domain that was made anew, {it}"))
}
