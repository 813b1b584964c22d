//! A column's type, with every synonym resolved and every default size filled in.

use binspool_types::charset::Charset;
use binspool_types::definition::{Column, ColumnKind, can_hold};

use super::ast::{CollationName, ColumnSpec, Label};
use super::context::SqlMode;
use super::lexer::TokenKind;
use super::parser::{Parsed, Parser};

const BYTES: Option<Charset> = Some(Charset::Binary);
const NATIONAL: Option<Charset> = Some(Charset::Utf8mb3);

/// Synonyms, and the types that imply a charset. A phrase stands before any that it starts with.
const SPELLINGS: &[(&str, ColumnKind, Option<Charset>)] = &[
    ("INT1", ColumnKind::TinyInt, None),
    ("INT2", ColumnKind::SmallInt, None),
    ("INT3", ColumnKind::MediumInt, None),
    ("MIDDLEINT", ColumnKind::MediumInt, None),
    ("INT4", ColumnKind::Int, None),
    ("INTEGER", ColumnKind::Int, None),
    ("INT8", ColumnKind::BigInt, None),
    ("BOOLEAN", ColumnKind::Bool, None),
    ("DEC", ColumnKind::Decimal, None),
    ("FIXED", ColumnKind::Decimal, None),
    ("NUMERIC", ColumnKind::Decimal, None),
    ("FLOAT4", ColumnKind::Float, None),
    ("FLOAT8", ColumnKind::Double, None),
    ("DOUBLE PRECISION", ColumnKind::Double, None),
    ("SQL_TSI_YEAR", ColumnKind::Year, None),
    ("CHAR VARYING", ColumnKind::VarChar, None),
    ("CHARACTER VARYING", ColumnKind::VarChar, None),
    ("CHARACTER", ColumnKind::Char, None),
    ("VARCHARACTER", ColumnKind::VarChar, None),
    ("VARCHAR2", ColumnKind::VarChar, None),
    ("NATIONAL CHAR VARYING", ColumnKind::VarChar, NATIONAL),
    ("NATIONAL CHARACTER VARYING", ColumnKind::VarChar, NATIONAL),
    ("NATIONAL VARCHAR", ColumnKind::VarChar, NATIONAL),
    ("NATIONAL VARCHARACTER", ColumnKind::VarChar, NATIONAL),
    ("NCHAR VARCHAR", ColumnKind::VarChar, NATIONAL),
    ("NCHAR VARCHARACTER", ColumnKind::VarChar, NATIONAL),
    ("NCHAR VARYING", ColumnKind::VarChar, NATIONAL),
    ("NVARCHAR", ColumnKind::VarChar, NATIONAL),
    ("NATIONAL CHAR", ColumnKind::Char, NATIONAL),
    ("NATIONAL CHARACTER", ColumnKind::Char, NATIONAL),
    ("NCHAR", ColumnKind::Char, NATIONAL),
    ("BINARY", ColumnKind::Char, BYTES),
    ("VARBINARY", ColumnKind::VarChar, BYTES),
    ("RAW", ColumnKind::VarChar, BYTES),
    ("TINYBLOB", ColumnKind::TinyText, BYTES),
    ("BLOB", ColumnKind::Text, BYTES),
    ("MEDIUMBLOB", ColumnKind::MediumText, BYTES),
    ("LONGBLOB", ColumnKind::LongText, BYTES),
    ("LONG VARBINARY", ColumnKind::MediumText, BYTES),
    ("LONG CHAR VARYING", ColumnKind::MediumText, None),
    ("LONG CHARACTER VARYING", ColumnKind::MediumText, None),
    ("LONG VARCHAR", ColumnKind::MediumText, None),
    ("LONG VARCHARACTER", ColumnKind::MediumText, None),
    ("LONG", ColumnKind::MediumText, None),
    ("CLOB", ColumnKind::LongText, None),
    ("GEOMCOLLECTION", ColumnKind::GeometryCollection, None),
];

