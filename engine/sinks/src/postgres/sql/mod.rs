//! The text of the sink's statements. Values go as parameters, or through `quote_text`.

pub mod catalog;
pub mod ddl;
pub mod rows;

use binspool_types::row::TableName;

use super::shape::Field;
use super::values::{PgType, display};

pub fn quote_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn quote_table(table: &TableName) -> String {
    format!("{}.{}", quote_name(&table.db), quote_name(&table.table))
}

/// It means the same under any `standard_conforming_strings`.
pub fn quote_text(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

fn literal(ty: PgType, bytes: &[u8]) -> String {
    let text = display(ty, bytes).expect("the sink has encoded it");
    format!("{}::{ty}", quote_text(&text))
}

fn list(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(items).join(separator)
}

fn name_list(prefix: &str, fields: &[Field]) -> String {
    list(
        fields
            .iter()
            .map(|it| format!("{prefix}{}", quote_name(&it.name))),
        ", ",
    )
}

/// What an index of digests has of a value. `None` if it has the value itself.
fn digest_of(value: &str, ty: PgType) -> Option<String> {
    match ty {
        PgType::Text => Some(format!("hashtextextended({value}, 0)")),
        PgType::Bytea => Some(format!("sha256({value})")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_text_cannot_end_their_quotes() {
        assert_eq!(quote_name("a\"; --"), "\"a\"\"; --\"");
        assert_eq!(quote_text(r"a\'; --"), r"E'a\\''; --'");
    }
}
