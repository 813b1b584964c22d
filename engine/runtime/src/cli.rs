//! The command line.

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use binspool_io::password::mask_password;
use binspool_io::report;
use binspool_types::error::{Error, Severity};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use crate::commands::{
    ack, check, consumers, decode, diff, history, manual, read, repair, resnapshot, revert, run,
    skip, status, verify,
};
use crate::settings::{self, Settings};

/// Change data capture for MySQL and MariaDB that no transaction can kill
#[derive(Parser)]
#[command(
    name = "binspool",
    version,
    after_help = "\
Examples:
  export BINSPOOL_SOURCE=mysql://capture@db.example.com BINSPOOL_PASSWORD=...
  binspool check
  binspool run --sink stdout
  binspool status

Environment:
  Each option of `run` is also a variable: --retain-time is BINSPOOL_RETAIN_TIME.
  Commas separate the values of a repeatable one.
  BINSPOOL_PASSWORD holds the source's password.
  BINSPOOL_APPLY_PASSWORD holds that of `revert --apply`.
  BINSPOOL_DIR and BINSPOOL_CONFIG serve every command that has --dir.

Exit status:
  0  done, or stopped by SIGTERM or SIGINT
  1  failed; trying again may help
  2  wrong usage or configuration
  3  needs a person; the message says why"
)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Capture a server's changes into the log, and feed the sinks
    #[command(after_help = "\
Examples:
  # Print each change from now on
  binspool run --source mysql://capture@db1 --password-file pw --sink stdout
  # Capture all that the server still has of one database, then exit
  binspool run --source mysql://capture@db1 --from earliest --until end --include 'shop.*'
  # Copy the rows that exist, too
  binspool run --source mysql://capture@db1 --snapshot
  # As a service
  binspool run --config /etc/binspool/binspool.toml")]
    Run(Box<run::RunArgs>),
    /// Print the log's committed changes, also while `run` runs
    #[command(after_help = "\
Examples:
  binspool read --follow --include shop.orders
  binspool read --follow --consumer billing
  binspool read --since 2h --before 90m
  binspool read --dir /var/lib/binspool --from-txn 1200 --format debezium")]
    Read(read::ReadArgs),
    /// Move a consumer past a transaction, also while it reads
    #[command(after_help = "\
Examples:
  # Beside: binspool read --follow --consumer billing --ack manual
  binspool ack billing 1200")]
    Ack(ack::AckArgs),
    /// Print the changes in binlog files, with no server
    #[command(after_help = "\
Examples:
  binspool decode binlog.000007 binlog.000008 --schema dump.sql
  zcat binlog.000007.gz | binspool decode -")]
    Decode(decode::DecodeArgs),
    /// List transactions: when, by which session, and how many rows of which tables
    #[command(after_help = "\
Examples:
  binspool history --since 2h --min-changes 1000
  binspool history --include shop.orders --key '{\"id\":7}'
  binspool history --binlog /var/lib/mysql/binlog.0* --schema dump.sql")]
    History(history::HistoryArgs),
    /// Print the SQL that undoes transactions, or run it
    #[command(after_help = "\
Examples:
  binspool revert --txn 1200 > undo.sql
  binspool revert --txn 1200..1203 --include shop.orders --apply mysql://admin@db1
  binspool revert --binlog binlog.000007 --schema dump.sql --txn 17")]
    Revert(revert::RevertArgs),
    /// Show position, lag, size and readers, whether or not `run` runs
    #[command(after_help = "\
Examples:
  binspool status --config /etc/binspool/binspool.toml
  binspool status --json | jq .lag_seconds")]
    Status(status::StatusArgs),
    /// Try the server and the options of `run`, and print what mends each failure
    #[command(after_help = "\
Examples:
  binspool check --source mysql://capture@db1 --password-file pw
  binspool check --config /etc/binspool/binspool.toml")]
    Check(Box<run::RunArgs>),
    /// Compare each copy with the source while both are written, and print the rows that differ
    #[command(after_help = "\
Examples:
  binspool diff --config /etc/binspool/binspool.toml
  binspool diff --config /etc/binspool/binspool.toml shop.orders --repair")]
    Diff(Box<diff::DiffArgs>),
    /// Pass over the one change at which a sink has stopped, and keep it in the data directory
    #[command(after_help = "\
Examples:
  binspool skip --dir /var/lib/binspool mysql://replica:3306")]
    Skip(skip::SkipArgs),
    /// Check every frame of the log, and change nothing
    #[command(after_help = "\
