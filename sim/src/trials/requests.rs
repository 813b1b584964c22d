//! What an operator may do once a snapshot is over: ask for a table again, leave it out for a
//! while, or run without `--snapshot` while it is dropped.

use binspool_capture::capture::Config;
use binspool_capture::notice::Notice;
use binspool_capture::snapshot::Request;
use binspool_types::row::TableName;

use super::process::{Process, summarize};
use crate::disk::Directory;
use crate::model::source::Source;
use crate::model::table::{CAPTURED_DB, KEYLESS, KEYLESS_ROWS};
use crate::rng::Rng;
use crate::story::tell;
use crate::verdict::{Invariant, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Request,
    RequestWithoutGrant,
    RequestMissing,
    RequestKeyless,
    RequestUncaptured,
    LeaveOut,
    Drop,
}

/// The log has all of the source's history, and every copy is over.
pub fn check(
    mut directory: Directory,
    config: &Config,
    mut source: Source,
    rng: &mut Rng,
) -> Verdict {
    let history = source.history.clone();
    let stocks: Vec<_> = history.stock(history.groups.len()).collect();
    let stock = rng.pick(&stocks);
    let (mut name, rows) = (
        TableName::new(CAPTURED_DB, &stock.table.name),
        stock.items.len() as u64,
    );
    let step = rng.pick(&[
        Step::Request,
        Step::RequestWithoutGrant,
        Step::RequestMissing,
        Step::RequestKeyless,
        Step::RequestUncaptured,
        Step::LeaveOut,
        Step::Drop,
    ]);
    tell!("trial: the operator's step is {step:?}, about {name}");
    let (mut process, before) = (Process::like(config), summarize(&mut directory));
    process.config.snapshot.rate = None;
    let usual = process.config.clone();
    if matches!(step, Step::RequestKeyless | Step::LeaveOut | Step::Drop) || rng.one_in(2) {
        process.config.snapshot.tables = None;
    }
    let server = source.servers.last_mut().expect("a source has a server");
    // A copy lies between two markers.
    let wanted = match step {
        Step::Request => rows + 2,
        Step::RequestWithoutGrant => {
            server.settings.push(("select", "denied"));
            1
        }
        Step::RequestMissing | Step::RequestKeyless | Step::RequestUncaptured => {
            server
                .settings
                .extend((step == Step::RequestKeyless).then_some(("keyless_table", KEYLESS)));
            name = TableName::new(
                if step == Step::RequestUncaptured {
                    "elsewhere"
                } else {
                    CAPTURED_DB
                },
                KEYLESS,
            );
            if step == Step::RequestKeyless {
                KEYLESS_ROWS as u64 + 2
            } else {
                0
            }
        }
        Step::LeaveOut => {
            let filter = process
                .config
                .filter
                .without("--exclude", &[name.to_string()]);
            process.config.filter = filter.expect("the pattern is well-formed");
            rows + 2
        }
        Step::Drop => {
            source.log_ddl(&format!("DROP TABLE {name}"));
            1
        }
    };
    if !matches!(step, Step::LeaveOut | Step::Drop) {
        process.requests = vec![Request {
            number: before.copies.last_request + 1,
            tables: vec![name.clone()],
        }];
    }
    let (mut exits, mut is_declined) = (Vec::new(), false);
    // The second process must not take the same request again.
    for _ in 0..2 {
        exits.push(process.run(&mut directory, &mut source, |notice, _| {
            is_declined |= matches!(notice, Notice::NotCopied { table, .. } if *table == name)
        }));
        if step == Step::LeaveOut {
            process.config = usual.clone();
        }
    }
    let (after, mut done) = (summarize(&mut directory), before.copies.done);
    done.retain(|it| step != Step::Drop || *it != name);
    done.extend((step == Step::RequestKeyless).then(|| name.clone()));
    let (copies, news) = (after.copies, after.total_changes - before.total_changes);
    let is_right = exits.iter().all(|it| *it == Some(Ok(())))
        && news == wanted
        && is_declined
            != matches!(
                step,
                Step::Request | Step::RequestKeyless | Step::LeaveOut | Step::Drop
            )
        && (&copies.done, &copies.current, copies.requested.len()) == (&done, &None, 0);
    match is_right {
        true => Ok(()),
        false => Err(Invariant::Snapshot.broken(format!("after {step:?} for {name}, the log has {news} more changes in place of {wanted}, and {copies:?}; binspool has ended with {exits:?}"))),
    }
}
