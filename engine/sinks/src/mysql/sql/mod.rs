//! The SQL that applies the log to another MySQL or MariaDB server.

mod alter;
mod batch;
mod cascade;
mod choice;
mod ddl;
mod definition;
mod events;
mod group;
mod origin;
mod row;
mod settings;
mod table;
mod union;

pub use alter::{Alteration, DEFERRED, origins_by_name};
pub use batch::{ApplyMode, SentStatement, StatementBatch};
pub use cascade::{CascadeWriter, ChildTable, ChildTables};
pub use ddl::DdlPlan;
pub use definition::{
    Fidelity, LACKS_DEFAULT, TableSql, definition_of, foreign_key, literal_sql, text_type,
};
pub use events::event_setup;
pub use origin::is_from;
pub use settings::{required_settings, wished_settings};
pub use table::{DescribedColumn, DescribedTable, TargetTable};
pub use union::{Conflict, union};
