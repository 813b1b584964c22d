//! Binary JSON as text.

use std::ops::Range;

use super::json_style::DocumentStyle;
use super::output::Output;
use super::{Escape, Notation, base64, float, integer, printed_json, string};
use crate::charset::Charset;
use crate::value::decimal::Decimal;
use crate::value::json::edit::{Edited, Node, Piece};
use crate::value::json::{Container, JsonValue, MOST_LEVELS};
use crate::value::source::{RowSource, Span};
use crate::value::temporal::{DateTime, Time};
use crate::value::{Document, Result, malformed};

const TIMESTAMP: u8 = 7;
const DATE: u8 = 10;
const TIME: u8 = 11;
const DATETIME: u8 = 12;
const DECIMAL: u8 = 246;

/// The server breaks base64 into lines of 76 characters.
const BASE64_LINE_BYTES: u64 = 57;

struct JsonPrinter<'a, 'writer, S> {
    source: &'a mut S,
    out: &'a mut Output<'writer>,
    escape: Escape,
    /// The bytes in a comma or a colon, with any space.
    separator_length: usize,
    level: usize,
}

pub fn write(
    source: &mut impl RowSource,
    document: Document,
    style: DocumentStyle,
    escape: Escape,
    out: &mut Output,
) -> Result {
    let root = match document {
        Document::Binary { stored, edits } => &Document::root(source, stored, edits)?,
        Document::Printed(span) => return printed_json::write(source, span, style, escape, out),
    };
    let (nested, as_server) = (style.is_quoted, style.is_as_server);
    out.prefix(b"\"", usize::from(nested));
    let mut writer = JsonPrinter {
        source,
        out,
        escape: Escape {
            nested,
            lower_case: as_server,
            ..escape
        },
        separator_length: 1 + usize::from(as_server),
        level: 0,
    };
    writer.node(root)?;
    out.prefix(b"\"", usize::from(nested));
    Ok(())
}

impl<S: RowSource> JsonPrinter<'_, '_, S> {
    fn node(&mut self, node: &Node) -> Result {
        match node {
            Node::Stored(value) => self.value(value),
            Node::Edited(edited) => self.edited(edited),
        }
    }

    #[inline]
    fn value(&mut self, value: &JsonValue) -> Result {
        match *value {
            JsonValue::Null => self.out.fixed(b"null"),
            JsonValue::Bool(value) => self.out.boolean(value),
            JsonValue::Signed(number) => self.out.signed(number),
            JsonValue::Unsigned(number) => self.out.unsigned(number),
            JsonValue::Double(number) if number.is_finite() => {
                float::value(number, Notation::Server, false, self.out);
            }
            JsonValue::Double(_) => {
                return malformed("binary JSON has a number that is not finite");
            }
            JsonValue::Text(span) => self.string(span)?,
            JsonValue::Opaque(sql_type, span) => self.opaque(sql_type, span)?,
            JsonValue::Container(ref container) => {
                self.open(container)?;
                self.members(
                    container,
                    0..container.count,
                    &mut container.contents()?,
                    &mut true,
                )?;
                self.close(container)?;
            }
        }
        Ok(())
    }

    fn edited(&mut self, Edited { container, pieces }: &Edited) -> Result {
        self.open(container)?;
        let (mut unclaimed, mut first) = (container.contents()?, true);
        for piece in pieces {
            match piece {
                Piece::Kept(range) => {
                    self.members(container, range.clone(), &mut unclaimed, &mut first)?
                }
                Piece::Member(key, node) => {
                    self.comma(&mut first);
                    if container.is_object {
                        self.quote();
                        self.escape.write(key.as_bytes(), self.out);
                        self.quote();
                        self.out.prefix(b": ", self.separator_length);
                    }
                    self.node(node)?;
                }
            }
        }
        self.close(container)
    }

    fn members(
        &mut self,
        container: &Container,
        range: Range<u64>,
        unclaimed: &mut Span,
        first: &mut bool,
    ) -> Result {
        for index in range {
            self.comma(first);
            if container.is_object {
                let key = container.key(self.source, index)?;
                unclaimed.take(key.len)?;
                self.string(key)?;
                self.out.prefix(b": ", self.separator_length);
            }
            let value = container.value(self.source, index)?;
            unclaimed.take(value.footprint())?;
            self.value(&value)?;
        }
        Ok(())
    }

    #[inline]
    fn open(&mut self, container: &Container) -> Result {
        self.level += 1;
        if self.level > MOST_LEVELS {
            return malformed("binary JSON is nested more deeply than the server allows");
        }
        self.out.byte(if container.is_object { b'{' } else { b'[' });
        Ok(())
    }

    #[inline]
    fn close(&mut self, container: &Container) -> Result {
        self.level -= 1;
        self.out.byte(if container.is_object { b'}' } else { b']' });
        self.out.check()
    }

    #[inline]
    fn comma(&mut self, first: &mut bool) {
        if !std::mem::take(first) {
            self.out.prefix(b", ", self.separator_length);
        }
    }

    #[inline]
    fn quote(&mut self) {
        if self.escape.nested {
            self.out.fixed(b"\\\"");
        } else {
            self.out.byte(b'"');
        }
    }

    fn string(&mut self, span: Span) -> Result {
        self.quote();
        string::span(self.source, span, Charset::Utf8mb4, self.escape, self.out)?;
        self.quote();
        Ok(())
    }

    #[inline(never)]
    fn opaque(&mut self, sql_type: u8, mut span: Span) -> Result {
        if sql_type == DECIMAL {
            let [precision, scale, ..] = span.uint(self.source, 2)?.to_le_bytes();
            let decimal = Decimal::new(self.source, span, precision, scale)?;
            return integer::decimal(decimal, self.source, self.out);
        }
        self.quote();
        match sql_type {
            TIME => self
                .out
                .time(Time::from_packed(span.uint(self.source, 8)? as i64)?, 6),
            DATE | DATETIME | TIMESTAMP => {
                let moment = DateTime::from_packed(span.uint(self.source, 8)?)?;
                self.out.date(moment.date);
                if sql_type != DATE {
                    self.out.byte(b' ');
                    self.out.time(moment.time, 6);
                }
            }
            _ => {
                self.out.fixed(b"base64:type");
                self.out.unsigned(sql_type.into());
                self.out.byte(b':');
                while span.len > BASE64_LINE_BYTES {
                    base64::span(self.source, span.take(BASE64_LINE_BYTES)?, self.out)?;
                    self.escape.write(b"\n", self.out);
                }
                base64::span(self.source, span, self.out)?;
            }
        }
        self.quote();
        Ok(())
    }
}
