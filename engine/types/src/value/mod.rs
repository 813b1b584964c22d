//! The one decoder of rows and their values. It reads by position, so no value is ever held whole.

mod cells;
pub mod decimal;
mod decode;
mod inflate;
pub mod json;
mod padding;
pub mod pages;
mod parent;
mod rows;
pub mod source;
mod table;
pub mod temporal;

pub use self::cells::Cell;
pub use self::decode::{Binary, Document, StoredForm, Text, Value, ValueType};
pub use self::parent::{ParentChange, Referring};
pub use self::rows::{Row, RowBuffers, RowBytes, RowCursor, RowData, Rows, Side};
pub use self::table::{ColumnDecoders, Memo, TableDecoder};
use crate::error::{ChangeError, Error, Malformed};

/// A [`ChangeError`] behind a pointer, so that results on the row path fit in registers.
#[derive(Debug)]
pub struct ValueError(Box<ChangeError>);

pub type Result<T = ()> = std::result::Result<T, ValueError>;

macro_rules! boxes {
    ($($error:ty),*) => {$(
        impl From<$error> for ValueError {
            #[cold]
            fn from(error: $error) -> Self {
                Self(Box::new(error.into()))
            }
        }
    )*};
}
boxes!(ChangeError, Error, Malformed);

impl From<ValueError> for ChangeError {
    fn from(error: ValueError) -> Self {
        *error.0
    }
}

#[cold]
pub fn malformed<T>(what: &'static str) -> Result<T> {
    Err(Malformed(what).into())
}
