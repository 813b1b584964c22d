//! Tells the endpoint's part of a URL from the sink's.

use binspool_io::url::{Parameters, normalise};
use binspool_types::error::Error;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sha2::{Digest, Sha256};

/// What a request line cannot hold. A `%` stays, so that an escaped URL is sent as it was given.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
/// The prefix that passes a parameter to the endpoint, whatever its name.
const FOR_ENDPOINT: &str = "query.";
const MAX_TARGET: usize = 32 << 10;

pub struct UrlParts<'a> {
    authority: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> UrlParts<'a> {
    /// `rest` follows the scheme.
    pub fn split(scheme: &str, rest: &'a str) -> Result<Self, Error> {
        let invalid =
            |what: &str, remedy: &str| Parameters::of_sink(scheme, "").invalid(what, remedy);
        let Some(rest) = rest.strip_prefix("://") else {
            let form = format!("Write it as {scheme}://host[:port]/path");
            return Err(invalid("names no host", &form));
        };
        if rest.contains('#') {
            return Err(invalid(
                "has a #, and what follows it would not be sent",
                "Write it as %23, or leave it out",
            ));
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Ok(Self {
            authority,
            path: if path.is_empty() { "/" } else { path },
            query,
        })
    }

    /// The URL in the form that `ServerUrl::parse` takes.
    pub fn without_path(&self) -> String {
        format!("://{}/?{}", self.authority, self.query.replace('@', "%40"))
    }

    /// Stands for the path in the sink's name, since a webhook's path is its password.
    pub fn path_digest(&self) -> String {
        match (self.path, &Sha256::digest(self.path)[..4]) {
            ("/", _) => String::new(),
            (_, digest) => format!("/~{}", hex(digest)),
        }
    }

    /// The path, and the parameters that the sink has not taken, as they were written.
    pub fn request_target(&self, parameters: &mut Parameters) -> Result<String, Error> {
        let own = parameters.drop_unknown(&["exclude"]);
        let mut passed = Vec::new();
        for parameter in self.query.split('&').filter(|it| !it.is_empty()) {
            let name = normalise(parameter.split('=').next().unwrap_or_default());
            if let Some(parameter) = parameter.strip_prefix(FOR_ENDPOINT) {
                passed.push(parameter);
            } else if own.contains(&&*name) {
                continue;
            } else if let Some(meant) = own.iter().find(|own| is_slip(&name, own)) {
                return Err(parameters.invalid(
                    &format!("has an unknown parameter that looks like {meant}"),
                    &format!(
                        "Correct it, or write {FOR_ENDPOINT} in front of it to send it to the endpoint"
                    ),
                ));
            } else {
                passed.push(parameter);
            }
        }
        let target = match passed.is_empty() {
            true => self.path.to_owned(),
            false => format!("{}?{}", self.path, passed.join("&")),
        };
        Some(utf8_percent_encode(&target, ESCAPED).to_string())
            .filter(|it| it.len() <= MAX_TARGET)
            .ok_or_else(|| parameters.invalid("is longer than 32 KiB", "Shorten it"))
    }
}

/// A mistyped `exclude` or `ssl-ca` must not go to the endpoint unnoticed.
fn is_slip(name: &str, own: &str) -> bool {
    let is_of_family = own
        .find('-')
        .is_some_and(|at| name.starts_with(&own[..=at]));
    // A short name is one letter away from many words.
    let most_edits = match own.len() {
        ..6 => 0,
        6..9 => 1,
        _ => 2,
    };
    is_of_family || strsim::osa_distance(name, own) <= most_edits
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
