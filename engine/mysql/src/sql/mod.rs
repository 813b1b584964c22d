//! Reads as much of a logged statement as following the schema takes.
//!
//! The server has accepted every statement that arrives here, so the parser validates nothing.
//! It is strict the other way: where a clause that it does not know could change a column, it
//! gives up on the table. It holds one token at a time and never recurses.

mod alter_table;
mod ast;
mod column;
mod context;
mod create_table;
mod data_type;
mod default;
mod dml;
mod foreign_key;
mod index;
mod lexer;
mod mask;
mod objects;
mod parser;
mod statement;

use binspool_types::row::TableName;

pub use ast::{
    AlterAction, CharsetChoice, CharsetName, CollationName, ColumnPosition, ColumnSpec, Definition,
    IndexSpec, Label, ObjectStatement, ParsedStatement, PlainStatement, SchemaStatement,
};
pub use context::{SqlContext, SqlMode, is_printed};
pub use lexer::{Lexer, TokenKind};
pub use mask::without_secrets;
pub use parser::{ParseError, Parser};

/// `name` as an identifier that is safe in any statement.
pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_table(name: &TableName) -> String {
    format!("{}.{}", quote_name(&name.db), quote_name(&name.table))
}

/// Quotes what `CURRENT_USER()` gives. The user's name may hold an `@` too.
pub fn quote_account(account: &str) -> String {
    let (user, host) = account.rsplit_once('@').unwrap_or((account, "%"));
    format!("{}@{}", quote_name(user), quote_name(host))
}

#[cfg(test)]
mod tests {
    use super::quote_account;

    #[test]
    fn both_parts_of_an_account_are_quoted() {
        assert_eq!(quote_account("my-user@%"), "`my-user`@`%`");
        assert_eq!(quote_account("a@b`c@10.%"), "`a@b``c`@`10.%`");
    }
}
