//! The workload's changes to rows. They fit what the tables hold.

use std::rc::Rc;

use super::{Author, Draft};
use crate::model::contents::{Contents, Item};
use crate::model::event;
use crate::model::history::Entry;
use crate::model::kind::Kind;
use crate::model::rows::{Edits, Op, Rows};
use crate::model::table::{FILTERED_DB, Table};
use crate::model::value::Value;
use crate::reach::Path;
use crate::story::count;

impl Author<'_> {
    pub(super) fn statement(&mut self, draft: &mut Draft) {
        let [mut first, second] = [(); 2].map(|()| self.rng.index(self.database.len()));
        if self.mix.stock > 0 && self.rng.one_in(3) == self.mix.copies_all {
            first = self.old_tables - 1;
        }
        // A trigger makes one statement change two tables.
        let count = 1 + usize::from(first != second && self.rng.one_in(4));
        let mut tables: Vec<_> = [first, second][..count]
            .iter()
            .map(|&at| self.as_seen_by(draft, at))
            .collect();
        let mut events = Vec::new();
        for nth in 0..self.rng.pick(&[1, 1, 1, 2, 4]) {
            let op = self.rng.pick(&[
                Op::Insert,
                Op::Insert,
                Op::Update,
                Op::Update,
                Op::Update,
                Op::Delete,
            ]);
            events.extend(self.change(&mut tables[nth % count], op));
        }
        let Some(last) = events.pop() else {
            return self.insert_new_row(draft, first);
        };
        if self.mix.annotations {
            let is_private = tables.iter().any(|it| {
                it.table.db == FILTERED_DB || it.table.columns.iter().any(|it| it.excluded)
            });
            draft.entries.push(Entry::Annotation(is_private));
        }
        draft
            .entries
            .extend(tables.into_iter().map(|it| Entry::Map(it.table)));
        events
            .into_iter()
            .for_each(|rows| draft.push_rows(rows, false));
        let has_empty_end = self.rng.one_in(self.mix.empty_rows);
        draft.push_rows(last, !has_empty_end);
        draft
            .entries
            .extend(has_empty_end.then(|| event::empty_rows(self.dialect.flavor)));
    }

    /// Inserts a row with an id that no row has had.
    pub(super) fn insert_new_row(&mut self, draft: &mut Draft, table: usize) {
        let table = self.database[table].table.clone();
        self.version += 1;
        let rows = self.rows(&table, Op::Insert);
        let script = vec![[
            Item::default(),
            self.new_item(1000 + self.version as i32, &rows, None),
        ]];
        draft.entries.push(Entry::Map(table));
        draft.push_rows(
            Rows {
                count: 1,
                script,
                ..rows
            },
            true,
        );
    }

    fn as_seen_by(&self, draft: &Draft, table: usize) -> Contents {
        let mut contents = Contents::clone(&self.database[table]);
        for &entry in &draft.kept {
            if let Entry::Rows { rows, .. } = &draft.entries[entry]
                && rows.table.serial == contents.table.serial
            {
                contents.apply(rows);
            }
        }
        contents
    }

    /// One event, which it applies to `contents`. `None` if all rows that it has tried are missing or locked.
    pub(super) fn change(&mut self, contents: &mut Contents, op: Op) -> Option<Rows> {
        let mut rows = self.rows(&contents.table, op);
        let is_large = contents.table.is_stock() && self.rng.one_in(24);
        for _ in 0..if is_large { 120 } else { rows.count } {
            let Some(pair) = self.next_pair(contents, &rows) else {
                continue;
            };
            if op != Op::Insert {
                contents.items.remove(&pair[0].id);
            }
            if op != Op::Delete {
                contents.items.insert(pair[1].id, pair[1].clone());
            }
            rows.script.push(pair);
        }
        let has_documents = rows.table.columns.iter().any(|it| it.kind == Kind::Json);
        if op == Op::Update && has_documents && self.rng.one_in(self.mix.json_edits) {
            count(Path::JsonEdits);
            rows.edits = Edits::WithDocuments;
        }
        rows.count = rows.script.len() as u64;
        (rows.count > 0).then_some(rows)
    }

    /// An event with no script yet.
    pub(super) fn rows(&mut self, table: &Rc<Table>, op: Op) -> Rows {
        let (all, key) = (table.all_columns(), table.key_columns());
        let (before, after) = if op != Op::Read && self.rng.one_in(self.mix.minimal_image) {
            count(Path::MinimalImage);
            let assigned = self.rng.bits() & all;
            (
                key,
                assigned
                    | if op == Op::Insert || assigned == 0 {
                        key
                    } else {
                        0
                    },
            )
        } else {
            (all, all)
        };
        Rows {
            table: table.clone(),
            op,
            seed: self.rng.bits(),
            count: self.rng.skewed(self.mix.most_rows),
            images: match op {
                Op::Insert | Op::Read => [0, after],
                Op::Update => [before, after],
                Op::Delete => [before, 0],
            },
            longest_cell: self.mix.longest_cell,
            giant: None,
            script: Vec::new(),
            edits: Edits::None,
        }
    }

    /// A row before and after one change, unless its ids are taken or locked.
    fn next_pair(&mut self, contents: &Contents, rows: &Rows) -> Option<[Item; 2]> {
        let (free, nth) = (self.any_id(), self.rng.index(contents.items.len()));
        let before = match rows.op {
            Op::Insert => None,
            _ => Some(contents.items.values().nth(nth)?),
        };
        let stays = rows.images[1] & 1 == 0 || self.rng.one_in(2);
        let id = match before.filter(|_| stays) {
            Some(before) => before.id,
            None if contents.items.contains_key(&free) => return None,
            None => free,
        };
        let is_locked = |id| self.is_locked(&contents.table, id);
        if is_locked(id) || before.is_some_and(|it| is_locked(it.id)) {
            return None;
        }
        Some([
            before.cloned().unwrap_or_default(),
            self.new_item(id, rows, before),
        ])
    }

    fn is_locked(&self, table: &Table, id: i32) -> bool {
        let mut changes = self.prepared.iter().flat_map(|it| &it.changes);
        changes.any(|&change| {
            matches!(self.entry(change), Entry::Rows { rows, .. }
                if rows.table.serial == table.serial && rows.script.iter().flatten().any(|item| item.id == id))
        })
    }

    pub(super) fn any_id(&mut self) -> i32 {
        let span = self.mix.stock.max(12);
        self.rng.below(span * 3) as i32 - span as i32
    }

    /// A row with new values in the columns of the after image. Of the key, only `id` ever changes.
    pub(super) fn new_item(&mut self, id: i32, rows: &Rows, before: Option<&Item>) -> Item {
        let values = rows.table.columns.iter().enumerate().map(|(at, column)| {
            let is_assigned = rows.images[1] >> at & 1 == 1;
            match before {
                _ if at == 0 => Value::Number(id.into()),
                Some(before) if column.is_key || !is_assigned => before.values[at],
                None if !is_assigned => Value::Null,
                _ => rows.draw(at, &mut self.rng),
            }
        });
        Item {
            id,
            values: values.collect(),
            written_at: self.version,
        }
    }
}
