//! The `mysql://` sink, for MariaDB too.

mod applier;
mod catalog;
mod session;
mod statements;
mod store;

use std::sync::Arc;

use binspool_delivery::Target;
use binspool_delivery::sql::Renames;
use binspool_types::error::Error;
use binspool_types::filter::Filter;

use self::applier::Applier;
use self::session::Session;
use self::store::{DATABASE, Store};
use super::server_url::{self, Defaults};
use super::{Destination, Run, Sink};
use crate::first_contact::Protocol;
use crate::source_url::SourceUrl;

const DEFAULTS: Defaults = Defaults {
    kind: "mysql",
    port: 3306,
    ssl_mode: None,
};

pub struct Settings {
    url: SourceUrl,
    source_name: String,
    renames: Renames,
    overwrites: bool,
    snapshot: Option<Filter>,
}

/// Reads what follows `mysql`.
pub fn parse(rest: &str, run: &Run) -> Result<Sink, Error> {
    let (url, mut parameters) = server_url::parse(rest, &DEFAULTS)?;
    if url.user.is_empty() || url.hosts.len() > 1 {
        return Err(parameters.invalid(
            "needs a user and one host",
            "Write it as mysql://user[:password]@host[:port]",
        ));
    }
    let renames = Renames::parse(&parameters.take_all("rename")).map_err(|why| {
        parameters.invalid(
            &format!("has a rename that {why}"),
            "Write each as rename=FROM:TO",
        )
    })?;
    let overwrites = parameters.take("on-drift", |word| match &*word.to_ascii_lowercase() {
        "stop" => Ok(false),
        "overwrite" => Ok(true),
        _ => Err("expected stop or overwrite"),
    })?;
    let name = server_url::name(DEFAULTS.kind, &url.hosts);
    let settings = Arc::new(Settings {
        url,
        source_name: run.format.name.clone(),
        renames,
        overwrites: overwrites.unwrap_or(false),
        snapshot: run.snapshot.clone(),
    });
    Sink::new(
        name,
        binspool_formats::Options::default(),
        parameters,
        settings,
    )
}

impl Destination for Arc<Settings> {
    fn target(&self) -> Box<dyn Target> {
        Box::new(Applier::new(self))
    }

    fn applies_edits(&self) -> bool {
        true
    }

    fn server(&self) -> Option<(&SourceUrl, Protocol)> {
        Some((&self.url, Protocol::MySql))
    }

    fn check(&self) -> Result<(), Error> {
        let mut session = Session::open(&self.url)?;
        if session.value("SELECT @@read_only")? == "1" {
            return Err(Error::usage(
                "the target is read-only",
                "Run there: SET GLOBAL read_only = OFF",
            ));
        }
        // The server checks the privilege before it looks for the table.
        let sql = format!("DELETE FROM `{DATABASE}`.checkpoints WHERE FALSE");
        match session.attempt(&sql)? {
            Err(error) if matches!(error.code, 1044 | 1142) => Err(Error::usage(
                format!("the account cannot keep a checkpoint: {error}"),
                format!(
                    "Run there, and likewise for each database that it writes to: GRANT ALL ON `{DATABASE}`.* TO {}",
                    session.value("SELECT CURRENT_USER()")?.replace('@', "@'") + "'"
                ),
            )),
            _ => Store::new(&self.source_name).read(&mut session).map(drop),
        }
    }
}
