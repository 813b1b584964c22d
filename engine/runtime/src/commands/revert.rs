//! `binspool revert`.

use std::env;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use binspool_io::flag::Flag;
use binspool_io::password::Password;
use binspool_io::report;
use binspool_io::stdout::{print, print_text};
use binspool_io::url::ServerUrl;
use binspool_log::storage::{self, LogFailure};
use binspool_revert::{
    Allowance, Applied, Observer, OnConflict, Plan, RevertOptions, count_changes,
};
use binspool_sinks::mysql::client::SqlClient;
use binspool_sinks::mysql::transport::SqlTransport;
use binspool_types::error::Error;
use binspool_types::server::Role;
use clap::Args;

use super::options::TableOptions;
use super::past::{Past, PastOptions};

const PASSWORD_VARIABLE: &str = "BINSPOOL_APPLY_PASSWORD";
/// Between two reports of progress: on a terminal, and as lines of a log.
const REDRAW: Duration = Duration::from_millis(200);
const REPORT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct RevertArgs {
    /// The transaction to undo, or a range with both ends included, as `history` numbers them
    #[arg(long, value_name = "N[..M]", value_parser = parse_txns)]
    txn: RangeInclusive<u64>,
    /// Run the SQL on this server instead of printing it: mysql://user[:password]@host[:port][?password-file=FILE]
    #[arg(long, value_name = "URL")]
    apply: Option<String>,
    /// For a row that has changed since: stop and roll all back, skip it, or overwrite it
    #[arg(long, value_name = "ACTION", default_value = "stop")]
    on_conflict: OnConflict,
    /// Go on despite a refusal: cascades, excluded-columns, json-types, non-transactional, other-server, repeat or triggers. Repeatable
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    allow: Vec<Allowance>,
    #[command(flatten)]
    past: PastOptions,
    #[command(flatten)]
    tables: TableOptions,
}

fn parse_txns(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    match [first, last].map(|it| it.trim().parse()) {
        [Ok(first @ 1..), Ok(last)] if first <= last => Ok(first..=last),
        _ => Err("expected a number from 1 on, or a rising range such as 17..20"),
    }
}

pub fn run(arguments: RevertArgs) -> Result<(), Error> {
    let server = arguments.apply.as_deref().map(parse_server).transpose()?;
    let mut options = RevertOptions {
        txns: arguments.txn,
        filter: arguments.tables.reader_filter()?,
        on_conflict: arguments.on_conflict,
        allowed: arguments.allow.into_iter().collect(),
        guessed: Default::default(),
    };
    (arguments.past).examine(false, Err(stopped()), move |past| {
        let Past {
            mut log,
            guessed,
            stop,
            ..
        } = past;
        options.guessed = guessed;
        let subject = options.subject();
        let summary = storage::summary(&mut log)?.ok_or(LogFailure::NoMark)?;
        let mut plan = Plan::new(&mut log, summary, options)?;
        let Some(server) = server else {
            return print(|out| {
                let out = &mut Interruptible { out, stop };
                binspool_revert::write_script(&mut plan, &mut log, warn, out)
            });
        };
        let mut connection = SqlClient(server).connect()?;
        let mut progress = Progress::new(stop);
        let applied = binspool_revert::apply(&mut plan, &mut log, &mut *connection, &mut progress);
        report::progress("");
        let text = match applied? {
            Applied::Now { left: 0 } => format!("undid {} of {subject}", count_changes(plan.rows)),
            Applied::Now { left } => format!(
                "undid {} of {subject}, and left {left} in conflict",
                count_changes(plan.rows.saturating_sub(left))
            ),
            Applied::Earlier => format!("{subject} is already undone, so nothing was changed"),
        };
        report::line("info", &text);
        Ok(())
    })
}

fn parse_server(text: &str) -> Result<ServerUrl, Error> {
    let mut url = ServerUrl::of_mysql(Role::Reverted, text)?;
    if url.hosts.len() > 1 {
        return Err(Error::usage(
            "the --apply URL names several hosts",
            "Give the one that takes writes",
        ));
    }
    let variable = env::var_os(PASSWORD_VARIABLE).filter(|it| !it.is_empty());
    url.password = (url.password).or(variable.map(|it| Password::from_line(it.into_vec())));
    Ok(url)
}

/// Unlike the other commands, this one has not done its job if a signal stops it.
fn stopped() -> Error {
    Error::transient(
        "stopped before the end",
        "Run the same command again. --apply commits all or nothing, and does not undo twice",
    )
}

fn warn(plan: &Plan) {
    for warning in &plan.warnings {
        report::line("warning", warning);
    }
}

/// A script that ends early lacks its commit.
struct Interruptible<'a> {
    out: &'a mut dyn Write,
    stop: &'a Flag,
}

impl Write for Interruptible<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.stop.is_set() {
            true => Err(io::Error::other(stopped())),
            false => self.out.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

struct Progress<'a> {
    stop: &'a Flag,
    is_terminal: bool,
    total: u64,
    started: Instant,
    shown: Instant,
    has_waited: bool,
}

impl<'a> Progress<'a> {
    fn new(stop: &'a Flag) -> Self {
        Self {
            stop,
            is_terminal: report::can_show_progress(),
            total: 0,
            started: Instant::now(),
            shown: Instant::now(),
            has_waited: false,
        }
    }

    fn go_on(&self) -> Result<(), Error> {
        if self.stop.is_set() {
            Err(stopped())
        } else {
            Ok(())
        }
    }
}

impl Observer for Progress<'_> {
    fn start(&mut self, plan: &Plan) {
        warn(plan);
        report::line(
            "info",
            &format_args!("undoing {}", count_changes(plan.rows)),
        );
        (self.total, self.started, self.shown) = (plan.rows, Instant::now(), Instant::now());
    }

    fn wait_for(&mut self, session: &str) -> Result<(), Error> {
        if !std::mem::replace(&mut self.has_waited, true) {
            let text = format!(
                "waiting for the server's session {session}, which runs or rolls back another revert"
            );
            report::line("info", &text);
        }
        self.go_on()
    }

    fn progress(&mut self, rows: u64) -> Result<(), Error> {
        if rows > 0 && self.shown.elapsed() >= if self.is_terminal { REDRAW } else { REPORT } {
            self.shown = Instant::now();
            let (total, seconds) = (self.total, self.started.elapsed().as_secs_f64());
            let left = seconds * total.saturating_sub(rows) as f64 / rows as f64;
            let left = binspool_io::units::time(left as u64);
            let text = format!("{rows} of {total} changes undone, about {left} left");
            match self.is_terminal {
                true => report::progress(&text),
                false => report::line("info", &text),
            }
        }
        self.go_on()
    }

    fn leave(&mut self, row: &str) -> Result<(), Error> {
        print_text(&format!("{}\n", report::printable(row)))
    }
}
