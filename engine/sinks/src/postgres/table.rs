//! A table of the target, as the rows of one layout go into it.

use binspool_types::error::Error;
use binspool_types::row::{TableLayout, TableName};
use binspool_types::simulation::{self, RareStep};
use binspool_types::value::{Cell, Result, Row, RowBytes, Side};

use super::names;
use super::owners::Found;
use super::shape::{Constant, Equality, Field, IndexMethod, delivered};
use super::transport::{Lookup, OwnRows};
use super::values::{Encoder, PgType, display, tuple};

/// A larger row is streamed by itself.
const MOST_ROW_BYTES: usize = 1 << 20;
/// What the server can allocate for one value.
const MOST_CELL_BYTES: u64 = (1 << 30) - 1024;

pub struct TargetTable {
    pub layout: TableLayout,
    pub rows: OwnRows,
    pub columns: Vec<TargetColumn>,
    /// Indexes into `columns`: all of them, and those of the key.
    pub all: Vec<usize>,
    pub key: Vec<usize>,
    pub by_key: [Lookup; 1],
    /// See [`TableLayout::row_end`].
    pub row_end: Option<usize>,
    /// Takes the key of each row that is written, during a copy.
    pub seen: Option<TableName>,
}

pub struct TargetColumn {
    /// In the layout.
    pub index: usize,
    pub field: Field,
    pub default: Constant,
    is_ambiguous: bool,
}

/// The cells of a tuple: these columns of one image, and then those of another.
pub type Cells<'a> = &'a [(Side, &'a [usize])];

pub fn key_lookup(found: &Found) -> Lookup {
    let index = found.applied.key_index(&found.rows.table);
    Lookup {
        rows: found.rows.clone(),
        columns: found
            .applied
            .key_fields()
            .into_iter()
            .map(|it| (it, Equality::Bytes))
            .collect(),
        parent_columns: Vec::new(),
        is_digested: index.is_some_and(|it| it.method == IndexMethod::Digests),
    }
}

impl TargetTable {
    /// `None` if the table does not fit the layout.
    pub fn new(layout: &TableLayout, found: &Found, seen: Option<TableName>) -> Option<Self> {
        let shape = found
            .shape()
            .filter(|it| it.fits(layout) && found.is_intact())?;
        let column = |index: usize| {
            let own = shape.column(&names::column(&layout.columns[index].name))?;
            let field = found.applied.column(&own.name)?.field();
            let default = match &own.default {
                Constant::Value(_) if field.ty != own.ty => Constant::Unknown,
                default => default.clone(),
            };
            Some(TargetColumn {
                index,
                field,
                default,
                is_ambiguous: own.is_ambiguous,
            })
        };
        let columns: Vec<_> = delivered(layout).map(column).collect::<Option<_>>()?;
        let by_key = key_lookup(found);
        let key = by_key
            .columns
            .iter()
            .map(|(key, _)| columns.iter().position(|it| it.field == *key));
        Some(Self {
            layout: layout.clone(),
            rows: found.rows.clone(),
            all: (0..columns.len()).collect(),
            key: key.collect::<Option<_>>()?,
            columns,
            by_key: [by_key],
            row_end: layout.row_end(),
            seen,
        })
    }

    pub fn fields(&self, columns: &[usize]) -> Vec<Field> {
        columns
            .iter()
            .map(|&at| self.columns[at].field.clone())
            .collect()
    }

    pub fn types(&self, columns: &[usize]) -> Vec<PgType> {
        columns
            .iter()
            .map(|&at| self.columns[at].field.ty)
            .collect()
    }

    /// Says which rows an error is about. `key` is the tuple of the only one.
    pub fn blame(&self, error: Error, key: Option<&[u8]>) -> Error {
        let table = &self.rows.table;
        let rows = match key {
            Some(mut key) => {
                let cells =
                    tuple::take(&mut key)
                        .zip(self.fields(&self.key))
                        .map(|(cell, field)| {
                            let text = cell.and_then(|it| display(field.ty, it));
                            format!("{} = {:.100}", field.name, text.unwrap_or_default())
                        });
                format!(
                    "the row of {table} with {}",
                    Vec::from_iter(cells).join(", ")
                )
            }
            None => format!("rows of {table}"),
        };
        Error {
            cause: format!("{}, for {rows}", error.cause),
            ..error
        }
    }

    /// Hands over one cell, unless it is NULL. Says whether its value had to be changed.
    fn cell(
        &self,
        (encoder, row): (&mut Encoder, &mut Row<'_, RowBytes<'_>>),
        (side, at): (Side, usize),
        out: &mut impl FnMut(&[u8]),
    ) -> Result<Option<bool>> {
        let column = &self.columns[at];
        match (row.value(side, column.index)?, &column.default) {
            (Some(value), _) => {
                let form = (column.field.ty, column.is_ambiguous);
                encoder
                    .value(row, (column.index, value), form, out)
                    .map(Some)
            }
            (None, Constant::Value(bytes)) if row.cell(side, column.index) == Cell::Absent => {
                out(bytes);
                Ok(Some(false))
            }
            (None, _) => Ok(None),
        }
    }

    /// Makes `out` the tuple, and counts the values that had to be changed. `None` if it is too large to be held.
    pub fn encode(
        &self,
        (encoder, row): (&mut Encoder, &mut Row<'_, RowBytes<'_>>),
        cells: Cells<'_>,
        out: &mut Vec<u8>,
    ) -> Result<Option<u64>> {
        let (mut changed, mut is_too_large) = (0, simulation::takes(RareStep::Spill));
        out.clear();
        out.extend(tuple::header(cells.iter().map(|it| it.1.len()).sum()));
        for cell in each(cells) {
            out.extend(tuple::NULL);
            let start = out.len();
            let written = self.cell((encoder, row), cell, &mut |piece| match out.len()
                + piece.len()
            {
                ..MOST_ROW_BYTES => out.extend_from_slice(piece),
                _ => is_too_large = true,
            })?;
            if is_too_large {
                return Ok(None);
            }
            if let Some(is_changed) = written {
                let length = (out.len() - start) as u32;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
                changed += u64::from(is_changed);
            }
        }
        Ok(Some(changed))
    }

    /// Like [`encode`](Self::encode), for a tuple of any size. Each value is read twice, since its length comes first.
    pub fn stream(
        &self,
        (encoder, row): (&mut Encoder, &mut Row<'_, RowBytes<'_>>),
        cells: Cells<'_>,
        out: &mut impl FnMut(&[u8]),
    ) -> Result<u64> {
        let mut changed = 0;
        out(&tuple::header(cells.iter().map(|it| it.1.len()).sum()));
        for cell in each(cells) {
            let mut length = 0;
            let Some(is_changed) =
                self.cell((encoder, row), cell, &mut |it| length += it.len() as u64)?
            else {
                out(&tuple::NULL);
                continue;
            };
            if length > MOST_CELL_BYTES {
                let column = &self.columns[cell.1].field.name;
                return Err(Error::needs_person(
                    format!(
                        "a value of {}.{column} has {length} bytes, more than PostgreSQL holds",
                        self.rows.table
                    ),
                    "Leave that column out with exclude-columns in a rule",
                )
                .into());
            }
            out(&(length as u32).to_be_bytes());
            self.cell((encoder, row), cell, out)?;
            changed += u64::from(is_changed);
        }
        Ok(changed)
    }
}

fn each(cells: Cells<'_>) -> impl Iterator<Item = (Side, usize)> {
    cells
        .iter()
        .flat_map(|&(side, columns)| columns.iter().map(move |&at| (side, at)))
}
