//! Compares a PostgreSQL copy with its source. The source's rows are encoded as the sink would write them, and every row of
//! both sides is fetched.

use base64::Engine;
use binspool_delivery::diff::{
    CopyReader, EachTouch, Held, RowPairs, SourceReader, TableReading, Touch, digest, key_from_json,
};
use binspool_mysql::key::Key;
use binspool_mysql::literal::key::from_hex;
use binspool_mysql::schema::CopyPlan;
use binspool_types::base64::ENGINE;
use binspool_types::change::{Changes, Content};
use binspool_types::definition::same_name;
use binspool_types::error::{ChangeError, Error, Malformed};
use binspool_types::row::{RowOp, TableLayout, TableName};
use binspool_types::value::{Cell, Result as ValueResult, Row, RowBytes, Side};
use sha2::{Digest, Sha256};

use super::names;
use super::owners::rows_of;
use super::shape::{Field, Shape, delivered};
use super::transport::{Database, Holdings, OwnRows};
use super::values::{ESCAPE, Encoder, PgType, display, has_ambiguous_labels, tuple};
use crate::replica::ApplyOptions;

/// Of a longer value, this many bytes and its hash are compared.
const MOST_BYTES: usize = 256;
const NO_KEY: Malformed = Malformed("a change does not tell its key");

pub type EachRow<'a> = &'a mut dyn FnMut(&[Option<&[u8]>]) -> Result<(), Error>;

pub trait TableScan: Database {
    /// Of a string with more than `most_bytes`, a row has that many and the SHA-256 of all.
    fn scan(
        &mut self,
        rows: &OwnRows,
        fields: &[Field],
        most_bytes: usize,
        each: EachRow<'_>,
    ) -> Result<(), Error>;
}

pub struct PostgresCopy {
    db: Box<dyn TableScan>,
    options: ApplyOptions,
    encoder: Encoder,
    /// In the table that was read last: each compared column, and which of them are the key.
    columns: Vec<Compared>,
    key: Vec<usize>,
}

struct Compared {
    source_name: String,
    field: Field,
    is_ambiguous: bool,
}

/// A row's id is the hex of its key's cells.
fn id_of<'a>(cells: impl Iterator<Item = Option<&'a [u8]>>) -> Vec<u8> {
    let mut id = Vec::new();
    for cell in cells {
        let nibbles = cell.into_iter().flatten().flat_map(|it| [it >> 4, it & 15]);
        id.extend(
            nibbles
                .map(|it| b"0123456789abcdef"[usize::from(it)])
                .chain(*b","),
        );
    }
    id.pop();
    id
}

/// The key's tuple. `None` if the id is not of these types, or has only the start of a cell.
pub fn parse_id(id: &str, types: &[PgType]) -> Option<Vec<u8>> {
    let cells: Vec<_> = id.split(',').map(from_hex).collect::<Option<_>>()?;
    let fits =
        |(cell, ty): (&Vec<u8>, &PgType)| cell.len() <= MOST_BYTES && display(*ty, cell).is_some();
    (cells.len() == types.len() && cells.iter().zip(types).all(fits)).then(|| {
        let mut key = Vec::new();
        tuple::put(cells.iter().map(|it| Some(&it[..])), &mut key);
        key
    })
}

/// The id of a row without a key.
fn id_of_digests(cells: &[u64]) -> Vec<u8> {
    Sha256::digest(Vec::from_iter(cells.iter().flat_map(|it| it.to_le_bytes()))).to_vec()
}

impl PostgresCopy {
    pub fn new(db: Box<dyn TableScan>, options: ApplyOptions) -> Self {
        Self {
            db,
            options,
            encoder: Encoder::default(),
            columns: Vec::new(),
            key: Vec::new(),
        }
    }

    /// Where the compared columns are in a layout.
    fn places(&self, layout: &TableLayout) -> Result<Vec<usize>, Malformed> {
        let places = self
            .columns
            .iter()
            .map(|it| layout.position(&it.source_name));
        places.collect::<Option<_>>().ok_or(NO_KEY)
    }

