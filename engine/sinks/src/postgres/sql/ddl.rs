//! Statements that change a table's shape.

use binspool_types::row::TableName;

use super::{digest_of, list, literal, name_list, quote_name, quote_table};
use crate::postgres::shape::{Field, IndexMethod, IndexShape};
use crate::postgres::transport::Step;
use crate::postgres::values::PgType;

pub fn steps(mut table: TableName, steps: &[Step]) -> String {
    let statements = steps.iter().map(|step| {
        let sql = statement(&table, step);
        if let Step::Move(to) = step {
            table = to.clone();
        }
        sql
    });
    list(statements, "; ")
}

fn declared(field: &Field) -> String {
    format!("{} {}", quote_name(&field.name), field.ty)
}

fn statement(table: &TableName, step: &Step) -> String {
    let quoted = quote_table(table);
    let alter = format!("ALTER TABLE {quoted}");
    let index_name = |name: &str| quote_table(&TableName::new(&table.db, name));
    match step {
        Step::Create(fields) => format!(
            "CREATE TABLE {quoted} ({})",
            list(fields.iter().map(declared), ", ")
        ),
        Step::Drop => format!("DROP TABLE IF EXISTS {quoted}"),
        Step::Truncate => format!("TRUNCATE {quoted}"),
        Step::Move(to) if to.db == table.db => {
            format!("{alter} RENAME TO {}", quote_name(&to.table))
        }
        Step::Move(to) => format!(
            "{alter} SET SCHEMA {}; ALTER TABLE {} RENAME TO {}",
            quote_name(&to.db),
            quote_table(&TableName::new(&to.db, &table.table)),
            quote_name(&to.table)
        ),
        Step::AddColumn(field, None) => format!("{alter} ADD {}", declared(field)),
        Step::AddColumn(field, Some(value)) => format!(
            "{alter} ADD {} DEFAULT {}; {alter} ALTER {} DROP DEFAULT",
            declared(field),
            literal(field.ty, value),
            quote_name(&field.name)
        ),
        Step::DropColumn(name) => format!("{alter} DROP {}", quote_name(name)),
        Step::RenameColumn(from, to) => {
            format!("{alter} RENAME {} TO {}", quote_name(from), quote_name(to))
        }
        Step::Retype(columns) => {
            let clause = |(field, old): &(Field, Option<PgType>)| {
                let (name, ty) = (quote_name(&field.name), field.ty);
                let value = match old {
                    Some(old) if old.casts_exactly(ty) => format!("{name}::{ty}"),
                    Some(_) => format!("{name}::text::{ty}"),
                    None => "NULL".to_owned(),
                };
                format!("ALTER {name} TYPE {ty} USING {value}")
            };
            format!("{alter} {}", list(columns.iter().map(clause), ", "))
        }
        Step::CreateIndex(index) => create_index(&quoted, index),
        Step::DropIndex(index) if index.method == IndexMethod::PrimaryKey => {
            let clause = |it: &Field| format!(", ALTER {} DROP NOT NULL", quote_name(&it.name));
            let clauses = list(index.columns.iter().map(clause), "");
            format!(
                "{alter} DROP CONSTRAINT {}{clauses}",
                quote_name(&index.name)
            )
        }
        Step::DropIndex(index) => format!("DROP INDEX {}", index_name(&index.name)),
        Step::RenameIndex(from, to) => format!(
            "ALTER INDEX {} RENAME TO {}",
            index_name(from),
            quote_name(to)
        ),
    }
}

fn create_index(table: &str, index: &IndexShape) -> String {
    let (name, columns) = (quote_name(&index.name), name_list("", &index.columns));
    match index.method {
        IndexMethod::PrimaryKey => {
            format!("ALTER TABLE {table} ADD CONSTRAINT {name} PRIMARY KEY ({columns})")
        }
        IndexMethod::Tree => format!("CREATE INDEX {name} ON {table} ({columns})"),
        IndexMethod::Hash => format!("CREATE INDEX {name} ON {table} USING hash ({columns})"),
        IndexMethod::Digests => {
            let part = |it: &Field| {
                let column = quote_name(&it.name);
                digest_of(&column, it.ty).unwrap_or(column)
            };
            format!(
                "CREATE INDEX {name} ON {table} ({})",
                list(index.columns.iter().map(part), ", ")
            )
        }
    }
}
