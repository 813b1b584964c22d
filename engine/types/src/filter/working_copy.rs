//! The working copies that tools for online schema changes make of a table.

/// gh-ost and pt-online-schema-change copy the rows of `t` to `_t` with one of these endings.
const SHADOW_ENDINGS: [&str; 4] = ["_gho", "_del", "_new", "_old"];

/// The tables that `table` may be a working copy of. The tools add underscores until the name is free.
pub fn originals(table: &str) -> impl Iterator<Item = &str> {
    let mut endings = SHADOW_ENDINGS.iter();
    let stem = endings.find_map(|ending| table.strip_suffix(ending));
    std::iter::successors(stem, |stem| stem.strip_prefix('_')).skip(1)
}
