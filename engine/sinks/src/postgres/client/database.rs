//! Each of the sink's calls as statements on a connection.

use binspool_io::report;
use binspool_io::url::ServerUrl;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::connection::Connection;
use super::failure::Failure;
use crate::postgres::diff::{EachRow, TableScan};
use crate::postgres::names::{self, OWN_SCHEMA};
use crate::postgres::shape::Field;
use crate::postgres::sql::{catalog, ddl, quote_name, rows};
use crate::postgres::transport::{
    ALL_SHARDS, Assigned, Database, Described, Holding, Holdings, Lookup, OwnRows, Progress, Step,
    Transport, TuplePlace, Tuples,
};
use crate::postgres::values::{PgType, tuple};

/// A value that a type refuses, a broken constraint, or an entry that is too large for its index.
const ROWS_IN_THE_WAY: [&str; 3] = ["22", "23", "54000"];
const NO_PARAMETERS: &[&[u8]] = &[];

#[derive(Clone)]
pub struct PgClient {
    pub url: ServerUrl,
    pub database: String,
}

pub struct PgDatabase {
    connection: Connection,
    source_name: String,
    is_in_transaction: bool,
}

impl Transport for PgClient {
    fn connect(&self, source_name: &str) -> Result<Box<dyn Database>, Error> {
        Ok(Box::new(PgDatabase::open(self, source_name)?))
    }
}

impl PgDatabase {
    pub fn open(client: &PgClient, source_name: &str) -> Result<Self, Error> {
        let mut connection = Connection::open(&client.url, &client.database)?;
        connection.execute(catalog::SET_UP)?;
        match connection.texts(catalog::ENCODING, &[])?.pop() {
            Some([encoding]) if encoding != "UTF8" => Err(Error::usage(
                format!(
                    "the database {} has the encoding {encoding}, which cannot hold all text",
                    client.database
                ),
                "Create one with ENCODING 'UTF8'",
            )),
            _ => Ok(Self {
                connection,
                source_name: source_name.to_owned(),
                is_in_transaction: false,
            }),
        }
    }

    /// For `binspool check`.
    pub fn check(&mut self) -> Result<(), Error> {
        match self.connection.texts::<3>(catalog::ACCESS, &[])?.pop() {
            Some([read_only, ..]) if read_only == "on" => Err(Error::usage(
                "the target is read-only",
                "Name the primary server, and leave default_transaction_read_only off",
            )),
            Some([_, suffices, grant]) if suffices != "true" => Err(Error::usage(
                "the account cannot keep a checkpoint",
                format!(
                    "Run there: {grant}. If the schema {OWN_SCHEMA} exists, use the account that owns it"
                ),
            )),
            _ => Ok(()),
        }
    }

    fn writing(&mut self) -> Result<&mut Connection, Failure> {
        if !std::mem::replace(&mut self.is_in_transaction, true) {
            self.connection.execute("BEGIN")?;
        }
        Ok(&mut self.connection)
    }

    /// Reads from one of binspool's tables, which are made only at the first takeover.
    fn own_rows<const N: usize>(
        &mut self,
        sql: &str,
        parameters: &[&str],
    ) -> Result<Vec<[String; N]>, Error> {
        let parameters = Vec::from_iter(parameters.iter().map(|it| it.as_bytes()));
        match self.connection.texts(sql, &parameters) {
            Err(failure) if failure.is_gone() && !self.is_in_transaction => Ok(Vec::new()),
            rows => Ok(rows?),
        }
    }

    fn write(&mut self, sql: &str, parameters: &[impl AsRef<[u8]>]) -> Result<u64, Error> {
        let count = self.writing()?.query(sql, parameters, &mut |_| Ok(()));
        count.map_err(Failure::of_rows)
    }

    /// Runs a statement that reads whole tables.
    fn scanning(&mut self, sql: &str, parameters: &[impl AsRef<[u8]>]) -> Result<u64, Error> {
        self.writing()?.execute(catalog::BEGIN_SCANS)?;
        let count = self.write(sql, parameters)?;
        self.connection.forget(sql);
        self.connection.execute(catalog::END_SCANS)?;
        Ok(count)
    }

    /// Looks the schema up first, since `CREATE SCHEMA IF NOT EXISTS` needs the privilege even if it exists.
    fn provide_schema(&mut self, name: &str) -> Result<(), Error> {
        let is_there = name == names::temporary("").db
            || !self
                .connection
                .texts::<1>(catalog::HAS_SCHEMA, &[name.as_bytes()])?
                .is_empty();
        if !is_there {
            self.writing()?
                .execute(&format!("CREATE SCHEMA {}", quote_name(name)))?;
        }
        Ok(())
    }
}

fn arrays(tuples: Tuples<'_>) -> Vec<Vec<u8>> {
    match tuples.place {
        TuplePlace::Inline(bytes) => tuple::arrays(tuples.types, bytes),
        TuplePlace::Table(_) => Vec::new(),
    }
}