impl Parser<'_> {
    pub(super) fn data_type(&mut self, name: String) -> Parsed<ColumnSpec> {
        let (kind, charset) = self.type_name()?;
        let mut spec = ColumnSpec {
            column: Column::new(&name, kind),
            labels: Vec::new(),
            collation: None,
            place: None,
        };
        let column = &mut spec.column;
        column.charset = charset;
        if matches!(kind, ColumnKind::Enum | ColumnKind::Set) {
            let labels = self.list_in_parentheses(Self::label)?;
            column.add_doubts((0..labels.len()).filter(|&index| labels[index].1));
            spec.labels = labels.into_iter().map(|(label, _)| label).collect();
        } else if self.eat("(") {
            column.length = Some(self.length()?);
            if self.eat(",") {
                column.scale = Some(u8::try_from(self.number()?).or_else(|_| self.stuck())?);
            }
            self.eat_any(&["CHAR", "BYTE"]);
            self.expect(")")?;
        }
        if kind == ColumnKind::Json && self.session.dialect.is_mariadb() {
            column.kind = ColumnKind::LongText;
            column.charset = Some(Charset::Utf8mb4);
            column.json = true;
            spec.collation = Some(CollationName::Suffix("bin"));
        }
        Ok(spec)
    }

    /// Servers take `10.2` for 10.
    fn length(&mut self) -> Parsed<u32> {
        let whole = if self.at(".") { 0 } else { self.number()? };
        if self.eat(".") && !self.at(")") {
            self.advance();
        }
        Ok(whole)
    }

    fn type_name(&mut self) -> Parsed<(ColumnKind, Option<Charset>)> {
        let (oracle, maxdb) = if self.eat("MARIADB_SCHEMA .") {
            (false, false)
        } else if self.eat("ORACLE_SCHEMA .") {
            (true, false)
        } else if self.eat("MAXDB_SCHEMA .") {
            (false, true)
        } else {
            let has = |mode| self.session.has(mode);
            (has(SqlMode::Oracle), has(SqlMode::MaxDb))
        };
        let sized = self.ahead().at("(");
        if self.session.has(SqlMode::Oracle) && !sized && self.eat("BLOB") {
            return Ok((ColumnKind::LongText, BYTES));
        }
        let kind = if oracle && self.eat("DATE") || maxdb && self.eat("TIMESTAMP") {
            ColumnKind::DateTime
        } else if self.eat("NUMBER") {
            if sized {
                ColumnKind::Decimal
            } else {
                ColumnKind::Double
            }
        } else if self.eat("REAL") {
            let as_float = self.session.has(SqlMode::RealAsFloat);
            if as_float {
                ColumnKind::Float
            } else {
                ColumnKind::Double
            }
        } else if let Some(&(_, kind, charset)) = SPELLINGS.iter().find(|(word, ..)| self.eat(word))
        {
            return Ok((kind, charset));
        } else if let Some(kind) = ColumnKind::from_name(self.token.raw) {
            self.advance();
            kind
        } else {
            return self.stuck();
        };
        Ok((kind, None))
    }

    /// A member of an `ENUM` or a `SET`, and whether the server may hold another text for it.
    fn label(&mut self) -> Parsed<(Label, bool)> {
        if self.token.kind != TokenKind::Text {
            return Ok((Label::Bytes(self.binary_literal()?), false));
        }
        let session = self.session;
        let raw = self.token.raw;
        // No server prints `\?`, so a person can write that for a real question mark.
        let unvouched = raw
            .windows(2)
            .any(|pair| pair[1] == b'?' && pair[0] != b'\\');
        // Servers print backslash escapes even for a session that has them off.
        let misread = session.has(SqlMode::NoBackslashEscapes) && raw.contains(&b'\\');
        let bytes = self.text()?;
        if session.charset == Charset::Binary {
            return Ok((Label::Bytes(bytes), false));
        }
        let altered = match session.decode_exactly(&bytes) {
            None => true,
            Some(text) => {
                // The client's charset can hold whatever it decoded, except that utf8mb3 was read as utf8mb4.
                let passed = [Some(session.charset), session.connection_charset];
                let mut narrower = passed
                    .into_iter()
                    .flatten()
                    .filter(|&charset| charset != session.charset || charset == Charset::Utf8mb3);
                narrower.any(|charset| !can_hold(charset, &text))
            }
        };
        let label = match session.printed && unvouched {
            true => Label::Printed,
            false => Label::Text,
        };
        Ok((
            label(session.decode(&bytes)),
            altered || session.printed && misread,
        ))
    }
}
