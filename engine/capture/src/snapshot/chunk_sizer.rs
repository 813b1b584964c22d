//! How many rows the next chunk asks for. A long chunk is more often overtaken by the binlog, so it is kept short.

use std::time::Duration;

const FIRST_ROWS: u64 = 256;
const GROWTH: u64 = 4;
const USUAL_TIME: Duration = Duration::from_millis(200);
const CHUNKS_PER_SEGMENT: u64 = 8;
/// What the id of a row's key takes, with room to grow.
const BYTES_PER_KEY: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct ChunkSizer {
    pub rows: u64,
    most_rows: u64,
    usual_bytes: u64,
    /// Bytes a second.
    rate: Option<u64>,
}

impl ChunkSizer {
    pub fn new(segment_size: u64, key_budget: usize, rate: Option<u64>) -> Self {
        let most_rows = (key_budget / BYTES_PER_KEY).max(1) as u64;
        let by_rate = rate.map_or(u64::MAX, |rate| rate / GROWTH);
        Self {
            rows: FIRST_ROWS.min(most_rows),
            most_rows,
            usual_bytes: (segment_size / CHUNKS_PER_SEGMENT).min(by_rate).max(1),
            rate,
        }
    }

    pub fn most_rows(&self) -> u64 {
        self.most_rows
    }

    /// A chunk ends with the row that takes it past this size.
    pub fn most_bytes(&self) -> u64 {
        self.usual_bytes.saturating_mul(GROWTH)
    }

    pub fn adapt(&mut self, rows: u64, bytes: u64, time: Duration) {
        let by_size = rows.saturating_mul(self.usual_bytes) / bytes.max(1);
        let by_time = u128::from(rows) * USUAL_TIME.as_micros() / time.as_micros().max(1);
        let fitting = by_size.min(u64::try_from(by_time).unwrap_or(u64::MAX));
        self.rows = fitting.min(self.rows * GROWTH).clamp(1, self.most_rows);
    }

    pub fn shrink(&mut self) {
        self.rows = self.rows.div_ceil(GROWTH);
    }

    /// How long so many bytes take at the rate that is allowed.
    pub fn time_for(&self, bytes: u64) -> Duration {
        let micros = |rate: u64| bytes.saturating_mul(1_000_000) / rate.max(1);
        Duration::from_micros(self.rate.map_or(0, micros))
    }
}
