//! A cell's value, in each form that it takes: in the binlog, in a select's result, in JSON and in a target.

use std::net::{Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::filler::{Filler, Texture, put_escaped};
use super::kind::{DIMENSIONS, Kind, LABELS, USUAL_LABELS};
use super::tape::{Recipe, Tape, put_digits, put_int, put_packed, put_packed_bytes};
use crate::rng::Rng;

/// A value means the same under its column's type and under every wider one.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    Null,
    /// Also a decimal without its point, a float in quarters, and the number of a label.
    Number(i128),
    Moment(Moment),
    Filled(Filler),
    /// A seed from which the column's type derives a short value.
    Seed(u64),
}

/// A date, a time, or both.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    date: [u16; 3],
    clock: [u16; 3],
    micros: u32,
    is_negative: bool,
}

impl Value {
    /// Never NULL. A string has fewer than `longest` bytes.
    pub fn draw(kind: Kind, longest: u64, rng: &mut Rng) -> Self {
        let (bits, sign) = (rng.bits(), rng.pick(&[1, -1]));
        let number = |number: u64| Self::Number(number.into());
        let mut filled = |limit: u64| {
            Self::Filled(Filler {
                seed: bits,
                length: if matches!(kind, Kind::Binary(_)) {
                    limit
                } else {
                    rng.skewed(longest.min(limit)) - 1
                },
                binary: matches!(kind, Kind::Binary(_) | Kind::Varbinary(_) | Kind::Blob(_)),
                texture: rng.pick(&[Texture::Varied, Texture::Varied, Texture::Flat]),
            })
        };
        match kind {
            Kind::Char(length)
            | Kind::Varchar(length)
            | Kind::Binary(length)
            | Kind::Varbinary(length) => filled(length.into()),
            Kind::Text(bytes) | Kind::Blob(bytes) => filled(1 << (8 * bytes)),
            Kind::Int(bytes) => {
                Self::Number((bits as i64 >> rng.range(64 - 8 * u64::from(bytes)..=63)).into())
            }
            Kind::Unsigned(bytes) => number(bits >> rng.range(64 - 8 * u64::from(bytes)..=63)),
            Kind::Float | Kind::Double => Self::Number(sign * i128::from((bits % 4000) | 1)),
            Kind::Decimal(precision, _) => {
                let limit = 10_i128.pow(rng.range(1..=precision.into()) as u32);
                Self::Number(sign * (i128::from(bits) * i128::from(rng.bits() >> 2) % limit))
            }
            Kind::Bit(width) => number(bits >> (64 - width)),
            Kind::Year => number(rng.range(1901..=2155)),
            Kind::Enum(count) | Kind::Set(count) => {
                let count = if rng.one_in(4) { count } else { USUAL_LABELS };
                number(match kind {
                    Kind::Enum(_) => rng.range(1..=count.into()),
                    _ => rng.below(1 << count),
                })
            }
            Kind::Date => Self::Moment(Moment::draw(kind, 0, rng)),
            Kind::Time(digits) | Kind::DateTime(digits) | Kind::Timestamp(digits) => {
                Self::Moment(Moment::draw(kind, digits, rng))
            }
            _ => Self::Seed(bits),
        }
    }

    pub fn put_binlog(self, kind: Kind, out: &mut Tape) {
        let bytes = &mut out.bytes;
        match (self, kind) {
            (Self::Null, _) => {}
            (Self::Number(number), Kind::Int(width) | Kind::Unsigned(width)) => {
                put_int(bytes, number as u64, width.into())
            }
            (Self::Number(quarters), Kind::Float) => {
                bytes.extend((quarters as f32 / 4.0).to_le_bytes())
            }
            (Self::Number(quarters), Kind::Double) => {
                bytes.extend((quarters as f64 / 4.0).to_le_bytes())
            }
            (Self::Number(number), Kind::Decimal(precision, scale)) => {
                put_decimal(bytes, number, precision.into(), scale.into())
            }
            (Self::Number(number), Kind::Bit(bits)) => {
                put_big_endian(bytes, number as u64, bits.div_ceil(8).into())
            }
            (Self::Number(year), Kind::Year) => bytes.push((year - 1900) as u8),
            (Self::Number(number), _) => bytes.push(number as u8),
            (Self::Moment(moment), _) => moment.put_binlog(kind, bytes),
            (Self::Filled(filler), _) => {
                put_int(bytes, filler.length, kind.length_width());
                out.add(Recipe::Raw(filler));
            }
            (Self::Seed(seed), _) => {
                let raw = if kind == Kind::Json {
                    binary_json(seed)
                } else {
                    seeded_bytes(kind, seed)
                };
                put_int(bytes, raw.len() as u64, kind.length_width());
                bytes.extend(raw);
            }
        }
    }

