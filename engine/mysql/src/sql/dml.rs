//! Finds the tables that a statement logged as text may have changed.

use binspool_types::row::TableName;

use super::parser::{Parsed, Parser};

const MODIFIERS: &[&str] = &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE"];

impl Parser<'_> {
    /// For a join, every table in it.
    pub(super) fn changed_tables(&mut self) -> Parsed<Vec<TableName>> {
        if self.eat("WITH") {
            while !self.at_any(&["UPDATE", "DELETE"]) {
                self.skip()?;
            }
        }
        if self.eat_any(&["INSERT", "REPLACE"]) {
            while self.eat_any(MODIFIERS) {}
            self.eat("INTO");
            Ok(vec![self.table_name()?])
        } else if self.eat("UPDATE") {
            while self.eat_any(MODIFIERS) {}
            let tables = self.joined_tables()?;
            self.expect("SET")?;
            Ok(tables)
        } else if self.eat("DELETE") {
            while !self.eat("FROM") {
                self.skip()?;
            }
            let tables = self.joined_tables()?;
            // What stands before USING may be aliases.
            if self.eat("USING") {
                return self.joined_tables();
            }
            Ok(tables)
        } else if self.eat_any(&["LOAD DATA", "LOAD XML"]) {
            while !self.eat_any(&["INTO TABLE", "INTO"]) {
                self.skip()?;
            }
            Ok(vec![self.table_name()?])
        } else {
            self.stuck()
        }
    }

    fn joined_tables(&mut self) -> Parsed<Vec<TableName>> {
        /// No join has more; MariaDB's and MySQL's limit is 61.
        const MAX_TABLES: usize = 64;
        let mut tables = Vec::new();
        let mut joined = false;
        loop {
            while self.at("(") && !self.ahead().at_any(&["SELECT", "WITH", "VALUES", "TABLE"])
                || self.at("{")
            {
                self.advance();
                self.eat("OJ");
            }
            if !self.at_any(&["(", "LATERAL", "JSON_TABLE ("]) {
                tables.push(self.table_name()?);
            }
            if tables.len() > MAX_TABLES {
                return self.stuck();
            }
            loop {
                if self.eat(",") {
                    break;
                } else if self.eat_any(&["JOIN", "STRAIGHT_JOIN"]) {
                    joined = true;
                    break;
                } else if self.at_end()
                    || self.at_any(&["SET", "WHERE", "ORDER", "LIMIT", "RETURNING"])
                    || !joined && self.at("USING")
                {
                    return Ok(tables);
                } else if self.eat(".") {
                    // After a dot even a reserved word is a name.
                    self.advance();
                } else if !self.eat_any(&[")", "FOR JOIN", "FOR ORDER BY"]) {
                    self.skip()?;
                }
            }
        }
    }
}
