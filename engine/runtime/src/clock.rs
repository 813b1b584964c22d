//! The time that sink drivers go by.

use std::time::{Duration, Instant, UNIX_EPOCH};

/// How many records and rows a sink driver handles for one reading of the clock.
pub const TURN_SIZE: u64 = 256;

/// Counts from 1970, but never jumps when the system's time is set.
pub struct Clock {
    started: Instant,
    since_epoch: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            since_epoch: UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    pub fn at(&self, now: Instant) -> Duration {
        self.since_epoch + (now - self.started)
    }
}
