//! A key of the config file, which knows its line. No error quotes a line, since that may hold a password.

use std::ops::Range;
use std::path::Path;

use binspool_io::password::mask_password;
use binspool_io::text_file;
use binspool_types::error::Error;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::setting::{nearest, normal_key};

pub struct ConfigFile<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl<'a> ConfigFile<'a> {
    pub fn place(&self, span: Range<usize>) -> String {
        format!(
            "line {} of {}",
            text_file::line_at(self.text.as_bytes(), span.start),
            self.path.display()
        )
    }

    /// In the file's order.
    pub fn entries(&'a self, table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, value)| Entry {
                file: self,
                key,
                value: value.get_ref(),
            })
            .collect();
        entries.sort_by_key(|it| it.key.span().start);
        entries
    }
}

/// A key with its value.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub file: &'a ConfigFile<'a>,
    pub key: &'a Spanned<DeString<'a>>,
    pub value: &'a DeValue<'a>,
}

impl<'a> Entry<'a> {
    pub fn origin(&self) -> String {
        format!(
            "the key {:?} in {}",
            mask_password(self.key.get_ref()),
            self.file.place(self.key.span())
        )
    }

    pub fn refuse(&self, what: &str, remedy: &str) -> Error {
        Error::usage(format!("{} {what}", self.origin()), remedy)
    }

    /// Those of its section, in the file's order.
    pub fn entries(&self, remedy: &str) -> Result<Vec<Self>, Error> {
        let table = self
            .value
            .as_table()
            .ok_or_else(|| self.refuse("is not a section", remedy))?;
        Ok(self.file.entries(table))
    }

    /// The entry of each of `keys`, in a section that may have no others.
    pub fn known<const N: usize>(
        &self,
        keys: [&str; N],
        remedy: &str,
    ) -> Result<[Option<Self>; N], Error> {
        let mut found = [None; N];
        for entry in self.entries(remedy)? {
            let key = normal_key(entry.key.get_ref());
            let Some(place) = keys.iter().position(|it| *it == key) else {
                let advice = format!(
                    "The nearest key of this section is {:?}. The options of `run` stand above the first section",
                    nearest(keys.into_iter(), &key)
                );
                return Err(entry.refuse("is unknown", &advice));
            };
            if found[place].replace(entry).is_some() {
                return Err(entry.refuse("is given twice", "Leave one out"));
            }
        }
        Ok(found)
    }

    pub fn text(self) -> Result<String, Error> {
        self.value
            .as_str()
            .map(|it| it.trim().to_owned())
            .ok_or_else(|| self.refuse("is not text", "Write one value, in straight quotes"))
    }

    /// One text will do for a list.
    pub fn texts(self) -> Result<Vec<String>, Error> {
        match self.value.as_array() {
            Some(items) => items
                .iter()
                .map(|it| {
                    Self {
                        value: it.get_ref(),
                        ..self
                    }
                    .text()
                })
                .collect(),
            None => self.text().map(|it| vec![it]),
        }
    }
}
