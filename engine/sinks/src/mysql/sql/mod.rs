//! The SQL that applies the log to another MySQL or MariaDB server.

mod batch;
mod choice;
mod ddl;
mod events;
mod group;
mod renames;
mod row;
mod settings;
mod table;

pub use batch::{ApplyMode, ChangeId, SentStatement, StatementBatch};
pub use ddl::DdlPlan;
pub use events::event_setup;
pub use renames::Renames;
pub use settings::{required_settings, wished_settings};
pub use table::{DescribedColumn, DescribedTable, TargetTable, create_table};
