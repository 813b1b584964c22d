//! What the target must run for a statement of which the log has only the text.

use binspool_mysql::sql::{Parser, SqlContext, TokenKind, quote_name};
use binspool_types::change::{Statement, StatementKind, Unlogged};
use binspool_types::definition::{Dialect, fold_case};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::ServerVersion;

use crate::replica::Renames;

/// All names are the target's.
#[derive(Debug, PartialEq, Eq)]
pub enum DdlPlan {
    /// Running it changes the definitions of what it names, or else running it again does no harm.
    Once(String),
    /// The statement leaves no trace in any definition, and running it again would undo it.
    Traceless(String),
    Rename(Vec<[TableName; 2]>),
    Nothing,
}

impl DdlPlan {
    /// A table that the target lacks is left alone: its first row creates it as it is then.
    pub fn plan(
        statement: &Statement,
        renames: &Renames,
        version: ServerVersion,
        exists: &mut dyn FnMut(&TableName) -> Result<bool, Error>,
    ) -> Result<Self, Error> {
        use StatementKind as Kind;
        let session = session(statement, version);
        let text = || renamed(statement, renames, &session);
        let tables: Vec<_> = statement
            .tables
            .iter()
            .map(|it| renames.table(it))
            .collect();
        Ok(match (statement.kind, tables.first()) {
            (Kind::CreateDatabase | Kind::AlterDatabase | Kind::CreateTable, _) => {
                Self::Once(text())
            }
            (_, None) => Self::Nothing,
            (Kind::RenameTable, _) => rename(statement, renames, &session, exists)?,
            (_, Some(table)) if !exists(table)? => Self::Nothing,
            _ if statement.schema.has(Unlogged::ExchangedPartition) => Self::Traceless(text()),
            _ => Self::Once(text()),
        })
    }
}

fn session(statement: &Statement, version: ServerVersion) -> SqlContext<'_> {
    let dialect = Dialect {
        version,
        lower_case_table_names: 0,
    };
    SqlContext {
        sql_mode: statement.sql_mode,
        printed: false,
        ..SqlContext::of_printout(&statement.default_db, dialect)
    }
}

fn rename(
    statement: &Statement,
    renames: &Renames,
    session: &SqlContext<'_>,
    exists: &mut dyn FnMut(&TableName) -> Result<bool, Error>,
) -> Result<DdlPlan, Error> {
    if statement.schema.tables.is_empty() {
        return Ok(DdlPlan::Traceless(renamed(statement, renames, session)));
    }
    let mut kept: Vec<[TableName; 2]> = Vec::new();
    for pair in statement.schema.renames() {
        let is_captured = pair.iter().any(|name| statement.tables.contains(name));
        let [from, to] = pair.map(|name| renames.table(name));
        let is_there = match kept.iter().rfind(|earlier| earlier.contains(&from)) {
            Some([_, moved_to]) => *moved_to == from,
            None => is_captured && exists(&from)?,
        };
        if is_there {
            kept.push([from, to]);
        }
    }
    Ok(if kept.is_empty() {
        DdlPlan::Nothing
    } else {
        DdlPlan::Rename(kept)
    })
}

