//! The one decoder of rows and their values. It reads by position, so no value is ever held whole.

pub mod cells;
pub mod decimal;
pub mod inflate;
pub mod json;
pub mod padding;
pub mod pages;
pub mod source;
pub mod temporal;

use crate::change::RenderError;

/// A [`RenderError`] behind a pointer, so that results on the row path fit in registers.
#[derive(Debug)]
pub struct Fault(pub Box<RenderError>);

pub type Result<T = ()> = std::result::Result<T, Fault>;

impl<E: Into<RenderError>> From<E> for Fault {
    #[cold]
    fn from(error: E) -> Self {
        Self(Box::new(error.into()))
    }
}

#[cold]
pub fn malformed<T>(what: &'static str) -> Result<T> {
    Err(crate::error::Malformed(what).into())
}
