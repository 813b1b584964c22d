//! What each format puts around a row's values, and how it reports a statement.

pub mod canal;
pub mod debezium;
mod jdbc;
pub mod json;
pub mod maxwell;
pub mod nifi;

use binspool_types::change::{Ordinal, RowsHead, Statement};

use super::context::Context;
use super::output::Output;
use super::row::Side;
use super::spell::Escape;

/// One record about a row.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub context: &'a Context,
    pub head: &'a RowsHead<'a>,
    pub action: Action,
    /// The row's index within its event.
    pub row: u64,
    pub ordinal: Ordinal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// An insert, or the second half of a change of key.
    Create(Side),
    Update,
    Delete,
    Read,
}

impl Action {
    fn letter(self) -> u8 {
        match self {
            Self::Create(_) => b'c',
            Self::Update => b'u',
            Self::Delete => b'd',
            Self::Read => b'r',
        }
    }

    fn before(self) -> Option<Side> {
        matches!(self, Self::Update | Self::Delete).then_some(Side::First)
    }

    fn after(self) -> Option<Side> {
        match self {
            Self::Create(side) => Some(side),
            Self::Update => Some(Side::Second),
            Self::Delete => None,
            Self::Read => Some(Side::First),
        }
    }

    /// All that is known of the row as it is now, or as it was when it was deleted.
    pub fn latest(self) -> Side {
        match self {
            Self::Create(side) => side,
            Self::Update => Side::Merged,
            Self::Delete | Self::Read => Side::First,
        }
    }
}

fn first_table(statement: &Statement) -> Option<&str> {
    statement.tables.first().map(|name| name.table.as_str())
}

impl Output<'_> {
    fn text(&mut self, text: &str) {
        self.string(text, Escape::default());
    }

    fn text_or_null(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.text(text),
            None => self.null(),
        }
    }

    pub(super) fn null(&mut self) {
        self.fixed(b"null");
    }

    #[inline]
    fn millis(&mut self, seconds: u32) {
        self.unsigned(u64::from(seconds) * 1000);
    }
}
