//! A MySQL or MariaDB server that holds tables, and reads the SQL that the sink sends.

mod expression;
mod statements;
mod table;
mod tokens;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use binspool_delivery::Checkpoint;
use binspool_mysql::wire::QueryResult;
use binspool_sinks::mysql::transport::{SqlConnection, SqlTransport};
use binspool_types::error::Error;
use binspool_types::server::{ServerError, ServerVersion};

pub use self::expression::{Cell, integer};
pub use self::table::{Table, without_width};
use self::tokens::{Token, Tokens, tokenize};
use super::Routed;
use super::route::broken;
use crate::model::Flavor;
use crate::model::contents::{Contents, Database};
use crate::model::kind::Kind;
use crate::model::table::{CAPTURED_DB, STOCK};
use crate::model::value::Value;
use crate::reach::Path;
use crate::story::{reached, tell};

/// A table's database, and its own name.
pub type Name = [String; 2];
/// One for each statement of a query, up to the first that is refused. `None` if the session is gone.
pub type Answers = Option<VecDeque<Result<QueryResult, ServerError>>>;

#[derive(Clone, Debug)]
pub enum Request {
    Open,
    Query(Vec<u8>),
    Close,
}

#[derive(Clone)]
struct Session {
    is_autocommit: bool,
    database: String,
    /// The open transaction's copies of the tables that it has written to.
    written: BTreeMap<Name, Rc<Table>>,
}

#[derive(Clone)]
pub struct Server {
    flavor: Flavor,
    databases: BTreeSet<String>,
    pub tables: BTreeMap<Name, Rc<Table>>,
    /// Rises whenever `tables` may have changed.
    pub commits: u64,
    sessions: BTreeMap<u64, Session>,
    last_session: u64,
    lock_holders: BTreeMap<String, u64>,
    late: VecDeque<(u64, Request)>,
    pub journal: Option<Vec<(u64, Request, Answers)>>,
}

impl Server {
    pub fn new(flavor: Flavor, keeps_journal: bool) -> Self {
        Self {
            flavor,
            databases: BTreeSet::new(),
            tables: BTreeMap::new(),
            commits: 0,
            sessions: BTreeMap::new(),
            last_session: 0,
            lock_holders: BTreeMap::new(),
            late: VecDeque::new(),
            journal: keeps_journal.then(Vec::new),
        }
    }

    /// Loads a dump. The sink must create the tables that a snapshot fills, and the first table if that is empty.
    pub fn load(&mut self, database: &Database) {
        let id = self.open();
        let tables = database
            .iter()
            .skip(usize::from(database[0].items.is_empty()));
        for contents in tables.filter(|it| it.table.db == CAPTURED_DB && !it.table.is_stock()) {
            let answers = self.apply(id, Request::Query(dump(contents)));
            assert!(
                answers.is_some_and(|it| it.iter().all(Result::is_ok)),
                "the target takes the dump"
            );
        }
        self.apply(id, Request::Close);
    }

    /// What is committed, and whether its row has a note on DDL.
    pub fn checkpoint(&self) -> (Checkpoint, bool) {
        let row = self.own_rows("checkpoints").next();
        let json = row.and_then(|row| Checkpoint::decode(row[1].as_deref()?).ok());
        (
            json.unwrap_or_default(),
            row.is_some_and(|row| row[2].as_deref() != Some(b"")),
        )
    }

    /// The tables that the sink has written to.
    pub fn owned_tables(&self) -> Vec<(Name, Rc<Table>)> {
        let text =
            |cell: &Cell| String::from_utf8_lossy(cell.as_deref().unwrap_or_default()).into_owned();
        let names = self
            .own_rows("owners")
            .map(|row| [text(&row[0]), text(&row[1])]);
        names
            .filter_map(|name| Some((name.clone(), self.tables.get(&name)?.clone())))
            .collect()
    }

    fn own_rows(&self, table: &str) -> impl Iterator<Item = &Vec<Cell>> {
        self.tables
            .get(&["_binspool", table].map(String::from))
            .into_iter()
            .flat_map(|it| it.rows.values())
    }

    pub fn delete_stock(&mut self) -> bool {
        let Some([db, name]) = self
            .tables
            .keys()
            .find(|[_, name]| name.starts_with(STOCK))
            .cloned()
        else {
            return false;
        };
        let id = self.open();
        let answers = self.apply(
            id,
            Request::Query(format!("DROP TABLE `{db}`.`{name}`").into()),
        );
        self.apply(id, Request::Close);
        answers.is_some_and(|it| it[0].is_ok())
    }

    pub fn deliver_late(&mut self) -> bool {
        self.late
            .pop_front()
            .map(|(id, request)| self.apply(id, request))
            .is_some()
    }

    fn open(&mut self) -> u64 {
        self.last_session += 1;
        self.apply(self.last_session, Request::Open);
        self.last_session
    }

    /// Rolls its transaction back. `None` if there is no such session.
    fn close(&mut self, id: u64) -> Option<()> {
        self.lock_holders.retain(|_, holder| *holder != id);
        self.sessions.remove(&id).map(drop)
    }

