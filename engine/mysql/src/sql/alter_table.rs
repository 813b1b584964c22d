//! `ALTER TABLE`.

use std::collections::BTreeSet;

use binspool_types::change::Unlogged;
use binspool_types::definition::PRIMARY;
use binspool_types::row::TableName;

use super::ast::{AlterAction, CharsetChoice, CharsetName, SchemaStatement};
use super::parser::{Parsed, Parser};

/// Clauses that change nothing that binspool tracks.
const PLAIN_CLAUSES: &[&str] = &[
    "ALTER",
    "ALGORITHM",
    "LOCK",
    "FORCE",
    "ENABLE KEYS",
    "DISABLE KEYS",
    "DISCARD TABLESPACE",
    "IMPORT TABLESPACE",
    "WITH VALIDATION",
    "WITHOUT VALIDATION",
    "UPGRADE PARTITIONING",
    "SECONDARY_LOAD",
    "SECONDARY_UNLOAD",
    "DROP PERIOD FOR SYSTEM_TIME",
];

/// Clauses that take rows away or bring some in, and log none.
const ROW_CLAUSES: &[(&str, Unlogged)] = &[
    ("DROP PARTITION", Unlogged::RemovedPartition),
    ("TRUNCATE PARTITION", Unlogged::RemovedPartition),
    ("CONVERT PARTITION", Unlogged::RemovedPartition),
    ("EXCHANGE PARTITION", Unlogged::ExchangedPartition),
    ("CONVERT TABLE", Unlogged::ImportedRows),
    ("DISCARD TABLESPACE", Unlogged::ImportedRows),
    ("DISCARD PARTITION", Unlogged::ImportedRows),
    ("IMPORT TABLESPACE", Unlogged::ImportedRows),
    ("IMPORT PARTITION", Unlogged::ImportedRows),
];

