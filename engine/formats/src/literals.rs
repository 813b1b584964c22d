//! A row's values as SQL literals, for a session in UTC and utf8mb4 with backslash escapes and
//! without `ANSI_QUOTES`. There a JSON string without `\u` is an SQL string too.

use binspool_types::charset::Charset;
use binspool_types::row::{ColumnLayout, Encoding};
use binspool_types::value::cells::{Cell, Images};
use binspool_types::value::json::edit;
use binspool_types::value::source::{Source, Span};
use binspool_types::value::{Result, malformed};

use super::options::Options;
use super::output::Output;
use super::row::Side;
use super::spell::{Calendar, DocumentStyle, Speller, Spelling, Storage};
use super::{TablePlan, dialect};

/// No number, date or address is longer.
pub(super) const SHORT_VALUE: usize = 256;

/// One row. Columns go by their place in the table's layout.
pub trait SqlRow {
    fn has(&self, side: Side, column: usize) -> bool;

    fn is_null(&self, side: Side, column: usize) -> bool;

    /// Whether an update gives the column a value that it may not have had.
    fn is_assigned(&mut self, column: usize) -> Result<bool>;

    /// Whether the cell holds the number zero.
    fn is_zero(&mut self, side: Side, column: usize) -> Result<bool>;

    fn write(&mut self, side: Side, column: usize, sql: &mut Vec<u8>) -> Result;

    /// Writes an update's new value. It may be an expression over the column, whose name is `name`.
    fn write_assigned(&mut self, column: usize, name: &str, sql: &mut Vec<u8>) -> Result;
}

pub(super) struct Literals<'a, 'b, S> {
    pub plan: &'a TablePlan,
    pub images: &'a Images,
    pub speller: &'a mut Speller<'b, S>,
    pub short: &'a mut Output<'static>,
}

impl<S: Source> Literals<'_, '_, S> {
    fn cell(&self, side: Side, column: usize) -> Cell {
        let first = self.images.first()[column];
        match side {
            Side::First => first,
            Side::Merged if self.images.second()[column] == Cell::Absent => first,
            Side::Second | Side::Merged => self.images.second()[column],
        }
    }

    fn value(&mut self, column: &ColumnLayout, cell: Span, sql: &mut Vec<u8>) -> Result {
        let spelling = match column.encoding {
            Encoding::Enum { .. } | Encoding::Set { .. } => Spelling::Unsigned,
            Encoding::Geometry { .. } | Encoding::Vector { .. } => Spelling::Base64(Storage::Plain),
            _ => dialect::spelling(column, &JSON),
        };
        let source = &mut self.speller.source;
        let spelling = match spelling {
            Spelling::Text(charset, storage) => return self.string(charset, storage, cell, sql),
            Spelling::Base64(storage) => return self.string(Charset::Binary, storage, cell, sql),
            Spelling::PrintedDocument(_) => {
                return self.string(Charset::Utf8mb4, Storage::Plain, cell, sql);
            }
            Spelling::Document(_) => {
                return long(sql, |out| self.speller.value(&spelling, false, cell, out));
            }
            Spelling::Float(_) => {
                return double(f32::from_bits(source.word(cell.start)? as u32).into(), sql);
            }
            Spelling::Double(_) => return double(f64::from_bits(source.word(cell.start)?), sql),
            Spelling::DateTime(_, clock) => Spelling::DateTime(Calendar::Sql, clock),
            Spelling::Timestamp(_, clock) => Spelling::Timestamp(Calendar::Sql, clock),
            spelling => spelling,
        };
        self.speller.value(&spelling, false, cell, self.short)?;
        sql.extend_from_slice(self.short.take());
        Ok(())
    }

    /// The very bytes, so that no conversion can lose one.
    fn string(
        &mut self,
        charset: Charset,
        storage: Storage,
        cell: Span,
        sql: &mut Vec<u8>,
    ) -> Result {
        sql.push(b'_');
        sql.extend_from_slice(charset.sql_name().as_bytes());
        sql.push(b'\'');
        self.speller.contents(storage, cell, &mut |piece| {
            escape(piece, sql);
            Ok(())
        })?;
        sql.push(b'\'');
        Ok(())
    }

