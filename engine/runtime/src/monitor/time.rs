//! The two clocks that monitoring reads.

use std::time::{Instant, UNIX_EPOCH};

/// One moment on both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub seconds: u64,
}

impl Now {
    pub fn read() -> Self {
        Self {
            instant: Instant::now(),
            seconds: wall_clock(),
        }
    }
}

/// Seconds since 1970.
pub fn wall_clock() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
