//! The source, as a comparison reads it.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use binspool_capture::snapshot::ChunkSizer;
use binspool_delivery::SourcePoint;
use binspool_delivery::diff::{EachRows, RowStream, SourceReader};
use binspool_io::mysql::SelectStep;
use binspool_io::report;
use binspool_io::url::ServerUrl;
use binspool_mysql::chunk::{ChunkRange, RowTranscoder, Scan, find_query};
use binspool_mysql::key::Key;
use binspool_mysql::position::Position;
use binspool_mysql::schema::{CopyPlan, TableList};
use binspool_mysql::wire::ResultRow;
use binspool_sinks::mysql::client::ChunkConnection;
use binspool_types::change::{Changes, Content, Ordinal, Transaction};
use binspool_types::definition::Dialect;
use binspool_types::error::{ChangeError, Error, Malformed};
use binspool_types::gtid::GtidSet;
use binspool_types::row::{RowOp, RowsHead, TableName};
use binspool_types::value::{RowBuffers, RowData, Rows, Side, TableDecoder};

/// What sizes a snapshot's chunks under the usual limits.
const SEGMENT_SIZE: u64 = 64 << 20;
const KEY_BUDGET: usize = 1 << 20;
/// A row is held whole while it is compared.
const MOST_ROW_MIB: usize = 256;

pub struct Source {
    connection: ChunkConnection,
    /// What a log knows the server by.
    pub identity: String,
    pub has_gtids: bool,
    pub pace: Pace,
}

/// Sizes chunks, keeps to the rate, and shows progress.
pub struct Pace {
    rate: Option<u64>,
    sizer: ChunkSizer,
    chunk_began: Instant,
    /// What is compared, and the server's estimate of its rows.
    subject: (String, u64),
    pub rows: u64,
}

impl Source {
    /// Takes the host that is `server`, or else the first that answers.
    pub fn open(url: &ServerUrl, server: Option<&str>, rate: Option<u64>) -> Result<Self, Error> {
        let mut found = Self::open_host(url, 0, rate);
        for host in 1..url.hosts.len() {
            if found.as_ref().is_ok_and(|it| Some(&*it.identity) == server) {
                break;
            }
            match Self::open_host(url, host, rate) {
                Ok(other) if found.is_err() || Some(&*other.identity) == server => {
                    found = Ok(other)
                }
                _ => {}
            }
        }
        found
    }

    fn open_host(url: &ServerUrl, host: usize, rate: Option<u64>) -> Result<Self, Error> {
        let mut connection = ChunkConnection::open(url, host)?;
        let sql = if connection.dialect().is_mariadb() {
            "SELECT @@global.server_id, 'ON'"
        } else {
            "SELECT @@server_uuid, @@global.gtid_mode"
        };
        let mut cells = connection.texts(sql)?.concat().into_iter();
        let pace = Pace {
            rate,
            sizer: ChunkSizer::new(SEGMENT_SIZE, KEY_BUDGET, rate),
            chunk_began: Instant::now(),
            subject: Default::default(),
            rows: 0,
        };
        Ok(Self {
            connection,
            identity: cells.next().unwrap_or_default(),
            has_gtids: cells.next().is_some_and(|it| it == "ON"),
            pace,
        })
    }

    pub fn dialect(&self) -> Dialect {
        self.connection.dialect()
    }

    pub fn tables(&mut self) -> Result<Vec<TableName>, Error> {
        let rows = self.connection.texts(&TableList::default().query())?;
        Ok(rows
            .into_iter()
            .flat_map(<[String; 2]>::try_from)
            .map(|[db, table]| TableName { db, table })
            .collect())
    }

    /// Completes the plan, and starts to show the progress of a look at its table. False if that is gone.
    pub fn begin(&mut self, plan: &mut CopyPlan, sink: &str) -> Result<bool, Error> {
        let (name, dialect) = (&plan.layout.name, self.dialect());
        let rows = self.connection.texts(&find_query(name, dialect))?;
        let mut found = rows.into_iter().flat_map(<[String; 4]>::try_from);
        let Some([.., estimate, unpadded]) =
            found.find(|[db, table, ..]| (db, table) == (&name.db, &name.table))
        else {
            return Ok(false);
        };
        plan.has_unpadded_chars = unpadded == "1";
        self.pace.subject = (format!("{name} with {sink}"), estimate.parse().unwrap_or(0));
        self.pace.restart();
        Ok(true)
    }

