//! A row's key as text, by which `diff` names the row and its repair finds it.

use base64::Engine;
use binspool_types::base64::ENGINE;
use serde_json::Value;

use super::format::cell::{Cell, Type, cell_at};
use super::shape::Shape;

/// A JSON array for a unique key, and otherwise the row's digest. `None` if the row lacks a cell for it.
pub fn encode(shape: &Shape, row: &[u8]) -> Option<String> {
    if !shape.key.is_unique {
        let mut digest = Vec::new();
        return shape
            .write_key(row, &mut digest)
            .then(|| ENGINE.encode(digest));
    }
    let value = |&at: &usize| {
        Some(match cell_at(row, at) {
            Cell::Absent => return None,
            Cell::Null => Value::Null,
            Cell::Int(number) => number.into(),
            Cell::Float(number) => number.to_string().into(),
            Cell::Decimal(number) => number.to_string().into(),
            Cell::Bytes(text) if shape.fields[at].kind == Type::String => {
                String::from_utf8_lossy(text).into()
            }
            Cell::Bytes(bytes) => ENGINE.encode(bytes).into(),
        })
    };
    shape
        .key
        .fields
        .iter()
        .map(value)
        .collect::<Option<Value>>()
        .map(|it| it.to_string())
}

/// A row that has only its key.
pub fn decode(shape: &Shape, id: &str) -> Option<Vec<u8>> {
    let (values, mut row) = (
        id.parse::<Value>().ok().filter(|_| shape.key.is_unique)?,
        Vec::new(),
    );
    for (at, field) in shape.fields.iter().enumerate() {
        let Some(value) = shape
            .key
            .fields
            .iter()
            .position(|it| *it == at)
            .map(|nth| &values[nth])
        else {
            Cell::Absent.write(&mut row);
            continue;
        };
        match field.kind {
            Type::Float | Type::Double => {
                Cell::Float(value.as_str()?.parse().ok()?).write(&mut row)
            }
            Type::Decimal(..) => Cell::Decimal(value.as_str()?.parse().ok()?).write(&mut row),
            Type::String => Cell::Bytes(value.as_str()?.as_bytes()).write(&mut row),
            Type::Binary => Cell::Bytes(&ENGINE.decode(value.as_str()?).ok()?).write(&mut row),
            _ => Cell::Int(value.as_i64()?).write(&mut row),
        }
    }
    Some(row)
}