impl Parser<'_> {
    pub(super) fn alter_table(&mut self, ignores: bool) -> Parsed<SchemaStatement> {
        self.eat("IF EXISTS");
        let name = self.table_name()?;
        self.skip_wait();
        Ok(SchemaStatement::AlterTable {
            name,
            others: self.other_tables(),
            renamed_columns: self.renamed_columns(),
            unlogged: self
                .unlogged()
                .chain(ignores.then_some(Unlogged::IgnoredRows))
                .collect(),
            actions: self.alterations(),
        })
    }

    /// The tables that it renames to or trades partitions with, found without parsing the rest.
    fn other_tables(&self) -> Vec<TableName> {
        let mut scan = *self;
        let mut tables = Vec::new();
        while !scan.at_end() {
            if scan.eat("TABLE") || scan.eat_table_rename() {
                tables.extend(scan.table_name());
            } else if scan.eat(".") {
                scan.advance();
            } else if scan.skip().is_err() {
                break;
            }
        }
        tables
    }

    /// Each column's old and new name, found without parsing the rest.
    fn renamed_columns(&self) -> Vec<[String; 2]> {
        let (mut scan, mut pairs) = (*self, Vec::new());
        while !scan.at_end() {
            if scan.eat_any(&["CHANGE COLUMN", "CHANGE", "RENAME COLUMN"]) {
                scan.eat("IF EXISTS");
                let from = scan.column_name();
                scan.eat("TO");
                pairs.extend(from.and_then(|from| Ok([from, scan.column_name()?])));
            } else if scan.skip().is_err() {
                break;
            }
        }
        pairs
    }

    /// What its clauses do to rows, found without parsing them.
    fn unlogged(&self) -> impl Iterator<Item = Unlogged> + use<> {
        let (mut scan, mut found) = (*self, BTreeSet::new());
        loop {
            let mut clauses = ROW_CLAUSES.iter();
            found.extend(
                clauses
                    .find(|(phrase, _)| scan.at(phrase))
                    .map(|&(_, cause)| cause),
            );
            if scan.skip().is_err() {
                return found.into_iter();
            }
        }
    }

    fn eat_table_rename(&mut self) -> bool {
        !self.at_any(&["RENAME COLUMN", "RENAME INDEX", "RENAME KEY"])
            && self.eat_any(&["RENAME TO", "RENAME AS", "RENAME =", "RENAME"])
    }

    fn alterations(&mut self) -> Parsed<Vec<AlterAction>> {
        let mut actions = Vec::new();
        while !self.at_end() {
            if self.eat("CONVERT PARTITION") {
                self.name()?;
                self.expect("TO TABLE")?;
                actions.push(AlterAction::SplitOff(self.table_name()?));
                break;
            } else if self.eat("CONVERT TABLE") {
                actions.push(AlterAction::Absorb(self.table_name()?));
                break;
            } else if self.at_any(&["PARTITION BY", "REMOVE PARTITIONING"])
                || self.ahead().at("PARTITION") && !self.ahead().at("PARTITION BY")
            {
                // Whatever is about partitions comes last.
                break;
            } else if !self.eat(",") {
                self.alteration(&mut actions)?;
                if !self.at_item_end() {
                    return self.stuck();
                }
            }
        }
        Ok(actions)
    }

    fn alteration(&mut self, actions: &mut Vec<AlterAction>) -> Parsed<()> {
        actions.extend({ *self }.column_alteration());
        if self.eat_any(PLAIN_CLAUSES) {
            return self.skip_item();
        }
        let action = if self.eat("ADD SYSTEM VERSIONING") {
            AlterAction::SystemVersioning(true)
        } else if self.eat("ADD") {
            return self.add(actions);
        } else if self.at_any(&["CHANGE", "MODIFY"]) {
            return self.change(actions);
        } else if self.eat("DROP") {
            self.drop_item(actions)?
        } else if self.eat_table_rename() {
            AlterAction::RenameTo(self.table_name()?)
        } else if self.eat("RENAME") {
            self.rename_item()?
        } else if self.eat("CONVERT TO") {
            let mut choice = None;
            while self.charset_option(&mut choice)? {}
            AlterAction::ConvertTo(choice.unwrap_or(CharsetChoice {
                charset: Some(CharsetName::Inherited),
                collation: None,
            }))
        } else if self.eat("ORDER BY") {
            self.list(Self::skip_sort_key)?;
            return Ok(());
        } else {
            return self.table_options(actions);
        };
        actions.push(action);
        Ok(())
    }

    fn column_alteration(&mut self) -> Option<AlterAction> {
        self.eat_any(&["ALTER COLUMN", "ALTER"]).then_some(())?;
        self.eat("IF EXISTS");
        let column = self.name().ok()?;
        if self.eat_any(&["SET DEFAULT", "DROP DEFAULT"]) {
            let start = *self;
            self.skip_item().ok()?;
            let inputs = start.names_up_to(self);
            let value = (!start.at_item_end())
                .then(|| start.default_up_to(self))
                .flatten();
            return Some(AlterAction::SetDefault {
                column,
                value,
                inputs,
            });
        }
        let invisible = self.at("SET INVISIBLE");
        (invisible || self.at("SET VISIBLE"))
            .then_some(AlterAction::SetInvisible { column, invisible })
    }

    fn skip_sort_key(&mut self) -> Parsed<()> {
        self.column_name()?;
        self.eat_any(&["ASC", "DESC"]);
        Ok(())
    }

    fn add(&mut self, actions: &mut Vec<AlterAction>) -> Parsed<()> {
        if self.at_index() {
            return self.index(actions);
        }
        self.eat("COLUMN");
        let if_not_exists = self.eat("IF NOT EXISTS");
        if self.at("(") {
            return self.table_items(if_not_exists, actions);
        }
        let name = self.column_name()?;
        self.column(name, None, if_not_exists, actions)
    }

    fn change(&mut self, actions: &mut Vec<AlterAction>) -> Parsed<()> {
        let renames = self.at("CHANGE");
        self.advance();
        self.eat("COLUMN");
        let if_exists = self.eat("IF EXISTS");
        let old_name = self.column_name()?;
        let name = match renames {
            true => self.column_name()?,
            false => old_name.clone(),
        };
        self.column(name, Some(old_name), if_exists, actions)
    }

    fn drop_item(&mut self, actions: &mut Vec<AlterAction>) -> Parsed<AlterAction> {
        let (or_unique, is_foreign) = (self.at("CONSTRAINT"), self.at("FOREIGN"));
        Ok(if self.eat("SYSTEM VERSIONING") {
            AlterAction::SystemVersioning(false)
        } else if self.eat_any(&["PRIMARY KEY", "CONSTRAINT PRIMARY KEY"]) {
            AlterAction::DropIndex {
                name: PRIMARY.into(),
                if_exists: false,
            }
        } else if self.eat_any(&["INDEX", "KEY"]) {
            AlterAction::DropIndex {
                if_exists: self.eat("IF EXISTS"),
                name: self.column_name()?,
            }
        } else if self.eat_any(&["CONSTRAINT", "FOREIGN KEY", "CHECK"]) {
            let must_exist = !self.eat("IF EXISTS") && is_foreign;
            let name = self.column_name()?;
            if is_foreign || or_unique {
                actions.push(AlterAction::DropForeignKey {
                    name: name.clone(),
                    must_exist,
                });
            }
            AlterAction::DropConstraint { name, or_unique }
        } else if self.eat_any(&["PERIOD FOR", "PERIOD IF EXISTS FOR"]) {
            AlterAction::DropPeriod(self.name()?)
        } else {
            self.eat("COLUMN");
            let if_exists = self.eat("IF EXISTS");
            let name = self.column_name()?;
            self.eat_any(&["RESTRICT", "CASCADE"]);
            AlterAction::DropColumn { name, if_exists }
        })
    }

    fn rename_item(&mut self) -> Parsed<AlterAction> {
        let is_column = self.at("COLUMN");
        self.advance();
        let if_exists = self.eat("IF EXISTS");
        let from = self.name()?;
        self.expect("TO")?;
        let to = self.name()?;
        Ok(match is_column {
            true => AlterAction::RenameColumn {
                from,
                to,
                if_exists,
            },
            false => AlterAction::RenameIndex { from, to },
        })
    }
}
