//! What a user chooses about the output.

use std::str::FromStr;

use binspool_types::error::Error;
use serde::{Deserialize, Serialize};

use crate::template::TopicTemplate;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Debezium,
    Canal,
    Maxwell,
    Nifi,
    /// Only for Kafka.
    Avro,
}

/// How the `debezium` format writes a `DECIMAL`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DecimalMode {
    /// The unscaled value's bytes in base64.
    #[default]
    Precise,
    Text,
}

/// How the `debezium` format writes a `BIGINT UNSIGNED`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BigintMode {
    #[default]
    Long,
    /// As a `DECIMAL(20)` under [`DecimalMode::Precise`].
    Precise,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncoderOptions {
    pub format: Format,
    /// Whether each line is a Kafka record, with topic, key and value.
    pub keyed: bool,
    pub decimal: DecimalMode,
    /// The source's logical name and topic prefix.
    pub name: String,
    pub bigint_unsigned: BigintMode,
    /// Whether the `debezium` format carries Kafka Connect's schemas.
    pub schemas: bool,
    /// Whether a `debezium` or `avro` value is the row alone.
    pub is_flat: bool,
    /// Whether keyed output has records without a value.
    pub has_tombstones: bool,
    pub topic: TopicTemplate,
}

impl Default for EncoderOptions {
    fn default() -> Self {
        Self {
            format: Format::default(),
            keyed: false,
            decimal: DecimalMode::default(),
            name: "binspool".to_owned(),
            bigint_unsigned: BigintMode::default(),
            schemas: false,
            is_flat: false,
            has_tombstones: true,
            topic: TopicTemplate::default(),
        }
    }
}

impl EncoderOptions {
    /// Whether the format has Debezium's records, in JSON or in Avro.
    pub fn is_debezium(&self) -> bool {
        matches!(self.format, Format::Debezium | Format::Avro)
    }

    pub fn has_schemas(&self) -> bool {
        self.schemas || self.format == Format::Avro
    }

    /// Refuses the options that the format cannot follow.
    pub fn check(&self) -> Result<(), Error> {
        let given = [("schemas", self.schemas), ("flat", self.is_flat)];
        match given.iter().find(|it| it.1 && !self.is_debezium()) {
            Some((option, _)) => Err(Error::usage(
                format!("the option {option} needs the debezium format"),
                "Pass --format debezium, or give the sink ?format=debezium",
            )),
            None => Ok(()),
        }
    }

    /// As [`check`](Self::check), and also refuses a format that has no lines.
    pub fn check_for_lines(&self) -> Result<(), Error> {
        match self.format {
            Format::Avro => Err(Self::avro_needs_kafka()),
            _ => self.check(),
        }
    }

    pub(crate) fn avro_needs_kafka() -> Error {
        Error::usage(
            "the avro format is only for a kafka:// sink with a schema-registry",
            "For lines with schemas, use --format debezium --schemas",
        )
    }

    /// Whether each flat record says if its row was deleted, since no tombstone can.
    pub(crate) fn marks_deletes(&self) -> bool {
        self.is_flat && !(self.keyed && self.has_tombstones)
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let choices = [
            ("json", Self::Json),
            ("debezium", Self::Debezium),
            ("canal", Self::Canal),
            ("maxwell", Self::Maxwell),
            ("nifi", Self::Nifi),
            ("avro", Self::Avro),
        ];
        choose("format", word, choices)
    }
}

impl FromStr for DecimalMode {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        choose(
            "decimal mode",
            word,
            [("precise", Self::Precise), ("string", Self::Text)],
        )
    }
}

impl FromStr for BigintMode {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        choose(
            "mode",
            word,
            [("long", Self::Long), ("precise", Self::Precise)],
        )
    }
}

fn choose<T: Copy, const N: usize>(
    what: &str,
    word: &str,
    choices: [(&str, T); N],
) -> Result<T, String> {
    match choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(word))
    {
        Some(&(_, choice)) => Ok(choice),
        None => {
            let names = choices.map(|(name, _)| name).join(", ");
            Err(format!(
                "there is no {what} {word:?}; choose one of {names}"
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_read_in_any_case_and_errors_list_them() {
        assert_eq!("NiFi".parse(), Ok(Format::Nifi));
        assert_eq!("STRING".parse(), Ok(DecimalMode::Text));
        assert_eq!(
            "double".parse::<DecimalMode>().unwrap_err(),
            "there is no decimal mode \"double\"; choose one of precise, string"
        );
    }
}
