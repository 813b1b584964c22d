//! Takes the steps after which binspool must stop, judges each stop, and applies its remedy.

use std::time::Duration;

use binspool_capture::spool::OnStatement;
use binspool_types::error::{Error, Severity};

use super::{World, config, log_view};
use crate::model::gtid::LANES;
use crate::model::history::Gap;
use crate::model::impostor::Impostor;
use crate::plan::Start;
use crate::reach::Path;
use crate::story::{count, reached, tell};
use crate::verdict::{Invariant, Verdict};

const GAPS: [&str; 4] = [
    "logged as a statement",
    "the XA transaction",
    "is longer than",
    "holds edits of a JSON",
];
const LONGEST_LAG: Duration = Duration::from_secs(60);

impl World {
    /// How many groups the log is sure to have passed.
    fn held(&self) -> usize {
        if self.is_refetching || self.rot.is_some() {
            0
        } else {
            self.follower.delivered()
        }
    }

    /// The first file that the next purge keeps.
    pub(super) fn purge_up_to(&mut self) -> usize {
        let (needed, files) = (
            self.source.needed_file(self.held()),
            self.source.server().files.len(),
        );
        // Until the log has begun, a purge would change what "earliest" means, or let a domain go that --from names.
        let may_harm = self.calm_since.is_none()
            && (self.follower.has_begun()
                || self.plan.start != Start::Earliest && !self.plan.mix.deletes_domain);
        // Nothing shows that a domain has existed if the log never met it, and its files are gone.
        let mut held = self.source.history.groups[..self.held()].iter();
        let may_hide = self.plan.mix.deletes_domain
            && !held.any(|it| it.gtid.lane == LANES - 1 && !it.changes.is_empty());
        if !may_harm
            || may_hide
            || needed + 1 == files
            || !self.rng.one_in(self.faults.careless_purge)
        {
            return needed;
        }
        count(Path::NeededFilePurged);
        needed + 1 + self.rng.index(files - needed - 1)
    }

    /// May put an impostor at the source's address, and says whether it did.
    pub(super) fn send_impostor(&mut self) -> bool {
        let (held, server) = (self.held(), self.source.server());
        // A repair could cut the log back to before the fork, from where the impostor's history is as good as any.
        let may_come =
            self.calm_since.is_none() && !self.faults.bit_rot && self.faults.impostors > 0;
        let is_catching_up = server.places.len() < self.source.servers[0].places.len();
        if !may_come
            || held <= self.log.coverage.start
            || is_catching_up
            || !self
                .rng
                .one_in(if held == server.places.len() { 2 } else { 8 })
        {
            return false;
        }
        let lost = if self.rng.one_in(2) {
            1
        } else {
            self.rng.skewed(held as u64)
        };
        let (kind, fork) = (self.rng.pick(&Impostor::CHOICES), held - lost as usize);
        // No server is restored in the moment between two connections that follow each other.
        if self.life.has_just_compared {
            return false;
        }
        // A large last event is compared on one connection, and passed over on the next.
        if matches!(kind, Impostor::RolledBack | Impostor::Truncated) && !self.life.is_following {
            return false;
        }
        // A snapshot waits for the end of the binlog that GTIDs were found in, which the true server may never reach.
        let mix = &self.plan.mix;
        if kind == Impostor::Unreadable
            && self.may_copy()
            && (mix.tear, mix.purge, mix.failover) != (0, 0, false)
        {
            return false;
        }
        let Some(impostor) = kind.build(server, &self.source.history, fork, &mut self.rng) else {
            return false;
        };
        tell!(
            "server: is now {kind:?}, with {fork} of the log's {held} groups and the settings {:?}",
            impostor.settings
        );
        self.source.replace(Some(impostor));
        self.faults.impostors -= 1;
        self.life.has_stale_connection = true;
        (self.impostor, self.life.has_met_impostor) = (Some(kind), true);
        self.source_at = if kind == Impostor::Lagging {
            self.after(LONGEST_LAG)
        } else {
            Duration::MAX
        };
        true
    }

