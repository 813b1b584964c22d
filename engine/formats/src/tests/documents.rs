use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use super::*;

/// A value's type and bytes in binary JSON, with offsets of `width` bytes.
fn encode(value: &Value, width: usize) -> (u8, Vec<u8>) {
    let (kind, mut members): (u8, Vec<(&str, &Value)>) = match value {
        Value::Null => return (4, vec![0]),
        Value::Bool(value) => return (4, vec![2 - u8::from(*value)]),
        Value::Number(number) => {
            return match number
                .as_i64()
                .map(|whole| (i16::try_from(whole), i32::try_from(whole), whole))
            {
                Some((Ok(short), ..)) => (5, short.to_le_bytes().into()),
                Some((_, Ok(int), _)) => (7, int.to_le_bytes().into()),
                Some((.., long)) => (9, long.to_le_bytes().into()),
                None => (11, number.as_f64().unwrap().to_le_bytes().into()),
            };
        }
        Value::String(text) => {
            let mut bytes = Vec::new();
            binspool_types::bytes::put_sized(&mut bytes, text.as_bytes());
            return (12, bytes);
        }
        Value::Object(object) => (
            0,
            object
                .iter()
                .map(|(key, value)| (&key[..], value))
                .collect(),
        ),
        Value::Array(array) => (2, array.iter().map(|value| ("", value)).collect()),
    };
    members.sort_by_key(|&(key, _)| (key.len(), key));
    let number = |number: usize| number.to_le_bytes()[..width].to_vec();
    let keys = if kind == 0 { &members[..] } else { &[] };
    let start = 2 * width + keys.len() * (width + 2) + members.len() * (width + 1);
    let (mut entries, mut contents) = (Vec::new(), Vec::new());
    for (key, _) in keys {
        entries.extend(number(start + contents.len()));
        entries.extend((key.len() as u16).to_le_bytes());
        contents.extend(key.as_bytes());
    }
    for (_, value) in &members {
        let (kind, mut bytes) = encode(value, width);
        entries.push(kind);
        if (4..=7).contains(&kind) && bytes.len() <= width {
            bytes.resize(width, 0);
            entries.extend(bytes);
        } else {
            entries.extend(number(start + contents.len()));
            contents.extend(bytes);
        }
    }
    let bytes = [
        number(members.len()),
        number(start + contents.len()),
        entries,
        contents,
    ];
    (kind + u8::from(width == 4), bytes.concat())
}

pub fn document(value: &Value, large: bool) -> Vec<u8> {
    let (kind, bytes) = encode(value, if large { 4 } else { 2 });
    [vec![kind], bytes].concat()
}

const KEYS: &str = "[a-c.\"é]{0,2}";

pub fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (any::<i64>(), 0..64).prop_map(|(bits, shift)| Value::from(bits >> shift)),
        any::<i32>().prop_map(|eighths| Value::from(f64::from(eighths) / 8.0)),
        "[a-c\"\\\\\\n\\x01é😀]{0,12}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 24, 6, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::vec((KEYS, inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

fn diff(operation: u8, path: &str, value: Option<&Value>) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&[253][..], &bytes.len().to_le_bytes()[..3], bytes].concat();
    let value = value.map_or(Vec::new(), |value| sized(&document(value, false)));
    [vec![operation], sized(path.as_bytes()), value].concat()
}

type Edit = (u8, Vec<Index>, String, Value);

/// Makes an edit somewhere in `model`, and returns it as a diff.
fn edit(model: &mut Value, path: String, (operation, turns, key, value): Edit) -> Vec<u8> {
    let Some((turn, deeper)) = turns.split_first() else {
        *model = value;
        return diff(0, &path, Some(model));
    };
    let onwards = (operation, deeper.to_vec(), key.clone(), value.clone());
    let operation = if deeper.is_empty() { operation } else { 0 };
    match model {
        Value::Array(array) if operation == 1 || array.is_empty() => {
            let index = turn.index(array.len() + 3);
            array.insert(index.min(array.len()), value.clone());
            diff(1, &format!("{path}[{index}]"), Some(&value))
        }
        Value::Array(array) => {
            let index = turn.index(array.len());
            if operation == 2 {
                array.remove(index);
                return diff(2, &format!("{path}[last-{}]", array.len() - index), None);
            }
            edit(&mut array[index], format!("{path}[{index}]"), onwards)
        }
        Value::Object(object)
            if (operation == 1 || object.is_empty()) && !object.contains_key(&key) =>
        {
            object.insert(key.clone(), value.clone());
            diff(1, &format!("{path}.{}", json!(key)), Some(&value))
        }
        Value::Object(object) => {
            let key = object.keys().nth(turn.index(object.len())).unwrap().clone();
            let path = format!("{path}.{}", json!(key));
            if operation == 2 {
                object.remove(&key);
                return diff(2, &path, None);
            }
            edit(&mut object[&key], path, onwards)
        }
        _ => edit(model, path, (0, Vec::new(), key, value)),
    }
}

