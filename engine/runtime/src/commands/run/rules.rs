//! Tries the sinks' rules on the tables that the log and the server have.

use std::collections::BTreeSet;

use binspool_delivery::rules::{self, Catalogs};
use binspool_io::mysql::Connection;
use binspool_mysql::schema::{Catalog, CatalogQueries};
use binspool_types::definition::Lineage;
use binspool_types::error::{Error, Severity};
use binspool_types::filter::Filter;

use super::plan::Plan;
use crate::commands::server_patterns;
use crate::monitor::wall_clock;

pub struct KnownCatalogs {
    logged: Catalog,
    today: Option<Catalog>,
}

impl KnownCatalogs {
    /// With `wants_all`, it has the server's definition of each table that a named sink gets, and not only of those with rules.
    pub async fn read(
        plan: &Plan,
        connection: &mut Connection,
        wants_all: bool,
    ) -> Result<Self, Error> {
        let logged = server_patterns::logged(&plan.dir);
        let dialect = server_patterns::dialect(connection).await?;
        let queries = || {
            CatalogQueries::new(dialect)
                .with_system_schemas_of(&plan.config.filter)
                .for_patterns()
        };
        let listed = server_patterns::answer(connection, queries()).await?;
        let names: BTreeSet<_> = listed
            .table_names()
            .filter(|table| {
                let lineage = logged.lineage(table);
                let mut sinks = plan
                    .sinks
                    .rules()
                    .filter(|(_, filter, _)| filter.captures(table));
                plan.config.filter.captures(table)
                    && sinks.any(|(.., rules)| {
                        wants_all
                            || rules.route(table).partition.is_some()
                            || rules.reshapes(table, lineage.as_deref().unwrap_or(Lineage::NONE))
                    })
            })
            .collect();
        let today = server_patterns::answer(connection, queries().again(listed, &names)).await?;
        Ok(Self {
            logged,
            today: Some(today),
        })
    }

    pub fn of<'a>(&'a self, plan: &'a Plan, delivered: &'a Filter) -> Catalogs<'a> {
        Catalogs {
            logged: &self.logged,
            today: self.today.as_ref(),
            captured: &plan.config.filter,
            delivered,
        }
    }

    fn verify(&self, plan: &Plan) -> Result<(), Error> {
        let mut sinks = plan.sinks.rules().filter(|(.., rules)| !rules.is_empty());
        sinks.try_for_each(|(name, filter, rules)| {
            rules::verify(rules, self.of(plan, filter), wall_clock())
                .map_err(|it| it.about_sink(name))
        })
    }
}

/// Must come before a sink reads. While the source is down, what the log knows has to do.
pub async fn verify(plan: &Plan) -> Result<(), Error> {
    if plan.sinks.rules().all(|(.., rules)| rules.is_empty()) {
        return Ok(());
    }
    let read = async {
        let mut connection = Connection::open_any(&plan.network, plan.url.hosts.len()).await?;
        let catalogs = KnownCatalogs::read(plan, &mut connection, false).await?;
        connection.close().await;
        Ok::<_, Error>(catalogs)
    };
    match read.await {
        Ok(catalogs) => catalogs.verify(plan),
        Err(error) if error.severity == Severity::Transient => {
            let logged = server_patterns::logged(&plan.dir);
            let has_tables = logged.table_names().next().is_some();
            match has_tables
                && (KnownCatalogs {
                    logged,
                    today: None,
                })
                .verify(plan)
                .is_ok()
            {
                true => Ok(()),
                false => Err(Error {
                    cause: format!(
                        "cannot try the sinks' rules on the source's tables: {}",
                        error.cause
                    ),
                    ..error
                }),
            }
        }
        Err(error) => Err(error),
    }
}
