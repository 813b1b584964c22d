//! The server to read, and its password.

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use binspool_io::directory::{Access, Directory};
use binspool_io::password::Password;
use binspool_io::url::ServerUrl;
use binspool_log::storage;
use binspool_types::error::Error;
use clap::Args;

use crate::settings::{Layer, Settings};

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub struct SourceOptions {
    /// mysql://user[:password]@host[:port][?ssl-mode=MODE], for MariaDB too. Several hosts, with commas, are members of one topology
    #[arg(long, value_name = "URL")]
    source: String,
    /// A file that holds the password. BINSPOOL_PASSWORD serves too
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl SourceOptions {
    pub fn resolve(&self, settings: &Settings) -> Result<ServerUrl, Error> {
        let mut url = ServerUrl::of_source(&self.source)?;
        let variable = env::var_os("BINSPOOL_PASSWORD").filter(|value| !value.is_empty());
        let in_url = url.password.as_ref().and(settings.layer("source"));
        let in_file = settings.layer("password-file");
        url.password = match (variable, &self.password_file) {
            (Some(variable), _) if in_url.max(in_file) < Some(Layer::Variable) => {
                Some(Password::from_line(variable.into_vec()))
            }
            (_, Some(path)) if in_file > in_url => {
                Some(Password::from_file("--password-file", path)?)
            }
            (_, Some(_)) if in_file == in_url => {
                return Err(Error::usage(
                    "both --source and --password-file give a password",
                    "Leave one out",
                ));
            }
            _ => url.password.take(),
        };
        Ok(url)
    }
}

/// The server that last fed the log. `None` also if that cannot be read.
pub fn logged_server(dir: &Path) -> Option<String> {
    Some(
        storage::summary(&mut Directory::new(dir, Access::Read))
            .ok()??
            .source?
            .server,
    )
}
