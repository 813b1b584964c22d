//! Cuts SQL into tokens. The model panics at what it cannot read.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A keyword, a number or a sign.
    Bare(&'a str),
    Quoted(&'a str),
    Text(Vec<u8>),
}

pub fn tokenize(mut sql: &[u8]) -> Vec<Token<'_>> {
    let text = |bytes| str::from_utf8(bytes).expect("only literals hold other bytes");
    let mut tokens = Vec::new();
    loop {
        sql = sql.trim_ascii_start();
        let end_of = |closer: &[u8]| {
            1 + memchr::memmem::find(&sql[1..], closer).expect("it is closed") + closer.len()
        };
        let length = match sql {
            [] => return tokens,
            [b'/', b'*', ..] => {
                sql = &sql[end_of(b"*/")..];
                continue;
            }
            [b'`', ..] => {
                let (name, rest) = sql.split_at(end_of(b"`"));
                tokens.push(Token::Quoted(text(&name[1..name.len() - 1])));
                sql = rest;
                continue;
            }
            [b'\'', rest @ ..] => {
                // The character set in front of it changes no byte.
                tokens.pop_if(|token| matches!(token, Token::Bare(word) if word.starts_with('_')));
                sql = rest;
                tokens.push(Token::Text(unescape(&mut sql)));
                continue;
            }
            [b'<', b'=', b'>', ..] => 3,
            [b'0'..=b'9', ..] => sql
                .iter()
                .take_while(|it| matches!(it, b'0'..=b'9' | b'.' | b'e'))
                .count(),
            _ => sql
                .iter()
                .take_while(|it| it.is_ascii_alphanumeric() || matches!(it, b'_' | b'@'))
                .count()
                .max(1),
        };
        let (token, rest) = sql.split_at(length);
        tokens.push(Token::Bare(text(token)));
        sql = rest;
    }
}

fn unescape(sql: &mut &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let at = memchr::memchr2(b'\'', b'\\', sql).expect("the string is closed");
        bytes.extend_from_slice(&sql[..at]);
        if sql[at] == b'\'' {
            *sql = &sql[at + 1..];
            return bytes;
        }
        bytes.push(if sql[at + 1] == b'0' { 0 } else { sql[at + 1] });
        *sql = &sql[at + 2..];
    }
}

/// What is left of a statement.
pub struct Tokens<'a>(pub &'a [Token<'a>]);

impl<'a> Tokens<'a> {
    /// Passes these words, if all of them come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut rest = self.0.iter();
        let is_next = words
            .split(' ')
            .all(|word| matches!(rest.next(), Some(Token::Bare(next)) if *next == word));
        if is_next {
            self.0 = rest.as_slice();
        }
        is_next
    }

    #[track_caller]
    pub fn expect(&mut self, words: &str) {
        assert!(
            self.eat(words),
            "the target wants {words} before {:?}",
            self.0
        );
    }

    pub fn take(&mut self) -> &'a Token<'a> {
        self.0.split_off_first().expect("the statement goes on")
    }

    pub fn name(&mut self) -> &'a str {
        match self.take() {
            Token::Bare(name) | Token::Quoted(name) => name,
            Token::Text(_) => panic!("the target wants a name before {:?}", self.0),
        }
    }

    pub fn text(&mut self) -> String {
        Tokens(std::slice::from_ref(self.take())).texts().concat()
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut items = vec![item(self)];
        while self.eat(",") {
            items.push(item(self));
        }
        items
    }

    pub fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        self.expect("(");
        let items = self.list(item);
        self.expect(")");
        items
    }

    /// The contents of the strings that are left.
    pub fn texts(&self) -> Vec<String> {
        let texts = self.0.iter().filter_map(|token| match token {
            Token::Text(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
            _ => None,
        });
        texts.collect()
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.contains(&Token::Bare(word))
    }
}
