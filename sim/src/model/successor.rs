//! What may become of a server between two processes of binspool, other than an [`Impostor`](super::impostor::Impostor).

use std::rc::Rc;

use super::Flavor;
use super::contents::Contents;
use super::gtid::{Gtid, LANES, Origin};
use super::history::{Entry, Group, History, Shape};
use super::kind::Kind;
use super::server::Server;
use super::table::Column;
use super::value::Value;
use crate::rng::Rng;

/// Session ids. The model's queries use the old one, and binspool's connection id (9) lies between the two.
const OLD_SESSION: u32 = 7;
const NEW_SESSION: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Succession {
    /// The same server. It has lost the log's open transaction, if there is one.
    Same,
    /// The same server, without the files that the log has read.
    Purged,
    /// The same server, which has deleted one of the log's domains.
    DeletedDomain,
    /// The same Galera node, with writes that it keeps to itself.
    LocalWrites,
    /// The same Galera node, which gets no more of its cluster's writes.
    LeftCluster,
    /// The same server, which has added a column without logging that.
    UnloggedDdl,
    /// The same server, on which a table is truncated that may be a temporary one.
    Truncation,
    /// The same server, which lists no file for now.
    NoFiles,
    Replica,
    /// It logs no row that a savepoint has taken back.
    TidyReplica,
    /// It logs each change under its own time.
    RetimedReplica,
    /// Its filters have left out the log's last transaction.
    FilteredReplica,
    /// It has logged a write of its own before the log's last transactions.
    ReorderedReplica,
    ReplicaWithoutGtids,
}

impl Succession {
    /// An impostor can be made of the server that one of these leaves.
    pub const PLAIN: [Self; 6] = [
        Self::Same,
        Self::Purged,
        Self::DeletedDomain,
        Self::DeletedDomain,
        Self::Replica,
        Self::Replica,
    ];
    pub const OTHERS: [Self; 10] = [
        Self::UnloggedDdl,
        Self::Truncation,
        Self::NoFiles,
        Self::TidyReplica,
        Self::TidyReplica,
        Self::RetimedReplica,
        Self::FilteredReplica,
        Self::ReorderedReplica,
        Self::ReorderedReplica,
        Self::ReplicaWithoutGtids,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    GoOn,
    Stop,
    Wait,
}

/// A server, and the history of a log that has read all of it.
#[derive(Clone)]
pub struct Successor {
    pub server: Server,
    /// The server's groups and one more, which is the template for each new write.
    pub history: History,
    /// How many changes the log has yet to get.
    pub news: u64,
    /// The lanes that take writes.
    lanes: Vec<usize>,
}

impl Successor {
    /// The server as it was before it logged the group `end`.
    pub fn before(end: usize, server: &Server, history: &History) -> Self {
        let mut server = server.clone();
        server.first_file = 0;
        if end < server.places.len() {
            server.roll_back(end);
        }
        let groups = history.groups[..end].iter().chain(history.groups.last());
        let has_lanes = history.groups.iter().any(|it| it.gtid.lane > 0);
        let mut successor = Self {
            server,
            history: History {
                groups: groups.cloned().collect(),
                steps: Vec::new(),
                states: vec![history.states[end].clone()],
                ..*history
            },
            news: 0,
            lanes: (0..if has_lanes { LANES } else { 1 }).collect(),
        };
        successor.renew_pattern(0);
        successor
    }

    /// Whether the last transactions mean the same on every server.
    pub fn is_comparable(&self) -> bool {
        !self.history.dialect.galera || self.history.groups.iter().all(|it| it.gtid.lane == 0)
    }

    /// The write that the server would log next in this lane.
    pub fn renew_pattern(&mut self, lane: usize) -> Group {
        let (server, groups) = (&self.server, &mut self.history.groups);
        let pattern = groups.last_mut().expect("there is a pattern");
        pattern.gtid = server
            .executed
            .next(server.dialect.flavor, server.origin, lane);
        pattern.timestamp = server.clock + 1;
        pattern.clone()
    }

    pub fn commit(&mut self, group: Group, changes: u64) {
        self.server.commit(&group);
        self.history
            .groups
            .insert(self.history.groups.len() - 1, group);
        self.news += changes;
        self.renew_pattern(self.lanes[0]);
    }

    pub fn write(&mut self, lane: usize) {
        let group = self.renew_pattern(lane);
        self.commit(group, 1);
    }

    /// Logs DDL that gives one line.
    pub fn state(&mut self, sql: String) {
        self.commit_alone(Entry::Query(sql), 1);
    }