/// The text of the document after a partial update.
fn updated(before: &[u8], diffs: &[u8]) -> Result<String, String> {
    let head = head(RowOp::PartialUpdate);
    let row = [
        vec![0],
        cell(JSON, before),
        vec![1, 1, 0],
        cell(JSON, diffs),
    ]
    .concat();
    let line = render(
        EncoderOptions::default(),
        &table(vec![column("v", JSON)], vec![]),
        &head,
        &row,
        None,
    )?;
    Ok(serde_json::from_str::<Value>(&line).unwrap()["after"]["v"]
        .as_str()
        .unwrap()
        .to_owned())
}

fn printed(document: &[u8]) -> Result<String, String> {
    encoded(Format::Json, column("v", JSON), document)
        .map(|text| serde_json::from_str(&text).unwrap())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn documents_read_back_the_same(value in any_json(), large: bool) {
        let bytes = document(&value, large);
        assert_eq!(serde_json::from_str::<Value>(&printed(&bytes).unwrap()).unwrap(), value);
        let embedded = encoded(Format::Maxwell, column("v", JSON), &bytes).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&embedded).unwrap(), value);
    }

    #[test]
    fn diffs_give_what_editing_a_tree_gives(
        mut model in any_json(),
        edits in prop::collection::vec((0..3u8, prop::collection::vec(any::<Index>(), 1..4), KEYS, any_json()), 0..12),
    ) {
        let before = document(&model, false);
        let diffs: Vec<u8> = edits.into_iter().flat_map(|one| edit(&mut model, "$".to_owned(), one)).collect();
        assert_eq!(updated(&before, &diffs), printed(&document(&model, false)));
    }
}

#[test]
fn a_diff_without_its_document_is_left_out() {
    let minimal = RowsHead {
        first_columns: &[0],
        ..head(RowOp::PartialUpdate)
    };
    let row = [vec![1, 1, 0], cell(JSON, &diff(2, "$.a", None))].concat();
    let layout = table(vec![column("v", JSON)], vec![]);
    let line = render(EncoderOptions::default(), &layout, &minimal, &row, None).unwrap();
    assert!(
        line.starts_with(r#"{"op":"u","before":{},"after":{},"#),
        "{line}"
    );
}

#[test]
fn a_diff_must_fit_its_document() {
    let before = document(&json!({"a": [1]}), false);
    for (operation, path) in [
        (0, "$.b"),
        (0, "$.a[1]"),
        (1, "$.a"),
        (1, "$"),
        (2, "$"),
        (2, "$.a.b"),
    ] {
        let bad = diff(operation, path, (operation < 2).then_some(&Value::Null));
        assert_eq!(
            updated(&before, &bad).unwrap_err(),
            "a JSON diff does not fit its document"
        );
    }
}

#[test]
fn a_document_of_many_pages_is_read_by_position() {
    let value = Value::from_iter(
        (0..40_000).map(|n| (format!("key {n}"), json!([n, "some text", {"n": n}]))),
    );
    let bytes = document(&value, true);
    assert!(bytes.len() > 2 << 20);
    assert!(serde_json::from_str::<Value>(&printed(&bytes).unwrap()).unwrap() == value);
}

#[test]
fn shared_and_circular_offsets_are_refused() {
    // Each array holds the next one twice, which would print 2^60 of the last.
    let doubling = (0..60).fold(vec![0, 0, 4, 0], |inner: Vec<u8>, _| {
        let [low, high] = (inner.len() as u16 + 10).to_le_bytes();
        [vec![2, 0, low, high, 2, 10, 0, 2, 10, 0], inner].concat()
    });
    assert!(printed(&[vec![2], doubling].concat()).is_err());
    assert!(printed(&[2, 1, 0, 7, 0, 2, 0, 0]).is_err());
}

#[test]
fn nesting_is_limited_beyond_the_servers_limit() {
    let nested = |levels| {
        document(
            &(0..levels).fold(json!(1), |inner, _| json!([inner])),
            false,
        )
    };
    assert_eq!(
        printed(&nested(100)),
        Ok(format!("{}1{}", "[".repeat(100), "]".repeat(100)))
    );
    assert!(printed(&nested(129)).unwrap_err().contains("nested"));
}

#[test]
fn debezium_spells_a_snapshots_documents_as_the_streams() {
    let row = [vec![0], cell(JSON, &document(&json!({"k": 1}), false))].concat();
    let layout = table(vec![column("v", JSON)], vec![]);
    for (op, expected) in [
        (RowOp::Insert, json!(["c", "false", r#"{"k":1}"#])),
        (RowOp::Read, json!(["r", "true", r#"{"k":1}"#])),
    ] {
        let line = render(
            options(Format::Debezium, false),
            &layout,
            &head(op),
            &row,
            None,
        );
        let record: Value = serde_json::from_str(&line.unwrap()).unwrap();
        assert_eq!(
            json!([
                record["op"],
                record["source"]["snapshot"],
                record["after"]["v"]
            ]),
            expected
        );
    }
}

#[test]
fn the_memory_for_edits_is_bounded() {
    let insert = |letter: &str| {
        diff(
            1,
            &format!("$.{}", letter.repeat(3 << 20)),
            Some(&Value::Null),
        )
    };
    let error = updated(
        &document(&json!({}), false),
        &["a", "b", "c"].map(insert).concat(),
    );
    assert!(error.unwrap_err().contains("too many partial changes"));
}
