//! `RENAME TABLE`, which may move tables into and out of what the sink delivers.

use std::collections::BTreeSet;

use binspool_mysql::sql::quote_table;
use binspool_types::change::Move;
use binspool_types::definition::{Table, same_name};
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::DdlRunner;
use crate::mysql::owners::Place;
use crate::mysql::sql::origins_by_name;

impl DdlRunner<'_> {
    pub(super) fn move_tables(&mut self) -> Result<(), Error> {
        let statement = self.statement;
        let (moves, is_own) = (statement.schema.moves(), |name: &TableName| {
            statement.tables.contains(name)
        });
        let arrives_at =
            |name: &TableName| moves.iter().find(|it| it.to == name && !is_own(it.from));
        // A table that one from outside replaces stays under its readers until the copy has changed its rows.
        let (stays, leaves): (Vec<_>, Vec<_>) = moves
            .iter()
            .filter(|it| is_own(it.from) && !is_own(it.to))
            .partition(|it| arrives_at(it.from).is_some());
        let inside: Vec<_> = moves
            .iter()
            .filter(|it| is_own(it.from) && is_own(it.to))
            .collect();
        self.prepare_witness()?;
        let witness = self.witness_names();
        if self.is_due(&witness[..1])? {
            leaves.iter().try_for_each(|it| self.drop_table(it.from))?;
            self.rename(&inside, witness)?;
        }
        for step in inside
            .iter()
            .filter(|step| moves.iter().all(|it| it.to != step.from))
        {
            let name = self.catalog.renames.table(step.from);
            self.catalog
                .owners
                .release(&mut self.catalog.session, &Place::sole(&name))?;
        }
        for step in moves.iter().filter(|it| !is_own(it.from) && is_own(it.to)) {
            let Some(packed) = &step.last.after else {
                continue;
            };
            let after = packed.unpack();
            if let Some(before) = stays
                .iter()
                .find(|it| it.from == step.to)
                .and_then(|it| it.first.before.as_ref())
            {
                // After a crash its columns may be further, or under other rules.
                let place = Place::sole(&self.catalog.renames.table(step.to));
                let stored = self.catalog.settle_definition(&place)?;
                let before = Table {
                    foreign_keys: before.unpack().foreign_keys,
                    ..stored.as_ref().unwrap_or(before).unpack()
                };
                let is_refilled = step.last.is_copied_again || self.fills.is_wanted(step.to);
                self.alter(
                    [step.to; 2],
                    [&before, &after],
                    &origins_by_name(&before, &after),
                    is_refilled,
                    false,
                )?;
            }
            self.provide_table(step.to, packed)?;
        }
        Ok(())
    }

    /// One statement, in which the tables first step aside if they take each other's names.
    fn rename(&mut self, moves: &[&Move<'_>], witness: [TableName; 2]) -> Result<(), Error> {
        let mut pairs = Vec::new();
        for step in moves {
            let pair = [self.catalog.claim(step.from)?, self.catalog.claim(step.to)?];
            if self.catalog.has_table(&pair[0])? {
                self.catalog.require_database(&pair[1].db)?;
                pairs.push(pair);
            }
        }
        let vacated: BTreeSet<_> = pairs.iter().map(|[from, _]| from.clone()).collect();
        let (mut first, mut last) = (Vec::new(), Vec::new());
        for (nth, [from, to]) in pairs.into_iter().enumerate() {
            let aside = TableName::new(&from.db, &format!("_binspool_{}_{nth}", self.store.tag));
            match vacated.contains(&to) {
                true => {
                    first.push([from, aside.clone()]);
                    last.push([aside, to]);
                }
                false => {
                    if !vacated
                        .iter()
                        .any(|it| same_name(&it.to_string(), &to.to_string()))
                    {
                        self.drop_leftover(&to)?;
                    }
                    first.push([from, to]);
                }
            }
        }
        self.expect_moves()?;
        let all = first.into_iter().chain(last).chain([witness]);
        self.execute(&rename_sql(all))
    }
}

pub(super) fn rename_sql(pairs: impl IntoIterator<Item = [TableName; 2]>) -> String {
    let pairs = pairs
        .into_iter()
        .map(|pair| pair.each_ref().map(quote_table).join(" TO "));
    format!("RENAME TABLE {}", pairs.collect::<Vec<_>>().join(", "))
}