    fn commit_alone(&mut self, entry: Entry, changes: u64) {
        let pattern = self.renew_pattern(self.lanes[0]);
        self.commit(
            Group {
                shape: Shape::Ddl,
                entries: vec![entry],
                ..pattern
            },
            changes,
        );
    }

    /// `None` if this server has no such successor.
    pub fn succeed(&mut self, succession: Succession, rng: &mut Rng) -> Option<Duty> {
        let dialect = self.history.dialect;
        let duty = match succession {
            Succession::Same => Duty::GoOn,
            Succession::Purged => {
                self.server.rotate_and_purge();
                if dialect.gtids {
                    Duty::GoOn
                } else {
                    Duty::Stop
                }
            }
            Succession::DeletedDomain => self.delete_domain(rng)?,
            Succession::LocalWrites if dialect.galera => {
                self.server.settings.push(("gtid_domain_id", "1"));
                self.write(1);
                Duty::GoOn
            }
            // With no other host to turn to, what it holds is still worth reading.
            Succession::LeftCluster if dialect.galera => {
                self.server.settings.push(("membership", "left"));
                Duty::GoOn
            }
            Succession::LocalWrites | Succession::LeftCluster => return None,
            Succession::UnloggedDdl => self.add_column(rng),
            Succession::Truncation => self.truncate(rng)?,
            Succession::NoFiles => {
                self.server.settings.push(("files", "none"));
                Duty::Wait
            }
            _ => self.replicate(succession, rng)?,
        };
        for _ in 0..rng.below(3) {
            self.write(rng.pick(&self.lanes));
        }
        self.renew_pattern(self.lanes[0]);
        Some(duty)
    }

    fn delete_domain(&mut self, rng: &mut Rng) -> Option<Duty> {
        let (server, dialect) = (&mut self.server, self.history.dialect);
        let lasts: Vec<_> = server.executed.position().collect();
        if dialect.flavor != Flavor::MariaDb
            || dialect.galera
            || dialect.omits_updates
            || lasts.len() < 2
        {
            return None;
        }
        let last = rng.pick(&lasts);
        server.rotate_and_purge();
        server.delete_domain(last.lane);
        self.lanes.retain(|&lane| lane != last.lane);
        if rng.one_in(2) {
            return Some(Duty::GoOn);
        }
        // Only its position as a replica can now show how the domain has ended.
        server.first_file = server.files.len() - 1;
        server.unlogged = rng.one_in(2).then_some(last);
        Some(server.unlogged.map_or(Duty::Stop, |_| Duty::GoOn))
    }

    /// A domain that the log has seen deleted may be made anew.
    pub fn reopen_lanes(&mut self) {
        if self.server.deletion_file.is_some() {
            self.lanes = (0..LANES).collect();
        }
    }

    fn add_column(&mut self, rng: &mut Rng) -> Duty {
        self.write(self.lanes[0]);
        let mut table = Rc::unwrap_or_clone(self.history.states[0][0].table.clone());
        table.id += 1000;
        table.columns.push(Column {
            name: format!("unlogged{}", table.columns.len()),
            named_at: 0,
            kind: Kind::Date,
            excluded: false,
            is_key: false,
        });
        let table = Rc::new(table);
        let pattern = self.history.groups.last_mut().expect("there is a pattern");
        pattern.move_rows(&table);
        for entry in &mut pattern.entries {
            if let Entry::Rows { rows, .. } = entry {
                let values = &mut Rc::make_mut(rows).script[0][1].values;
                *values = values.iter().copied().chain([Value::Null]).collect();
            }
        }
        self.write(self.lanes[0]);
        // The column may be gone again, and then only a table map with names tells of it.
        if self.history.dialect.full_metadata || rng.one_in(2) {
            self.history.states[0][0] = Contents::empty(table);
            return Duty::GoOn;
        }
        Duty::Stop
    }

    fn truncate(&mut self, rng: &mut Rng) -> Option<Duty> {
        let name = self.history.states[0][0].table.name.clone();
        let (is_hidden, restarts) = (rng.one_in(2), rng.one_in(2));
        // An earlier restart may have ended the old sessions.
        if self.server.files.iter().any(|it| it.follows_start) && !restarts && !is_hidden {
            return None;
        }
        // Past a torn file the log finds its place by GTIDs, and so does not see the restart.
        if restarts && self.server.files.iter().any(|it| it.torn > 0) {
            return None;
        }
        let session = if is_hidden { NEW_SESSION } else { OLD_SESSION };
        let query = |sql| Entry::SessionQuery { sql, session };
        if is_hidden {
            self.commit_alone(query(format!("CREATE TEMPORARY TABLE {name} (id INT)")), 0);
        }
        if restarts {
            self.server.restart(true);
        } else if rng.one_in(2) {
            self.server.rotate(self.server.current().checksum);
        }
        self.commit_alone(query(format!("TRUNCATE TABLE {name}")), restarts.into());
        Some(if is_hidden || restarts {
            Duty::GoOn
        } else {
            Duty::Stop
        })
    }

