//! What a user chooses about the output.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Json,
    Debezium,
    Canal,
    Maxwell,
    Nifi,
}

/// How the `debezium` format writes a `DECIMAL`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DecimalMode {
    /// The unscaled value's bytes in base64.
    #[default]
    Precise,
    Text,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncoderOptions {
    pub format: Format,
    /// Whether each line is a Kafka record, with topic, key and value.
    pub keyed: bool,
    pub decimal: DecimalMode,
    /// The source's logical name and topic prefix.
    pub name: String,
}

impl Default for EncoderOptions {
    fn default() -> Self {
        Self {
            format: Format::default(),
            keyed: false,
            decimal: DecimalMode::default(),
            name: "binspool".to_owned(),
        }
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
