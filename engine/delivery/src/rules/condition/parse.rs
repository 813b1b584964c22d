//! Reads a condition as MySQL would.

use std::cmp::Ordering;

use binspool_mysql::literal::key::from_hex;
use binspool_mysql::sql::{Lexer, SqlContext, TokenKind};
use binspool_types::definition::{Dialect, fold_case};
use binspool_types::server::ServerVersion;
use serde::Serialize;

const MOST_LEVELS: usize = 64;
const MOST_BYTES: usize = 1 << 20;
const KEYWORDS: [&str; 10] = [
    "and", "or", "not", "in", "is", "like", "between", "escape", "select", "xor",
];

/// A rule's digest is taken of its JSON.
#[derive(Debug, Serialize)]
pub struct Condition {
    pub(super) root: Expression,
    /// Case-folded.
    pub columns: Vec<String>,
    #[serde(skip)]
    pub text: String,
}

#[derive(Debug, Serialize)]
pub enum Expression {
    And(Vec<Self>),
    Or(Vec<Self>),
    Not(Box<Self>),
    IsNull(Term),
    Compare(Term, Operator, Term),
    In(Term, Vec<Term>),
    /// With its escape character.
    Like(Term, String, Option<char>),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Term {
    /// An index into the condition's columns.
    Column(usize),
    Null,
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Operator {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Operator {
    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::Unequal => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }
}

struct Token {
    kind: TokenKind,
    start: usize,
    /// Without quotes and escapes.
    value: String,
}

struct ConditionParser<'a> {
    text: &'a str,
    /// The last is the end.
    tokens: Vec<Token>,
    next: usize,
    columns: Vec<String>,
    level: usize,
}

/// An error is a clause about the condition.
type Parsed<T> = Result<T, String>;

impl Condition {
    pub fn parse(text: &str) -> Parsed<Self> {
        if text.len() > MOST_BYTES {
            return Err("is longer than 1 MiB".into());
        }
        let session = SqlContext::of_printout(
            "",
            Dialect {
                version: ServerVersion::parse("8.4.0"),
                lower_case_table_names: 0,
            },
        );
        let (mut lexer, mut tokens) = (Lexer::new(text.as_bytes(), &session), Vec::<Token>::new());
        while tokens.last().is_none_or(|it| it.kind != TokenKind::End) {
            let token = lexer.next_token();
            if token.kind == TokenKind::Unclosed {
                return Err("has a quote or a comment that is never closed".into());
            }
            let value = String::from_utf8_lossy(&lexer.unquote(token, token.kind)).into_owned();
            // Pasted text can have spaces that SQL takes for a part of a name.
            if token.kind == TokenKind::Word && value.contains(char::is_whitespace) {
                return Err("has a no-break space, or another that is not ASCII".into());
            }
            tokens.push(Token {
                kind: token.kind,
                start: token.start,
                value,
            });
        }
        let mut parser = ConditionParser {
            text,
            tokens,
            next: 0,
            columns: Vec::new(),
            level: 0,
        };
        let root = parser.disjunction()?;
        match parser.token().kind {
            TokenKind::End => Ok(Self {
                root,
                columns: parser.columns,
                text: text.to_owned(),
            }),
            _ => parser.expected("AND, OR or its end"),
        }
    }
}

impl<'a> ConditionParser<'a> {
    fn token(&self) -> &Token {
        &self.tokens[self.next.min(self.tokens.len() - 1)]
    }

    fn rest(&self) -> &'a str {
        self.text.get(self.token().start..).unwrap_or_default()
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        Err(match self.rest() {
            "" => format!("ends where {what} should come"),
            rest => format!("has `{rest:.30}` where {what} should come"),
        })
    }

    /// The lexer cuts numbers and operators into several tokens.
    fn pass(&mut self, bytes: usize) {
        let end = self.token().start + bytes;
        while self.token().start < end && self.token().kind != TokenKind::End {
            self.next += 1;
        }
    }

    fn eat_symbol(&mut self, symbol: &str) -> bool {
        let is_next = self.rest().starts_with(symbol);
        self.pass(if is_next { symbol.len() } else { 0 });
        is_next
    }

