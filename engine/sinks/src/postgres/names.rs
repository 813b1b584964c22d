//! The source's names as PostgreSQL can hold them. No two names become one.

use binspool_types::definition::fold_case;
use binspool_types::row::TableName;
use sha2::{Digest, Sha256};

/// The schema of the checkpoint and of binspool's other tables.
pub const OWN_SCHEMA: &str = "_binspool";
/// The server cuts a longer name.
const MOST_BYTES: usize = 63;
const DIGEST_DIGITS: usize = 16;
const SYSTEM_COLUMNS: [&str; 6] = ["cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"];

pub fn digest(text: &str) -> u64 {
    let hash = Sha256::digest(text);
    u64::from_be_bytes(std::array::from_fn(|at| hash[at]))
}

fn with_digest(start: &str, of: &str) -> String {
    let end = start.floor_char_boundary(MOST_BYTES - DIGEST_DIGITS - 1);
    format!("{}~{:016x}", &start[..end], digest(of))
}

/// A name that looks like a changed one is changed too, so it cannot take that one's place.
fn fits(name: &str) -> bool {
    let is_digest =
        |end: &str| end.len() == DIGEST_DIGITS && end.bytes().all(|it| it.is_ascii_hexdigit());
    name.len() <= MOST_BYTES && !name.rsplit_once('~').is_some_and(|it| is_digest(it.1))
}

pub fn table(name: &TableName) -> TableName {
    let db = match &*name.db {
        db if db.starts_with("pg_") => with_digest(&format!("_{db}"), db),
        db if !fits(db) || [OWN_SCHEMA, "information_schema"].contains(&db) => with_digest(db, db),
        db => db.to_owned(),
    };
    let table = match fits(&name.table) {
        true => name.table.clone(),
        false => with_digest(&name.table, &name.table),
    };
    TableName { db, table }
}

/// The source ignores the case of a column's name, so its digest does too.
pub fn column(name: &str) -> String {
    let folded = fold_case(name);
    match fits(name) && !SYSTEM_COLUMNS.contains(&&*folded) {
        true => name.to_owned(),
        false => with_digest(name, &folded),
    }
}

/// Indexes share their schema's names with tables. No table's name has a NUL.
pub fn index(table: &str, label: &str) -> String {
    with_digest(&format!("{table}_{label}"), &format!("{table}\0{label}"))
}

/// Where a table waits while others take its name.
pub fn aside(table: &TableName) -> TableName {
    let name = with_digest("renaming", &format!("\0{}\0{}", table.db, table.table));
    TableName::new(&table.db, &name)
}

/// The table of the keys that a source's open copy has named.
pub fn seen(source_name: &str) -> TableName {
    TableName::new(OWN_SCHEMA, &with_digest("seen", source_name))
}

pub fn temporary(name: &str) -> TableName {
    TableName::new("pg_temp", name)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn names_fit_and_stay_apart() {
        let mut names = vec!["ctid".to_owned(), "pg_x".into(), "_pg_x".into()];
        names.extend(["a", "b"].map(|end| "é".repeat(40) + end));
        let as_table = |name: &String| table(&TableName::new(name, name));
        // What one name becomes may be another's real name.
        for name in names.clone() {
            names.extend([column(&name), as_table(&name).db]);
        }
        let names = BTreeSet::from_iter(names);
        let ways: [&dyn Fn(&String) -> String; 3] =
            [&|it| column(it), &|it| as_table(it).db, &|it| {
                as_table(it).table
            }];
        for way in ways {
            let changed: BTreeSet<_> = names.iter().map(way).collect();
            assert_eq!(changed.len(), names.len());
            assert!(changed.iter().all(|it| it.len() <= MOST_BYTES));
        }
        assert_eq!(column("Total"), "Total");
    }
}