fn damaged(table: &str) -> Error {
    Error::needs_person(
        format!("a row of {OWN_SCHEMA}.{table} is damaged, or from a later release"),
        binspool_delivery::START_OVER,
    )
}

impl Database for PgDatabase {
    fn take_over(&mut self) -> Result<(), Error> {
        let [terminate, wait] = catalog::displace(&self.source_name);
        // The session may be another account's. Either way the lock decides.
        let _ = self.connection.execute(&terminate);
        self.connection
            .execute(&wait)
            .map_err(|failure| match failure.has_code(&["55P03"]) {
                true => Error::transient(
                    "the session of an earlier writer has not ended",
                    "Wait for it, or end it with pg_terminate_backend if it is another account's",
                ),
                false => failure.into(),
            })?;
        let own = ["checkpoints", "leases", "owners"].map(|it| TableName::new(OWN_SCHEMA, it));
        if !self.absent(&own)?.is_empty() {
            self.lock_catalog()?;
            self.provide_schema(OWN_SCHEMA)?;
            self.connection.execute(catalog::CREATE_OWN_TABLES)?;
            self.commit(None)?;
        }
        Ok(())
    }

    fn progress(&mut self) -> Result<Option<Progress>, Error> {
        let name = self.source_name.clone();
        let Some([checkpoint, count]) = self.own_rows(catalog::PROGRESS, &[&name])?.pop() else {
            return Ok(None);
        };
        Ok(Some(Progress {
            checkpoint,
            changed_values: count.parse().map_err(|_| damaged("checkpoints"))?,
        }))
    }

    fn commit(&mut self, progress: Option<&Progress>) -> Result<(), Error> {
        if let Some(progress) = progress {
            let count = progress.changed_values.to_string();
            let parameters = [&self.source_name, &progress.checkpoint, &count];
            self.connection
                .query(catalog::PUT_PROGRESS, &parameters, &mut |_| Ok(()))?;
        }
        if std::mem::take(&mut self.is_in_transaction) {
            self.connection.execute("COMMIT")?;
        }
        Ok(())
    }

    fn renewal(&mut self) -> Result<Option<String>, Error> {
        let name = self.source_name.clone();
        Ok(self
            .own_rows(catalog::RENEWAL, &[&name])?
            .pop()
            .map(|[it]| it))
    }

    fn renew(&mut self, renewal: &str) -> Result<(), Error> {
        self.connection
            .query(catalog::RENEW, &[&*self.source_name, renewal], &mut |_| {
                Ok(())
            })?;
        Ok(())
    }

    fn lock_catalog(&mut self) -> Result<(), Error> {
        Ok(self.writing()?.execute(&catalog::lock_catalog())?)
    }

    fn lock_table(&mut self, table: &TableName) -> Result<(), Error> {
        Ok(self.writing()?.execute(&catalog::lock_table(table))?)
    }

    fn describe(&mut self, table: &TableName) -> Result<Option<Described>, Error> {
        let parameters = [table.db.as_bytes(), table.table.as_bytes()];
        let mut found = None;
        for [part, name, ty] in self.connection.texts(catalog::DESCRIBE, &parameters)? {
            let described: &mut Described = found.get_or_insert_default();
            match &*part {
                "column" => described.columns.push((name, PgType::parse(&ty))),
                "index" => described.indexes.push(name),
                "obstacle" => described.obstacle = Some(name),
                _ => {}
            }
        }
        Ok(found)
    }

    fn absent(&mut self, tables: &[TableName]) -> Result<Vec<TableName>, Error> {
        let mut tuples = Vec::new();
        for TableName { db, table } in tables {
            tuple::put([db, table].map(|it| Some(it.as_bytes())), &mut tuples);
        }
        let arrays = tuple::arrays(&[PgType::Text; 2], &tuples);
        let rows = self
            .connection
            .texts(catalog::ABSENT, &[&arrays[0], &arrays[1]])?;
        Ok(rows
            .into_iter()
            .map(|[db, table]| TableName { db, table })
            .collect())
    }

    fn holdings(&mut self, which: Holdings<'_>) -> Result<Vec<Holding>, Error> {
        let name = self.source_name.clone();
        let (condition, parameters) = match which {
            Holdings::Own => ("name = $1", vec![&*name]),
            Holdings::Of(it) => (
                "schema_name = $1 AND table_name = $2",
                vec![&*it.db, &it.table],
            ),
            Holdings::Near(it, origin) => (
                "schema_name = $1 AND table_name = $2 AND origin IN ('', $3, $4)",
                vec![&*it.db, &it.table, ALL_SHARDS, origin],
            ),
        };
        let holding = |[
            db,
            table,
            origin,
            owner,
            source_db,
            source,
            rule,
            is_lacking,
            shape,
        ]: [String; 9]| {
            Some(Holding {
                table: TableName { db, table },
                origin,
                owner,
                source: TableName::new(&source_db, &source),
                rule: rule.parse().ok()?,
                is_lacking: is_lacking.parse().ok()?,
                shape: serde_json::from_str(&shape).ok()?,
            })
        };
        let rows = self.own_rows(&format!("{} {condition}", catalog::HOLDINGS), &parameters)?;
        rows.into_iter()
            .map(|it| holding(it).ok_or_else(|| damaged("owners")))
            .collect()
    }

