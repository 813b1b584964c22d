//! Options that several commands take.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use binspool_capture::capture::Limits;
use binspool_capture::decode::DecodeOptions;
use binspool_capture::spool::OnStatement;
use binspool_formats::{BigintMode, DecimalMode, EncoderOptions, Format, TopicTemplate};
use binspool_io::text_file::unreadable;
use binspool_revert::time;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use clap::Args;
use jiff::tz::TimeZone;

use crate::monitor::wall_clock;

pub const DEFAULT_DIR: &str = "./binspool-data";

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct FormatOptions {
    /// json, debezium, canal, maxwell or nifi; for Kafka also avro
    #[arg(long, default_value = "json")]
    format: Format,
    /// Print {"topic":…,"key":…,"value":…}, the records that Kafka would get
    #[arg(long)]
    keyed: bool,
    /// How the debezium format writes DECIMAL: precise or string
    #[arg(long, value_name = "MODE", default_value = "precise")]
    decimal: DecimalMode,
    /// How it writes BIGINT UNSIGNED: long, or precise, as a decimal
    #[arg(long, value_name = "MODE", default_value = "long")]
    bigint_unsigned: BigintMode,
    /// Give the debezium format's keys and values Kafka Connect's schemas
    #[arg(long)]
    schemas: bool,
    /// Make the debezium format's values the new row alone
    #[arg(long)]
    flat: bool,
    /// Send no keyed record that lacks a value
    #[arg(long)]
    no_tombstones: bool,
    /// Each table's topic. Without {table}, tables share one
    #[arg(long, value_name = "TEMPLATE", default_value = "{name}.{db}.{table}")]
    topic: TopicTemplate,
    /// The source's logical name, and the prefix of topics
    #[arg(long, default_value = "binspool")]
    name: String,
}

impl FormatOptions {
    /// For a command that prints lines.
    pub fn for_lines(self) -> Result<EncoderOptions, Error> {
        let options = EncoderOptions::from(self);
        options.check_for_lines().map(|()| options)
    }
}

impl From<FormatOptions> for EncoderOptions {
    fn from(
        FormatOptions {
            format,
            keyed,
            decimal,
            bigint_unsigned,
            schemas,
            flat,
            no_tombstones,
            topic,
            name,
        }: FormatOptions,
    ) -> Self {
        Self {
            format,
            keyed,
            decimal,
            name,
            bigint_unsigned,
            schemas,
            is_flat: flat,
            has_tombstones: !no_tombstones,
            topic,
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

#[derive(Args)]
pub struct TimeOptions {
    /// Only what was committed from then on: 2026-03-01T10:00:00Z, '2026-03-01 10:00' in local time, or back from now, as 90m
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    since: Option<u64>,
    /// Only what was committed before then
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    before: Option<u64>,
}

impl TimeOptions {
    /// Since 1970.
    pub fn seconds(&self) -> Result<Range<u64>, Error> {
        match (self.since, self.before) {
            (Some(since), Some(before)) if since > before => Err(Error::usage(
                "--since is later than --before, so nothing lies between",
                "Swap them. A longer span lies further back",
            )),
            (since, before) => Ok(since.unwrap_or(0)..before.unwrap_or(u64::MAX)),
        }
    }
}

fn parse_moment(text: &str) -> Result<u64, &'static str> {
    time::parse(text, wall_clock(), &TimeZone::system())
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
    pub fn for_files(&self, filter: Filter) -> Result<DecodeOptions, Error> {
        Ok(DecodeOptions {
            filter: filter.with_user_tables_of_mysql(),
            on_statement: self.on_statement,
            schema_file: self.schema_file()?,
            limits: Limits::default(),
        })
    }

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
