//! Tries rules on the tables that exist, before a row is delivered. A mistyped name would let a secret through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use binspool_mysql::schema::{Catalog, CopyPlan};
use binspool_types::definition::{Dialect, Lineage, fold_case};
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::{Presence, TableLayout, TableName};
use binspool_types::server::ServerVersion;

use super::definition::layout_for;
use super::known::{KnownColumns, KnownTables};
use super::projection::{Projection, Treatment, matches_column};
use super::set::Rules;

/// The catalogs that rules are tried on.
#[derive(Clone, Copy)]
pub struct Catalogs<'a> {
    pub logged: &'a Catalog,
    /// The server's, which may be ahead of the log's.
    pub today: Option<&'a Catalog>,
    pub captured: &'a Filter,
    /// The sink's `include` and `exclude`.
    pub delivered: &'a Filter,
}

impl Catalogs<'_> {
    /// The tables that the sink gets.
    pub fn tables(&self) -> BTreeSet<TableName> {
        let all = self
            .today
            .into_iter()
            .chain([self.logged])
            .flat_map(Catalog::table_names);
        all.filter(|it| self.captured.captures(it) && self.delivered.captures(it))
            .collect()
    }

    /// The table's layout in the log, and then on the server, where each has one.
    fn layouts(&self, table: &TableName) -> Vec<TableLayout> {
        let (lineage, dialect) = (
            self.logged.lineage(table),
            Dialect {
                version: ServerVersion::parse(""),
                lower_case_table_names: 0,
            },
        );
        let layout = |catalog: &Catalog| {
            let mut layout = layout_for(table, &catalog.table(table)?, lineage.clone(), None);
            // This knows what --exclude-column leaves out.
            if let Ok(plan) = CopyPlan::new(table, catalog, dialect, self.captured) {
                layout.columns = plan.layout.columns;
            }
            Some(layout)
        };
        [self.logged]
            .into_iter()
            .chain(self.today)
            .filter_map(layout)
            .collect()
    }
}

pub(super) fn unmarked_merge([one, other]: [&TableName; 2], target: &TableName) -> Error {
    Error::usage(
        format!("{one} and {other} both go to {target}, where their keys could be equal"),
        "Give the rules of both the same origin-column",
    )
}

/// If the rules pass, they remember the tables, by which they read older rows. `now` is in seconds since 1970.
pub fn verify(rules: &Rules, catalogs: Catalogs<'_>, now: u64) -> Result<(), Error> {
    let (mut known, mut shared) = (
        KnownTables {
            time: now,
            ..KnownTables::default()
        },
        BTreeSet::<Arc<KnownColumns>>::new(),
    );
    // For each rule: whether it has a table, and the columns of those whose definitions are known.
    let mut found = vec![(false, BTreeSet::new()); rules.rules.len()];
    let (mut targets, mut exposed) = (BTreeMap::new(), None);
    let tables = catalogs.tables();
    verify_partitions(rules, &catalogs, &tables)?;
    for table in tables.iter().cloned() {
        let lineage = catalogs.logged.lineage(&table);
        let lineage = lineage.as_deref().unwrap_or(Lineage::NONE);
        known.renamed.extend(
            lineage
                .tables
                .iter()
                .map(|was| [table.clone(), was.clone()]),
        );
        let (route, selection) = (rules.route(&table), rules.select(&table, lineage));
        let (target, column) = (
            route.table.unwrap_or_else(|| table.clone()),
            route.origin.map(|it| it.column),
        );
        if catalogs.today.is_none_or(|it| it.names(&table))
            && let Some((other, others)) =
                targets.insert(target.clone(), (table.clone(), column.clone()))
            && (column.is_none() || others != column)
        {
            return Err(unmarked_merge([&other, &table], &target));
        }
        let last_rule = selection
            .own
            .filter(|it| selection.withholding.contains(it))
            .unwrap_or(usize::MAX);
        exposed = exposed.max(Some((last_rule, table.clone())));
        if !rules.is_reshaping(&selection) {
            continue;
        }
        let layouts = catalogs.layouts(&table);
        for &index in &selection.withholding {
            let rule = &rules.rules[index];
            found[index].0 = true;
            found[index].1.extend(
                layouts
                    .iter()
                    .flat_map(|it| it.columns.iter())
                    .map(|it| it.name.clone()),
            );
            for (key, name) in rule.names() {
                if layouts
                    .iter()
                    .any(|it| matches_column(rules, it, (key, name)))
                {
                    known.matched.insert((index, name.clone()));
                } else if let Some(layout) = layouts
                    .last()
                    .filter(|_| key == "where" && selection.own == Some(index))
                {
                    return Err(rule.unmatched(
                        (key, name),
                        &table.to_string(),
                        layout.columns.iter().map(|it| &*it.name),
                    ));
                }
            }
        }
        let Some(latest) = layouts.last() else {
            continue;
        };
        let columns = KnownColumns {
            names: latest
                .columns
                .iter()
                .map(|it| fold_case(&it.name))
                .collect(),
            details: Arc::clone(&latest.details),
        };
        let columns = shared
            .get(&columns)
            .cloned()
            .unwrap_or_else(|| Arc::new(columns));
        shared.insert(Arc::clone(&columns));
        known.columns.insert(table, columns);
    }
    for (index, (rule, (has_table, columns))) in rules
        .rules
        .iter()
        .zip(&found)
        .enumerate()
        .filter(|(_, (it, _))| it.withholds())
    {
        if let Some((key, name)) = rule
            .names()
            .find(|it| !columns.is_empty() && !known.matched.contains(&(index, it.1.clone())))
        {
            return Err(rule.unmatched(
                (key, name),
                "its tables",
                columns.iter().map(String::as_str),
            ));
        }
        let is_matched = |table: &TableName| rule.pattern.matches_table(table);
        if let Some(table) = tables.iter().find(|it| !has_table && is_matched(it)) {
            return Err(rule.refuse(
                &format!("never applies, since an earlier rule matches {table} too"),
                "Put the narrower rule first",
            ));
        }
        let mut everywhere = catalogs
            .today
            .into_iter()
            .chain([catalogs.logged])
            .flat_map(Catalog::table_names);
        // A rule may match no table yet only if an earlier rule covers every table. Otherwise it may be a typo.
        if let Some((_, table)) = exposed.as_ref().filter(|(own, _)| {
            *own > index
                && !has_table
                && !catalogs.logged.has_matched(&rule.pattern)
                && !everywhere.any(|it| is_matched(&it))
        }) {
            return Err(rule.refuse(
                &format!("matches no table, and others such as {table} would pass without it"),
                "Correct its `match`, or create the table first",
            ));
        }
    }
    for table in known.columns.keys() {
        if let Some(layout) = catalogs.layouts(table).last() {
            Projection::new(
                rules,
                &rules.select(table, layout.details.lineage()),
                layout,
            )?;
        }
    }
    for [now, was] in known
        .renamed
        .iter()
        .filter(|[_, was]| !catalogs.logged.names(was))
    {
        known
            .successors
            .entry(was.clone())
            .or_default()
            .push(now.clone());
    }
    // A second call keeps the tables of the first, since readers may be running.
    let _ = rules.known.set(known);
    Ok(())
}

