//! Servers that a log must not go on from. Each has transactions that are no part of the history, so
//! a reader that gets one shows that binspool has gone on.

use std::rc::Rc;

use super::Flavor;
use super::event::{self, code};
use super::gtid::{Gtid, Origin};
use super::history::{Entry, Group, History, Shape};
use super::server::Server;
use super::table::CAPTURED_DB;
use super::value::Value;
use crate::rng::Rng;

/// How much later than the true server an impostor does everything.
const DELAY: u32 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impostor {
    /// The same server, after `RESET MASTER`.
    Reset,
    /// The same server, after a restore or a crash that has lost its last commits.
    Restored,
    /// The same server, taken back with its memory, so that it goes on in the same file.
    RolledBack,
    /// The same server, whose file has lost the last event of a transaction.
    Truncated,
    /// A replica of a server that has given its last GTIDs to other transactions.
    ReusedGtids,
    /// A replica that was promoted while it was behind.
    Diverged,
    Stranger,
    /// A replica that is behind. binspool must wait for it, and not stop.
    Lagging,
    /// The same server, which has applied a transaction without logging it.
    Unlogged,
    /// The same server, with a setting under which its binlog is of no use.
    Misconfigured,
    /// The same server, whose binlog goes on with what cannot be understood.
    Unreadable,
}

impl Impostor {
    /// The kinds to draw from. A kind that only one of binspool's checks detects is listed twice.
    pub const CHOICES: [Self; 13] = [
        Self::Reset,
        Self::Restored,
        Self::RolledBack,
        Self::RolledBack,
        Self::Truncated,
        Self::ReusedGtids,
        Self::ReusedGtids,
        Self::Diverged,
        Self::Stranger,
        Self::Lagging,
        Self::Unlogged,
        Self::Misconfigured,
        Self::Unreadable,
    ];

