//! What a query event means to capture.

use binspool_types::change::{DdlSession, SchemaChange, StatementKind};
use binspool_types::charset::Charset;
use binspool_types::definition::Dialect;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;

use super::catalog::{Catalog, CatalogEdit};
use super::describe::describe;
use super::draft::{CatalogDraft, unknown};
use super::effects::{TableEffect, table_effects};
use super::note::Note;
use super::temporary::Temporaries;
use crate::binlog::query::Query;
use crate::sql::{
    ParsedStatement, Parser, PlainStatement, SchemaStatement, SqlContext, SqlMode, quote_table,
    without_secrets,
};

#[derive(Clone, Debug, PartialEq)]
pub enum QueryMeaning {
    Plain(PlainStatement),
    Ddl(Ddl),
    /// Nothing to emit, but something for the catalog to remember.
    Notes(Vec<CatalogEdit>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ddl {
    pub kind: StatementKind,
    /// The database that the statement is about, or that holds its first table.
    pub db: String,
    /// All the tables that the statement acts on, under old and new names, captured or not.
    pub tables: Vec<TableName>,
    /// In UTF-8, without the passwords that table options may hold.
    pub sql: String,
    /// The `sql_mode` to read `sql` under.
    pub sql_mode: u64,
    pub session: DdlSession,
    pub changes: Vec<CatalogEdit>,
    /// What the log's readers are told, about captured tables and others.
    pub schema: SchemaChange,
    /// What the statement does to whole tables, in order.
    pub table_effects: Vec<TableEffect>,
    /// `CREATE ... SELECT` logged as text, so that its rows are not in the binlog.
    pub copies_rows: bool,
    /// False where a two-phase `ALTER` starts or is rolled back.
    pub applies: bool,
    /// Whether all the names in the statement could be read.
    pub is_readable: bool,
    /// The statement may have been meant for a temporary table that is older than the log and has the same name.
    pub may_be_temporary: bool,
}

impl Ddl {
    pub fn may_affect(&self, table: &TableName) -> bool {
        use StatementKind::{AlterDatabase, CreateDatabase, DropDatabase};
        match self.kind {
            CreateDatabase | AlterDatabase | DropDatabase if self.is_readable => {
                self.db == table.db
            }
            _ => !self.is_readable || self.tables.contains(table),
        }
    }
}

/// The filter decides nothing here but what the catalog has to remember of its patterns.
pub fn interpret(
    query: &Query,
    dialect: Dialect,
    catalog: &Catalog,
    filter: &Filter,
) -> QueryMeaning {
    match query.sql {
        b"BEGIN" => return QueryMeaning::Plain(PlainStatement::Begin),
        b"COMMIT" => return QueryMeaning::Plain(PlainStatement::Commit),
        _ => {}
    }
    if let Some(truncate) = memory_table_emptied(query, dialect) {
        return interpret(
            &Query {
                sql: &truncate,
                collations: None,
                ..*query
            },
            dialect,
            catalog,
            filter,
        );
    }
    let session = session_of(query, dialect);
    let temporaries = Temporaries::of(query, catalog);
    let parser = Parser::new(query.sql, &session);
    let (kind, mut statement) = match parser.statement() {
        ParsedStatement::Schema(kind, statement) => (kind, statement.ok()),
        ParsedStatement::Plain(PlainStatement::Dml {
            tables: Some(mut tables),
        }) => {
            tables.retain(|table| !temporaries.has(table));
            let reaches_others = tables
                .iter()
                .any(|table| catalog.is_view_or_has_trigger(table))
                || parser.calls(|name| catalog.notes.contains(&Note::Function(name)));
            return QueryMeaning::Plain(PlainStatement::Dml {
                tables: (!reaches_others).then_some(tables),
            });
        }
        ParsedStatement::Plain(plain) => return QueryMeaning::Plain(plain),
        ParsedStatement::Object(object) => {
            return QueryMeaning::Notes(catalog.follow_object(object, temporaries.session));
        }
        // Only comments have been seen so far.
        ParsedStatement::Empty if query.truncated => {
            return QueryMeaning::Plain(PlainStatement::Dml { tables: None });
        }
        ParsedStatement::Empty => return QueryMeaning::Plain(PlainStatement::Other),
    };
    let mut notes = Vec::new();
    if statement
        .as_mut()
        .is_some_and(|it| !temporaries.take_out_of(it, &mut notes))
    {
        return QueryMeaning::Notes(notes);
    }
    let may_be_temporary = statement
        .as_ref()
        .is_some_and(|it| temporaries.may_be_meant_by(it));
    let mut draft = CatalogDraft::new(catalog, filter, &session);
    let applies = query.takes_effect();
    let mut effects_on_tables = Vec::new();
    match statement.as_ref().filter(|it| names_all_tables(query, it)) {
        _ if !applies => {}
        None => draft.forget(
            |_| true,
            &unknown("binspool cannot read which tables a DDL statement named"),
        ),
        Some(SchemaStatement::DropTables(names)) if query.error_code != 0 => {
            effects_on_tables = names.iter().cloned().map(TableEffect::Ended).collect();
            draft.doubt_existence(names);
        }
        Some(statement) => match reason_to_doubt(query, &session, statement, &temporaries) {
            Some(why) => {
                effects_on_tables = statement
                    .tables()
                    .into_iter()
                    .map(TableEffect::Ended)
                    .collect();
                draft.give_up(statement, &unknown(why));
            }
            None => {
                match statement {
                    SchemaStatement::AlterTable {
                        name,
                        actions: Ok(actions),
                        ..
                    } if may_be_temporary && !actions.is_empty() => draft.doubt_details(name),
                    _ => draft.run(statement),
                }
                effects_on_tables = table_effects(statement, catalog);
                for &nth in draft.idle_renames.iter().rev() {
                    effects_on_tables.remove(nth);
                }
                notes.extend(catalog.follow_tables(statement));
            }
        },
    }
    let schema = statement
        .as_ref()
        .filter(|_| applies)
        .map(|it| describe(it, catalog, &draft));
    let mut changes = draft.finish();
    notes.extend(catalog.new_matches(&changes, filter));
    changes.extend(notes);
    let tables = statement.as_ref().map_or(Vec::new(), |it| it.tables());
    let db = statement.as_ref().and_then(SchemaStatement::database);
    let db = db.or(tables.first().map(|name| name.db.as_str()));
    QueryMeaning::Ddl(Ddl {
        kind,
        db: db.unwrap_or(query.default_db).to_owned(),
        tables,
        sql: without_secrets(query.sql, &session),
        sql_mode: session.sql_mode,
        session: DdlSession {
            explicit_defaults_for_timestamp: dialect
                .logs_explicit_defaults()
                .then_some(session.explicit_defaults_for_timestamp),
            auto_increment: query.auto_increment.unwrap_or([1, 1]),
            server_collation: query.collations.map(|ids| ids.server),
            rounds_fractions: dialect.rounds_fractions(query.sql_mode),
        },
        changes,
        schema: schema.unwrap_or_default(),
        table_effects: effects_on_tables,
        copies_rows: matches!(
            statement,
            Some(SchemaStatement::CreateTable {
                copies_rows: true,
                ..
            })
        ),
        applies,
        is_readable: statement
            .as_ref()
            .is_some_and(|it| names_all_tables(query, it)),
        may_be_temporary,
    })
}

/// A restart empties a MEMORY table. MySQL 5.7 and MariaDB 10.4 log that as a `DELETE`, where later
/// servers log the `TRUNCATE` that this returns.
fn memory_table_emptied(query: &Query, dialect: Dialect) -> Option<Vec<u8>> {
    let name = query.sql.strip_prefix(b"DELETE FROM ")?;
    let by_server = if dialect.is_mariadb() {
        query.suppresses_use
    } else {
        !query.lists_databases
    };
    let session = SqlContext::of_printout("", dialect);
    let mut parser = Parser::new(name, &session);
    let table = parser
        .table_name()
        .ok()
        .filter(|table| !table.db.is_empty())?;
    (by_server && !query.thread_specific && parser.at_end())
        .then(|| format!("TRUNCATE TABLE {}", quote_table(&table)).into())
}

/// A statement that the server wrote itself is in UTF-8, whatever its event says.
pub(super) fn session_of<'a>(query: &Query<'a>, dialect: Dialect) -> SqlContext<'a> {
    let mut session = SqlContext::of_query(query, dialect);
    let sql = query.sql;
    // A table is printed for CREATE ... SELECT, for LIKE a temporary table, and to show a generated key.
    let has_generated_key = || {
        let first_column = sql.split(|&byte| byte == b'\n').nth(1);
        first_column.is_some_and(|line| line.get(3..12) == Some(b"my_row_id"))
    };
    let is_from_select =
        session.printed && (query.in_transaction || sql.ends_with(b" START TRANSACTION"));
    if is_from_select {
        // Servers print backslash escapes even for a session that has them off.
        session.sql_mode &= !(1 << SqlMode::NoBackslashEscapes as u8);
    }
    let by_server = sql.starts_with(b"SAVEPOINT ")
        || sql.starts_with(b"ROLLBACK TO ")
        || is_from_select
        || session.printed && (query.thread_specific || has_generated_key());
    /// POSTGRESQL, ORACLE, MSSQL, DB2 and MAXDB; NO_TABLE_OPTIONS; MYSQL323, MYSQL40 and ANSI.
    const OMITTING_MODES: u64 = 0b1_1111 << 8 | 1 << 14 | 0b111 << 16;
    session.omits_table_options =
        by_server && session.printed && query.sql_mode & OMITTING_MODES != 0;
    if by_server && str::from_utf8(sql).is_ok() {
        (session.charset, session.connection_charset) = (Charset::Utf8mb4, None);
    }
    session
}

