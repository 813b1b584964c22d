//! Rows that one statement can apply, since their order does not matter or is kept.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use binspool_types::row::Encoding;
use binspool_types::value::{Result, Side};

use super::choice::{OffsetRange, goes_by_place, write_by_key, write_by_place};
use super::row::{SqlRow, put};
use super::table::{TargetColumn, TargetTable};

/// A `CASE` is searched from its start for each row, so its cost grows with the square of this.
const MOST_CASES: usize = 48;
const MOST_IN_STRETCH: usize = 512;
const MOST_DELETES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Insert,
    Replace,
    Update,

    Delete,
}

/// What rows must have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatementShape {
    pub verb: Verb,
    /// Where the new values are.
    pub side: Side,
    /// Indexes into the table's columns: those that get a value.
    pub assigned: Vec<usize>,
    /// The columns whose old value the target must have.
    pub compared: Vec<usize>,
    /// Whether the target must find each row.
    pub is_counted: bool,
    pub is_alone: bool,
}

pub struct RowGroup {
    pub table: Rc<TargetTable>,
    pub shape: StatementShape,
    pub rows: usize,
    /// For an insert, its tuples. Otherwise the pieces.
    text: Vec<u8>,
    /// For each row: its key or condition, each assigned value, and each compared one.
    pieces: Vec<Range<usize>>,
    keys: BTreeSet<Vec<u8>>,
    /// The keys, if they have no gap.
    stretch: Option<OffsetRange>,
}

impl RowGroup {
    pub fn new(table: &Rc<TargetTable>, shape: &StatementShape) -> Self {
        Self {
            table: Rc::clone(table),
            shape: shape.clone(),
            rows: 0,
            text: Vec::new(),
            pieces: Vec::new(),
            keys: BTreeSet::new(),
            stretch: None,
        }
    }

    pub fn size(&self) -> usize {
        self.text.len()
    }

    /// False if the row needs a statement of its own. An empty group takes any.
    pub fn add(&mut self, row: &mut SqlRow) -> Result<bool> {
        let (table, shape, text) = (&*self.table, &self.shape, &mut self.text);
        let most = match shape.verb {
            _ if shape.is_alone => 1,
            Verb::Insert | Verb::Replace => usize::MAX,
            Verb::Update => MOST_IN_STRETCH,
            Verb::Delete => MOST_DELETES,
        };
        if self.rows == most {
            return Ok(false);
        }
        let assigned = shape.assigned.iter().map(|&nth| &table.columns[nth]);
        if let Verb::Insert | Verb::Replace = shape.verb {
            text.extend_from_slice(if self.rows == 0 { b"(" } else { b",(" });
            for column in assigned {
                row.write_stored(shape.side, column, text)?;
                text.push(b',');
            }
            text.pop_if(|byte| *byte == b',');
            text.push(b')');
            self.rows += 1;
            return Ok(true);
        }
        let mut start = text.len();
        if shape.is_alone {
            write_condition(table, row, Side::First, text)?;
        } else {
            row.write(Side::First, table.columns[table.key[0]].index, text)?;
            let own = OffsetRange::of(&text[start..]).filter(|_| table.has_integer_key);
            let stretch = match self.rows {
                0 => own,
                _ => self
                    .stretch
                    .zip(own)
                    .and_then(|(so_far, own)| so_far.joined(own)),
            };
            let is_full = shape.verb != Verb::Delete
                && self.rows >= MOST_CASES
                && !(stretch.is_some() && assigned.clone().all(goes_by_place));
            if is_full || !self.keys.insert(text[start..].to_vec()) {
                text.truncate(start);
                return Ok(false);
            }
            self.stretch = stretch;
        }
        let mut end_piece = |text: &[u8]| {
            self.pieces.push(start..text.len());
            start = text.len();
        };
        end_piece(text);
        for column in assigned {
            row.write_assigned(column, text)?;
            end_piece(text);
        }
        for &nth in &shape.compared {
            row.write(Side::First, table.columns[nth].index, text)?;
            end_piece(text);
        }
        self.rows += 1;
        Ok(true)
    }

    pub fn write(&self, sql: &mut Vec<u8>) {
        let (table, shape) = (&*self.table, &self.shape);
        let name = |nth: usize| table.columns[nth].quoted.as_str();
        let verb = match shape.verb {
            Verb::Insert => "INSERT INTO ",
            Verb::Replace => "REPLACE INTO ",
            Verb::Update => "UPDATE ",

            Verb::Delete => "DELETE FROM ",
        };
        put(sql, [verb, &table.quoted]);
        if let Verb::Insert | Verb::Replace = shape.verb {
            let names: Vec<_> = shape.assigned.iter().map(|&nth| name(nth)).collect();
            put(sql, ["(", &names.join(","), ")VALUES"]);
            return sql.extend_from_slice(&self.text);
        }
        if shape.verb != Verb::Delete {
            self.write_assignments(sql);
        }
        put(sql, [" WHERE "]);
        if shape.is_alone {
            sql.extend_from_slice(self.piece(0, 0));
        } else if let Some(OffsetRange { first, last }) = self.stretch {
            put(
                sql,
                [name(table.key[0]), &format!(" BETWEEN {first} AND {last}")],
            );
        } else {
            put(sql, [name(table.key[0]), " IN("]);
            for row in 0..self.rows {
                sql.extend_from_slice(self.piece(row, 0));
                sql.push(if row + 1 == self.rows { b')' } else { b',' });
            }
        }
        for (count, &nth) in shape.compared.iter().enumerate() {
            put(sql, [" AND ", name(nth), "<=>"]);
            self.write_choice(1 + shape.assigned.len() + count, &table.columns[nth], sql);
        }
        if table.key.is_empty() {
            put(sql, [" LIMIT 1"]);
        }
    }