    fn eat(&mut self, keyword: &str) -> bool {
        let is_next = self.token().kind == TokenKind::Word
            && self.token().value.eq_ignore_ascii_case(keyword);
        self.next += usize::from(is_next);
        is_next
    }

    fn expect_symbol(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat_symbol(symbol) {
            Ok(())
        } else {
            self.expected(&format!("`{symbol}`"))
        }
    }

    fn joined(
        &mut self,
        keyword: &str,
        part: fn(&mut Self) -> Parsed<Expression>,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed<Expression> {
        let mut parts = vec![part(self)?];
        while self.eat(keyword) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 {
            parts.remove(0)
        } else {
            join(parts)
        })
    }

    fn disjunction(&mut self) -> Parsed<Expression> {
        self.joined(
            "or",
            |parser| parser.joined("and", Self::negation, Expression::And),
            Expression::Or,
        )
    }

    fn negation(&mut self) -> Parsed<Expression> {
        self.level += 1;
        let expression = if self.level > MOST_LEVELS {
            return Err(format!("is nested more than {MOST_LEVELS} levels deep"));
        } else if self.eat("not") {
            negated(self.negation()?, true)
        } else if self.eat_symbol("(") {
            let inner = self.disjunction()?;
            self.expect_symbol(")")?;
            inner
        } else {
            self.predicate()?
        };
        self.level -= 1;
        Ok(expression)
    }

    fn predicate(&mut self) -> Parsed<Expression> {
        use Expression::{And, Compare, IsNull, Or};
        use Operator::{AtLeast, AtMost, Equal, Greater, Less, Unequal};
        let left = self.term()?;
        if self.eat_symbol("<=>") {
            let right = self.term()?;
            let nulls =
                |is_negated| [&left, &right].map(|it| negated(IsNull(it.clone()), is_negated));
            let equal =
                nulls(true)
                    .into_iter()
                    .chain([Compare(left.clone(), Equal, right.clone())]);
            return Ok(Or(vec![And(nulls(false).into()), And(equal.collect())]));
        }
        let operators = [
            ("<=", AtMost),
            (">=", AtLeast),
            ("<>", Unequal),
            ("!=", Unequal),
            ("=", Equal),
            ("<", Less),
            (">", Greater),
        ];
        if let Some((_, operator)) = operators
            .into_iter()
            .find(|(symbol, _)| self.eat_symbol(symbol))
        {
            return Ok(Compare(left, operator, self.term()?));
        }
        if self.eat("is") {
            let is_negated = self.eat("not");
            return if self.eat("null") {
                Ok(negated(IsNull(left), is_negated))
            } else {
                self.expected("NULL")
            };
        }
        let is_negated = self.eat("not");
        let test = if self.eat("in") {
            self.expect_symbol("(")?;
            let mut members = vec![self.term()?];
            while self.eat_symbol(",") {
                members.push(self.term()?);
            }
            self.expect_symbol(")")?;
            Expression::In(left, members)
        } else if self.eat("between") {
            let low = self.term()?;
            if !self.eat("and") {
                return self.expected("AND");
            }
            And(vec![
                Compare(left.clone(), AtLeast, low),
                Compare(left, AtMost, self.term()?),
            ])
        } else if self.eat("like") {
            let pattern = self.quoted()?;
            let escape = if self.eat("escape") {
                self.quoted()?
            } else {
                "\\".into()
            };
            if escape.chars().count() > 1 {
                return Err("has an ESCAPE of more than one character".into());
            }
            Expression::Like(left, pattern, escape.chars().next())
        } else if is_negated {
            return self.expected("IN, BETWEEN or LIKE");
        } else {
            Compare(left, Unequal, Term::Number("0".into()))
        };
        Ok(negated(test, is_negated))
    }

    fn quoted(&mut self) -> Parsed<String> {
        if self.token().kind != TokenKind::Text {
            return self.expected("text in quotes");
        }
        self.next += 1;
        Ok(self.tokens[self.next - 1].value.clone())
    }

