//! MySQL's binary JSON as SQL. Its text does not bring back every value: a date would become a string, and the
//! server's parser rounds long fractions. Such a document is built with functions instead.

use std::io::Write;

use binspool_types::print::{DocumentStyle, Escape, Output, integer, json};
use binspool_types::value::decimal::Decimal;
use binspool_types::value::json::{Container, JsonValue, MOST_LEVELS};
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::temporal::{DateTime, Time};
use binspool_types::value::{Document, Result, malformed};

use crate::statement::{LiteralKind, StatementWriter, hexadecimal};

// The server's numbers for the types of opaque values.
const TIMESTAMP: u8 = 7;
const DATE: u8 = 10;
const TIME: u8 = 11;
const DATETIME: u8 = 12;
const VARCHAR: u8 = 15;
const DECIMAL: u8 = 246;
/// A longer binary string comes from a variable, which makes it a BLOB.
const LONGEST_LITERAL: u64 = 64 << 10;

/// What it takes to bring a document back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fidelity {
    Text,
    Functions,
    /// Some value can only come from a column of its type.
    Lossy,
}

pub fn fidelity(source: &mut impl RowSource, document: Document) -> Result<Fidelity> {
    let Document::Binary { stored, .. } = document else {
        return Ok(Fidelity::Text);
    };
    let root = JsonValue::document(source, stored)?;
    fidelity_of(source, root, 0)
}

fn fidelity_of(source: &mut impl RowSource, value: JsonValue, level: usize) -> Result<Fidelity> {
    // The parser makes a number unsigned only if it needs more than 32 bits.
    let is_wide = |number: u64| number > u32::MAX.into();
    Ok(match value {
        JsonValue::Signed(number) if number.try_into().is_ok_and(is_wide) => Fidelity::Functions,
        JsonValue::Unsigned(number) if !is_wide(number) => Fidelity::Functions,
        JsonValue::Double(number) if !is_parsed_exactly(number) => Fidelity::Functions,
        JsonValue::Opaque(DATE | TIME | DATETIME | DECIMAL, _) => Fidelity::Functions,
        JsonValue::Opaque(VARCHAR, span) if span.len <= LONGEST_LITERAL => Fidelity::Functions,
        JsonValue::Opaque(..) => Fidelity::Lossy,
        JsonValue::Container(container) => {
            let mut most = Fidelity::Text;
            for_each_member(source, &container, level, |source, _, _, member| {
                most = most.max(fidelity_of(source, member, level + 1)?);
                Ok(())
            })?;
            most
        }
        _ => Fidelity::Text,
    })
}

/// Few digits and a small exponent take the parser one exact division.
fn is_parsed_exactly(number: f64) -> bool {
    let is_short = || format!("{number:e}").len() <= 15;
    number.to_bits() == 0 || (1e-4..1e9).contains(&number.abs()) && is_short()
}

/// Hands over each member's index, its key if it has one, and its value.
fn for_each_member<S: RowSource>(
    source: &mut S,
    container: &Container,
    level: usize,
    mut each: impl FnMut(&mut S, u64, Option<Span>, JsonValue) -> Result,
) -> Result {
    if level >= MOST_LEVELS {
        return malformed("binary JSON is nested more deeply than the server allows");
    }
    let mut unclaimed = container.contents()?;
    for index in 0..container.count {
        let key = (container.is_object.then(|| container.key(source, index))).transpose()?;
        let value = container.value(source, index)?;
        unclaimed.take(key.map_or(0, |it| it.len) + value.footprint())?;
        each(source, index, key, value)?;
    }
    Ok(())
}

/// The document as the server prints it.
pub fn write_text(
    source: &mut impl RowSource,
    document: Document,
    buffer: &mut Vec<u8>,
    sql: &mut StatementWriter<'_>,
) -> Result {
    let mut failure = None;
    let each = |piece: &[u8]| {
        failure = failure.take().or_else(|| sql.push_string(piece).err());
        Ok(())
    };
    Output::in_pieces(buffer, each, |out| Ok(print(source, document, out)?))?;
    failure.map_or_else(|| sql.end_string(LiteralKind::Characters), Err)
}

