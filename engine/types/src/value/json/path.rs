//! The paths of JSON diffs, such as `$.a."b c"[last-1]`.

use super::MOST_LEVELS;

#[derive(Debug, PartialEq, Eq)]
pub enum Leg {
    Key(String),
    Index(u64),
    /// So many before the last element.
    FromEnd(u64),
}

pub fn parse(path: &[u8]) -> Option<Vec<Leg>> {
    let mut rest = str::from_utf8(path).ok()?.strip_prefix('$')?;
    let mut legs = Vec::new();
    while !rest.is_empty() && legs.len() < MOST_LEVELS {
        let (leg, after) = match rest.strip_prefix('.') {
            Some(member) => key(member)?,
            None => index(rest.strip_prefix('[')?)?,
        };
        legs.push(leg);
        rest = after;
    }
    rest.is_empty().then_some(legs)
}

fn key(text: &str) -> Option<(Leg, &str)> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter();
        let key = strings.next()?.ok()?;
        return Some((Leg::Key(key), text.get(strings.byte_offset()..)?));
    }
    let (key, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    Some((Leg::Key(key.to_owned()), rest))
}

fn index(text: &str) -> Option<(Leg, &str)> {
    let (inside, rest) = text.split_once(']')?;
    let leg = match inside.strip_prefix("last") {
        Some("") => Leg::FromEnd(0),
        Some(back) => Leg::FromEnd(back.strip_prefix('-')?.parse().ok()?),
        None => Leg::Index(inside.parse().ok()?),
    };
    Some((leg, rest))
}

#[cfg(test)]
mod tests {
    use super::Leg::{FromEnd, Index, Key};
    use super::*;

    #[test]
    fn reads_every_kind_of_leg() {
        let legs = parse(r#"$.é[3]."a.\"[\n"[last][last-2]."""#.as_bytes());
        let key = |key: &str| Key(key.to_owned());
        let expected = [
            key("é"),
            Index(3),
            key("a.\"[\n"),
            FromEnd(0),
            FromEnd(2),
            key(""),
        ];
        assert_eq!(legs.unwrap(), expected);
        assert_eq!(parse(b"$"), Some(vec![]));
    }

    #[test]
    fn refuses_what_names_no_single_place() {
        let deep = format!("${}", "[0]".repeat(MOST_LEVELS + 1));
        for path in ["", "a", "$[*]", "$[1 to 2]", "$**.a", "$[1", "$.\"a", &deep] {
            assert_eq!(parse(path.as_bytes()), None, "{path}");
        }
    }
}
