//! Whatever the bytes, the result is an error or valid JSON, and the same from both kinds of source.

use binspool_types::row::Special;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::documents::{any_json, document};
use super::*;

fn any_encoding() -> impl Strategy<Value = Encoding> {
    let small = prop_oneof![9 => 0..9u8, 1 => any::<u8>()];
    (0..20usize, small, 0..70u8, any::<bool>()).prop_map(|(kind, small, size, compressed)| {
        let (bytes, digits, length_bytes, max_bytes) =
            (small, small, small.max(2), u16::from(size) * 5);
        [
            Encoding::Int { bytes },
            Encoding::Float,
            Encoding::Double,
            Encoding::Decimal {
                precision: size,
                scale: small,
            },
            Encoding::Bit { bits: size },
            Encoding::Year,
            Encoding::Date,
            Encoding::Time { digits },
            Encoding::DateTime { digits },
            Encoding::Timestamp { digits },
            Encoding::OldTime { digits },
            Encoding::OldDateTime { digits },
            Encoding::OldTimestamp { digits },
            Encoding::Char { max_bytes },
            Encoding::Blob {
                length_bytes,
                compressed,
            },
            Encoding::Enum { bytes },
            Encoding::Set { bytes },
            Encoding::Json { length_bytes },
            Encoding::Geometry { length_bytes },
            Encoding::Vector { length_bytes },
        ][kind]
    })
}

/// Mostly small bytes, and a document with a little damage, so that decoding gets somewhere.
fn any_cell(encoding: Encoding) -> BoxedStrategy<Vec<u8>> {
    let byte = prop_oneof![Just(0), 0..8u8, Just(0x80), any::<u8>()];
    let damage = prop::collection::vec((any::<Index>(), byte.clone()), 0..3);
    let contents = match (encoding, encoding.width()) {
        (Encoding::Json { .. }, _) => (any_json(), any::<bool>(), damage)
            .prop_map(|(value, large, damage)| {
                let mut bytes = document(&value, large);
                for (place, byte) in damage {
                    *place.get_mut(&mut bytes) = byte;
                }
                bytes
            })
            .boxed(),
        (_, Width::Fixed(width)) => prop::collection::vec(byte, usize::from(width)).boxed(),
        (_, Width::Prefixed(_)) => prop::collection::vec(byte, 0..60).boxed(),
    };
    contents
        .prop_map(move |bytes| cell(encoding, &bytes))
        .boxed()
}

/// A column, and two cells of it.
fn any_column() -> impl Strategy<Value = (ColumnLayout, Vec<u8>, Vec<u8>)> {
    use Special::{Bool, Inet4, Inet6, Point, ScaledFloat, Uuid};
    let special = prop::option::of(select(&[Bool, Inet4, Inet6, Point, ScaledFloat, Uuid][..]));
    let labels = prop::collection::vec("[a\"😀]{0,3}", 0..9);
    let traits = (
        "[a\"\\né]{1,40}",
        select(Charset::ALL),
        special,
        labels,
        any::<[bool; 2]>(),
    );
    (any_encoding(), traits).prop_flat_map(
        |(encoding, (name, charset, special, labels, [nullable, unsigned]))| {
            let column = ColumnLayout {
                charset,
                special,
                labels,
                nullable,
                unsigned,
                ..column(&name, encoding)
            };
            (Just(column), any_cell(encoding), any_cell(encoding))
        },
    )
}

fn check(layout: &TableLayout, head: &RowsHead, row: &[u8], keyed: bool, frame: usize) {
    for format in FORMATS {
        let text = render(options(format, keyed), layout, head, row, None);
        assert_eq!(
            text,
            render(options(format, keyed), layout, head, row, Some(frame))
        );
        for line in text.iter().flat_map(|text| text.split_terminator('\n')) {
            let parsed = serde_json::from_str::<serde::de::IgnoredAny>(line);
            assert!(parsed.is_ok(), "{line}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn any_cells((column, old, new) in any_column(), keyed: bool, frame in 1..200usize) {
        let layout = table(vec![column], vec![0]);
        check(&layout, &head(RowOp::Insert), &[&[0][..], &new].concat(), keyed, frame);
        check(&layout, &head(RowOp::Update), &[&[0][..], &old, &[0], &new].concat(), keyed, frame);
        check(&layout, &head(RowOp::PartialUpdate), &[&[0][..], &old, &[1, 1, 0], &new].concat(), keyed, frame);
    }

    #[test]
    fn any_bytes(
        encodings in prop::collection::vec(any_encoding(), 0..5),
        present: [u8; 2],
        op in select(&[RowOp::Insert, RowOp::Update, RowOp::PartialUpdate, RowOp::Delete, RowOp::Read][..]),
        row in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..12),
    ) {
        let layout = table(encodings.into_iter().map(|encoding| column("v", encoding)).collect(), vec![1, 7]);
        let head = RowsHead { first_columns: &present[..1], second_columns: &present[1..], ..head(op) };
        check(&layout, &head, &row, present[0] > 127, 3);
    }
}