    pub fn has_wide_label(self, kind: Kind) -> bool {
        match (self, kind) {
            (Self::Number(number), Kind::Enum(_)) => number > USUAL_LABELS.into(),
            (Self::Number(bits), Kind::Set(_)) => bits >> USUAL_LABELS != 0,
            _ => false,
        }
    }

    /// The edits that make this JSON document of any other.
    pub fn put_edits(self, out: &mut Vec<u8>) {
        const REPLACE: u8 = 0;
        let Self::Seed(seed) = self else {
            unreachable!("{self:?} is no document")
        };
        let (word, mut edits) = (word(seed), Vec::new());
        let number = [&[5][..], &(seed as i16).to_le_bytes()].concat();
        let text = [&[12, word.len() as u8], word.as_bytes()].concat();
        for (path, value) in [(b"$.n", number), (b"$.s", text)] {
            edits.push(REPLACE);
            put_packed_bytes(&mut edits, path);
            put_packed_bytes(&mut edits, &value);
        }
        put_int(out, edits.len() as u64, Kind::Json.length_width());
        out.extend(edits);
    }

    /// As a prepared statement's result has it.
    pub fn put_selected(self, kind: Kind, out: &mut Tape) {
        let bytes = &mut out.bytes;
        match (self, kind) {
            (Self::Number(number), Kind::Int(3) | Kind::Unsigned(3)) => {
                put_int(bytes, number as u64, 4)
            }
            (Self::Number(number), Kind::Year) => put_int(bytes, number as u64, 2),
            (Self::Number(number), Kind::Enum(_) | Kind::Set(_)) => {
                put_int(bytes, number as u64, 8)
            }
            (Self::Number(_), Kind::Decimal(..)) => {
                put_packed_bytes(bytes, &self.stored(kind).unwrap_or_default())
            }
            (Self::Number(_), Kind::Bit(bits)) => {
                bytes.push(bits.div_ceil(8));
                self.put_binlog(kind, out);
            }
            (Self::Null | Self::Number(_), _) => self.put_binlog(kind, out),
            (Self::Moment(moment), _) => moment.put_selected(kind, bytes),
            (Self::Filled(filler), _) => {
                put_packed(bytes, filler.length);
                out.add(Recipe::Raw(filler));
            }
            (Self::Seed(seed), _) => put_packed_bytes(bytes, &seeded_bytes(kind, seed)),
        }
    }