/// False for a list of tables whose end was cut off.
pub(super) fn names_all_tables(query: &Query, statement: &SchemaStatement) -> bool {
    use SchemaStatement::{DropTables, RenameTables};
    !(query.truncated && matches!(statement, DropTables(_) | RenameTables { .. }))
}

fn reason_to_doubt(
    query: &Query,
    session: &SqlContext,
    statement: &SchemaStatement,
    temporaries: &Temporaries,
) -> Option<&'static str> {
    if query.truncated {
        Some("its DDL was too long to read")
    } else if query.error_code != 0 {
        Some("its DDL failed halfway")
    } else if temporaries.is_model_of(statement) {
        Some("it was made LIKE a temporary table")
    } else if temporaries.may_be_meant_by(statement) && statement.may_change_definitions() {
        Some("its DDL may have been meant for a temporary table of the same name")
    } else if charset_is_ambiguous(query.sql, session) {
        Some("its CREATE TABLE may be in UTF-8 or in the client's charset")
    } else {
        None
    }
}

/// Older MySQL logs the table of a `CREATE ... SELECT` in UTF-8, just as a client might have typed it.
fn charset_is_ambiguous(sql: &[u8], session: &SqlContext) -> bool {
    let is_older = !session.dialect.is_mariadb() && !session.dialect.is_mysql_from(80021);
    if !is_older || !session.printed || session.charset.is_utf8() || str::from_utf8(sql).is_err() {
        return false;
    }
    let mut parser = Parser::new(sql, session);
    while !parser.at_end() {
        let is_untracked = parser.eat_any(&["COMMENT =", "COMMENT", "DEFAULT"]);
        if !parser.advance().raw.is_ascii() && !is_untracked {
            return true;
        }
    }
    false
}
