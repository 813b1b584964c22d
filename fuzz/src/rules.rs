//! Any `where`, with masks and an excluded column, on any row under any layout.
//!
//! After its settings the input holds the condition, a zero byte, and an input of [`values`](crate::values).
//! The columns have the names `a`, `b` and so on.

use std::sync::Arc;

use binspool_delivery::rules::{MaskKey, RuleText, Rules};
use binspool_formats::{Destination, EncoderOptions, encoder};
use binspool_types::change::{Changes, Content, Ordinal, Transaction};
use binspool_types::error::ChangeError;
use binspool_types::print::Output;
use binspool_types::row::{RowOp, TableName};
use binspool_types::value::{RowBuffers, Rows};
use serde_json::Value;

use crate::lines::Lines;
use crate::memory::within;
use crate::settings::{self, flags, pick};
use crate::values::{Sample, with_rows};

const FIXED_MEMORY: usize = 512 << 10;
/// Each byte of a condition may be a token, and `<=>` has its terms three times.
const MEMORY_PER_BYTE: usize = 512;

pub fn check(input: &[u8]) -> bool {
    let ([options, masked, mask, excluded, ..], rest) = settings::split(input);
    let [has_mask, excludes, merges, ..] = flags(options);
    let mut parts = rest.splitn(2, |&byte| byte == 0);
    let condition = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let mut sample = Sample::new(parts.next().unwrap_or_default());
    sample.layout.name = TableName::new("d", "t");
    let columns = Arc::make_mut(&mut sample.layout.columns);
    for (column, name) in columns.iter_mut().zip('a'..) {
        column.name = name.into();
    }
    let [masked, excluded] =
        [masked, excluded].map(|at| columns[usize::from(at) % columns.len()].name.clone());
    let mask = pick(&["null", "hash", "last4"], mask);

    let bound = FIXED_MEMORY + MEMORY_PER_BYTE * rest.len();
    let rules = |condition: &str| {
        let text = RuleText {
            pattern: "d.t".into(),
            to: merges.then(|| "e.u".into()),
            origin_column: merges.then(|| "origin".into()),
            condition: Some(condition.into()),
            columns: None,
            excluded_columns: Vec::from_iter(excludes.then(|| excluded.clone())),
            partition: None,
            masks: Vec::from_iter(has_mask.then(|| (masked.clone(), mask.into()))),
        };
        let parse = || Rules::parse(&[text], Some(MaskKey::new(b"key")), "source");
        within(bound, parse).ok().map(Arc::new)
    };
    let Some(own) = rules(&condition).filter(|_| sample.is_whole) else {
        return false;
    };
    let (result, lines) = deliver(&own, &sample, None, bound);
    let (long_result, long_lines) = deliver(&own, &sample, Some(sample.frame), bound);
    if lines.is_full || long_lines.is_full {
        return false;
    }
    assert_eq!(result, long_result);
    lines.assert_same(&long_lines);

    // A value may be nested too deeply to be read back.
    let changes = lines.whole().lines().flat_map(str::parse::<Value>);
    for image in changes.flat_map(|mut it| ["before", "after"].map(|side| it[side].take())) {
        assert!(!excludes || image.get(&excluded).is_none(), "{image}");
        let is_hash = |it: &str| it.len() == 64 && it.bytes().all(|it| it.is_ascii_hexdigit());
        let is_starred = |it: &str| it.chars().rev().skip(4).all(|it| it == '*');
        let is_masked = match (&image[&masked], mask) {
            (Value::String(text), "hash") => is_hash(text),
            (Value::String(text), "last4") => is_starred(text),
            (value, _) => value.is_null(),
        };
        assert!(!has_mask || is_masked, "{mask} has left {image}");
    }

    // An update has two images, so it can meet both a condition and its negation.
    let has_one_image = !matches!(sample.op, RowOp::Update | RowOp::PartialUpdate);
    if let Some(opposite) = rules(&format!("NOT ({condition}\n)")).filter(|_| has_one_image) {
        assert!(
            result != Ok(true) || deliver(&opposite, &sample, None, bound).0 != Ok(true),
            "a row meets the condition and its negation"
        );
    }
    result.is_ok()
}

/// Says whether the row has passed. With `frame`, it is a long one in frames of that size.
fn deliver(
    rules: &Arc<Rules>,
    sample: &Sample<'_>,
    frame: Option<usize>,
    bound: usize,
) -> (Result<bool, String>, Lines) {
    let (mut lines, head) = (Lines::default(), sample.head());
    let result = within(bound, || {
        let new_stage = rules.stage_for_reader().expect("there is a rule");
        let (mut stage, buffers) = (new_stage.stage(false), &mut RowBuffers::default());
        let is_announced = with_rows(&sample.layout, sample.row, frame, |table, data| {
            stage.emits(&mut Rows::new(table, &head, data, buffers))
        });
        let out = &mut Output::new(Box::new(&mut lines), frame.unwrap_or(4096));
        let (mut has_passed, mut json) = (false, encoder(&EncoderOptions::default()));
        let transaction = Transaction::default();
        let ordinal = Ordinal {
            index: 0,
            last: true,
        };
        let result = with_rows(&sample.layout, sample.row, frame, |table, data| {
            let rows = Rows::new(table, &head, data, buffers);
            stage.rows(rows, ordinal, &mut |mut rows, ordinal, _| {
                has_passed = true;
                let changes = &mut Changes {
                    transaction: &transaction,
                    ordinal,
                    content: Content::Rows(rows.reborrow()),
                };
                json.encode(changes, Destination::Lines(out))
            })
        });
        // The reader uses `emits` to find a transaction's last change, so it must agree with `rows`.
        assert_eq!(is_announced, has_passed || result.is_err());
        let flushed = out.flush().map_err(ChangeError::Output);
        result.and(flushed).map(|()| has_passed)
    });
    (result.map_err(|error| error.to_string()), lines)
}