    /// As [`TableScan::scan`] gives it. `index` is the column's in the row.
    fn cell(
        &mut self,
        row: &mut Row<'_, RowBytes<'_>>,
        side: Side,
        (nth, index): (usize, usize),
    ) -> ValueResult<Option<Vec<u8>>> {
        let Some(value) = row.value(side, index)? else {
            return Ok(None);
        };
        let (column, mut start, mut hash) = (&self.columns[nth], Vec::new(), None::<Sha256>);
        self.encoder.value(
            row,
            (index, value),
            (column.field.ty, column.is_ambiguous),
            &mut |piece| {
                let (kept, rest) = piece.split_at(piece.len().min(MOST_BYTES - start.len()));
                start.extend_from_slice(kept);
                if !rest.is_empty() {
                    hash.get_or_insert_with(|| Sha256::new_with_prefix(&start))
                        .update(rest);
                }
            },
        )?;
        start.extend(hash.into_iter().flat_map(Sha256::finalize));
        Ok(Some(start))
    }

    fn id(
        &mut self,
        row: &mut Row<'_, RowBytes<'_>>,
        side: Side,
        places: &[usize],
    ) -> Result<Vec<u8>, ChangeError> {
        let mut cells = Vec::new();
        for nth in self.key.clone() {
            cells.push(self.cell(row, side, (nth, places[nth]))?.ok_or(NO_KEY)?);
        }
        Ok(id_of(cells.iter().map(|it| Some(&it[..]))))
    }

    fn read_source(
        &mut self,
        plan: &CopyPlan,
        source: &mut dyn SourceReader,
        pairs: &mut RowPairs<'_>,
    ) -> Result<(), Error> {
        let end = plan.layout.row_end();
        let places = self.places(&plan.layout).unwrap_or_default();
        source.scan(plan, &mut |changes, key| {
            let Content::Rows(rows) = &mut changes.content else {
                return Ok(());
            };
            let mut cursor = rows.cursor();
            while let Some(mut row) = cursor.next_row()? {
                if end.map_or(Ok(false), |at| row.is_history(Side::First, at))? {
                    continue;
                }
                let mut cells = Vec::new();
                for place in places.iter().copied().enumerate() {
                    cells.push(digest(self.cell(&mut row, Side::First, place)?.as_deref()));
                }
                match self.key.is_empty() {
                    true => pairs.count(&id_of_digests(&cells), 1)?,
                    false => pairs.add_source(
                        &self.id(&mut row, Side::First, &places)?,
                        key.clone(),
                        cells,
                    )?,
                }
            }
            Ok(())
        })
    }
}

impl CopyReader for PostgresCopy {
    fn tables(&mut self) -> Result<Vec<TableName>, Error> {
        let mut held = self.db.holdings(Holdings::Own)?;
        held.retain(|it| {
            !it.shape.columns.is_empty() && rows_of(&self.options, &it.source).table == it.table
        });
        let absent = self
            .db
            .absent(&Vec::from_iter(held.iter().map(|it| it.table.clone())))?;
        Ok(held
            .into_iter()
            .filter(|it| !absent.contains(&it.table))
            .map(|it| it.source)
            .collect())
    }

