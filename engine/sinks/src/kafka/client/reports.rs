//! What librdkafka reports through its callbacks, and what its errors mean to a user.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use binspool_types::error::{Error, Severity};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

/// For each request.
pub const TIMEOUT: Duration = Duration::from_secs(10);

pub const FIRST_BATCH_SIZE: usize = 1_000_000;

#[derive(Default)]
pub struct Reports {
    /// The weight of the records that are sent and not yet answered.
    pub in_flight: AtomicUsize,
    /// The first record that failed.
    undelivered: Mutex<Option<Error>>,
    /// Why the last connection failed. A request on that connection reports only a timeout.
    complaint: Mutex<String>,
    /// The `batch.size` of this producer, and of the next one.
    batch_size: (usize, Arc<AtomicUsize>),
}

impl Reports {
    pub fn of_producer(batch_size: &Arc<AtomicUsize>) -> Self {
        Self {
            batch_size: (batch_size.load(Ordering::Relaxed), Arc::clone(batch_size)),
            ..Self::default()
        }
    }

    pub fn undelivered(&self) -> Result<(), Error> {
        lock(&self.undelivered).take().map_or(Ok(()), Err)
    }

    /// A refusal of the login or of a certificate, which no retry mends.
    pub fn refused_login(&self) -> Option<Error> {
        let complaint = lock(&self.complaint);
        // The connection was lost during the login, before the broker had answered.
        if complaint.contains("SaslAuthenticateRequest failed") {
            return None;
        }
        let (_, remedy) = [
            (
                "SASL authentication error",
                "Check the user, the password and sasl=",
            ),
            (
                "Unsupported SASL mechanism",
                "Choose a sasl= that the broker offers",
            ),
            (
                "certificate verify failed",
                "Check ssl-ca, and that the certificate names the host",
            ),
        ]
        .into_iter()
        .find(|(sign, _)| complaint.contains(sign))?;
        Some(Error::usage(
            format!("the connection is refused: {complaint}"),
            remedy,
        ))
    }

    pub fn explain(&self, doing: &str, error: &KafkaError) -> Error {
        let complaint = lock(&self.complaint).clone();
        let mut cause = format!("cannot {doing}: {error}");
        if !complaint.is_empty() {
            cause += &format!("; the last report was: {complaint}");
        }
        self.refused_login()
            .unwrap_or_else(|| judge(cause, code(error)))
    }

    /// librdkafka calls a failed batch delivered, with no offset, once a later one has succeeded. But a partition
    /// that is new to the producer takes any batch as its first, so the failed one may be missing there.
    fn note_delivered(&self, record: &impl Message) {
        if record.offset() < 0 {
            lock(&self.undelivered).get_or_insert_with(|| {
                Error::transient(
                    format!(
                        "the brokers have not confirmed a record for {}",
                        record.topic()
                    ),
                    "Its transaction is sent again",
                )
            });
        }
    }

    fn note_failed(&self, record: &impl Message, error: &KafkaError) {
        let size = record.payload().map_or(0, <[u8]>::len);
        let mut first = lock(&self.undelivered);
        // One refusal purges the other records, which may be reported before it.
        if first
            .as_ref()
            .is_some_and(|it| it.severity != Severity::Transient)
        {
            return;
        }
        let (own, next) = &self.batch_size;
        let is_too_large = matches!(
            code(error),
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
        );
        // A record is at fault only if it was alone in its batch.
        let error = if is_too_large && size < *own && *own > 1 {
            next.store((own / 4).max(1), Ordering::Relaxed);
            Error::transient(
                format!("{} refuses a batch of up to {own} bytes", record.topic()),
                "Batches are smaller from now on",
            )
        } else {
            refused_record(record.topic(), record.key(), size, error)
        };
        if first.is_none() || error.severity != Severity::Transient {
            *first = Some(error);
        }
    }
}

pub fn code(error: &KafkaError) -> Option<Code> {
    match error {
        KafkaError::Transaction(error) => Some(error.code()),
        error => error.rdkafka_error_code(),
    }
}

