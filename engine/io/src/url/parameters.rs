//! What follows the `?` of a URL.

use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use binspool_types::error::Error;
use percent_encoding::percent_decode_str;

/// The caller takes those that it knows, and `finish` refuses the rest.
pub struct Parameters {
    /// What errors call the URL, such as `the kafka sink`.
    subject: String,
    given: Vec<(String, Vec<u8>)>,
    known: Vec<&'static str>,
}

impl Parameters {
    pub fn parse(subject: String, text: &str) -> Self {
        let given = text
            .split('&')
            .filter(|parameter| !parameter.is_empty())
            .map(|parameter| {
                let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
                (normalise(name), percent_decode_str(value).collect())
            });
        Self {
            subject,
            given: given.collect(),
            known: Vec::new(),
        }
    }

    pub fn of_sink(kind: &str, text: &str) -> Self {
        Self::parse(format!("the {kind} sink"), text)
    }

    /// The values of a parameter that may be repeated.
    pub fn take_all(&mut self, name: &'static str) -> Result<Vec<String>, Error> {
        let values = self.take_bytes(name).into_iter();
        values.map(|value| self.text(value)).collect()
    }

    /// The parameters of the form `PREFIX.NAME`, each with its `NAME`.
    pub fn take_prefixed(&mut self, form: &'static str) -> Result<Vec<(String, String)>, Error> {
        self.known.push(form);
        let prefix = form.trim_end_matches("NAME");
        let taken: Vec<_> = self
            .given
            .extract_if(.., |(given, _)| given.starts_with(prefix))
            .collect();
        taken
            .into_iter()
            .map(|(name, value)| Ok((name[prefix.len()..].to_owned(), self.text(value)?)))
            .collect()
    }

    pub fn take_path(&mut self, name: &'static str) -> Result<Option<PathBuf>, Error> {
        Ok(self
            .take_one(name)?
            .map(|path| OsString::from_vec(path).into()))
    }

    pub fn take<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        let value = self.take_one(name)?;
        let parse = |value| {
            parse(&self.text(value)?).map_err(|why| {
                self.invalid(
                    &format!("has an invalid {name}: {why}"),
                    &format!("Write {name}=VALUE once"),
                )
            })
        };
        value.map(parse).transpose()
    }

    /// For a URL whose other parameters are the server's. Returns the names that were asked for, and those
    /// that will be `later`.
    pub fn drop_unknown(&mut self, later: &[&'static str]) -> Vec<&'static str> {
        self.given
            .retain(|(name, _)| later.contains(&name.as_str()));
        [&self.known, later].concat()
    }

    pub fn finish(self) -> Result<(), Error> {
        if self.given.is_empty() {
            return Ok(());
        }
        let remedy = format!("Use only these, joined by &: {}", self.known.join(", "));
        Err(self.invalid("has an unknown parameter", &remedy))
    }

    pub fn invalid(&self, what: &str, remedy: &str) -> Error {
        Error::usage(format!("{} {what}", self.subject), remedy)
    }

    fn take_bytes(&mut self, name: &'static str) -> Vec<Vec<u8>> {
        self.known.push(name);
        let taken = self.given.extract_if(.., |(given, _)| given == name);
        taken.map(|(_, value)| value).collect()
    }

    fn take_one(&mut self, name: &'static str) -> Result<Option<Vec<u8>>, Error> {
        let mut values = self.take_bytes(name);
        if values.len() > 1 || values.iter().any(Vec::is_empty) {
            return Err(self.invalid(
                &format!("gives {name} twice, or without a value"),
                &format!("Write {name}=VALUE once"),
            ));
        }
        Ok(values.pop())
    }

    fn text(&self, value: Vec<u8>) -> Result<String, Error> {
        String::from_utf8(value)
            .map_err(|_| self.invalid("has a parameter that is not UTF-8", "Write % as %25"))
    }
}

/// Names and words may be in any case, with `_` for `-`.
pub fn normalise(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace('_', "-")
}
