//! Looks up and creates the target's tables, in a second session since DDL would commit the open transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use binspool_mysql::literal::quote_text;
use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::charset::Charset;
use binspool_types::error::Error;
use binspool_types::row::{TableLayout, TableName};

use super::owners::{Holding, Owners, Place};
use super::session::{SqlSession, refusal};
use super::sql::{
    ChildTable, ChildTables, DescribedColumn, DescribedTable, Fidelity, LACKS_DEFAULT, TableSql,
    TargetTable, definition_of, is_from,
};
use super::store::DATABASE;
use crate::replica::Renames;

const NO_SUCH_DATABASE: u16 = 1049;
const NO_SUCH_TABLE: u16 = 1146;
/// How many tables are remembered before all are forgotten.
const MOST_TABLES: usize = 2048;

/// The comment of a table that was created from a row layout alone. Its first copy recreates it.
pub const PROVISIONAL: &str = "binspool has yet to fill this table";
/// The comment of a table whose rows DDL has left wrong.
pub const STALE: &str = "binspool has yet to copy this table again";

pub struct TargetCatalog {
    pub session: SqlSession,
    pub owners: Owners,
    pub renames: Renames,
    /// By the source's name.
    tables: BTreeMap<TableName, Rc<TargetTable>>,
    pub children: ChildTables,
}

impl TargetCatalog {
    pub fn new(
        mut session: SqlSession,
        renames: Renames,
        source_name: &str,
    ) -> Result<Self, Error> {
        // A parent cannot be created while the open transaction has written to its children.
        session.execute("SET lock_wait_timeout = 3, foreign_key_checks = 0")?;
        session.relax()?;
        Ok(Self {
            owners: Owners::open(&mut session, source_name)?,
            session,
            renames,
            tables: BTreeMap::new(),
            children: ChildTables::new(),
        })
    }

    /// Drops what is cached about a table, by the source's name.
    pub fn forget(&mut self, table: &TableName) {
        self.tables.remove(table);
        self.children.remove(table);
    }

    pub fn forget_all(&mut self) {
        self.tables.clear();
        self.children.clear();
    }

    /// Makes the table this source's. Returns its name on the target.
    pub fn claim(&mut self, table: &TableName) -> Result<TableName, Error> {
        self.claim_and_judge(table).map(|(name, _)| name)
    }

    /// The table's row in `owners`, as it is once the table is filled under its present rule.
    pub fn holding(&self, table: &TableName) -> Holding {
        let route = self.renames.rules.route(table);
        Holding {
            place: Place {
                table: self.renames.table(table),
                origin: route.origin.map(|it| it.value).unwrap_or_default(),
            },
            source: table.clone(),
            rule: route.digest.to_string(),
        }
    }

    /// Like [`claim`](Self::claim), with the reason if the table can take no rows before a copy.
    pub fn claim_and_judge(
        &mut self,
        table: &TableName,
    ) -> Result<(TableName, Option<&'static str>), Error> {
        let mut holding = self.holding(table);
        let (is_shard, rule) = (!holding.place.origin.is_empty(), holding.rule.clone());
        if is_shard {
            holding.rule.clear();
        }
        let stored = self.owners.claim(&mut self.session, &holding)?;
        let lack = match () {
            () if is_shard && (stored != rule || !self.has_table(&holding.place.table)?) => {
                Some("the merged table lacks its rows")
            }
            () => (stored != rule).then_some("it was filled under another rule"),
        };
        Ok((holding.place.table, lack))
    }

    pub fn known(&self, layout: &TableLayout) -> Option<Rc<TargetTable>> {
        let table = self.tables.get(&layout.name);
        table.filter(|table| table.layout == *layout).cloned()
    }

    /// Creates the table if it is missing. Returns its name on the target.
    pub fn provide(&mut self, layout: &TableLayout) -> Result<TableName, Error> {
        let name = self.claim(&layout.name)?;
        if !self.has_table(&name)? {
            self.require_database(&name.db)?;
            let table = TableSql {
                table: &definition_of(layout),
                source: self.session.version,
                target: self.session.dialect(),
                fidelity: Fidelity::Bare,
            };
            if let Some(error) = self
                .session
                .try_execute(&format!("{} COMMENT='{PROVISIONAL}'", table.create(&name)))?
            {
                return Err(Error::needs_person(
                    format!("the target lacks {name}, and creating it failed with {error}"),
                    "Create it there",
                ));
            }
        }
        Ok(name)
    }

