//! What binspool believes about each table, how DDL changes that, and how it meets a table map.

mod alter;
mod catalog;
mod collations;
mod copy_plan;
mod describe;
mod draft;
mod dump;
mod exclusion;
mod fate;
mod foreign_keys;
mod indexes;
mod interpret;
mod mapped;
mod notes;
mod origins;
mod patterns;
mod resolve;
mod stored;
mod successor;
mod survey;
mod table_list;
mod temporary;
#[cfg(test)]
mod tests;
mod text_columns;
mod touched;
mod versioning;

pub use catalog::{Catalog, CatalogEdit, Undo};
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
