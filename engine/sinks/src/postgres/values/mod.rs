//! The source's values in PostgreSQL's binary form.

mod constant;
mod display;
mod encode;
mod scalar;
mod text;
pub mod tuple;
mod types;

pub use self::constant::constant;
pub use self::display::display;
pub use self::encode::{Encoder, has_ambiguous_labels};
pub use self::text::{ESCAPE, escaped};
pub use self::types::PgType;