    /// Lets the server apply diffs to a document that the before image lacks.
    fn diffs(&mut self, name: &str, mut diffs: Span, sql: &mut Vec<u8>) -> Result {
        let (mut functions, mut arguments) = (Vec::new(), Vec::new());
        while diffs.len > 0 {
            let source = &mut self.speller.source;
            let diff = edit::Stored::take(source, &mut diffs)?;
            let path = source.to_vec(diff.path)?;
            functions.push(match (diff.value, diff.inserts) {
                (None, _) => "JSON_REMOVE(",
                (Some(_), false) => "JSON_REPLACE(",
                (Some(_), true) if path.ends_with(b"]") => "JSON_ARRAY_INSERT(",
                (Some(_), true) => "JSON_INSERT(",
            });
            arguments.extend_from_slice(b",'");
            escape(&path, &mut arguments);
            arguments.push(b'\'');
            if let Some(value) = diff.value {
                arguments.extend_from_slice(b",JSON_EXTRACT(");
                long(&mut arguments, |out| {
                    self.speller.value(&DOCUMENT, false, value, out)
                })?;
                arguments.extend_from_slice(b",'$')");
            }
            arguments.push(b')');
        }
        sql.extend(functions.iter().rev().flat_map(|function| function.bytes()));
        sql.extend_from_slice(name.as_bytes());
        sql.append(&mut arguments);
        Ok(())
    }
}

const DOCUMENT: Spelling = Spelling::Document(DocumentStyle::Server);

static JSON: Options = Options {
    format: super::Format::Json,
    keyed: false,
    decimal: super::DecimalMode::Text,
    name: String::new(),
};

impl<S: Source> SqlRow for Literals<'_, '_, S> {
    fn has(&self, side: Side, column: usize) -> bool {
        self.cell(side, column) != Cell::Absent
    }

    fn is_null(&self, side: Side, column: usize) -> bool {
        self.cell(side, column) == Cell::Null
    }

    fn is_assigned(&mut self, column: usize) -> Result<bool> {
        Ok(
            match (self.images.first()[column], self.images.second()[column]) {
                (_, Cell::Absent) => self.images.diffs_alone(column).is_some(),
                (Cell::Null, Cell::Null) => false,
                (Cell::Value(old), Cell::Value(new)) => !self.speller.source.same(old, new)?,
                _ => true,
            },
        )
    }

    fn is_zero(&mut self, side: Side, column: usize) -> Result<bool> {
        match self.cell(side, column) {
            Cell::Value(span) => Ok(self.speller.source.little_endian(span)? == 0),
            _ => Ok(false),
        }
    }

    fn write(&mut self, side: Side, column: usize, sql: &mut Vec<u8>) -> Result {
        match (self.cell(side, column), self.images.first()[column]) {
            (Cell::Value(span), _) => self.value(&self.plan.layout.columns[column], span, sql),
            (Cell::Diffs(diffs), Cell::Value(document)) => long(sql, |out| {
                self.speller.edited(&DOCUMENT, document, diffs, out)
            }),
            (Cell::Null, _) => {
                sql.extend_from_slice(b"NULL");
                Ok(())
            }
            (Cell::Absent | Cell::Diffs(_), _) => malformed("a row lacks a value that it needs"),
        }
    }

    fn write_assigned(&mut self, column: usize, name: &str, sql: &mut Vec<u8>) -> Result {
        match self.images.diffs_alone(column) {
            Some(diffs) => self.diffs(name, diffs, sql),
            None => self.write(Side::Second, column, sql),
        }
    }
}

fn long(sql: &mut Vec<u8>, write: impl FnOnce(&mut Output) -> Result) -> Result {
    let mut out = Output::new(Box::new(sql), SHORT_VALUE);
    write(&mut out)?;
    out.flush().expect("a vector takes every byte");
    Ok(())
}

/// Without an exponent, the server would read a decimal.
fn double(value: f64, sql: &mut Vec<u8>) -> Result {
    if !value.is_finite() {
        return malformed("a number is not finite");
    }
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format(value);
    sql.extend_from_slice(text.as_bytes());
    if !text.contains('e') {
        sql.extend_from_slice(b"e0");
    }
    Ok(())
}

/// Writes the inside of a quoted string. In UTF-8 no character hides a quote or a backslash.
pub fn escape(mut bytes: &[u8], sql: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr3(b'\'', b'\\', 0, bytes) {
        sql.extend_from_slice(&bytes[..at]);
        sql.extend_from_slice(&[b'\\', if bytes[at] == 0 { b'0' } else { bytes[at] }]);
        bytes = &bytes[at + 1..];
    }
    sql.extend_from_slice(bytes);
}
