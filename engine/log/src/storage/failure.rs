//! Why the log could not be read or written.

use std::io;

use binspool_types::error::{Error, Malformed};

use super::Address;

#[derive(Debug)]
pub enum LogFailure {
    Io(io::Error),
    /// These bytes are no sound frame. Past the mark that is a torn tail; before it, damage.
    Unsound(Address, Malformed),
    /// There are segments, but no sound copy of the mark.
    NoMark,
    Refused(Error),
}

impl LogFailure {
    /// For `map_err`: blames what lies at `address`.
    pub fn at(address: Address) -> impl Fn(Malformed) -> Self {
        move |why| Self::Unsound(address, why)
    }
}

impl From<io::Error> for LogFailure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Error> for LogFailure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<LogFailure> for Error {
    fn from(failure: LogFailure) -> Self {
        match failure {
            LogFailure::Io(error) => Error::transient(
                format!("the data directory cannot be read or written: {error}"),
                "Check its disk, its free space and its permissions, then start again",
            ),
            LogFailure::Unsound(address, why) => damaged(&format!("at {address}: {why}")),
            LogFailure::NoMark => {
                damaged("in its file `mark`, which is missing or fails its checksum")
            }
            LogFailure::Refused(error) => error,
        }
    }
}

fn damaged(detail: &str) -> Error {
    Error::needs_person(
        format!("the log is damaged {detail}"),
        "Check the disk, stop `binspool run`, and run `binspool repair`; the next run fetches what was cut again",
    )
}