    pub fn binlog_end(&mut self) -> Result<Position, Error> {
        let cells = self
            .connection
            .texts(self.dialect().binlog_status_query())?
            .concat();
        position(cells.first(), cells.get(1))
            .ok_or_else(|| Error::usage("the source has no binlog", "Run `binspool check`"))
    }

    /// A transaction is in the binlog before a SELECT can see it. MySQL without GTIDs cannot tell.
    pub fn shows(&mut self, point: &SourcePoint) -> Result<bool, Error> {
        if self.dialect().is_mariadb() {
            let mut rows = self
                .connection
                .texts("SHOW STATUS LIKE 'binlog_snapshot_%'")?;
            rows.sort();
            let cell = |nth: usize| rows.get(nth)?.get(1);
            let view = position(cell(0), cell(1)).filter(|_| point.server == self.identity);
            return Ok(
                view.is_none_or(|view| point.position.is_reached_at(&view.file, view.offset))
            );
        }
        let Some(gtids) = point.gtids.as_ref().filter(|_| self.has_gtids) else {
            return Ok(true);
        };
        let executed = self
            .connection
            .texts("SELECT @@global.gtid_executed")?
            .concat()
            .concat();
        Ok(executed.parse::<GtidSet>().is_ok_and(|it| it.covers(gtids)))
    }
}

fn position(file: Option<&String>, offset: Option<&String>) -> Option<Position> {
    Some(Position {
        file: file?.clone(),
        offset: offset?.parse().ok()?,
    })
}

impl Pace {
    pub fn restart(&mut self) {
        (self.sizer, self.chunk_began, self.rows) = (
            ChunkSizer::new(SEGMENT_SIZE, KEY_BUDGET, self.rate),
            Instant::now(),
            0,
        );
    }

    fn pass(&mut self, rows: u64, bytes: u64) {
        let time = self.chunk_began.elapsed();
        // A chunk may have been cut short for another reason than its time or its size.
        let scale = (self.sizer.rows / rows.max(1)).max(1);
        self.sizer
            .adapt(rows.max(1) * scale, bytes * scale, time * scale as u32);
        self.rows += rows;
        if report::can_show_progress() {
            let (subject, estimate) = &self.subject;
            let share = (*estimate > self.rows)
                .then(|| format!(", {}% of about {estimate}", self.rows * 100 / estimate));
            report::progress(&format!(
                "comparing {subject}: {} rows{}",
                self.rows,
                share.unwrap_or_default()
            ));
        }
        thread::sleep(
            self.sizer
                .time_for(bytes)
                .saturating_sub(time)
                .min(Duration::from_secs(300)),
        );
        self.chunk_began = Instant::now();
    }
}

fn check_row_size(table: &TableName, size: usize) -> Result<(), Error> {
    if size > MOST_ROW_MIB << 20 {
        return Err(Error::usage(
            format!("cannot compare {table}: one of its rows has over {MOST_ROW_MIB} MiB"),
            "Leave the table out",
        ));
    }
    Ok(())
}

/// Turns a select's pieces into rows as the log would have them.
struct ChunkRows<'a> {
    plan: &'a CopyPlan,
    present: Vec<u8>,
    /// Known once the columns have come.
    decoders: Option<(RowTranscoder, Arc<TableDecoder>)>,
    row: Vec<u8>,
    buffers: RowBuffers,
    last_key: Option<Key>,
    count: u64,
    bytes: u64,
}