    /// Describes and caches the target's table, creating it if need be. The flag says that it needs a copy.
    pub fn load(&mut self, layout: &TableLayout) -> Result<(Rc<TargetTable>, bool), Error> {
        let name = self.provide(layout)?;
        self.require_plain(&name)?;
        let mut described = self.describe(&name)?;
        // Another shard's DDL may move the columns at any moment.
        described.suits_events &= self.renames.origin(&layout.name).is_none();
        if layout.cascades.as_ref().is_some_and(|it| it.is_unknown) {
            self.describe_references(&name, &mut described)?;
        }
        let table = Rc::new(TargetTable::new(layout, name, &described)?);
        if self.tables.len() >= MOST_TABLES {
            self.tables.clear();
        }
        self.tables.insert(layout.name.clone(), Rc::clone(&table));
        Ok((table, [PROVISIONAL, STALE].contains(&&*described.comment)))
    }

    /// Adds the table to `children`, unless the target lacks it.
    pub fn load_child(&mut self, table: &TableName) -> Result<(), Error> {
        if self.children.contains_key(table) {
            return Ok(());
        }
        let (name, None) = self.claim_and_judge(table)? else {
            return Ok(());
        };
        let DescribedTable { columns, .. } = self.describe(&name)?;
        let names = |is_meant: fn(&DescribedColumn) -> bool| {
            columns
                .iter()
                .filter(|it| is_meant(it))
                .map(|it| it.name.clone())
                .collect()
        };
        if !columns.is_empty() {
            self.require_plain(&name)?;
            let child = ChildTable {
                name: Rc::new(name),
                own_rows: self.renames.origin(table).as_ref().map(is_from),
                self_setting: names(|it| it.sets_itself),
                case_sensitive: names(|it| {
                    it.collation.as_ref().is_some_and(|it| !it.ends_with("_ci"))
                }),
            };
            self.children.insert(table.clone(), Rc::new(child));
        }
        Ok(())
    }

    /// Those of the source's tables that the target lacks.
    pub fn missing(&mut self, tables: &BTreeSet<TableName>) -> Result<Vec<TableName>, Error> {
        let (mut missing, mut listed) = (Vec::new(), (None, BTreeSet::new()));
        for table in tables.iter().filter(|it| it.db != DATABASE) {
            let name = self.renames.table(table);
            if listed.0.as_ref() != Some(&name.db) {
                let sql = format!(
                    "SELECT table_name FROM information_schema.tables WHERE table_schema = {}",
                    quote_text(&name.db)
                );
                listed = (
                    Some(name.db.clone()),
                    self.session
                        .execute(&sql)?
                        .rows
                        .into_iter()
                        .flatten()
                        .flatten()
                        .collect(),
                );
            }
            // The target may keep the name in another case.
            if !listed.1.contains(&name.table) && !self.has_table(&name)? {
                missing.push(table.clone());
            }
        }
        // Another process may have made a merged table anew.
        if !self.renames.rules.is_empty() {
            let emptied = self
                .owners
                .held(&mut self.session)?
                .into_iter()
                .filter(|it| it.rule.is_empty() && tables.contains(&it.source));
            missing.extend(emptied.map(|it| it.source));
        }
        Ok(missing)
    }

    pub fn has_table(&mut self, name: &TableName) -> Result<bool, Error> {
        Ok(self.table_definition(name)?.is_some())
    }

    pub fn has_rows(&mut self, name: &TableName) -> Result<bool, Error> {
        Ok(self
            .session
            .value(&format!("SELECT 1 FROM {} LIMIT 1", quote_table(name)))?
            .is_some())
    }

    pub fn require_database(&mut self, db: &str) -> Result<(), Error> {
        // Even with IF NOT EXISTS, it would wait for the open transaction.
        if self.database_definition(db)?.is_none() {
            let sql = format!(
                "CREATE DATABASE IF NOT EXISTS {} CHARACTER SET utf8mb4",
                quote_name(db)
            );
            self.session.execute(&sql)?;
        }
        Ok(())
    }

    pub fn table_definition(&mut self, name: &TableName) -> Result<Option<String>, Error> {
        self.definition(&format!("SHOW CREATE TABLE {}", quote_table(name)))
    }

    pub fn database_definition(&mut self, db: &str) -> Result<Option<String>, Error> {
        self.definition(&format!("SHOW CREATE DATABASE {}", quote_name(db)))
    }

    pub fn execute(&mut self, sql: &str) -> Result<(), Error> {
        self.session.execute(sql).map(drop)
    }

    fn definition(&mut self, sql: &str) -> Result<Option<String>, Error> {
        match self.session.attempt(sql)? {
            Ok(done) => Ok(done.rows.into_iter().flatten().nth(1).flatten()),
            Err(error) if matches!(error.code, NO_SUCH_DATABASE | NO_SUCH_TABLE) => Ok(None),
            Err(error) => Err(refusal(&error)),
        }
    }

    /// `sql` ends where the condition on these two columns belongs.
    fn select<const N: usize>(
        &mut self,
        sql: &str,
        [db, table]: [&str; 2],
        name: &TableName,
    ) -> Result<Vec<[Option<String>; N]>, Error> {
        let [db_name, table_name] = [&name.db, &name.table].map(|name| quote_text(name));
        let sql = format!("{sql} {db} = {db_name} AND {table} = {table_name}");
        let rows = self.session.execute(&sql)?.rows;
        Ok(rows.into_iter().flat_map(<[_; N]>::try_from).collect())
    }

