//! What all tables of one session share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use binspool_types::error::Error;

use super::catalog::Catalog;
use super::format::files::Files;
use super::index::Index;
use super::transport::IcebergTransport;

/// The catalog and the files of its tables.
pub struct Warehouse {
    pub catalog: Box<dyn Catalog>,
    pub files: Files,
}

pub struct Workspace {
    pub warehouse: Rc<Warehouse>,
    pub index: Index,
    /// The number of the commit that is being prepared.
    pub commit: u64,
    /// The files that were written for it.
    pub uploaded: RefCell<Vec<String>>,
    /// At least the bytes of the rows that wait in memory.
    pub buffered: Cell<usize>,
}

impl Warehouse {
    pub fn transport(&self) -> &dyn IcebergTransport {
        &*self.files.transport
    }
}

impl Workspace {
    pub fn new(warehouse: Rc<Warehouse>, commit: u64) -> Result<Self, Error> {
        Ok(Self {
            index: Index::new(warehouse.transport().open_index()?)?,
            warehouse,
            commit,
            uploaded: RefCell::default(),
            buffered: Cell::new(0),
        })
    }

    pub fn transport(&self) -> &dyn IcebergTransport {
        self.warehouse.transport()
    }

    pub fn note_buffered(&self, bytes: usize) {
        self.buffered.update(|it| it + bytes);
    }
}