pub fn print(source: &mut impl RowSource, document: Document, out: &mut Output<'_>) -> Result {
    json::write(
        source,
        document,
        DocumentStyle::SERVER,
        Escape::MINIMAL,
        out,
    )
}

/// An expression that gives a column this document, which has no edits.
pub fn write_value(
    source: &mut impl RowSource,
    document: Document,
    buffer: &mut Vec<u8>,
    sql: &mut StatementWriter<'_>,
) -> Result {
    match (document, fidelity(source, document)?) {
        (Document::Binary { stored, .. }, Fidelity::Functions | Fidelity::Lossy) => {
            let root = JsonValue::document(source, stored)?;
            sql.put(["CAST("]);
            build(source, root, 0, sql)?;
            sql.put([" AS JSON)"]);
            Ok(())
        }
        _ => write_text(source, document, buffer, sql),
    }
}

fn build<S: RowSource>(
    source: &mut S,
    value: JsonValue,
    level: usize,
    sql: &mut StatementWriter<'_>,
) -> Result {
    let written = match value {
        JsonValue::Null => write!(sql.text, "NULL"),
        JsonValue::Bool(value) => write!(sql.text, "{value}"),
        JsonValue::Signed(number @ 0..) => write!(sql.text, "CAST({number} AS SIGNED)"),
        JsonValue::Signed(number) => write!(sql.text, "{number}"),
        JsonValue::Unsigned(number) => write!(sql.text, "CAST({number} AS UNSIGNED)"),
        JsonValue::Double(number) if number.is_finite() => write!(sql.text, "{number:e}"),
        JsonValue::Double(_) => return malformed("binary JSON has a number that is not finite"),
        JsonValue::Text(span) => return string(source, span, LiteralKind::Characters, sql),
        JsonValue::Opaque(sql_type, span) => return opaque(source, sql_type, span, sql),
        JsonValue::Container(container) => {
            sql.put([if container.is_object {
                "JSON_OBJECT("
            } else {
                "JSON_ARRAY("
            }]);
            for_each_member(source, &container, level, |source, index, key, member| {
                sql.put([if index == 0 { "" } else { "," }]);
                if let Some(key) = key {
                    string(source, key, LiteralKind::Characters, sql)?;
                    sql.put([","]);
                }
                build(source, member, level + 1, sql)?;
                sql.store_long_text()
            })?;
            write!(sql.text, ")")
        }
    };
    written.expect("memory takes every byte");
    Ok(())
}

fn opaque(
    source: &mut impl RowSource,
    sql_type: u8,
    mut span: Span,
    sql: &mut StatementWriter<'_>,
) -> Result {
    let mut out = Output::growing();
    let target = match sql_type {
        DECIMAL => {
            let [precision, scale, ..] = span.uint(source, 2)?.to_le_bytes();
            let decimal = Decimal::new(source, span, precision, scale)?;
            integer::decimal(decimal, source, &mut out)?;
            format!("DECIMAL({},{scale})", precision.clamp(1, 65))
        }
        TIME => {
            let time = Time::from_packed(span.uint(source, 8)? as i64)?;
            out.quoted(b'\'', |out| out.time(time, 6));
            "TIME(6)".to_owned()
        }
        DATE | DATETIME | TIMESTAMP => {
            let moment = DateTime::from_packed(span.uint(source, 8)?)?;
            out.quoted(b'\'', |out| out.date_time(moment, b' ', 6));
            (if sql_type == DATE {
                "DATE"
            } else {
                "DATETIME(6)"
            })
            .to_owned()
        }
        // Without its introducer, MySQL 5.7 would take it for a BIT.
        _ if span.len <= LONGEST_LITERAL => {
            sql.put(["_binary "]);
            hexadecimal(&source.to_vec(span)?, &mut sql.text);
            return Ok(());
        }
        _ => return string(source, span, LiteralKind::Hexadecimal, sql),
    };
    sql.put(["CAST("]);
    sql.text.extend_from_slice(out.buffered());
    sql.put([" AS ", &target, ")"]);
    Ok(())
}

fn string(
    source: &mut impl RowSource,
    span: Span,
    kind: LiteralKind,
    sql: &mut StatementWriter<'_>,
) -> Result {
    source.pieces(span, |piece| sql.push_string(piece))?;
    sql.end_string(kind)
}
