//! Sinks: readers of the log that run beside capture, each at its own pace.

mod blocking;
mod file;
mod fleet;
#[cfg(feature = "kafka")]
mod kafka;
mod mysql;
mod resume;
mod search;
mod server_url;
pub mod stdout;
mod url;
mod worker;

use std::sync::Arc;

use binspool_delivery::Target;
use binspool_formats::Format;
use binspool_log::read::{Delivery, ReadOptions};
use binspool_log::storage::Holder;
use binspool_types::error::Error;
use binspool_types::filter::Filter;

pub use self::fleet::Fleet;
pub use self::resume::resume;
use self::url::Parameters;
use crate::first_contact::Protocol;
use crate::source_url::SourceUrl;

/// A `--sink` other than `stdout`.
pub struct Sink {
    /// What messages and its cursor call it. It holds no account and no parameter, which may change.
    pub name: String,
    read: ReadOptions,
    delivery: Delivery,
    destination: Box<dyn Destination>,
}

trait Destination: Send + Sync {
    /// Not yet connected.
    fn target(&self) -> Box<dyn Target>;

    /// Tries what delivering needs beyond reading the checkpoint, without changing anything.
    fn check(&self) -> Result<(), Error>;

    fn server(&self) -> Option<(&SourceUrl, Protocol)> {
        None
    }

    /// Whether it writes lines or records, among which an `undo` can stand.
    fn takes_eager_delivery(&self) -> bool {
        false
    }

    /// Whether its target can edit a JSON document that the change does not hold.
    fn applies_edits(&self) -> bool {
        false
    }

    /// Whether it keeps whole rows by their keys, and knows nothing of foreign keys.
    fn keeps_documents(&self) -> bool {
        false
    }
}

impl Sink {
    /// `parameters` are those that the destination has left.
    fn new(
        name: String,
        format: binspool_formats::Options,
        mut parameters: Parameters,
        destination: impl Destination + 'static,
    ) -> Result<Self, Error> {
        let excluded = parameters.take_all("exclude");
        parameters.finish()?;
        let read = ReadOptions {
            format,
            filter: Filter::everything().without("sink's exclude", &excluded)?,
            ..ReadOptions::default()
        };
        Ok(Self {
            name,
            read,
            delivery: Delivery::Committed,
            destination: Box::new(destination),
        })
    }

    /// The tables that it keeps as documents, of those that are captured.
    pub fn documents(&self) -> Option<&Filter> {
        self.destination
            .keeps_documents()
            .then_some(&self.read.filter)
    }

    pub fn filter(&self) -> &Filter {
        &self.read.filter
    }

    pub fn server(&self) -> Option<(&SourceUrl, Protocol)> {
        self.destination.server()
    }

    /// For `binspool check`.
    pub fn check(&self) -> Result<String, Error> {
        self.destination.check()?;
        Ok(match self.destination.target().connect()? {
            Some(checkpoint) => format!("its checkpoint is at txn {}", checkpoint.txn.max(1)),
            None => {
                "it has no checkpoint, and would start at the oldest retained change".to_owned()
            }
        })
    }
}

/// The options of `run` that bear on its sinks.
#[derive(Default)]
pub struct Run {
    pub format: binspool_formats::Options,
    pub delivery: Delivery,
    /// The tables that `--snapshot` copies.
    pub snapshot: Option<Filter>,
}

impl Run {
    fn delivery_in(&self, sink: &str, format: Format) -> Result<Delivery, Error> {
        if self.delivery == Delivery::Eager && format != Format::Json {
            return Err(Error::usage(
                format!("--delivery eager needs the json format, and the sink {sink} has another"),
                "Give that sink ?format=json, or use --delivery committed",
            ));
        }
        Ok(self.delivery)
    }
}

#[derive(Default)]
pub struct Sinks {
    pub stdout: Option<binspool_formats::Options>,
    /// That of `stdout`.
    pub delivery: Delivery,
    pub others: Vec<Arc<Sink>>,
}

impl Sinks {
    pub fn apply_edits(&self) -> bool {
        let each = self
            .others
            .iter()
            .all(|sink| sink.destination.applies_edits());
        each && self.stdout.is_none() && !self.others.is_empty()
    }

    /// A sink's `?format=` beats the one of the run.
    pub fn parse(urls: &[String], run: &Run) -> Result<Self, Error> {
        let mut sinks = Self::default();
        for url in urls.iter().map(|url| url.trim()) {
            let (scheme, rest) = url.split_at(url.find([':', '?']).unwrap_or(url.len()));
            let mut sink = match scheme.to_ascii_lowercase().as_str() {
                "stdout" if !rest.starts_with(':') => {
                    let mut parameters = Parameters::parse("stdout", rest.get(1..).unwrap_or(""))?;
                    let format = parameters.format(&run.format)?;
                    parameters.finish()?;
                    sinks.delivery = run.delivery_in("stdout", format.format)?;
                    match sinks.stdout.replace(format) {
                        Some(_) => return Err(twice("stdout")),
                        None => continue,
                    }
                }
                "file" => file::parse(rest, &run.format)?,
                #[cfg(feature = "kafka")]
                "kafka" => kafka::parse(rest, run)?,
                #[cfg(not(feature = "kafka"))]
                "kafka" => {
                    return Err(Error::usage(
                        "this binspool was built without Kafka",
                        "Build it with its default features",
                    ));
                }
                "elasticsearch" => search::parse(rest, false, run)?,
                "elasticsearch+https" => search::parse(rest, true, run)?,
                "mysql" => mysql::parse(rest, run)?,
                _ => {
                    return Err(Error::usage(
                        "a --sink is of no kind that is supported",
                        "Use stdout, file:DIR, kafka://, mysql://, elasticsearch:// or elasticsearch+https://",
                    ));
                }
            };
            if sinks.others.iter().any(|other| other.name == sink.name) {
                return Err(twice(&sink.name));
            }
            if sink.destination.takes_eager_delivery() {
                sink.delivery = run.delivery_in(&sink.name, sink.read.format.format)?;
            }
            sinks.others.push(Arc::new(sink));
        }
        Ok(sinks)
    }
}

fn twice(name: &str) -> Error {
    Error::usage(format!("the sink {name} is given twice"), "Give it once")
}

/// Puts the sink's name in front of an error about it.
fn blame(name: &str, error: Error) -> Error {
    Error {
        cause: format!("sink {name}: {}", error.cause),
        ..error
    }
}

/// Shortens a name that would not fit in that of its cursor's file, where a byte may take three.
fn fitting(name: String) -> String {
    const MAX_ESCAPED: usize = 220;
    let escaped = |text: &str| Holder::Sink(text.to_owned()).file_stem().len();
    if escaped(&name) <= MAX_ESCAPED {
        return name;
    }
    let start = &name[..name.floor_char_boundary(MAX_ESCAPED / 3 - 12)];
    format!("{start}~{:08x}", crc32fast::hash(name.as_bytes()))
}

#[cfg(test)]
mod tests;
