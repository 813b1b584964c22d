//! MySQL reads each fraction in a JSON text as a double. This puts back the decimals that would change.

use std::io::Write;

use super::quote_text;

enum Place<'a> {
    Element(usize),
    /// With its quotes and escapes. `None` before the next member's name.
    Member(Option<&'a [u8]>),
}

/// `sql` ends in a literal that starts at `start`, and holds `json`.
pub fn restore(json: &[u8], start: usize, sql: &mut Vec<u8>) {
    let (mut places, mut arguments, mut at) = (Vec::new(), Vec::new(), 0);
    while let Some(&byte) = json.get(at) {
        let token = &json[at..][..token_length(&json[at..])];
        at += token.len();
        match (byte, places.last_mut()) {
            (b'{', _) => places.push(Place::Member(None)),
            (b'[', _) => places.push(Place::Element(0)),
            (b'}' | b']', _) => drop(places.pop()),
            (b',', Some(Place::Element(index))) => *index += 1,
            (b',', Some(Place::Member(name))) => *name = None,
            (b'"', Some(Place::Member(name @ None))) => *name = Some(token),
            (b'-' | b'0'..=b'9', _) if is_decimal(token) => {
                let path = places
                    .iter()
                    .fold("$".to_owned(), |path, place| match place {
                        Place::Element(index) => format!("{path}[{index}]"),
                        Place::Member(name) => format!(
                            "{path}.{}",
                            String::from_utf8_lossy(name.unwrap_or_default())
                        ),
                    });
                let _ = write!(arguments, ",{},", quote_text(&path));
                arguments.extend_from_slice(token);
            }
            _ => {}
        }
    }
    if !arguments.is_empty() {
        sql.splice(start..start, *b"JSON_REPLACE(");
        sql.extend(arguments.into_iter().chain(*b")"));
    }
}

fn token_length(json: &[u8]) -> usize {
    match json[0] {
        b'"' => {
            let mut at = 1;
            while let Some(next) = json
                .get(at..)
                .and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
            {
                if json[at + next] == b'"' {
                    return at + next + 1;
                }
                at += next + 2;
            }
            json.len()
        }
        b'-' | b'0'..=b'9' => json
            .iter()
            .take_while(|it| b"0123456789.+-eE".contains(it))
            .count(),
        _ => 1,
    }
}

/// Whether no integer and no double prints as this number does.
fn is_decimal(number: &[u8]) -> bool {
    let text = String::from_utf8_lossy(number);
    if text.contains(['e', 'E']) || text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok() {
        return false;
    }
    // A double is printed with its fewest digits, but with one after the point.
    text.parse::<f64>()
        .is_ok_and(|double| double.to_string() != text.strip_suffix(".0").unwrap_or(&text))
}

#[cfg(test)]
mod tests {
    fn restored(json: &str) -> String {
        let mut sql = b"doc".to_vec();
        super::restore(json.as_bytes(), 0, &mut sql);
        String::from_utf8(sql).unwrap()
    }

    #[test]
    fn only_numbers_that_a_double_would_change_are_put_back() {
        assert_eq!(
            restored(r#"[1, 1.5, 2.0, 1e300, "0.30", {"0.30": null}]"#),
            "doc"
        );
        assert_eq!(
            restored(r#"{"a": "x", "it's": [7, -0.30], "b": 12345678901234567.89}"#),
            r#"JSON_REPLACE(doc,'$."it\'s"[1]',-0.30,'$."b"',12345678901234567.89)"#
        );
    }
}
