//! The rows of one event.

use std::rc::Rc;

use super::contents::Item;
use super::filler::{Filler, Texture};
use super::kind::Kind;
use super::table::{Column, FILTERED_DB, Table};
use super::tape::{Tape, put_int};
use super::value::Value;
use crate::rng::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    Delete,
    Read,
}

#[derive(Clone, Debug)]
pub struct Rows {
    pub table: Rc<Table>,
    pub op: Op,
    pub seed: u64,
    pub count: u64,
    /// Bitmaps of the columns in the before and the after image; 0 where there is no such image.
    pub images: [u64; 2],
    pub longest_cell: u64,
    /// A column whose cell is exactly this long in every image.
    pub giant: Option<Giant>,
    /// Each row before and after. In a bulky transaction, `seed` decides them instead.
    pub script: Vec<[Item; 2]>,
    pub edits: Edits,
}

/// How an update logs JSON documents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edits {
    None,
    /// MySQL's partial update. It has edits where the before image has the document.
    WithDocuments,
    /// It has edits without their documents too, so their new values cannot be known.
    Alone,
}

#[derive(Clone, Copy, Debug)]
pub struct Giant {
    pub column: usize,
    pub length: u64,
    pub texture: Texture,
}

impl Rows {
    fn cells(&self, row: u64, image: usize) -> impl Iterator<Item = (usize, &Column, Value)> {
        let mut rng = Rng::at(self.seed, row * 2 + image as u64);
        let columns = self.table.columns.iter().enumerate();
        columns
            .filter(move |(index, _)| self.images[image] >> index & 1 == 1)
            .map(move |(index, column)| match self.script.get(row as usize) {
                Some(pair) => (index, column, pair[image].values[index]),
                None => (index, column, self.draw(index, &mut rng)),
            })
    }

    /// Whether the after image holds edits in place of this column's value.
    fn is_edited(&self, row: u64, index: usize) -> bool {
        let has = |image: usize| self.images[image] >> index & 1 == 1;
        let is_document = |item: &Item| !matches!(item.values[index], Value::Null);
        self.edits != Edits::None
            && self.table.columns[index].kind == Kind::Json
            && has(1)
            && (has(0) || self.edits == Edits::Alone)
            && self.script[row as usize].iter().all(is_document)
    }

    fn is_unknown(&self, row: u64, index: usize) -> bool {
        self.images[0] >> index & 1 == 0 && self.is_edited(row, index)
    }

    pub fn has_unknown_document(&self) -> bool {
        (0..self.count).any(|row| (0..self.table.columns.len()).any(|at| self.is_unknown(row, at)))
    }

    pub fn has_wide_label(&self) -> bool {
        let images = (0..self.count).flat_map(|row| [(row, 0), (row, 1)]);
        images
            .flat_map(|(row, image)| self.cells(row, image))
            .any(|(_, column, cell)| cell.has_wide_label(column.kind))
    }

    /// A value for a column.
    pub fn draw(&self, index: usize, rng: &mut Rng) -> Value {
        let column = &self.table.columns[index];
        let giant = self.giant.filter(|giant| giant.column == index);
        if !column.is_key && giant.is_none() && rng.one_in(6) {
            return Value::Null;
        }
        let mut value = Value::draw(column.kind, self.longest_cell, rng);
        if let Value::Filled(Filler {
            length, texture, ..
        }) = &mut value
        {
            if let Some(giant) = giant {
                (*length, *texture) = (giant.length, giant.texture);
            } else if (column.excluded || self.table.db == FILTERED_DB)
                && !matches!(column.kind, Kind::Binary(_))
            {
                (*length, *texture) = (16.max(*length), Texture::Secret);
            }
        }
        value
    }

    /// Whether an update gives the row another key.
    pub fn moves(&self, row: u64) -> bool {
        let pair = self.script.get(row as usize);
        self.op == Op::Update && pair.is_some_and(|[before, after]| before.id != after.id)
    }

    pub fn encode(&self, row: u64, out: &mut Tape) {
        for image in (0..2).filter(|&image| self.images[image] != 0) {
            if image == 1 && self.edits != Edits::None {
                self.put_edited_columns(row, &mut out.bytes);
            }
            let present = self.images[image].count_ones() as usize;
            let nulls = out.bytes.len();
            // Servers leave the padding bits set.
            put_int(&mut out.bytes, u64::MAX << present, present.div_ceil(8));
            for (nth, (index, column, cell)) in self.cells(row, image).enumerate() {
                if matches!(cell, Value::Null) {
                    out.bytes[nulls + nth / 8] |= 1 << (nth % 8);
                }
                match image == 1 && self.is_edited(row, index) {
                    true => cell.put_edits(&mut out.bytes),
                    false => cell.put_binlog(column.kind, out),
                }
            }
        }
    }

    /// The option `PARTIAL_JSON`, and a bit for each of the table's JSON columns.
    fn put_edited_columns(&self, row: u64, out: &mut Vec<u8>) {
        let columns = &self.table.columns;
        let documents = (0..columns.len()).filter(|&at| columns[at].kind == Kind::Json);
        let (bits, count) = documents.fold((0, 0_usize), |(bits, count), at| {
            (
                bits | u64::from(self.is_edited(row, at)) << count,
                count + 1,
            )
        });
        out.push(1);
        put_int(out, bits, count.div_ceil(8));
    }

    /// The line of one row in the `json` format, up to its `source`.
    pub fn json(&self, row: u64, out: &mut Tape) {
        out.put(match self.op {
            Op::Insert => br#"{"op":"c""#,
            Op::Update => br#"{"op":"u""#,
            Op::Delete => br#"{"op":"d""#,
            Op::Read => br#"{"op":"r""#,
        });
        for (image, key) in [r#","before":"#, r#","after":"#].iter().enumerate() {
            out.put(key.as_bytes());
            self.put_image(row, image, out);
        }
    }

    pub fn put_image(&self, row: u64, image: usize, out: &mut Tape) {
        if self.images[image] == 0 {
            return out.put(b"null");
        }
        out.put(b"{");
        let shown = self
            .cells(row, image)
            .filter(|&(at, column, _)| !(column.excluded || self.is_unknown(row, at)));
        for (index, (_, column, cell)) in shown.enumerate() {
            out.put(if index == 0 { b"\"" } else { b",\"" });
            out.put(column.name.as_bytes());
            out.put(b"\":");
            cell.put_json(column.kind, out);
        }
        out.put(b"}");
    }
}
