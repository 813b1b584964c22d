//! `binspool resnapshot`.

use std::path::PathBuf;

use binspool_io::directory::{Access, Directory, blame};
use binspool_io::{data_dir, report};
use binspool_log::storage::{self, LogFailure};
use binspool_mysql::schema::Catalog;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;
use clap::Args;

use super::options::DEFAULT_DIR;
use crate::{monitor, requests};

#[derive(Args)]
pub struct ResnapshotArgs {
    /// The data directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// The tables to copy again, as names or as patterns with *
    #[arg(value_name = "DB.TABLE", required = true)]
    tables: Vec<String>,
}

pub fn run(ResnapshotArgs { dir, tables }: ResnapshotArgs) -> Result<(), Error> {
    data_dir::require_log(&dir)?;
    let summary = storage::summary(&mut Directory::new(&dir, Access::Read))
        .and_then(|summary| summary.ok_or(LogFailure::NoMark))
        .map_err(|failure| blame(&dir, failure.into()))?;
    let mut named = Vec::new();
    for pattern in &tables {
        named.extend(matching(pattern, &summary.catalog)?);
    }

    let count = named.len();
    requests::add(&dir, named, summary.copies.last_request)
        .map_err(|error| requests::unwritable(&dir, &error))?;
    let (is_running, _) = monitor::read_status_file(&dir);
    let who = if is_running {
        "the running"
    } else {
        "the next"
    };
    let tables = if count == 1 { "table" } else { "tables" };
    report::line(
        "info",
        &format_args!("{who} `binspool run` copies {count} {tables} again"),
    );
    Ok(())
}

fn matching(pattern: &str, catalog: &Catalog) -> Result<Vec<TableName>, Error> {
    if let Some(exact) = catalog
        .table_names()
        .find(|name| name.to_string() == pattern)
    {
        return Ok(vec![exact]);
    }
    let filter = Filter::only("resnapshot", pattern)?;
    let names: Vec<_> = catalog
        .table_names()
        .filter(|name| filter.captures(name))
        .collect();
    if names.is_empty() {
        return Err(Error::usage(
            format!("the log knows of no table {pattern:?}"),
            "Name it as DB.TABLE. If it is new, let `binspool run` catch up first",
        ));
    }
    Ok(names)
}
