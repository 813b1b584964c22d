//! The API's one error.

use std::{fmt, io};

use binspool_types::error::{self, ChangeError, Severity};
use binspool_types::value::ValueError;

/// Why a log could not be read or delivered. It displays as the cause and its remedy.
#[derive(Debug)]
pub struct Error(pub(super) error::Error);

impl Error {
    /// For a [`Sink`](crate::Sink) whose target may do better when it is tried again.
    pub fn transient(cause: impl fmt::Display) -> Self {
        Self(error::Error::transient(cause.to_string(), "Try again"))
    }

    /// For a [`Sink`](crate::Sink) that cannot go on until a person has acted.
    pub fn fatal(cause: impl fmt::Display) -> Self {
        Self(error::Error::needs_person(
            cause.to_string(),
            "Mend what it names",
        ))
    }

    /// Whether trying again may help.
    pub fn is_transient(&self) -> bool {
        self.0.severity == Severity::Transient
    }

    pub(super) fn of_value(error: ValueError) -> Self {
        match ChangeError::from(error) {
            ChangeError::Output(error) => error.into(),
            error => Self(error.with_remedy("Run `binspool verify` on the data directory")),
        }
    }
}

/// A transient error.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::transient(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}
