//! Why binspool stops, in words for the person on call.

use std::io;

/// What kind of help a failure needs. The discriminant is the process's exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// Trying again may help.
    Transient = 1,
    /// The command line, the configuration or the server's settings are wrong.
    Usage = 2,
    /// A person has to decide.
    NeedsPerson = 3,
}

/// A failure with its cause and its remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}. {remedy}.")]
pub struct Error {
    pub severity: Severity,
    /// Starts in lower case and has no full stop.
    pub cause: String,
    /// Starts with a capital and has no full stop.
    pub remedy: String,
}

impl Error {
    pub fn transient(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Severity::Transient, cause.into(), remedy.into())
    }

    pub fn usage(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Severity::Usage, cause.into(), remedy.into())
    }

    /// Puts a sink's name in front of the cause.
    #[must_use]
    pub fn about_sink(self, name: &str) -> Self {
        Self {
            cause: format!("sink {name}: {}", self.cause),
            ..self
        }
    }

    pub fn needs_person(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Severity::NeedsPerson, cause.into(), remedy.into())
    }

    fn new(severity: Severity, cause: String, remedy: String) -> Self {
        Self {
            severity,
            cause,
            remedy,
        }
    }
}

/// Bytes that do not follow their format. The caller knows where they came from, and says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

/// Why a change could not be read from the log, or passed on.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    /// A row does not follow its encoding.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// The log could not be read, or the format cannot express a change.
    #[error(transparent)]
    Failed(#[from] Error),
    /// The output refused bytes.
    #[error(transparent)]
    Output(io::Error),
}

impl ChangeError {
    /// Adds `remedy`, unless the error already has one.
    pub fn with_remedy(self, remedy: &str) -> Error {
        match self {
            Self::Failed(error) => error,
            why => Error::needs_person(
                format!("a change cannot be decoded or written: {why}"),
                remedy,
            ),
        }
    }
}
