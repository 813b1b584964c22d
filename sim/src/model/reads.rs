//! The server's answers to a snapshot. As on real ones, a transaction is in the binlog first, then
//! visible, and only then said to be.

use super::Flavor;
use super::contents::{Contents, Item};
use super::history::{Shape, Xid};
use super::kind::Kind;
use super::packet::Outbox;
use super::source::Source;
use super::table::{CAPTURED_DB, STOCK};
use super::tape::Tape;
use super::value::Value;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, reached};

const MOST_LAG: usize = 4;

/// How many of the logged groups have come how far. Each question lets a little time pass.
#[derive(Clone, Debug)]
pub struct Lag {
    rng: Rng,
    /// How many more selects may go wrong.
    pub spoiled_reads: u64,
    visible: usize,
    announced: usize,
    /// An older server has announced the last visible group, an XA commit, and the engine does not have it yet.
    is_xa_pending: bool,
}

impl Lag {
    pub fn new(rng: Rng) -> Self {
        Self {
            rng,
            spoiled_reads: 0,
            visible: 0,
            announced: 0,
            is_xa_pending: false,
        }
    }

    /// A login takes longer than any commit.
    pub fn settle(&mut self, logged: usize) {
        (self.visible, self.announced, self.is_xa_pending) = (logged, logged, false);
    }

    fn pass_time(&mut self, source: &Source) {
        let (groups, logged) = (&source.history.groups, source.server().places.len());
        // DDL holds a lock that a SELECT waits for.
        let past_ddl = groups[..logged]
            .iter()
            .rposition(|it| matches!(it.shape, Shape::Ddl | Shape::CreateAsSelect))
            .map_or(0, |at| at + 1);
        let oldest = logged.saturating_sub(MOST_LAG);
        let visible =
            (self.visible + self.rng.pick(&[0, 0, 0, 1, 2])).clamp(oldest.max(past_ddl), logged);
        if visible != self.visible {
            let is_xa = matches!(groups[visible.max(1) - 1].shape, Shape::XaEnd(_));
            self.is_xa_pending = is_xa && source.history.dialect.has_old_statements();
        } else if self.rng.one_in(5) {
            self.is_xa_pending = false;
        }
        self.visible = visible;
        self.announced = (self.announced + self.rng.pick(&[0, 1, 3, 3])).clamp(oldest, visible);
    }

    fn pending_xa(&self, source: &Source) -> Option<Xid> {
        match source
            .history
            .groups
            .get(self.visible.checked_sub(1)?)?
            .shape
        {
            Shape::XaEnd(xid) if self.is_xa_pending => Some(xid),
            _ => None,
        }
    }
}

