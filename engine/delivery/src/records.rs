//! Takes the lines of `--keyed` apart, so that a target gets the very records that `read` prints.

use binspool_log::read::Changes;
use binspool_types::change::RenderError;
use binspool_types::error::Error;

/// Space beyond this is given back after a large record.
const KEPT_SPACE: usize = 1 << 20;

/// The key and the value are JSON, or `None` for null.
#[derive(Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// Holds one record whole.
#[derive(Default)]
pub struct Records {
    unfinished: Vec<u8>,
}

impl Records {
    /// The reader's format must be keyed.
    pub fn split(
        &mut self,
        changes: &mut Changes<'_>,
        mut each: impl FnMut(Record<'_>) -> Result<(), Error>,
    ) -> Result<(), RenderError> {
        let line = &mut self.unfinished;
        line.clear();
        changes.pieces(|mut piece| {
            while let Some(end) = memchr::memchr(b'\n', piece) {
                if line.is_empty() {
                    each(Record::of_line(&piece[..end]))?;
                } else {
                    line.extend_from_slice(&piece[..end]);
                    each(Record::of_line(line))?;
                    line.clear();
                    line.shrink_to(KEPT_SPACE);
                }
                piece = &piece[end + 1..];
            }
            line.extend_from_slice(piece);
            Ok(())
        })
    }
}

impl<'a> Record<'a> {
    /// `line` is one that a format has keyed, without its end.
    pub fn of_line(line: &'a [u8]) -> Self {
        let parse = || {
            let rest = line.strip_prefix(b"{\"topic\":\"")?.strip_suffix(b"}")?;
            let (topic, rest) = rest.split_at(memchr::memchr(b'"', rest)?);
            let rest = rest.strip_prefix(b"\",\"key\":")?;
            let (key, rest) = rest.split_at(value_length(rest)?);
            let unless_null = |json: &'a [u8]| (json != b"null").then_some(json);
            Some(Self {
                topic: str::from_utf8(topic).ok()?,
                key: unless_null(key),
                value: unless_null(rest.strip_prefix(b",\"value\":")?),
            })
        };
        parse().expect("the formats write keyed lines in one way")
    }
}

/// The length of the JSON value that `json` starts with, and that a comma follows.
fn value_length(json: &[u8]) -> Option<usize> {
    let (mut depth, mut in_string, mut is_escaped) = (0_usize, false, false);
    json.iter().position(|&byte| {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => return depth == 0,
            _ => {}
        }
        false
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_may_hold_what_looks_like_its_end() {
        let key = r#"{"a\\":"},\"value\":","b":{"c":[1,2]}}"#;
        let line = format!(r#"{{"topic":"t.a","key":{key},"value":null}}"#);
        let expected = Record {
            topic: "t.a",
            key: Some(key.as_bytes()),
            value: None,
        };
        assert_eq!(Record::of_line(line.as_bytes()), expected);
    }
}
