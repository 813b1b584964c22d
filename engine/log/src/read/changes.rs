//! One record's changes, not yet rendered.

use std::io::{self, Write};
use std::sync::Arc;

use binspool_formats::{EachSqlRow, Output, Renderer, TablePlan};
use binspool_types::change::{LongRow, Ordinal, RenderError, RowsHead, Statement, Transaction};
use binspool_types::error::Error;
use binspool_types::row::TableLayout;

use super::Trail;
use crate::storage::Address;

/// Small, since each record gets a buffer of its own.
const PIECE_SIZE: usize = 8 << 10;

/// A run of rows of one table, or a statement.
pub struct Changes<'a> {
    pub transaction: &'a Transaction,
    /// What came before the transaction.
    pub trail: &'a Trail,
    pub(super) address: Address,
    pub(super) ordinal: Ordinal,
    pub(super) content: Content<'a>,
    pub(super) renderer: &'a mut Renderer,
}

pub(super) enum Content<'a> {
    Rows(&'a Arc<TablePlan>, &'a RowsHead<'a>, &'a [u8]),
    LongRow(&'a TablePlan, &'a RowsHead<'a>, &'a mut dyn LongRow),
    Statement(&'a Statement),
}

/// What a record's changes are about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Rows(&'a TableLayout, &'a RowsHead<'a>),
    Statement(&'a Statement),
}

impl<'a> Changes<'a> {
    pub fn subject(&self) -> Subject<'a> {
        match self.content {
            Content::Rows(plan, head, _) => Subject::Rows(plan.layout(), head),
            Content::LongRow(plan, head, _) => Subject::Rows(plan.layout(), head),
            Content::Statement(statement) => Subject::Statement(statement),
        }
    }

    /// The `index` of the first change that is not passed over.
    pub fn index(&self) -> u64 {
        self.ordinal.index.max(self.renderer.first_index())
    }

    /// The `index` that follows the last change.
    pub fn end_index(&self) -> u64 {
        self.ordinal.index.saturating_add(match self.subject() {
            Subject::Rows(_, head) => head.count,
            Subject::Statement(_) => 1,
        })
    }

    /// Whether the transaction ends with these.
    pub fn is_last(&self) -> bool {
        self.ordinal.last
    }

    /// Leaves out the changes before `index`, and says whether any remain.
    pub fn pass_over(&mut self, index: u64) -> bool {
        let db = match self.subject() {
            Subject::Rows(layout, _) if self.ordinal.index < index => Some(&*layout.name.db),
            _ => None,
        };
        self.renderer.pass_over(index, db);
        index < self.end_index()
    }

    #[inline]
    pub fn render(&mut self, out: &mut Output<'_>) -> Result<(), RenderError> {
        let (renderer, ordinal) = (&mut *self.renderer, self.ordinal);
        match &mut self.content {
            Content::Rows(plan, head, rows) => renderer.rows(plan, head, rows, ordinal, out),
            Content::LongRow(plan, head, row) => renderer.long_row(plan, head, *row, ordinal, out),
            Content::Statement(statement) => renderer.statement(statement, ordinal, out),
        }?;
        if ordinal.last {
            renderer.end(out)?;
        }
        Ok(())
    }

    /// The rows as the binlog had them, if they lie in one frame and none is passed over.
    pub fn stored_rows(&self) -> Option<&'a [u8]> {
        match self.content {
            Content::Rows(_, _, rows) if self.index() == self.ordinal.index => Some(rows),
            _ => None,
        }
    }

    /// Hands over each row with its `index`.
    pub fn sql_rows(&mut self, each: &mut EachSqlRow<'_>) -> Result<(), RenderError> {
        let (renderer, index) = (&mut *self.renderer, self.ordinal.index);
        match &mut self.content {
            Content::Rows(plan, head, rows) => renderer.sql_rows(plan, head, rows, index, each),
            Content::LongRow(plan, head, row) => {
                renderer.long_sql_row(plan, head, *row, index, each)
            }
            Content::Statement(_) => Ok(()),
        }
        .map_err(|fault| *fault.0)
    }

    /// Renders the lines in pieces that may end anywhere.
    pub fn pieces(
        &mut self,
        each: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), RenderError> {
        let mut out = Output::new(Box::new(Pieces(each)), PIECE_SIZE);
        let rendered = self.render(&mut out);
        match rendered.and_then(|()| out.flush().map_err(RenderError::Output)) {
            Err(RenderError::Output(error)) => Err(error
                .downcast::<Error>()
                .map_or_else(RenderError::Output, RenderError::Failed)),
            result => result,
        }
    }
}

struct Pieces<F>(F);

impl<F: FnMut(&[u8]) -> Result<(), Error>> Write for Pieces<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(bytes).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
