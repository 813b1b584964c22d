//! How a writer shows that it is alive, also while one transaction keeps it from committing.
//!
//! A lease only says when a standby should try. The sink's fencing decides who writes.

use std::time::Duration;

use binspool_types::error::Error;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, hex};

/// A standby waits for at least this many renewals to be missed.
const RENEWALS_PER_LEASE: u32 = 3;
const LONGEST_PERIOD: Duration = Duration::from_secs(5);

/// A writer's heartbeat. It holds no time of day, so clocks need not agree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renewal {
    /// As in the checkpoint.
    pub writer: String,
    pub count: u64,
    /// The time until the next renewal.
    pub period_ms: u64,
}

/// Reaches the target beside the sink's session, and disturbs no writer.
pub trait LeaseStore {
    fn checkpoint(&mut self) -> Result<Option<Checkpoint>, Error>;

    fn renewal(&mut self) -> Result<Option<Renewal>, Error>;

    fn renew(&mut self, renewal: &Renewal) -> Result<(), Error>;
}

impl Renewal {
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("text and numbers are always JSON")
    }

    /// A renewal that cannot be read counts as none.
    pub fn decode(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    pub(crate) fn shortest_lease(&self) -> Duration {
        Duration::from_millis(self.period_ms).min(LONGEST_PERIOD) * RENEWALS_PER_LEASE
    }
}

pub struct LeaseHolder {
    renewal: Renewal,
    /// How often in a row the checkpoint was another writer's.
    doubts: u32,
}

impl LeaseHolder {
    pub fn new(process: [u8; 16], lease: Duration) -> Self {
        let period = (lease / RENEWALS_PER_LEASE).min(LONGEST_PERIOD);
        Self {
            renewal: Renewal {
                writer: hex(process),
                count: 0,
                period_ms: period.as_millis() as u64,
            },
            doubts: 0,
        }
    }

    pub fn period(&self) -> Duration {
        Duration::from_millis(self.renewal.period_ms)
    }

    /// False if this process seems to be the writer no longer.
    /// A process that does not get the source's changes lets its lease run out.
    pub fn renew(&mut self, store: &mut dyn LeaseStore, is_capturing: bool) -> Result<bool, Error> {
        let checkpoint = store.checkpoint()?;
        let is_own = checkpoint
            .as_ref()
            .is_some_and(|it| it.writer == self.renewal.writer);
        // Kafka may show a claim a moment after its commit.
        self.doubts = if is_own { 0 } else { self.doubts + 1 };
        if self.doubts > 1 {
            self.doubts = 0;
            return Ok(false);
        }
        if checkpoint.is_some() && is_capturing {
            self.renewal.count += 1;
            store.renew(&self.renewal)?;
        }
        Ok(true)
    }
}
