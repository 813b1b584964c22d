//! The parser's place in a statement, and the small steps that every grammar rule takes.

use binspool_types::definition::fold_case;
use binspool_types::row::TableName;

use super::context::SqlContext;
use super::lexer::{Lexer, Token, TokenKind};

/// Where the parser gave up: an offset into the statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError(pub usize);

pub type Parsed<T> = Result<T, ParseError>;

/// A copy of the parser keeps a position to come back to.
#[derive(Clone, Copy)]
pub struct Parser<'a> {
    pub session: &'a SqlContext<'a>,
    pub token: Token<'a>,
    lexer: Lexer<'a>,
}

impl<'a> Parser<'a> {
    pub fn new(sql: &'a [u8], session: &'a SqlContext<'a>) -> Self {
        let mut lexer = Lexer::new(sql, session);
        let token = lexer.next_token();
        Self {
            session,
            token,
            lexer,
        }
    }

    pub fn advance(&mut self) -> Token<'a> {
        std::mem::replace(&mut self.token, self.lexer.next_token())
    }

    /// The text from this token on.
    pub fn rest(&self) -> &'a [u8] {
        self.lexer.sql.get(self.token.start..).unwrap_or_default()
    }

    pub fn stuck<T>(&self) -> Parsed<T> {
        Err(ParseError(self.token.start))
    }

    pub fn at_end(&self) -> bool {
        self.token.kind == TokenKind::End || self.at(";")
    }

    pub fn expect_end(&self) -> Parsed<()> {
        if self.at_end() { Ok(()) } else { self.stuck() }
    }

    /// Takes a phrase of keywords and symbols, separated by spaces: all of it or none.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let matches =
            |token: Token<'_>, word: &str| token.raw.eq_ignore_ascii_case(word.as_bytes());
        // Most tries fail on the first byte.
        let first = self.token.raw.first().map(u8::to_ascii_uppercase);
        if first != phrase.bytes().next() {
            return false;
        }
        let mut ahead = *self;
        let found = phrase.split(' ').all(|word| matches(ahead.advance(), word));
        if found {
            *self = ahead;
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn at(&self, phrase: &str) -> bool {
        { *self }.eat(phrase)
    }

    pub fn at_any(&self, phrases: &[&str]) -> bool {
        { *self }.eat_any(phrases)
    }

    /// The parser as it will be after this token.
    pub fn ahead(&self) -> Self {
        let mut ahead = *self;
        ahead.advance();
        ahead
    }

    pub fn expect(&mut self, phrase: &str) -> Parsed<()> {
        if self.eat(phrase) {
            Ok(())
        } else {
            self.stuck()
        }
    }

    pub fn name(&mut self) -> Parsed<String> {
        // A statement may have been prepared under ANSI_QUOTES and logged without it.
        if self.token.kind == TokenKind::Text && !self.token.raw.starts_with(b"\"") {
            return self.stuck();
        }
        self.name_or_text()
    }

    pub fn name_or_text(&mut self) -> Parsed<String> {
        let (TokenKind::Word | TokenKind::QuotedName | TokenKind::Text) = self.token.kind else {
            return self.stuck();
        };
        let bytes = self.lexer.unquote(self.token, TokenKind::QuotedName);
        let Some(name) = self.session.decode_exactly(&bytes) else {
            return self.stuck();
        };
        self.advance();
        Ok(name)
    }

    /// A column's name, which old servers let the table's name precede.
    pub fn column_name(&mut self) -> Parsed<String> {
        self.eat(".");
        let mut name = self.name()?;
        while self.eat(".") {
            name = self.name()?;
        }
        Ok(name)
    }

    pub fn database_name(&mut self) -> Parsed<String> {
        Ok(self.session.dialect.stored_name(&self.name()?))
    }

    pub fn table_name(&mut self) -> Parsed<TableName> {
        self.eat(".");
        let first = self.name()?;
        let (db, table) = if self.eat(".") {
            (first, self.name()?)
        } else {
            (self.session.default_db.to_owned(), first)
        };
        Ok(self.session.dialect.stored_table(&TableName { db, table }))
    }

    pub fn number(&mut self) -> Parsed<u32> {
        let digits = str::from_utf8(self.token.raw).ok();
        let Some(number) = digits.and_then(|digits| digits.parse().ok()) else {
            return self.stuck();
        };
        self.advance();
        Ok(number)
    }

    /// The bytes of a string literal.
    pub fn text(&mut self) -> Parsed<Vec<u8>> {
        if self.token.kind != TokenKind::Text {
            return self.stuck();
        }
        let token = self.advance();
        Ok(self.lexer.unquote(token, TokenKind::Text))
    }

    /// The bytes of `X'41'`, `0x41`, `B'1'` or `0b1`.
    pub fn binary_literal(&mut self) -> Parsed<Vec<u8>> {
        let mut after = self.ahead();
        let (radix, digits) = match self.token.raw {
            [b'0', radix, digits @ ..] => (radix, digits.to_vec()),
            [radix] => (radix, after.text()?),
            _ => return self.stuck(),
        };
        let (radix, digits_per_byte) = match radix {
            b'x' | b'X' => (16, 2),
            b'b' | b'B' => (2, 8),
            _ => return self.stuck(),
        };
        let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
        let Some(bytes) = digits.rchunks(digits_per_byte).rev().map(byte).collect() else {
            return self.stuck();
        };
        *self = after;
        Ok(bytes)
    }

    /// Items separated by commas.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn list_in_parentheses<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.expect("(")?;
        let items = self.list(item)?;
        self.expect(")")?;
        Ok(items)
    }

    /// Steps over one token, or over all that a pair of parentheses holds.
    pub fn skip(&mut self) -> Parsed<()> {
        let mut depth = 0_usize;
        loop {
            match (self.token.kind, self.token.raw) {
                (TokenKind::End | TokenKind::Unclosed, _) => return self.stuck(),
                (_, b"(") => depth += 1,
                (_, b")") if depth == 0 => return self.stuck(),
                (_, b")") => depth -= 1,
                _ => {}
            }
            self.advance();
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// The text from here up to `end`. `None` if a byte of it has no character.
    pub fn text_up_to(&self, end: &Self) -> Option<String> {
        // A comment may lie between the last token and `end`.
        let (mut next, mut last_end) = (*self, self.token.start);
        while next.token.start < end.token.start && next.token.kind != TokenKind::End {
            let token = next.advance();
            last_end = token.start + token.raw.len();
        }
        self.session
            .decode_exactly(self.lexer.sql.get(self.token.start..last_end)?)
    }

    /// The words from here up to `end` that may be columns' names, case-folded.
    pub fn names_up_to(mut self, end: &Self) -> Vec<String> {
        let mut names = Vec::new();
        while self.token.start < end.token.start && !self.at_end() {
            let is_number = self.token.raw.iter().all(u8::is_ascii_digit);
            let may_be_name = matches!(self.token.kind, TokenKind::Word | TokenKind::QuotedName);
            if may_be_name
                && !is_number
                && !self.at_any(&["NULL", "TRUE", "FALSE"])
                && !self.ahead().at("(")
            {
                names.extend({ self }.name().map(|name| fold_case(&name)));
            }
            self.advance();
        }
        names
    }

    /// Whether the rest of the statement calls a function whose case-folded name passes `is_meant`.
    pub fn calls(mut self, is_meant: impl Fn(String) -> bool) -> bool {
        while !self.at_end() {
            let mut before = self;
            self.advance();
            if self.at("(") && before.name().is_ok_and(|name| is_meant(fold_case(&name))) {
                return true;
            }
        }
        false
    }

    pub fn skip_parentheses(&mut self) -> Parsed<()> {
        if self.at("(") {
            self.skip()
        } else {
            self.stuck()
        }
    }

    /// Whether a column, an index or a clause of `ALTER TABLE` ends here.
    pub fn at_item_end(&self) -> bool {
        self.at_end() || self.at_any(&[",", ")", "PARTITION BY", "REMOVE PARTITIONING"])
    }

    pub fn skip_item(&mut self) -> Parsed<()> {
        while !self.at_item_end() {
            self.skip()?;
        }
        Ok(())
    }

    /// MariaDB's limit on waiting for a lock.
    pub fn skip_wait(&mut self) {
        if self.eat("WAIT") {
            self.advance();
        }
        self.eat("NOWAIT");
    }
}
