//! One cell of a row as a value of the target's column.

use std::collections::BTreeSet;

use binspool_delivery::rules::ValueText;
use binspool_types::bytes::set_bits;
use binspool_types::charset::Charset;
use binspool_types::row::ColumnLayout;
use binspool_types::value::{Result, Row, RowBytes, Value};

use super::text::{ESCAPE, Escaper};
use super::{PgType, scalar};

/// Keeps its memory from one value to the next.
#[derive(Default)]
pub struct Encoder {
    printer: ValueText,
    digits: Vec<u8>,
    short: Vec<u8>,
}

/// Whether two values of this `ENUM` or `SET` can have the same text.
pub fn has_ambiguous_labels(column: &ColumnLayout) -> bool {
    let mut met = BTreeSet::from([""]);
    !column.labels.iter().all(|it| met.insert(it))
}

impl Encoder {
    /// `ty` is the column's own type or a wider one. Says whether the value had to be changed.
    pub fn value(
        &mut self,
        row: &mut Row<'_, RowBytes<'_>>,
        (column, value): (usize, Value),
        (ty, is_ambiguous): (PgType, bool),
        out: &mut impl FnMut(&[u8]),
    ) -> Result<bool> {
        let (short, mut is_changed) = (&mut self.short, false);
        short.clear();
        match (value, ty) {
            (Value::Int(number), _) => scalar::integer(number.into(), ty, short),
            (Value::UInt(number) | Value::Bit { bits: number, .. }, _) => {
                scalar::integer(number.into(), ty, short);
            }
            (Value::Year(year), _) => scalar::integer(year.into(), ty, short),
            (Value::Float(number), PgType::Real) => short.extend(number.to_be_bytes()),
            (Value::Float(number), PgType::Double) => short.extend(f64::from(number).to_be_bytes()),
            (Value::Double(number), PgType::Double) => short.extend(number.to_be_bytes()),
            (Value::Decimal(_), PgType::Numeric(_, scale)) => {
                self.digits.clear();
                let each = &mut |it: &[u8]| self.digits.extend_from_slice(it);
                self.printer.stream(row, column, value, each)?;
                scalar::numeric(&self.digits, scale, short);
            }
            (Value::Date(date), PgType::Date) => is_changed = scalar::date(date, short),
            (Value::Time(time, _), PgType::Interval) => scalar::interval(time, short),
            (Value::DateTime(moment, _), PgType::Timestamp)
            | (Value::Timestamp(moment, _), PgType::TimestampTz) => {
                is_changed = scalar::timestamp(moment, short);
            }
            (Value::Uuid(bytes), PgType::Uuid) => short.extend(bytes),
            (Value::Inet4(bytes), PgType::Inet) => scalar::inet(&bytes, short),
            (Value::Inet6(bytes), PgType::Inet) => scalar::inet(&bytes, short),
            (Value::Text(text), _) => {
                let mut escaper = Escaper::new(text.charset);
                row.stream(text.bytes, &mut |piece| {
                    escaper.write(piece, out);
                    Ok(())
                })?;
                return Ok(escaper.finish(out));
            }
            (Value::Enum(number) | Value::Set(number), _) => {
                let mut escaper = Escaper::new(Charset::Utf8mb4);
                let each = &mut |it: &[u8]| escaper.write(it, out);
                self.printer.stream(row, column, value, each)?;
                is_changed = escaper.finish(out);
                if is_ambiguous && shares_text(&row.table.layout.columns[column].labels, value) {
                    short.extend(format!("{ESCAPE}#{number}").bytes());
                    is_changed = true;
                }
            }
            _ => self.printer.stream(row, column, value, out)?,
        }
        out(short);
        Ok(is_changed)
    }
}

/// Whether a lower value of the `ENUM` or `SET` may have the same text, so that this one needs a mark.
fn shares_text(labels: &[String], value: Value) -> bool {
    let label = |index: u64| labels.get(index as usize);
    let repeats = |index: u64| label(index).is_some_and(|it| labels[..index as usize].contains(it));
    match value {
        Value::Enum(number) => number.checked_sub(1).is_none_or(repeats),
        Value::Set(bits) => {
            set_bits(bits).any(|index| repeats(index) || label(index).is_some_and(String::is_empty))
        }
        _ => false,
    }
}
