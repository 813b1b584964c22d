//! Carries out one statement of a session.

use std::rc::Rc;

use binspool_mysql::wire::QueryResult;

use super::table::{Column, Refusal, Table};
use super::tokens::Tokens;
use super::{Name, Server, Session};
use crate::reach::Path;
use crate::story::count;

const NO_SUCH_DATABASE: Refusal = 1049;
const TABLE_EXISTS: Refusal = 1050;
const NO_SUCH_SESSION: Refusal = 1094;
const NO_SUCH_TABLE: Refusal = 1146;
const LOCK_TIMEOUT: Refusal = 1205;
const NEEDS_PRIVILEGE: Refusal = 1227;

type Row = Vec<Option<String>>;

fn row<const N: usize>(cells: [&str; N]) -> Row {
    cells.map(|cell| Some(cell.to_owned())).into()
}

impl Server {
    pub(super) fn execute(&mut self, id: u64, mut sql: Tokens) -> Result<QueryResult, Refusal> {
        let mut result = QueryResult::default();
        match sql.name() {
            // The account may not send row events, so all rows come as SQL.
            "SET" if sql.eat("character_set_client = binary") => return Err(NEEDS_PRIVILEGE),
            "SET" => self.session(id).is_autocommit &= !sql.has("autocommit"),
            "USE" => self.session(id).database = self.database(sql.name())?,
            "COMMIT" => self.commit(id),
            "KILL" => self
                .close(sql.name().parse().expect("it is a number"))
                .ok_or(NO_SUCH_SESSION)?,
            "SHOW" => result.rows = self.show(id, &mut sql)?,
            "SELECT" => result.rows = self.select(id, &mut sql)?,
            verb @ ("INSERT" | "REPLACE" | "UPDATE" | "DELETE") => {
                let _ = sql.eat("INTO") || sql.eat("FROM");
                let name = self.name(id, &mut sql);
                let mut table = self.lock(id, &name)?;
                let changed = Rc::make_mut(&mut table);
                result.completion.count = match verb {
                    "DELETE" if sql.eat("WHERE NOT EXISTS ( SELECT 1 FROM") => {
                        let seen = self.name(id, &mut sql);
                        while !sql.eat(")") {
                            sql.take();
                        }
                        changed.keep_keys_of(&*self.table(id, &seen)?, &mut sql)?
                    }
                    "UPDATE" => changed.update(&mut sql)?,
                    "DELETE" => changed.delete(&mut sql)?.len() as u64,
                    _ => changed.insert(&mut sql, verb == "REPLACE")?,
                };
                assert!(sql.0.is_empty(), "the target cannot follow {:?}", sql.0);
                self.session(id).written.insert(name, table);
                if self.session(id).is_autocommit {
                    self.commit(id);
                }
            }
            verb => {
                self.commit(id);
                let before = self.tables.clone();
                self.define(id, verb, &mut sql)
                    .inspect_err(|_| self.tables = before)?;
                self.commits += 1;
            }
        }
        Ok(result)
    }

    fn define(&mut self, id: u64, verb: &str, sql: &mut Tokens) -> Result<(), Refusal> {
        if verb == "CREATE" && sql.eat("DATABASE IF NOT EXISTS") {
            self.databases.insert(sql.name().into());
            return Ok(());
        }
        sql.expect("TABLE");
        let is_optional = sql.eat("IF NOT EXISTS") || sql.eat("IF EXISTS");
        loop {
            let name = self.name(id, sql);
            match (verb, self.lock(id, &name)) {
                (_, Err(LOCK_TIMEOUT)) => return Err(LOCK_TIMEOUT),
                ("CREATE", Ok(_)) | ("DROP", Err(_)) if is_optional => {}
                ("CREATE", Ok(_)) => return Err(TABLE_EXISTS),
                ("CREATE", Err(_)) => self.create(name, Rc::new(Table::parse(sql)))?,
                (_, Err(refusal)) => return Err(refusal),
                ("DROP", _) => drop(self.tables.remove(&name)),
                ("RENAME", Ok(table)) if sql.eat("TO") => {
                    self.tables.remove(&name);
                    let new = self.name(id, sql);
                    self.create(new, table)?;
                }
                ("TRUNCATE" | "ALTER", Ok(mut table)) => {
                    match verb {
                        "ALTER" => Rc::make_mut(&mut table).alter(sql)?,
                        _ => Rc::make_mut(&mut table).rows.clear(),
                    }
                    count(Path::TargetAltered);
                    self.tables.remove(&name);
                    let name = if sql.eat("RENAME TO") {
                        self.name(id, sql)
                    } else {
                        name
                    };
                    self.create(name, table)?;
                }
                _ => panic!("the target cannot follow {verb} {:?}", sql.0),
            }
            if !matches!(verb, "DROP" | "RENAME") || !sql.eat(",") {
                return Ok(());
            }
        }
    }

    fn create(&mut self, name: Name, table: Rc<Table>) -> Result<(), Refusal> {
        self.database(&name[0])?;
        self.tables
            .insert(name, table)
            .map_or(Ok(()), |_| Err(TABLE_EXISTS))
    }

