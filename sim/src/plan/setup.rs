//! Setups that are unusual, and those that are wrong.

use super::{Plan, Start};
use crate::model::Flavor;
use crate::rng::Rng;

/// binspool must refuse each of these before it does harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    /// `--exclude-column` names a table that exists, and none of its columns.
    ColumnTypo,
    /// The same, for a table that the history creates.
    LaterColumnTypo,
    FromPastEnd,
    FromInsideTransaction,
    FromUnknownGtids,
    UntilUnknownGtids,
    /// `--source` names two hosts, and the nodes have GTIDs of their own.
    SeveralNodes,
    /// `--dir` holds someone else's file.
    StrayFile,
    NoLocks,
    NoSelect,
}

/// What another host of `--source` leads to. binspool must go on to the true server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoy {
    Down,
    /// A replica with `log_slave_updates=OFF`.
    SilentReplica,
    /// It has left the cluster, and gets no more writes.
    FormerMember,
}

impl Plan {
    pub(super) fn vary_setup(&mut self, rng: &mut Rng) {
        // The oracle follows one unusual thing at a time.
        if !self.acts.is_empty() || self.faults.bit_rot || self.mix.deletes_domain {
            return;
        }
        let has_copy = self.sinks.iter().any(|it| it.kind.is_sql());
        match rng.below(12) {
            _ if self.mix.failover => {}
            _ if self.mix.stock > 0 && rng.one_in(5) => self.spoil_snapshot(rng),
            _ if self.mix.stock > 0 => {}
            0 | 1 => self.spoil_options(rng),
            2 if self.dialect.flavor == Flavor::MariaDb => self.isolate_node(rng),
            3 => self.add_decoy(rng),
            4 if !has_copy => {
                (self.dialect.has_wide_labels, self.dialect.full_metadata) = (true, false)
            }
            _ => {}
        }
    }

    fn spoil_options(&mut self, rng: &mut Rng) {
        let mistake = rng.pick(&[
            Mistake::ColumnTypo,
            Mistake::LaterColumnTypo,
            Mistake::LaterColumnTypo,
            Mistake::FromPastEnd,
            Mistake::FromInsideTransaction,
            Mistake::FromInsideTransaction,
            Mistake::FromUnknownGtids,
            Mistake::UntilUnknownGtids,
            Mistake::StrayFile,
        ]);
        (self.mistake, self.mix.purge) = (Some(mistake), 0);
        match mistake {
            Mistake::LaterColumnTypo => {
                (self.start, self.head_start, self.mix.captured_whole) = (Start::Earliest, 0, true);
                // Other filters would leave a prepared XA transaction in doubt.
                (self.mix.ddl, self.mix.xa) = (3, 0);
            }
            Mistake::FromInsideTransaction => self.head_start = self.head_start.max(2),
            _ => {}
        }
    }

    fn spoil_snapshot(&mut self, rng: &mut Rng) {
        self.mistake = Some(match rng.one_in(2) {
            true if !self.dialect.gtids => Mistake::NoLocks,
            _ => Mistake::NoSelect,
        });
        self.faults.impostors = 0;
    }

    fn isolate_node(&mut self, rng: &mut Rng) {
        (self.dialect.is_lone_node, self.hosts) = (true, 1);
        // Under a new name, only the same file with the same last event shows that it is the same node.
        (self.mix.purge, self.mix.tear, self.faults.impostors) = (0, 0, 0);
        self.mistake = rng.one_in(3).then_some(Mistake::SeveralNodes);
    }

    fn add_decoy(&mut self, rng: &mut Rng) {
        let mut decoy = rng.pick(&[Decoy::Down, Decoy::SilentReplica]);
        if self.dialect.gtids && self.start == Start::Earliest && rng.one_in(2) {
            decoy = Decoy::FormerMember;
            match self.dialect.flavor {
                Flavor::MySql => self.dialect.is_in_group = true,
                Flavor::MariaDb => (self.dialect.galera, self.mix.lanes) = (true, false),
            }
        }
        (self.hosts, self.decoy) = (2, Some((rng.index(2), decoy)));
        (self.mix.purge, self.faults.impostors) = (0, 0);
    }
}