/// For `binspool check`: each of the sink's tables with its columns, and its condition if it has one.
pub fn describe(rules: &Rules, catalogs: Catalogs<'_>) -> Vec<(TableName, String)> {
    let describe = |table: TableName| {
        let layout = catalogs.layouts(&table).pop()?;
        let selection = rules.select(&table, layout.details.lineage());
        let projection = Projection::new(rules, &selection, &layout).ok()?;
        let columns = layout
            .columns
            .iter()
            .zip(&projection.treatments)
            .filter_map(|(column, treatment)| match treatment {
                _ if column.presence != Presence::Shown => None,
                Treatment::Dropped => None,
                Treatment::Kept => Some(column.name.clone()),
                Treatment::Masked(mask) => Some(format!("{} ({mask})", column.name)),
            });
        let columns: Vec<_> = columns
            .chain(
                projection
                    .origin
                    .iter()
                    .map(|it| format!("{} (origin)", it.name)),
            )
            .collect();
        let condition = selection
            .withholding
            .iter()
            .find_map(|&at| rules.rules[at].condition.as_ref());
        Some((
            table,
            columns.join(", ")
                + &condition
                    .map(|it| format!("; where {}", it.text))
                    .unwrap_or_default(),
        ))
    };
    catalogs
        .tables()
        .into_iter()
        .filter(|it| catalogs.today.is_none_or(|today| today.names(it)))
        .filter_map(describe)
        .collect()
}

/// A `partition` must name a column of one of its rule's tables, at least.
fn verify_partitions<'a>(
    rules: &Rules,
    catalogs: &Catalogs<'_>,
    tables: impl IntoIterator<Item = &'a TableName> + Copy,
) -> Result<(), Error> {
    for (rule, partition) in rules
        .rules
        .iter()
        .filter_map(|it| Some((it, it.partition.as_ref()?)))
    {
        let name = ("partition", &*partition.column);
        let mut layouts = tables
            .into_iter()
            .filter(|it| rule.pattern.matches_table(it))
            .flat_map(|it| catalogs.layouts(it))
            .peekable();
        if let Some(first) = layouts.peek().cloned()
            && !layouts.any(|it| matches_column(rules, &it, name))
        {
            return Err(rule.unmatched(
                name,
                "its tables",
                first.columns.iter().map(|it| &*it.name),
            ));
        }
    }
    Ok(())
}
