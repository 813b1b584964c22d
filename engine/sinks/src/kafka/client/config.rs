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
    // librdkafka also takes a topic's setting with this prefix.
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    if RESERVED.iter().any(|it| bare.starts_with(it)) {
        return Err("which binspool has to choose itself");
    }
    let native = ClientConfig::new()
        .set(name, value)
        .create_native_config()
        .map_err(|_| "which librdkafka does not know, or not with that value")?;
    // The timeout is read back, since it has several names and 0 has several spellings.
    if native.get("message.timeout.ms").is_ok_and(|it| it == "0") {
        return Err("which at 0 would let a record wait forever");
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_setting_is_refused_with_the_topic_prefix() {
        for (name, value) in [("topic.partitioner", "random"), ("topic.acks", "1")] {
            assert_eq!(
                check_setting(name, value),
                Err("which binspool has to choose itself")
            );
        }
        assert!(check_setting("default.topic.partitioner", "random").is_err());
        assert!(check_setting("topic.topic.partitioner", "random").is_err());
        assert_eq!(
            check_setting("topic.metadata.refresh.interval.ms", "1000"),
            Ok(())
        );
    }

    #[test]
    fn an_endless_delivery_timeout_is_refused() {
        for name in [
            "message.timeout.ms",
            "delivery.timeout.ms",
            "topic.message.timeout.ms",
        ] {
            for value in ["0", "00", "0x0"] {
                assert_eq!(
                    check_setting(name, value),
                    Err("which at 0 would let a record wait forever")
                );
            }
            assert_eq!(check_setting(name, "1000"), Ok(()));
        }
    }
}
