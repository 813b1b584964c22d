//! Helpers for the JSON that the log stores.

/// Keeps defaults out of the stored JSON.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
