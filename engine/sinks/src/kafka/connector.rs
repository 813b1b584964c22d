//! The sink's URL, and the client that it leads to.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use binspool_delivery::diff::CopyReader;
use binspool_delivery::rules::Rules;
use binspool_delivery::{LeaseStore, Sink};
use binspool_formats::topic_name;
use binspool_formats::{EncoderOptions, Format};
use binspool_io::host::Host;
use binspool_io::network::Protocol;
use binspool_io::tls::SslMode;
use binspool_io::url::{ServerUrl, UrlScheme};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::Role;

use super::client::{
    Brokers, FIRST_BATCH_SIZE, KafkaClient, KafkaLease, RegistryClient, RegistryUrl, check_setting,
};
use super::diff::KafkaCopy;
use super::registry::SchemaRegistry;
use super::sink::KafkaSink;
use super::transport::RegistryTransport;
use crate::spec::{Connector, RunOptions, SinkSpec};

const SCHEME: UrlScheme = UrlScheme {
    name: "kafka",
    role: Role::Sink,
    port: 9092,
    ssl_mode: None,
};

struct KafkaConnector {
    brokers: Brokers,
    format: EncoderOptions,
    registry: Option<RegistryUrl>,
    dir: PathBuf,
    rules: Arc<Rules>,
}

/// Reads what follows `kafka`.
pub fn parse(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    let (url, mut parameters) = ServerUrl::parse(&SCHEME, rest)?;
    let registry = RegistryUrl::take(&mut parameters)?;
    let sasl = parameters.take("sasl", |word| {
        match &*word.to_ascii_uppercase().replace('_', "-") {
            mechanism @ ("PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512") => Ok(mechanism.to_owned()),
            _ => Err("expected plain, scram-sha-256 or scram-sha-512"),
        }
    })?;
    if sasl.is_some() == url.user.is_empty() {
        return Err(parameters.invalid(
            "has only one of a user and sasl",
            "Give both, as in kafka://user:password@host?sasl=scram-sha-512",
        ));
    }
    if url.ssl.mode == SslMode::Preferred {
        return Err(parameters.invalid(
            "has ssl-mode=preferred, but a broker's port has TLS or has not",
            "Use disabled, required, verify_ca or verify_identity",
        ));
    }
    url.ssl.load()?;
    if !str::from_utf8(&url.credentials().password).is_ok_and(|text| !text.contains('\0')) {
        return Err(parameters.invalid("has a password that is not text", "Write % as %25"));
    }
    // The client makes its own connections, so the names decide, and not each peer's address.
    let mode = match url.ssl.mode {
        SslMode::Unchosen
            if url.ssl.identity.is_none() && url.hosts.iter().all(Host::is_loopback) =>
        {
            SslMode::Disabled
        }
        SslMode::Unchosen => SslMode::VerifyIdentity,
        mode => mode,
    };
    let format = EncoderOptions {
        keyed: true,
        ..run.records_for(&mut parameters)?
    };
    if registry.is_some() != (format.format == Format::Avro) {
        return Err(parameters.invalid(
            "has only one of the avro format and a schema-registry",
            "Give both, as in kafka://host?format=avro&schema-registry=https://host:8081",
        ));
    }
    let settings = parameters.take_prefixed("producer.NAME")?;
    for (name, value) in &settings {
        check_setting(name, value).map_err(|why| {
            parameters.invalid(
                &format!("sets producer.{name}, {why}"),
                "Give a setting of librdkafka's, such as producer.compression.type=zstd",
            )
        })?;
    }
    let name = SinkSpec::server_name(SCHEME.name, &url.hosts);
    let connector = KafkaConnector {
        brokers: Brokers {
            url,
            mode,
            sasl,
            settings,
        },
        registry,
        dir: run.dir.clone(),
        rules: Arc::clone(&run.rules),
        format: format.clone(),
    };
    SinkSpec::feed(name, &format, run, parameters, connector)
}

impl KafkaConnector {
    fn registry(&self) -> Option<Rc<dyn RegistryTransport>> {
        Some(Rc::new(RegistryClient::new(self.registry.as_ref()?)))
    }

    fn client(&self) -> KafkaClient {
        KafkaClient {
            brokers: self.brokers.clone(),
            spill_dir: self.dir.clone(),
            batch_size: Arc::new(FIRST_BATCH_SIZE.into()),
        }
    }
}

impl Connector for KafkaConnector {
    fn sink(&self, _: &str) -> Box<dyn Sink> {
        Box::new(
            KafkaSink::new(Box::new(self.client()), self.format.clone())
                .with_registry(self.registry())
                .with_rules(Arc::clone(&self.rules)),
        )
    }

    /// It tries no transaction, which would fence the sink that may be running.
    fn check(&self) -> Result<(), Error> {
        self.registry()
            .map_or(Ok(()), |it| SchemaRegistry::new(it).check())
    }

    fn lease_store(&self) -> Option<Box<dyn LeaseStore>> {
        Some(Box::new(KafkaLease::new(
            self.brokers.clone(),
            &self.format.name,
        )))
    }

    fn copy_reader(&self) -> Option<Result<Box<dyn CopyReader>, Error>> {
        let registry = self.registry().map(SchemaRegistry::new);
        Some(
            KafkaCopy::open(
                &self.client(),
                self.format.clone(),
                registry,
                Arc::clone(&self.rules),
            )
            .map(|it| Box::new(it) as _),
        )
    }

    fn target_of(&self, table: &TableName) -> Option<String> {
        Some(self.rules.route(table).name.map_or_else(
            || self.format.topic.topic(&self.format.name, table),
            |it| topic_name(&it),
        ))
    }

    fn keeps_topics(&self) -> bool {
        true
    }

    fn server(&self) -> Option<(&ServerUrl, Protocol)> {
        Some((&self.brokers.url, Protocol::Tls))
    }
}
