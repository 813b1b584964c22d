use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::{DeflateEncoder, ZlibEncoder};
use proptest::prelude::*;

use super::*;

fn plain(format: Format, encoding: Encoding, bytes: &[u8]) -> String {
    encoded(format, column("v", encoding), bytes).unwrap()
}

#[test]
fn old_temporal_formats() {
    let big_endian = |number: u64, width: usize| number.to_be_bytes()[8 - width..].to_vec();
    let seconds = ((((2024 * 13 + 2) * 32 + 29) * 24 + 13) * 60 + 14) * 60 + 15;
    for (encoding, bytes, text) in [
        (
            Encoding::OldTime { digits: 0 },
            (-8_385_959i32).to_le_bytes()[..3].to_vec(),
            "-838:59:59",
        ),
        (
            Encoding::OldTime { digits: 1 },
            big_endian(30_204_000 - 15, 4),
            "-00:00:01.5",
        ),
        (
            Encoding::OldDateTime { digits: 0 },
            20_240_229_131_415u64.to_le_bytes().to_vec(),
            "2024-02-29T13:14:15",
        ),
        (
            Encoding::OldDateTime { digits: 3 },
            big_endian(seconds * 1000 + 7, 7),
            "2024-02-29T13:14:15.007",
        ),
        (
            Encoding::OldTimestamp { digits: 0 },
            vec![1, 0, 0, 0],
            "1970-01-01T00:00:01Z",
        ),
        (
            Encoding::OldTimestamp { digits: 1 },
            vec![0, 0, 0, 1, 9],
            "1970-01-01T00:00:01.9Z",
        ),
        (
            Encoding::Timestamp { digits: 0 },
            vec![0xff; 4],
            "2106-02-07T06:28:15Z",
        ),
    ] {
        assert_eq!(plain(Format::Json, encoding, &bytes), format!("\"{text}\""));
    }
}

#[test]
fn floats_have_the_digits_of_java_17() {
    for (number, text) in [
        (0.001, "0.001"),
        (1e-4, "1.0E-4"),
        (-1e7, "-1.0E7"),
        (123_456_792.0, "1.23456792E8"),
        (f32::MAX, "3.4028235E38"),
        (f32::MIN_POSITIVE, "1.17549435E-38"),
        (f32::from_bits(1), "1.4E-45"),
        (f32::NAN, "\"NaN\""),
    ] {
        assert_eq!(
            plain(Format::Debezium, Encoding::Float, &number.to_le_bytes()),
            text
        );
    }
    assert_eq!(
        plain(Format::Debezium, Encoding::Double, &1u64.to_le_bytes()),
        "4.9E-324"
    );
}

#[test]
fn members_without_labels_are_numbers_and_unknown_members_are_refused() {
    let mut labelled = column("v", Encoding::Enum { bytes: 1 });
    assert_eq!(encoded(Format::Json, labelled.clone(), &[2]).unwrap(), "2");
    labelled.labels = vec!["a".to_owned()];
    assert_eq!(
        encoded(Format::Json, labelled.clone(), &[0]).unwrap(),
        "\"\""
    );
    assert_eq!(
        encoded(Format::Maxwell, labelled.clone(), &[0]).unwrap(),
        "null"
    );
    assert!(
        encoded(Format::Json, labelled, &[2])
            .unwrap_err()
            .contains("lacks")
    );
}

#[test]
fn char_loses_its_spaces_and_binary_regains_its_zeros() {
    let mut fixed = column("v", Encoding::Char { max_bytes: 8 });
    assert_eq!(
        encoded(Format::Json, fixed.clone(), b"\x01").unwrap(),
        "\"AQAAAAAAAAA=\""
    );
    for (charset, bytes) in [
        (Charset::Latin1, &b" a  "[..]),
        (Charset::Utf16, b"\0 \0a\0 "),
    ] {
        fixed.charset = charset;
        assert_eq!(
            encoded(Format::Json, fixed.clone(), bytes).unwrap(),
            "\" a\""
        );
    }
}

#[test]
fn compressed_columns_inflate_to_their_stated_length() {
    let contents: Vec<u8> = (0..200_000u32)
        .map(|n| ((n % 1000).pow(2) >> 4) as u8)
        .collect();
    let mut raw = DeflateEncoder::new(vec![0x8b, 0x03, 0x0d, 0x40], Compression::fast());
    let mut wrapped = ZlibEncoder::new(vec![0x83, 0x03, 0x0d, 0x40], Compression::fast());
    raw.write_all(&contents).unwrap();
    wrapped.write_all(&contents).unwrap();
    let encoding = Encoding::Blob {
        length_bytes: 4,
        compressed: true,
    };
    let expected = format!("\"{}\"", STANDARD.encode(&contents));
    assert!(plain(Format::Json, encoding, &[&[0][..], &contents].concat()) == expected);
    for stored in [raw.finish().unwrap(), wrapped.finish().unwrap()] {
        assert!(plain(Format::Json, encoding, &stored) == expected);
        let with_length = |low| [&stored[..3], &[low], &stored[4..]].concat();
        for damaged in [
            stored[..stored.len() - 9].to_vec(),
            with_length(0x3f),
            with_length(0x41),
        ] {
            let error = encoded(Format::Json, column("v", encoding), &damaged).unwrap_err();
            assert_eq!(error, "a compressed column is damaged");
        }
    }
}

