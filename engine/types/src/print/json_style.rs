//! The ways to print a JSON document.

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DocumentStyle {
    /// The text goes inside a JSON string.
    pub is_quoted: bool,
    /// With spaces and escapes as `SELECT` prints them. Otherwise it has no spaces.
    pub is_as_server: bool,
}

impl DocumentStyle {
    /// What `SELECT` prints.
    pub const SERVER: Self = Self {
        is_quoted: false,
        is_as_server: true,
    };
}
