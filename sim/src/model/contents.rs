//! What the source's tables hold.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::rows::{Edits, Op, Rows};
use super::table::Table;
use super::value::Value;

/// One version of a row.
#[derive(Clone, Debug, Default)]
pub struct Item {
    pub id: i32,
    pub values: Rc<[Value]>,
    /// The schema's version at the row's last change.
    pub written_at: u64,
}

#[derive(Clone, Debug)]
pub struct Contents {
    pub table: Rc<Table>,
    pub items: BTreeMap<i32, Item>,
}

/// All tables at one moment.
pub type Database = Vec<Rc<Contents>>;

impl Contents {
    pub fn empty(table: Rc<Table>) -> Rc<Self> {
        Rc::new(Self {
            table,
            items: BTreeMap::new(),
        })
    }

    /// Rows without a script are too many to keep, and are left out.
    pub fn apply(&mut self, rows: &Rows) {
        for [before, after] in &rows.script {
            if rows.op != Op::Insert {
                self.items.remove(&before.id);
            }
            if rows.op != Op::Delete {
                self.items.insert(after.id, after.clone());
            }
        }
    }

    /// Takes on the definition that DDL has left. A new column is NULL, or zero if it is in the key.
    pub fn redefine(&mut self, table: Rc<Table>) {
        let old = std::mem::replace(&mut self.table, table);
        if old.columns.len() == self.table.columns.len() {
            return;
        }
        for item in self.items.values_mut() {
            let values = self.table.columns.iter().map(|column| {
                match old.columns.iter().position(|it| it.name == column.name) {
                    Some(at) => item.values[at],
                    None if column.is_key => Value::Number(0),
                    None => Value::Null,
                }
            });
            item.values = values.collect();
        }
    }

    /// A row as a snapshot gives it.
    pub fn row(&self, item: &Item) -> Rows {
        Rows {
            table: self.table.clone(),
            op: Op::Read,
            seed: 0,
            count: 1,
            images: [0, self.table.all_columns()],
            longest_cell: 0,
            giant: None,
            script: vec![[Item::default(), item.clone()]],
            edits: Edits::None,
        }
    }
}