#[test]
fn a_decimal_of_no_digits_takes_no_sign_from_the_next_byte() {
    let encoding = Encoding::Decimal {
        precision: 0,
        scale: 0,
    };
    assert_eq!(plain(Format::Maxwell, encoding, &[]), "0");
}

/// Packs digits as the server does.
fn decimal_bytes(negative: bool, whole: &str, fraction: &str) -> Vec<u8> {
    let groups = whole
        .as_bytes()
        .rchunks(9)
        .rev()
        .chain(fraction.as_bytes().chunks(9));
    let mut bytes = Vec::new();
    for group in groups {
        let value: u32 = str::from_utf8(group).unwrap().parse().unwrap();
        let stored = if negative { !value } else { value };
        bytes.extend(&stored.to_be_bytes()[4 - [0, 1, 1, 2, 2, 3, 3, 4, 4, 4][group.len()]..]);
    }
    bytes[0] ^= 0x80;
    bytes
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn integers_are_exact(bits: u64, shift in 0..64u32) {
        let mut integer = column("v", Encoding::Int { bytes: 8 });
        let signed = bits as i64 >> shift;
        assert_eq!(plain(Format::Json, integer.encoding, &signed.to_le_bytes()), signed.to_string());
        integer.unsigned = true;
        let unsigned = bits >> shift;
        assert_eq!(encoded(Format::Json, integer, &unsigned.to_le_bytes()), Ok(unsigned.to_string()));
    }

    #[test]
    fn floats_read_back_the_same(double in prop::num::f64::NORMAL | prop::num::f64::SUBNORMAL, single in prop::num::f32::NORMAL) {
        for format in [Format::Json, Format::Debezium] {
            assert_eq!(plain(format, Encoding::Double, &double.to_le_bytes()).parse(), Ok(double));
            assert_eq!(plain(format, Encoding::Float, &single.to_le_bytes()).parse(), Ok(single));
        }
    }

    #[test]
    fn decimals_keep_every_digit(negative: bool, whole in "0{0,12}[0-9]{0,22}", fraction in "[0-9]{0,30}") {
        let digits = format!("{whole}{fraction}");
        prop_assume!(!digits.trim_start_matches('0').is_empty());
        let encoding = Encoding::Decimal { precision: digits.len() as u8, scale: fraction.len() as u8 };
        let bytes = decimal_bytes(negative, &whole, &fraction);
        let sign = if negative { "-" } else { "" };
        let text = format!("{sign}{:0>1}.{fraction}", whole.trim_start_matches('0'));
        assert_eq!(plain(Format::Maxwell, encoding, &bytes), text.trim_end_matches('.'));
        if let Ok(unscaled) = format!("{sign}{digits}").parse::<i128>() {
            let needed = (if negative { !unscaled } else { unscaled }).checked_ilog2().map_or(1, |top| (top + 1) / 8 + 1);
            let expected = STANDARD.encode(&unscaled.to_be_bytes()[16 - needed as usize..]);
            assert_eq!(plain(Format::Debezium, encoding, &bytes), format!("\"{expected}\""));
        }
    }

    #[test]
    fn text_reads_back_the_same(text in "([a-u !#\\[\\]]{0,20}[\\x00-\\x1f\"\\\\é中😀\u{7f}]?){0,12}") {
        let mut utf8 = column("v", BLOB);
        utf8.charset = Charset::Utf8mb4;
        for format in [Format::Json, Format::Debezium] {
            let json = encoded(format, utf8.clone(), text.as_bytes()).unwrap();
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
            assert!(format == Format::Json || !json.contains('😀'));
        }
    }
}

#[test]
fn characters_and_base64_survive_page_edges() {
    let text = "aé中😀".repeat(40_000);
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for (charset, bytes, expected) in [
        (Charset::Utf8mb4, text.as_bytes(), &text),
        (Charset::Utf16, &utf16, &text),
        (
            Charset::Gb18030,
            &b"a\xa8\xa6\xd6\xd0\x94\x39\xfc\x36".repeat(40_000),
            &text,
        ),
        (Charset::Binary, text.as_bytes(), &STANDARD.encode(&text)),
    ] {
        let long = ColumnLayout {
            charset,
            ..column("v", BLOB)
        };
        assert!(
            encoded(Format::Json, long, bytes) == Ok(format!("\"{expected}\"")),
            "{charset:?}"
        );
    }
}

#[test]
fn a_vector_of_odd_length_is_base64() {
    let vector = Encoding::Vector { length_bytes: 4 };
    for format in [Format::Json, Format::Canal] {
        assert_eq!(plain(format, vector, b"abcde"), r#""YWJjZGU=""#);
    }
}
