//! Small files that people write, in whatever way their editor saves them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use binspool_types::error::Error;

const MAX_SIZE: u64 = 1 << 20;

pub fn unreadable(option: &str, path: &Path, error: &io::Error) -> Error {
    Error::usage(
        format!("cannot read {option} {}: {error}", path.display()),
        "Check the path and its permissions",
    )
}

/// The contents without a BOM, and in UTF-8 if the BOM says UTF-16.
pub fn read(option: &str, path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(option, path, &error))?;
    let refuse = |what, remedy| Error::usage(format!("{option} {} {what}", path.display()), remedy);
    if bytes.len() as u64 > MAX_SIZE {
        return Err(refuse(
            "is larger than 1 MiB",
            "Check that it is the right file",
        ));
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
        let text = text.ok().filter(|_| rest.is_empty());
        text.map(String::into_bytes)
            .ok_or_else(|| refuse("is broken UTF-16", "Save it as UTF-8"))
    };
    match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Ok(rest.to_vec()),
    }
}

/// The contents as text, with `\n` between lines.
pub fn read_text(option: &str, path: &Path) -> Result<String, Error> {
    let text = String::from_utf8(read(option, path)?).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        Error::usage(
            format!("line {line} of {} is not UTF-8", path.display()),
            "Save the file as UTF-8",
        )
    })?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The number, from 1, of the line that holds this byte.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    let before = text.iter().take(offset);
    before.filter(|&&byte| byte == b'\n').count() + 1
}