    fn read(
        &mut self,
        plan: &CopyPlan,
        source: &mut dyn SourceReader,
        pairs: &mut RowPairs<'_>,
    ) -> Result<TableReading, Error> {
        let (layout, rows) = (&plan.layout, rows_of(&self.options, &plan.layout.name));
        let Some(actual) = self.db.describe(&rows.table)? else {
            return Ok(TableReading::Missing);
        };
        let (shape, is_merged, mut unlike) =
            (Shape::of_layout(layout), rows.origin.is_some(), Vec::new());
        self.columns.clear();
        for (own, index) in shape.columns.iter().zip(delivered(layout)) {
            let column = &layout.columns[index];
            match actual.columns.iter().find(|it| same_name(&it.0, &own.name)) {
                Some((name, Some(ty)))
                    if *ty == own.ty || is_merged && own.ty.widest(*ty) == *ty =>
                {
                    self.columns.push(Compared {
                        source_name: column.name.clone(),
                        field: Field {
                            name: name.clone(),
                            ty: *ty,
                        },
                        is_ambiguous: has_ambiguous_labels(column),
                    });
                }
                _ => unlike.push(column.name.clone()),
            }
        }
        // A merged table has the columns of other shards too.
        let logged = Vec::from_iter(layout.columns.iter().map(|it| names::column(&it.name)));
        let extra = actual
            .columns
            .iter()
            .filter(|own| !is_merged && !logged.iter().any(|it| same_name(it, &own.0)));
        unlike.extend(extra.map(|it| it.0.clone()));
        let place = |name: &String| {
            self.columns
                .iter()
                .position(|it| same_name(&it.field.name, name))
        };
        let key: Option<Vec<_>> = shape.key.iter().map(place).collect();
        let has_origin = rows
            .origin
            .as_ref()
            .is_none_or(|it| place(&it.column).is_some());
        let is_comparable = key.is_some() && has_origin && !self.columns.is_empty();
        self.key = key.unwrap_or_default();
        if is_comparable {
            self.read_source(plan, source, pairs)?;
            let fields = Vec::from_iter(self.columns.iter().map(|it| it.field.clone()));
            self.db.scan(&rows, &fields, MOST_BYTES, &mut |row| {
                let cells = Vec::from_iter(row.iter().map(|it| digest(*it)));
                let key = self.key.iter().map(|&at| row.get(at).copied().flatten());
                match self.key.is_empty() {
                    true => pairs.count(&id_of_digests(&cells), -1),
                    false => pairs.add_target(&id_of(key), Held::Row(cells)),
                }
            })?;
        }
        Ok(TableReading::Compared {
            cells: self
                .columns
                .iter()
                .map(|it| it.source_name.clone())
                .collect(),
            unlike_columns: unlike,
            has_usable_key: !self.key.is_empty() && layout.row_end().is_none(),
        })
    }

    fn touches(
        &mut self,
        changes: &mut Changes<'_>,
        each: EachTouch<'_>,
    ) -> Result<(), ChangeError> {
        let Content::Rows(rows) = &mut changes.content else {
            return Ok(());
        };
        let (places, layout) = (self.places(&rows.table.layout)?, &rows.table.layout);
        let is_typed_alike = |(&at, it): (&usize, &Compared)| {
            PgType::of(&layout.columns[at]).widest(it.field.ty) == it.field.ty
        };
        if self.key.is_empty() || !places.iter().zip(&self.columns).all(is_typed_alike) {
            return Err(NO_KEY.into());
        }
        let (is_update, mut cursor) = (
            matches!(rows.head.op, RowOp::Update | RowOp::PartialUpdate),
            rows.cursor(),
        );
        while let Some(mut row) = cursor.next_row()? {
            let before = self.id(&mut row, Side::First, &places)?;
            let after = is_update
                .then(|| self.id(&mut row, Side::Merged, &places))
                .transpose()?;
            // Where the images have every column, the sink writes the whole row.
            let present = |side| {
                Vec::from_iter(
                    (0..places.len()).filter(|&nth| row.cell(side, places[nth]) != Cell::Absent),
                )
            };
            if after.as_ref() == Some(&before)
                && layout.row_end().is_none()
                && present(Side::Merged).len() < places.len()
            {
                each(&before, Touch::Cells(present(Side::Second)))?;
            } else {
                [before]
                    .iter()
                    .chain(&after)
                    .try_for_each(|id| each(id, Touch::Row))?;
            }
        }
        Ok(())
    }

    fn key_of(&self, plan: &CopyPlan, id: &str) -> Option<Key> {
        let types = Vec::from_iter(self.key.iter().map(|&at| self.columns[at].field.ty));
        let key = parse_id(id, &types)?;
        let cells = Vec::from_iter(tuple::take(&mut &key[..]).flatten().zip(types));
        key_from_json(&plan.layout, true, |nth, _| match *cells.get(nth)? {
            (bytes, PgType::Bytea) => Some(ENGINE.encode(bytes).into()),
            (bytes, ty) => display(ty, bytes)
                .filter(|it| !it.contains(ESCAPE))
                .map(Into::into),
        })
    }
}