    fn show(&mut self, id: u64, sql: &mut Tokens) -> Result<Vec<Row>, Refusal> {
        if sql.eat("CREATE DATABASE") {
            let name = self.database(sql.name())?;
            Ok(vec![row([&name, &name])])
        } else if sql.eat("CREATE TABLE") {
            let name = self.name(id, sql);
            Ok(vec![row([
                &name[1],
                &self.table(id, &name)?.printed(&name[1]),
            ])])
        } else {
            sql.expect("VARIABLES");
            Ok(Vec::new())
        }
    }

    fn select(&mut self, id: u64, sql: &mut Tokens) -> Result<Vec<Row>, Refusal> {
        if sql.eat("table_name FROM information_schema") {
            let db = sql.texts().concat();
            return Ok(self
                .tables
                .keys()
                .filter(|[own, _]| *own == db)
                .map(|[_, name]| row([name]))
                .collect());
        } else if sql.has("information_schema") {
            let name = Name::clone(sql.texts().last_chunk().expect("it names a table"));
            return Ok(self
                .tables
                .get(&name)
                .map_or(Vec::new(), |table| describe(table, sql)));
        }
        let single = |cell: Option<u64>| Ok(vec![vec![cell.map(|it| it.to_string())]]);
        if sql.eat("@@max_allowed_packet") {
            return single(Some(1 << 20));
        } else if sql.eat("IS_USED_LOCK") {
            return single(self.lock_holders.get(&sql.texts()[0]).copied());
        } else if sql.eat("RELEASE_LOCK") {
            let holder = self.lock_holders.remove(&sql.texts()[0]);
            assert_eq!(holder, Some(id), "a session releases a lock that it lacks");
            return single(Some(1));
        } else if sql.eat("GET_LOCK") {
            return single(Some(
                (*self.lock_holders.entry(sql.texts().remove(0)).or_insert(id) == id).into(),
            ));
        }
        let columns = sql.list(Tokens::name);
        sql.expect("FROM");
        let name = self.name(id, sql);
        let table = if sql.has("UPDATE") {
            self.lock(id, &name)?
        } else {
            self.table(id, &name)?
        };
        let mut found = Table::clone(&table).delete(sql)?;
        if sql.eat("LIMIT 1") {
            found.truncate(1);
        }
        let cell = |row: &[super::Cell], name: &str| match table.position(name) {
            Ok(at) => row[at]
                .as_ref()
                .map(|bytes| String::from_utf8_lossy(bytes).into_owned()),
            Err(_) => Some(name.to_owned()),
        };
        Ok(found
            .iter()
            .map(|row| columns.iter().map(|name| cell(row, name)).collect())
            .collect())
    }

    fn session(&mut self, id: u64) -> &mut Session {
        self.sessions
            .get_mut(&id)
            .expect("a closed session runs nothing")
    }

    fn database(&self, name: &str) -> Result<String, Refusal> {
        self.databases.get(name).cloned().ok_or(NO_SUCH_DATABASE)
    }

    fn name(&mut self, id: u64, sql: &mut Tokens) -> Name {
        let first = sql.name().to_owned();
        match sql.eat(".") {
            true => [first, sql.name().into()],
            false => [self.session(id).database.clone(), first],
        }
    }

    /// As the session sees it.
    fn table(&self, id: u64, name: &Name) -> Result<Rc<Table>, Refusal> {
        let own = self.sessions[&id].written.get(name);
        own.or(self.tables.get(name)).cloned().ok_or(NO_SUCH_TABLE)
    }

    /// The model locks whole tables, and no session waits.
    fn lock(&self, id: u64, name: &Name) -> Result<Rc<Table>, Refusal> {
        if self
            .sessions
            .iter()
            .any(|(other, session)| *other != id && session.written.contains_key(name))
        {
            return Err(LOCK_TIMEOUT);
        }
        self.table(id, name)
    }

    fn commit(&mut self, id: u64) {
        let written = std::mem::take(&mut self.session(id).written);
        self.commits += u64::from(!written.is_empty());
        self.tables.extend(written);
    }
}

fn describe(table: &Table, sql: &Tokens) -> Vec<Row> {
    if sql.has("engines") {
        vec![row(["BASE TABLE", "InnoDB", "YES"])]
    } else if sql.has("tables") {
        vec![row(["InnoDB", &table.comment])]
    } else if sql.has("statistics") {
        table
            .key
            .iter()
            .map(|name| row(["PRIMARY", name, "0", "0"]))
            .collect()
    } else if sql.has("columns") {
        let describe = |(at, column): (usize, &Column)| {
            let nullable = if column.is_nullable { "YES" } else { "NO" };
            let mut row = row([
                &column.name,
                &column.declared,
                "",
                "",
                &at.to_string(),
                &column.charset,
                nullable,
                "",
                &column.comment,
            ]);
            row[7] = None;
            row[2] = digits(&column.declared).map(String::from);
            row
        };
        table.columns.iter().enumerate().map(describe).collect()
    } else {
        Vec::new()
    }
}

/// The number of digits after the point, for the types that have one.
fn digits(declared: &str) -> Option<&str> {
    let mut parts = declared
        .trim_end_matches(" unsigned")
        .split_terminator(['(', ',', ')']);
    match parts.next()? {
        "decimal" | "time" | "datetime" | "timestamp" => parts.next_back().or(Some("0")),
        name => name.ends_with("int").then_some("0"),
    }
}
