//! `--key`: finds the changes of one row.

use std::collections::BTreeMap;
use std::str::FromStr;

use binspool_formats::ColumnEncoder;
use binspool_log::disk::Disk;
use binspool_log::read::{GroupReader, Listed};
use binspool_types::error::ChangeError;
use binspool_types::print::Output;
use binspool_types::row::{Encoding, Presence, RowOp, TableLayout};
use binspool_types::value::source::RowSource;
use binspool_types::value::{self, Cell, Row, Side};
use serde_json::value::RawValue;

/// No key is longer.
const LONGEST_KEY: u64 = 4 << 10;
const LONGEST_SHOWN: u64 = 100;
/// The most changes that are shown of one transaction.
const MOST_SHOWN: usize = 20;

/// Each column's value, as the `json` format prints it but without quotes, so that `7` and `"7"` both do.
#[derive(Clone)]
pub struct RowKey(Vec<(String, Option<String>)>);

pub struct KeySearch {
    key: RowKey,
    reader: GroupReader,
    found: Vec<String>,
    /// Whether some table has had the key's columns. `None` before the first table.
    has_met_columns: Option<bool>,
}

/// What is kept for each table.
struct TableEncoders {
    /// For each of the layout's columns.
    columns: Vec<ColumnEncoder>,
    /// Where the key's columns are, if it has them all.
    key: Option<Vec<usize>>,
}

impl FromStr for RowKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let values = serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok();
        let values = (values.filter(|it| !it.is_empty()))
            .ok_or(r#"expected a JSON object of columns and their values, such as '{"id":7}'"#)?;
        let pair = |(name, value): (String, &RawValue)| (name, unquoted(value.get().as_bytes()));
        Ok(Self(values.into_iter().map(pair).collect()))
    }
}

/// `None` for null.
fn unquoted(json: &[u8]) -> Option<String> {
    match json {
        b"null" => None,
        [b'"', ..] => serde_json::from_slice(json).ok(),
        _ => Some(String::from_utf8_lossy(json).into_owned()),
    }
}

impl KeySearch {
    pub fn new(key: RowKey, reader: GroupReader) -> Self {
        Self {
            key,
            reader,
            found: Vec::new(),
            has_met_columns: None,
        }
    }

    pub fn has_only_met_other_columns(&self) -> bool {
        self.has_met_columns == Some(false)
    }

    /// A line for each change that has the key before or after it.
    pub fn find(&mut self, disk: &mut dyn Disk, listed: &Listed) -> Result<&[String], ChangeError> {
        let (key, found, mut out) = (&self.key, &mut self.found, Output::growing());
        found.clear();
        self.reader
            .forward(disk, &listed.records, &mut |mut rows| {
                let (table, op) = (rows.table, rows.head.op);
                let encoders = table
                    .memo
                    .get_or_init(|| TableEncoders::new(&table.layout, key));
                *self.has_met_columns.get_or_insert(false) |= encoders.key.is_some();
                let Some(columns) = encoders.key.as_ref().filter(|_| found.len() <= MOST_SHOWN)
                else {
                    return Ok(());
                };
                let is_update = matches!(op, RowOp::Update | RowOp::PartialUpdate);
                let mut cursor = rows.cursor();
                while let Some(mut row) = cursor.next_row()? {
                    let mut has_key =
                        |side| encoders.has_key(key, columns, &mut row, side, &mut out);
                    if !(has_key(Side::First)? || is_update && has_key(Side::Merged)?) {
                        continue;
                    }
                    if found.len() == MOST_SHOWN {
                        found.push("…".to_owned());
                        break;
                    }
                    found.push(encoders.describe(op, &mut row, &mut out)?);
                }
                Ok(())
            })?;
        Ok(found)
    }
}

impl TableEncoders {
    fn new(layout: &TableLayout, key: &RowKey) -> Self {
        let is_shown = |&index: &usize| layout.columns[index].presence == Presence::Shown;
        let columns = layout.columns.iter().enumerate();
        Self {
            columns: columns
                .map(|(index, it)| ColumnEncoder::new(index, it))
                .collect(),
            key: (key.0.iter())
                .map(|(name, _)| layout.position(name).filter(is_shown))
                .collect(),
        }
    }

    fn has_key(
        &self,
        key: &RowKey,
        columns: &[usize],
        row: &mut Row<impl RowSource>,
        side: Side,
        out: &mut Output<'_>,
    ) -> value::Result<bool> {
        for (&index, (_, wanted)) in columns.iter().zip(&key.0) {
            let is_equal = match (row.cell(side, index), wanted) {
                (Cell::Null, None) => true,
                (Cell::Value(span), Some(wanted)) if span.len <= LONGEST_KEY => {
                    out.clear();
                    self.columns[index].write(row, side, out)?;
                    match out.buffered() {
                        json if json.contains(&b'\\') => unquoted(json).as_ref() == Some(wanted),
                        [b'"', text @ .., b'"'] | text => text == wanted.as_bytes(),
                    }
                }
                _ => false,
            };
            if !is_equal {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// As in `update shop.orders: status "paid" -> "void"`.
    fn describe(
        &self,
        op: RowOp,
        row: &mut Row<impl RowSource>,
        out: &mut Output<'_>,
    ) -> value::Result<String> {
        let (verb, sides): (_, &[Side]) = match op {
            RowOp::Insert | RowOp::Read => ("insert", &[Side::First]),
            RowOp::Delete => ("delete", &[Side::First]),
            RowOp::Update | RowOp::PartialUpdate => ("update", &[Side::First, Side::Second]),
        };
        let (layout, mut parts) = (&row.table.layout, Vec::new());
        for (index, column) in layout.columns.iter().enumerate() {
            let is_unchanged = sides.len() == 2
                && row.cell(Side::First, index) != Cell::Absent
                && !row.is_changed(index)?;
            let is_absent = row.cell(sides[sides.len() - 1], index) == Cell::Absent;
            if column.presence != Presence::Shown || is_unchanged || is_absent {
                continue;
            }
            // A few compressed bytes can stand for very many.
            let is_compressed = matches!(
                column.encoding,
                Encoding::VarChar {
                    compressed: true,
                    ..
                } | Encoding::Blob {
                    compressed: true,
                    ..
                }
            );
            out.clear();
            for (nth, &side) in sides.iter().enumerate() {
                out.bytes(if nth == 0 { b" " } else { b" -> " });
                match row.cell(side, index) {
                    Cell::Absent => out.bytes(b"?"),
                    Cell::Value(span) if span.len > LONGEST_SHOWN || is_compressed => {
                        out.bytes("…".as_bytes())
                    }
                    Cell::Diffs(_) => out.bytes("…".as_bytes()),
                    _ => self.columns[index].write(row, side, out)?,
                }
            }
            parts.push(column.name.clone() + &String::from_utf8_lossy(out.buffered()));
        }
        Ok(format!("{verb} {}: {}", layout.name, parts.join(", ")))
    }
}