impl ChunkRows<'_> {
    fn take(&mut self, step: SelectStep<'_>, each: EachRows<'_>) -> Result<(), ChangeError> {
        const UNFIT: Malformed =
            Malformed("the server sends other columns or keys than the table's definition has");
        match (step, &mut self.decoders) {
            (SelectStep::Columns(columns), _) => {
                let mut layout = self.plan.layout.clone();
                let indexes: Vec<_> = self.plan.selected.iter().map(|it| it.index).collect();
                let transcoder =
                    RowTranscoder::for_layout(&mut layout, &indexes, columns).map_err(|_| UNFIT)?;
                self.decoders = Some((transcoder, Arc::new(TableDecoder::new(layout))));
            }
            (SelectStep::Bytes(bytes), Some((transcoder, _))) => {
                transcoder.push(bytes, &mut self.row)?;
                check_row_size(&self.plan.layout.name, self.row.len())?;
            }
            (SelectStep::RowEnd, Some((transcoder, table))) => {
                transcoder.end_row()?;
                let head = RowsHead {
                    op: RowOp::Read,
                    first_columns: &self.present,
                    second_columns: &[],
                    skips_cascades: false,
                    needs_edits: false,
                    table_id: 0,
                    position: 0,
                    timestamp: 0,
                    first_row: 0,
                    count: 1,
                };
                let mut rows = Rows::new(
                    table,
                    &head,
                    RowData::InMemory(&self.row),
                    &mut self.buffers,
                );
                let key = rows
                    .cursor()
                    .next_row()?
                    .and_then(|mut row| Key::of_row(&mut row, Side::First, &table.layout.key));
                let transaction = &Transaction {
                    is_copy: true,
                    ..Transaction::default()
                };
                let changes = &mut Changes {
                    transaction,
                    ordinal: Ordinal {
                        index: 0,
                        last: false,
                    },
                    content: Content::Rows(rows),
                };
                each(changes, self.last_key.insert(key.ok_or(UNFIT)?))?;
                (self.count, self.bytes) = (self.count + 1, self.bytes + self.row.len() as u64);
                self.row.clear();
            }
            (_, None) => return Err(UNFIT.into()),
        }
        Ok(())
    }
}

impl SourceReader for Source {
    fn server(&mut self) -> &mut dyn RowStream {
        &mut self.connection
    }

    fn scan(&mut self, plan: &CopyPlan, each: EachRows<'_>) -> Result<(), Error> {
        let present = ChunkRange::Whole.present(plan);
        let mut rows = ChunkRows {
            plan,
            present,
            decoders: None,
            row: Vec::new(),
            buffers: RowBuffers::default(),
            last_key: None,
            count: 0,
            bytes: 0,
        };
        loop {
            let (scan, limit) = (
                Scan {
                    after: rows.last_key.clone(),
                    ..Scan::default()
                },
                self.chunk_rows(),
            );
            let is_whole = plan.layout.key.is_empty();
            let range = if is_whole {
                ChunkRange::Whole
            } else {
                ChunkRange::Next { scan, limit }
            };
            let sql = range.sql(plan, self.dialect(), false);
            self.connection.select(&sql, &mut |step| {
                rows.take(step, each)
                    .map_err(|error| error.with_remedy("Compare again, or leave the table out"))
            })?;
            self.pace.pass(rows.count, std::mem::take(&mut rows.bytes));
            if std::mem::take(&mut rows.count) < limit || is_whole {
                return Ok(());
            }
        }
    }

    fn chunk_rows(&self) -> u64 {
        self.pace.sizer.rows
    }

    fn has_rate(&self) -> bool {
        self.pace.rate.is_some()
    }

    fn pass_chunk(&mut self, rows: u64, bytes: u64) {
        self.pace.pass(rows, bytes);
    }

    fn stream(
        &mut self,
        sql: &str,
        each: &mut dyn FnMut(ResultRow) -> Result<u64, Error>,
    ) -> Result<(), Error> {
        let (pace, mut rows, mut bytes) = (&mut self.pace, 0, 0);
        self.connection.send(sql)?;
        self.connection.receive(&mut |row| {
            (rows, bytes) = (rows + 1, bytes + each(row)?);
            if rows > pace.sizer.rows {
                pace.pass(std::mem::take(&mut rows), std::mem::take(&mut bytes));
            }
            Ok(())
        })?;
        pace.pass(rows, bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_past_the_limit_is_refused_by_its_table() {
        let table = TableName {
            db: "d".into(),
            table: "t".into(),
        };
        assert!(check_row_size(&table, 256 << 20).is_ok());
        let error = check_row_size(&table, (256 << 20) + 1).unwrap_err();
        assert_eq!(
            error.cause,
            "cannot compare d.t: one of its rows has over 256 MiB"
        );
    }
}