    fn term(&mut self) -> Parsed<Term> {
        if let Some(number) = number_at_start(self.rest()) {
            self.pass(number.len());
            return Ok(Term::Number(number.into()));
        }
        let (kind, word) = (self.token().kind, fold_case(&self.token().value));
        let hex = |digits: &str| {
            from_hex(&digits.to_ascii_uppercase())
                .map(Term::Bytes)
                .ok_or("has a hexadecimal constant that is not whole bytes")
        };
        let term = match (kind, &*word) {
            (TokenKind::Text, _) => return self.quoted().map(Term::Text),
            (TokenKind::Word, "x") if self.rest()[1..].starts_with('\'') => {
                self.next += 1;
                return Ok(hex(&self.quoted()?)?);
            }
            (TokenKind::Word, _) if let Some(digits) = word.strip_prefix("0x") => hex(digits)?,
            (TokenKind::Word, "null") => Term::Null,
            (TokenKind::Word, "true") => Term::Number("1".into()),
            (TokenKind::Word, "false") => Term::Number("0".into()),
            (TokenKind::Word, _) if KEYWORDS.contains(&&*word) => {
                return self.expected("a column or a constant");
            }
            (TokenKind::Word, _)
                if self.tokens[self.next + 1].value == "("
                    && self.tokens[self.next + 1].kind == TokenKind::Symbol =>
            {
                return Err(format!("calls the function {word}, and there are none"));
            }
            (TokenKind::Word | TokenKind::QuotedName, _) => Term::Column(
                self.columns
                    .iter()
                    .position(|it| *it == word)
                    .unwrap_or_else(|| {
                        self.columns.push(word);
                        self.columns.len() - 1
                    }),
            ),
            _ => return self.expected("a column or a constant"),
        };
        self.next += 1;
        Ok(term)
    }
}

fn negated(expression: Expression, is_negated: bool) -> Expression {
    if is_negated {
        Expression::Not(Box::new(expression))
    } else {
        expression
    }
}

/// With any sign, point and exponent. A name may start with digits too.
pub fn number_at_start(text: &str) -> Option<&str> {
    let is_digit = |it: char| it.is_ascii_digit();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let whole = unsigned.trim_start_matches(is_digit);
    let mut rest = whole
        .strip_prefix('.')
        .map_or(whole, |it| it.trim_start_matches(is_digit));
    let has_digits = unsigned[..unsigned.len() - rest.len()].contains(is_digit);
    let exponent = rest
        .strip_prefix(['e', 'E'])
        .map(|it| it.strip_prefix(['-', '+']).unwrap_or(it));
    if let Some(digits) = exponent.filter(|it| it.starts_with(is_digit)) {
        rest = digits.trim_start_matches(is_digit);
    }
    (has_digits && !rest.starts_with(|it: char| it.is_alphanumeric() || matches!(it, '_' | '$')))
        .then(|| &text[..text.len() - rest.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spacing_case_and_comments_change_nothing() {
        let json = |text| serde_json::to_string(&Condition::parse(text).unwrap()).unwrap();
        assert_eq!(
            json("A>=-1.5e3 and not`b`in('x''y')"),
            json(" a >= -1.5e3 /* c */ AND\n NOT b IN ('x\\'y')")
        );
        assert_ne!(
            json("a = 1 OR b = 2 AND c = 3"),
            json("(a = 1 OR b = 2) AND c = 3")
        );
    }

    #[test]
    fn a_refusal_says_what_is_wrong_and_where() {
        let deep = "(".repeat(100_000);
        for (text, why) in [
            ("", "ends where a column or a constant should come"),
            (
                "a = 1; DROP TABLE t",
                "has `; DROP TABLE t` where AND, OR or its end should come",
            ),
            (
                "a == 1",
                "has `= 1` where a column or a constant should come",
            ),
            (
                "a + 1 = 2",
                "has `+ 1 = 2` where AND, OR or its end should come",
            ),
            ("a = 'x", "has a quote or a comment that is never closed"),
            ("a > now()", "calls the function now, and there are none"),
            (
                "a IN (SELECT 1)",
                "has `SELECT 1)` where a column or a constant should come",
            ),
            (
                "a\u{a0}= 1",
                "has a no-break space, or another that is not ASCII",
            ),
            ("a IN (1", "ends where `)` should come"),
            ("a NOT 1", "has `1` where IN, BETWEEN or LIKE should come"),
            (&deep, "is nested more than 64 levels deep"),
        ] {
            assert_eq!(Condition::parse(text).unwrap_err(), why);
        }
    }
}
