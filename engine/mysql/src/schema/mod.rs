//! What binspool believes about each table, how DDL changes that, and how it meets a table map.

mod alter;
mod catalog;
mod copy_plan;
mod draft;
mod dump;
mod exclusion;
mod fate;
mod indexes;
mod interpret;
mod mapped;
mod notes;
mod patterns;
mod resolve;
mod stored;
mod survey;
mod table_list;
mod temporary;
#[cfg(test)]
mod tests;
mod touched;
mod versioning;

pub use catalog::{Catalog, SchemaChange, Undo};
pub use copy_plan::{CopyPlan, Selected, Uncopyable};
pub use dump::load_dump;
pub use fate::Fate;
pub use interpret::{Ddl, Meaning, interpret};
pub use notes::SessionId;
pub use patterns::Match;
pub use resolve::{Fallback, LabelDoubt, LayoutKey, Resolved, Unresolved, resolve};
pub use survey::CatalogQueries;
pub use table_list::TableList;
pub use touched::Touched;
