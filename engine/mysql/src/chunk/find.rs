//! What is asked about a table before its chunks are read.

use binspool_types::charset::Charset;
use binspool_types::definition::Dialect;
use binspool_types::row::TableName;

use crate::literal::key as literal;

/// Gives the table's database and name, an estimate of its rows, and 1 if it has a `CHAR` under a NO PAD collation.
pub fn find_query(table: &TableName, dialect: Dialect) -> String {
    let mut named = String::new();
    for (column, name) in [("TABLE_SCHEMA", &table.db), ("TABLE_NAME", &table.table)] {
        named.extend([" AND ", column, " = "]);
        literal::string(Charset::Utf8mb3, name.as_bytes(), &mut named);
    }
    let has_unpadded_chars = match dialect.is_mariadb() {
        true => format!(
            "EXISTS (SELECT 1 FROM information_schema.COLUMNS \
             WHERE DATA_TYPE = 'char' AND COLLATION_NAME LIKE '%nopad%'{named})"
        ),
        false => "0".into(),
    };
    format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_ROWS, {has_unpadded_chars} \
         FROM information_schema.TABLES WHERE TABLE_TYPE NOT LIKE '%VIEW'{named}"
    )
}
