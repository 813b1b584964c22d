//! The options that binspool runs with.

use binspool_capture::capture::{Config, Limits, StartPoint};
use binspool_mysql::wire::Credentials;
use binspool_types::filter::Filter;

use super::snapshots;
use crate::model::Flavor;
use crate::model::contents::Database;
use crate::model::gtid::mariadb_text;
use crate::model::session::{PASSWORD, USER};
use crate::model::source::Source;
use crate::model::table::{CAPTURED_DB, EXCLUDED_COLUMN, FILTERED_DB, OPTIONAL_DB};
use crate::plan::{Plan, Start};
use crate::story::tell;

pub fn filter(plan: &Plan, has_optional_db: bool) -> Filter {
    let patterns = |dbs: [(&str, bool); 3]| -> Vec<_> {
        dbs.iter()
            .filter(|it| it.1)
            .map(|(db, _)| format!("{db}.*"))
            .collect()
    };
    let (filters, optional) = (plan.mix.filters, plan.mix.optional_db);
    let included = patterns([
        (CAPTURED_DB, true),
        (FILTERED_DB, filters),
        (OPTIONAL_DB, optional),
    ]);
    let excluded = patterns([
        (CAPTURED_DB, false),
        (FILTERED_DB, filters),
        (OPTIONAL_DB, optional && !has_optional_db),
    ]);
    let columns = Vec::from_iter(filters.then(|| format!("{CAPTURED_DB}.*.{EXCLUDED_COLUMN}")));
    Filter::new(&included, &excluded, &columns).expect("the patterns are well-formed")
}

/// What `--schema` takes.
pub fn schema_file(database: &Database) -> Vec<u8> {
    let tables = database.iter().map(|it| &it.table);
    let dump = tables.map(|table| {
        format!(
            "USE `{}`;\nCREATE TABLE `{}` {};\n",
            table.db,
            table.name,
            table.definition()
        )
    });
    dump.collect::<String>().into()
}

pub fn config(plan: &Plan, source: &Source) -> Config {
    let server = source.server();
    let from = match (plan.start, plan.dialect.flavor) {
        (Start::Earliest, _) => "earliest".into(),
        (Start::Now, _) => "now".into(),
        (Start::Position, _) => format!("{}:{}", server.current().name, server.current().end),
        (Start::Gtids, Flavor::MySql) => format!("gtid:{}", server.executed.mysql_text()),
        (Start::Gtids, Flavor::MariaDb) => {
            format!("gtid:{}", mariadb_text(server.executed.position()))
        }
    };
    tell!("binspool: will run with --from {}", from.replace('\n', ""));
    let mut limits = Limits::default();
    if let Some(sizes) = plan.sizes {
        limits.log = sizes;
        limits.kept_event = 2000;
    }
    let credentials = Credentials {
        user: USER.into(),
        password: PASSWORD.into(),
    };
    Config {
        from: Some(
            from.parse::<StartPoint>()
                .expect("the start is well-formed"),
        ),
        filter: filter(plan, false),
        retention: plan.retention.unwrap_or_default(),
        snapshot: snapshots::options(plan),
        limits,
        ..Config::new(vec!["source".into(); plan.hosts], credentials, [0; 16])
    }
}
