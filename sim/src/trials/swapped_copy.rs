//! Two tables swap names while binspool asks the server about the one whose copy it resumes.
//! A copy of the other one is due, and both copies must end.

use std::collections::BTreeMap;

use binspool_capture::capture::Config;
use binspool_capture::notice::Notice;
use binspool_log::storage::CopyChange;
use binspool_types::row::TableName;

use super::copy_marks::new_copy;
use super::paused_copy::record;
use super::process::{Process, summarize};
use crate::disk::Directory;
use crate::model::contents::Contents;
use crate::model::source::Source;
use crate::reach::Path;
use crate::story::count;
use crate::verdict::{Invariant, Verdict};

/// The log has all of the source's history, and every copy is over.
pub fn check(mut directory: Directory, config: &Config, mut source: Source) -> Verdict {
    let history = source.history.clone();
    let end = history.groups.len();
    let (Some(first), Some(stock)) = (history.tables(end).next(), history.stock(end).last()) else {
        return Ok(());
    };
    let name = |it: &Contents| TableName::new(it.table.db, &it.table.name);
    let expected = BTreeMap::from([first, stock].map(|it| (name(it), it.items.len() as u64)));
    let (one, other) = (name(first), name(stock));
    if one == other {
        return Ok(());
    }
    let mut process = Process::like(config);
    (process.config.snapshot.rate, process.config.snapshot.tables) = (None, None);

    // After the second swap, the names are again those under which the model server has the tables.
    let sql = format!("RENAME TABLE {one} TO aside, {other} TO {one}, aside TO {other}");
    source.log_ddl(&sql);
    process.run(&mut directory, &mut source, |_, _| {});
    let changes = vec![
        CopyChange::Began(new_copy(one)),
        CopyChange::Requested {
            number: summarize(&mut directory).copies.last_request + 1,
            tables: vec![other],
        },
    ];
    record(changes, &mut directory, config);
    process.ddl_at_lookup = Some(sql);

    let mut copied = BTreeMap::new();
    let exit = process.run(&mut directory, &mut source, |notice, _| {
        if let Notice::Copied { table, rows } = notice {
            copied.insert(table.clone(), *rows);
        }
    });
    count(Path::SwappedCopiesEnded);
    match exit == Some(Ok(())) && copied == expected {
        true => Ok(()),
        false => Err(Invariant::Snapshot.broken(format!(
            "after a swap, binspool copies {copied:?} in place of {expected:?}, and ends with {exit:?}"
        ))),
    }
}
