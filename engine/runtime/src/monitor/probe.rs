//! Asks the server what a dump never says: where its binlog ends, and whether that still gets the
//! source's writes.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use binspool_capture::capture::Risks;
use binspool_io::mysql::Connection;
use binspool_io::network::Tcp;
use binspool_mysql::position::ENCRYPTION_HEADER;
use tokio::time::sleep;

use super::tracker::{CaptureState, Listing};
use super::{MonitorState, lock};

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

/// A failure only leaves the lag in bytes unknown: capture meets the same fault, and reports it.
pub async fn run(state: &MonitorState, network: &Tcp) -> Infallible {
    loop {
        sleep(LOOK_INTERVAL).await;
        let (view, risks) = (state.view(), *lock(&state.risks));
        if (view.is_behind || risks != Risks::default())
            && matches!(view.state, CaptureState::Streaming | CaptureState::Paused)
        {
            let (host, mut listing) = (state.tracker().host(), None);
            if let Ok(mut connection) = Connection::open(network, host).await {
                let finding = examine(&mut connection, risks).await;
                *lock(&state.finding) = finding;
                listing = list(&mut connection, host).await;
                connection.close().await;
            }
            state.tracker().listing = listing;
            sleep(PROBE_INTERVAL - LOOK_INTERVAL).await;
        }
    }
}

async fn examine(connection: &mut Connection, risks: Risks) -> Option<&'static str> {
    if risks.omits_updates && connection.is_replicating().await == Ok(true) {
        return Some("it has become a replica");
    }
    let cluster = risks.cluster?;
    let rows = connection.rows(cluster.membership_query()).await.ok()?;
    cluster
        .has_left(rows.first()?.get(1)?)
        .then_some("it has left its cluster")
}

async fn list(connection: &mut Connection, host: usize) -> Option<Listing> {
    let rows = connection.rows("SHOW BINARY LOGS").await;
    let files = rows.ok()?.into_iter().map(|row| {
        let mut cells = row.into_iter();
        let (name, size) = (cells.next()?, cells.next()?.parse::<u64>().ok()?);
        let is_encrypted = cells.next().is_some_and(|cell| cell == "Yes");
        Some((
            name,
            size.saturating_sub(if is_encrypted { ENCRYPTION_HEADER } else { 0 }),
        ))
    });
    Some(Listing {
        host,
        at: Instant::now(),
        files: files.collect::<Option<_>>()?,
    })
}
