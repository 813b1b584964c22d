//! Options from `BINSPOOL_*` variables and `--config`, turned into flags, so that one parser reads all three.

mod entry;
mod file;
mod setting;
mod sinks;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;

use binspool_sinks::SinkSection;
use binspool_types::error::Error;
use clap::parser::ValueSource;
use clap::{Arg, Command, value_parser};

pub use self::setting::Layer;
use self::setting::{CONFIG, option};

const DIR: &str = "dir";

#[derive(Clone, Default)]
pub struct Settings {
    layers: BTreeMap<String, Layer>,
    pub warnings: Vec<String>,
    /// The `--config` file, if there is one.
    pub file: Option<PathBuf>,
    /// The file's `[sinks.NAME]` sections.
    pub sinks: Vec<SinkSection>,
    /// The flags that variables and the file have added, by key.
    flags: BTreeMap<String, Vec<OsString>>,
}

/// Gives `--config` to each command that has a data directory.
pub fn offer_config(command: Command) -> Command {
    if option(&command, DIR).is_none() {
        return command;
    }
    let help = if takes_every_key(&command) {
        "A TOML file whose keys are these options. Flags beat BINSPOOL_* variables, which beat the file"
    } else {
        "The TOML file of `run`, to take `dir` from"
    };
    let config = Arg::new(CONFIG).long(CONFIG).value_name("FILE");
    command.arg(
        config
            .value_parser(value_parser!(PathBuf))
            .help(help)
            .help_heading(None::<&str>)
            .display_order(0),
    )
}

/// What `run` captures, and in which format, must not change what `read` prints.
fn takes_every_key(command: &Command) -> bool {
    option(command, "source").is_some()
}

impl Settings {
    /// Adds to `arguments` what `variables` and the file set and they do not.
    pub fn gather(
        cli: &Command,
        arguments: &mut Vec<OsString>,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<Self, Error> {
        let mut settings = Self::default();
        let lenient = cli
            .clone()
            .mut_subcommands(|command| command.mut_args(|option| option.required(false)));
        // The strict parse that follows explains a wrong command line, and prints help.
        let Ok(matches) = lenient.try_get_matches_from(&*arguments) else {
            return Ok(settings);
        };
        let Some((command, flags, run)) = matches.subcommand().and_then(|(name, flags)| {
            let command = cli.find_subcommand(name)?;
            option(command, CONFIG).and(Some((command, flags, cli.find_subcommand("run")?)))
        }) else {
            return Ok(settings);
        };
        for option in command.get_arguments() {
            if flags.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine) {
                (settings.layers).extend(option.get_long().map(|key| (key.into(), Layer::Flag)));
            }
        }

        let mut found = variables::read(run, variables, &mut settings.warnings);
        let config = flags.get_one::<PathBuf>(CONFIG).cloned().or_else(|| {
            let variable = found.iter().find(|setting| setting.key == CONFIG)?;
            variable.values.first().map(PathBuf::from)
        });
        if let Some(path) = config {
            let (options, sinks) = file::read(run, &path)?;
            found.extend(options);
            (settings.file, settings.sinks) = (Some(path), sinks);
        }
        for setting in found {
            let applies = setting.key == DIR || takes_every_key(command);
            if let Some(option) = option(command, &setting.key)
                && applies
                && !settings.layers.contains_key(&setting.key)
            {
                // After the command's name, where no `--` can come before them.
                let flags = setting.flags(option)?;
                arguments.splice(2..2, flags.clone());
                settings.flags.insert(setting.key.clone(), flags);
                settings.layers.insert(setting.key, setting.layer);
            }
        }
        Ok(settings)
    }

    /// The keys that have other values there.
    pub fn changed_in<'a>(&'a self, later: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.flags.keys().chain(later.flags.keys());
        let flags =
            |settings: &'a Self, key: &str| settings.flags.get(key).filter(|it| !it.is_empty());
        keys.filter(|key| flags(self, key) != flags(later, key))
            .map(String::as_str)
            .chain((self.sinks != later.sinks).then_some(sinks::SINKS))
            .collect()
    }

    pub fn layer(&self, key: &str) -> Option<Layer> {
        self.layers.get(key).copied()
    }
}

#[cfg(test)]
mod tests;
