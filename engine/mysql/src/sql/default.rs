//! The value after `DEFAULT`.

use binspool_types::charset::Charset;
use binspool_types::definition::{DefaultValue, Literal};

use super::context::SqlMode;
use super::lexer::TokenKind;
use super::parser::Parser;

const CURRENT_TIME: &[&str] = &["CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP"];

impl Parser<'_> {
    /// Reads what stands from here up to `end`. `None` for NULL.
    pub(super) fn default_up_to(self, end: &Self) -> Option<DefaultValue> {
        let is_all = |parser: &Self| parser.token.start == end.token.start;
        if self.at("NULL") && is_all(&self.ahead()) {
            return None;
        }
        let mut time = self;
        if time.eat_any(CURRENT_TIME) && (!time.at("(") || time.skip().is_ok()) && is_all(&time) {
            return Some(DefaultValue::CurrentTime);
        }
        let (mut constant, text) = (self, self.text_up_to(end));
        // A server prints `?` for what its own character set lacks, and backslash escapes under any mode.
        let is_lossy = |text: &String| {
            text.contains('?')
                || text.contains('\\') && self.session.has(SqlMode::NoBackslashEscapes)
        };
        if self.session.printed && text.as_ref().is_none_or(is_lossy) {
            return Some(DefaultValue::Unknown);
        }
        let literal = constant.constant().filter(|_| is_all(&constant));
        Some(match (literal, text) {
            (Some(literal), _) => DefaultValue::Literal(literal),
            (None, Some(text)) if is_number(&text) => DefaultValue::Literal(Literal::Number(text)),
            (None, Some(text)) => DefaultValue::Expression(text),
            (None, None) => DefaultValue::Unknown,
        })
    }

    /// Any literal but a number.
    fn constant(&mut self) -> Option<Literal> {
        for (word, number) in [("TRUE", "1"), ("FALSE", "0")] {
            if self.eat(word) {
                return Some(Literal::Number(number.into()));
            }
        }
        let introducer = self
            .token
            .raw
            .strip_prefix(b"_")
            .and_then(|name| Charset::from_name(str::from_utf8(name).ok()?));
        if introducer.is_some() || self.at_any(&["N", "DATE", "TIME", "TIMESTAMP"]) {
            self.advance();
        }
        let is_text = self.token.kind == TokenKind::Text;
        // MariaDB takes `X'41'` for a string, and only `0x41` for a number too.
        let is_string =
            self.session.dialect.is_mariadb() && self.token.raw.eq_ignore_ascii_case(b"x");
        let mut bytes = if is_text {
            Vec::new()
        } else {
            self.binary_literal().ok()?
        };
        while is_text && let Ok(more) = self.text() {
            bytes.extend(more);
        }
        Some(
            match introducer.or(is_text.then_some(self.session.charset)) {
                None if !is_string => Literal::Bits(bytes),
                None | Some(Charset::Binary) => Literal::Bytes(bytes),
                Some(charset) if introducer.is_some() => Literal::Text(charset.decode(&bytes)),
                Some(_) => Literal::Text(self.session.decode_exactly(&bytes)?),
            },
        )
    }
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| b"0123456789.+-eE".contains(&byte)) && text.parse::<f64>().is_ok()
}
