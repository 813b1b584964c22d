//! A `--sink` once its URL is read: what it wants from the log, and how to reach it.

use std::path::PathBuf;
use std::sync::Arc;

use binspool_delivery::diff::CopyReader;
use binspool_delivery::rules::Rules;
use binspool_delivery::{LeaseStore, Sink};
use binspool_formats::{EncoderOptions, Format, encoder};
use binspool_io::host::Host;
use binspool_io::network::Protocol;
use binspool_io::url::{Parameters, ServerUrl};
use binspool_log::read::{Delivery, ReadOptions};
use binspool_log::storage::CursorOwner;
use binspool_types::change::StatementKinds;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;

pub struct SinkSpec {
    /// The sink's name in messages and in its cursor. It leaves out the account and the parameters, which may change.
    pub name: String,
    pub read: ReadOptions,
    pub delivery: Delivery,
    /// Whether the sink keeps tables. Otherwise it is a feed of changes.
    pub is_copy: bool,
    pub rules: Arc<Rules>,
    /// For a sink from the config file: the other sinks that write to its server.
    pub neighbours: Option<Vec<String>>,
    pub connector: Box<dyn Connector>,
}

/// Joins a sink's decisions with its real client.
pub trait Connector: Send + Sync {
    /// Makes the sink of this name, on the thread that will drive it. It does not connect yet.
    fn sink(&self, name: &str) -> Box<dyn Sink>;

    /// Tries what delivering needs beyond reading the checkpoint, without changing anything.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    fn server(&self) -> Option<(&ServerUrl, Protocol)> {
        None
    }

    /// `None` if the target cannot fence a writer that hangs. It does not connect yet.
    fn lease_store(&self) -> Option<Box<dyn LeaseStore>> {
        None
    }

    /// `None` if the target holds no tables. A sink with a reader needs a [`lease_store`](Self::lease_store) too.
    fn copy_reader(&self) -> Option<Result<Box<dyn CopyReader>, Error>> {
        None
    }

    /// The table, the topic or the index that holds this table's rows. `None` if the table's route names it.
    fn target_of(&self, _table: &TableName) -> Option<String> {
        None
    }

    /// Whether the target can edit a JSON document that the change does not hold.
    fn applies_edits(&self) -> bool {
        false
    }

    /// Whether a rule's `partition` means anything to the target.
    fn takes_partitions(&self) -> bool {
        false
    }

    /// Whether the target keeps whole rows by their keys.
    fn keeps_documents(&self) -> bool {
        false
    }

    /// Whether readers take the last record of each key for a table, which no cascade reaches.
    fn keeps_topics(&self) -> bool {
        false
    }
}

impl SinkSpec {
    /// A sink that holds tables. `parameters` are those that it has not taken.
    pub fn copy(
        name: String,
        mut parameters: Parameters,
        connector: impl Connector + 'static,
    ) -> Result<Self, Error> {
        let excluded = parameters.take_all("exclude")?;
        parameters.finish()?;
        Ok(Self {
            name: fitting(name),
            read: ReadOptions {
                filter: Filter::everything().without("sink's exclude", &excluded)?,
                statements: StatementKinds::FOR_COPIES,
                hidden_parents: true,
                ..ReadOptions::default()
            },
            is_copy: true,
            rules: Arc::default(),
            neighbours: None,
            delivery: Delivery::Committed,
            connector: Box::new(connector),
        })
    }

    /// A sink that passes changes on in `format`, and so can take eager delivery.
    pub fn feed(
        name: String,
        format: &EncoderOptions,
        run: &RunOptions,
        parameters: Parameters,
        connector: impl Connector + 'static,
    ) -> Result<Self, Error> {
        let mut spec = Self::copy(name, parameters, connector)?;
        (spec.is_copy, spec.read.hidden_parents) = (false, false);
        if !spec.connector.keeps_topics() {
            spec.read.statements = encoder(format).statements();
        }
        spec.delivery = run.delivery_in(&spec.name, format.format)?;
        Ok(spec)
    }