    /// The log holds the group `fork`, and the impostor only those before it. `None` if the dialect has no such server.
    pub fn build(
        self,
        real: &Server,
        history: &History,
        fork: usize,
        rng: &mut Rng,
    ) -> Option<Server> {
        let (dialect, logged) = (history.dialect, real.places.len());
        let mut server = real.clone();
        server.clock += DELAY;
        let replica = |groups| Server::third(history, groups, real.current().checksum);
        let beyond = (logged + rng.index(3)).min(history.groups.len());
        match self {
            Self::Reset | Self::Restored => {
                let fork = if self == Self::Reset { 0 } else { fork };
                match self {
                    Self::Reset => server.reset(),
                    _ => {
                        server.roll_back(fork);
                        server.restart(false);
                    }
                }
                if dialect.galera && rng.one_in(2) {
                    server.host = "third";
                    server.settings.push(("wsrep_gtid_mode", "OFF"));
                }
                let is_purged = rng.one_in(2);
                while is_purged && server.files.len() <= real.files.len() {
                    server.restart(false);
                    server.first_file = server.files.len() - 1;
                }
                // A Galera node or a former replica that lacks transactions is taken to be catching up.
                let is_alone = !dialect.galera && real.origin == Origin::Primary;
                let end = if !is_alone || rng.one_in(2) {
                    beyond
                } else {
                    fork + 1 + rng.index(beyond - fork)
                };
                // If the later groups are the same again, only the files' numbers show the loss.
                let differing = if is_alone && is_purged && rng.one_in(2) {
                    fork + 1
                } else {
                    end
                };
                log_again(&mut server, &history.groups[fork..differing]);
                history.groups[differing..end]
                    .iter()
                    .for_each(|group| server.commit(group));
            }
            Self::RolledBack
                if fork + 1 == logged
                    && matches!(history.groups[fork].entries.last(), Some(Entry::Xid))
                    && !history.groups[fork].compressed =>
            {
                // Only the checksum of the last event differs.
                server.roll_back(fork);
                let group = &history.groups[fork];
                server.commit(&Group {
                    gtid: Gtid {
                        origin: Origin::Third,
                        ..group.gtid
                    },
                    ..group.clone()
                });
                write(&mut server, history, real, fork);
            }
            Self::Truncated if real.origin == Origin::Primary && !dialect.galera => {
                let place = &real.places[fork];
                let events = real.files[place.file]
                    .events
                    .iter()
                    .filter(|it| (place.begin..place.end).contains(&it.position));
                server.roll_back(fork);
                server.log(&history.groups[fork], events.count() - 1);
                if rng.one_in(2) {
                    server.restart(false);
                    write(&mut server, history, real, fork);
                }
            }
            Self::RolledBack => {
                server.roll_back(fork);
                log_again(&mut server, &history.groups[fork..beyond]);
            }
            Self::ReusedGtids if dialect.flavor == Flavor::MariaDb && rng.one_in(3) => {
                // Its numbers have jumped past the log's.
                server = replica(fork);
                for group in &history.groups[fork..beyond] {
                    server.commit(&Group {
                        gtid: Gtid {
                            number: group.gtid.number + 100,
                            ..group.gtid
                        },
                        ..group.clone()
                    });
                }
            }
            Self::ReusedGtids if history.has_plain_rows && rng.one_in(2) => {
                server = replica(fork);
                log_other_rows(&mut server, &history.groups[fork..beyond]);
            }
            Self::ReusedGtids => {
                server = replica(fork);
                log_again(&mut server, &history.groups[fork..beyond]);
            }
            Self::Diverged | Self::Stranger if !dialect.galera => {
                server = replica(if self == Self::Stranger { 0 } else { fork });
                (0..rng.skewed(logged as u64 + 2))
                    .for_each(|_| write(&mut server, history, real, fork));
                if self == Self::Stranger && dialect.flavor == Flavor::MySql && rng.one_in(2) {
                    server.settings.push(("read_only", "ON"));
                }
            }
            Self::Lagging if dialect.gtids && fork > 0 => {
                server = replica(fork);
                // With a write of its own, only `read_only` says that it still replicates.
                if rng.one_in(2) {
                    server.settings.push(("read_only", "ON"));
                    if dialect.flavor == Flavor::MySql {
                        write(&mut server, history, real, fork);
                    }
                }
            }
            Self::Unlogged if !dialect.galera => {
                server.settings.push(("log_slave_updates", "OFF"));
                if !dialect.gtids || rng.one_in(3) {
                    server.settings.push(("replicas_running", "1"));
                } else {
                    let gtid = server.executed.next(
                        dialect.flavor,
                        Origin::Third,
                        history.groups[fork].gtid.lane,
                    );
                    server.executed.add(gtid);
                    server.unlogged = Some(gtid);
                }
                write(&mut server, history, real, fork);
            }
            Self::Misconfigured => {
                let old = if dialect.flavor == Flavor::MySql {
                    "5.6.51"
                } else {
                    "10.1.48-MariaDB"
                };
                let settings = [
                    ("log_bin", "OFF"),
                    ("binlog_format", "MIXED"),
                    ("version", old),
                    ("binlog_storage_engine", "innodb"),
                    ("grants", "SELECT"),
                    ("password", "expired"),
                    ("session_variables", "unknown"),
                    ("binlog_ignore_db", CAPTURED_DB),
                    ("binlog_do_db", "other"),
                    ("binlog_do_db", "SHOP"),
                ];
                server.settings.push(rng.pick(&settings));
                if rng.one_in(8) {
                    server.settings = vec![
                        ("binlog_ignore_db", "SHOP"),
                        ("lower_case_table_names", "1"),
                    ];
                }
                write(&mut server, history, real, fork);
            }
            Self::Unreadable => {
                let mut group = own_write(&server, history, real, fork);
                // The log keeps its first event, which the next impostor must not have too.
                group.timestamp += DELAY;
                match rng.below(10) {
                    0 => server.note(code::INCIDENT, 0, vec![1, 0, 0]),
                    // A dump by GTID would pass over it.
                    1 if !dialect.gtids => server.note(99, 0, vec![0; 8]),
                    // The next transaction starts before this one has ended.
                    2 => drop(server.log(&group, group.entries.len())),
                    3 => {
                        group.entries.retain(|it| !matches!(it, Entry::Map(_)));
                        server.commit(&group);
                    }
                    4 => {
                        drop_last_column(&mut group);
                        server.commit(&group);
                    }
                    5 => {
                        cut_last_row(&mut group, dialect.flavor);
                        server.commit(&group);
                    }
                    // An event follows the end of a compressed transaction.
                    6 if dialect.flavor == Flavor::MySql => {
                        group.entries.extend_from_within(..);
                        server.commit(&Group {
                            compressed: true,
                            ..group
                        });
                    }
                    // MySQL never streams a torn event, so this is damage.
                    7 if !dialect.gtids => server.tear(&group, 1, true),
                    8 => server.commit(&Group {
                        shape: Shape::Ddl,
                        entries: vec![Entry::Query("ROLLBACK TO `a`".into())],
                        ..group
                    }),
                    _ => {
                        let entries = ["SAVEPOINT `b`", "ROLLBACK TO `a`"]
                            .map(|sql| Entry::Query(sql.into()));
                        group
                            .entries
                            .splice(..0, entries.into_iter().skip(rng.index(2)));
                        server.commit(&group);
                    }
                }
                write(&mut server, history, real, fork);
            }
            Self::Truncated | Self::Diverged | Self::Stranger | Self::Lagging | Self::Unlogged => {
                return None;
            }
        }
        Some(server)
    }
}

