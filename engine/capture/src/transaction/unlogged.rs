//! Finds the tables whose rows a statement has changed without row events.

use std::collections::{BTreeMap, BTreeSet};

use binspool_log::storage::CopyChange;
use binspool_mysql::schema::Ddl;
use binspool_types::error::Error;

use crate::spool::Spool;

/// Adds to `ddl` what readers need beyond the catalog's account of it. Returns the copies that it calls for.
pub(super) fn complete(
    ddl: &mut Ddl,
    offset: u64,
    spool: &mut Spool,
) -> Result<Vec<CopyChange>, Error> {
    let (schema, filter, catalog) = (
        &mut ddl.schema,
        &spool.policy.filter,
        &spool.log.state.catalog,
    );
    schema.server = Some(spool.dialect.version);
    schema.collation = catalog
        .database_collation(&ddl.db)
        .filter(|_| ddl.tables.is_empty());
    let mut changed = BTreeMap::new();
    for arrival in schema.moves().iter().filter(|it| !filter.captures(it.from)) {
        changed.insert(
            arrival.to.clone(),
            format!("it was {}, which is not captured", arrival.from),
        );
    }
    for change in &mut schema.tables {
        let Some(name) = &change.new_name else {
            continue;
        };
        change.after = change
            .after
            .as_ref()
            .map(|it| catalog.for_copies(name, it, filter));
        // `--on-statement` has decided on a `CREATE ... SELECT` that was logged as text.
        let cause = change.unlogged.first().filter(|_| !ddl.copies_rows);
        changed.extend(cause.map(|cause| (name.clone(), cause.describe().to_owned())));
    }
    changed.retain(|table, _| filter.captures(table));
    let mut owed = BTreeSet::new();
    for (table, why) in changed {
        if spool.report_unlogged(offset, &table, &why)? {
            owed.insert(table);
        }
    }
    for change in &mut schema.tables {
        change.is_copied_again = change
            .new_name
            .as_ref()
            .is_some_and(|name| owed.contains(name));
    }
    Ok(owed.into_iter().map(CopyChange::Owed).collect())
}
