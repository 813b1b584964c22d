//! Compares a MySQL copy with its source. Both servers sum up each chunk at the same time, and only the rows
//! of a chunk whose sums differ are fetched.

mod columns;
mod reshaped;

use binspool_delivery::diff::{
    CopyReader, EachTouch, Held, RowPairs, RowStream, SourceReader, TableReading, Touch, digest,
};
use binspool_mysql::chunk::{KeyOrder, Scan, key_from_texts, key_text};
use binspool_mysql::key::Key;
use binspool_mysql::schema::CopyPlan;
use binspool_mysql::sql::quote_table;
use binspool_mysql::wire::ResultRow;
use binspool_types::change::{Changes, Content};
use binspool_types::definition::same_name;
use binspool_types::error::{ChangeError, Error, Malformed};
use binspool_types::row::{RowOp, TableLayout, TableName};
use binspool_types::value::{Cell, Side};

use self::columns::{ComparedColumns, describe, naming};
use super::owners::held_query;
use super::store::DATABASE;
use crate::replica::ApplyOptions;

const SMALL_CHUNK: u64 = 1024;
/// A chunk has the equal rows since the last difference divided by this, so that few equal rows are ever fetched.
const CHUNK_SHARE: u64 = 16;
const NO_KEY: Malformed = Malformed("a change does not tell its key");

pub struct MySqlCopy {
    target: Box<dyn RowStream>,
    options: ApplyOptions,
    /// The names of the key's columns and of the compared ones, in the table that was read last.
    key: Vec<String>,
    cells: Vec<String>,
}

/// The queries on one table.
struct TableQueries<'a> {
    layout: &'a TableLayout,
    columns: &'a ComparedColumns,
    /// What follows `FROM`, on the source and on the target.
    tables: [String; 2],
    order: KeyOrder<'a>,
}

impl MySqlCopy {
    pub fn new(target: Box<dyn RowStream>, options: ApplyOptions) -> Self {
        Self {
            target,
            options,
            key: Vec::new(),
            cells: Vec::new(),
        }
    }

    fn has_table(&mut self, name: &TableName) -> Result<bool, Error> {
        Ok(!self
            .target
            .query(&format!(
                "SELECT 1 FROM information_schema.tables WHERE {}",
                naming(name)
            ))?
            .is_empty())
    }

    /// Whether the target has a row for each version of a system-versioned row.
    fn keeps_history(
        &mut self,
        name: &TableName,
        layout: &TableLayout,
        row_end: usize,
    ) -> Result<bool, Error> {
        let keyed = if layout.key.is_empty() {
            "columns WHERE"
        } else {
            "statistics WHERE non_unique = 0 AND"
        };
        let columns = self.target.texts(&format!(
            "SELECT column_name FROM information_schema.{keyed} {}",
            naming(name)
        ))?;
        Ok(columns
            .concat()
            .iter()
            .any(|it| same_name(it, &layout.columns[row_end].name)))
    }

    /// The rows and bytes of the range on the source, if the target's sum is the same.
    fn equal_sums(
        &mut self,
        queries: &TableQueries<'_>,
        range: &Scan,
        source: &mut dyn SourceReader,
    ) -> Result<Option<[u64; 2]>, Error> {
        self.target.send(&queries.sums(1, range, false))?;
        let sql = queries.sums(0, range, source.has_rate());
        let own = source.server().texts(&sql)?.concat();
        let other = self.target.small_result()?.concat();
        let is_equal = own.iter().map(String::as_bytes).take(2).eq(other
            .iter()
            .map(|it| it.as_deref().unwrap_or_default())
            .take(2));
        Ok(is_equal
            .then(|| [0, 2].map(|nth| own.get(nth).and_then(|it| it.parse().ok()).unwrap_or(0))))
    }

    fn fetch(
        &mut self,
        queries: &TableQueries<'_>,
        range: &Scan,
        source: &mut dyn SourceReader,
        pairs: &mut RowPairs<'_>,
    ) -> Result<(), Error> {
        // A server gives up on a reader that keeps it waiting, as the whole of a table would.
        let is_chunk = *range != Scan::default() && !source.has_rate();
        if is_chunk {
            self.target.send(&queries.rows(1, range))?;
        }
        source.stream(&queries.rows(0, range), &mut |row| {
            let (size, id, cells) = queries.split(&row);
            match queries.layout.key.is_empty() {
                true => pairs.count(&id, 1)?,
                false => {
                    pairs.add_source(&id, Key::from_text(&String::from_utf8_lossy(&id)), cells)?
                }
            }
            Ok(size)
        })?;
        if !is_chunk {
            self.target.send(&queries.rows(1, range))?;
        }
        self.target.receive(&mut |row| match queries.split(&row) {
            (_, id, _) if queries.layout.key.is_empty() => pairs.count(&id, -1),
            (_, id, cells) => pairs.add_target(&id, Held::Row(cells)),
        })
    }

