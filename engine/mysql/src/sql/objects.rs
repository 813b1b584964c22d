//! Temporary tables, views, triggers and functions, as far as their names.

use super::ast::{ObjectStatement, ParsedStatement, PlainStatement};
use super::parser::{Parsed, Parser};

/// `ALGORITHM`, `DEFINER` and `SQL SECURITY` may come before the word for the object.
const MOST_LEADING_TOKENS: usize = 16;

impl Parser<'_> {
    /// Reads what follows `CREATE`, where that is no table, database or index.
    pub(super) fn create_object(&mut self) -> ParsedStatement {
        self.created_object().map_or(
            ParsedStatement::Plain(PlainStatement::Other),
            ParsedStatement::Object,
        )
    }

    /// Reads what follows `DROP`, where that is no table, database or index.
    pub(super) fn drop_object(&mut self) -> ParsedStatement {
        self.dropped_object().map_or(
            ParsedStatement::Plain(PlainStatement::Other),
            ParsedStatement::Object,
        )
    }

    fn created_object(&mut self) -> Parsed<ObjectStatement> {
        if self.eat_any(&["TEMPORARY TABLE", "TEMPORARY SEQUENCE"]) {
            self.eat("IF NOT EXISTS");
            return self.table_name().map(ObjectStatement::CreateTemporary);
        }
        if self.at_any(&["ALGORITHM", "DEFINER", "SQL SECURITY", "AGGREGATE"]) {
            for _ in 0..MOST_LEADING_TOKENS {
                if !self.at_any(&[
                    "VIEW",
                    "TRIGGER",
                    "FUNCTION",
                    "PROCEDURE",
                    "EVENT",
                    "PACKAGE",
                ]) {
                    self.skip()?;
                }
            }
        }
        let word = *self;
        self.advance();
        self.eat("IF NOT EXISTS");
        let name = self.table_name()?;
        if word.at("VIEW") {
            Ok(ObjectStatement::CreateView(name))
        } else if word.at("FUNCTION") {
            Ok(ObjectStatement::CreateFunction(name))
        } else if word.at("TRIGGER") {
            while !self.eat("ON") {
                self.skip()?;
            }
            // A trigger lies in its table's database, whatever the session's default is.
            let mut table = self.table_name()?;
            if table.db == self.session.default_db {
                table.db.clone_from(&name.db);
            }
            Ok(ObjectStatement::CreateTrigger { name, table })
        } else {
            self.stuck()
        }
    }

    fn dropped_object(&mut self) -> Parsed<ObjectStatement> {
        let word = *self;
        if !self.eat_any(&[
            "TEMPORARY TABLES",
            "TEMPORARY TABLE",
            "TEMPORARY SEQUENCE",
            "VIEW",
            "TRIGGER",
        ]) {
            return self.stuck();
        }
        self.eat("IF EXISTS");
        if word.at("TRIGGER") {
            self.table_name().map(ObjectStatement::DropTrigger)
        } else if word.at("VIEW") {
            self.list(Self::table_name).map(ObjectStatement::DropViews)
        } else {
            self.list(Self::table_name)
                .map(ObjectStatement::DropTemporary)
        }
    }
}