    fn apply(&mut self, id: u64, request: Request) -> Answers {
        let mut answers = None;
        match &request {
            Request::Open => {
                self.sessions.insert(
                    id,
                    Session {
                        is_autocommit: true,
                        database: String::new(),
                        written: BTreeMap::new(),
                    },
                );
            }
            Request::Close => drop(self.close(id)),
            Request::Query(_) if !self.sessions.contains_key(&id) => reached!(
                Path::Fenced,
                "target: refuses a writer that has been replaced"
            ),
            Request::Query(sql) => answers = Some(self.query(id, sql)),
        }
        if let Some(journal) = &mut self.journal {
            journal.push((id, request, answers.clone()));
        }
        answers
    }

    fn query(&mut self, id: u64, sql: &[u8]) -> VecDeque<Result<QueryResult, ServerError>> {
        if !sql.starts_with(b"S") {
            tell!(
                "target: session {id} runs {:.700}",
                sql.escape_ascii().to_string()
            );
        }
        let (tokens, mut answers) = (tokenize(sql), VecDeque::new());
        let mut statements = tokens.split(|token| *token == Token::Bare(";")).peekable();
        while let Some(statement) = statements
            .next()
            .filter(|_| !matches!(answers.back(), Some(Err(_))))
        {
            answers.push_back(match self.execute(id, Tokens(statement)) {
                Ok(mut result) => {
                    result.completion.has_more = statements.peek().is_some();
                    Ok(result)
                }
                Err(code) => Err(ServerError {
                    code,
                    message: "refused".into(),
                }),
            });
        }
        answers
    }
}

fn dump(Contents { table, items }: &Contents) -> Vec<u8> {
    let name = format!("`{CAPTURED_DB}`.`{}`", table.name);
    let mut sql = format!(
        "CREATE DATABASE IF NOT EXISTS `{CAPTURED_DB}`; CREATE TABLE {name} {}",
        table.definition()
    )
    .into_bytes();
    for item in items.values() {
        sql.extend(format!("; INSERT INTO {name} VALUES (").bytes());
        for (column, &value) in table.columns.iter().zip(&*item.values) {
            let bytes = value.stored(column.kind).unwrap_or_else(|| b"NULL".into());
            let prefix = match (value, column.kind) {
                (Value::Null | Value::Number(_), _) => None,
                (_, Kind::Latin1) => Some("_latin1'"),
                (
                    _,
                    Kind::Binary(_)
                    | Kind::Varbinary(_)
                    | Kind::Blob(_)
                    | Kind::Geometry
                    | Kind::Vector,
                ) => Some("_binary'"),
                _ => Some("'"),
            };
            sql.extend(prefix.unwrap_or_default().bytes());
            for byte in bytes {
                sql.extend(matches!(byte, b'\'' | b'\\').then_some(b'\\'));
                sql.push(byte);
            }
            sql.extend(prefix.map(|_| b'\''));
            sql.push(b',');
        }
        sql.pop();
        sql.push(b')');
    }
    sql
}

struct Connection {
    server: Routed<Server>,
    id: u64,
    answers: Answers,
}

impl SqlTransport for Routed<Server> {
    fn connect(&self) -> Result<Box<dyn SqlConnection>, Error> {
        let id = self.request((), |server, ()| server.open(), |_, ()| {})?;
        Ok(Box::new(Connection {
            server: self.clone(),
            id,
            answers: Some(VecDeque::new()),
        }))
    }
}

impl SqlConnection for Connection {
    fn version(&self) -> ServerVersion {
        ServerVersion::parse(match self.server.target.borrow().flavor {
            Flavor::MySql => "8.4.2",
            Flavor::MariaDb => "11.8.2-MariaDB",
        })
    }

    fn allow_several_statements(&mut self, _: bool) -> Result<Result<(), ServerError>, Error> {
        Ok(Ok(()))
    }

    fn send(&mut self, sql: &[u8], _: usize) -> Result<(), Error> {
        let (id, mut unread) = (self.id, self.answers.take().ok_or_else(broken)?);
        let answers = self.server.request(
            Request::Query(sql.into()),
            |server, request| server.apply(id, request),
            |server, request| server.late.push_back((id, request)),
        );
        unread.extend(answers?.ok_or_else(broken)?);
        self.answers = Some(unread);
        Ok(())
    }

    fn receive(&mut self) -> Result<Result<QueryResult, ServerError>, Error> {
        let answers = self.answers.as_mut().ok_or_else(broken)?;
        Ok(answers
            .pop_front()
            .expect("the sink waits for an answer that never comes"))
    }

    fn report(&mut self, message: &str) {
        tell!("sink: {message}");
    }
}

impl Drop for Connection {
    /// The server learns only later of a client that has died or was cut off.
    fn drop(&mut self) {
        let Ok(mut server) = self.server.target.try_borrow_mut() else {
            return;
        };
        if self.answers.is_some() && !self.server.route.is_dead() {
            server.apply(self.id, Request::Close);
        } else {
            server.late.push_back((self.id, Request::Close));
        }
    }
}
