//! The SQL that undoes transactions of the log.
//!
//! A [`Plan`] reads them once, and refuses what cannot be undone. [`write_script`] and [`apply`] then read them
//! backward, and print or run the same statements.
//!
//! This crate is internal: anything in it may change in any release.

mod apply;
mod documents;
mod guards;
mod inverse;
mod links;
mod markers;
mod obstacle;
mod options;
mod plan;
mod row_checks;
mod script;
mod session;
mod shape;
mod source;
mod statement;
mod target;
pub mod time;
mod undo;
mod values;

pub use self::apply::{Applied, Observer, apply};
pub use self::options::{Allowance, OnConflict, RevertOptions};
pub use self::plan::{Plan, count_changes};
pub use self::script::write_script;
