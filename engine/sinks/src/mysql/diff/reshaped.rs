//! Compares a table that a rule filters, masks or merges. No server can do that, so every row of both sides is fetched.

use binspool_delivery::diff::{Held, RowPairs, SourceReader, TableReading, digest};
use binspool_delivery::rules::ValueText;
use binspool_mysql::chunk::{key_from_texts, key_text};
use binspool_mysql::key::Key;
use binspool_mysql::schema::CopyPlan;
use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::change::Content;
use binspool_types::charset::Charset;
use binspool_types::definition::same_name;
use binspool_types::error::{Error, Malformed};
use binspool_types::row::{ColumnLayout, Encoding, Special};
use binspool_types::value::{Result as ValueResult, Row, RowBytes, Side, Value};
use sha2::{Digest, Sha256};

use super::MySqlCopy;
use super::columns::describe;

/// How a column is brought to the same bytes on both sides, also where the target's type is wider.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// A number or a time, without the zeros that a type adds.
    Digits,
    Float,
    /// The hash of its bytes as they are stored.
    Stored,
    /// The hash of its text.
    Text,
}

impl Form {
    fn of(column: &ColumnLayout, target_charset: Option<Charset>) -> Self {
        use Encoding::*;
        match column.encoding {
            Float | Double => Self::Float,
            _ if matches!(
                column.special,
                Some(Special::Uuid | Special::Inet4 | Special::Inet6)
            ) =>
            {
                Self::Text
            }
            Json { .. } | Enum { .. } | Set { .. } => Self::Text,
            Char { .. } | VarChar { .. } | Blob { .. }
                if target_charset.unwrap_or(Charset::Binary) != column.charset =>
            {
                Self::Text
            }
            Char { .. } | VarChar { .. } | Blob { .. } | Geometry { .. } | Vector { .. } => {
                Self::Stored
            }
            _ => Self::Digits,
        }
    }

    fn expression(self, column: &ColumnLayout) -> String {
        let name = quote_name(&column.name);
        match self {
            Self::Digits if matches!(column.encoding, Encoding::Bit { .. }) => format!("{name}|0"),
            Self::Digits => name,
            Self::Float => format!("{name}+0e0"),
            Self::Stored => format!("UNHEX(SHA2(CAST({name} AS BINARY),256))"),
            Self::Text => format!("UNHEX(SHA2(CAST({name} AS CHAR CHARACTER SET utf8mb4),256))"),
        }
    }

    fn of_target(self, cell: Option<&[u8]>) -> u64 {
        match (self, cell.map(String::from_utf8_lossy)) {
            (Self::Digits, Some(text)) => digits(&text),
            (Self::Float, Some(text)) => float(text.parse().unwrap_or(f64::NAN)),
            _ => digest(cell),
        }
    }

    fn of_source(
        self,
        row: &mut Row<'_, RowBytes<'_>>,
        column: usize,
        text: &mut ValueText,
    ) -> ValueResult<u64> {
        let (mut hash, mut short) = (Sha256::new(), String::new());
        match (self, row.value(Side::First, column)?) {
            (_, None) => return Ok(digest(None)),
            (_, Some(Value::Float(number))) => return Ok(float(number.into())),
            (_, Some(Value::Double(number))) => return Ok(float(number)),
            (Self::Digits, Some(value)) => {
                text.stream(row, column, value, &mut |piece| {
                    short += &String::from_utf8_lossy(piece)
                })?;
                return Ok(digits(&short));
            }
            (Self::Stored, Some(Value::Text(own))) => {
                text.stream(row, column, Value::Bytes(own.bytes), &mut |piece| {
                    hash.update(piece)
                })?
            }
            (_, Some(value)) => text.stream(row, column, value, &mut |piece| hash.update(piece))?,
        }
        Ok(digest(Some(&hash.finalize())))
    }
}

fn digits(text: &str) -> u64 {
    let text = if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.')
    } else {
        text
    };
    digest(Some(text.trim_start_matches('0').as_bytes()))
}

/// Adding zero makes one number of the two zeros.
fn float(number: f64) -> u64 {
    digest(Some(&(number + 0.0).to_le_bytes()))
}

/// The id of a row without a key.
fn id_of(cells: &[u64]) -> Vec<u8> {
    Sha256::digest(Vec::from_iter(cells.iter().flat_map(|it| it.to_le_bytes()))).to_vec()
}