Examples:
  binspool verify --dir /var/lib/binspool")]
    Verify(verify::VerifyArgs),
    /// Cut a damaged log back to its last sound commit, so that `run` fetches the rest again
    #[command(after_help = "\
Examples:
  # While `run` is stopped
  binspool repair --dir /var/lib/binspool")]
    Repair(repair::RepairArgs),
    /// Have tables copied again, whether or not `run` runs
    #[command(after_help = "\
Examples:
  binspool resnapshot shop.orders shop.customers
  binspool resnapshot --dir /var/lib/binspool 'shop.*'")]
    Resnapshot(resnapshot::ResnapshotArgs),
    /// List the consumers and sinks that hold history back, or remove one
    #[command(after_help = "\
Examples:
  binspool consumers
  binspool consumers --remove billing")]
    Consumers(consumers::ConsumersArgs),
    /// Print a shell's completion script
    #[command(after_help = "\
Examples:
  source <(binspool completions bash)
  binspool completions fish > ~/.config/fish/completions/binspool.fish")]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Print the man page
    #[command(after_help = "\
Examples:
  binspool man | man -l -")]
    Man,
}

pub(crate) fn command() -> clap::Command {
    Cli::command().mut_subcommands(settings::offer_config)
}

pub fn main() -> ExitCode {
    let mut arguments = env::args_os().collect();
    let result = match Settings::gather(&command(), &mut arguments, env::vars_os()) {
        Ok(settings) => {
            let matches = command().try_get_matches_from(arguments);
            match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
                Ok(cli) => execute(cli.command, &settings),
                Err(error) => {
                    warn(&settings);
                    return explain_usage(&error);
                }
            }
        }
        Err(error) => Err(error),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report::failure(&error);
            ExitCode::from(error.severity as u8)
        }
    }
}

fn execute(chosen: CliCommand, settings: &Settings) -> Result<(), Error> {
    match &chosen {
        CliCommand::Run(options) => report::set_format(options.log_format),
        CliCommand::Diff(options) => report::set_format(options.run.log_format),
        _ => {}
    }
    warn(settings);
    match chosen {
        CliCommand::Run(options) => run::run(*options, settings, read_again),
        CliCommand::Diff(options) => diff::run(*options, settings),
        CliCommand::Skip(options) => skip::run(options),
        CliCommand::Read(options) => read::run(options),
        CliCommand::Ack(options) => ack::run(options),
        CliCommand::Decode(options) => decode::run(options),
        CliCommand::History(options) => history::run(options),
        CliCommand::Revert(options) => revert::run(options),
        CliCommand::Status(options) => status::run(options),
        CliCommand::Check(options) => check::run(*options, settings),
        CliCommand::Verify(options) => verify::run(options),
        CliCommand::Repair(options) => repair::run(options),
        CliCommand::Resnapshot(options) => resnapshot::run(options),
        CliCommand::Consumers(options) => consumers::run(options),
        CliCommand::Completions { shell } => manual::completions(shell, command()),
        CliCommand::Man => manual::man(command()),
    }
}

/// The options of `run`, with the file as it is now.
fn read_again() -> Result<(run::RunArgs, Settings), Error> {
    let mut arguments = env::args_os().collect();
    let settings = Settings::gather(&command(), &mut arguments, env::vars_os())?;
    match command()
        .try_get_matches_from(arguments)
        .and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(Cli {
            command: CliCommand::Run(options),
        }) => Ok((*options, settings)),
        // Each value has been checked by itself, and clap's words might repeat a password.
        _ => Err(Error::usage(
            "the file lacks a key that `run` needs, such as source",
            "Run `binspool check` on it",
        )),
    }
}

fn warn(settings: &Settings) {
    for warning in &settings.warnings {
        report::line("warning", warning);
    }
}

/// clap repeats the arguments that it rejects, and a misplaced URL may hold a password.
fn explain_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    let mut text = error.to_string();
    for argument in env::args_os().skip(1) {
        let argument = argument.to_string_lossy();
        let value = argument
            .strip_prefix("--")
            .and_then(|option| option.split_once('='))
            .map_or(&*argument, |(_, value)| value);
        text = text.replace(value, &mask_password(value));
    }
    let _ = io::stderr().write_all(text.as_bytes());
    ExitCode::from(Severity::Usage as u8)
}
