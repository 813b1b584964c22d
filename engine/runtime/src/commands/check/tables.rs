//! Which tables each sink gets, where they go and with which columns.

use binspool_delivery::rules::{self, Rules};
use binspool_types::filter::Filter;
use binspool_types::row::TableName;

use super::findings::Findings;
use crate::commands::run::Plan;
use crate::commands::run::rules::KnownCatalogs;
use crate::monitor::wall_clock;

/// How many of the tables without a rule are listed.
const MOST_PLAIN: usize = 50;

/// `target` names a table's place.
pub fn list(
    plan: &Plan,
    catalogs: &KnownCatalogs,
    (filter, rules): (&Filter, &Rules),
    target: impl Fn(&TableName) -> String,
    findings: &mut Findings,
) {
    let catalogs = catalogs.of(plan, filter);
    if let Err(error) = rules::verify(rules, catalogs, wall_clock()) {
        return findings.error("rules", &error);
    }
    let mut plain = 0;
    for (table, columns) in rules::describe(rules, catalogs) {
        let lineage = catalogs.logged.lineage(&table).unwrap_or_default();
        let is_plain = rules.route(&table).digest == 0 && !rules.reshapes(&table, &lineage);
        plain += usize::from(is_plain);
        if !is_plain || plain <= MOST_PLAIN {
            findings.ok(
                "table",
                &format!("{table} -> {}: {columns}", target(&table)),
            );
        }
    }
    if plain > MOST_PLAIN {
        findings.ok(
            "tables",
            &format!("{} more have no rule, and pass whole", plain - MOST_PLAIN),
        );
    }
}