    pub(super) fn dismiss_impostor(&mut self) {
        tell!("server: the true one is back");
        self.source.replace(None);
        (self.impostor, self.source_at) = (None, self.now);
    }

    /// For an exit with an error that is not the disk's or the network's.
    pub(super) fn judge_stop(&mut self, error: &Error) -> Verdict {
        let reading = self
            .follower
            .catch_up(&mut self.disk.directory, &self.source);
        if !error.cause.starts_with("the log is damaged") {
            self.judge_reading(reading)?;
        }
        if self.mend_mistake(error)? {
            return Ok(());
        }
        let (says, history, server) = (
            |words| error.cause.contains(words),
            &self.source.history,
            self.source.server(),
        );
        let logged = server.places.len().max(self.source.servers[0].places.len());
        let unread = self.held().max(self.log.coverage.start).min(logged)..logged;
        if let Some(path) = self.impostor.and_then(|kind| refusal_of(kind, error)) {
            count(path);
            self.dismiss_impostor();
        } else if server.deletion_file.is_some()
            && error.severity == Severity::NeedsPerson
            && self.may_lack_files()
        {
            reached!(
                Path::RefusedPurge,
                "operator: gives the log up, as no file brings a deleted domain back"
            );
            self.is_given_up = true;
        } else if (says("has purged binlogs")
            || says("log_slave_updates=OFF") && history.dialect.omits_updates)
            && self.may_lack_files()
        {
            // A purge between two of binspool's questions looks like unlogged updates.
            reached!(Path::RefusedPurge, "operator: brings the purged files back");
            self.source.restore_files();
            // A domain cannot be deleted from files that were once purged and are back.
            self.is_given_up = self.plan.mix.deletes_domain;
        } else if GAPS.into_iter().any(says)
            && !self.plan.mix.copies_all
            && history.groups[unread.clone()].iter().any(|it| {
                it.gap != Gap::None || it.prepared_in.is_some() && !self.follower.has_begun()
            })
        {
            reached!(Path::RefusedGap, "operator: adds --on-statement skip");
            if says("holds edits")
                && self.has_small_sound_log()
                && !self.life.has_met_impostor
                && self.life.servers == self.source.servers.len()
                && self.source.server().first_file == 0
            {
                self.try_sinks_that_apply_edits()?;
            }
            self.config.on_statement = OnStatement::Skip;
        } else if says("it is a Galera node")
            && history.dialect.is_lone_node
            && !self.follower.has_begun()
        {
            tell!(
                "operator: starts again, as the node got a new name before any event could show it to be the same"
            );
        } else if says("the columns of") && !self.follower.has_begun() {
            tell!(
                "the disk has failed before it was known where the log starts, so the next stop is judged"
            );
        } else if history.dialect.has_wide_labels
            && (says("cannot copy shop.") && says("may have lost characters")
                || says("the columns of shop.")
                    && (self.plan.mix.tear != 0
                        || history
                            .logged_rows(unread)
                            .any(|(_, it)| it.has_wide_label())))
        {
            count(Path::RefusedLabel);
            self.needs_schema = true;
        } else if says("the columns of")
            && self.config.schema_file.is_none()
            && [server.places.len(), logged]
                .into_iter()
                .any(|it| self.has_redefined_old_table(it))
            && !self.could_move_start()
        {
            count(Path::RefusedUnknownTable);
            self.needs_schema = true;
        } else if says("what was fetched again") && self.has_wrong_filters {
            count(Path::RefusedOtherRefetch);
            (self.has_wrong_filters, self.needs_repair) = (false, true);
        } else {
            return self.judge_complaint("capture", error);
        }
        Ok(())
    }

