//! What the sink's URL and its rules have set.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use binspool_delivery::rules::Rules;
use binspool_types::error::Error;

use super::catalog::{DirectoryCatalog, RestCatalog, RestOptions};
use super::format::files::Files;
use super::transport::IcebergTransport;
use super::workspace::Warehouse;

#[derive(Clone)]
pub struct IcebergSettings {
    pub catalog: CatalogKind,
    /// The sink's `--name`.
    pub name: String,
    pub rules: Arc<Rules>,
    /// For the tables that it creates.
    pub format_version: u8,
    pub commit_interval: Duration,
    pub kept_snapshots: usize,
}

#[derive(Clone)]
pub enum CatalogKind {
    /// With its absolute path.
    Directory(String),
    Rest(RestOptions),
}

impl IcebergSettings {
    pub fn connect(&self, transport: &Rc<dyn IcebergTransport>) -> Result<Rc<Warehouse>, Error> {
        let (files, transport) = (Files::new(Rc::clone(transport)), Rc::clone(transport));
        Ok(Rc::new(Warehouse {
            catalog: match &self.catalog {
                CatalogKind::Directory(root) => Box::new(DirectoryCatalog {
                    transport,
                    root: root.clone(),
                }),
                CatalogKind::Rest(options) => Box::new(RestCatalog::connect(transport, options)?),
            },
            files,
        }))
    }
}
