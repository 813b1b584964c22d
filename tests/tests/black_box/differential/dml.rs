//! Random changes to rows, under random logging settings.

use super::catalog::{Column, Table};
use super::{Author, quoted};

impl Author {
    /// Returns the row image that was in force.
    pub fn change_rows(&mut self, tables: &[Table]) -> &'static str {
        // Whatever the round's image is, this row shows every column of binspool's definition.
        self.sql.execute("SET binlog_row_image = FULL");
        for table in tables {
            let insert = self.insert(table, 1);
            self.attempt(&insert);
        }

        let image = self.pick(&["FULL", "FULL", "MINIMAL", "NOBLOB"]);
        self.sql.execute(&format!("SET binlog_row_image = {image}"));
        if self.version.is_mysql8() {
            // Without the old document, the binlog does not hold the new one either.
            let partial = image == "FULL" && self.rng.bool();
            let options = if partial { "PARTIAL_JSON" } else { "" };
            let compress = self.one_in(3);
            self.sql.execute(&format!(
                "SET binlog_row_value_options = '{options}', binlog_transaction_compression = {compress}"
            ));
        }
        for _ in 0..self.rng.usize(2..6) {
            self.transaction(tables);
        }
        self.sql.execute("SET binlog_row_image = FULL");
        image
    }

    fn transaction(&mut self, tables: &[Table]) {
        if self.one_in(25) {
            let table = self.pick_ref(tables);
            self.attempt(&format!("TRUNCATE {}", table.sql_name()));
        }
        if self.one_in(20) {
            let table = self.pick_ref(tables);
            self.hide_with_temporary(table);
        }
        self.sql.execute("BEGIN; SAVEPOINT s");
        for _ in 0..self.rng.usize(1..5) {
            let table = self.pick_ref(tables);
            let statement = self.statement(table);
            self.attempt(&statement);
        }
        let end = if self.one_in(10) {
            "ROLLBACK"
        } else {
            "COMMIT"
        };
        self.sql.execute(end);
    }

    pub fn statement(&mut self, table: &Table) -> String {
        let name = table.sql_name();
        let some = format!("id % 3 = {}", self.rng.u8(..3));
        let json = writable(table).find(|column| column.holds_json);
        match (self.rng.u8(..14), json) {
            (0, _) => self.pick(&["SAVEPOINT s", "ROLLBACK TO s"]).into(),
            (1 | 2, _) => format!("DELETE FROM {name} WHERE {some}"),
            (3, _) => {
                // After a change of its row's key, MySQL cannot roll back an edit of a large document.
                let documents = writable(table).filter(|column| column.holds_json);
                let small = documents
                    .map(|it| format!(" AND COALESCE(LENGTH({}), 0) < 1000", quoted(&it.name)));
                format!(
                    "UPDATE {name} SET id = -id WHERE {some}{}",
                    small.collect::<String>()
                )
            }
            (4..=6, Some(column)) => {
                let column = quoted(&column.name);
                format!("UPDATE {name} SET {column} = {}", self.json_edit(&column))
            }
            (4..=9, _) => format!("UPDATE {name} SET {} WHERE {some}", self.assignments(table)),
            _ => {
                let rows = self.rng.usize(1..5);
                self.insert(table, rows)
            }
        }
    }

    /// IGNORE turns a NULL, or a value that does not fit, into one that does.
    pub fn insert(&mut self, table: &Table, rows: usize) -> String {
        let mut names = vec!["id".to_owned()];
        names.extend(writable(table).map(|column| quoted(&column.name)));
        let mut row = || {
            let mut values = vec![self.next_serial().to_string()];
            values.extend(writable(table).map(|column| self.value(column)));
            format!("({})", values.join(", "))
        };
        let rows: Vec<_> = (0..rows).map(|_| row()).collect();
        let (table, names, rows) = (table.sql_name(), names.join(", "), rows.join(", "));
        format!("INSERT IGNORE INTO {table} ({names}) VALUES {rows}")
    }

    fn assignments(&mut self, table: &Table) -> String {
        let mut assignments = vec!["id = id".to_owned()];
        for column in writable(table) {
            if self.rng.bool() {
                assignments.push(format!("{} = {}", quoted(&column.name), self.value(column)));
            }
        }
        assignments.join(", ")
    }
}

fn writable(table: &Table) -> impl Iterator<Item = &Column> {
    table
        .columns
        .iter()
        .filter(|c| !c.computed && c.name != "id" && c.name != "my_row_id")
}
