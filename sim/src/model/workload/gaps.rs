//! Changes whose rows the binlog lacks, and statements that only look like them.

use std::rc::Rc;

use super::{Author, Draft};
use crate::model::contents::Contents;
use crate::model::history::{Entry, Shape};
use crate::model::rows::{Edits, Op, Rows};
use crate::model::table::{CAPTURED_DB, FILTERED_DB};

/// More than the simulated binspool keeps of an event.
const LONG_COMMENT: usize = 2100;

impl Author<'_> {
    pub(super) fn gap(&mut self) {
        let query = |sql: String| Draft::default().ending_in(Entry::Query(sql));
        let transaction = |sql| (Shape::Transaction, query(sql).ending_in(Entry::Xid));
        let update = |table: &Contents| {
            let table = &table.table;
            format!("UPDATE {}.{} SET id = id", table.db, table.name)
        };
        let filtered = self.database.iter().find(|it| it.table.db == FILTERED_DB);
        let (first, filtered) = (update(&self.database[0]), filtered.map(|it| update(it)));
        let (choice, edited) = (self.rng.below(8), self.edits_alone());
        let ((shape, draft), lacks_rows) = match (choice, filtered, edited) {
            (0, Some(sql), _) => (transaction(sql), false),
            (1, ..) => {
                let verb = self.rng.pick(&["CREATE", "DROP"]);
                let sql = format!("{verb} DATABASE elsewhere");
                ((Shape::Ddl, query(sql)), false)
            }
            (2, ..) => (transaction("SELECT `restock`()".into()), true),
            (3, ..) => {
                let table = Rc::new(self.new_table(CAPTURED_DB));
                let sql = format!("CREATE TABLE {} AS SELECT 1 AS id", table.name);
                ((Shape::Ddl, self.draft_of(sql, table)), true)
            }
            (4, ..) => {
                let (table, comment) = (self.new_table(CAPTURED_DB), "x".repeat(LONG_COMMENT));
                let sql = format!("CREATE TABLE {} (id INT) COMMENT '{comment}'", table.name);
                ((Shape::Ddl, query(sql)), true)
            }
            (_, _, Some(draft)) => ((Shape::Transaction, draft), true),
            _ => (transaction(first), true),
        };
        self.commit(
            shape,
            Draft {
                lacks_rows,
                ..draft
            },
        );
    }

    /// `None` if no document could be edited.
    fn edits_alone(&mut self) -> Option<Draft> {
        let mut contents = Contents::clone(&self.database[0]);
        let mut rows = self.change(&mut contents, Op::Update)?;
        rows = Rows {
            images: [rows.table.key_columns(), rows.images[1]],
            edits: Edits::Alone,
            ..rows
        };
        rows.has_unknown_document().then(|| {
            let mut draft = Draft::default().ending_in(Entry::Map(contents.table));
            draft.push_rows(rows, true);
            draft.ending_in(Entry::Xid)
        })
    }
}