    fn replicate(&mut self, succession: Succession, rng: &mut Rng) -> Option<Duty> {
        let dialect = self.history.dialect;
        let is_mariadb = dialect.flavor == Flavor::MariaDb;
        let mut groups = self.history.groups[..self.history.groups.len() - 1].to_vec();
        let (last, mut duty) = (groups.len() - 1, Duty::GoOn);
        let role = if self.server.host == "second" {
            Origin::Primary
        } else {
            Origin::Replica
        };
        let mut replica = Server::new(role, &self.history, self.server.current().checksum);
        // Its files must not pass for those of the server that had its name before.
        replica.clock = self.server.clock;
        replica.reset();
        match succession {
            Succession::TidyReplica => (0..)
                .zip(&mut groups)
                .for_each(|(index, group)| tidy(group, index)),
            Succession::RetimedReplica if is_mariadb => {
                replica.settings.push(("secure_timestamp", "YES"));
                groups.iter_mut().for_each(|group| group.timestamp += 7);
            }
            Succession::FilteredReplica
                if groups[last].shape == Shape::Transaction && self.is_comparable() =>
            {
                let (gtid, mut next) = (
                    groups[last].gtid,
                    self.renew_pattern(groups[last].gtid.lane),
                );
                next.gtid = Gtid {
                    number: gtid.number + 1,
                    ..gtid
                };
                groups[last].entries = vec![Entry::Query("COMMIT".into())];
                groups.truncate(last + usize::from(!is_mariadb));
                groups.push(next);
                self.news += 1;
            }
            Succession::ReorderedReplica
                if role == Origin::Replica
                    && dialect.gtids
                    && !dialect.galera
                    && !dialect.is_old =>
            {
                let (at, lane) = (last - rng.index(last.min(4) + 1), rng.index(LANES));
                if is_mariadb && groups[at..].iter().any(|it| it.gtid.lane == lane)
                    || !self.lanes.contains(&lane)
                {
                    return None;
                }
                let mut own = self.renew_pattern(lane);
                own.gtid = self.server.executed.next(dialect.flavor, role, lane);
                groups.insert(at, own);
                self.news += 1;
            }
            Succession::ReplicaWithoutGtids if !is_mariadb => {
                replica.settings.push(("gtid_mode", "OFF"));
                duty = Duty::Stop;
            }
            Succession::Replica => {}
            _ => return None,
        }
        if dialect.galera {
            groups.retain(|it| it.gtid.lane == 0);
            if !self.is_comparable() || rng.one_in(2) && succession != Succession::Replica {
                let (lane, text) = rng.pick(&[(1, "1"), (2, "2")]);
                replica.settings.push(("gtid_domain_id", text));
                let mut own = self.renew_pattern(lane);
                own.gtid.number = rng.range(1..=3);
                groups.insert(rng.index(groups.len() + 1), own);
            }
        }
        for (left, group) in (0..groups.len()).rev().zip(&groups) {
            if left < 4 && rng.one_in(3) {
                replica.rotate(replica.current().checksum);
            }
            if left == 0
                && is_mariadb
                && succession == Succession::Replica
                && group.shape == Shape::Transaction
                && rng.one_in(4)
            {
                replica.tear(group, 1 + rng.index(2), rng.one_in(2));
            }
            replica.commit(group);
        }
        if succession == Succession::Replica && rng.one_in(4) {
            replica.rotate_and_purge();
        }
        self.server = replica;
        Some(if dialect.gtids && !dialect.is_lone_node {
            duty
        } else {
            Duty::Stop
        })
    }
}

/// Leaves a transaction only the rows that take effect.
fn tidy(group: &mut Group, index: usize) {
    if group.shape != Shape::Transaction
        || !group
            .entries
            .iter()
            .any(|it| matches!(it, Entry::Query(sql) if sql.starts_with("ROLLBACK TO")))
    {
        return;
    }
    let mut entries = Vec::new();
    for change in group.committed.iter().filter(|it| it.group == index) {
        if let Entry::Rows { rows, .. } = &group.entries[change.entry] {
            entries.extend([
                Entry::Map(rows.table.clone()),
                Entry::Rows {
                    rows: rows.clone(),
                    ends_statement: true,
                },
            ]);
        }
    }
    entries.extend(group.entries.pop());
    group.entries = entries;
}
