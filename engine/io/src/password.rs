//! A password, which may be in a file that is rewritten while binspool runs.

use std::path::{Path, PathBuf};

use binspool_types::error::Error;
use percent_encoding::percent_decode_str;

use crate::text_file;

#[derive(Clone)]
pub struct Password {
    at_start: Vec<u8>,
    file: Option<PathBuf>,
}

impl Password {
    pub fn from_url(text: &str) -> Self {
        Self {
            at_start: percent_decode_str(text).collect(),
            file: None,
        }
    }

    pub fn from_line(line: Vec<u8>) -> Self {
        Self {
            at_start: without_line_end(line),
            file: None,
        }
    }

    pub fn from_file(option: &str, path: &Path) -> Result<Self, Error> {
        Ok(Self {
            file: Some(path.to_owned()),
            ..Self::from_line(text_file::read(option, path)?.into())
        })
    }

    /// A pipe can be read only once, and a file may be removed after the start. Both keep their first value.
    pub fn current(&self) -> Vec<u8> {
        let file = self.file.as_ref().filter(|path| path.is_file());
        let line = file.and_then(|path| text_file::read("", path).ok());
        line.map_or_else(
            || self.at_start.clone(),
            |line| without_line_end(line.into()),
        )
    }
}

/// What an editor adds is no part of the password.
fn without_line_end(mut line: Vec<u8>) -> Vec<u8> {
    while line.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
    line
}

/// Hides what looks like a URL's password.
pub fn mask_password(word: &str) -> String {
    if let Some(masked) = mask_webhook(word) {
        return masked;
    }
    let masked = word.rsplit_once('@').and_then(|(before, hosts)| {
        let account = before.find("://").map_or(0, |at| at + 3);
        let colon = account + before[account..].find(':')?;
        Some(format!("{}:***@{hosts}", &before[..colon]))
    });
    masked.unwrap_or_else(|| word.to_owned())
}

/// An HTTP URL may hold its secret as its user, its path or its query, so only its host is shown.
fn mask_webhook(word: &str) -> Option<String> {
    let (before, rest) = word.split_once("://")?;
    let scheme = before
        .rsplit(|it: char| !it.is_ascii_alphabetic() && it != '+')
        .next()?;
    if !["http", "https"].contains(&&*scheme.to_ascii_lowercase()) {
        return None;
    }
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let shown = match authority.rsplit_once('@') {
        Some((_, host)) => format!("***@{host}"),
        // A password that holds a slash would pass for a port.
        None if authority.contains(':') && path.contains('@') => "***".to_owned(),
        None => authority.to_owned(),
    };
    let path = if path.is_empty() || is_path_digest(path) {
        path
    } else {
        "/***"
    };
    Some(format!("{before}://{shown}{path}"))
}

/// Whether this is what stands for the path in a sink's name, with the punctuation of the message around it.
fn is_path_digest(path: &str) -> bool {
    let digest = path
        .trim_end_matches(['`', '"', '.', ',', ':', ';'])
        .strip_prefix("/~");
    digest.is_some_and(|it| it.len() == 8 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
