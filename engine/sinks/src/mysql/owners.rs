//! Which source writes each of the target's tables. A copy or a drop of one would delete another's rows.
//!
//! Each row also has its table's [definition](super::definitions), and the digest of the rule under which it was
//! filled. A merged table has a row for each shard, and one with the definition that holds them all.

use binspool_mysql::literal::quote_text;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::Serialize;

use super::session::SqlSession;

const TABLE: &str = "`_binspool`.`owners`";
/// The `origin` of the row that stands for all shards.
pub const ALL_SHARDS: &str = "*";

pub struct Owners {
    /// `--name`.
    name: String,
}

/// The primary key of a row of `owners`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The target's name.
    pub table: TableName,
    /// Empty unless the table is merged.
    pub origin: String,
}

/// A table that this source writes.
pub struct Holding {
    pub place: Place,
    pub source: TableName,
    /// Empty for a shard whose rows the table lacks.
    pub rule: String,
}

fn naming(table: &TableName) -> String {
    format!(
        "db = {} AND tbl = {}",
        quote_text(&table.db),
        quote_text(&table.table)
    )
}

impl Place {
    pub fn sole(table: &TableName) -> Self {
        Self {
            table: table.clone(),
            origin: String::new(),
        }
    }

    pub fn all_shards(table: &TableName) -> Self {
        Self {
            table: table.clone(),
            origin: ALL_SHARDS.into(),
        }
    }

    fn condition(&self) -> String {
        format!(
            "{} AND origin = {}",
            naming(&self.table),
            quote_text(&self.origin)
        )
    }
}

/// Gives the source's name of each table that this `--name` writes, and then the rest of a [`Holding`].
pub fn held_query(name: &str) -> String {
    format!(
        "SELECT source_db, source_tbl, db, tbl, origin, rule FROM {TABLE} WHERE name = {}",
        quote_text(name)
    )
}

fn texts<const N: usize>(session: &mut SqlSession, sql: &str) -> Result<Vec<[String; N]>, Error> {
    let rows = session
        .execute(sql)?
        .rows
        .into_iter()
        .flat_map(<[_; N]>::try_from);
    Ok(rows.map(|row| row.map(Option::unwrap_or_default)).collect())
}

impl Owners {
    pub fn open(session: &mut SqlSession, name: &str) -> Result<Self, Error> {
        if session
            .try_execute(&format!("SELECT name FROM {TABLE} WHERE db = ''"))?
            .is_some()
        {
            session.execute(&format!(
                "CREATE TABLE IF NOT EXISTS {TABLE} (db VARBINARY(255) NOT NULL, tbl VARBINARY(255) NOT NULL, origin VARBINARY(764) NOT NULL, \
                 name VARBINARY(255) NOT NULL, source_db VARBINARY(255) NOT NULL, source_tbl VARBINARY(255) NOT NULL, \
                 rule VARBINARY(16) NOT NULL, definition LONGBLOB, PRIMARY KEY (db, tbl, origin)) ENGINE=InnoDB"
            ))?;
        }
        Ok(Self {
            name: name.to_owned(),
        })
    }

    /// Returns the stored rule's digest, after inserting `wanted` if there is no row. Fails if the table is another's.
    pub fn claim(&self, session: &mut SqlSession, wanted: &Holding) -> Result<String, Error> {
        let Holding {
            place: Place { table, origin },
            source,
            rule,
        } = wanted;
        let sql = |which| {
            format!(
                "SELECT origin, name, source_db, source_tbl, rule FROM {TABLE} WHERE {which} LIMIT 1"
            )
        };
        let mut found = texts::<5>(session, &sql(wanted.place.condition()))?;
        if found.is_empty() {
            found = texts(session, &sql(naming(table)))?;
            found.retain(|[others, ..]| others.is_empty() || origin.is_empty());
        }
        let Some([others, owner, source_db, source_table, stored]) = found.pop() else {
            let values = [
                &table.db,
                &table.table,
                origin,
                &self.name,
                &source.db,
                &source.table,
                rule,
            ]
            .map(|it| quote_text(it))
            .join(", ");
            return session
                .execute(&format!("INSERT INTO {TABLE} VALUES ({values}, NULL)"))
                .map(|_| rule.clone());
        };
        let holder = TableName {
            db: source_db,
            table: source_table,
        };
        let (whose, remedy) = match () {
            () if others != *origin && origin.is_empty() => (
                "merged shards".to_owned(),
                "Give this table's rule their origin-column",
            ),
            () if owner != self.name => (
                format!("the source named {owner:?}"),
                "Give this source another database with rename= in the sink, or merge the two with origin-column",
            ),
            // Without a rule, a table is known by its place alone, since rename= may change.
            () if others != *origin || holder != *source && (stored != "0" || *rule != "0") => (
                holder.to_string(),
                "Give the rules of both tables an origin-column",
            ),
            () => return Ok(stored),
        };
        Err(Error::needs_person(
            format!("on the target, {table} holds the rows of {whose}"),
            format!(
                "{remedy}. If nothing else writes there any more, drop that table and run: DELETE FROM {TABLE} WHERE {}",
                naming(table)
            ),
        ))
    }

