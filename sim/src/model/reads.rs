//! The server's answers to a snapshot. As on real ones, a transaction is in the binlog first, then
//! visible to reads, and only then reported as executed.

use std::cmp::Ordering;
use std::rc::Rc;

use super::Flavor;
use super::contents::{Contents, Item};
use super::history::{Shape, Xid};
use super::kind::Kind;
use super::packet::Outbox;
use super::source::Source;
use super::table::{CAPTURED_DB, Column, KEYLESS, KEYLESS_ROWS, Partitions, Table};
use super::tape::Tape;
use super::value::Value;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, reached};

const MOST_LAG: usize = 4;

/// How many of the logged groups are visible to reads, and how many are reported as executed.
/// Both may advance with each query.
#[derive(Clone, Debug)]
pub struct Lag {
    rng: Rng,
    /// How many more selects may go wrong.
    pub spoiled_reads: u64,
    visible: usize,
    announced: usize,
    /// An older server has announced the last visible group, an XA commit, and the engine does not have it yet.
    is_xa_pending: bool,
    /// Counts the transactions that hold locks: each keeps a clone.
    locks: Rc<()>,
}

/// What a connection's open transaction reads.
#[derive(Debug, Default)]
pub enum View {
    #[default]
    None,
    /// A consistent snapshot that sees this many groups.
    Consistent(usize),
    /// The server logs nothing from its locking read on.
    Locking(Option<Rc<()>>),
}

impl Lag {
    pub fn new(rng: Rng) -> Self {
        Self {
            rng,
            spoiled_reads: 0,
            visible: 0,
            announced: 0,
            is_xa_pending: false,
            locks: Rc::default(),
        }
    }

    pub fn has_locks(&self) -> bool {
        Rc::strong_count(&self.locks) > 1
    }

