//! Options that several commands take.

use std::fs;
use std::path::PathBuf;

use binspool_capture::spool::OnStatement;
use binspool_formats::{DecimalMode, Format};
use binspool_io::text_file::unreadable;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use clap::Args;

pub const DEFAULT_DIR: &str = "./binspool-data";

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct FormatOptions {
    /// json, debezium, canal, maxwell or nifi
    #[arg(long, default_value = "json")]
    format: Format,
    /// Print {"topic":…,"key":…,"value":…}, the records that Kafka would get
    #[arg(long)]
    keyed: bool,
    /// How the debezium format writes DECIMAL: precise or string
    #[arg(long, value_name = "MODE", default_value = "precise")]
    decimal: DecimalMode,
    /// The source's logical name, and the prefix of topics
    #[arg(long, default_value = "binspool")]
    name: String,
}

impl From<FormatOptions> for binspool_formats::EncoderOptions {
    fn from(
        FormatOptions {
            format,
            keyed,
            decimal,
            name,
        }: FormatOptions,
    ) -> Self {
        Self {
            format,
            keyed,
            decimal,
            name,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Tables")]
pub struct TableOptions {
    /// Take only these tables; * matches anything. Repeatable
    #[arg(long, value_name = "DB.TABLE")]
    include: Vec<String>,
    /// Leave these tables out. Repeatable
    #[arg(long, value_name = "DB.TABLE")]
    exclude: Vec<String>,
}

impl TableOptions {
    pub fn filter(&self, exclude_columns: &[String]) -> Result<Filter, Error> {
        Filter::new(&self.include, &self.exclude, exclude_columns)
    }

    /// A log may hold system tables, which a reader has no reason to hide unless it is told to choose.
    pub fn reader_filter(&self) -> Result<Filter, Error> {
        if self.include.is_empty() && self.exclude.is_empty() {
            Ok(Filter::everything())
        } else {
            self.filter(&[])
        }
    }
}

/// How a binlog is understood.
#[derive(Args)]
#[command(next_help_heading = "Tables")]
pub struct BinlogOptions {
    /// Table definitions at the starting point, as `mysqldump --no-data` writes them
    #[arg(long, value_name = "DUMP.sql")]
    schema: Option<PathBuf>,
    /// When a captured table's change is not in the binlog as rows: stop, or skip with a warning
    #[arg(long, value_name = "ACTION", default_value = "stop", value_parser = parse_on_statement)]
    pub on_statement: OnStatement,
}

impl BinlogOptions {
    pub fn schema_file(&self) -> Result<Option<Vec<u8>>, Error> {
        self.schema
            .as_deref()
            .map(|path| fs::read(path).map_err(|error| unreadable("--schema", path, &error)))
            .transpose()
    }
}

fn parse_on_statement(word: &str) -> Result<OnStatement, &'static str> {
    match word.trim().to_ascii_lowercase().as_str() {
        "stop" => Ok(OnStatement::Stop),
        "skip" => Ok(OnStatement::Skip),
        _ => Err("expected stop or skip"),
    }
}
