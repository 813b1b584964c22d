//! Reads the definitions in the output of `mysqldump --no-data`.

use std::collections::BTreeSet;

use binspool_types::definition::{Dialect, PackedTable, Table};
use binspool_types::error::Error;
use binspool_types::filter::Filter;

use super::catalog::{Catalog, CatalogEdit, EditKind, SchemaConfidence};
use super::draft::CatalogDraft;
use super::note::{Note, TableNote};
use crate::sql::{
    AlterAction, Definition, Lexer, ParsedStatement, Parser, SchemaStatement, SqlContext,
    TokenKind, is_printed,
};

const HOW_TO_DUMP: &str = "Write it with `mysqldump --no-data --databases DB...`";

/// Builds a catalog from printed definitions. Tables of one shape share their memory.
#[derive(Default)]
pub(super) struct Loader {
    pub catalog: Catalog,
    shapes: BTreeSet<PackedTable>,
}

impl Loader {
    pub fn load(&mut self, statement: &SchemaStatement, session: &SqlContext) {
        self.apply(session, |draft| draft.run(statement));
    }

    /// Loads a table that a dump tool has printed. With some options the tools leave out its charset.
    fn load_dumped(&mut self, statement: &SchemaStatement, session: &SqlContext) {
        match statement {
            SchemaStatement::CreateTable {
                name,
                definition: Ok(Definition::Actions(actions)),
                ..
            } if !actions
                .iter()
                .any(|action| matches!(action, AlterAction::DefaultCharset(_))) =>
            {
                self.apply(session, |draft| draft.create_without_charset(name, actions));
                self.catalog
                    .notes
                    .insert(Note::Table(name.clone(), TableNote::CharsetOmitted));
            }
            _ => self.load(statement, session),
        }
    }

    fn apply(&mut self, session: &SqlContext, change: impl FnOnce(&mut CatalogDraft<'_>)) {
        let filter = Filter::default();
        let mut draft = CatalogDraft::new(&self.catalog, &filter, session);
        change(&mut draft);
        for CatalogEdit(mut change) in draft.finish() {
            if let EditKind::SetTable(_, entry) = &mut change
                && let SchemaConfidence::Known(table) = &mut entry.confidence
            {
                match self.shapes.get(table) {
                    Some(shared) => *table = shared.clone(),
                    None => drop(self.shapes.insert(table.clone())),
                }
            }
            self.catalog.apply(CatalogEdit(change));
        }
    }
}

/// The definition in one answer to `SHOW CREATE TABLE`, if it can be read.
pub fn parse_printed(sql: &str, dialect: Dialect) -> Option<Table> {
    let session = SqlContext::of_printout("-", dialect);
    let ParsedStatement::Schema(_, Ok(statement)) =
        Parser::new(sql.as_bytes(), &session).statement()
    else {
        return None;
    };
    let mut loader = Loader::default();
    loader.load(&statement, &session);
    loader.catalog.table(statement.tables().first()?)
}

/// A table whose statement cannot be read is unknown; the others still serve.
pub fn load_dump(file: &[u8], dialect: Dialect) -> Result<Catalog, Error> {
    // Bytes that are no text are no error: a dump has each routine in its own character set.
    let (text, _, has_replacements) = encoding_rs::UTF_8.decode(file);
    let sql = text.as_bytes();
    let mut script = Script {
        sql,
        rest: sql,
        delimiter: b";",
    };
    let mut db = database_in_header(sql).unwrap_or_default();
    let mut loader = Loader::default();
    let has_dump_marks = [" dump 10.", "@saved_cs_client"]
        .iter()
        .any(|mark| memchr::memmem::find(sql, mark.as_bytes()).is_some());
    while let Some(text) = script.next_statement(dialect)? {
        let session = SqlContext {
            has_replacements,
            ..SqlContext::of_printout(&db, dialect)
        };
        let mut parser = Parser::new(text, &session);
        if parser.eat("USE") {
            db = parser.name().unwrap_or_default();
        } else if let ParsedStatement::Schema(_, Ok(mut statement)) = parser.statement() {
            if let Some(name) = statement.tables().iter().find(|name| name.db.is_empty()) {
                let table = &name.table;
                return Err(Error::usage(
                    format!("the schema file does not say which database holds `{table}`"),
                    format!("{HOW_TO_DUMP}, or put `USE DB;` at its top"),
                ));
            }
            // The file counts as complete: a table that it has not defined yet does not exist.
            let catalog = &loader.catalog;
            match &mut statement {
                SchemaStatement::CreateTable {
                    name,
                    if_not_exists,
                    ..
                } => *if_not_exists &= catalog.entry(name).is_some(),
                SchemaStatement::CreateDatabase {
                    name,
                    if_not_exists,
                    ..
                } => *if_not_exists &= catalog.facts(name).is_some(),
                _ => {}
            }
            let first_word = Parser::new(text, &session).rest();
            match has_dump_marks || is_printed(first_word) {
                true => loader.load_dumped(&statement, &session),
                false => loader.load(&statement, &session),
            }
        }
    }
    let mut catalog = loader.catalog;
    if catalog.databases.is_empty() {
        let cause = "the schema file defines no table or database";
        return Err(Error::usage(
            cause,
            format!("{HOW_TO_DUMP}, and give it uncompressed, with LF or CRLF line ends"),
        ));
    }
    // A dump may have been asked for only some tables.
    for database in catalog.databases.values_mut() {
        database.facts.complete = false;
    }
    Ok(catalog)
}

/// A dump of one database names it only in `-- Host: localhost    Database: shop`.
fn database_in_header(sql: &[u8]) -> Option<String> {
    let mut header = sql.split(|&byte| byte == b'\n').take(10);
    let line = header.find(|line| line.starts_with(b"-- Host: "))?;
    let (_, db) = str::from_utf8(line).ok()?.split_once(" Database: ")?;
    Some(db.trim_end().to_owned())
}

/// Cuts a file into statements as the `mysql` client does.
struct Script<'a> {
    sql: &'a [u8],
    rest: &'a [u8],
    delimiter: &'a [u8],
}

