//! The options that binspool runs with.

use binspool_capture::capture::{Config, Limits, StartPoint};
use binspool_capture::snapshot::SnapshotConfig;
use binspool_mysql::wire::{Credentials, Tls};
use binspool_types::filter::Filter;

use crate::model::contents::Database;
use crate::model::session::{PASSWORD, USER};
use crate::model::source::Source;
use crate::model::table::{CAPTURED_DB, EXCLUDED_COLUMN, FILTERED_DB, OPTIONAL_DB, STOCK};
use crate::plan::{Plan, Start};
use crate::story::tell;

pub fn filter(plan: &Plan, has_optional_db: bool) -> Filter {
    filter_without(None, plan, has_optional_db)
}

/// `column` is one more `--exclude-column`.
pub fn filter_without(column: Option<String>, plan: &Plan, has_optional_db: bool) -> Filter {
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
    let usual = filters.then(|| format!("{CAPTURED_DB}.*.{EXCLUDED_COLUMN}"));
    let columns = Vec::from_iter(usual.into_iter().chain(column));
    Filter::new(&included, &excluded, &columns).expect("the patterns are well-formed")
}

fn snapshot_options(plan: &Plan) -> SnapshotConfig {
    let tables = || match plan.mix.copies_all {
        true => filter(plan, false),
        false => Filter::only("the plan", &format!("{CAPTURED_DB}.{STOCK}*"))
            .expect("the pattern is well-formed"),
    };
    SnapshotConfig {
        tables: (plan.mix.stock > 0).then(tables),
        may_lock: true,
        rate: plan.mix.copy_rate,
        connections: 1 + plan.mix.extra_connections as usize,
    }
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
    let from = match plan.start {
        Start::Earliest => "earliest".into(),
        Start::Now => "now".into(),
        Start::Position => format!("{}:{}", server.current().name, server.current().end),
        Start::Gtids => format!("gtid:{}", server.executed.text(plan.dialect.flavor)),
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
        snapshot: snapshot_options(plan),
        // Derived from the plan, since a draw here would change what every seed does.
        keeps_sql: plan.mix.groups.is_multiple_of(2),
        limits,
        tls: if plan.dialect.has_tls {
            Tls::Required
        } else {
            Tls::Off
        },
        ..Config::new(vec!["source".into(); plan.hosts], credentials, [0; 16])
    }
}
