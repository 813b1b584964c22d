//! What it takes to read format 1, beyond the fields that later formats added with a default.

use binspool_mysql::sql::{self, Parser, SchemaStatement, SqlContext, TokenKind};
use binspool_types::change::{SchemaChange, Statement, StatementKind, TableChange, Unlogged};
use binspool_types::definition::{Dialect, fold_case};
use binspool_types::invariant;
use binspool_types::row::TableName;
use binspool_types::server::ServerVersion;
use serde::Deserialize;

/// A `Statement` record of any format. Format 1 has its text, but no [`SchemaChange`].
#[derive(Deserialize)]
pub struct StoredStatement {
    schema: Option<SchemaChange>,
    #[serde(flatten)]
    statement: Statement,
}

impl StoredStatement {
    pub fn upgrade(self) -> Statement {
        let schema = self
            .schema
            .unwrap_or_else(|| schema_change(&self.statement));
        invariant!(
            self.statement.kind.is_marker()
                || names(&schema).eq(names(&schema_change(&self.statement))),
            "the text alone names the same tables"
        );
        Statement {
            schema,
            ..self.statement
        }
    }
}

fn names(schema: &SchemaChange) -> impl Iterator<Item = [&Option<TableName>; 2]> {
    schema.tables.iter().map(|it| [&it.old_name, &it.new_name])
}

/// All that the text tells: names, but no definitions.
fn schema_change(statement: &Statement) -> SchemaChange {
    // The record does not name its server, so the text is read as the newest of each flavor would.
    let [mysql, mariadb] = ["99.0.0", "99.0.0-MariaDB"].map(|version| {
        let dialect = Dialect {
            version: ServerVersion::parse(version),
            lower_case_table_names: 0,
        };
        SqlContext {
            sql_mode: statement.sql_mode,
            printed: false,
            ..SqlContext::of_printout(&statement.default_db, dialect)
        }
    });
    let change = |old_name: Option<&TableName>, new_name: Option<&TableName>| TableChange {
        old_name: old_name.map(|name| stored(statement, name.clone())),
        new_name: new_name.map(|name| stored(statement, name.clone())),
        ..TableChange::default()
    };
    let tables = statement.tables.iter();
    let tables = match (
        statement.kind,
        Parser::new(statement.sql.as_bytes(), &mysql).statement(),
    ) {
        (StatementKind::CreateTable, _) => tables.map(|name| change(None, Some(name))).collect(),
        (StatementKind::DropTable, _) => tables.map(|name| change(Some(name), None)).collect(),
        (_, sql::ParsedStatement::Schema(_, Ok(SchemaStatement::RenameTables { pairs, .. }))) => {
            pairs
                .iter()
                .map(|[from, to]| change(Some(from), Some(to)))
                .collect()
        }
        (
            _,
            sql::ParsedStatement::Schema(_, Ok(SchemaStatement::AlterTable { name, others, .. })),
        ) => {
            let new_name = others
                .last()
                .filter(|_| mentions(statement, &mysql, "RENAME"));
            let exchange = mentions(statement, &mysql, "EXCHANGE PARTITION")
                .then_some(Unlogged::ExchangedPartition);
            let unlogged = exchange.into_iter().chain([Unlogged::Unknown]).collect();
            let own = TableChange {
                unlogged,
                ..change(Some(&name), new_name.or(Some(&name)))
            };
            let partners = others.iter().filter(|_| exchange.is_some());
            let partners: Vec<_> = partners
                .map(|other| TableChange {
                    unlogged: own.unlogged.clone(),
                    ..change(Some(other), Some(other))
                })
                .collect();
            [vec![own], partners].concat()
        }
        _ => Vec::new(),
    };
    SchemaChange {
        tables,
        replaces: mentions(statement, &mariadb, "CREATE OR REPLACE"),
        ..SchemaChange::default()
    }
}

/// A source with `lower_case_table_names` stores a name in another case than a statement may give it.
fn stored(statement: &Statement, name: TableName) -> TableName {
    let folded = TableName {
        db: fold_case(&name.db),
        table: fold_case(&name.table),
    };
    let is_folded = !statement.tables.contains(&name) && statement.tables.contains(&folded);
    if is_folded { folded } else { name }
}

fn mentions(statement: &Statement, session: &SqlContext<'_>, phrase: &str) -> bool {
    let mut parser = Parser::new(statement.sql.as_bytes(), session);
    while !parser.at(phrase) {
        if matches!(parser.advance().kind, TokenKind::End | TokenKind::Unclosed) {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upgraded(kind: &str, sql: &str, more: &str) -> SchemaChange {
        let json = format!(
            r#"{{"kind":"{kind}","tables":[{{"db":"a","table":"t"}},{{"db":"a","table":"u"}}],"db":"a","default_db":"a",
            "sql":"{sql}","sql_mode":18446744073709551615,"position":4,"timestamp":1{more}}}"#
        );
        serde_json::from_str::<StoredStatement>(&json)
            .unwrap()
            .upgrade()
            .schema
    }

    fn renames(schema: &SchemaChange) -> Vec<String> {
        schema
            .renames()
            .map(|[from, to]| format!("{from}>{to}"))
            .collect()
    }

    #[test]
    fn renames_come_from_the_text_under_their_stored_names() {
        let schema = upgraded("rename_table", "RENAME TABLE T TO b.X, b.X TO u", "");
        assert_eq!(renames(&schema), ["a.t>b.X", "b.X>a.u"]);
        let schema = upgraded("alter_table", "ALTER TABLE t ADD c INT, rename u", "");
        assert_eq!(renames(&schema), ["a.t>a.u"]);
    }

    #[test]
    fn trading_a_partition_renames_no_table() {
        for (clause, is_exchange) in [
            ("EXCHANGE PARTITION p WITH TABLE u", true),
            ("CONVERT PARTITION p TO TABLE u", false),
            ("CONVERT TABLE u TO PARTITION p VALUES LESS THAN (9)", false),
        ] {
            let schema = upgraded("alter_table", &format!("ALTER TABLE t {clause}"), "");
            assert!(renames(&schema).is_empty(), "{clause}");
            assert_eq!(schema.has(Unlogged::ExchangedPartition), is_exchange);
        }
    }

    #[test]
    fn a_stored_change_is_believed_over_the_text() {
        let sql = "CREATE OR REPLACE TABLE t (a INT)";
        assert!(upgraded("create_table", sql, "").replaces);
        assert_eq!(
            upgraded("create_table", sql, r#","schema":{}"#),
            SchemaChange::default()
        );
    }
}
