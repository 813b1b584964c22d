//! A key as the `json` format has it, and back.

use base64::Engine;
use binspool_mysql::key::Key;
use binspool_mysql::literal::key as literal;
use binspool_types::base64::ENGINE;
use binspool_types::charset::Charset;
use binspool_types::print::Output;
use binspool_types::row::{ColumnLayout, Encoding, Special, TableLayout};
use serde_json::Value;

/// An object with the key's columns, in their order.
pub fn key_to_json(layout: &TableLayout, key: &Key) -> String {
    let fields = layout.key.iter().zip(key.literals()).map(|(&at, cell)| {
        let column = &layout.columns[at];
        format!(
            "{}:{}",
            Value::from(&*column.name),
            to_json(column, cell).unwrap_or_else(|| cell.into())
        )
    });
    format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
}

fn to_json(column: &ColumnLayout, cell: &str) -> Option<Value> {
    let temporal = |digits: u8, zone: &str| {
        let (whole, fraction) = cell.trim_matches('\'').split_once('.')?;
        let point = if digits > 0 { "." } else { "" };
        Some(
            format!(
                "{}{point}{}{zone}",
                whole.replace(' ', "T"),
                fraction.get(..digits.into())?
            )
            .into(),
        )
    };
    match column.encoding {
        Encoding::Int { .. } | Encoding::Year | Encoding::Bit { .. } | Encoding::Double => {
            cell.parse().ok()
        }
        Encoding::Float => cell.parse::<f32>().ok()?.to_string().parse().ok(),
        Encoding::Enum { .. } => Some(column.enum_text(cell.parse().ok()?).ok()?.into()),
        Encoding::Set { .. } => Some(column.set_text(cell.parse().ok()?).ok()?.into()),
        Encoding::Decimal { .. } => {
            let (sign, digits) = cell.split_at(cell.starts_with('-').into());
            let digits = digits.trim_start_matches('0');
            let zero = if digits.starts_with(|it: char| it.is_ascii_digit()) {
                ""
            } else {
                "0"
            };
            Some([sign, zero, digits].concat().into())
        }
        Encoding::Date => Some(cell.trim_matches('\'').into()),
        Encoding::Time { digits } | Encoding::DateTime { digits } => temporal(digits, ""),
        Encoding::Timestamp { digits } => temporal(digits, "Z"),
        _ => {
            let (bytes, mut out) = (
                literal::from_hex(cell.split('\'').nth(1)?)?,
                Output::growing(),
            );
            match (column.special, column.charset) {
                (Some(Special::Uuid), _) => out.uuid(bytes.try_into().ok()?),
                (Some(Special::Inet4), _) => out.inet4(bytes.try_into().ok()?),
                (Some(Special::Inet6), _) => out.inet6(bytes.try_into().ok()?),
                (_, Charset::Binary) => return Some(ENGINE.encode(bytes).into()),
                (_, charset) => return Some(charset.decode(&bytes).into()),
            }
            Some(String::from_utf8_lossy(out.buffered()).into())
        }
    }
}

/// Reads a key of integers and text, which every format writes alike, and with `has_base64` of binary strings.
/// `value` is called with each column's index in the key, and its name.
pub fn key_from_json(
    layout: &TableLayout,
    has_base64: bool,
    value: impl Fn(usize, &str) -> Option<Value>,
) -> Option<Key> {
    Key::of_literals(layout.key.iter().enumerate().map(|(nth, &at)| {
        let column = &layout.columns[at];
        let text = match value(nth, &column.name)? {
            Value::String(text) => text,
            number => number.as_number()?.to_string(),
        };
        let is_string = matches!(
            column.encoding,
            Encoding::Char { .. } | Encoding::VarChar { .. } | Encoding::Blob { .. }
        ) && column.special.is_none();
        let bytes = match column.charset {
            _ if matches!(column.encoding, Encoding::Int { .. }) => {
                return Some(text.parse::<i128>().ok()?.to_string());
            }
            _ if !is_string => return None,
            Charset::Binary => ENGINE.decode(text).ok().filter(|_| has_base64)?,
            Charset::Utf8mb4 => text.into(),
            Charset::Utf8mb3 if text.chars().all(|it| it.len_utf8() < 4) => text.into(),
            // A byte that a charset lacks is written as a question mark.
            charset if charset.extends_ascii() && text.is_ascii() && !text.contains('?') => {
                text.into()
            }
            _ => return None,
        };
        let mut out = String::new();
        literal::string(column.charset, &bytes, &mut out);
        Some(out)
    }))
}