impl<'a> Script<'a> {
    fn next_statement(&mut self, dialect: Dialect) -> Result<Option<&'a [u8]>, Error> {
        let session = SqlContext::of_printout("", dialect);
        let text = self.rest;
        let mut lexer = Lexer::new(text, &session);
        let mut token = lexer.next_token();
        if token.kind == TokenKind::End {
            return Ok(None);
        }
        if token.raw.eq_ignore_ascii_case(b"DELIMITER") {
            let argument = text[token.start + token.raw.len()..].trim_ascii_start();
            let length = argument.iter().take_while(|b| !b.is_ascii_whitespace());
            (self.delimiter, self.rest) = argument.split_at(length.count());
            return Ok(Some(&[]));
        }
        loop {
            match token.kind {
                TokenKind::Unclosed => return Err(self.unclosed(token.start)),
                TokenKind::End => return Ok(Some(std::mem::take(&mut self.rest))),
                TokenKind::Text | TokenKind::QuotedName => {}
                // The delimiter may end a word, as in `END$$`.
                TokenKind::Word | TokenKind::Symbol => {
                    let mut offsets = token.start..token.start + token.raw.len();
                    if let Some(end) = offsets.find(|&at| text[at..].starts_with(self.delimiter)) {
                        self.rest = &text[end + self.delimiter.len()..];
                        return Ok(Some(&text[..end]));
                    }
                }
            }
            token = lexer.next_token();
        }
    }

    fn unclosed(&self, offset: usize) -> Error {
        let before = &self.sql[..self.sql.len() - self.rest.len() + offset];
        let line = before.split(|&byte| byte == b'\n').count();
        Error::usage(
            format!("the schema file has a quote or a comment that is still open at line {line}"),
            "Check that the file is whole, and not compressed",
        )
    }
}