    fn write_assignments(&self, sql: &mut Vec<u8>) {
        let (columns, assigned) = (&self.table.columns, &self.shape.assigned);
        put(sql, [" SET "]);
        for (count, &nth) in assigned.iter().enumerate() {
            put(sql, [&columns[nth].quoted, "="]);
            self.write_choice(1 + count, &columns[nth], sql);
            sql.push(b',');
        }
        // A column that sets itself must not, and an update that changes nothing still has to find its row.
        let first = columns.iter().position(|column| !column.is_generated);
        for (nth, column) in columns.iter().enumerate() {
            let is_filler = assigned.is_empty() && Some(nth) == first;
            if is_filler || column.sets_itself && !assigned.contains(&nth) {
                put(sql, [&column.quoted, "=", &column.quoted, ","]);
            }
        }
        sql.pop();
    }

    /// An expression that is, for each row, that row's `nth` piece.
    fn write_choice(&self, nth: usize, column: &TargetColumn, sql: &mut Vec<u8>) {
        if (1..self.rows).all(|row| self.piece(row, nth) == self.piece(0, nth)) {
            return sql.extend_from_slice(self.piece(0, nth));
        }
        let (key, rows) = (&self.table.columns[self.table.key[0]], 0..self.rows);
        match self.stretch.filter(|_| goes_by_place(column)) {
            Some(stretch) => {
                let values = rows.map(|row| self.piece(row, nth));
                write_by_place(key, stretch, column, values, sql);
            }
            None => write_by_key(
                key,
                rows.map(|row| [self.piece(row, 0), self.piece(row, nth)]),
                sql,
            ),
        }
    }

    fn piece(&self, row: usize, nth: usize) -> &[u8] {
        let per_row = 1 + self.shape.assigned.len() + self.shape.compared.len();
        &self.text[self.pieces[row * per_row + nth].clone()]
    }
}

/// What finds the row: its key, or else all that the image holds.
pub fn write_condition(
    table: &TargetTable,
    row: &mut SqlRow,
    side: Side,
    sql: &mut Vec<u8>,
) -> Result {
    let mut joint = "";
    for &nth in &table.key {
        put(sql, [std::mem::replace(&mut joint, " AND ")]);
        write_equality(&table.columns[nth], row, side, sql)?;
    }
    for column in table.columns.iter().filter(|_| table.key.is_empty()) {
        if column.is_generated || !row.has(side, column.index) {
            continue;
        }
        put(sql, [std::mem::replace(&mut joint, " AND ")]);
        let is_document = matches!(column.encoding, Encoding::Json { .. });
        let is_member = matches!(
            column.encoding,
            Encoding::Enum { .. } | Encoding::Set { .. }
        );
        let is_text = column.charset != binspool_types::charset::Charset::Binary && !is_member;
        if row.is_null(side, column.index) || !(is_document || is_text) {
            write_equality(column, row, side, sql)?;
            continue;
        }
        // The collation would take 'a' for 'A ', but lets an index help.
        if column.shows_drift() {
            write_equality(column, row, side, sql)?;
            put(sql, [" AND "]);
        }
        let charset = if is_document {
            "utf8mb4"
        } else {
            column.charset.sql_name()
        };
        // A decimal in a document arrived as a double, so both sides are parsed alike.
        let (parse, parsed) = if column.is_parsed {
            ("CAST(", " AS JSON)")
        } else {
            ("", "")
        };
        let name = &column.quoted;
        put(
            sql,
            [
                "CAST(", parse, "CONVERT(", name, " USING ", charset, ")", parsed,
            ],
        );
        put(sql, [" AS BINARY)=CAST(", parse]);
        row.write(side, column.index, sql)?;
        put(sql, [parsed, " AS BINARY)"]);
    }
    if joint.is_empty() {
        put(sql, ["TRUE"]);
    }
    Ok(())
}

fn write_equality(
    column: &TargetColumn,
    row: &mut SqlRow,
    side: Side,
    sql: &mut Vec<u8>,
) -> Result {
    match column.encoding {
        // Compared as they are, their highest bit would be a sign, or the number text.
        Encoding::Set { bytes: 8 } => put(sql, ["CAST(", &column.quoted, " AS UNSIGNED)<=>"]),
        Encoding::Geometry { .. } | Encoding::Vector { .. } => {
            put(sql, ["CAST(", &column.quoted, " AS BINARY)<=>"]);
        }
        _ => put(sql, [&column.quoted, "<=>"]),
    }
    row.write(side, column.index, sql)
}
