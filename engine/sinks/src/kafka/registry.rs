//! The calls of a schema registry that has Confluent's REST API.

use std::collections::BTreeMap;
use std::rc::Rc;

use binspool_formats::{AvroSchema, EncoderOptions};
use binspool_types::error::Error;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::transport::{RegistryAnswer, RegistryTransport};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// How many bytes of schemas are remembered with their ids.
const CACHE_BYTES: usize = 4 << 20;

pub struct SchemaRegistry {
    transport: Rc<dyn RegistryTransport>,
    /// By subject and schema.
    ids: BTreeMap<[String; 2], u32>,
    cached_bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Part {
    Key,
    Value,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
}

#[derive(Deserialize)]
struct Stored {
    schema: String,
}

/// Confluent's `TopicNameStrategy`.
pub fn topic_subject(topic: &str, part: Part) -> String {
    match part {
        Part::Key => format!("{topic}-key"),
        Part::Value => format!("{topic}-value"),
    }
}

/// Confluent's `TopicRecordNameStrategy`, for a topic that has records of several kinds.
pub fn record_subject(topic: &str, schema: &AvroSchema) -> String {
    format!("{topic}-{}", schema.full_name)
}

pub fn table_subject(
    topic: &str,
    part: Part,
    schema: &AvroSchema,
    format: &EncoderOptions,
) -> String {
    match format.topic.is_shared() {
        true => record_subject(topic, schema),
        false => topic_subject(topic, part),
    }
}

impl SchemaRegistry {
    pub fn new(transport: Rc<dyn RegistryTransport>) -> Self {
        Self {
            transport,
            ids: BTreeMap::new(),
            cached_bytes: 0,
        }
    }

    /// Tries the connection, TLS, the login and the path.
    pub fn check(&self) -> Result<(), Error> {
        self.exchange("/subjects", None)?
            .parse::<Vec<String>>()
            .map(drop)
    }

    /// Makes the schema the subject's next version, unless it is one already. So a repeat does no harm.
    pub fn register(&mut self, subject: &str, schema: &AvroSchema) -> Result<u32, Error> {
        let key = [subject.to_owned(), schema.text.clone()];
        if let Some(&id) = self.ids.get(&key) {
            return Ok(id);
        }
        // A version that is there needs no right to write, and no new test against the later ones.
        let id = match self.find(subject, schema)? {
            Some(id) => id,
            None => self.add(subject, schema)?,
        };
        if self.cached_bytes > CACHE_BYTES {
            (self.ids, self.cached_bytes) = (BTreeMap::new(), 0);
        }
        self.cached_bytes += subject.len() + schema.text.len();
        self.ids.insert(key, id);
        Ok(id)
    }

    fn add(&self, subject: &str, schema: &AvroSchema) -> Result<u32, Error> {
        let answer = self.exchange(&(subject_path(subject) + "/versions"), Some(schema))?;
        let remedy = match answer.status {
            409 => {
                "Once its readers can take the new schema, lower that subject's compatibility, as to NONE"
            }
            422 => "Mend what it names",
            _ => return answer.parse().map(|it: Registered| it.id),
        };
        let reason = answer.reason();
        Err(Error::needs_person(
            format!(
                "the schema registry refuses the new schema of the subject {subject}: {reason}"
            ),
            remedy,
        ))
    }

    /// The schema's id, if it is a version of the subject.
    pub fn find(&self, subject: &str, schema: &AvroSchema) -> Result<Option<u32>, Error> {
        let answer = self.exchange(&subject_path(subject), Some(schema))?;
        Ok(answer.parse_if_found()?.map(|it: Registered| it.id))
    }

    pub fn schema(&self, id: u32) -> Result<Option<String>, Error> {
        let answer = self.exchange(&format!("/schemas/ids/{id}"), None)?;
        Ok(answer.parse_if_found()?.map(|it: Stored| it.schema))
    }

    fn exchange(&self, path: &str, schema: Option<&AvroSchema>) -> Result<RegistryAnswer, Error> {
        let body = schema.map(|it| json!({"schema": it.text}).to_string());
        self.transport.exchange(path, body).map_err(|error| Error {
            cause: format!("the schema registry: {}", error.cause),
            ..error
        })
    }
}

fn subject_path(subject: &str) -> String {
    format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED))
}

impl RegistryAnswer {
    fn parse_if_found<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        (self.status != 404).then(|| self.parse()).transpose()
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let status = self.status;
        let cause = format!("the schema registry answered with status {status}");
        let with_reason = || format!("{cause}: {}", self.reason());
        Err(match status {
            200..=299 => match serde_json::from_slice(&self.body) {
                Ok(parsed) => return Ok(parsed),
                Err(_) => Error::transient(
                    format!("{cause}, but not as Confluent's API does"),
                    "Check the URL in schema-registry",
                ),
            },
            // The body may repeat the login.
            401 => Error::usage(
                cause,
                "Check schema-registry.user and schema-registry.password-file",
            ),
            403 => Error::needs_person(
                cause,
                "Let the account read and write the subjects of the sink's topics",
            ),
            300..=399 | 404 | 405 => Error::usage(
                cause,
                "Check the URL in schema-registry. Apicurio's ends in /apis/ccompat/v6 or v7",
            ),
            408 | 429 | 500.. => {
                Error::transient(with_reason(), "Look at the registry, if this goes on")
            }
            _ => Error::needs_person(with_reason(), "Mend what it names"),
        })
    }

    fn reason(&self) -> String {
        let json: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let text = String::from_utf8_lossy(&self.body);
        format!("{:.600}", json["message"].as_str().unwrap_or(&text))
    }
}
