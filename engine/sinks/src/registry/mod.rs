//! Which sink each URL names.

mod named;

use std::collections::BTreeMap;
use std::sync::Arc;

use binspool_delivery::rules::{MaskKey, Rules, StoredRule};
use binspool_formats::EncoderOptions;
use binspool_io::url::Parameters;
use binspool_log::read::Delivery;
use binspool_types::error::Error;
use binspool_types::filter::Filter;

pub use self::named::SinkSection;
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
    #[cfg(feature = "iceberg")]
    ("iceberg", crate::iceberg::parse),
    #[cfg(feature = "iceberg")]
    ("iceberg+http", crate::iceberg::parse_http),
    #[cfg(feature = "iceberg")]
    ("iceberg+https", crate::iceberg::parse_https),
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
    #[cfg(feature = "postgres")]
    ("postgres", crate::postgres::parse),
    #[cfg(feature = "postgres")]
    ("postgresql", crate::postgres::parse),
];

#[derive(Clone, Default)]
pub struct Sinks {
    /// Kept apart, since the run ends when stdout closes.
    pub stdout: Option<StdoutSpec>,
    pub others: Vec<Arc<SinkSpec>>,
    /// The settings that each sink was made from, by the sink's name.
    sources: BTreeMap<String, SinkSource>,
}

/// A sink's section, its rules under the mask key, and its neighbours.
type SinkSource = (SinkSection, Vec<StoredRule>, Option<Vec<String>>);

#[derive(Clone)]
pub struct StdoutSpec {
    pub name: String,
    pub format: EncoderOptions,
    pub delivery: Delivery,
    pub filter: Filter,
    pub rules: Arc<Rules>,
}

impl Sinks {
    pub fn parse(
        sections: &[SinkSection],
        key: Option<&MaskKey>,
        run: &RunOptions,
    ) -> Result<Self, Error> {
        let (mut sinks, mut specs) = (Self::default(), Vec::new());
        for section in sections {
            let added = Rules::parse(
                &section.rules,
                key.cloned(),
                section.source_name.as_ref().unwrap_or(&run.format.name),
            )
            .and_then(|rules| {
                let mut run = RunOptions {
                    rules: Arc::new(rules),
                    ..run.clone()
                };
                run.format.name = section.source_name.clone().unwrap_or(run.format.name);
                sinks.add(section, run, &mut specs)
            });
            added.map_err(|error| {
                section
                    .name
                    .as_ref()
                    .map_or(error.clone(), |name| error.about_sink(name))
            })?;
        }
        let names = Vec::from_iter(
            specs
                .iter()
                .map(|(place, _, spec)| (place.clone(), spec.name.clone())),
        );
        for (place, _, mut spec) in specs {
            let others = names.iter().filter(|it| it.0 == place && it.1 != spec.name);
            spec.neighbours
                .iter_mut()
                .for_each(|it| it.extend(others.clone().map(|it| it.1.clone())));
            sinks
                .sources
                .entry(spec.name.clone())
                .and_modify(|it| it.2.clone_from(&spec.neighbours));
            sinks.others.push(Arc::new(spec));
        }
        Ok(sinks)
    }

