//! The catalog of table definitions: how DDL changes it, and how a definition is joined with a table map.

mod alter;
mod catalog;
mod collations;
mod copy_plan;
mod describe;
mod discovery;
mod draft;
mod dump;
mod effects;
mod exclusion;
mod foreign_keys;
mod former_names;
mod indexes;
mod interpret;
mod mapped;
mod note;
mod notes;
mod origins;
mod patterns;
mod redefined;
mod relations;
mod resolve;
mod stored;
mod successor;
mod table_list;
mod temporary;
#[cfg(test)]
mod tests;
mod text_columns;
mod versioning;

pub use catalog::{Catalog, CatalogEdit, Undo};
pub use copy_plan::{CopyPlan, Selected, layout_of};
pub use discovery::CatalogQueries;
pub use dump::{load_dump, parse_printed};
pub use effects::TableEffect;
pub use interpret::{Ddl, QueryMeaning, interpret};
pub use note::SessionId;
pub use origins::keeps_values;
pub use patterns::Match;
pub use redefined::RedefinedNames;
pub use relations::Children;
pub use resolve::{Fallback, LabelDoubt, LayoutKey, Resolved, Unresolved, resolve, resolve_hidden};
pub use table_list::TableList;
