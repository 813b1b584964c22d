//! Cuts a statement into tokens as the server did, under its `sql_mode`, charset and version.

use binspool_types::server::Flavor;

use super::context::{SqlContext, SqlMode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword, a bare name or a run of digits.
    Word,
    QuotedName,
    Text,
    Symbol,
    /// A quote or a comment that is never closed.
    Unclosed,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: TokenKind,
    /// As written, with its quotes.
    pub raw: &'a [u8],
    pub start: usize,
}

#[derive(Clone, Copy)]
pub struct Lexer<'a> {
    pub(super) sql: &'a [u8],
    session: &'a SqlContext<'a>,
    position: usize,
    in_version_comment: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a [u8], session: &'a SqlContext<'a>) -> Self {
        Self {
            sql,
            session,
            position: 0,
            in_version_comment: false,
        }
    }

    pub fn next_token(&mut self) -> Token<'a> {
        let closed = self.skip_blanks();
        let start = self.position;
        let kind = match self.rest().first() {
            _ if !closed => TokenKind::Unclosed,
            None => TokenKind::End,
            Some(b'`') => self.quoted(b'`', TokenKind::QuotedName),
            Some(b'"') if self.session.has(SqlMode::AnsiQuotes) => {
                self.quoted(b'"', TokenKind::QuotedName)
            }
            Some(b'[') if self.session.has(SqlMode::Mssql) => {
                self.quoted(b']', TokenKind::QuotedName)
            }
            Some(&quote @ (b'"' | b'\'')) => self.quoted(quote, TokenKind::Text),
            Some(&byte) if is_word_byte(byte) => {
                while self.rest().first().is_some_and(|&byte| is_word_byte(byte)) {
                    self.next_character();
                }
                TokenKind::Word
            }
            Some(_) => {
                self.position += 1;
                TokenKind::Symbol
            }
        };
        let raw = self.sql.get(start..self.position).unwrap_or_default();
        Token { kind, raw, start }
    }

    /// What a token stands for: no quotes, and escapes resolved.
    pub fn unquote(&self, token: Token<'_>, kind: TokenKind) -> Vec<u8> {
        let (TokenKind::Text | TokenKind::QuotedName, [_, inner @ .., quote]) =
            (token.kind, token.raw)
        else {
            return token.raw.to_vec();
        };
        let mut inner = Lexer::new(inner, self.session);
        let mut value = Vec::new();
        loop {
            match inner.next_character() {
                [] => return value,
                b"\\" if self.has_escapes(kind) => match inner.next_byte() {
                    b"0" => value.push(0),
                    b"b" => value.push(8),
                    b"n" => value.push(b'\n'),
                    b"r" => value.push(b'\r'),
                    b"t" => value.push(b'\t'),
                    b"Z" => value.push(0x1a),
                    &[wildcard @ (b'%' | b'_')] => value.extend([b'\\', wildcard]),
                    other => value.extend(other),
                },
                [byte] if byte == quote => value.extend(inner.next_byte()),
                character => value.extend(character),
            }
        }
    }

    fn rest(&self) -> &'a [u8] {
        self.sql.get(self.position..).unwrap_or_default()
    }

    fn take(&mut self, count: usize) -> &'a [u8] {
        let taken = binspool_types::bytes::take_up_to(&mut self.rest(), count);
        self.position += taken.len();
        taken
    }

    fn next_byte(&mut self) -> &'a [u8] {
        self.take(1)
    }

    /// In sjis, gbk and big5 a character's second byte may look like a backslash or a backtick.
    fn next_character(&mut self) -> &'a [u8] {
        match self.rest() {
            rest @ [0x80..=0xff, ..] if self.session.hides_ascii_in_characters() => {
                self.take(self.session.charset.char_length(rest).max(1))
            }
            _ => self.next_byte(),
        }
    }

    fn has_escapes(&self, kind: TokenKind) -> bool {
        kind == TokenKind::Text && !self.session.has(SqlMode::NoBackslashEscapes)
    }

    fn quoted(&mut self, quote: u8, kind: TokenKind) -> TokenKind {
        self.next_byte();
        loop {
            match self.next_character() {
                [] => return TokenKind::Unclosed,
                b"\\" if self.has_escapes(kind) => {}
                &[byte] if byte == quote => {
                    if self.rest().first() != Some(&quote) {
                        return kind;
                    }
                }
                _ => continue,
            }
            self.next_byte();
        }
    }

    /// False if a comment is never closed.
    fn skip_blanks(&mut self) -> bool {
        loop {
            match self.rest() {
                [b' ' | b'\t'..=b'\r' | 0, ..] => self.position += 1,
                [0xa0, ..] if self.session.has_one_byte_hard_space() => self.position += 1,
                rest @ ([b'#', ..] | [b'-', b'-'] | [b'-', b'-', 0..=b' ' | 0x7f, ..]) => {
                    self.position += rest.iter().take_while(|&&byte| byte != b'\n').count();
                }
                [b'*', b'/', ..] if self.in_version_comment => {
                    self.in_version_comment = false;
                    self.position += 2;
                }
                [b'/', b'*', comment @ ..] => {
                    self.position += 2;
                    if let Some(marker) = self.executable_marker(comment) {
                        self.in_version_comment = true;
                        self.position += marker;
                    } else if !self.skip_comment(comment) {
                        return false;
                    }
                }
                _ => return true,
            }
        }
    }

    /// The length of `!50100` or `M!100301`, if this server runs what follows it.
    fn executable_marker(&self, comment: &[u8]) -> Option<usize> {
        let version = self.session.dialect.version;
        let mariadb = version.flavor == Flavor::MariaDb;
        let (marker, rest) = match comment {
            [b'!', rest @ ..] => (1, rest),
            [b'M', b'!', rest @ ..] if mariadb => (2, rest),
            _ => return None,
        };
        let digits = match rest
            .iter()
            .take(6)
            .take_while(|b| b.is_ascii_digit())
            .count()
        {
            0..=4 => return Some(marker),
            6 if mariadb => 6,
            6 if version.number >= 80034 && rest.get(6).is_some_and(u8::is_ascii_whitespace) => 6,
            _ => 5,
        };
        let needed = rest.iter().take(digits);
        let needed = needed.fold(0, |number, digit| number * 10 + u32::from(digit - b'0'));
        let for_mysql_only = mariadb && marker == 1 && (50700..100_000).contains(&needed);
        (needed <= version.number && !for_mysql_only).then_some(marker + digits)
    }

    fn skip_comment(&mut self, comment: &[u8]) -> bool {
        // A version comment that is passed over may hold a plain one. Servers log its `!` as a space.
        let may_nest = match comment {
            [b' ', version @ ..] => version
                .get(..5)
                .is_some_and(|it| it.iter().all(u8::is_ascii_digit)),
            _ => comment.starts_with(b"!"),
        };
        let mut nested = false;
        loop {
            match self.rest() {
                [] => return false,
                [b'/', b'*', ..] if may_nest && !nested => {
                    nested = true;
                    self.position += 2;
                }
                [b'*', b'/', ..] => {
                    self.position += 2;
                    if !std::mem::take(&mut nested) {
                        return true;
                    }
                }
                _ => self.position += 1,
            }
        }
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}
