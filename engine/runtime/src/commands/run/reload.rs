//! SIGHUP: reads the `--config` file again, and says what it takes to apply it.

use std::io::{self, IsTerminal};

use binspool_io::mysql::Connection;
use binspool_io::network::Protocol;
use binspool_io::report;
use binspool_mysql::schema::Match;
use binspool_types::error::Error;

use super::plan::{Plan, RunArgs};
use super::rules;
use crate::commands::server_patterns;
use crate::first_contact;
use crate::settings::Settings;
use crate::signals::Hangups;
use crate::sink::warn_of_idle_cursors;

/// These are bound to the process, or to the targets' checkpoints.
const FIXED_KEYS: [&str; 4] = ["dir", "name", "metrics", "log-format"];
/// Only the sinks' threads know of these.
const SINKS_KEYS: [&str; 5] = ["sink", "sinks", "mask-key-file", "standby", "lease"];

pub type ReadAgain = fn() -> Result<(RunArgs, Settings), Error>;

pub struct Reloader {
    hangups: Hangups,
    settings: Settings,
    read_again: ReadAgain,
    has_terminal: bool,
}

pub enum Reload {
    /// Capture can go on.
    Sinks(Box<Plan>),
    /// Capture has to connect again.
    Capture(Box<Plan>),
    /// The terminal has been closed.
    Exit,
}

impl Reloader {
    pub fn new(settings: Settings, read_again: ReadAgain) -> Result<Self, Error> {
        Ok(Self {
            hangups: Hangups::listen()?,
            settings,
            read_again,
            has_terminal: io::stderr().is_terminal(),
        })
    }

    /// Waits for a SIGHUP that changes something.
    pub async fn next(&mut self, plan: &Plan) -> Reload {
        loop {
            self.hangups.received().await;
            if self.has_terminal && !io::stderr().is_terminal() {
                return Reload::Exit;
            }
            let Some(file) = self.settings.file.clone() else {
                report::line(
                    "info",
                    &"SIGHUP changes nothing, since there is no --config file",
                );
                continue;
            };
            let file = file.display();
            match self.replan(plan).await {
                Ok(Some((reload, keys))) => {
                    report::line(
                        "info",
                        &format_args!("reloaded {file}, which changes {keys}"),
                    );
                    return reload;
                }
                Ok(None) => report::line(
                    "info",
                    &format_args!("reloaded {file}, which changes nothing"),
                ),
                Err(error) => report::line(
                    "error",
                    &format_args!("{file} is not applied, and all goes on as before: {error}"),
                ),
            }
        }
    }

    /// Also names the keys that have changed.
    async fn replan(&mut self, running: &Plan) -> Result<Option<(Reload, String)>, Error> {
        let (options, settings) = (self.read_again)()?;
        let mut changed = Vec::from_iter(self.settings.changed_in(&settings));
        if let Some(key) = changed.iter().find(|key| FIXED_KEYS.contains(key)) {
            return Err(Error::usage(
                format!("the key {key:?} cannot change while binspool runs"),
                "Change it back, or restart binspool",
            ));
        }
        let mut plan = Box::new(options.plan(&settings)?);
        // Sinks with the same settings can differ only by the contents of the mask key's file.
        let is_kept = |name: &str| running.sinks.agree_on(&plan.sinks, name);
        if !changed
            .iter()
            .any(|key| ["sink", "sinks", "mask-key-file"].contains(key))
            && !running.sinks.rules().all(|(name, ..)| is_kept(name))
        {
            changed.push("mask-key-file");
        }
        if changed.is_empty() {
            return Ok(None);
        }
        // The targets know this process by its entropy.
        (plan.config.entropy, plan.config.from) =
            (running.config.entropy, running.config.from.clone());
        let servers = plan.sinks.others.iter().filter_map(|sink| sink.server());
        first_contact::verify(servers.chain([(&plan.url, Protocol::MySql)])).await?;
        let keeps_capture = changed.iter().all(|key| SINKS_KEYS.contains(key))
            && plan.sinks.agree_on_stdout(&running.sinks);
        rules::verify(&plan).await?;
        if !keeps_capture {
            try_source(&plan).await?;
        }
        warn_of_idle_cursors(&plan.sinks, &plan.dir);
        let keys = changed.join(", ");
        self.settings = settings;
        Ok(Some((
            if keeps_capture {
                Reload::Sinks(plan)
            } else {
                Reload::Capture(plan)
            },
            keys,
        )))
    }
}

/// Finds what would end a capture at its start.
async fn try_source(plan: &Plan) -> Result<(), Error> {
    let mut connection = Connection::open_any(&plan.network, plan.url.hosts.len()).await?;
    let dialect = server_patterns::dialect(&mut connection).await?;
    let today = server_patterns::read(&mut connection, dialect, &plan.config).await?;
    connection.close().await;
    server_patterns::doubtful(&today, &plan.config, &plan.dir)
        .into_iter()
        .try_for_each(|(_, verdict)| match verdict {
            Match::Mistake(error) => Err(error),
            Match::Something | Match::Nothing => Ok(()),
        })
}
