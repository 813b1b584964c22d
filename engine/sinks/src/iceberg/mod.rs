//! The `iceberg:` and `iceberg+https://` sinks: Iceberg tables that equal the source's.

mod cascades;
mod catalog;
mod changes;
mod client;
mod columns;
mod contents;
mod control;
mod diff;
mod encoder;
mod format;
mod holding;
mod index;
mod merged;
mod record;
mod reshaping;
mod row_id;
mod rows;
mod settings;
mod shape;
mod sink;
mod statements;
mod table_commit;
mod tables;
pub mod transport;
mod url;
mod workspace;

pub use self::contents::{TableContents, read_contents};
pub use self::format::cell::{Cell, cells};
pub use self::settings::{CatalogKind, IcebergSettings};
pub use self::sink::IcebergSink;
pub use self::url::{parse, parse_http, parse_https};
