//! librdkafka's settings.

use binspool_io::host::Host;
use binspool_io::tls::SslMode;
use binspool_io::url::ServerUrl;
use rdkafka::ClientConfig;

#[derive(Clone)]
pub struct Brokers {
    pub url: ServerUrl,
    /// The URL's, or what takes the place of none.
    pub mode: SslMode,
    pub sasl: Option<String>,
    /// The user's settings for the producer.
    pub settings: Vec<(String, String)>,
}

/// Delivering exactly once rests on the first of these, and the URL has the others in ways of its own.
const RESERVED: [&str; 12] = [
    "transactional.id",
    "enable.idempotence",
    "acks",
    "request.required.acks",
    "partitioner",
    "delivery.report",
    "bootstrap",
    "metadata.broker",
    "security",
    "sasl",
    "ssl",
    "plugin",
];

/// The error never holds the value.
pub fn check_setting(name: &str, value: &str) -> Result<(), &'static str> {
    if RESERVED.iter().any(|it| name.starts_with(it)) {
        return Err("which binspool has to choose itself");
    }
    ClientConfig::new()
        .set(name, value)
        .create_native_config()
        .map(drop)
        .map_err(|_| "which librdkafka does not know, or not with that value")
}

/// How to reach the cluster, for every kind of client, with the password as it is now.
pub fn config(
    Brokers {
        url, mode, sasl, ..
    }: &Brokers,
) -> ClientConfig {
    // OpenSSL would otherwise free its state at the exit, under a client that another thread still uses.
    openssl_sys::init();
    let (mut config, ssl) = (ClientConfig::new(), &url.ssl);
    let hosts: Vec<_> = url.hosts.iter().map(Host::to_string).collect();
    let protocol = match (sasl, mode) {
        (None, SslMode::Disabled) => "plaintext",
        (None, _) => "ssl",
        (Some(_), SslMode::Disabled) => "sasl_plaintext",
        (Some(_), _) => "sasl_ssl",
    };
    config
        .set("bootstrap.servers", hosts.join(","))
        .set("client.id", "binspool")
        .set("security.protocol", protocol)
        .set("allow.auto.create.topics", "false")
        .set("enable.metrics.push", "false")
        .set("socket.keepalive.enable", "true")
        .set("socket.nagle.disable", "true")
        .set("retry.backoff.ms", "20")
        .set("reconnect.backoff.max.ms", "1000");
    if let Some(mechanism) = sasl {
        config
            .set("sasl.mechanism", mechanism)
            .set("sasl.username", &url.user)
            .set(
                "sasl.password",
                String::from_utf8_lossy(&url.credentials().password),
            );
    }
    if *mode != SslMode::Disabled {
        let names = if *mode == SslMode::VerifyIdentity {
            "https"
        } else {
            "none"
        };
        config
            .set(
                "enable.ssl.certificate.verification",
                mode.verifies().to_string(),
            )
            .set("ssl.endpoint.identification.algorithm", names);
    }
    if let Some(ca) = &ssl.ca {
        config.set("ssl.ca.location", ca.to_string_lossy());
    }
    if let Some(identity) = &ssl.identity {
        config
            .set(
                "ssl.certificate.location",
                identity.certificate.to_string_lossy(),
            )
            .set("ssl.key.location", identity.key.to_string_lossy());
    }
    config
}