    /// The name of a sink that is a server.
    pub fn server_name(scheme: &str, hosts: &[Host]) -> String {
        let mut hosts: Vec<_> = hosts.iter().map(Host::to_string).collect();
        hosts.sort();
        format!("{scheme}://{}", hosts.join(","))
    }

    pub fn sink(&self) -> Box<dyn Sink> {
        self.connector.sink(&self.name)
    }

    /// The tables that it keeps as documents, of those that are captured.
    pub fn documents(&self) -> Option<&Filter> {
        self.connector
            .keeps_documents()
            .then_some(&self.read.filter)
    }

    pub fn target_of(&self, table: &TableName) -> String {
        self.connector
            .target_of(table)
            .unwrap_or_else(|| self.rules.route(table).table_of(table).to_string())
    }

    pub fn filter(&self) -> &Filter {
        &self.read.filter
    }

    pub fn server(&self) -> Option<(&ServerUrl, Protocol)> {
        self.connector.server()
    }

    /// Puts the sink's name in front of an error about it.
    pub fn blame(&self, error: Error) -> Error {
        error.about_sink(&self.name)
    }

    /// For `binspool check`.
    pub fn check(&self) -> Result<String, Error> {
        self.connector.check()?;
        Ok(match self.sink().read_checkpoint()? {
            Some(checkpoint) => format!("its checkpoint is at txn {}", checkpoint.txn.max(1)),
            None => {
                "it has no checkpoint, and would start at the oldest retained change".to_owned()
            }
        })
    }
}

/// The options of `run` that bear on its sinks.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub format: EncoderOptions,
    pub delivery: Delivery,
    /// The data directory, for files that last no longer than the process.
    pub dir: PathBuf,
    /// The rules of the sink that is being made.
    pub rules: Arc<Rules>,
}

impl RunOptions {
    /// For a sink that writes lines. Its parameters beat the run's options.
    pub fn format_for(&self, parameters: &mut Parameters) -> Result<EncoderOptions, Error> {
        let format = self.records_for(parameters)?;
        format.check_for_lines().map(|()| format)
    }

    /// Like [`format_for`](Self::format_for), for a sink that takes records one by one.
    pub(crate) fn records_for(&self, parameters: &mut Parameters) -> Result<EncoderOptions, Error> {
        let mut options = self.format.clone();
        if let Some(format) = parameters.take("format", str::parse)? {
            options.format = format;
            // The run's `--schemas` and `--flat` are for the sinks that can follow them.
            options.schemas &= options.is_debezium();
            options.is_flat &= options.is_debezium();
        }
        for (name, option) in [
            ("schemas", &mut options.schemas),
            ("flat", &mut options.is_flat),
            ("tombstones", &mut options.has_tombstones),
        ] {
            let given = parameters.take(name, |it| it.to_ascii_lowercase().parse())?;
            *option = given.unwrap_or(*option);
        }
        options.topic = parameters
            .take("topic", str::parse)?
            .unwrap_or(options.topic);
        options.check().map(|()| options)
    }

    pub(crate) fn delivery_in(&self, sink: &str, format: Format) -> Result<Delivery, Error> {
        if self.delivery == Delivery::Eager && format != Format::Json {
            return Err(Error::usage(
                format!("--delivery eager needs the json format, and the sink {sink} has another"),
                "Give that sink ?format=json, or use --delivery committed",
            ));
        }
        Ok(self.delivery)
    }
}

/// Shortens a name that is too long for its cursor's file name, in which an escaped byte takes three.
fn fitting(name: String) -> String {
    const MAX_ESCAPED: usize = 220;
    let escaped = |text: &str| CursorOwner::Sink(text.to_owned()).file_stem().len();
    if escaped(&name) <= MAX_ESCAPED {
        return name;
    }
    let start = &name[..name.floor_char_boundary(MAX_ESCAPED / 3 - 12)];
    format!("{start}~{:08x}", crc32fast::hash(name.as_bytes()))
}
