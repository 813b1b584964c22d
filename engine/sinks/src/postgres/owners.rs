//! Where each of the source's tables is on the target, and whether it is this source's to write.

use std::collections::BTreeSet;

use binspool_delivery::rules::Origin;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::names;
use super::shape::Shape;
use super::transport::{ALL_SHARDS, Database, Described, Holding, Holdings, OwnRows, Step};
use super::values::escaped;
use crate::replica::ApplyOptions;

pub struct Target {
    pub db: Box<dyn Database>,
    pub options: ApplyOptions,
}

/// What the target has of one of the source's tables.
pub struct Found {
    pub rows: OwnRows,
    /// The holding that the table has once it is whole, without the shape.
    pub place: Holding,
    pub own: Option<Holding>,
    /// What the table was last brought to. For a merged one, that holds all shards.
    pub applied: Shape,
    pub actual: Option<Described>,
}

/// Where the table's rows belong under the present rules.
pub fn rows_of(options: &ApplyOptions, source: &TableName) -> OwnRows {
    OwnRows {
        table: names::table(&options.renames.table(source)),
        origin: options.renames.origin(source).map(|it| Origin {
            column: names::column(&it.column),
            value: escaped(&it.value),
        }),
    }
}

impl Found {
    /// The shape of its rows. `None` if the target has no place for them.
    pub fn shape(&self) -> Option<&Shape> {
        let own = self.own.as_ref().filter(|_| self.actual.is_some());
        own.map(|it| &it.shape).filter(|it| !it.columns.is_empty())
    }

    /// Why the target can take none of its changes before a copy, if that is so.
    pub fn lack(&self) -> Option<&'static str> {
        match self.own.as_ref()? {
            own if own.rule != self.place.rule => Some("it was filled under another rule"),
            own if own.is_lacking || own.source != self.place.source => {
                Some("its rows there are lost or out of date")
            }
            _ => None,
        }
    }

    /// Whether the table still has the columns and the key that the sink gave it.
    pub fn is_intact(&self) -> bool {
        self.actual.as_ref().is_some_and(|actual| {
            let (mut columns, key) = (
                self.applied.columns.iter(),
                self.applied.key_index(&self.rows.table),
            );
            columns.all(|it| actual.type_of(&it.name) == Some(Some(it.ty)))
                && key.is_none_or(|it| actual.indexes.contains(&it.name))
        })
    }

    /// An update is a delete and an insert, which a trigger would mistake.
    pub fn require_plain(&self) -> Result<(), Error> {
        match self.actual.as_ref().and_then(|it| it.obstacle.as_ref()) {
            Some(obstacle) => Err(Error::needs_person(
                format!("on the target, {} {obstacle}", self.rows.table),
                "Undo that there. Indexes, grants and views are fine",
            )),
            None => Ok(()),
        }
    }
}

impl Target {
    pub fn place(&self, source: &TableName) -> Holding {
        let rows = rows_of(&self.options, source);
        Holding {
            table: rows.table,
            origin: rows.origin.map(|it| it.value).unwrap_or_default(),
            owner: self.options.source_name.clone(),
            source: source.clone(),
            rule: self.options.renames.rules.route(source).digest,
            ..Holding::default()
        }
    }

    pub fn is_in_place(&self, holding: &Holding) -> bool {
        let place = self.place(&holding.source);
        (&place.table, &place.origin) == (&holding.table, &holding.origin)
    }

    /// Fails if the table there is someone else's.
    pub fn find(&mut self, source: &TableName) -> Result<Found, Error> {
        let place = self.place(source);
        let actual = self.db.describe(&place.table)?;
        let holdings = self
            .db
            .holdings(Holdings::Near(&place.table, &place.origin))?;
        if actual.is_some() {
            self.require_free(&place, &holdings)?;
        }
        let is_own = |it: &&Holding| (&it.origin, &it.owner) == (&place.origin, &place.owner);
        let whole = holdings
            .iter()
            .find(|it| ["", ALL_SHARDS].contains(&&*it.origin));
        Ok(Found {
            rows: rows_of(&self.options, source),
            own: holdings.iter().find(is_own).cloned(),
            applied: whole.map(|it| it.shape.clone()).unwrap_or_default(),
            place,
            actual,
        })
    }

    /// Like [`find`](Self::find), with a lock that keeps the table from being altered until the commit.
    pub fn find_for_rows(&mut self, source: &TableName) -> Result<Found, Error> {
        self.db.lock_table(&rows_of(&self.options, source).table)?;
        let found = self.find(source)?;
        found.require_plain().map(|()| found)
    }

    pub fn find_for_ddl(&mut self, source: &TableName) -> Result<Found, Error> {
        self.db.lock_catalog()?;
        self.find(source)
    }

    fn require_free(&self, place: &Holding, holdings: &[Holding]) -> Result<(), Error> {
        let is_shard = !place.origin.is_empty();
        let in_the_way = holdings
            .iter()
            .find(|it| !is_shard || it.origin != ALL_SHARDS);
        let (whose, remedy) = match in_the_way {
            None if !holdings.is_empty() => return Ok(()),
            None => (
                "is not a table of binspool's".to_owned(),
                "Give the source's database another schema with rename= in the sink",
            ),
            Some(it) if it.origin == ALL_SHARDS => (
                "holds the rows of merged shards".to_owned(),
                "Give this table's rule their origin-column",
            ),
            Some(it) if it.owner != place.owner => (
                format!("holds the rows of the source named {:?}", it.owner),
                "Give this source another schema with rename= in the sink, or merge the two with origin-column",
            ),
            Some(it)
                if it.origin != place.origin
                    || it.source != place.source && self.is_in_place(it) =>
            {
                (
                    format!("holds the rows of {}", it.source),
                    "Give the rules of both tables an origin-column",
                )
            }
            Some(_) => return Ok(()),
        };
        Err(Error::needs_person(
            format!("on the target, {} {whose}", place.table),
            format!("{remedy}. If nothing else needs that table, drop it"),
        ))
    }

    /// For steps that no row can be in the way of.
    pub fn alter(&mut self, table: &TableName, steps: &[Step]) -> Result<(), Error> {
        self.db.alter(table, steps)?
    }

    /// The tables that need a copy, of those that this source has there or should have.
    pub fn missing(&mut self, whole: &BTreeSet<TableName>) -> Result<Vec<TableName>, Error> {
        let mut held = self.db.holdings(Holdings::Own)?;
        held.retain(|it| self.is_in_place(it));
        let tables = Vec::from_iter(held.iter().map(|it| it.table.clone()));
        let absent = BTreeSet::from_iter(self.db.absent(&tables)?);
        let mut missing = whole.clone();
        for holding in held {
            match holding.is_lacking || absent.contains(&holding.table) {
                true => missing.insert(holding.source),
                false => missing.remove(&holding.source),
            };
        }
        missing.retain(|it| it.db != names::OWN_SCHEMA);
        Ok(missing.into_iter().collect())
    }
}
