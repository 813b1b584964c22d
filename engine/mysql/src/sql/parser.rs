//! The parser's place in a statement, and the small steps that every grammar rule takes.

use binspool_types::charset::{Charset, Collation};
use binspool_types::definition::{Dialect, fold_case};
use binspool_types::row::TableName;

use super::lexer::{Lexer, Token, TokenKind};
use crate::binlog::query::Query;

/// The bits of `sql_mode` that change how a statement reads.
#[derive(Clone, Copy)]
pub enum Mode {
    RealAsFloat = 0,
    AnsiQuotes = 2,
    Oracle = 9,
    Mssql = 10,
    MaxDb = 12,
    NoBackslashEscapes = 20,
}

/// The settings under which a statement ran.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub dialect: Dialect,
    pub default_db: &'a str,
    pub sql_mode: u64,
    /// What the text is written in.
    pub charset: Charset,
    /// What string literals pass through on their way to a column.
    pub connection_charset: Option<Charset>,
    pub server_charset: Option<Charset>,
    pub server_collation: Option<Collation>,
    /// These two are those of [`Query`]. A printout has neither.
    pub utf8mb4_collation: Option<u16>,
    pub collation_map: Option<&'a [u8]>,
    pub explicit_defaults_for_timestamp: bool,
    /// Whether the server printed the text, and so lost the characters that utf8mb3 lacks.
    pub printed: bool,
    /// Whether the indexes stand in the order that the server holds them in.
    pub indexes_are_ordered: bool,
    /// Whether U+FFFD may stand for bytes that were lost before the text got here.
    pub has_replacements: bool,
}

impl<'a> Session<'a> {
    pub fn of_query(query: &Query<'a>, dialect: Dialect) -> Self {
        let charset = |id: u16| Charset::from_collation_id(id.into());
        let ids = query.collations;
        let printed = is_printed(query.sql);
        Self {
            dialect,
            default_db: query.default_db,
            sql_mode: query.sql_mode,
            // Under a charset that is not known, any name beyond ASCII is refused.
            charset: ids.map_or(Charset::Utf8mb4, |ids| {
                charset(ids.client).unwrap_or(Charset::Ascii)
            }),
            connection_charset: ids.and_then(|ids| charset(ids.connection)),
            server_charset: ids.and_then(|ids| charset(ids.server)),
            server_collation: ids.and_then(|ids| Collation::from_id(ids.server)),
            utf8mb4_collation: query.utf8mb4_collation,
            collation_map: Some(query.collation_map),
            explicit_defaults_for_timestamp: query
                .explicit_defaults_for_timestamp
                .unwrap_or(dialect.is_mysql_from(80000)),
            printed,
            indexes_are_ordered: false,
            has_replacements: false,
        }
    }

    /// For the output of `SHOW CREATE TABLE`, as it comes or in a dump.
    pub fn of_printout(default_db: &'a str, dialect: Dialect) -> Self {
        Self {
            dialect,
            default_db,
            sql_mode: 0,
            charset: Charset::Utf8mb4,
            connection_charset: None,
            server_charset: None,
            server_collation: None,
            utf8mb4_collation: None,
            collation_map: None,
            explicit_defaults_for_timestamp: true,
            printed: true,
            indexes_are_ordered: true,
            has_replacements: false,
        }
    }

    pub fn has(&self, mode: Mode) -> bool {
        let exists = match mode {
            Mode::Oracle | Mode::Mssql => self.dialect.is_mariadb(),
            Mode::MaxDb => !self.dialect.is_mysql_from(80000),
            _ => true,
        };
        exists && self.sql_mode >> mode as u8 & 1 == 1
    }

    /// What `charset` gets if no collation is named.
    pub fn default_collation(&self, charset: Charset) -> Option<Collation> {
        let mut pairs = self
            .collation_map
            .unwrap_or_default()
            .as_chunks::<4>()
            .0
            .iter();
        let is_its = |&&[low, high, ..]: &&[u8; 4]| {
            Charset::from_collation_id(u16::from_le_bytes([low, high]).into()) == Some(charset)
        };
        if let Some(&[.., low, high]) = pairs.find(is_its) {
            return Collation::from_id(u16::from_le_bytes([low, high]));
        }
        let has_uca_defaults =
            self.collation_map.is_none() && self.dialect.is_mariadb_from(110_500);
        let uca = has_uca_defaults
            .then(|| Collation::with_suffix(charset, "uca1400_ai_ci"))
            .flatten();
        match (charset, self.utf8mb4_collation) {
            _ if uca.is_some() => uca,
            (Charset::Utf8mb4, Some(id)) => Collation::from_id(id),
            (Charset::Utf8mb4, None) if !self.dialect.is_mysql_from(80000) => {
                Some(Collation::UTF8MB4_GENERAL_CI)
            }
            _ => Collation::mysql_default(charset),
        }
    }

    pub fn hides_ascii_in_characters(&self) -> bool {
        !self.charset.is_utf8()
    }

    pub fn has_one_byte_hard_space(&self) -> bool {
        self.charset == Charset::Latin1
    }

    /// `bytes` in UTF-8. A binary client's names are taken as UTF-8.
    pub fn decode(&self, bytes: &[u8]) -> String {
        match self.charset {
            Charset::Binary | Charset::Utf8mb3 | Charset::Utf8mb4 => {
                String::from_utf8_lossy(bytes).into_owned()
            }
            charset => charset.decode(bytes),
        }
    }

    /// `None` if a byte has no character.
    pub fn decode_exactly(&self, bytes: &[u8]) -> Option<String> {
        let text = self.decode(bytes);
        let marks = bytes.iter().filter(|&&byte| byte == b'?').count();
        let lossy = text.matches('?').count() > marks || text.contains(char::REPLACEMENT_CHARACTER);
        (!lossy || text.as_bytes() == bytes && !self.has_replacements).then_some(text)
    }
}

/// Whether `sql` is laid out as a server prints a table, as it does to log `CREATE ... SELECT`.
pub fn is_printed(sql: &[u8]) -> bool {
    let mut lines = sql.split(|&byte| byte == b'\n');
    sql.starts_with(b"CREATE ")
        && lines.next().is_some_and(|line| line.ends_with(b" ("))
        && (lines.next()).is_some_and(|line| matches!(line, [b' ', b' ', b'`' | b'"', ..]))
}

/// Where the parser gave up: an offset into the statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stuck(pub usize);

pub type Parsed<T> = Result<T, Stuck>;

/// Copying it keeps a place to come back to.
#[derive(Clone, Copy)]
pub struct Parser<'a> {
    pub session: &'a Session<'a>,
    pub token: Token<'a>,
    lexer: Lexer<'a>,
}

impl<'a> Parser<'a> {
    pub fn new(sql: &'a [u8], session: &'a Session<'a>) -> Self {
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
        Err(Stuck(self.token.start))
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
        let bytes = self.lexer.sql.get(self.token.start..end.token.start)?;
        self.session.decode_exactly(bytes.trim_ascii_end())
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
