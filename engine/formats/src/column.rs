//! One column's values, as the `json` format writes them.

use binspool_types::print::Output;
use binspool_types::row::ColumnLayout;
use binspool_types::value::source::RowSource;
use binspool_types::value::{Cell, Result, Row, Side, ValueType};

use crate::envelope::Envelope;
use crate::json::Json;
use crate::options::EncoderOptions;
use crate::value::ValueEncoder;

pub struct ColumnEncoder {
    index: usize,
    encoder: ValueEncoder,
}

impl ColumnEncoder {
    /// `index` is the column's place in its table's layout.
    pub fn new(index: usize, column: &ColumnLayout) -> Self {
        let value_type = ValueType::of(column);
        let style = Json::style(column, value_type, &EncoderOptions::default());
        Self {
            index,
            encoder: ValueEncoder::new(column, value_type, style),
        }
    }

    /// An absent cell is written as null.
    pub fn write(&self, row: &mut Row<impl RowSource>, side: Side, out: &mut Output) -> Result {
        match row.cell(side, self.index) {
            Cell::Value(span) => self.encoder.encode(row, span, out),
            Cell::Diffs(edits) => {
                let document = row.edited(self.index, edits)?;
                self.encoder.document(row, document, out)
            }
            Cell::Null | Cell::Absent => {
                out.null();
                Ok(())
            }
        }
    }
}
