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

pub fn read_bytes(option: &str, path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(option, path, &error))?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(Error::usage(
            format!("{option} {} is larger than 1 MiB", path.display()),
            "Check that it is the right file",
        ));
    }
    Ok(bytes)
}

/// The file's text. It is UTF-8, unless a BOM says otherwise.
pub fn read(option: &str, path: &Path) -> Result<String, Error> {
    let bytes = read_bytes(option, path)?;
    let (text, encoding, is_broken) = encoding_rs::UTF_8.decode(&bytes);
    if is_broken {
        let line = line_at(
            text.as_bytes(),
            text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0),
        );
        return Err(Error::usage(
            format!(
                "line {line} of {} is not {}",
                path.display(),
                encoding.name()
            ),
            "Save the file as UTF-8",
        ));
    }
    Ok(text.into_owned())
}

/// The number, from 1, of the line that holds this byte.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    let before = text.iter().take(offset);
    before.filter(|&&byte| byte == b'\n').count() + 1
}
