//! Kafka Connect's schemas, which `--schemas` prints and Avro's schemas are made from.

mod columns;
mod defaults;
mod preambles;
mod records;
mod schema;

pub use self::columns::{is_boolean, is_wide_integer};
pub use self::defaults::{ColumnDefaults, column_defaults, constant};
pub use self::preambles::{PreambleCache, Preambles};
pub use self::records::{DELETED_FIELD, RecordSchemas};
pub use self::schema::{Constant, DECIMAL, Schema, Type};