    fn compare_chunks(
        &mut self,
        queries: &TableQueries<'_>,
        source: &mut dyn SourceReader,
        pairs: &mut RowPairs<'_>,
    ) -> Result<(), Error> {
        let (mut range, mut equal_rows) = (Scan::default(), 0_u64);
        loop {
            let rows = (equal_rows / CHUNK_SHARE)
                .max(SMALL_CHUNK)
                .min(source.chunk_rows());
            let bound = source.server().query(&queries.bound(&range, rows))?;
            range.up_to = bound
                .first()
                .and_then(|row| key_from_texts(queries.layout, row));
            equal_rows = match self.equal_sums(queries, &range, source)? {
                Some([count, bytes]) => {
                    source.pass_chunk(count, bytes);
                    equal_rows + rows
                }
                None => {
                    self.fetch(queries, &range, source, pairs)?;
                    0
                }
            };
            range.after = range.up_to.take();
            if range.after.is_none() {
                return Ok(());
            }
        }
    }
}

impl TableQueries<'_> {
    fn key_texts(&self) -> impl Iterator<Item = String> {
        self.layout
            .key
            .iter()
            .map(|&at| key_text(&self.layout.columns[at]))
    }

    /// The query for the key that ends a chunk of `rows` rows.
    fn bound(&self, range: &Scan, rows: u64) -> String {
        let key = self.key_texts().collect::<Vec<_>>().join(",");
        format!(
            "SELECT {key} FROM {}{} ORDER BY {} LIMIT 1 OFFSET {}",
            self.tables[0],
            self.order.within(range),
            self.order.listed(""),
            rows - 1
        )
    }

    fn sums(&self, side: usize, range: &Scan, with_size: bool) -> String {
        let size = if with_size {
            self.columns.row_size()
        } else {
            "0".to_owned()
        };
        format!(
            "SELECT COUNT(*),SUM(CAST(CONV(LEFT(SHA2({},256),16),16,10) AS UNSIGNED)),SUM({size}) FROM {}{}",
            self.columns.row(),
            self.tables[side],
            self.order.within(range)
        )
    }

    fn rows(&self, side: usize, range: &Scan) -> String {
        let cells = match self.layout.key.is_empty() {
            true => vec![format!("UNHEX(SHA2({},256))", self.columns.row())],
            false => self.key_texts().chain(self.columns.cells()).collect(),
        };
        format!(
            "SELECT {},{} FROM {}{}",
            self.columns.row_size(),
            cells.join(","),
            self.tables[side],
            self.order.within(range)
        )
    }

    /// A row's size, its id and the digests of its cells.
    fn split(&self, row: &ResultRow) -> (u64, Vec<u8>, Vec<u64>) {
        let (size, rest) = row.split_first().unwrap_or((&None, &[]));
        let size = size
            .as_deref()
            .and_then(|it| str::from_utf8(it).ok()?.parse().ok())
            .unwrap_or(0);
        let (key, cells) = rest.split_at(self.layout.key.len().max(1).min(rest.len()));
        let id = match key_from_texts(self.layout, key).filter(|_| !self.layout.key.is_empty()) {
            Some(key) => key.text().into(),
            // No literal starts with this byte, so the id is never taken for a key.
            None => key
                .iter()
                .flatten()
                .fold(vec![0], |id, cell| [&id[..], cell].concat()),
        };
        (
            size,
            id,
            cells.iter().map(|it| digest(it.as_deref())).collect(),
        )
    }
}

impl CopyReader for MySqlCopy {
    fn tables(&mut self) -> Result<Vec<TableName>, Error> {
        let mut tables = Vec::new();
        if self.has_table(&TableName::new(DATABASE, "owners"))? {
            for [db, table, ..] in self
                .target
                .texts(&held_query(&self.options.source_name))?
                .into_iter()
                .flat_map(<[String; 6]>::try_from)
            {
                let name = TableName { db, table };
                tables.extend(
                    self.has_table(&self.options.renames.table(&name))?
                        .then_some(name),
                );
            }
        }
        Ok(tables)
    }

