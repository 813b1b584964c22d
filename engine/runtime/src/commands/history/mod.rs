//! `binspool history`.

mod key;
mod lines;

use std::io::Write;

use binspool_io::report;
use binspool_io::stdout::print;
use binspool_log::read::{GroupReader, History, ReadOptions};
use binspool_types::error::{ChangeError, Error};
use binspool_types::gtid::{Gtid, GtidSet};
use clap::Args;

use self::key::{KeySearch, RowKey};
use self::lines::Table;
use super::options::{TableOptions, TimeOptions};
use super::past::{Past, PastOptions};

#[derive(Args)]
pub struct HistoryArgs {
    /// Only transactions with at least this many changes in the chosen tables
    #[arg(long, value_name = "N")]
    min_changes: Option<u64>,
    /// Only the transaction with this GTID
    #[arg(long, value_name = "GTID", value_parser = parse_gtids)]
    gtid: Option<Gtids>,
    /// Only transactions that changed the row with these values, such as '{"id":7}'
    #[arg(long, value_name = "JSON")]
    key: Option<RowKey>,
    /// Print a line of JSON for each transaction
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    times: TimeOptions,
    #[command(flatten)]
    past: PastOptions,
    #[command(flatten)]
    tables: TableOptions,
}

#[derive(Clone)]
enum Gtids {
    /// A single GTID, since a MariaDB GTID set also contains all earlier ones.
    MariaDb(Gtid),
    MySql(GtidSet),
}

struct Listing {
    options: ReadOptions,
    fewest_changes: u64,
    gtids: Option<Gtids>,
    key: Option<RowKey>,
    /// `None` for JSON.
    table: Option<Table>,
}

fn parse_gtids(text: &str) -> Result<Gtids, &'static str> {
    let mysql = || text.parse().ok().filter(GtidSet::has_mysql_gtids);
    (Gtid::parse_mariadb(text).map(Gtids::MariaDb))
        .or_else(|| mysql().map(Gtids::MySql))
        .ok_or("expected a GTID such as 0-1-42, or UUID:42")
}

pub fn run(arguments: HistoryArgs) -> Result<(), Error> {
    let listing = Listing {
        options: ReadOptions {
            filter: arguments.tables.reader_filter()?,
            seconds: arguments.times.seconds()?,
            ..ReadOptions::default()
        },
        fewest_changes: arguments.min_changes.unwrap_or(0).max(1),
        gtids: arguments.gtid,
        key: arguments.key,
        table: (!arguments.json).then(Table::default),
    };
    (arguments.past).examine(true, Ok(()), |past| print(|out| listing.write(past, out)))
}

impl Listing {
    fn write(mut self, mut past: Past<'_>, out: &mut dyn Write) -> Result<(), ChangeError> {
        let mut history = History::new(past.mark, &self.options, self.fewest_changes);
        let mut search = (self.key.take())
            .map(|key| KeySearch::new(key, GroupReader::new(&past.mark, &self.options)));
        let mut has_listed = false;
        while !past.stop.is_set()
            && let Some(listed) = history.next(&mut past.log)?
        {
            let is_wanted = match (&self.gtids, &listed.transaction.gtid) {
                (None, _) => true,
                (Some(Gtids::MariaDb(wanted)), Some(gtid)) => wanted == gtid,
                (Some(Gtids::MySql(wanted)), Some(gtid)) => wanted.contains(gtid),
                (Some(_), None) => false,
            };
            let changes = match &mut search {
                _ if !is_wanted => continue,
                Some(search) => match search.find(&mut past.log, listed)? {
                    [] => continue,
                    changes => changes,
                },
                None => &[],
            };
            has_listed = true;
            let written = match &mut self.table {
                Some(table) => table.write(listed, changes, out),
                None => lines::write_json(listed, out),
            };
            written.map_err(ChangeError::Output)?;
        }
        if search.is_some_and(|it| it.has_only_met_other_columns()) {
            report::line(
                "warning",
                &"no table that was changed has all the columns of --key",
            );
        } else if !has_listed && self.table.is_some() {
            report::line("info", &"no transaction matches");
        }
        Ok(())
    }
}
