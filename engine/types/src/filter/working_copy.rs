//! The working copies that tools for online schema changes make of a table.

/// gh-ost and pt-online-schema-change copy the rows of `t` to `_t` with one of these endings.
const SHADOW_ENDINGS: [&str; 4] = ["_gho", "_del", "_new", "_old"];

/// The tables that `table` may be a working copy of. The tools add underscores until the name is free.
pub fn originals(table: &str) -> impl Iterator<Item = &str> {
    let mut endings = SHADOW_ENDINGS.iter();
    let stem = endings.find_map(|ending| table.strip_suffix(ending));
    let undated = table.strip_suffix("_del").and_then(without_timestamp);
    let stems = [stem, undated].into_iter();
    stems.flat_map(|stem| std::iter::successors(stem, |stem| stem.strip_prefix('_')).skip(1))
}

/// Under `--timestamp-old-table`, gh-ost renames `t` to the like of `_t_20260301100000_del`.
fn without_timestamp(stem: &str) -> Option<&str> {
    let (name, time) = stem.rsplit_once('_')?;
    (time.len() == 14 && time.bytes().all(|it| it.is_ascii_digit())).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_old_table_of_gh_ost_may_have_a_timestamp() {
        assert!(originals("_t_20260301100000_del").eq(["t_20260301100000", "t"]));
        assert!(originals("_t_2026_del").eq(["t_2026"]));
        assert!(originals("_t_20260301100000_gho").eq(["t_20260301100000"]));
    }
}
