//! How long to wait before trying again.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub shortest: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub fn after(self, failures: u32) -> Duration {
        self.shortest
            .saturating_mul(1 << failures.min(20))
            .min(self.longest)
    }
}
