//! SQL for random values, most of them at an edge. The server clips what does not fit.

use super::catalog::Column;
use super::cells::Kind;
use super::{Author, literal};

const PIECES: [&str; 16] = [
    "a",
    "Z",
    " ",
    "  ",
    "\"",
    "\\",
    "'",
    "\n\t\r",
    "\u{1}\u{7f}",
    "éÿß€",
    "Жук",
    "αβ",
    "日本語",
    "한글",
    "\u{2028}\u{ffff}",
    "📦\u{10ffff}",
];

const FLOATS: [&str; 12] = [
    "0",
    "-0e0",
    "1.1",
    "-1.5",
    "1e-45",
    "1.17549435e-38",
    "3.402823466e38",
    "16777217",
    "5e-324",
    "1.7976931348623157e308",
    "-1e21",
    "0.000001234",
];

const DATES: [&str; 12] = [
    "0000-00-00",
    "0001-01-01",
    "0999-12-31",
    "1000-01-01",
    "1969-12-31",
    "1970-01-01",
    "2000-02-29",
    "2020-00-00",
    "2020-05-00",
    "2024-02-29",
    "2038-01-19",
    "9999-12-31",
];

const SHAPES: [&str; 4] = [
    "POINT(1 -2.5)",
    "LINESTRING(0 0, 1 1, 2 0.1)",
    "POLYGON((0 0, 4 0, 4 4, 0 0))",
    "GEOMETRYCOLLECTION(POINT(1 1), MULTIPOINT(0 0, 2 2))",
];

const JSON_SCALARS: [&str; 18] = [
    "NULL",
    "TRUE",
    "FALSE",
    "0",
    "-32768",
    "32768",
    "65535",
    "-2147483649",
    "4000000000",
    "18446744073709551615",
    "-9223372036854775808",
    "1.5e0",
    "1e100",
    "-1.5e-10",
    "123.450",
    "DATE '2024-02-29'",
    "TIME '-01:02:03.5'",
    "TIMESTAMP '2024-02-29 13:14:15.000120'",
];

impl Author {
    pub fn value(&mut self, column: &Column) -> String {
        // The column of a foreign key.
        if column.name.starts_with("ref") {
            return "NULL".into();
        }
        if self.one_in(8) {
            return "NULL".into();
        }
        if column.holds_json {
            return self.json_container(3);
        }
        match (column.data_type.as_str(), column.kind) {
            ("year", _) => self.pick(&["0", "1901", "2000", "2155", "69", "70"]).into(),
            ("date", _) => literal(self.pick(&DATES)),
            ("time", _) => {
                let sign = self.pick(&["", "-"]);
                let hours = self.pick(&["00", "00", "23", "100", "838"]);
                format!("'{sign}{hours}:{}'", self.minutes_and_seconds())
            }
            ("enum" | "set", _) if self.has_spoilt_labels && !column.plain_labels => {
                literal(self.pick(&["a", "B", "m1"]))
            }
            ("enum", _) => self.pick(&[0, 1, 1, 2, 3, 10, 255, 256, 300]).to_string(),
            ("set", _) => (self.rng.u64(..) >> self.rng.u8(..64)).to_string(),
            ("uuid", _) => format!("'{}-1234-4abc-8def-{}'", self.hex(4), self.hex(6)),
            ("inet4", _) => literal(self.pick(&["0.0.0.0", "10.1.0.0", "255.255.255.255"])),
            ("inet6", _) => {
                let addresses = [
                    "::",
                    "::1",
                    "2001:db8::",
                    "::ffff:1.2.3.4",
                    "1:0:0:2:0:0:0:3",
                ];
                literal(self.pick(&addresses))
            }
            (_, Kind::Integer | Kind::Bit) => self.integer(),
            (_, Kind::Decimal) => self.decimal(),
            (_, Kind::Float | Kind::Double) if self.rng.bool() => self.pick(&FLOATS).into(),
            (_, Kind::Float | Kind::Double) => {
                format!("{}e{}", self.rng.f64() - 0.3, self.rng.i32(-40..40))
            }
            (_, Kind::Datetime | Kind::Timestamp) => {
                let (date, hour) = (self.pick(&DATES), self.pick(&["00", "03", "23"]));
                format!("'{date} {hour}:{}'", self.minutes_and_seconds())
            }
            (data_type, Kind::Geometry) => {
                let shape = if data_type == "point" {
                    SHAPES[0]
                } else {
                    self.pick(&SHAPES)
                };
                format!(
                    "ST_GeomFromText('{shape}', {})",
                    self.pick(&[0, 3857, 4326])
                )
            }
            (_, Kind::Vector) => format!("TO_VECTOR('[{}, -0.1, 3e38]')", self.rng.f32()),
            (_, Kind::Bytes) => {
                let length = self.pick(&[0, 1, 2, 3, 15, 16, 255, 256, 2000]);
                format!(
                    "X'{}{}'",
                    self.hex(length),
                    self.pick(&["", "00", "20", "0000"])
                )
            }
            (_, Kind::Text | Kind::Json) => self.text_in(column.charset.as_deref()),
        }
    }