    /// In the `json` format.
    pub fn put_json(self, kind: Kind, out: &mut Tape) {
        let is_bare = match self {
            Self::Null => true,
            Self::Number(_) => !matches!(kind, Kind::Decimal(..) | Kind::Enum(_) | Kind::Set(_)),
            _ => matches!(kind, Kind::Geometry | Kind::Vector),
        };
        let quote: &[u8] = if is_bare { b"" } else { b"\"" };
        out.put(quote);
        match (self, kind) {
            (Self::Null, _) => out.put(b"null"),
            (Self::Number(number), Kind::Enum(_)) => {
                out.put(LABELS[number as usize - 1].as_bytes())
            }
            (Self::Number(bits), Kind::Set(_)) => {
                let chosen = (0..LABELS.len()).filter(|at| bits >> at & 1 == 1);
                out.put(
                    chosen
                        .map(|at| LABELS[at])
                        .collect::<Vec<_>>()
                        .join(",")
                        .as_bytes(),
                );
            }
            (Self::Number(number), _) => put_number(&mut out.bytes, number, kind),
            (Self::Moment(moment), _) => {
                moment.put_text(kind, b'T', &mut out.bytes);
                out.put(if matches!(kind, Kind::Timestamp(_)) {
                    b"Z"
                } else {
                    b""
                });
            }
            (Self::Filled(filler), _) => out.add(Recipe::Json(filler)),
            (Self::Seed(seed), Kind::Geometry) => {
                let wkb = STANDARD.encode(&seeded_bytes(kind, seed)[4..]);
                out.put(format!(r#"{{"wkb":"{wkb}","srid":null}}"#).as_bytes());
            }
            (Self::Seed(seed), Kind::Vector) => {
                let [x, y] = coordinates(seed);
                out.put(format!("[{x},{y}]").as_bytes());
            }
            (Self::Seed(seed), Kind::Latin1) => {
                let text: String = seeded_bytes(kind, seed)
                    .into_iter()
                    .map(char::from)
                    .collect();
                out.put(text.as_bytes());
            }
            (Self::Seed(_), _) => {
                put_escaped(&mut out.bytes, &self.stored(kind).unwrap_or_default())
            }
        }
        out.put(quote);
    }

    /// What a literal for it holds between its quotes. `None` is NULL.
    pub fn stored(self, kind: Kind) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        match self {
            Self::Null => return None,
            Self::Number(number) => put_number(&mut out, number, kind),
            Self::Moment(moment) => moment.put_text(kind, b' ', &mut out),
            Self::Filled(filler) => {
                let mut tape = Tape::default();
                tape.add(Recipe::Raw(filler));
                tape.play(|piece| out.extend_from_slice(piece));
            }
            Self::Seed(seed) => {
                let address = address(seed);
                let hex = || format!("{address:032x}");
                out = match kind {
                    Kind::Inet4 => Ipv4Addr::from_bits((address >> 96) as u32)
                        .to_string()
                        .into(),
                    Kind::Inet6 => Ipv6Addr::from_bits(address).to_string().into(),
                    Kind::Uuid => [0..8, 8..12, 12..16, 16..20, 20..32]
                        .map(|part| hex()[part].to_owned())
                        .join("-")
                        .into(),
                    _ => seeded_bytes(kind, seed),
                };
            }
        }
        Some(out)
    }
}

impl Moment {
    fn draw(kind: Kind, digits: u8, rng: &mut Rng) -> Self {
        let (years, most_hours) = match kind {
            Kind::Timestamp(_) => (1971..=2037, 23),
            Kind::Time(_) => (0..=0, 837),
            _ => (1000..=9999, 23),
        };
        Self {
            date: [years, 1..=12, 1..=28].map(|range| rng.range(range) as u16),
            clock: [0..=most_hours, 0..=59, 1..=59].map(|range| rng.range(range) as u16),
            micros: rng.below(10_u64.pow(digits.into())) as u32 * 10_u32.pow(6 - u32::from(digits)),
            is_negative: matches!(kind, Kind::Time(_)) && rng.one_in(3),
        }
    }

    fn put_binlog(self, kind: Kind, out: &mut Vec<u8>) {
        let ([year, month, day], [hour, minute, second]) =
            (self.date.map(u64::from), self.clock.map(u64::from));
        let (Kind::Time(digits) | Kind::DateTime(digits) | Kind::Timestamp(digits)) = kind else {
            return put_int(out, year << 9 | month << 5 | day, 3);
        };
        let width = usize::from(digits.div_ceil(2));
        let fraction = u64::from(self.micros) / 100_u64.pow(3 - width as u32);
        let clock = hour << 12 | minute << 6 | second;
        match kind {
            Kind::Time(_) => {
                let (zero, size) = (1 << (8 * width + 23), clock << (8 * width) | fraction);
                return put_big_endian(
                    out,
                    if self.is_negative {
                        zero - size
                    } else {
                        zero + size
                    },
                    3 + width,
                );
            }
            Kind::DateTime(_) => put_big_endian(
                out,
                1 << 39 | (year * 13 + month) << 22 | day << 17 | clock,
                5,
            ),
            _ => {
                const BEFORE_MONTH: [u64; 12] =
                    [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];
                let leap_days = (year - 1969 + u64::from(month > 2)) / 4;
                let days =
                    (year - 1970) * 365 + leap_days + BEFORE_MONTH[month as usize - 1] + day - 1;
                put_big_endian(out, ((days * 24 + hour) * 60 + minute) * 60 + second, 4);
            }
        }
        put_big_endian(out, fraction, width);
    }

    fn put_selected(self, kind: Kind, out: &mut Vec<u8>) {
        let ([year, month, day], [hour, minute, second]) = (self.date, self.clock);
        let mut fields = Vec::new();
        if let Kind::Time(_) = kind {
            fields.push(self.is_negative.into());
            fields.extend(u32::from(hour / 24).to_le_bytes());
        } else {
            fields.extend(year.to_le_bytes());
            fields.extend([month as u8, day as u8]);
        }
        if kind != Kind::Date {
            fields.extend([(hour % 24) as u8, minute as u8, second as u8]);
            fields.extend(self.micros.to_le_bytes());
        }
        put_packed_bytes(out, &fields);
    }

