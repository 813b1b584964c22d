//! A `[sinks.NAME]` section of the config file.

use binspool_delivery::rules::RuleText;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SinkSection {
    /// `None` for a `--sink`, which has nothing but its URL.
    pub name: Option<String>,
    pub url: String,
    /// Takes the place of `--name` for this sink.
    pub source_name: Option<String>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub rules: Vec<RuleText>,
}

impl SinkSection {
    pub fn of_url(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            ..Self::default()
        }
    }
}
