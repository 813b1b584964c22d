//! The file of headers. It holds tokens, so no error repeats a part of it.

use std::path::{Path, PathBuf};

use binspool_io::password::Password;
use binspool_types::error::Error;

use crate::http_client::header::{AUTHORIZATION, HeaderName};
use crate::http_client::{HeaderMap, HeaderValue};

const MOST_HEADERS: usize = 100;
/// Headers that frame a request or identify its body, which only the sink may set.
const RESERVED: [&str; 7] = [
    "connection",
    "content-encoding",
    "content-length",
    "expect",
    "idempotency-key",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone)]
pub struct HeaderFile {
    path: PathBuf,
    contents: Password,
    /// Whether the URL has a user, which takes `Authorization`.
    has_user: bool,
}

impl HeaderFile {
    pub fn open(path: &Path, has_user: bool) -> Result<Self, Error> {
        let file = Self {
            path: path.to_owned(),
            contents: Password::from_file("header-file", path)?,
            has_user,
        };
        file.current().map(|_| file)
    }

    /// Reads the file again, since tokens are rotated.
    pub fn current(&self) -> Result<HeaderMap, Error> {
        let text = self.contents.current();
        parse(&String::from_utf8_lossy(&text), self.has_user).map_err(|(why, remedy)| {
            Error::usage(format!("header-file {} {why}", self.path.display()), remedy)
        })
    }
}

/// Fails with what is wrong, and the remedy.
pub fn parse(text: &str, has_user: bool) -> Result<HeaderMap, (String, &'static str)> {
    const FORM: &str = "Write one header on each line, as in `Authorization: Bearer TOKEN`";
    let mut headers = HeaderMap::new();
    let lines = text.lines().flat_map(|line| line.split('\r'));
    // Files that were joined have a BOM inside.
    let lines = lines.map(|line| line.trim_start_matches('\u{feff}').trim());
    for (line, number) in lines.zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let fault = |what: &str, remedy| (format!("has {what} in line {number}"), remedy);
        let (name, value) = line
            .split_once(':')
            .ok_or_else(|| fault("no colon", FORM))?;
        let name = HeaderName::try_from(name.trim_end())
            .map_err(|_| fault("no valid header name", FORM))?;
        let value = value.trim_start();
        if value.is_empty() {
            return Err(fault("no value", FORM));
        }
        let mut value = HeaderValue::try_from(value)
            .ok()
            .filter(|_| value.is_ascii())
            .ok_or_else(|| {
                fault(
                    "a character that is not printable ASCII",
                    "Look for a typographic quote or a no-break space, and type that line anew",
                )
            })?;
        value.set_sensitive(true);
        if let Some(reserved) = RESERVED.iter().find(|it| name == **it) {
            let what = format!("{reserved}, which only the sink may set,");
            return Err(fault(&what, "Remove that line"));
        }
        if name == AUTHORIZATION && (has_user || headers.contains_key(&name)) {
            return Err(fault(
                "a second login",
                "Give either one Authorization header or a user in the URL",
            ));
        }
        if headers.len() == MOST_HEADERS {
            return Err(fault("too many headers", "Give at most 100"));
        }
        headers.append(name, value);
    }
    match headers.is_empty() {
        true => Err(("holds no header".to_owned(), FORM)),
        false => Ok(headers),
    }
}
