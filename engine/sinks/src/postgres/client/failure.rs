//! What the server's refusals mean.

use std::io;

use binspool_io::blocking::unreachable;
use binspool_types::error::Error;

use crate::replica::MEND_DRIFT;

pub const UNIQUE_VIOLATION: &str = "23505";
/// A table, a schema or a column does not exist.
const GONE: [&str; 3] = ["42P01", "3F000", "42703"];
/// The starts of the codes of a server that is busy, restarting, read-only or out of space, or has ended the statement.
const TRANSIENT: [&str; 7] = ["08", "25006", "40", "53", "55P03", "57", "58"];

pub enum Failure {
    Refused { code: String, message: String },
    Other(Error),
}

impl Failure {
    pub fn has_code(&self, starts: &[&str]) -> bool {
        matches!(self, Self::Refused { code, .. } if starts.iter().any(|it| code.starts_with(it)))
    }

    pub fn is_gone(&self) -> bool {
        self.has_code(&GONE)
    }

    /// For a statement that writes rows.
    pub fn of_rows(self) -> Error {
        match self {
            Self::Refused { code, message } if code == UNIQUE_VIOLATION => {
                Error::needs_person(format!("the target has drifted: {message}"), MEND_DRIFT)
            }
            other => other.into(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            let notes = [refusal.detail(), refusal.hint()].into_iter().flatten();
            let notes: String = notes
                .map(|it| format!("; {:.300}", it.trim_end_matches('.')))
                .collect();
            return Self::Refused {
                code: refusal.code().code().to_owned(),
                message: format!("{}{notes}", refusal.message()).replace('\n', "; "),
            };
        }
        let what = error.to_string();
        Self::Other(unreachable(
            match error.into_source().map(|it| it.downcast()) {
                Some(Ok(error)) => *error,
                Some(Err(why)) => io::Error::other(format!("{what}: {why}")),
                None => io::Error::other(what),
            },
        ))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let cause = match failure {
            Failure::Other(error) => return error,
            Failure::Refused {
                ref code,
                ref message,
            } => format!("the target answered with error {code}: {message}"),
        };
        match () {
            () if failure.has_code(&TRANSIENT) => {
                Self::transient(cause, "Look at the target, if this goes on")
            }
            () if failure.is_gone() => Self::transient(
                cause,
                "What is gone from the target is made and filled again",
            ),
            () if failure.has_code(&["28"]) => Self::usage(
                cause,
                "Check the user and the password, and the server's pg_hba.conf",
            ),
            () if failure.has_code(&["3D000"]) => {
                Self::usage(cause, "Create that database, or name another in the URL")
            }
            () if failure.has_code(&["42501"]) => Self::needs_person(
                cause,
                "Give the account CREATE and TEMP on the database, and make it the owner of the tables that it writes",
            ),
            () => Self::needs_person(
                cause,
                "Mend what it names there, or leave the table out with exclude= in the sink",
            ),
        }
    }
}