/// Returns `None` for SQL that is not a snapshot's.
pub fn answer(sql: &str, source: &Source, out: &mut Outbox) -> Option<()> {
    let (server, lag) = (source.server(), &mut *source.lag.borrow_mut());
    let mariadb = server.dialect.flavor == Flavor::MariaDb;
    let (id, mode) = (
        server.origin.server_id().to_string(),
        if server.dialect.gtids { "ON" } else { "OFF" },
    );
    lag.pass_time(source);
    match (sql, mariadb) {
        ("SELECT @@server_uuid, @@server_id, @@global.gtid_mode", false)
        | (
            "SELECT @@global.server_id, @@global.server_id, 'ON', CONCAT(@@hostname, ':', @@port)",
            true,
        ) => {
            lag.settle(server.places.len());
            let name = if mariadb {
                &id
            } else {
                server.origin.uuid_text()
            };
            out.result(
                ["name", "id", "mode", "node"],
                [[
                    Some(name),
                    Some(&id),
                    Some(mode),
                    Some(&format!("{}:3306", server.host)),
                ]],
            );
        }
        ("SELECT @@global.gtid_mode, @@global.gtid_executed", false) => {
            let mut executed = super::gtid::Executed::default();
            source.history.groups[..lag.announced]
                .iter()
                .for_each(|it| executed.add(it.gtid));
            out.result(
                ["mode", "executed"],
                [[Some(mode), Some(&executed.mysql_text())]],
            );
        }
        ("SHOW STATUS LIKE 'binlog_snapshot_%'", true) => {
            let (file, offset) = match server.places.get(lag.announced) {
                Some(next) => (&server.files[next.file], next.begin),
                None => (server.current(), server.current().end),
            };
            let offset = offset.to_string();
            let rows = [
                ("Binlog_snapshot_file", &file.name),
                ("Binlog_snapshot_position", &offset),
            ];
            out.result(
                ["Variable_name", "Value"],
                rows.map(|(name, value)| [Some(name), Some(&**value)]),
            );
        }
        ("XA RECOVER", _) if server.dialect.has_old_statements() => {
            let pending = lag
                .pending_xa(source)
                .map(|xid| char::from(xid.0).to_string());
            pending.iter().for_each(|_| count(Path::XaNotVisible));
            let rows = pending
                .iter()
                .map(|data| [Some("1"), Some("1"), Some("0"), Some(&**data)]);
            out.result(["formatID", "gtrid_length", "bqual_length", "data"], rows);
        }
        _ if sql == server.dialect.binlog_status_query() => {
            let end = server.current().end.to_string();
            out.result(
                ["File", "Position"],
                [[Some(&*server.current().name), Some(&end)]],
            );
        }
        _ if sql.contains("TABLE_ROWS") => {
            let hex = |name: &str| {
                name.bytes()
                    .map(|byte| format!("{byte:02X}"))
                    .collect::<String>()
            };
            let named = source
                .database()
                .iter()
                .map(|it| (it.table.db, &*it.table.name))
                .chain(
                    server
                        .setting("keyless_table")
                        .map(|name| (CAPTURED_DB, name)),
                )
                .filter(|(_, name)| sql.ends_with(&format!("X'{}'", hex(name))));
            let rows = named.map(|(db, name)| [Some(db), Some(name), Some("10")]);
            out.result(["TABLE_SCHEMA", "TABLE_NAME", "TABLE_ROWS"], rows);
        }
        _ => return None,
    }
    Some(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// An error follows half of the rows.
    Killed,
    /// Likewise, with an error that does not say that it will pass.
    Failed,
    Unanswered,
    /// It has one row more than its limit.
    Surplus,
    /// Its key comes as text.
    OtherType,
}

/// A prepared statement. The model knows only what a snapshot asks of a table with an `int` key.
#[derive(Debug)]
pub struct Select {
    columns: Vec<String>,
    table: String,
    /// If there are any, the key must be one of them.
    keys: Vec<i32>,
    above: Option<i32>,
    up_to: Option<i32>,
    is_descending: bool,
    limit: usize,
    locks: bool,
}

impl Select {
    pub fn parse(sql: &str) -> Option<Self> {
        let sql = sql
            .strip_prefix("SELECT ")?
            .trim_start_matches("SQL_NO_CACHE ");
        let (columns, rest) = sql.split_once(" FROM `shop`.`")?;
        let (table, rest) = rest.split_once("` FORCE INDEX (PRIMARY)")?;
        let numbers = |before: &str| -> Option<Vec<i32>> {
            let number = |text: &str| text.split([' ', ')']).next()?.parse().ok();
            rest.split(before).skip(1).map(number).collect()
        };
        let select = Self {
            columns: columns
                .split(", ")
                .map(|name| name.split('`').nth(1).unwrap_or(name).to_owned())
                .collect(),
            table: table.to_owned(),
            keys: numbers("`id` = ")?,
            above: numbers("`id` > ")?.pop(),
            up_to: numbers("`id` <= ")?.pop(),
            is_descending: rest.contains("ORDER BY `id` DESC"),
            limit: numbers(" LIMIT ")?
                .pop()
                .map_or(usize::MAX, |limit| limit as usize),
            locks: rest.ends_with(" LOCK IN SHARE MODE"),
        };
        let comparisons = select.keys.len() + select.above.iter().chain(&select.up_to).count();
        (rest.matches("`id`").count() == comparisons + rest.matches("ORDER BY").count())
            .then_some(select)
    }

    /// Answers that it is prepared or, if it `runs`, with its rows. False after an error.
    pub fn answer(&self, mut runs: Option<Ending>, source: &Source, out: &mut Outbox) -> bool {
        let lag = &mut *source.lag.borrow_mut();
        lag.pass_time(source);
        let logged = source.server().places.len();
        let seen = if self.locks {
            logged
        } else {
            lag.visible - usize::from(lag.is_xa_pending)
        };
        assert!(self.table.starts_with(STOCK), "only those are copied");
        if source.server().setting("select").is_some() {
            out.error(1142, "SELECT command denied");
            return false;
        }
        let mut tables = source.history.stock(seen);
        let Some(stock) = tables.find(|it| it.table.name == self.table) else {
            out.error(1146, "Table doesn't exist");
            return false;
        };
        let position = |name: &String| stock.table.columns.iter().position(|it| it.name == *name);
        let Some(columns) = self
            .columns
            .iter()
            .map(position)
            .collect::<Option<Vec<_>>>()
        else {
            out.error(1054, "Unknown column");
            return false;
        };
        if runs == Some(Ending::Whole) && lag.spoiled_reads > 0 && lag.rng.one_in(3) {
            lag.spoiled_reads -= 1;
            runs = Some(lag.rng.pick(&[
                Ending::Killed,
                Ending::Failed,
                Ending::Unanswered,
                Ending::Surplus,
                Ending::OtherType,
            ]));
            reached!(Path::ReadSpoiled, "server: the select ends as {runs:?}");
        }
        match runs {
            Some(Ending::Unanswered) => return true,
            Some(_) => out.message(&[&[columns.len() as u8]]),
            None => out.message(&[&[0, 7, 0, 0, 0, columns.len() as u8, 0, 0, 0, 0, 0, 0]]),
        }
        for &index in &columns {
            let column = &stock.table.columns[index];
            let kind = if index == 0 && runs == Some(Ending::OtherType) {
                Kind::Latin1
            } else {
                column.kind
            };
            out.column(&column.name, kind.sent_as());
        }
        out.eof();
        if let Some(ending) = runs {
            if seen < logged {
                reached!(
                    Path::ReadBehindBinlog,
                    "server: reads as of {seen} of {logged} groups"
                );
            }
            self.send_rows(stock, &columns, ending, out);
        }
        true
    }

    fn send_rows(&self, stock: &Contents, columns: &[usize], ending: Ending, out: &mut Outbox) {
        count(match self {
            Self { locks: true, .. } => Path::LockingRead,
            Self { keys, .. } if !keys.is_empty() => Path::ReadAgain,
            _ => Path::ChunkRead,
        });
        let matches = |item: &&Item| {
            (self.keys.is_empty() || self.keys.contains(&item.id))
                && self.above.is_none_or(|above| item.id > above)
                && self.up_to.is_none_or(|up_to| item.id <= up_to)
        };
        let mut items: Vec<_> = stock.items.values().filter(matches).collect();
        if self.is_descending {
            items.reverse();
        }
        items.truncate(self.limit);
        match ending {
            Ending::Killed | Ending::Failed => items.truncate(items.len() / 2),
            Ending::Surplus if items.len() == self.limit => items.push(items[0]),
            _ => {}
        }
        for item in items {
            // The bitmap of NULLs starts at the third bit of the second byte.
            let mut row = Tape::from(vec![0; 1 + (columns.len() + 2).div_ceil(8)]);
            for (bit, &at) in (2..).zip(columns) {
                row.bytes[1 + bit / 8] |=
                    u8::from(matches!(item.values[at], Value::Null)) << (bit % 8);
                item.values[at].put_selected(stock.table.columns[at].kind, &mut row);
            }
            out.message(&[&row.bytes]);
        }
        match ending {
            Ending::Killed => out.killed(),
            Ending::Failed => out.error(1030, "Got error 168 from storage engine"),
            _ => out.eof(),
        }
    }
}