impl MySqlCopy {
    pub(super) fn read_reshaped(
        &mut self,
        plan: &CopyPlan,
        source: &mut dyn SourceReader,
        pairs: &mut RowPairs<'_>,
    ) -> Result<TableReading, Error> {
        let (mut layout, renames) = (plan.layout.clone(), &self.options.renames);
        let (name, own_rows) = (renames.table(&layout.name), renames.own_rows(&layout.name));
        let described = describe(&mut *self.target, &name)?;
        if described.is_empty() {
            return Ok(TableReading::Missing);
        }
        // The target has only each row's current version.
        let row_end = layout.row_end().filter(|_| plan.is_system_versioned);
        layout.key.retain(|&at| Some(at) != row_end);
        let (mut shared, mut unlike) = (Vec::new(), Vec::new());
        for (index, column) in plan
            .selected
            .iter()
            .map(|it| (it.index, &layout.columns[it.index]))
        {
            match described
                .iter()
                .find(|it| same_name(&it.name, &column.name))
            {
                _ if row_end.is_some()
                    && column.generated
                    && column.encoding == (Encoding::Timestamp { digits: 6 }) => {}
                Some(own) => shared.push((index, Form::of(column, own.charset))),
                None => unlike.push(column.name.clone()),
            }
        }
        let has_key = !layout
            .key
            .iter()
            .any(|&at| unlike.contains(&layout.columns[at].name));
        // A merged table has the columns of other shards too.
        unlike.extend(
            described
                .iter()
                .filter(|it| own_rows.is_empty() && layout.position(&it.name).is_none())
                .map(|it| it.name.clone()),
        );
        self.key = layout
            .key
            .iter()
            .map(|&at| layout.columns[at].name.clone())
            .collect();
        self.cells = shared
            .iter()
            .map(|it| layout.columns[it.0].name.clone())
            .collect();
        let has_origin = renames
            .origin(&layout.name)
            .is_none_or(|it| !unlike.contains(&it.column));
        let reading = TableReading::Compared {
            cells: self.cells.clone(),
            unlike_columns: unlike,
            has_usable_key: !self.key.is_empty(),
        };
        if !has_key || !has_origin || shared.is_empty() {
            return Ok(reading);
        }
        let mut text = ValueText::default();
        source.scan(plan, &mut |changes, _| {
            let Content::Rows(rows) = &mut changes.content else {
                return Ok(());
            };
            let mut cursor = rows.cursor();
            while let Some(mut row) = cursor.next_row()? {
                if row_end.map_or(Ok(false), |at| row.is_history(Side::First, at))? {
                    continue;
                }
                let cells = shared
                    .iter()
                    .map(|&(at, form)| form.of_source(&mut row, at, &mut text))
                    .collect::<ValueResult<Vec<_>>>()?;
                let key = Key::of_row(&mut row, Side::First, &layout.key)
                    .ok_or(Malformed("a row has no key"))?;
                match layout.key.is_empty() {
                    true => pairs.count(&id_of(&cells), 1)?,
                    false => pairs.add_source(key.text().as_bytes(), key.clone(), cells)?,
                }
            }
            Ok(())
        })?;
        let selected = layout
            .key
            .iter()
            .map(|&at| key_text(&layout.columns[at]))
            .chain(
                shared
                    .iter()
                    .map(|&(at, form)| form.expression(&layout.columns[at])),
            );
        self.target.send(&format!(
            "SELECT {} FROM {}{own_rows}",
            Vec::from_iter(selected).join(","),
            quote_table(&name)
        ))?;
        self.target.receive(&mut |row| {
            let (key, cells) = row.split_at(layout.key.len().min(row.len()));
            let cells: Vec<_> = shared
                .iter()
                .zip(cells)
                .map(|((_, form), cell)| form.of_target(cell.as_deref()))
                .collect();
            match key_from_texts(&layout, key) {
                _ if key.is_empty() => pairs.count(&id_of(&cells), -1),
                Some(key) => pairs.add_target(key.text().as_bytes(), Held::Row(cells)),
                // No literal starts with this byte, so the id is never taken for a key.
                None => pairs.add_target(
                    format!(
                        "\0{:016x}",
                        digest(Some(
                            &key.iter().flatten().flatten().copied().collect::<Vec<_>>()
                        ))
                    )
                    .as_bytes(),
                    Held::Row(cells),
                ),
            }
        })?;
        Ok(reading)
    }
}
