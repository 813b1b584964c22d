//! Which sink each URL names.

use std::collections::BTreeMap;
use std::sync::Arc;

use binspool_formats::EncoderOptions;
use binspool_io::url::Parameters;
use binspool_log::read::Delivery;
use binspool_types::error::Error;

use crate::spec::{RunOptions, SinkSpec};

/// Reads what follows a URL's scheme.
type Parse = fn(&str, &RunOptions) -> Result<SinkSpec, Error>;

const SCHEMES: &[(&str, Parse)] = &[
    #[cfg(feature = "elasticsearch")]
    ("elasticsearch", crate::elasticsearch::parse),
    #[cfg(feature = "elasticsearch")]
    ("elasticsearch+https", crate::elasticsearch::parse_https),
    #[cfg(feature = "file")]
    ("file", crate::file::parse),
    #[cfg(feature = "http")]
    ("http", crate::http::parse),
    #[cfg(feature = "http")]
    ("https", crate::http::parse_https),
    #[cfg(feature = "kafka")]
    ("kafka", crate::kafka::parse),
    #[cfg(not(feature = "kafka"))]
    ("kafka", |_, _| {
        Err(Error::usage(
            "this binspool was built without Kafka",
            "Build it with its default features",
        ))
    }),
    #[cfg(feature = "mysql")]
    ("mysql", crate::mysql::parse),
];

#[derive(Clone, Default)]
pub struct Sinks {
    /// Kept apart, since its end is the end of the run.
    pub stdout: Option<(EncoderOptions, Delivery)>,
    pub others: Vec<Arc<SinkSpec>>,
    /// The URL of each of the others, by its name.
    urls: BTreeMap<String, String>,
}

impl Sinks {
    pub fn parse(urls: &[String], run: &RunOptions) -> Result<Self, Error> {
        let mut sinks = Self::default();
        for url in urls.iter().map(|url| url.trim()) {
            let (scheme, rest) = url.split_at(url.find([':', '?']).unwrap_or(url.len()));
            if scheme.eq_ignore_ascii_case("stdout") && !rest.starts_with(':') {
                sinks.add_stdout(rest, run)?;
                continue;
            }
            let Some((_, parse)) = SCHEMES.iter().find(|it| scheme.eq_ignore_ascii_case(it.0))
            else {
                let known: Vec<_> = SCHEMES.iter().map(|(scheme, _)| *scheme).collect();
                return Err(Error::usage(
                    "a --sink is of no kind that is supported",
                    format!(
                        "Use stdout, or a URL with one of these schemes: {}",
                        known.join(", ")
                    ),
                ));
            };
            let sink = parse(rest, run)?;
            if sinks.others.iter().any(|other| other.name == sink.name) {
                return Err(twice(&sink.name));
            }
            sinks.urls.insert(sink.name.clone(), url.to_owned());
            sinks.others.push(Arc::new(sink));
        }
        Ok(sinks)
    }

    /// Whether both have this sink, with the same URL.
    pub fn agree_on(&self, other: &Self, name: &str) -> bool {
        self.urls
            .get(name)
            .is_some_and(|url| other.urls.get(name) == Some(url))
    }

    /// Refuses a sink that a standby could not take over safely.
    pub fn require_fencing(&self) -> Result<(), Error> {
        let unfenced = self
            .others
            .iter()
            .filter(|it| it.connector.lease_store().is_none())
            .map(|it| &*it.name);
        match unfenced
            .chain(self.stdout.as_ref().map(|_| "stdout"))
            .next()
        {
            None => Ok(()),
            Some(name) => Err(Error::usage(
                format!(
                    "--standby cannot feed the sink {name}, which cannot fence: nothing there would keep a writer that was replaced from going on"
                ),
                "Use mysql://, kafka:// or elasticsearch:// sinks, or leave --standby out",
            )),
        }
    }

    /// Whether every sink can apply JSON edits that come without their document.
    pub fn apply_edits(&self) -> bool {
        let each = self
            .others
            .iter()
            .all(|sink| sink.connector.applies_edits());
        each && self.stdout.is_none() && !self.others.is_empty()
    }

    fn add_stdout(&mut self, rest: &str, run: &RunOptions) -> Result<(), Error> {
        let mut parameters = Parameters::of_sink("stdout", rest.get(1..).unwrap_or(""));
        let format = run.format_for(&mut parameters)?;
        parameters.finish()?;
        let delivery = run.delivery_in("stdout", format.format)?;
        self.stdout
            .replace((format, delivery))
            .map_or(Ok(()), |_| Err(twice("stdout")))
    }
}

fn twice(name: &str) -> Error {
    Error::usage(format!("the sink {name} is given twice"), "Give it once")
}

#[cfg(all(test, feature = "file", feature = "mysql"))]
mod tests;
