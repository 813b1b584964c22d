//! Records and documents, which sinks get in place of lines.

use super::*;

const INT: Encoding = Encoding::Int { bytes: 1 };
const VARCHAR: Encoding = Encoding::VarChar {
    max_bytes: 40,
    compressed: false,
};

fn text_column(name: &str) -> ColumnLayout {
    ColumnLayout {
        charset: Charset::Latin1,
        ..column(name, VARCHAR)
    }
}

#[test]
fn records_are_the_parts_of_keyed_lines() {
    let key_change = [
        &[0][..],
        &cell(VARCHAR, b"},\"value\":"),
        &[1, 0],
        &cell(VARCHAR, b"b"),
        &[2],
    ]
    .concat();
    for (format, key) in FORMATS
        .into_iter()
        .flat_map(|it| [(it, vec![0]), (it, vec![])])
    {
        let (layout, head) = (
            table(vec![text_column("k"), column("v", INT)], key),
            head(RowOp::Update),
        );
        let mut joined = String::new();
        let each = &mut |Record { topic, key, value }: Record| {
            let [key, value] =
                [key, value].map(|json| str::from_utf8(json.unwrap_or(b"null")).unwrap());
            joined += &format!("{{\"topic\":\"{topic}\",\"key\":{key},\"value\":{value}}}\n");
            Ok(())
        };
        with_changes(&layout, &head, &key_change, None, |changes| {
            encoder(&options(format, true)).encode(changes, Destination::Records(each))
        })
        .unwrap();
        assert_eq!(
            Ok(joined),
            render(options(format, true), &layout, &head, &key_change, None)
        );
    }
}

fn documents(layout: &TableLayout, op: RowOp, row: &[u8]) -> Vec<(Option<String>, Option<String>)> {
    let mut found = Vec::new();
    let each = &mut |KeyedDocument { id, body }: KeyedDocument| {
        found.push((
            id.map(str::to_owned),
            body.map(|it| String::from_utf8(it.to_vec()).unwrap()),
        ));
        Ok(())
    };
    with_changes(layout, &head(op), row, None, |changes| {
        match &mut changes.content {
            Content::Rows(rows) => DocumentEncoder::default().encode(rows, each).unwrap(),
            Content::Statement(_) => unreachable!(),
        }
    });
    found
}

#[test]
fn a_document_id_is_the_only_key_value_as_text_or_an_array_in_the_keys_order() {
    let labelled = |encoding| ColumnLayout {
        labels: vec!["\"x".into(), "y".into()],
        ..column("m", encoding)
    };
    let columns = vec![
        text_column("t"),
        column("i", INT),
        column("d", Encoding::Date),
        labelled(Encoding::Enum { bytes: 1 }),
        labelled(Encoding::Set { bytes: 1 }),
    ];
    let row = [
        &[0][..],
        &cell(VARCHAR, b"\"a,\xe9\""),
        &[7],
        &[0x21, 0xa0, 0x0f],
        &[1, 3],
    ]
    .concat();
    for (key, id) in [
        (vec![0], Some("\"a,é\"")),
        (vec![1], Some("7")),
        (vec![2], Some("2000-01-01")),
        (vec![3], Some("\"x")),
        (vec![4], Some("\"x,y")),
        (vec![1, 0], Some(r#"[7,"\"a,é\""]"#)),
        (vec![], None),
    ] {
        let found = documents(&table(columns.clone(), key), RowOp::Delete, &row);
        assert_eq!(found, [(id.map(str::to_owned), None)]);
    }
}

#[test]
fn a_change_of_key_deletes_the_old_document() {
    let layout = table(vec![column("k", INT), column("v", INT)], vec![0]);
    let expected = [
        (Some("1".into()), None),
        (Some("2".into()), Some(r#"{"k":2,"v":5}"#.into())),
    ];
    assert_eq!(
        documents(&layout, RowOp::Update, &[0, 1, 5, 0, 2, 5]),
        expected
    );
}
