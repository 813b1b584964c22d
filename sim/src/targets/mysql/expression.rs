//! The expressions in the sink's statements.

use std::rc::Rc;

use super::tokens::{Token, Tokens};

/// A value as a literal spells it, without its quotes. `None` is NULL.
pub type Cell = Option<Rc<[u8]>>;

pub enum Expression {
    Literal(Cell),
    Column(usize),
    Sum(Box<[Self; 2]>),
    /// The first operand picks one of the others, counting from 1.
    Nth(Vec<Self>),
    /// The subject, then pairs of a value and its result.
    Case(Vec<Self>),
}

pub enum Condition {
    /// The first equals one of the others.
    In(Vec<Expression>),
    Between([Expression; 3]),
    /// Not all of them hold.
    Not(Vec<Self>),
    /// All of one of these lists hold.
    Any(Vec<Vec<Self>>),
}

pub fn integer(cell: &Cell) -> i128 {
    let text = cell.as_deref().and_then(|bytes| str::from_utf8(bytes).ok());
    text.and_then(|text| text.parse().ok())
        .expect("it is an integer")
}

fn cell(text: &str) -> Cell {
    Some(text.as_bytes().into())
}

/// `None` if a column is unknown.
type Parsed<T> = Option<T>;

impl Expression {
    pub fn parse(sql: &mut Tokens, columns: &[&str]) -> Parsed<Self> {
        let first = Self::term(sql, columns)?;
        match sql.eat("+") || sql.0.first() == Some(&Token::Bare("-")) {
            true => Some(Self::Sum(Box::new([first, Self::term(sql, columns)?]))),
            false => Some(first),
        }
    }

    fn term(sql: &mut Tokens, columns: &[&str]) -> Parsed<Self> {
        let sign = if sql.eat("-") { "-" } else { "" };
        Some(match sql.take() {
            Token::Text(bytes) => Self::Literal(Some(bytes[..].into())),
            Token::Bare("NULL") => Self::Literal(None),
            Token::Bare("ELT") => Self::Nth(Self::list(sql, columns)?),
            // Every cast of the sink's leaves its value as it is.
            Token::Bare("CAST") => {
                sql.expect("(");
                let value = Self::parse(sql, columns)?;
                if sql.eat("AS DECIMAL") {
                    sql.parenthesized(Tokens::name);
                } else {
                    sql.expect("AS");
                    sql.name();
                }
                sql.expect(")");
                value
            }
            Token::Bare("CASE") => {
                let mut parts = vec![Self::parse(sql, columns)?];
                while sql.eat("WHEN") || sql.eat("THEN") {
                    parts.push(Self::parse(sql, columns)?);
                }
                sql.expect("END");
                Self::Case(parts)
            }
            Token::Bare(number) if number.as_bytes()[0].is_ascii_digit() => {
                let text = [sign, number].concat();
                match text.parse::<f64>() {
                    Ok(double) if number.contains('e') => Self::Literal(cell(&double.to_string())),
                    _ => Self::Literal(cell(&text)),
                }
            }
            Token::Bare(name) | Token::Quoted(name) => {
                Self::Column(columns.iter().position(|it| it == name)?)
            }
        })
    }

    pub fn list(sql: &mut Tokens, columns: &[&str]) -> Parsed<Vec<Self>> {
        sql.parenthesized(|sql| Self::parse(sql, columns))
            .into_iter()
            .collect()
    }

    pub fn evaluate(&self, row: &[Cell]) -> Cell {
        match self {
            Self::Literal(value) => value.clone(),
            Self::Column(index) => row[*index].clone(),
            Self::Sum(terms) => cell(
                &terms
                    .iter()
                    .map(|it| integer(&it.evaluate(row)))
                    .sum::<i128>()
                    .to_string(),
            ),
            Self::Nth(parts) => parts
                .get(
                    usize::try_from(integer(&parts[0].evaluate(row)))
                        .ok()
                        .filter(|&it| it > 0)?,
                )?
                .evaluate(row),
            Self::Case(parts) => {
                let subject = parts[0].evaluate(row);
                parts[1..]
                    .chunks(2)
                    .find(|pair| pair[0].evaluate(row) == subject)?[1]
                    .evaluate(row)
            }
        }
    }
}

impl Condition {
    /// The conditions of a `WHERE`, all of which must hold.
    pub fn parse_all(sql: &mut Tokens, columns: &[&str]) -> Parsed<Vec<Self>> {
        let mut conditions = Vec::new();
        while sql.eat("WHERE") || sql.eat("AND") || conditions.is_empty() && sql.eat("(") {
            if sql.0.first() == Some(&Token::Bare("(")) {
                let mut ways = Vec::new();
                while ways.is_empty() || sql.eat("OR") {
                    ways.push(Self::parse_all(sql, columns)?);
                    sql.expect(")");
                }
                conditions.push(Self::Any(ways));
                continue;
            }
            if sql.eat("NOT") {
                conditions.push(Self::Not(Self::parse_all(sql, columns)?));
                sql.expect(")");
                continue;
            }
            let subject = Expression::parse(sql, columns)?;
            conditions.push(match sql.name() {
                "=" | "<=>" => Self::In(vec![subject, Expression::parse(sql, columns)?]),
                "IN" => Self::In(
                    [subject]
                        .into_iter()
                        .chain(Expression::list(sql, columns)?)
                        .collect(),
                ),
                "BETWEEN" => {
                    let low = Expression::parse(sql, columns)?;
                    sql.expect("AND");
                    Self::Between([subject, low, Expression::parse(sql, columns)?])
                }
                other => panic!("the target cannot compare with {other}"),
            });
        }
        Some(conditions)
    }

    pub fn holds(&self, row: &[Cell]) -> bool {
        match self {
            Self::In(parts) => {
                let subject = parts[0].evaluate(row);
                parts[1..].iter().any(|it| it.evaluate(row) == subject)
            }
            Self::Any(ways) => ways.iter().any(|all| all.iter().all(|it| it.holds(row))),
            Self::Not(all) => !all.iter().all(|it| it.holds(row)),
            Self::Between(parts) => {
                let [subject, low, high] = parts.each_ref().map(|it| integer(&it.evaluate(row)));
                (low..=high).contains(&subject)
            }
        }
    }
}