    /// Makes every logged group visible, since a login takes longer than any commit.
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
pub fn answer(sql: &str, source: &Source, view: &mut View, out: &mut Outbox) -> Option<()> {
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
        ("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY", _) => {
            reached!(
                Path::ViewTaken,
                "server: takes a view of {} groups",
                lag.visible
            );
            *view = View::Consistent(lag.visible - usize::from(lag.is_xa_pending && !mariadb));
            out.ok();
        }
        ("START TRANSACTION", _) => {
            count(Path::TableLocked);
            *view = View::Locking(None);
            out.ok();
        }
        ("COMMIT AND NO CHAIN NO RELEASE", _) if server.setting("password").is_none() => {
            *view = View::None;
            out.ok();
        }
        ("SHOW GLOBAL STATUS LIKE 'Opened_table_definitions'", true) => {
            out.result(["name", "value"], [[Some("opened"), Some("1")]])
        }
        _ if sql.starts_with("SELECT 1 FROM") => {
            let is_named = |name: &str| sql.contains(&format!("`.`{name}` "));
            match is_named(KEYLESS) || source.database().iter().any(|it| is_named(&it.table.name)) {
                true => out.result(["1"], [[None]; 0]),
                false => out.error(1146, "Table doesn't exist"),
            }
        }
        ("SHOW STATUS LIKE 'binlog_snapshot_%'", true) => {
            let groups = if let View::Consistent(groups) = view {
                *groups
            } else {
                lag.announced
            };
            let (file, offset) = match server.places.get(groups) {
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
    /// Like `Killed`, but the error is not a transient one.
    Failed,
    Unanswered,
    /// It has one row more than its limit.
    Surplus,
    /// Its key comes as text.
    OtherType,
}

/// A prepared statement. The model knows only what a snapshot asks of a table whose key has integers.
#[derive(Debug)]
pub struct Select {
    columns: Vec<String>,
    table: String,
    condition: String,
    is_descending: bool,
    limit: usize,
    locks: bool,
}

/// Evaluates comparisons that `AND`, `OR` and parentheses join, up to the end of their level.
fn holds<'a>(words: &mut impl Iterator<Item = &'a str>, value: &impl Fn(&str) -> i128) -> bool {
    let (mut any, mut all) = (false, true);
    while let Some(word) = words.next() {
        match word {
            ")" => break,
            "(" => all &= holds(words, value),
            "AND" => {}
            "OR" => (any, all) = (any || all, true),
            name => {
                let (operator, number) = words
                    .next()
                    .zip(words.next())
                    .expect("a comparison has three words");
                all &= operator.contains(
                    match value(name.trim_matches('`'))
                        .cmp(&number.parse().expect("it is an integer"))
                    {
                        Ordering::Less => '<',
                        Ordering::Equal => '=',
                        Ordering::Greater => '>',
                    },
                );
            }
        }
    }
    any || all
}

/// What [`KEYLESS`] holds.
fn keyless() -> Contents {
    let id = Column {
        name: "id".into(),
        named_at: 0,
        kind: Kind::Int(4),
        excluded: false,
        is_key: false,
    };
    let item = |id| {
        (
            id,
            Item {
                id,
                values: [Value::Number(7)].into(),
                written_at: 0,
            },
        )
    };
    Contents {
        table: Rc::new(Table {
            db: CAPTURED_DB,
            name: KEYLESS.into(),
            serial: 0,
            id: 0,
            columns: vec![id],
            partitions: Partitions::None,
        }),
        items: (0..KEYLESS_ROWS).map(item).collect(),
    }
}

impl Select {
    pub fn parse(sql: &str) -> Option<Self> {
        let sql = sql
            .strip_prefix("SELECT ")?
            .trim_start_matches("SQL_NO_CACHE ");
        let (columns, rest) = sql.split_once(" FROM `")?;
        let (table, rest) = rest.split_once("`.`")?.1.split_once('`')?;
        let unlocked = rest.trim_end_matches(" LOCK IN SHARE MODE");
        let (ordered, limit) = unlocked.split_once(" LIMIT ").unwrap_or((unlocked, ""));
        let (found, order) = ordered.split_once(" ORDER BY ").unwrap_or((ordered, ""));
        Some(Self {
            columns: columns
                .split(", ")
                .map(|name| name.split('`').nth(1).unwrap_or(name).to_owned())
                .collect(),
            table: table.to_owned(),
            condition: found
                .split_once(" WHERE ")
                .unwrap_or_default()
                .1
                .replace('(', "( ")
                .replace(')', " )"),
            is_descending: order.starts_with("`id` DESC"),
            limit: limit.parse().unwrap_or(usize::MAX),
            locks: unlocked != rest,
        })
    }

    /// Answers that it is prepared or, if it `runs`, with its rows. False after an error.
    pub fn answer(
        &self,
        mut runs: Option<Ending>,
        source: &Source,
        view: &mut View,
        out: &mut Outbox,
    ) -> bool {
        let lag = &mut *source.lag.borrow_mut();
        lag.pass_time(source);
        let logged = source.server().places.len();
        if let View::Locking(locks) = view {
            *locks = Some(lag.locks.clone());
        }
        let seen = match view {
            View::Consistent(groups) => *groups,
            _ if self.locks => logged,
            _ => lag.visible - usize::from(lag.is_xa_pending),
        };
        if source.server().setting("select").is_some() {
            out.error(1142, "SELECT command denied");
            return false;
        }
        let keyless = (self.table == KEYLESS).then(keyless);
        let mut tables = source.history.tables(seen).chain(&keyless);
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
            Self {
                limit: usize::MAX,
                condition,
                ..
            } if !condition.is_empty() => Path::ReadAgain,
            _ => Path::ChunkRead,
        });
        let matches = |item: &&Item| {
            holds(&mut self.condition.split_whitespace(), &|name| match stock
                .table
                .columns
                .iter()
                .position(|it| it.name == name)
                .map(|at| item.values[at])
            {
                Some(Value::Number(number)) => number,
                other => panic!("the server cannot compare {name}, which is {other:?}"),
            })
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
