//! The parts that the sinks' URLs have in common.
//!
//! No error repeats a value, since a slip of the pen can put the password anywhere in a URL.

use std::fmt::Display;

use binspool_types::error::Error;
use percent_encoding::percent_decode_str;

/// What follows the `?`. A sink takes those that it knows, and `finish` refuses the rest.
pub struct Parameters {
    kind: &'static str,
    given: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Parameters {
    pub fn parse(kind: &'static str, text: &str) -> Result<Self, Error> {
        let mut parameters = Self {
            kind,
            given: Vec::new(),
            known: Vec::new(),
        };
        for parameter in text.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let name = name.trim().to_ascii_lowercase().replace('_', "-");
            let value = percent_decode_str(value).decode_utf8().map_err(|_| {
                parameters.invalid("has a parameter that is not UTF-8", "Write % as %25")
            })?;
            parameters.given.push((name, value.into_owned()));
        }
        Ok(parameters)
    }

    /// The values of a parameter that may be repeated.
    pub fn take_all(&mut self, name: &'static str) -> Vec<String> {
        self.known.push(name);
        let taken = self.given.extract_if(.., |(given, _)| given == name);
        taken.map(|(_, value)| value).collect()
    }

    pub fn take<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        let remedy = format!("Write {name}=VALUE once");
        match &self.take_all(name)[..] {
            [] => Ok(None),
            [value] if !value.is_empty() => parse(value)
                .map(Some)
                .map_err(|why| self.invalid(&format!("has an invalid {name}: {why}"), &remedy)),
            _ => Err(self.invalid(&format!("gives {name} twice, or without a value"), &remedy)),
        }
    }

    pub fn format(
        &mut self,
        options: &binspool_formats::Options,
    ) -> Result<binspool_formats::Options, Error> {
        Ok(binspool_formats::Options {
            format: self.take("format", str::parse)?.unwrap_or(options.format),
            ..options.clone()
        })
    }

    pub fn finish(self) -> Result<(), Error> {
        if self.given.is_empty() {
            return Ok(());
        }
        let remedy = format!("Use only these, joined by &: {}", self.known.join(", "));
        Err(self.invalid("has an unknown parameter", &remedy))
    }

    pub fn invalid(&self, what: &str, remedy: &str) -> Error {
        Error::usage(format!("the {} sink {what}", self.kind), remedy)
    }
}