/// The statement with the target's name for each database that it names.
fn renamed(statement: &Statement, renames: &Renames, session: &SqlContext<'_>) -> String {
    // This is how MySQL logs the first half of a `CREATE TABLE ... SELECT`, which only a replica could go on from.
    let text = statement.sql.trim_end_matches(" START TRANSACTION");
    let mut parser = Parser::new(text.as_bytes(), session);
    let (mut result, mut copied, mut follows_dot) = (String::new(), 0, false);
    // That of a database's own DDL stands without a table.
    let mut seeks_bare_name = statement.tables.is_empty();
    if seeks_bare_name {
        while !parser.eat_any(&["DATABASE", "SCHEMA"]) && !parser.at_end() {
            parser.advance();
        }
        parser.eat("IF NOT EXISTS");
    }
    while !matches!(parser.token.kind, TokenKind::End | TokenKind::Unclosed) {
        let token = parser.token;
        let Ok(mut name) = parser.name() else {
            follows_dot = parser.advance().raw == b".";
            continue;
        };
        let is_database = std::mem::take(&mut seeks_bare_name) || !follows_dot && parser.at(".");
        follows_dot = false;
        if name != statement.db && fold_case(&name) == statement.db {
            name.clone_from(&statement.db);
        }
        let new = renames.database(&name);
        if let Some(before) = text
            .get(copied..token.start)
            .filter(|_| is_database && new != name)
        {
            result.extend([before, &quote_name(new)]);
            copied = token.start + token.raw.len();
        }
    }
    result + text.get(copied..).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use binspool_types::change::{SchemaChange, TableChange};

    use super::*;

    fn name(text: &str) -> TableName {
        let (db, table) = text.split_once('.').unwrap();
        TableName {
            db: db.into(),
            table: table.into(),
        }
    }

    fn statement(kind: StatementKind, tables: &[&str], sql: &str) -> Statement {
        Statement {
            kind,
            tables: tables.iter().map(|table| name(table)).collect(),
            db: "a".into(),
            default_db: "a".into(),
            sql: sql.into(),
            sql_mode: 0,
            session: None,
            schema: SchemaChange::default(),
            position: 0,
            timestamp: 0,
        }
    }

    /// Tables whose name starts with `gone` are not on the target, where `a` is called `` z`1 ``.
    fn plan(kind: StatementKind, tables: &[&str], sql: &str) -> DdlPlan {
        plan_with(statement(kind, tables, sql), Vec::new())
    }

    fn plan_with(mut statement: Statement, changes: Vec<TableChange>) -> DdlPlan {
        statement.schema.tables = changes;
        let renames = Renames::parse(&["a:z`1".into()]).unwrap();
        let mut exists = |table: &TableName| Ok(!table.table.starts_with("gone"));
        DdlPlan::plan(
            &statement,
            &renames,
            ServerVersion::parse("8.4.2"),
            &mut exists,
        )
        .unwrap()
    }

    #[test]
    fn only_the_names_of_databases_are_renamed() {
        assert_eq!(
            plan(
                StatementKind::CreateTable,
                &["a.a"],
                "CREATE TABLE A . a (a INT COMMENT 'a.b' REFERENCES `a`.a(a) CHECK (b.a.a > 1.5)) /* a.b */"
            ),
            DdlPlan::Once(
                "CREATE TABLE `z``1` . a (a INT COMMENT 'a.b' REFERENCES `z``1`.a(a) CHECK (b.a.a > 1.5)) /* a.b */".into()
            )
        );
        assert_eq!(
            plan(
                StatementKind::CreateDatabase,
                &[],
                "create schema /*!32312 IF NOT EXISTS*/ a"
            ),
            DdlPlan::Once("create schema /*!32312 IF NOT EXISTS*/ `z``1`".into())
        );
    }

    #[test]
    fn tables_that_are_missing_or_not_captured_are_left_alone() {
        let sql = "RENAME TABLE t TO gone1, gone2 TO t, other.x TO other.y, gone1 TO u";
        let tables = ["a.t", "a.gone1", "a.gone2", "a.u"];
        let steps = [
            ["a.t", "a.gone1"],
            ["a.gone2", "a.t"],
            ["other.x", "other.y"],
            ["a.gone1", "a.u"],
        ];
        let steps = steps.map(|[old, new]| TableChange {
            old_name: Some(name(old)),
            new_name: Some(name(new)),
            ..TableChange::default()
        });
        let pairs = [["z`1.t", "z`1.gone1"], ["z`1.gone1", "z`1.u"]];
        assert_eq!(
            plan_with(
                statement(StatementKind::RenameTable, &tables, sql),
                steps.into()
            ),
            DdlPlan::Rename(pairs.map(|pair| pair.map(name)).into())
        );
        let sql = "ALTER TABLE gone ADD c INT";
        assert_eq!(
            plan(StatementKind::AlterTable, &["a.gone"], sql),
            DdlPlan::Nothing
        );
    }

    #[test]
    fn an_exchange_is_never_taken_for_repeatable() {
        let sql = "ALTER TABLE t exchange partition p WITH TABLE u";
        let change = TableChange {
            unlogged: vec![Unlogged::ExchangedPartition],
            ..TableChange::default()
        };
        let ddl = plan_with(
            statement(StatementKind::AlterTable, &["a.t", "a.u"], sql),
            vec![change],
        );
        assert_eq!(ddl, DdlPlan::Traceless(sql.into()));
    }
}
