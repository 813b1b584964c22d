//! Whole records, and how they reach the sink.

use std::io;

use serde_json::{Value, json};

use super::*;

fn bytes_table(names: &[&str]) -> TableLayout {
    let byte = |name: &&str| column(name, Encoding::Int { bytes: 1 });
    table(names.iter().map(byte).collect(), vec![0])
}

fn records(
    options: EncoderOptions,
    layout: &TableLayout,
    head: &RowsHead,
    rows: &[u8],
) -> Vec<Value> {
    let text = render(options, layout, head, rows, None).unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn json_numbers_its_changes_and_marks_the_last() {
    let two = RowsHead {
        count: 2,
        ..head(RowOp::Update)
    };
    let text = render(
        EncoderOptions::default(),
        &bytes_table(&["id", "n"]),
        &two,
        &[0, 1, 2, 2, 1, 0, 3, 4, 0, 5, 4],
        None,
    );
    let source = r#""source":{"db":"d","table":"t","server_id":0,"gtid":null,"file":"binlog.000007","pos":380,"ts_ms":1700000000000}"#;
    assert_eq!(
        text.unwrap(),
        format!(
            r#"{{"op":"u","before":{{"id":1,"n":2}},"after":{{"id":1,"n":null}},{source},"txn":17,"index":0,"last":false}}
{{"op":"u","before":{{"id":3,"n":4}},"after":{{"id":5,"n":4}},{source},"txn":17,"index":1,"last":true}}
"#
        )
    );
}

#[test]
fn a_change_of_key_is_a_delete_a_tombstone_and_a_create() {
    // The after image is minimal, so the create takes `n` from the before image.
    let minimal = RowsHead {
        second_columns: &[1],
        ..head(RowOp::Update)
    };
    let lines = records(
        options(Format::Json, true),
        &bytes_table(&["id", "n"]),
        &minimal,
        &[0, 1, 9, 0, 2],
    );
    let gist = |line: &Value| {
        json!([
            line["topic"],
            line["key"],
            line["value"]["op"],
            line["value"]["after"],
            line["value"]["last"]
        ])
    };
    assert_eq!(
        lines.iter().map(gist).collect::<Vec<_>>(),
        [
            json!(["binspool.d.t", {"id": 1}, "d", null, false]),
            json!(["binspool.d.t", {"id": 1}, null, null, null]),
            json!(["binspool.d.t", {"id": 2}, "c", {"id": 2, "n": 9}, true]),
        ]
    );
}

#[test]
fn a_minimal_update_takes_its_key_from_the_before_image() {
    let layout = bytes_table(&["id", "n"]);
    let mut minimal = RowsHead {
        first_columns: &[1],
        second_columns: &[2],
        ..head(RowOp::Update)
    };
    let line = &records(
        options(Format::Json, true),
        &layout,
        &minimal,
        &[0, 1, 0, 9],
    )[0];
    assert_eq!(
        [&line["key"], &line["value"]["after"]],
        [&json!({"id": 1}), &json!({"n": 9})]
    );
    minimal.first_columns = &[2];
    let error = render(
        options(Format::Json, true),
        &layout,
        &minimal,
        &[0, 1, 0, 9],
        None,
    )
    .unwrap_err();
    assert!(
        error.starts_with("a change lacks the key column d.t.id"),
        "{error}"
    );
}

#[test]
fn no_format_names_a_hidden_or_excluded_column() {
    let mut layout = bytes_table(&["id", "secret1", "secret2", "n"]);
    let columns = std::sync::Arc::make_mut(&mut layout.columns);
    columns[1].presence = Presence::Hidden;
    columns[2].presence = Presence::Excluded;
    layout.key.push(1);
    for format in FORMATS {
        let text = render(
            options(format, true),
            &layout,
            &head(RowOp::Update),
            &[4, 1, 77, 5, 4, 1, 78, 6],
            None,
        )
        .unwrap();
        assert!(
            text.contains("\"n\"") && !text.contains("secret") && !text.contains("77"),
            "{text}"
        );
    }
}

#[test]
fn null_bits_reach_past_one_word() {
    let names: Vec<_> = (0..70).map(|n| n.to_string()).collect();
    let layout = bytes_table(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let row = [&[0xff; 8][..], &[0xfd, 42]].concat();
    let after = &records(
        EncoderOptions::default(),
        &layout,
        &head(RowOp::Insert),
        &row,
    )[0]["after"];
    assert_eq!(
        [&after["64"], &after["65"], &after["66"]],
        [&Value::Null, &json!(42), &Value::Null]
    );
}

/// Keeps each write apart, and refuses any after the `allowed` first.
struct Sink<'a> {
    writes: &'a mut Vec<Vec<u8>>,
    allowed: usize,
}

impl io::Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.writes.len() == self.allowed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.writes.push(bytes.to_vec());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_dates(rows: &[u8], allowed: usize) -> (Result<(), ChangeError>, Vec<Vec<u8>>) {
    let layout = table(vec![column("v", Encoding::Date)], vec![]);
    let head = RowsHead {
        count: rows.len() as u64 / 4,
        ..head(RowOp::Insert)
    };
    let mut writes = Vec::new();
    let mut out = Output::new(
        Box::new(Sink {
            writes: &mut writes,
            allowed,
        }),
        500,
    );
    let result = with_changes(&layout, &head, rows, None, |changes| {
        encoder(&EncoderOptions::default()).encode(changes, Destination::Lines(&mut out))
    });
    out.flush().unwrap();
    drop(out);
    (result, writes)
}

#[test]
fn the_sink_gets_whole_lines_even_when_a_row_is_bad() {
    let rows = [vec![0; 4 * 50], vec![0, 0xff, 0xff, 0xff]].concat();
    let (result, writes) = write_dates(&rows, usize::MAX);
    assert!(matches!(result, Err(ChangeError::Malformed(_))));
    assert!(writes.len() > 10 && writes.iter().all(|write| write.ends_with(b"}\n")));
    assert_eq!(
        writes
            .concat()
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count(),
        50
    );
}

#[test]
fn a_refusal_ends_the_rows() {
    let (result, writes) = write_dates(&[0; 4 * 50], 2);
    assert!(
        matches!(result, Err(ChangeError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe)
    );
    assert_eq!(writes.len(), 2);
}

#[test]
fn an_update_has_each_mix_of_absent_null_kept_and_changed_columns() {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    /// Two bits for each column: absent, null, or the value 2 or 3.
    fn image(mix: u8) -> (u8, Vec<u8>, String) {
        let (mut present, mut bytes, mut fields) = (0, vec![0], Vec::new());
        for (nth, name) in NAMES.iter().enumerate() {
            let state = mix >> (2 * nth) & 3;
            present |= u8::from(state > 0) << nth;
            if state == 1 {
                bytes[0] |= 1 << fields.len();
                fields.push(format!("\"{name}\":null"));
            } else if state > 1 {
                bytes.push(state);
                fields.push(format!("\"{name}\":{state}"));
            }
        }
        (present, bytes, fields.join(","))
    }
    let columns = NAMES.map(|name| column(name, Encoding::Int { bytes: 1 }));
    let layout = table(columns.into(), vec![]);
    for (old, new) in (1..64).flat_map(|old| (1..64).map(move |new| (image(old), image(new)))) {
        let head = RowsHead {
            first_columns: &[old.0],
            second_columns: &[new.0],
            ..head(RowOp::Update)
        };
        let row = [old.1, new.1].concat();
        let line = render(options(Format::Json, false), &layout, &head, &row, None).unwrap();
        let expected = format!(r#""before":{{{}}},"after":{{{}}},"#, old.2, new.2);
        assert!(line.contains(&expected), "{line} lacks {expected}");
    }
}
