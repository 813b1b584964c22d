//! Rows as JSON documents with an id, for a target that keeps one document for each key.

use binspool_types::error::{ChangeError, Error};
use binspool_types::print::Output;
use binspool_types::row::{Cascades, RowsHead};
use binspool_types::value::source::RowSource;
use binspool_types::value::{ParentChange, Result, Rows, Side, Value};

use crate::envelope::RowAction;
use crate::json::Json;
use crate::options::EncoderOptions;
use crate::plan::Field;
use crate::row::JsonRow;
use crate::visit::{RowVisitor, visit_rows};

/// What one row does to the document with its key.
#[derive(Debug, PartialEq, Eq)]
pub struct KeyedDocument<'a> {
    /// The key's only value as plain text, or a JSON array of its values. `None` if the table has no key.
    pub id: Option<&'a str>,
    /// The `after` of the `json` format, or `None` to delete.
    pub body: Option<&'a [u8]>,
}

type EachDocument<'a> = dyn FnMut(KeyedDocument<'_>) -> std::result::Result<(), Error> + 'a;

/// Holds one document whole. A change of key deletes the old document.
pub struct DocumentEncoder {
    options: EncoderOptions,
    starts: Vec<usize>,
    buffer: Output<'static>,
}

struct Documents<'a> {
    out: &'a mut Output<'static>,
    each: &'a mut EachDocument<'a>,
}

impl Default for DocumentEncoder {
    fn default() -> Self {
        Self {
            options: EncoderOptions::default(),
            starts: Vec::new(),
            buffer: Output::growing(),
        }
    }
}

impl DocumentEncoder {
    pub fn encode(
        &mut self,
        rows: &mut Rows,
        each: &mut EachDocument,
    ) -> std::result::Result<(), ChangeError> {
        self.buffer.clear();
        let visitor = &mut Documents {
            out: &mut self.buffer,
            each,
        };
        visit_rows::<Json>(rows, &self.options, &mut self.starts, visitor)
            .map_err(ChangeError::from)
    }

    /// The changes among `rows` that cascade, with their values as the documents have them.
    pub fn parent_changes(
        &mut self,
        rows: &mut Rows,
    ) -> std::result::Result<Vec<ParentChange<String>>, ChangeError> {
        let (table, head) = (rows.table, rows.head);
        let Some(cascades) = &table.layout.cascades else {
            return Ok(Vec::new());
        };
        let mut visitor = Parents {
            cascades,
            head,
            out: &mut self.buffer,
            changes: Vec::new(),
        };
        visit_rows::<Json>(rows, &self.options, &mut self.starts, &mut visitor)?;
        Ok(visitor.changes)
    }
}

struct Parents<'a> {
    cascades: &'a Cascades,
    head: &'a RowsHead<'a>,
    out: &'a mut Output<'static>,
    changes: Vec<ParentChange<String>>,
}

impl RowVisitor for Parents<'_> {
    fn splits_key_changes(&self) -> bool {
        false
    }

    fn visit(&mut self, row: &mut JsonRow<impl RowSource>, _: RowAction, _: bool) -> Result {
        if let Some(change) = row.row.parent_change(self.head, self.cascades)? {
            self.changes.push(change.render(|side, index| {
                self.out.clear();
                row.column(index, side, self.out)?;
                Ok(String::from_utf8_lossy(self.out.buffered()).into_owned())
            })?);
        }
        Ok(())
    }
}

impl RowVisitor for Documents<'_> {
    fn splits_key_changes(&self) -> bool {
        true
    }

    fn visit(&mut self, row: &mut JsonRow<impl RowSource>, action: RowAction, _: bool) -> Result {
        let (out, side, key) = (&mut *self.out, action.latest(), &*row.columns.key);
        row.require_key(side)?;
        let mut is_json = true;
        if let [only] = key {
            is_json = !write_as_text(row, only, side, out)?;
            if is_json {
                row.value(only, side, out)?;
            }
        } else {
            for (nth, field) in key.iter().enumerate() {
                out.byte(if nth == 0 { b'[' } else { b',' });
                row.value(field, side, out)?;
            }
            out.byte(b']');
        }
        let id_length = out.buffered().len();
        if let Some(after) = action.after() {
            row.image(Some(after), out)?;
        }
        let (id, body) = out.buffered().split_at(id_length);
        let id = str::from_utf8(id).expect("every encoder writes UTF-8");
        (self.each)(KeyedDocument {
            // A date, a decimal or base64 is its JSON without the quotes.
            id: (!key.is_empty()).then(|| if is_json { id.trim_matches('"') } else { id }),
            body: action.after().map(|_| body),
        })?;
        out.clear();
        Ok(())
    }
}

/// Writes a value whose JSON could hold escapes, without them. False for any other value.
fn write_as_text(
    row: &mut JsonRow<impl RowSource>,
    field: &Field,
    side: Side,
    out: &mut Output,
) -> Result<bool> {
    let column = &row.layout().columns[field.index];
    match row.row.value(side, field.index)? {
        Some(Value::Text(text)) => row.row.stream_text(text, &mut |piece| {
            out.bytes(piece);
            Ok(())
        })?,
        _ if column.labels.is_empty() => return Ok(false),
        Some(Value::Enum(number)) => out.bytes(column.enum_text(number)?.as_bytes()),
        Some(Value::Set(bits)) => out.bytes(column.set_text(bits)?.as_bytes()),
        _ => return Ok(false),
    }
    Ok(true)
}
