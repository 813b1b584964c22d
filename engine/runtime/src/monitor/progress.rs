//! The line that a terminal shows while there is something to wait for.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use binspool_io::units;

use super::tracker::{CaptureState, CaptureView};

const RATE_WINDOW: Duration = Duration::from_secs(5);
const LARGE_TRANSACTION: u64 = 4 << 20;

#[derive(Default)]
pub struct ProgressLine {
    /// The bytes received by recent moments, oldest first.
    samples: VecDeque<(Instant, u64)>,
}

impl ProgressLine {
    /// Empty when capture is up to date. What matters most comes first, since the line may be cut.
    pub fn line(&mut self, view: &CaptureView, now: Instant) -> String {
        let rate = self.rate(view.received_bytes, now);
        let large = view
            .open
            .filter(|open| open.total_bytes.unwrap_or(open.bytes) >= LARGE_TRANSACTION);
        let mut parts = Vec::new();
        match (view.state, &view.stuck, large) {
            (CaptureState::Opening, ..) => return "opening the log".to_owned(),
            (CaptureState::Connecting, ..) => return format!("connecting to {}", view.host),
            (CaptureState::Locating, ..) => {
                return "looking for the place to go on from".to_owned();
            }
            (CaptureState::Surveying, ..) => return "reading table definitions".to_owned(),
            (CaptureState::Paused, Some(why), _) => parts.push(format!("paused: {why}")),
            (CaptureState::Streaming, _, Some(open)) => {
                parts.push(format!("transaction: {}", open.describe()))
            }
            (CaptureState::Streaming, ..) if view.is_behind && view.lag_seconds.is_some() => {
                parts.push("catching up".to_owned())
            }
            (CaptureState::Streaming, ..) if let Some(snapshot) = &view.snapshot => {
                parts.push(format!("copying {}", snapshot.describe()))
            }
            _ => return String::new(),
        }
        let rate = Some(rate).filter(|&rate| rate > 0);
        parts.extend(rate.map(|rate| format!("{}/s", units::size(rate))));
        if let Some(left) = view.lag_bytes.filter(|&left| left > 0) {
            let time = rate.map(|rate| format!(" ({})", units::time(left.div_ceil(rate))));
            parts.push(format!(
                "{} left{}",
                units::size(left),
                time.unwrap_or_default()
            ));
        }
        let lag = view.lag_seconds.filter(|_| view.is_behind);
        parts.extend(lag.map(|lag| format!("{} behind", units::time(lag))));
        parts.join(", ")
    }

    /// In bytes a second.
    fn rate(&mut self, received: u64, now: Instant) -> u64 {
        self.samples.retain(|&(at, _)| now - at <= RATE_WINDOW);
        self.samples.push_back((now, received));
        let (since, before) = self.samples[0];
        let bytes = u128::from(received.saturating_sub(before));
        (bytes * 1000)
            .checked_div((now - since).as_millis())
            .unwrap_or(0) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::{Now, OpenTransactionView, Tracker};

    #[test]
    fn shows_a_backlog_a_large_transaction_and_nothing_when_up_to_date() {
        let now = Now::read();
        let mut view = CaptureView {
            state: CaptureState::Streaming,
            is_behind: true,
            lag_seconds: Some(125),
            ..Tracker::new(Vec::new(), now).view(now)
        };
        let mut progress = ProgressLine::default();
        assert_eq!(
            progress.line(&view, now.instant),
            "catching up, 2m 5s behind"
        );

        let later = now.instant + Duration::from_secs(2);
        (view.received_bytes, view.lag_bytes) = (20 << 20, Some(30 << 20));
        let open = OpenTransactionView {
            bytes: 10 << 20,
            total_bytes: Some(40 << 20),
            changes: Some(7),
        };
        view.open = Some(open);
        assert_eq!(
            progress.line(&view, later),
            "transaction: 25% of 40.0 MiB, 7 changes, 10.0 MiB/s, 30.0 MiB left (3s), 2m 5s behind"
        );

        (view.is_behind, view.lag_bytes) = (false, Some(0));
        view.open = Some(OpenTransactionView {
            total_bytes: None,
            ..open
        });
        assert_eq!(
            progress.line(&view, later),
            "transaction: 10.0 MiB so far, 7 changes, 10.0 MiB/s"
        );
        view.open = None;
        assert_eq!(progress.line(&view, later), "");
    }
}