/// A fenced producer only tries again: the checkpoint tells whether another writer or a timeout did it.
pub fn judge(cause: String, code: Option<Code>) -> Error {
    let remedy = match code {
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
            "Raise the topic's max.message.bytes and beyond 100 MiB the brokers' socket.request.max.bytes and producer.message.max.bytes in the sink, or leave the table out with exclude= in the sink"
        }
        Some(
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed,
        ) => {
            "Allow the account to use the topics, the transactional id and the group that the manual lists"
        }
        Some(Code::InvalidTopic) => {
            "Kafka refuses a name that differs from another topic's only in . and _. Leave the table out with exclude= in the sink"
        }
        Some(Code::PolicyViolation | Code::InvalidRecord) => {
            "Create or configure the topic so that it can take this, or leave the table out with exclude= in the sink"
        }
        _ => {
            return Error::transient(
                cause,
                "Check the brokers, and the sink's hosts, ssl-mode and sasl",
            );
        }
    };
    Error::needs_person(cause, remedy)
}

pub fn refused_record(topic: &str, key: Option<&[u8]>, size: usize, error: &KafkaError) -> Error {
    let key = String::from_utf8_lossy(key.unwrap_or(b"null"));
    let cause =
        format!("the record of {size} bytes for {topic} with the key {key:.300} failed: {error}");
    judge(cause, code(error))
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        // These errors only sum up others, or are no failure.
        if !matches!(
            code(&error),
            Some(Code::AllBrokersDown | Code::PartitionEOF)
        ) {
            reason.clone_into(&mut lock(&self.complaint));
        }
    }
}

impl ConsumerContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, weight: usize) {
        self.in_flight.fetch_sub(weight, Ordering::Relaxed);
        match result {
            Ok(record) => self.note_delivered(record),
            Err((error, record)) => self.note_failed(record, error),
        }
    }
}

pub fn unconfigurable(error: KafkaError) -> Error {
    // The error of a setting holds its value, which may be the password.
    let why = match error {
        KafkaError::ClientConfig(_, _, key, _) => format!("it refuses the setting {key}"),
        error => error.to_string(),
    };
    Error::usage(
        format!("the Kafka client cannot start: {why}"),
        "Check the sink's URL",
    )
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use rdkafka::Timestamp;
    use rdkafka::message::OwnedMessage;

    use super::*;

    fn record_at(offset: i64) -> OwnedMessage {
        let topic = "shop.ledger".to_owned();
        OwnedMessage::new(None, None, topic, Timestamp::NotAvailable, 0, offset, None)
    }

    #[test]
    fn a_record_that_is_delivered_without_an_offset_fails_its_transaction() {
        let reports = Reports::default();
        reports.note_delivered(&record_at(0));
        assert_eq!(reports.undelivered(), Ok(()));
        // librdkafka leaves -1001 on a record that no broker has confirmed. A broker gives -1 for a duplicate.
        for offset in [-1001, -1] {
            reports.note_delivered(&record_at(offset));
            reports.note_delivered(&record_at(1));
            let error = reports.undelivered().unwrap_err();
            assert_eq!(error.severity, Severity::Transient);
            assert_eq!(
                error.cause,
                "the brokers have not confirmed a record for shop.ledger"
            );
        }
    }

    #[test]
    fn a_refusal_outweighs_the_records_without_an_offset() {
        let (reports, record) = (Reports::default(), record_at(-1));
        reports.note_delivered(&record);
        reports.note_failed(&record, &KafkaError::MessageProduction(Code::InvalidRecord));
        reports.note_delivered(&record);
        let error = reports.undelivered().unwrap_err();
        assert_eq!(error.severity, Severity::NeedsPerson);
    }

    #[test]
    fn a_login_that_was_cut_off_is_not_refused() {
        let is_refused = |why: &str| {
            let reports = Reports::default();
            let error = KafkaError::Global(Code::Authentication);
            reports.error(error, &format!("SASL authentication error: {why}"));
            reports.refused_login().is_some()
        };
        assert!(is_refused(
            "Authentication failed: Invalid username or password"
        ));
        assert!(!is_refused(
            "SaslAuthenticateRequest failed: Local: Broker transport failure"
        ));
    }
}
