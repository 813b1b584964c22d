//! The `--config` file.

use std::ffi::OsString;
use std::path::Path;

use binspool_io::text_file;
use binspool_sinks::SinkSection;
use binspool_types::error::Error;
use clap::Command;
use toml::de::{DeTable, DeValue};

use super::entry::ConfigFile;
use super::setting::{CONFIG, Layer, Setting, nearest_key, normal_key, option};
use super::sinks::{self, SINKS};

pub fn read(run: &Command, path: &Path) -> Result<(Vec<Setting>, Vec<SinkSection>), Error> {
    // TOML has no line end that is a lone carriage return.
    let mut text = text_file::read("--config", path)?
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    lower_booleans(&mut text);
    let file = ConfigFile { path, text: &text };
    let table = DeTable::parse(&text).map_err(|error| {
        Error::usage(
            format!(
                "{} is not TOML: {}",
                file.place(error.span().unwrap_or_default()),
                error.message().trim().replace('\n', ", ")
            ),
            r#"Write each key once, with plain spaces and with text in straight quotes, as in retain-time = "7d" or include = ["shop.*"]"#,
        )
    })?;

    let (mut settings, mut sections) = (Vec::<Setting>::new(), Vec::new());
    for entry in file.entries(table.get_ref()) {
        let key = normal_key(entry.key.get_ref());
        if key == SINKS {
            sections.extend(sinks::read(entry)?);
            continue;
        }
        let refuse = |what: &str, remedy: &str| entry.refuse(what, remedy);
        let values = match entry.value {
            DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
            value => scalar(value).map(|value| vec![value]),
        };
        let Some(values) = values else {
            return Err(refuse(
                "holds a section or a nested list",
                "Put each option at the top level, with a value or a plain list. Only [sinks.NAME] is a section",
            ));
        };
        if key == CONFIG {
            return Err(refuse("names another file", "Put all keys in one file"));
        }
        if option(run, &key).is_none() {
            let remedy = format!("The nearest known key is {:?}", nearest_key(run, &key));
            return Err(refuse("is unknown", &remedy));
        }
        if settings.iter().any(|earlier| earlier.key == key) {
            return Err(refuse("is given twice", "Leave one out, or make a list"));
        }
        settings.push(Setting {
            key,
            values,
            layer: Layer::File,
            origin: entry.origin(),
        });
    }
    Ok((settings, sections))
}

/// TOML knows `true` but not `True`. The parser says where such a word stands outside a string.
fn lower_booleans(text: &mut str) {
    let (_, errors) = DeTable::parse_recoverable(text);
    for span in errors.iter().filter_map(|error| error.span()) {
        if let Some(word) = text.get_mut(span)
            && (word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false"))
        {
            word.make_ascii_lowercase();
        }
    }
}

/// A value as it would be typed after its flag.
fn scalar(value: &DeValue<'_>) -> Option<OsString> {
    let text = match value {
        DeValue::String(text) => text.trim().to_owned(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(_) | DeValue::Table(_) => return None,
    };
    Some(text.into())
}
