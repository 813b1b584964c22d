//! Lists a server's tables in a way that can go on after a broken connection.

use binspool_types::charset::Charset;
use binspool_types::row::TableName;

use crate::literal::key as literal;

const NAMES: &str = "CAST(TABLE_SCHEMA AS BINARY), CAST(TABLE_NAME AS BINARY)";

#[derive(Clone, Debug, Default)]
pub struct TableList {
    last: Option<TableName>,
}

impl TableList {
    /// Gives the database and the name of each table that has not been passed yet.
    pub fn query(&self) -> String {
        let mut sql = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE NOT LIKE '%VIEW'".to_owned();
        if let Some(last) = &self.last {
            sql += &format!(" AND ({NAMES}) > (");
            for (name, end) in [(&last.db, ", "), (&last.table, ")")] {
                literal::string(Charset::Binary, name.as_bytes(), &mut sql);
                sql += end;
            }
        }
        sql + " ORDER BY " + NAMES
    }

    pub fn pass(&mut self, name: &TableName) {
        self.last = Some(name.clone());
    }
}
