//! What the tests of the formats share. Those against real servers are in the `tests` package.

mod documents;
mod keyed;
mod lines;
mod properties;
mod values;

use std::sync::Arc;

use binspool_types::change::{Changes, Content, Ordinal, Transaction};
use binspool_types::charset::Charset;
use binspool_types::error::ChangeError;
use binspool_types::print::Output;
use binspool_types::row::{
    ColumnLayout, Encoding, Presence, RowOp, RowsHead, TableLayout, TableName, Width,
};
use binspool_types::value::pages::LongRow;
use binspool_types::value::{RowBuffers, RowData, Rows, TableDecoder};
use proptest::test_runner::{Config, RngSeed};

use super::*;

const FORMATS: [Format; 5] = [
    Format::Json,
    Format::Debezium,
    Format::Canal,
    Format::Maxwell,
    Format::Nifi,
];
const JSON: Encoding = Encoding::Json { length_bytes: 4 };
const BLOB: Encoding = Encoding::Blob {
    length_bytes: 4,
    compressed: false,
};
const ONLY_CHANGE: Ordinal = Ordinal {
    index: 0,
    last: true,
};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn column(name: &str, encoding: Encoding) -> ColumnLayout {
    ColumnLayout {
        name: name.to_owned(),
        encoding,
        declared: "type".to_owned(),
        nullable: true,
        unsigned: false,
        generated: false,
        charset: Charset::Binary,
        labels: Vec::new(),
        special: None,
        presence: Presence::Shown,
    }
}

fn table(columns: Vec<ColumnLayout>, key: Vec<usize>) -> TableLayout {
    let name = TableName {
        db: "d".to_owned(),
        table: "t".to_owned(),
    };
    TableLayout {
        cascades: None,
        details: Default::default(),
        name,
        columns: columns.into(),
        key,
    }
}

fn head(op: RowOp) -> RowsHead<'static> {
    RowsHead {
        op,
        first_columns: &[0xff; 32],
        second_columns: &[0xff; 32],
        skips_cascades: false,
        needs_edits: false,
        table_id: 91,
        position: 380,
        timestamp: 1_700_000_000,
        first_row: 0,
        count: 1,
    }
}

fn options(format: Format, keyed: bool) -> EncoderOptions {
    EncoderOptions {
        format,
        keyed,
        ..EncoderOptions::default()
    }
}

/// A cell with any length prefix that its encoding needs.
fn cell(encoding: Encoding, bytes: &[u8]) -> Vec<u8> {
    match encoding.width() {
        Width::Fixed(_) => bytes.to_vec(),
        Width::Prefixed(width) => [&bytes.len().to_le_bytes()[..width.into()], bytes].concat(),
    }
}

struct Framed<'a> {
    bytes: &'a [u8],
    frame: usize,
}

impl LongRow for Framed<'_> {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn chunk(&mut self, offset: u64) -> Result<&[u8], ChangeError> {
        let end = (offset as usize / self.frame + 1) * self.frame;
        Ok(&self.bytes[offset as usize..end.min(self.bytes.len())])
    }
}

fn with_changes<T>(
    layout: &TableLayout,
    head: &RowsHead,
    bytes: &[u8],
    frame: Option<usize>,
    visit: impl FnOnce(&mut Changes) -> T,
) -> T {
    let transaction = &Transaction {
        txn: 17,
        file: "binlog.000007".to_owned(),
        ..Transaction::default()
    };
    let (table, mut buffers) = (
        Arc::new(TableDecoder::new(layout.clone())),
        RowBuffers::default(),
    );
    let mut framed = frame.map(|frame| Framed { bytes, frame });
    let data = framed
        .as_mut()
        .map_or(RowData::InMemory(bytes), |row| RowData::Long(row));
    visit(&mut Changes {
        transaction,
        ordinal: ONLY_CHANGE,
        content: Content::Rows(Rows::new(&table, head, data, &mut buffers)),
    })
}

/// Renders one transaction. With `frame`, the row is a long one in frames of that size.
fn render(
    options: EncoderOptions,
    layout: &TableLayout,
    head: &RowsHead,
    bytes: &[u8],
    frame: Option<usize>,
) -> Result<String, String> {
    let mut text = Vec::new();
    let mut out = Output::new(Box::new(&mut text), frame.unwrap_or(1 << 16));
    with_changes(layout, head, bytes, frame, |changes| {
        encoder(&options).encode(changes, Destination::Lines(&mut out))
    })
    .map_err(|error| error.to_string())?;
    out.flush().unwrap();
    drop(out);
    Ok(String::from_utf8(text).unwrap())
}

/// The text of one value, which both kinds of source must agree on.
fn encoded(format: Format, column: ColumnLayout, bytes: &[u8]) -> Result<String, String> {
    let row = [&[0][..], &cell(column.encoding, bytes)].concat();
    let layout = table(vec![column], vec![0]);
    let lines = |frame| {
        render(
            options(format, true),
            &layout,
            &head(RowOp::Insert),
            &row,
            frame,
        )
    };
    let text = lines(None);
    assert_eq!(text, lines(Some(7)));
    let text = text?;
    let (_, rest) = text.split_once("v\":").unwrap();
    Ok(rest.split_once("},\"value\":").unwrap().0.to_owned())
}
