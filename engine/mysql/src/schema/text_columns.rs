//! What a text column's character set makes of its collation, its labels and its size.

use binspool_types::charset::Charset;
use binspool_types::definition::{
    Column, ColumnKind, can_hold, decode_label, reaches_past_utf8mb3,
};

use super::collations::TextDefaults;
use crate::sql::{CollationName, ColumnSpec, Label, SqlContext};

#[derive(Clone, Copy)]
pub(super) struct Charsets<'a> {
    pub session: &'a SqlContext<'a>,
    pub default: TextDefaults,
    /// The target of `CONVERT TO`, which may itself be unknown.
    pub conversion: Option<TextDefaults>,
    /// While it converts, MySQL 8 sizes a redefined `TEXT` by what the column held before.
    pub sizes_by_old_column: bool,
    /// In bytes. Outside strict mode, and in a conversion, a longer one becomes a `TEXT`.
    pub longest_varchar: u64,
}

impl Charsets<'_> {
    pub fn define(self, spec: &ColumnSpec, old: Option<&Column>) -> Column {
        let mut column = spec.column.clone();
        if !column.kind.has_charset() {
            column.charset = None;
            return column;
        }
        let own = column
            .charset
            .map_or(self.default, |it| TextDefaults::of(it, self.session));
        let text = match self
            .conversion
            .filter(|_| own.charset != Some(Charset::Binary))
        {
            Some(target) => target.collate(
                spec.collation
                    .filter(|it| matches!(it, CollationName::Suffix("bin")) && !column.json),
                self.session,
            ),
            None => own.collate(spec.collation, self.session),
        };
        (column.charset, column.collation) = (text.charset, text.collation);
        let charset = column.charset;
        let mut doubts = Vec::new();
        let labels = spec.labels.iter().enumerate().map(|(index, label)| {
            let (text, sure) = stored_label(label, charset);
            doubts.extend((!sure).then_some(index));
            match charset {
                Some(Charset::Binary) => text,
                _ => text.trim_end_matches(' ').to_owned(),
            }
        });
        column.labels = labels.collect();
        column.add_doubts(doubts);
        let resized =
            old.filter(|_| self.sizes_by_old_column && column.kind != ColumnKind::LongText);
        let held = resized.map(|old| match old.kind {
            ColumnKind::Json => u32::MAX.into(),
            _ => old.capacity().unwrap_or(0),
        });
        let characters = column.length.map(u64::from).or(held);
        fit(&mut column, characters, self.longest_varchar);
        column
    }

    /// What `CONVERT TO` makes of a column that the statement does not redefine.
    pub fn convert(self, mut column: Column) -> Column {
        let Some(TextDefaults {
            charset: target,
            collation,
        }) = self.conversion
        else {
            return column;
        };
        if !column.kind.has_charset() || column.charset == Some(Charset::Binary) {
            return column;
        }
        // A server keeps the labels' bytes, and reads them in the new charset.
        let keeps_all = column.charset == target
            || column.charset == Some(Charset::Utf8mb3) && target == Some(Charset::Utf8mb4);
        let keeps_ascii = [column.charset, target]
            .iter()
            .flatten()
            .all(|it| it.extends_ascii());
        let survives = |label: &String| keeps_all || keeps_ascii && label.is_ascii();
        let spoiled = (0..column.labels.len()).filter(|&index| !survives(&column.labels[index]));
        column.add_doubts(spoiled.collect::<Vec<_>>());
        let characters = column.capacity();
        (column.charset, column.collation) = (target, collation);
        fit(&mut column, characters, self.longest_varchar);
        column
    }
}

/// What a column of `charset` makes of a label, and whether that is sure.
fn stored_label(label: &Label, charset: Option<Charset>) -> (String, bool) {
    match (label, charset) {
        (Label::Bytes(bytes), _) => (
            decode_label(bytes, charset),
            charset.is_some() || bytes.is_ascii(),
        ),
        (Label::Text(text), None) => (text.clone(), true),
        (Label::Printed(text), _) => {
            // Printing loses only characters that most charsets never had.
            let is_narrow = |it| it != Charset::Binary && !reaches_past_utf8mb3(it);
            (text.clone(), charset.is_some_and(is_narrow))
        }
        (Label::Text(text), Some(charset)) => {
            let stored = text.replace(
                |c: char| !can_hold(charset, c.encode_utf8(&mut [0; 4])),
                "?",
            );
            // What utf8mb3 makes of a longer character depends on the session's charsets.
            let sure = stored == *text || charset != Charset::Utf8mb3;
            (stored, sure)
        }
    }
}

/// Picks the `TEXT` that holds so many characters, for a `TEXT` or an overlong `VARCHAR`.
fn fit(column: &mut Column, characters: Option<u64>, longest_varchar: u64) {
    let Some(bytes) = characters.map(|count| count * column.bytes_per_character()) else {
        return;
    };
    let overlong = column.kind == ColumnKind::VarChar && bytes > longest_varchar;
    if overlong || ColumnKind::TEXTS.contains(&column.kind) {
        (column.kind, column.length) = (ColumnKind::text_for(bytes), None);
    }
}
