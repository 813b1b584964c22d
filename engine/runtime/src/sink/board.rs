//! Where each sink's thread leaves what its checkpoint wants copied, for capture to find.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use binspool_capture::snapshot::Wishes;
use binspool_log::storage::Wanted;

#[derive(Clone, Default)]
pub struct WishBoard(Arc<Mutex<Wishes>>);

impl WishBoard {
    pub fn post(&self, sink: &str, wanted: &[Wanted]) {
        self.lock().insert(sink.to_owned(), wanted.to_vec());
    }

    pub fn withdraw(&self, sink: &str) {
        self.lock().remove(sink);
    }

    pub fn wishes(&self) -> Wishes {
        self.lock().clone()
    }

    pub fn is_empty(&self) -> bool {
        self.lock().values().all(Vec::is_empty)
    }

    fn lock(&self) -> MutexGuard<'_, Wishes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
