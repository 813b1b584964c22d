//! At the start, tries each server that has no `ssl-mode` and is not on loopback. Without this, a sink
//! or a standby that cannot be verified would be refused only when its turn comes.

use std::io;
use std::time::Duration;

use binspool_io::blocking::unreachable;
use binspool_io::mysql::Connection;
use binspool_io::network::{Network, Protocol, Tcp};
use binspool_io::tls::{self, SslMode};
use binspool_io::url::ServerUrl;
use binspool_types::error::Error;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

/// A server that does not answer by then must not hold up the start. Each later connection verifies it too.
const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn verify<'a>(
    servers: impl Iterator<Item = (&'a ServerUrl, Protocol)>,
) -> Result<(), Error> {
    let mut tries = JoinSet::new();
    for (url, protocol) in servers.filter(|(url, _)| url.ssl.mode == SslMode::Unchosen) {
        for host in 0..url.hosts.len() {
            tries.spawn(timeout(TIMEOUT, try_host(url.clone(), host, protocol)));
        }
    }
    let mut errors = tries
        .join_all()
        .await
        .into_iter()
        .filter_map(|result| result.ok()?.err());
    errors.find(tls::is_unverified).map_or(Ok(()), Err)
}

async fn try_host(url: ServerUrl, index: usize, protocol: Protocol) -> Result<(), Error> {
    let (host, network) = (url.hosts[index].clone(), Tcp::new(&url)?);
    let name = host.to_string();
    if spawn_blocking(move || host.is_loopback())
        .await
        .unwrap_or(false)
    {
        return Ok(());
    }
    match protocol {
        Protocol::Plain => Err(url
            .ssl
            .unverified(&format!("{name} would be reached without TLS"))),
        Protocol::MySql => {
            Connection::open(&network, index).await?.close().await;
            Ok(())
        }
        Protocol::Postgres => {
            let connected = network.connect_to_postgres(index).await;
            connected.map(drop).map_err(unreachable)
        }
        Protocol::Tls => {
            let Ok(stream) = network.connect(index).await else {
                return Ok(());
            };
            let refusal = |error: io::Error| {
                url.ssl
                    .unverified(&format!("{name} does not seem to offer TLS ({error})"))
            };
            let started = network.start_tls(index, stream).await;
            started
                .map(drop)
                .map_err(|error| error.downcast().unwrap_or_else(refusal))
        }
    }
}