/// Drops the last column from the group's rows, but not from their table map.
fn drop_last_column(group: &mut Group) {
    for entry in &mut group.entries {
        if let Entry::Rows { rows, .. } = entry {
            let rows = Rc::make_mut(rows);
            Rc::make_mut(&mut rows.table).columns.pop();
            rows.images[1] &= rows.table.all_columns();
        }
    }
}

fn cut_last_row(group: &mut Group, flavor: Flavor) {
    for entry in &mut group.entries {
        if let Entry::Rows { rows, .. } = entry {
            let ((code, tape), mut body) =
                (event::rows_body(rows, true, flavor, false), Vec::new());
            tape.play(|piece| body.extend_from_slice(piece));
            body.pop();
            *entry = Entry::Raw(code, body);
        }
    }
}

/// Logs other transactions under the same GTIDs, with the same sizes.
fn log_again(server: &mut Server, groups: &[Group]) {
    for group in groups {
        server.commit(&Group {
            timestamp: group.timestamp + DELAY,
            ..group.clone()
        });
    }
}

/// Logs other rows under the same GTIDs, in the same seconds.
pub fn log_other_rows(server: &mut Server, groups: &[Group]) {
    for group in groups {
        let (mut group, mut has_rows) = (group.clone(), false);
        for entry in &mut group.entries {
            if let Entry::Rows { rows, .. } = entry {
                for item in Rc::make_mut(rows).script.iter_mut().flatten() {
                    if let Some(id) = Rc::make_mut(&mut item.values).first_mut() {
                        (*id, has_rows) = (Value::Number(i128::from(item.id) + 5000), true);
                    }
                }
            }
        }
        group.timestamp += if has_rows { 0 } else { DELAY };
        server.commit(&group);
    }
}

/// An insert into a table that DDL never touches, in the lane of the group `fork`.
fn own_write(server: &Server, history: &History, real: &Server, fork: usize) -> Group {
    let lane = history.groups[fork].gtid.lane;
    Group {
        gtid: server
            .executed
            .next(history.dialect.flavor, server.origin, lane),
        timestamp: real.clock + DELAY,
        ..history.groups[history.groups.len() - 1].clone()
    }
}

fn write(server: &mut Server, history: &History, real: &Server, fork: usize) {
    server.commit(&own_write(server, history, real, fork));
}
