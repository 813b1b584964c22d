//! A column's type, with every synonym resolved and every default size filled in.

use binspool_types::charset::Charset;
use binspool_types::definition::{Column, Kind, can_hold};

use super::ast::{CollationName, ColumnSpec, Label};
use super::lexer::TokenKind;
use super::parser::{Mode, Parsed, Parser};

const BYTES: Option<Charset> = Some(Charset::Binary);
const NATIONAL: Option<Charset> = Some(Charset::Utf8mb3);

/// Synonyms, and the types that imply a charset. A phrase stands before any that it starts with.
const SPELLINGS: &[(&str, Kind, Option<Charset>)] = &[
    ("INT1", Kind::TinyInt, None),
    ("INT2", Kind::SmallInt, None),
    ("INT3", Kind::MediumInt, None),
    ("MIDDLEINT", Kind::MediumInt, None),
    ("INT4", Kind::Int, None),
    ("INTEGER", Kind::Int, None),
    ("INT8", Kind::BigInt, None),
    ("BOOLEAN", Kind::Bool, None),
    ("DEC", Kind::Decimal, None),
    ("FIXED", Kind::Decimal, None),
    ("NUMERIC", Kind::Decimal, None),
    ("FLOAT4", Kind::Float, None),
    ("FLOAT8", Kind::Double, None),
    ("DOUBLE PRECISION", Kind::Double, None),
    ("SQL_TSI_YEAR", Kind::Year, None),
    ("CHAR VARYING", Kind::VarChar, None),
    ("CHARACTER VARYING", Kind::VarChar, None),
    ("CHARACTER", Kind::Char, None),
    ("VARCHARACTER", Kind::VarChar, None),
    ("VARCHAR2", Kind::VarChar, None),
    ("NATIONAL CHAR VARYING", Kind::VarChar, NATIONAL),
    ("NATIONAL CHARACTER VARYING", Kind::VarChar, NATIONAL),
    ("NATIONAL VARCHAR", Kind::VarChar, NATIONAL),
    ("NATIONAL VARCHARACTER", Kind::VarChar, NATIONAL),
    ("NCHAR VARCHAR", Kind::VarChar, NATIONAL),
    ("NCHAR VARCHARACTER", Kind::VarChar, NATIONAL),
    ("NCHAR VARYING", Kind::VarChar, NATIONAL),
    ("NVARCHAR", Kind::VarChar, NATIONAL),
    ("NATIONAL CHAR", Kind::Char, NATIONAL),
    ("NATIONAL CHARACTER", Kind::Char, NATIONAL),
    ("NCHAR", Kind::Char, NATIONAL),
    ("BINARY", Kind::Char, BYTES),
    ("VARBINARY", Kind::VarChar, BYTES),
    ("RAW", Kind::VarChar, BYTES),
    ("TINYBLOB", Kind::TinyText, BYTES),
    ("BLOB", Kind::Text, BYTES),
    ("MEDIUMBLOB", Kind::MediumText, BYTES),
    ("LONGBLOB", Kind::LongText, BYTES),
    ("LONG VARBINARY", Kind::MediumText, BYTES),
    ("LONG CHAR VARYING", Kind::MediumText, None),
    ("LONG CHARACTER VARYING", Kind::MediumText, None),
    ("LONG VARCHAR", Kind::MediumText, None),
    ("LONG VARCHARACTER", Kind::MediumText, None),
    ("LONG", Kind::MediumText, None),
    ("CLOB", Kind::LongText, None),
    ("GEOMCOLLECTION", Kind::GeometryCollection, None),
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
        if matches!(kind, Kind::Enum | Kind::Set) {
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
        if kind == Kind::Json && self.session.dialect.is_mariadb() {
            column.kind = Kind::LongText;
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

    fn type_name(&mut self) -> Parsed<(Kind, Option<Charset>)> {
        let (oracle, maxdb) = if self.eat("MARIADB_SCHEMA .") {
            (false, false)
        } else if self.eat("ORACLE_SCHEMA .") {
            (true, false)
        } else if self.eat("MAXDB_SCHEMA .") {
            (false, true)
        } else {
            let has = |mode| self.session.has(mode);
            (has(Mode::Oracle), has(Mode::MaxDb))
        };
        let sized = self.ahead().at("(");
        if self.session.has(Mode::Oracle) && !sized && self.eat("BLOB") {
            return Ok((Kind::LongText, BYTES));
        }
        let kind = if oracle && self.eat("DATE") || maxdb && self.eat("TIMESTAMP") {
            Kind::DateTime
        } else if self.eat("NUMBER") {
            if sized { Kind::Decimal } else { Kind::Double }
        } else if self.eat("REAL") {
            let as_float = self.session.has(Mode::RealAsFloat);
            if as_float { Kind::Float } else { Kind::Double }
        } else if let Some(&(_, kind, charset)) = SPELLINGS.iter().find(|(word, ..)| self.eat(word))
        {
            return Ok((kind, charset));
        } else if let Some(kind) = Kind::from_name(self.token.raw) {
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
        // No server prints `\?`, so that is how a person vouches for a question mark.
        let unvouched = raw
            .windows(2)
            .any(|pair| pair[1] == b'?' && pair[0] != b'\\');
        // Servers print backslash escapes even for a session that has them off.
        let misread = session.has(Mode::NoBackslashEscapes) && raw.contains(&b'\\');
        let bytes = self.text()?;
        if session.charset == Charset::Binary {
            return Ok((Label::Bytes(bytes), false));
        }
        let altered = match session.decode_exactly(&bytes) {
            None => true,
            Some(text) => {
                // What the client's charset decoded it can hold, but utf8mb3 was read as utf8mb4.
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
