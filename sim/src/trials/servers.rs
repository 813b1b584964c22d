//! Takes a copy of the log to one server after another. It must go on from those that have its
//! history, with no change lost or repeated, and take nothing from the others.

use std::collections::BTreeSet;

use binspool_capture::capture::Config;
use binspool_capture::notice::Notice;
use binspool_capture::spool::OnStatement;

use super::process::{Process, is_refusal, summarize};
use crate::disk::Directory;
use crate::model::Flavor;
use crate::model::gtid::Origin;
use crate::model::impostor::Impostor;
use crate::model::server::Server;
use crate::model::source::Source;
use crate::model::successor::{Duty, Succession, Successor};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, tell};
use crate::verdict::{Invariant, Verdict};

pub struct Trial {
    directory: Directory,
    process: Process,
    /// The server that the log has been read from.
    current: Successor,
    /// The log has a change from each of the groups that an impostor may lack first.
    forks: std::ops::Range<usize>,
    total_changes: u64,
}

impl Trial {
    /// The log has been recovered, and ends where `current` does. Its last change is in the last of `forks`.
    pub fn new(
        directory: Directory,
        total_changes: u64,
        config: &Config,
        current: Successor,
        forks: std::ops::Range<usize>,
    ) -> Self {
        let mut process = Process::like(config);
        process.config.on_statement = OnStatement::Stop;
        Self {
            directory,
            process,
            current,
            forks,
            total_changes,
        }
    }

    pub fn run(mut self, rng: &mut Rng) -> Verdict {
        let has_second_step = rng.one_in(2);
        let first = match self.current.history.dialect.galera && rng.one_in(2) {
            true => Succession::LocalWrites,
            false => rng.pick(&Succession::PLAIN),
        };
        if has_second_step && !self.meet_successor(first, rng)? {
            return Ok(());
        }
        self.current.reopen_lanes();
        let has_deleted = self.current.server.deletion_file.is_some();
        let is_galera = self.current.history.dialect.galera;
        let succession = match rng.below(5) {
            _ if has_deleted => rng.pick(&[Succession::Same, Succession::Purged]),
            _ if !self.current.is_comparable() => Succession::Replica,
            4 if is_galera && rng.one_in(2) => Succession::LeftCluster,
            0 | 1 => return self.meet_impostor(rng),
            2 => rng.pick(&Succession::PLAIN),
            _ => rng.pick(&Succession::OTHERS),
        };
        self.meet_successor(succession, rng).map(drop)
    }

    /// Returns whether capture went on, so that the trial can try another server.
    fn meet_successor(&mut self, succession: Succession, rng: &mut Rng) -> Verdict<bool> {
        let mut next = self.current.clone();
        let Some(mut duty) = next.succeed(succession, rng) else {
            return Ok(true);
        };
        tell!(
            "trial: the server is now {succession:?}, with {} new changes",
            next.news
        );
        // Under another name, only the log's own file shows that a Galera node is the same one.
        if next.history.dialect.is_lone_node
            && matches!(succession, Succession::Purged | Succession::DeletedDomain)
        {
            let node = summarize(&mut self.directory).source.and_then(|it| it.node);
            if node != Some(format!("{}:3306", next.server.host)) {
                duty = Duty::Stop;
            }
        }
        let exit = self.process.run(
            &mut self.directory,
            &mut Source::fixed(&next.history, &next.server),
            |_, _| {},
        );
        let summary = summarize(&mut self.directory);
        let (source, news) = (
            summary.source.expect("the log has begun"),
            summary.total_changes - self.total_changes,
        );
        let listed: BTreeSet<_> = next
            .server
            .executed
            .lasts()
            .map(|it| it.lane as u32)
            .collect();
        let is_right = match duty {
            Duty::GoOn => {
                let unlisted = source.gtids.domains().filter(|it| !listed.contains(it));
                exit == Some(Ok(()))
                    && news == next.news
                    && source.file == next.server.current().name
                    && unlisted.eq(source.deleted_domains.iter().copied())
            }
            Duty::Stop => {
                is_refusal(&exit) && news <= u64::from(succession == Succession::UnloggedDdl)
            }
            Duty::Wait => exit.is_none() && news == 0,
        };
        if !is_right {
            return Err(Invariant::Refusal.broken(format!(
                "at a server that is {succession:?}, the duty is {duty:?} with {} changes; binspool took {news}, ended with {exit:?}, and is at {source:?}",
                next.news
            )));
        }
        count(Path::SuccessorJudged);
        if std::mem::take(&mut next.news) > 0 {
            self.forks.end = next.server.places.len();
        }
        (self.current, self.total_changes) = (next, summary.total_changes);
        Ok(duty == Duty::GoOn)
    }

    fn meet_impostor(&mut self, rng: &mut Rng) -> Verdict {
        let (
            kind,
            Successor {
                server, history, ..
            },
        ) = (rng.pick(&Impostor::CHOICES), &self.current);
        let fork = self.forks.end
            - rng
                .skewed(self.forks.len() as u64)
                .min(rng.pick(&[1, u64::MAX])) as usize;
        let Some(impostor) = kind
            .build(server, history, fork, rng)
            .filter(|_| !history.dialect.is_lone_node)
        else {
            return Ok(());
        };
        let first = self.forerunner(kind, rng);
        let history = &self.current.history;
        tell!(
            "trial: the server is now {kind:?}, with {fork} groups and the settings {:?}; another answers first: {}",
            impostor.settings,
            first.is_some()
        );
        let mut source = Source::fixed(history, first.as_ref().unwrap_or(&impostor));
        let mut impostor = first.is_some().then_some(impostor);
        let exit = self
            .process
            .run(&mut self.directory, &mut source, |notice, source| {
                if matches!(
                    notice,
                    Notice::ComparedBySignature | Notice::Reconnecting { .. }
                ) && impostor.is_some()
                {
                    source.impostor = impostor.take();
                }
            });
        let news = summarize(&mut self.directory).total_changes - self.total_changes;
        let is_right = match kind {
            _ if impostor.is_some() => exit == Some(Ok(())),
            Impostor::Lagging => exit.is_none(),
            _ => is_refusal(&exit),
        };
        if !is_right || news > 0 {
            return Err(Invariant::Refusal.broken(format!(
                "at a server that is {kind:?}, binspool took {news} changes and ended with {exit:?}"
            )));
        }
        count(Path::ImpostorJudged);
        Ok(())
    }

    /// A true server that answers until binspool has compared it, or has met its torn file.
    /// The next connection reaches the impostor, so binspool must compare again.
    fn forerunner(&mut self, kind: Impostor, rng: &mut Rng) -> Option<Server> {
        let Successor {
            server, history, ..
        } = &self.current;
        let (pattern, groups) = history.groups.split_last()?;
        // Only the event before the log's place shows a rollback between two connections, and GTIDs do not name it.
        let knows_last_event = summarize(&mut self.directory)
            .source
            .is_some_and(|it| it.place.after.is_some());
        match kind {
            Impostor::ReusedGtids
                if history.dialect.gtids && server.host == "first" && rng.one_in(2) =>
            {
                let mut replica = Server::new(Origin::Replica, history, true);
                groups.iter().for_each(|group| replica.commit(group));
                Some(replica)
            }
            Impostor::RolledBack
                if history.dialect.flavor == Flavor::MariaDb
                    && rng.one_in(2)
                    && knows_last_event =>
            {
                let mut torn = server.clone();
                torn.tear(pattern, 1, true);
                Some(torn)
            }
            _ => None,
        }
    }
}
