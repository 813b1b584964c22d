//! Processes that run with `--until`, and where they must end.

use binspool_capture::capture::EndPoint;

use super::World;
use crate::model::gtid::Executed;
use crate::model::impostor::Impostor;
use crate::reach::Path;
use crate::story::{reached, tell};
use crate::verdict::{Invariant, Verdict};

#[derive(Clone, Copy, Debug)]
pub(super) struct Until {
    /// The log must have this many groups.
    groups: usize,
    /// It must have no more, and need not wait for snapshots.
    is_exact: bool,
}

impl World {
    pub(super) fn choose_until(&mut self) -> EndPoint {
        let (history, server) = (&self.source.history, self.source.server());
        let (mix, logged) = (&self.plan.mix, server.places.len());
        let is_one_server =
            !mix.failover && self.plan.faults.impostors == 0 && self.plan.decoy.is_none();
        let is_exact = is_one_server && !mix.deletes_domain && self.rng.one_in(2);
        let (groups, text) = if !is_exact {
            (logged, "end".into())
        } else if history.dialect.gtids && self.rng.one_in(2) {
            let groups = (logged + 1 + self.rng.index(3)).min(history.groups.len());
            let mut executed = Executed::default();
            history.groups[..groups]
                .iter()
                .for_each(|it| executed.add(it.gtid));
            (
                groups,
                format!("gtid:{}", executed.text(history.dialect.flavor)),
            )
        } else {
            let file = server.current();
            (logged, format!("{}:{}", file.name, file.end))
        };
        tell!("binspool: runs with --until {}", text.replace('\n', ""));
        self.life.until = Some(Until { groups, is_exact });
        text.parse().expect("the end is well-formed")
    }

    pub(super) fn arrived(&mut self, Until { groups, is_exact }: Until) -> Verdict {
        reached!(Path::Arrived, "binspool: has reached the end");
        if self.life.began_at_impostor && self.impostor.is_some_and(|it| it != Impostor::Lagging) {
            return Err(
                Invariant::Refusal.broken("--until was reached on a server that must be refused")
            );
        }
        let has_met_other = self.life.servers != self.source.servers.len()
            || self.life.has_met_impostor
            || self.former_member.is_some();
        let wanted = if has_met_other { 0 } else { groups };
        let reading = self
            .follower
            .catch_up(&mut self.disk.directory, &self.source);
        if self.judge_reading(reading)?.is_some()
            && !self.follower.has_all_before(wanted, &self.source)
        {
            return Err(self.stuck("--until"));
        }
        if is_exact && self.follower.delivered() > groups.max(self.log.coverage.start) {
            return Err(Invariant::Prefix.broken("the log has gone on past --until"));
        }
        match is_exact || self.needs_repair {
            true => Ok(()),
            false => self.check_copies(),
        }
    }
}