    fn put_holding(&mut self, holding: &Holding) -> Result<(), Error> {
        let Holding { table, source, .. } = holding;
        let shape = serde_json::to_string(&holding.shape).expect("a shape is always JSON");
        let (rule, is_lacking) = (holding.rule.to_string(), holding.is_lacking.to_string());
        let parameters = [
            &table.db,
            &table.table,
            &holding.origin,
            &holding.owner,
            &source.db,
            &source.table,
            &rule,
            &is_lacking,
            &shape,
        ];
        self.write(catalog::PUT_HOLDING, &parameters).map(drop)
    }

    fn remove_holding(&mut self, Holding { table, origin, .. }: &Holding) -> Result<(), Error> {
        self.write(catalog::REMOVE_HOLDING, &[&table.db, &table.table, origin])
            .map(drop)
    }

    fn alter(&mut self, table: &TableName, steps: &[Step]) -> Result<Result<(), Error>, Error> {
        for step in steps {
            match step {
                Step::Create(_) => self.provide_schema(&table.db)?,
                Step::Move(to) => self.provide_schema(&to.db)?,
                _ => {}
            }
        }
        let sql = ddl::steps(table.clone(), steps);
        match self
            .writing()?
            .execute(&format!("SAVEPOINT ddl; {sql}; RELEASE ddl"))
        {
            Err(failure) if failure.has_code(&ROWS_IN_THE_WAY) => {
                self.connection.execute("ROLLBACK TO ddl; RELEASE ddl")?;
                Ok(Err(failure.into()))
            }
            done => Ok(Ok(done?)),
        }
    }

    fn begin_copy(&mut self, table: &TableName, fields: &[Field]) -> Result<(), Error> {
        Ok(self.writing()?.begin_copy(&rows::copy(table, fields))?)
    }

    fn copy_data(&mut self, piece: &[u8]) -> Result<(), Error> {
        self.connection.copy_data(piece).map_err(Failure::of_rows)
    }

    fn end_copy(&mut self) -> Result<(), Error> {
        self.connection.end_copy().map_err(Failure::of_rows)
    }

    fn delete(
        &mut self,
        path: &[Lookup],
        tuples: Tuples<'_>,
        is_unlikely: bool,
    ) -> Result<u64, Error> {
        self.write(&rows::delete(path, tuples, is_unlikely), &arrays(tuples))
    }

    fn update(
        &mut self,
        path: &[Lookup],
        tuples: Tuples<'_>,
        fields: &[Field],
    ) -> Result<u64, Error> {
        self.write(&rows::update(path, tuples, fields), &arrays(tuples))
    }

    fn has_near_match(&mut self, path: &[Lookup], tuples: Tuples<'_>) -> Result<bool, Error> {
        Ok(self.scanning(&rows::near_match(path, tuples), &arrays(tuples))? > 0)
    }

    fn delete_equal(
        &mut self,
        table: &TableName,
        fields: &[Field],
        old: &TableName,
    ) -> Result<u64, Error> {
        self.scanning(&rows::delete_equal(table, fields, old), NO_PARAMETERS)
    }

    fn sweep(&mut self, own: &OwnRows, key: &[Field], seen: &TableName) -> Result<(), Error> {
        let sql = [
            catalog::BEGIN_SCANS,
            &rows::sweep(own, key, seen),
            catalog::END_SCANS,
        ];
        Ok(self.writing()?.execute(&sql.join("; "))?)
    }

    fn clear(&mut self, own: &OwnRows) -> Result<(), Error> {
        self.scanning(&rows::clear(own), NO_PARAMETERS).map(drop)
    }

    fn has_rows(&mut self, own: &OwnRows) -> Result<bool, Error> {
        Ok(self.scanning(&rows::any_row(own), NO_PARAMETERS)? > 0)
    }

    fn assign(&mut self, own: &OwnRows, values: &[(Field, Assigned)]) -> Result<(), Error> {
        self.scanning(&rows::assign(own, values), NO_PARAMETERS)
            .map(drop)
    }

    fn report(&mut self, message: &str) {
        report::line("info", &message);
    }
}

impl TableScan for PgDatabase {
    fn scan(
        &mut self,
        own: &OwnRows,
        fields: &[Field],
        most_bytes: usize,
        each: EachRow<'_>,
    ) -> Result<(), Error> {
        let sql = rows::scan(own, fields, most_bytes);
        self.connection.execute(catalog::BEGIN_SCANS)?;
        self.connection.query(&sql, NO_PARAMETERS, each)?;
        self.connection.forget(&sql);
        Ok(())
    }
}