    fn put_text(self, kind: Kind, separator: u8, out: &mut Vec<u8>) {
        let put = |out: &mut Vec<u8>, numbers: [u16; 3], joint| {
            for number in numbers {
                put_digits(out, number.into(), 2);
                out.push(joint);
            }
            out.pop();
        };
        let digits = match kind {
            Kind::Time(digits) => {
                out.extend(self.is_negative.then_some(b'-'));
                digits
            }
            Kind::DateTime(digits) | Kind::Timestamp(digits) => {
                put(out, self.date, b'-');
                out.push(separator);
                digits
            }
            _ => return put(out, self.date, b'-'),
        };
        put(out, self.clock, b':');
        if digits > 0 {
            out.push(b'.');
            put_digits(
                out,
                (self.micros / 10_u32.pow(6 - u32::from(digits))).into(),
                digits.into(),
            );
        }
    }
}

fn put_number(out: &mut Vec<u8>, number: i128, kind: Kind) {
    out.extend((number < 0).then_some(b'-'));
    let size = number.unsigned_abs();
    match kind {
        Kind::Float | Kind::Double => out.extend((size as f64 / 4.0).to_string().bytes()),
        Kind::Decimal(_, scale @ 1..) => {
            let unit = 10_u128.pow(scale.into());
            out.extend(format!("{}.{:02$}", size / unit, size % unit, scale.into()).bytes());
        }
        Kind::Decimal(..) => out.extend(size.to_string().bytes()),
        _ => put_digits(out, size as u64, 1),
    }
}

/// Nine digits take four bytes, and the groups are counted from the point.
fn put_decimal(out: &mut Vec<u8>, number: i128, precision: u32, scale: u32) {
    const WIDTHS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
    let whole = precision - scale;
    let nines = std::iter::repeat_n(9, (whole / 9 + scale / 9) as usize);
    let (start, mut left) = (out.len(), precision);
    for digits in [whole % 9].into_iter().chain(nines).chain([scale % 9]) {
        left -= digits;
        let group = (number.unsigned_abs() / 10_u128.pow(left) % 10_u128.pow(digits)) as u64;
        put_big_endian(
            out,
            if number < 0 { !group } else { group },
            WIDTHS[digits as usize],
        );
    }
    out[start] ^= 0x80;
}

fn put_big_endian(out: &mut Vec<u8>, number: u64, width: usize) {
    out.extend_from_slice(&number.to_be_bytes()[8 - width..]);
}

fn coordinates(seed: u64) -> [f32; DIMENSIONS] {
    [seed, seed >> 32].map(|bits| ((bits % 400) | 1) as f32 / 4.0)
}

/// A valid UUID with no zero byte, so that nothing is left out of its stored or its written form.
fn address(seed: u64) -> u128 {
    let bits = (u128::from(seed) * 0x1_0000_0000_0000_0001) | u128::from_ne_bytes([1; 16]);
    bits & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62
}

fn word(seed: u64) -> String {
    format!("w{:x}", seed >> 40)
}

/// What a snapshot's select gives.
fn seeded_bytes(kind: Kind, seed: u64) -> Vec<u8> {
    match kind {
        Kind::Latin1 => [word(seed).as_bytes(), b"\xe9\xdf"].concat(),
        Kind::Json => format!(r#"{{"n": {}, "s": "{}"}}"#, seed as i16, word(seed)).into(),
        Kind::Geometry => {
            let [x, y] = coordinates(seed).map(|it| f64::from(it).to_le_bytes());
            [&[0, 0, 0, 0, 1, 1, 0, 0, 0][..], &x, &y].concat()
        }
        Kind::Vector => coordinates(seed).map(f32::to_le_bytes).concat(),
        Kind::Inet4 => address(seed).to_be_bytes()[..4].to_vec(),
        _ => address(seed).to_be_bytes().to_vec(),
    }
}

/// A small object: its count and size, where its keys lie, an inlined number, and where its string lies.
fn binary_json(seed: u64) -> Vec<u8> {
    let (word, [low, high]) = (word(seed), (seed as i16).to_le_bytes());
    let length = word.len() as u8;
    let head = [
        0,
        2,
        0,
        21 + length,
        0,
        18,
        0,
        1,
        0,
        19,
        0,
        1,
        0,
        5,
        low,
        high,
        12,
        20,
        0,
    ];
    [&head[..], b"ns", &[length], word.as_bytes()].concat()
}
