//! Gives every format the names that a sink's rules have chosen.

use std::sync::Arc;

use binspool_types::change::{Changes, StatementKinds};
use binspool_types::error::ChangeError;

use crate::connect::Preambles;
use crate::encoder::Encoder;
use crate::record::Destination;

pub struct Renaming<E>(pub E);

impl<E: Encoder> Encoder for Renaming<E> {
    fn statements(&self) -> StatementKinds {
        self.0.statements()
    }

    fn is_stateless(&self) -> bool {
        self.0.is_stateless()
    }

    fn set_preambles(&mut self, preambles: Arc<Preambles>) {
        self.0.set_preambles(preambles);
    }

    fn encode(&mut self, changes: &mut Changes, to: Destination) -> Result<(), ChangeError> {
        changes.renamed(|changes| self.0.encode(changes, to))
    }

    fn take_back(&mut self) {
        self.0.take_back();
    }

    fn skip(&mut self, changes: &Changes) {
        self.0.skip(changes);
    }

    fn encode_undo(&mut self, txn: u64, to: Destination) -> Result<(), ChangeError> {
        self.0.encode_undo(txn, to)
    }
}
