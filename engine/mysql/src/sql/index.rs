//! Indexes, constraints and periods.

use binspool_types::definition::{Index, IndexKind, IndexPart, SearchKind};

use super::ast::{AlterAction, IndexSpec, SchemaStatement};
use super::lexer::TokenKind;
use super::parser::{Parsed, Parser};

const CONSTRAINTS: &[&str] = &["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"];
const SEARCHES: &[(&str, SearchKind)] = &[
    ("FULLTEXT", SearchKind::FullText),
    ("SPATIAL", SearchKind::Spatial),
    ("VECTOR", SearchKind::Vector),
];

impl Parser<'_> {
    /// Whether an item of a table's definition is something other than a column.
    pub(super) fn at_index(&self) -> bool {
        self.at_any(CONSTRAINTS)
            || self.at_any(&["CONSTRAINT", "KEY", "INDEX", "FULLTEXT", "SPATIAL"])
            || self.at_any(&["PERIOD FOR", "PERIOD IF"])
            || self.at_vector_index()
    }

    /// `VECTOR` is not reserved: `vector key_type (3)` would be a column.
    fn at_vector_index(&self) -> bool {
        self.at_any(&["VECTOR INDEX", "VECTOR KEY", "VECTOR ("])
    }

    pub(super) fn index(&mut self, actions: &mut Vec<AlterAction>) -> Parsed<()> {
        if self.eat("PERIOD") {
            return self.period(actions);
        }
        let mut constraint = String::new();
        let mut if_not_exists = false;
        if self.eat("CONSTRAINT") {
            if_not_exists = self.eat("IF NOT EXISTS");
            if !self.at_any(CONSTRAINTS) {
                constraint = self.name()?;
            }
        }
        if !constraint.is_empty() && self.at_any(&["CHECK", "FOREIGN"]) {
            actions.push(AlterAction::AddConstraint(constraint.clone()));
        }
        if self.eat("CHECK") {
            return self.skip_item();
        }
        let mut spec = self.index_head()?;
        spec.if_not_exists |= if_not_exists;
        let index = &mut spec.index;
        let is_foreign = index.kind == IndexKind::ForForeignKey;
        // Only MariaDB, and MySQL 8.0 before 8.0.16, name a foreign key after its index.
        let dialect = self.session.dialect;
        let takes_index_name =
            dialect.is_mariadb() || dialect.is_mysql_from(80000) && !dialect.is_mysql_from(80016);
        let key_name = if constraint.is_empty() && takes_index_name {
            index.name.to_string()
        } else {
            constraint.clone()
        };
        let constraint_wins = is_foreign && !constraint.is_empty();
        if index.name.is_empty() || constraint_wins {
            index.name = constraint.into();
        }
        if is_foreign {
            self.list_in_parentheses(|parser| parser.index_part(&mut spec))?;
            self.expect("REFERENCES")?;
            let columns = spec.index.parts.iter().map(|part| part.column.to_string());
            let key = self.references(key_name, columns.collect())?;
            actions.push(AlterAction::AddForeignKey {
                key,
                if_not_exists: spec.if_not_exists,
            });
            self.skip_item()?;
        } else {
            self.index_body(&mut spec)?;
        }
        actions.push(AlterAction::AddIndex(spec));
        Ok(())
    }

    pub(super) fn create_index(&mut self, or_replace: bool) -> Parsed<SchemaStatement> {
        let mut spec = self.index_head()?;
        self.expect("ON")?;
        let name = self.table_name()?;
        let actions = self.index_body(&mut spec).map(|()| {
            let drop = or_replace.then(|| AlterAction::DropIndex {
                name: spec.index.name.to_string(),
                if_exists: true,
            });
            drop.into_iter()
                .chain([AlterAction::AddIndex(spec)])
                .collect()
        });
        Ok(SchemaStatement::AlterTable {
            name,
            actions,
            others: Vec::new(),
            renamed_columns: Vec::new(),
            unlogged: Vec::new(),
        })
    }

    pub(super) fn drop_index(&mut self) -> Parsed<SchemaStatement> {
        let action = AlterAction::DropIndex {
            if_exists: self.eat("IF EXISTS"),
            name: self.name()?,
        };
        self.expect("ON")?;
        Ok(SchemaStatement::AlterTable {
            name: self.table_name()?,
            actions: Ok(vec![action]),
            others: Vec::new(),
            renamed_columns: Vec::new(),
            unlogged: Vec::new(),
        })
    }

    /// From the kind of index to its name and method.
    fn index_head(&mut self) -> Parsed<IndexSpec> {
        let search = SEARCHES
            .iter()
            .find(|(word, _)| self.eat(word))
            .map(|&(_, search)| search);
        let kind = if search.is_some() {
            IndexKind::Search
        } else if self.eat("PRIMARY") {
            IndexKind::Primary
        } else if self.eat("UNIQUE") {
            IndexKind::Unique
        } else if self.eat("FOREIGN") {
            IndexKind::ForForeignKey
        } else {
            IndexKind::Plain
        };
        self.eat_any(&["KEY", "INDEX"]);
        let if_not_exists = self.eat("IF NOT EXISTS");
        let unnamed = self.at_any(&["(", "USING", "TYPE BTREE", "TYPE HASH", "TYPE RTREE"]);
        let name = if unnamed { String::new() } else { self.name()? };
        let mut index = Index {
            search,
            ..Index::new(&name, kind, Vec::new())
        };
        self.index_method(&mut index);
        Ok(IndexSpec {
            index,
            if_not_exists,
            period: None,
        })
    }

    fn index_method(&mut self, index: &mut Index) -> bool {
        let found = self.eat_any(&["USING", "TYPE"]);
        if found {
            let may_hash = self.session.dialect.is_mariadb() && index.kind == IndexKind::Unique;
            index.hashed = may_hash && self.at("HASH");
            self.advance();
        }
        found
    }

    /// The parts and the options.
    fn index_body(&mut self, spec: &mut IndexSpec) -> Parsed<()> {
        self.list_in_parentheses(|parser| parser.index_part(spec))?;
        while !self.at_item_end() {
            if !self.index_method(&mut spec.index) {
                self.skip()?;
            }
        }
        Ok(())
    }

    fn index_part(&mut self, spec: &mut IndexSpec) -> Parsed<()> {
        let mut part = IndexPart::whole("");
        if self.token.kind == TokenKind::Symbol {
            let start = *self;
            self.skip_parentheses()?;
            part.expression = start.text_up_to(self).map(Into::into);
        } else {
            part.column = self.name()?.into();
        }
        if self.eat("WITHOUT OVERLAPS") {
            spec.period = Some(part.column.into());
            return Ok(());
        }
        if self.eat("(") {
            part.prefix = Some(self.number()?);
            self.expect(")")?;
        }
        // Older servers read the word and ignore it.
        let dialect = self.session.dialect;
        part.descending =
            self.eat("DESC") && (dialect.is_mysql_from(80000) || dialect.is_mariadb_from(100_800));
        self.eat("ASC");
        spec.index.parts.push(part);
        Ok(())
    }

    fn period(&mut self, actions: &mut Vec<AlterAction>) -> Parsed<()> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        self.expect("FOR")?;
        if self.eat("SYSTEM_TIME") {
            // The period's columns say `AS ROW START` and `AS ROW END` themselves.
            return self.skip_parentheses();
        }
        let name = self.name()?;
        let parts = self.list_in_parentheses(|parser| Ok(IndexPart::whole(&parser.name()?)))?;
        actions.push(AlterAction::AddIndex(IndexSpec {
            index: Index::new(&name, IndexKind::Period, parts),
            if_not_exists,
            period: None,
        }));
        Ok(())
    }
}