    /// Whether the server may have purged files that the log needs. Just before a failover, that can be the primary.
    fn may_lack_files(&self) -> bool {
        match &self.source.servers[..] {
            [primary, _] if primary.first_file > 0 && self.life.servers == 1 => true,
            _ => self.source.server().first_file > self.source.needed_file(self.held()),
        }
    }

    /// A log that starts now moves its start past DDL, unless the server has restarted meanwhile.
    fn could_move_start(&self) -> bool {
        let mix = &self.plan.mix;
        self.plan.start == Start::Now
            && (mix.restart, mix.tear, mix.failover) == (0, 0, false)
            && !self.log.is_successor
            && !self.plan.faults.bit_rot
    }

    /// Whether DDL in so many groups has changed a table that is older than the log. If not, binspool can name every column.
    fn has_redefined_old_table(&self, groups: usize) -> bool {
        let states = &self.source.history.states;
        let mut old = states[self.log.coverage.start].iter();
        old.any(|old| {
            !states[groups]
                .iter()
                .any(|now| now.table.id == old.table.id)
        })
    }

    /// Gives the definitions that hold where the log ends. It has been recovered.
    pub(super) fn supply_schema(&mut self) {
        let Some(group) = log_view::end(&mut self.disk.directory, &self.source) else {
            return;
        };
        tell!("operator: adds --schema with the definitions before group {group}");
        // A file is taken in only once, so each has its time, as a dump does.
        let mut file = config::schema_file(&self.source.history.states[group]);
        file.extend(format!("-- Dump completed at {:?}\n", self.now).bytes());
        self.config.schema_file = Some(file);
    }

    /// No reader may get past rows that the binlog lacks, unless the operator has said so.
    pub(super) fn check_gaps(&self) -> Verdict {
        let passed = &self.source.history.groups[self.follower.groups_read()];
        match self.config.on_statement == OnStatement::Stop
            && !self.plan.mix.copies_all
            && passed.iter().any(|it| it.gap == Gap::Certain)
        {
            true => Err(Invariant::Refusal.broken("the log has gone on past rows that it lacks")),
            false => Ok(()),
        }
    }
}

/// `None` if the error is not about this impostor.
fn refusal_of(kind: Impostor, error: &Error) -> Option<Path> {
    const OTHER_HISTORY: &[&str] = &[
        "has diverged",
        "is another server",
        "has purged binlogs",
        "the GTID domain",
        "wsrep_gtid_mode=OFF",
        // The server's own words, if a dump that only searches its binlog is the first to ask for a lost file,
        // to pass a file's end, or to start inside an event.
        "first log file name",
        "from impossible position",
        "position > file size",
        "exceeded max_allowed_packet",
    ];
    let (path, causes): (_, &[&str]) = match kind {
        Impostor::Reset => (Path::RefusedReset, OTHER_HISTORY),
        Impostor::Restored => (Path::RefusedRestored, OTHER_HISTORY),
        Impostor::RolledBack | Impostor::Truncated => (Path::RefusedRolledBack, OTHER_HISTORY),
        Impostor::ReusedGtids => (Path::RefusedReusedGtids, OTHER_HISTORY),
        Impostor::Diverged => (Path::RefusedDiverged, OTHER_HISTORY),
        Impostor::Stranger => (Path::RefusedStranger, OTHER_HISTORY),
        Impostor::Unlogged => (
            Path::RefusedUnlogged,
            &["log_slave_updates=OFF", "has purged binlogs"],
        ),
        Impostor::Unreadable => (
            Path::RefusedUnreadable,
            &[
                "INCIDENT",
                "is not supported",
                "a savepoint that",
                "is unreadable",
                // Its made-up row may use such a label before it turns out to be unreadable.
                "may have lost characters",
                "cannot send its binlog",
            ],
        ),
        Impostor::Misconfigured => {
            return (error.severity == Severity::Usage).then_some(Path::RefusedMisconfigured);
        }
        Impostor::Lagging => return None,
    };
    causes
        .iter()
        .any(|cause| error.cause.contains(cause))
        .then_some(path)
}
