//! The `REFERENCES` clause.

use binspool_types::definition::{ForeignKey, ForeignKeyName, ReferenceAction};

use super::parser::{Parsed, Parser};

const ACTIONS: &[(&str, ReferenceAction)] = &[
    ("RESTRICT", ReferenceAction::Restrict),
    ("NO ACTION", ReferenceAction::Restrict),
    ("SET DEFAULT", ReferenceAction::Restrict),
    ("CASCADE", ReferenceAction::Cascade),
    ("SET NULL", ReferenceAction::SetNull),
];

impl Parser<'_> {
    /// Reads what follows the word `REFERENCES`.
    pub(super) fn references(&mut self, name: String, columns: Vec<String>) -> Parsed<ForeignKey> {
        // A parent without a database is in the child's, not in the session's.
        let names_db = self.ahead().at(".");
        let parent = self.table_name()?;
        let parent_columns = match self.at("(") {
            true => self.list_in_parentheses(Self::parent_column)?,
            false if self.session.dialect.is_mariadb() => columns.clone(),
            false => Vec::new(),
        };
        let mut key = ForeignKey {
            name: ForeignKeyName::Given(name),
            columns,
            parent_db: names_db.then_some(parent.db),
            parent_table: parent.table,
            parent_columns,
            on_delete: ReferenceAction::Restrict,
            on_update: ReferenceAction::Restrict,
        };
        loop {
            if let Some(action) = self.reference_action("ON DELETE") {
                key.on_delete = action;
            } else if let Some(action) = self.reference_action("ON UPDATE") {
                key.on_update = action;
            } else if !self.eat_any(&["MATCH FULL", "MATCH PARTIAL", "MATCH SIMPLE"]) {
                return Ok(key);
            }
        }
    }

    fn parent_column(&mut self) -> Parsed<String> {
        let name = self.name()?;
        self.skip_item().map(|()| name)
    }

    /// Takes nothing unless an action follows: a column may go on with `ON UPDATE CURRENT_TIMESTAMP`.
    fn reference_action(&mut self, event: &str) -> Option<ReferenceAction> {
        let mut rule = *self;
        rule.eat(event).then_some(())?;
        let &(_, action) = ACTIONS.iter().find(|(phrase, _)| rule.eat(phrase))?;
        *self = rule;
        Some(action)
    }
}