    /// Next to a power of two, where every integer type has its limits.
    fn integer(&mut self) -> String {
        let bits = self.pick(&[0, 7, 8, 15, 16, 23, 24, 31, 32, 63, 64]);
        let magnitude = match self.one_in(4) {
            true => i128::from(self.rng.u64(..) >> self.rng.u8(..64)),
            false => (1_i128 << bits) + self.rng.i128(-1..=1),
        };
        (magnitude * self.pick(&[1, 1, -1])).to_string()
    }

    fn decimal(&mut self) -> String {
        let alphabet = self.pick(&["0123456789", "0123456789", "9", "0001", "0"]);
        let mut digits = |most: usize| -> String {
            let most = self.pick(&[1, 10, most]);
            let count = self.rng.usize(1..=most);
            (0..count)
                .map(|_| char::from(self.pick(alphabet.as_bytes())))
                .collect()
        };
        let (whole, fraction) = (digits(35), digits(30));
        format!("{}{whole}.{fraction}", self.pick(&["", "-"]))
    }

    fn minutes_and_seconds(&mut self) -> String {
        let whole = self.pick(&["00:00", "00:01", "14:07", "59:59"]);
        let fraction = self.pick(&["", ".5", ".01", ".000001", ".123456", ".999999"]);
        format!("{whole}{fraction}")
    }

    fn hex(&mut self, bytes: usize) -> String {
        (0..bytes)
            .map(|_| format!("{:02x}", self.rng.u8(..)))
            .collect()
    }

    fn text(&mut self) -> String {
        let count = self.pick(&[0, 1, 1, 3, 8, 100]);
        literal(&(0..count).map(|_| self.pick(&PIECES)).collect::<String>())
    }

    fn text_in(&mut self, charset: Option<&str>) -> String {
        match (charset, self.rng.u8(..12)) {
            // Any bytes at all, of which the server keeps what its charset allows.
            (Some(charset), 0..=3) if !charset.starts_with("utf") && charset != "ucs2" => {
                let length = self.pick(&[1, 2, 2, 4, 30]);
                format!("CONVERT(X'{}' USING {charset})", self.hex(length))
            }
            (_, 4) => format!("REPEAT({}, {})", self.text(), self.pick(&[30, 300])),
            _ => self.text(),
        }
    }

    fn json_container(&mut self, depth: u8) -> String {
        let count = self.rng.usize(..4);
        let items: Vec<_> = (0..count).map(|_| self.json_value(depth - 1)).collect();
        if self.rng.bool() {
            return format!("JSON_ARRAY({})", items.join(", "));
        }
        let keys = ["'a'", "'b c'", "'é\"'"];
        let members: Vec<_> = keys
            .iter()
            .zip(items)
            .map(|(k, v)| format!("{k}, {v}"))
            .collect();
        format!("JSON_OBJECT({})", members.join(", "))
    }

    fn json_value(&mut self, depth: u8) -> String {
        match self.rng.u8(..40) {
            // Past 64 KiB, binary JSON has wider offsets.
            0 => "REPEAT('j', 66000)".into(),
            1..=12 if depth > 0 => self.json_container(depth),
            13..=22 => self.text(),
            _ => self.pick(&JSON_SCALARS).into(),
        }
    }

    /// An edit of the kind that MySQL may log as a difference.
    pub fn json_edit(&mut self, column: &str) -> String {
        let paths = [
            "$.a",
            "$[0]",
            "$[1]",
            "$[9]",
            "$.\"b c\"",
            "$.a[0]",
            "$[0].a",
            "$.new",
        ];
        let mut edit = column.to_owned();
        for _ in 0..self.rng.usize(1..4) {
            let path = self.pick(&paths);
            edit = match self.pick(&["JSON_SET", "JSON_REPLACE", "JSON_REMOVE"]) {
                "JSON_REMOVE" => format!("JSON_REMOVE({edit}, '{path}')"),
                function => format!("{function}({edit}, '{path}', {})", self.json_value(1)),
            };
        }
        edit
    }
}