    /// Each of `specs` is the name that a sink's URL gives it, its `--name`, and the sink.
    fn add(
        &mut self,
        section: &SinkSection,
        mut run: RunOptions,
        specs: &mut Vec<(String, String, SinkSpec)>,
    ) -> Result<(), Error> {
        let url = section.url.trim();
        let (scheme, rest) = url.split_at(url.find([':', '?']).unwrap_or(url.len()));
        let narrowed = |filter: Filter| {
            filter
                .within("sink's include", &section.include)?
                .without("sink's exclude", &section.exclude)
        };
        let name = if scheme.eq_ignore_ascii_case("stdout") && !rest.starts_with(':') {
            let name = section.name.clone().unwrap_or_else(|| "stdout".to_owned());
            run.rules.forbid_partitions()?;
            self.add_stdout(&name, rest, narrowed(Filter::everything())?, &run)?;
            name
        } else {
            let parse = parser_of(scheme)?;
            let mut spec = parse(rest, &run)?;
            if !spec.connector.takes_partitions() {
                run.rules.forbid_partitions()?;
            }
            let is_taken =
                |name: &str, place: &str| specs.iter().any(|it| it.0 == place && it.1 == name);
            // A server tells its writers apart by their names.
            if let (Some(name), None) = (&section.name, &section.source_name)
                && is_taken(&run.format.name, &spec.name)
            {
                run.format.name = format!("{}-{name}", run.format.name);
                spec = parse(rest, &run)?;
            }
            if is_taken(&run.format.name, &spec.name)
                || spec.server().is_none() && specs.iter().any(|it| it.0 == spec.name)
            {
                return Err(twice(&spec.name));
            }
            let place = spec.name.clone();
            spec.name = section.name.clone().unwrap_or(spec.name);
            spec.neighbours = section.name.as_ref().map(|_| Vec::new());
            spec.read.filter = narrowed(spec.read.filter)?;
            (spec.read.stage, spec.rules) = (run.rules.stage_for_reader(), Arc::clone(&run.rules));
            let name = spec.name.clone();
            specs.push((place, run.format.name.clone(), spec));
            name
        };
        let earlier = self
            .sources
            .insert(name.clone(), (section.clone(), run.rules.stored(), None));
        earlier.map_or(Ok(()), |_| Err(twice(&name)))
    }

    /// Whether both have this sink, with the same settings.
    pub fn agree_on(&self, other: &Self, name: &str) -> bool {
        self.sources
            .get(name)
            .is_some_and(|own| other.sources.get(name) == Some(own))
    }

    pub fn agree_on_stdout(&self, other: &Self) -> bool {
        match &self.stdout {
            Some(own) => self.agree_on(other, &own.name),
            None => other.stdout.is_none(),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.sources.contains_key(name)
    }

    /// Each sink's name, with the tables that it gets and its rules.
    pub fn rules(&self) -> impl Iterator<Item = (&str, &Filter, &Rules)> {
        let stdout = self
            .stdout
            .iter()
            .map(|it| (&*it.name, &it.filter, &*it.rules));
        self.others
            .iter()
            .map(|it| (&*it.name, it.filter(), &*it.rules))
            .chain(stdout)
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
                "Use MySQL, PostgreSQL, Iceberg, Elasticsearch or Kafka sinks, or leave --standby out",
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

    fn add_stdout(
        &mut self,
        name: &str,
        rest: &str,
        filter: Filter,
        run: &RunOptions,
    ) -> Result<(), Error> {
        let mut parameters = Parameters::of_sink("stdout", rest.get(1..).unwrap_or(""));
        let format = run.format_for(&mut parameters)?;
        parameters.finish()?;
        let delivery = run.delivery_in("stdout", format.format)?;
        self.stdout
            .replace(StdoutSpec {
                name: name.to_owned(),
                format,
                delivery,
                filter,
                rules: Arc::clone(&run.rules),
            })
            .map_or(Ok(()), |_| Err(twice("stdout")))
    }
}

fn parser_of(scheme: &str) -> Result<Parse, Error> {
    let found = SCHEMES.iter().find(|it| scheme.eq_ignore_ascii_case(it.0));
    found.map(|it| it.1).ok_or_else(|| {
        let known: Vec<_> = SCHEMES.iter().map(|(scheme, _)| *scheme).collect();
        Error::usage(
            "a --sink is of no kind that is supported",
            format!(
                "Use stdout, or a URL with one of these schemes: {}",
                known.join(", ")
            ),
        )
    })
}

fn twice(name: &str) -> Error {
    Error::usage(format!("the sink {name} is given twice"), "Give it once")
}

#[cfg(all(test, feature = "file", feature = "mysql"))]
mod tests;
