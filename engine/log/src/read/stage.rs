//! Where a sink's rules meet the reader. They run inside it, since it must know which change is the last that is emitted.

use std::fmt::Debug;
use std::sync::Arc;

use binspool_types::change::{Ordinal, Statement};
use binspool_types::error::{ChangeError, Error};
use binspool_types::value::Rows;

/// Takes a run of rows, and whether it has set off foreign keys that its rows do not show.
pub type EachRun<'a> = &'a mut dyn FnMut(Rows<'_>, Ordinal, bool) -> Result<(), ChangeError>;

pub trait NewStage: Debug + Send + Sync {
    /// `has_hidden_parents` is the reader's option.
    fn stage(self: Arc<Self>, has_hidden_parents: bool) -> Box<dyn Stage>;
}

/// Each row becomes one row or none, and keeps its `index`.
pub trait Stage {
    /// Whether [`rows`](Self::rows) would hand over anything, or fail.
    fn emits(&mut self, rows: &mut Rows<'_>) -> bool;

    fn rows(
        &mut self,
        rows: Rows<'_>,
        ordinal: Ordinal,
        each: EachRun<'_>,
    ) -> Result<(), ChangeError>;

    fn statement(&mut self, statement: &mut Statement) -> Result<(), Error>;
}
