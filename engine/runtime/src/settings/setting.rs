//! One option from a variable or from the file, and the flags that it stands for.

use std::error::Error as _;
use std::ffi::OsString;

use binspool_io::password::mask_password;
use binspool_types::error::Error;
use clap::{Arg, ArgAction, Command};

pub const CONFIG: &str = "config";

/// Where an option came from. A later one beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    File,
    Variable,
    Flag,
}

/// An option outside the command line.
pub struct Setting {
    /// The flag's name, without its dashes.
    pub key: String,
    pub values: Vec<OsString>,
    pub layer: Layer,
    /// How an error names it.
    pub origin: String,
}

impl Setting {
    pub fn flags(&self, option: &Arg) -> Result<Vec<OsString>, Error> {
        let invalid = |why: &str| {
            Error::usage(
                format!("{} is invalid: {}", self.origin, mask_password(why)),
                "Correct it; `binspool run --help` describes each option",
            )
        };
        if !is_repeatable(option) && self.values.len() != 1 {
            return Err(invalid("it takes one value, not a list"));
        }
        let mut flags = Vec::new();
        for value in &self.values {
            let mut flag = OsString::from(format!("--{}", self.key));
            if option.get_action().takes_values() {
                flag.extend(["=".as_ref(), value.as_os_str()]);
            } else {
                match value.to_ascii_lowercase().to_str() {
                    Some("true" | "yes" | "on" | "1") => {}
                    Some("false" | "no" | "off" | "0") => continue,
                    _ => return Err(invalid("expected true or false")),
                }
            }
            let alone = Command::new("run").no_binary_name(true).arg(option.clone());
            alone.try_get_matches_from([&flag]).map_err(|error| {
                invalid(&match error.source() {
                    Some(why) => why.to_string(),
                    None => "it is empty, or is not UTF-8".to_owned(),
                })
            })?;
            flags.push(flag);
        }
        Ok(flags)
    }
}

pub fn is_repeatable(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append)
}

/// `Retain_Time` and `RETAIN-TIME` are both `retain-time`.
pub fn normal_key(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('_', "-")
}

pub fn nearest_key<'a>(run: &'a Command, key: &str) -> &'a str {
    nearest(run.get_arguments().filter_map(Arg::get_long), key)
}

pub fn nearest<'a>(keys: impl Iterator<Item = &'a str>, key: &str) -> &'a str {
    let likeness = |known: &&str| strsim::jaro_winkler(key, known);
    keys.max_by(|left, right| likeness(left).total_cmp(&likeness(right)))
        .unwrap_or_default()
}

pub fn option<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    command
        .get_arguments()
        .find(|option| option.get_long() == Some(key))
}