    fn require_plain(&mut self, name: &TableName) -> Result<(), Error> {
        let refuse = |what: String, remedy: String| {
            Err(Error::needs_person(
                format!("on the target, {name} {what}"),
                remedy,
            ))
        };
        let sql = "SELECT table_type, engine, transactions FROM information_schema.tables
                   LEFT JOIN information_schema.engines USING (engine) WHERE";
        for row in self.select(sql, OWN, name)? {
            // A view has no engine.
            let [kind, engine, transactions] = row.map(Option::unwrap_or_default);
            if kind != "BASE TABLE" {
                return refuse(
                    format!("is of the type {kind}"),
                    "Make it a plain table".into(),
                );
            }
            if transactions != "YES" {
                return refuse(
                    format!("has the engine {engine}, in which a crash would repeat rows"),
                    format!("Run there: ALTER TABLE {} ENGINE=InnoDB", quote_table(name)),
                );
            }
        }
        let sql = "SELECT trigger_name FROM information_schema.triggers WHERE";
        let columns = ["event_object_schema", "event_object_table"];
        match self.select(sql, columns, name)?.first() {
            Some([Some(trigger)]) => refuse(
                format!("has the trigger {trigger}, whose changes the binlog holds already"),
                "Drop it there".into(),
            ),
            _ => Ok(()),
        }
    }

    pub fn describe(&mut self, name: &TableName) -> Result<DescribedTable, Error> {
        let mut described = DescribedTable::default();
        let sql = "SELECT column_name, column_type, COALESCE(datetime_precision, numeric_scale),
                   LOWER(extra), ordinal_position - 1, IFNULL(character_set_name, 'binary'), is_nullable, collation_name, column_comment FROM information_schema.columns WHERE";
        for [
            name,
            declared,
            digits,
            extra,
            index,
            charset,
            nullable,
            collation,
            comment,
        ] in self.select(sql, OWN, name)?
        {
            let [name, declared, extra, index, charset, nullable] =
                [name, declared, extra, index, charset, nullable].map(Option::unwrap_or_default);
            described.columns.push(DescribedColumn {
                name,
                declared,
                digits: digits.and_then(|digits| digits.parse().ok()),
                index: index.parse().unwrap_or(usize::MAX),
                charset: Charset::from_name(&charset),
                is_nullable: nullable == "YES",
                is_generated: extra.contains("virtual generated")
                    || extra.contains("stored generated"),
                sets_itself: extra.contains("on update"),
                collation,
                lacks_default: comment.as_deref() == Some(LACKS_DEFAULT),
            });
        }
        let sql = "SELECT index_name, column_name, non_unique, cardinality FROM information_schema.statistics WHERE";
        let (mut keys, mut has_expression) = (BTreeMap::<_, Vec<_>>::new(), false);
        for [index, column, non_unique, cardinality] in self.select(sql, OWN, name)? {
            described.cardinality = described
                .cardinality
                .max(cardinality.and_then(|it| it.parse().ok()).unwrap_or(0));
            has_expression |= column.is_none();
            if non_unique.as_deref() == Some("0") {
                keys.entry(index)
                    .or_default()
                    .push(column.unwrap_or_default());
            }
        }
        let sql = "SELECT engine, table_comment FROM information_schema.tables WHERE";
        let [engine, comment] = self.select(sql, OWN, name)?.pop().unwrap_or_default();
        let is_innodb = engine.as_deref() == Some("InnoDB");
        described.comment = comment.unwrap_or_default();
        described.suits_events =
            is_innodb && keys.contains_key(&Some("PRIMARY".to_owned())) && !has_expression;
        described.unique_keys = keys.into_values().collect();
        Ok(described)
    }

    /// Finds the foreign keys that point at the table. It is slow, since the server reads every table's definition.
    fn describe_references(
        &mut self,
        name: &TableName,
        described: &mut DescribedTable,
    ) -> Result<(), Error> {
        let sql = "SELECT k.referenced_column_name, r.update_rule, r.delete_rule
                   FROM information_schema.referential_constraints r
                   JOIN information_schema.key_column_usage k ON k.table_schema = r.constraint_schema
                   AND k.table_name = r.table_name AND k.constraint_name = r.constraint_name WHERE";
        let columns = ["r.unique_constraint_schema", "r.referenced_table_name"];
        let cascades = |rule: &str| matches!(rule, "CASCADE" | "SET NULL");
        for row in self.select(sql, columns, name)? {
            let [column, on_update, on_delete] = row.map(Option::unwrap_or_default);
            described.referenced.push((column, cascades(&on_update)));
            described.deletes_cascade |= cascades(&on_delete);
        }
        Ok(())
    }
}

const OWN: [&str; 2] = ["table_schema", "table_name"];
