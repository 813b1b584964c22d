//! A table and then a column appear without DDL, so binspool scans the binlog twice. A torn file fails
//! both scans and then the dump, which must not add up to a server that cannot send its binlog.

use std::rc::Rc;

use binspool_capture::capture::Config;

use super::process::Process;
use crate::disk::Directory;
use crate::model::Flavor;
use crate::model::contents::Contents;
use crate::model::successor::{Duty, Succession, Successor};
use crate::model::table::Table;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::count;
use crate::verdict::{Invariant, Verdict};

/// The log has been recovered, and ends where `current` does.
pub fn check(
    mut directory: Directory,
    config: &Config,
    mut current: Successor,
    rng: &mut Rng,
) -> Verdict {
    let dialect = current.history.dialect;
    // Names in the table maps would spare the second scan.
    if dialect.flavor != Flavor::MariaDb || dialect.galera || dialect.full_metadata {
        return Ok(());
    }
    // Each torn file takes connections, of which a trial's process has few.
    if current.server.files.iter().any(|it| it.torn > 0) {
        return Ok(());
    }
    let like = &*current.history.states[0][0].table;
    let table = Rc::new(Table {
        name: "unlogged".into(),
        id: like.id + 2000,
        ..like.clone()
    });
    let mut write = current.renew_pattern(0);
    write.move_rows(&table);
    current.commit(write, 1);
    current.history.states[0].push(Contents::empty(table));
    if current.succeed(Succession::UnloggedDdl, rng) != Some(Duty::GoOn) {
        return Ok(());
    }
    let torn = current.renew_pattern(0);
    current.server.tear(&torn, 1, true);
    current.write(0);
    count(Path::TearScanned);
    let caught_up = Process::like(config).catch_up(&mut directory, &mut current);
    caught_up.map_err(|it| Invariant::Refusal.broken(format!("past a torn file, {it}")))
}