    fn read(
        &mut self,
        plan: &CopyPlan,
        source: &mut dyn SourceReader,
        pairs: &mut RowPairs<'_>,
    ) -> Result<TableReading, Error> {
        if source.is_reshaped() {
            return self.read_reshaped(plan, source, pairs);
        }
        let (mut layout, name) = (
            plan.layout.clone(),
            self.options.renames.table(&plan.layout.name),
        );
        let described = [
            describe(source.server(), &layout.name)?,
            describe(&mut *self.target, &name)?,
        ];
        if described[1].is_empty() {
            return Ok(TableReading::Missing);
        }
        let [own, other] = [source.server().dialect(), self.target.dialect()].map(|it| it.version);
        let mut columns = ComparedColumns::new(
            &layout,
            [&described[0], &described[1]],
            own.flavor == other.flavor && own.number / 100 <= other.number / 100,
        );
        let mut tables = [&layout.name, &name].map(quote_table);
        if let Some(row_end) = layout.row_end().filter(|_| plan.is_system_versioned) {
            match self.keeps_history(&name, &layout, row_end)? {
                true => tables[0] += " FOR SYSTEM_TIME ALL",
                false => layout.key.retain(|&at| at != row_end),
            }
            columns.has_key_types = false;
        }
        tables[0] += if plan.has_primary_key {
            " FORCE INDEX (PRIMARY)"
        } else {
            ""
        };
        self.key = layout
            .key
            .iter()
            .map(|&at| layout.columns[at].name.clone())
            .collect();
        self.cells = columns.shared.iter().map(|it| it.name.clone()).collect();
        let queries = TableQueries {
            layout: &layout,
            columns: &columns,
            tables,
            order: KeyOrder::new(&layout, plan.has_unpadded_chars),
        };
        let has_key = self
            .key
            .iter()
            .all(|name| described[1].iter().any(|it| same_name(&it.name, name)));
        if has_key && columns.has_same_order && !self.key.is_empty() {
            self.compare_chunks(&queries, source, pairs)?;
        } else if has_key {
            // One sum over the whole table could not be slowed down.
            let sums = if source.has_rate() {
                None
            } else {
                self.equal_sums(&queries, &Scan::default(), source)?
            };
            match sums {
                Some([rows, bytes]) => source.pass_chunk(rows, bytes),
                None => self.fetch(&queries, &Scan::default(), source, pairs)?,
            }
        }
        Ok(TableReading::Compared {
            cells: self.cells.clone(),
            has_usable_key: columns.has_key_types && !self.key.is_empty(),
            unlike_columns: columns.unlike,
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
        let (layout, is_update) = (
            &rows.table.layout,
            matches!(rows.head.op, RowOp::Update | RowOp::PartialUpdate),
        );
        let places = |names: &[String]| {
            names
                .iter()
                .map(|it| layout.position(it))
                .collect::<Option<Vec<_>>>()
                .ok_or(NO_KEY)
        };
        let (key, cells) = (places(&self.key)?, places(&self.cells)?);
        if key.is_empty() {
            return Err(NO_KEY.into());
        }
        let mut cursor = rows.cursor();
        while let Some(mut row) = cursor.next_row()? {
            let before = Key::of_row(&mut row, Side::First, &key).ok_or(NO_KEY)?;
            let after = if is_update {
                Some(Key::of_row(&mut row, Side::Merged, &key).ok_or(NO_KEY)?)
            } else {
                None
            };
            if after.as_ref() != Some(&before) || layout.row_end().is_some() {
                [before]
                    .iter()
                    .chain(&after)
                    .try_for_each(|key| each(key.text().as_bytes(), Touch::Row))?;
                continue;
            }
            let mut assigned = Vec::new();
            for (nth, &at) in cells.iter().enumerate() {
                let is_new = row.cell(Side::First, at) == Cell::Absent
                    && row.cell(Side::Second, at) != Cell::Absent;
                if is_new
                    || layout.columns[at].generated
                    || row.edits_without_document(at).is_some()
                    || row.is_changed(at)?
                {
                    assigned.push(nth);
                }
            }
            each(before.text().as_bytes(), Touch::Cells(assigned))?;
        }
        Ok(())
    }

    fn key_of(&self, _: &CopyPlan, id: &str) -> Option<Key> {
        (!id.starts_with('\0')).then(|| Key::from_text(id))
    }
}
