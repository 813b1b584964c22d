//! Seeds of `rules`: each condition on a row of `values` that it fits.

use std::fs;

use binspool_fuzz::rules;

use crate::{directory, save};

/// A prefix of the names of seeds of `values`, and a condition to try on those rows.
const CONDITIONS: [(&str, &str); 8] = [
    ("mysql-numbers", "a IN (1, 2.5, NULL) OR NOT b <=> -1e2"),
    ("mariadb-numbers", "c BETWEEN -0.5 AND 1e30 AND `d` <> e"),
    (
        "mysql-strings",
        r"b LIKE '%a\_' OR c NOT LIKE 'é|%_' ESCAPE '|'",
    ),
    (
        "mariadb-strings",
        "(b >= 'A ' OR d = x'00ff') /* c */ OR e = 'a'",
    ),
    ("mysql-shapes", "a IS NOT NULL OR b IS NULL"),
    ("mysql-json", "b IS NULL OR TRUE"),
    ("mysql-times", "a > '2020-02-29' OR b != '10:00:00'"),
    ("mariadb-own-types", "a IS NOT NULL AND h > 100"),
];

pub fn write() {
    let entries = fs::read_dir(directory("values")).unwrap();
    let mut rows: Vec<_> = entries.map(|it| it.unwrap().path()).collect();
    rows.sort();
    for (nth, (name, condition)) in (0..).zip(CONDITIONS) {
        let settings = [nth, 1, nth, 2, 0, 0, 0, 0];
        let named = rows
            .iter()
            .filter(|it| it.file_name().unwrap().to_string_lossy().starts_with(name));
        let mut inputs =
            named.map(|it| [condition.as_bytes(), &[0], &fs::read(it).unwrap()].concat());
        let input = inputs.find(|it| rules::check(&[&settings, &it[..]].concat()));
        let input = input.unwrap_or_else(|| panic!("no row fits {condition}"));
        save("rules", name, settings, &input);
    }
}
