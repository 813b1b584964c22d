//! The options of the sinks that keep tables in an SQL server.

use std::collections::BTreeMap;
use std::sync::Arc;

use binspool_delivery::rules::{Origin, Rules};
use binspool_io::url::Parameters;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use crate::spec::RunOptions;

pub const MEND_DRIFT: &str =
    "Mend that row there. Or add on-drift=overwrite to the sink, and run `binspool diff --repair`";

#[derive(Clone, Default)]
pub struct ApplyOptions {
    /// `--name`.
    pub source_name: String,
    pub renames: Renames,
    /// `on-drift=overwrite`.
    pub overwrites: bool,
}

impl ApplyOptions {
    pub(crate) fn take(parameters: &mut Parameters, run: &RunOptions) -> Result<Self, Error> {
        let mut renames = Renames::parse(&parameters.take_all("rename")?).map_err(|why| {
            parameters.invalid(
                &format!("has a rename that {why}"),
                "Write each as rename=FROM:TO",
            )
        })?;
        renames.rules = Arc::clone(&run.rules);
        let overwrites = parameters.take("on-drift", |word| match &*word.to_ascii_lowercase() {
            "stop" => Ok(false),
            "overwrite" => Ok(true),
            _ => Err("expected stop or overwrite"),
        })?;
        Ok(Self {
            source_name: run.format.name.clone(),
            renames,
            overwrites: overwrites.unwrap_or(false),
        })
    }
}

/// Where the source's databases and tables are on the target.
#[derive(Clone, Debug, Default)]
pub struct Renames {
    /// From `rename=`.
    databases: BTreeMap<String, String>,
    pub rules: Arc<Rules>,
}

impl Renames {
    /// Reads pairs of the form `FROM:TO`.
    pub fn parse(pairs: &[String]) -> Result<Self, &'static str> {
        let mut renames = BTreeMap::new();
        for pair in pairs {
            let names = pair.split_once(':');
            let (from, to) = names
                .filter(|(from, to)| !from.is_empty() && !to.is_empty())
                .ok_or("lacks a name")?;
            if pair.contains('*') {
                return Err("has a *, but takes only whole names");
            }
            let is_taken = renames.values().any(|other| other == to);
            if renames.insert(from.to_owned(), to.to_owned()).is_some() || is_taken {
                return Err("names a database twice");
            }
        }
        Ok(Self {
            databases: renames,
            ..Self::default()
        })
    }

    pub fn database<'a>(&'a self, db: &'a str) -> &'a str {
        self.databases.get(db).map_or(db, String::as_str)
    }

    pub fn table(&self, name: &TableName) -> TableName {
        self.rules
            .route(name)
            .table
            .unwrap_or_else(|| TableName::new(self.database(&name.db), &name.table))
    }

    pub fn origin(&self, name: &TableName) -> Option<Origin> {
        self.rules.route(name).origin
    }
}
