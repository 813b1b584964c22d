//! One record of the log, as a reader's visitor gets it.

use binspool_types::change::Changes;
use binspool_types::error::ChangeError;

use super::replay_state::ReplayState;
use crate::storage::{Address, LogFailure};

pub struct Entry<'a> {
    pub changes: Changes<'a>,
    /// What came before the transaction.
    pub state: &'a ReplayState,
    /// These rows have set off foreign-key cascades that they no longer show, because of a sink's rule.
    pub hides_cascades: bool,
    pub(super) address: Address,
}

/// A row that does not follow its encoding is damage in the record at `address`.
pub(super) fn locate(address: Address) -> impl Fn(ChangeError) -> ChangeError {
    move |error| match error {
        ChangeError::Malformed(why) => LogFailure::Unsound(address, why).into(),
        error => error,
    }
}
