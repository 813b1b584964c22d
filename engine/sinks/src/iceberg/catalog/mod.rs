//! Where a table's current metadata is found, and replaced in one step.

mod directory;
mod interface;
mod rest;

pub use self::directory::DirectoryCatalog;
pub use self::interface::{Catalog, Loaded, NewTable, escaped};
pub use self::rest::{RestCatalog, RestOptions};