    /// The JSON that [`Self::note_definition`] has stored.
    pub fn definition(
        &self,
        session: &mut SqlSession,
        place: &Place,
    ) -> Result<Option<String>, Error> {
        session.value(&format!(
            "SELECT definition FROM {TABLE} WHERE {}",
            place.condition()
        ))
    }

    /// The origin and that JSON of each row of the table.
    pub fn shards(
        &self,
        session: &mut SqlSession,
        table: &TableName,
    ) -> Result<Vec<[String; 2]>, Error> {
        let sql = format!(
            "SELECT origin, definition FROM {TABLE} WHERE {}",
            naming(table)
        );
        texts(session, &sql)
    }

    /// Takes effect when `session` commits.
    pub fn note_definition(
        &self,
        session: &mut SqlSession,
        place: &Place,
        definition: &impl Serialize,
    ) -> Result<(), Error> {
        let json =
            quote_text(&serde_json::to_string(definition).expect("a definition is always JSON"));
        let db_and_table = [&place.table.db, &place.table.table]
            .map(|it| quote_text(it))
            .join(", ");
        let sql = match &*place.origin {
            ALL_SHARDS => format!(
                "REPLACE INTO {TABLE} VALUES ({db_and_table}, '{ALL_SHARDS}', '', '', '', '', {json})"
            ),
            _ => format!(
                "UPDATE {TABLE} SET definition = {json} WHERE {}",
                place.condition()
            ),
        };
        session.execute(&sql).map(drop)
    }

    pub fn note_rule(&self, session: &mut SqlSession, holding: &Holding) -> Result<(), Error> {
        session
            .execute(&format!(
                "UPDATE {TABLE} SET rule = {} WHERE {}",
                quote_text(&holding.rule),
                holding.place.condition()
            ))
            .map(drop)
    }

    /// Tells one shard, or without an origin all of them, that the table lacks its rows.
    pub fn note_loss(&self, session: &mut SqlSession, place: &Place) -> Result<(), Error> {
        let which = if place.origin.is_empty() {
            naming(&place.table)
        } else {
            place.condition()
        };
        session
            .execute(&format!(
                "UPDATE {TABLE} SET rule = '', definition = NULL WHERE {which}"
            ))
            .map(drop)
    }

    pub fn release(&self, session: &mut SqlSession, place: &Place) -> Result<(), Error> {
        let name = if place.origin == ALL_SHARDS {
            ""
        } else {
            &self.name
        };
        session
            .execute(&format!(
                "DELETE FROM {TABLE} WHERE {} AND name = {}",
                place.condition(),
                quote_text(name)
            ))
            .map(drop)
    }

    /// Releases what this source has in the target's `db` from its own `source_db`.
    pub fn release_database(
        &self,
        session: &mut SqlSession,
        [db, source_db]: [&str; 2],
    ) -> Result<(), Error> {
        let [db, source_db, name] = [db, source_db, &self.name].map(quote_text);
        session
            .execute(&format!(
                "DELETE FROM {TABLE} WHERE db = {db} AND source_db = {source_db} AND name = {name}"
            ))
            .map(drop)
    }

    /// Whether the target's `db` has a table from anywhere but this source's `source_db`.
    pub fn is_shared(
        &self,
        session: &mut SqlSession,
        [db, source_db]: [&str; 2],
    ) -> Result<bool, Error> {
        let rows = texts(
            session,
            &format!(
                "SELECT name, source_db FROM {TABLE} WHERE db = {}",
                quote_text(db)
            ),
        )?;
        Ok(rows.iter().any(|row| *row != [&self.name, source_db]))
    }

    pub fn held(&self, session: &mut SqlSession) -> Result<Vec<Holding>, Error> {
        let holding = |[source_db, source_table, db, table, origin, rule]: [String; 6]| Holding {
            place: Place {
                table: TableName { db, table },
                origin,
            },
            source: TableName {
                db: source_db,
                table: source_table,
            },
            rule,
        };
        Ok(texts(session, &held_query(&self.name))?
            .into_iter()
            .map(holding)
            .collect())
    }
}
