//! A snapshot's select: any answer, cut in any way, gives the same rows and keys, and no key is SQL.
//!
//! After its settings the input holds six bytes for each column, and then messages behind a byte of length.

use binspool_mysql::chunk::RowTranscoder;
use binspool_mysql::key::KeyReader;
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{Client, Credentials, Reply, RowsStep, Tls};
use binspool_types::bytes::take_up_to;
use binspool_types::row::{Encoding, Presence, RowOp, RowShape, TableLayout, TableName};

use crate::memory::{uncounted, within};
use crate::settings::{self, flags};
use crate::values::column;

const MOST_COLUMNS: u8 = 12;
const ALL_COLUMNS: &[u8] = &[0xff; 2];
const FIXED_MEMORY: usize = 128 << 10;
const MEMORY_PER_BYTE: usize = 64;
/// 255 characters of four bytes. A key spells out a `BINARY` cell to its full width.
const WIDEST_CHAR: u16 = 1020;

pub fn check(input: &[u8]) -> bool {
    let ([columns, key, most, seed, ..], mut messages) = settings::split(input);
    let mut layout = TableLayout {
        cascades: None,
        details: Default::default(),
        name: TableName {
            db: "d".into(),
            table: "t".into(),
        },
        columns: (0..=columns % MOST_COLUMNS)
            .map(|index| column(index, settings::take(&mut messages)))
            .collect(),
        key: Vec::new(),
    };
    for column in std::sync::Arc::make_mut(&mut layout.columns) {
        column.presence = Presence::Shown;
        if let Encoding::Char { max_bytes } = &mut column.encoding {
            *max_bytes = WIDEST_CHAR.min(*max_bytes);
        }
    }
    layout
        .key
        .extend((0..layout.columns.len().min(8)).filter(|&index| flags(key)[index]));
    let stream = packets(messages, &layout);
    let select = |mut pieces: &mut dyn Iterator<Item = &[u8]>| {
        within(FIXED_MEMORY + MEMORY_PER_BYTE * input.len(), || {
            let mut select = Select::new(&layout);
            let fault = (&mut pieces).find_map(|piece| select.receive(piece).err());
            (select.rows, select.keys, select.is_done, fault.is_some())
        })
    };
    let whole = select(&mut [&stream[..]].into_iter());
    assert_eq!(whole, select(&mut settings::cut(&stream, !most, seed)));

    let (rows, keys, is_done, _) = whole;
    let mut shape = RowShape::default();
    shape.set(&layout, RowOp::Read, ALL_COLUMNS, &[]);
    for row in &rows {
        assert_eq!(
            shape.whole_rows(row, 2),
            (1, row.len()),
            "a row is not in its encoding"
        );
    }
    for literal in &keys {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_ .:-'".contains(&byte);
        assert!(
            literal.bytes().all(is_plain) && !literal.contains("--"),
            "{literal}"
        );
        assert!(matches!(literal.matches('\'').count(), 0 | 2), "{literal}");
    }
    is_done && !rows.is_empty()
}

/// Gives the messages the headers that the client expects.
fn packets(mut messages: &[u8], layout: &TableLayout) -> Vec<u8> {
    let (mut select, mut stream, mut sequence) = (Select::new(layout), Vec::new(), 0u8);
    while let Some(&length) = messages.split_off_first() {
        let has_asked = !std::mem::take(&mut select.sent).is_empty();
        sequence = if has_asked {
            1
        } else {
            sequence.wrapping_add(1)
        };
        let (message, start) = (take_up_to(&mut messages, length.into()), stream.len());
        stream.extend([message.len() as u8, 0, 0, sequence].iter().chain(message));
        if select.receive(&stream[start..]).is_err() {
            break;
        }
    }
    stream
}

struct Select<'a> {
    layout: &'a TableLayout,
    client: Client,
    sent: Vec<u8>,
    transcoder: Option<RowTranscoder>,
    key_reader: KeyReader,
    row: Vec<u8>,
    rows: Vec<Vec<u8>>,
    keys: Vec<String>,
    is_done: bool,
}

impl<'a> Select<'a> {
    fn new(layout: &'a TableLayout) -> Self {
        let credentials = Credentials {
            user: "user".into(),
            password: Vec::new(),
        };
        let mut select = Self {
            layout,
            client: Client::new(credentials, Tls::Off),
            sent: Vec::new(),
            transcoder: None,
            key_reader: KeyReader::default(),
            row: Vec::new(),
            rows: Vec::new(),
            keys: Vec::new(),
            is_done: false,
        };
        select.client.select("SELECT", &mut select.sent);
        select
            .key_reader
            .start(layout, &layout.key, RowOp::Read, [ALL_COLUMNS, &[]]);
        select
    }

    fn receive(&mut self, mut input: &[u8]) -> Result<(), StreamError> {
        loop {
            while let Some(transcoder) = &mut self.transcoder {
                match self.client.next_rows(&mut input)? {
                    RowsStep::NeedMore => return Ok(()),
                    RowsStep::Over => self.transcoder = None,
                    RowsStep::Bytes(bytes) => transcoder.push(bytes, &mut self.row)?,
                    RowsStep::RowEnd => {
                        transcoder.end_row()?;
                        self.key_reader.push(&self.row, |[key, _]| {
                            let literals = key.iter().flat_map(|key| key.literals());
                            uncounted(|| self.keys.extend(literals.map(String::from)));
                        })?;
                        uncounted(|| self.rows.push(self.row.clone()));
                        self.row.clear();
                    }
                }
            }
            match self.client.receive(&mut input, &mut self.sent)? {
                None => return Ok(()),
                Some(Reply::Columns(columns)) => {
                    let encodings: Vec<_> =
                        self.layout.columns.iter().map(|it| it.encoding).collect();
                    let transcoder = RowTranscoder::new(&encodings, &columns);
                    self.transcoder = Some(
                        transcoder.map_err(|_| StreamError::Connection("other types".into()))?,
                    );
                }
                Some(reply) => self.is_done = reply == Reply::Done(Ok(())),
            }
        }
    }
}
