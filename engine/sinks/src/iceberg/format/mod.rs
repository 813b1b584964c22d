//! Iceberg's table format, versions 2 and 3. It knows nothing of MySQL.

pub mod avro;
pub mod cell;
pub mod deletes;
pub mod expiry;
pub mod files;
pub mod manifest;
pub mod manifest_list;
pub mod metadata;
pub mod parquet_reader;
pub mod parquet_writer;
pub mod partition;
pub mod snapshot;
