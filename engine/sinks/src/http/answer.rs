//! What an endpoint's answer means for a batch.

use std::time::{Duration, UNIX_EPOCH};

use binspool_types::error::Error;

use super::transport::Answer;

/// Caps `Retry-After`, so that a wrong value cannot stall the sink for days.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const SHOWN_CHARACTERS: usize = 300;

pub enum Outcome {
    Accepted,
    /// The endpoint has not taken these lines, and never will in this form.
    Refused(Error),
    /// The answer is not about the lines, which an earlier request may have delivered.
    Unsettled(Error),
}

impl Answer {
    pub(super) fn outcome(&self) -> Outcome {
        let cause = self.cause();
        let stop = |remedy| Error::needs_person(&cause, remedy);
        Outcome::Unsettled(match self.status {
            200..300 => return Outcome::Accepted,
            400 | 422 => return Outcome::Refused(stop("Mend what the endpoint objects to")),
            413 => {
                return Outcome::Refused(stop("Raise the endpoint's limit on a request's size"));
            }
            // With 409, an endpoint says that it is still at work on a request with this key.
            408 | 409 | 425 | 429 | 500.. => {
                Error::transient(cause, "Look at the endpoint, if this goes on")
            }
            300..400 => Error::needs_person(
                format!("{cause}, and the sink follows no redirect"),
                "Give it the URL that takes the requests",
            ),
            401 => Error::usage(
                cause,
                "Check the token in header-file, or the user and the password",
            ),
            403 => stop("Give the sink's account the right to post there"),
            404 | 405 | 410 => stop("Check the URL's path, and that it takes POST"),
            415 => stop(
                "Let the endpoint take application/x-ndjson, or set Content-Type in header-file",
            ),
            _ => stop("Mend what the endpoint objects to"),
        })
    }

    /// How long `Retry-After` asks to wait. A date counts by the endpoint's own clock, if the answer tells that.
    pub(super) fn wait(&self, now: Duration) -> Option<Duration> {
        let since_1970 = |date: &str| {
            let time = httpdate::parse_http_date(date).ok()?;
            time.duration_since(UNIX_EPOCH).ok()
        };
        let value = self.retry_after.as_deref()?.trim();
        let wait = match value.parse::<f64>() {
            // JavaScript prints a failed calculation this way, and `min` would make it the longest wait.
            Ok(seconds) if seconds.is_nan() => return None,
            Ok(seconds) => Duration::try_from_secs_f64(seconds.min(f64::from(u32::MAX))).ok()?,
            Err(_) => {
                let now = self.date.as_deref().and_then(since_1970).unwrap_or(now);
                since_1970(value)?.saturating_sub(now)
            }
        };
        Some(wait.min(LONGEST_WAIT))
    }

    fn cause(&self) -> String {
        let mut cause = format!("the endpoint answered with status {}", self.status);
        let detail = match (self.status, &self.location) {
            // Its query may hold a token of the endpoint's own.
            (300..400, Some(location)) => {
                format!(
                    "see {}",
                    location.split(['?', '#']).next().unwrap_or_default()
                )
            }
            _ => self.text.clone(),
        };
        let words = detail.split(|it: char| it.is_whitespace() || it.is_control());
        let line = words
            .filter(|it| !it.is_empty())
            .collect::<Vec<_>>()
            .join(" ");
        if !line.is_empty() {
            let start: String = line.chars().take(SHOWN_CHARACTERS).collect();
            cause += &format!(" ({start})");
        }
        cause
    }
}
