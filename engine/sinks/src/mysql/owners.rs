//! Which source writes each of the target's tables. A copy or a drop of one would delete another's rows.
//! Each row also has the source's definition that its table was last brought to.

use binspool_mysql::literal::quote_text;
use binspool_types::definition::PackedTable;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::session::SqlSession;

const TABLE: &str = "`_binspool`.`owners`";

pub struct Owners {
    /// `--name`.
    name: String,
}

fn naming(table: &TableName) -> String {
    format!(
        "db = {} AND tbl = {}",
        quote_text(&table.db),
        quote_text(&table.table)
    )
}

/// Gives the source's database and the name of each table that this `--name` writes.
pub fn held_query(name: &str) -> String {
    format!(
        "SELECT source_db, tbl FROM {TABLE} WHERE name = {}",
        quote_text(name)
    )
}

impl Owners {
    pub fn open(session: &mut SqlSession, name: &str) -> Result<Self, Error> {
        if session
            .try_execute(&format!("SELECT name FROM {TABLE} WHERE db = ''"))?
            .is_some()
        {
            session.execute(&format!(
                "CREATE TABLE IF NOT EXISTS {TABLE} (db VARBINARY(255) NOT NULL, tbl VARBINARY(255) NOT NULL, \
                 name VARBINARY(255) NOT NULL, source_db VARBINARY(255) NOT NULL, definition LONGBLOB, PRIMARY KEY (db, tbl)) ENGINE=InnoDB"
            ))?;
        }
        Ok(Self {
            name: name.to_owned(),
        })
    }

    /// `table` has the target's name.
    pub fn claim(
        &self,
        session: &mut SqlSession,
        table: &TableName,
        source_db: &str,
    ) -> Result<(), Error> {
        match session.value(&format!("SELECT name FROM {TABLE} WHERE {}", naming(table)))? {
            Some(owner) if owner == self.name => Ok(()),
            Some(owner) => Err(Error::needs_person(
                format!("on the target, {table} holds the rows of the source named {owner:?}"),
                format!(
                    "Give this source another database with rename= in the sink. If that source no longer writes there, run: DELETE FROM {TABLE} WHERE name = {}",
                    quote_text(&owner)
                ),
            )),
            None => {
                let values = [&table.db, &table.table, &self.name, source_db]
                    .map(quote_text)
                    .join(", ");
                session
                    .execute(&format!("INSERT INTO {TABLE} VALUES ({values}, NULL)"))
                    .map(drop)
            }
        }
    }

    pub fn definition(
        &self,
        session: &mut SqlSession,
        table: &TableName,
    ) -> Result<Option<PackedTable>, Error> {
        let json = session.value(&format!(
            "SELECT definition FROM {TABLE} WHERE {}",
            naming(table)
        ))?;
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// It counts once the session commits.
    pub fn note_definition(
        &self,
        session: &mut SqlSession,
        table: &TableName,
        definition: &PackedTable,
    ) -> Result<(), Error> {
        let json =
            quote_text(&serde_json::to_string(definition).expect("a definition is always JSON"));
        session
            .execute(&format!(
                "UPDATE {TABLE} SET definition = {json} WHERE {}",
                naming(table)
            ))
            .map(drop)
    }

    /// Those of one table, or of all in its database.
    pub fn release(
        &self,
        session: &mut SqlSession,
        db: &str,
        table: Option<&TableName>,
    ) -> Result<(), Error> {
        let which = table.map_or(format!("db = {}", quote_text(db)), naming);
        session
            .execute(&format!(
                "DELETE FROM {TABLE} WHERE {which} AND name = {}",
                quote_text(&self.name)
            ))
            .map(drop)
    }

    /// This source's tables in a database of the target, if another source has tables there too.
    pub fn own_part_of(
        &self,
        session: &mut SqlSession,
        db: &str,
    ) -> Result<Option<Vec<TableName>>, Error> {
        let rows = session
            .execute(&format!(
                "SELECT tbl, name FROM {TABLE} WHERE db = {}",
                quote_text(db)
            ))?
            .rows;
        let (own, others): (Vec<_>, Vec<_>) = rows
            .into_iter()
            .partition(|row| row.get(1) == Some(&Some(self.name.clone())));
        let own = own
            .iter()
            .filter_map(|row| Some(TableName::new(db, row.first()?.as_ref()?)));
        Ok((!others.is_empty()).then(|| own.collect()))
    }

    /// Under the source's names.
    pub fn held(&self, session: &mut SqlSession) -> Result<Vec<TableName>, Error> {
        let rows = session.execute(&held_query(&self.name))?.rows;
        Ok(rows
            .iter()
            .filter_map(|row| {
                Some(TableName::new(
                    row.first()?.as_ref()?,
                    row.get(1)?.as_ref()?,
                ))
            })
            .collect())
    }
}
