//! A run's sinks, and what its operator does.

use std::time::Duration;

use binspool_formats::Format;
use binspool_log::storage::Retention;

use super::{Plan, Start, odds};
use crate::rng::Rng;
use crate::targets::TargetKind;

#[derive(Clone, Copy, Debug)]
pub struct SinkPlan {
    pub kind: TargetKind,
    pub format: Format,
    pub is_eager: bool,
    /// One in so many requests to the target fails.
    pub failures: u64,
    /// One in so many turns ends in a crash.
    pub crashes: u64,
    /// Whether old processes live on, and requests arrive late.
    pub has_rivals: bool,
    /// The longest time between two turns.
    pub pace: Duration,
    /// Whether there is a backup of the target from before its first change.
    pub is_backed_up_empty: bool,
    pub keeps_journal: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Act {
    /// Starts or stops capturing the optional database.
    Refilter,
    BackUp,
    Restore,
    LoseDirectory,
    AddSink(SinkPlan),
    RemoveSink,
    StartRival,
    BackUpTarget,
    RestoreTarget,
    DeleteTargetTable,
}

impl Plan {
    pub(super) fn add_operations(&mut self, needs_sinks: bool, rng: &mut Rng) {
        // The oracle follows one of these at a time, and none together with a repair or a deleted domain.
        if !self.faults.bit_rot && !self.mix.deletes_domain && !self.mix.reorders {
            self.acts = match rng.below(14) {
                0 | 1 => vec![Act::Refilter; rng.pick(&[1, 3])],
                2 => vec![Act::BackUp, Act::Restore],
                6 | 7 if self.mix.stock > 0 => vec![Act::BackUp, Act::Restore],
                3 | 4 => vec![Act::LoseDirectory],
                5 if rng.one_in(2) => vec![Act::RestoreTarget],
                5 => vec![Act::BackUpTarget, Act::RestoreTarget],
                _ => Vec::new(),
            };
        }
        if matches!(self.acts[..], [.., Act::RestoreTarget]) && rng.one_in(2) {
            self.retention = Some(Retention {
                bytes: Some(0),
                ..Retention::default()
            });
        }
        self.mix.optional_db = matches!(self.acts[..], [Act::Refilter, ..]);
        if self.mix.optional_db && std::mem::take(&mut self.mix.copies_all) {
            self.mix.xa *= u64::from(self.start == Start::Earliest);
        }
        let loses_log = matches!(self.acts[..], [Act::LoseDirectory]);
        let replaces_log =
            loses_log || matches!(self.acts[..], [Act::BackUp, ..]) || self.faults.bit_rot;
        if loses_log {
            self.mix.captured_whole = false;
            // A sink holds all of a new log until that has reached its checkpoint.
            self.retention.iter_mut().for_each(|it| it.max_bytes = None);
            self.mix.xa *= u64::from(self.mix.stock == 0);
        }
        if !needs_sinks
            && !rng.one_in(if self.acts.is_empty() {
                4
            } else {
                1 + u64::from(self.mix.optional_db)
            })
        {
            return;
        }
        let mut kinds = vec![
            TargetKind::Files,
            TargetKind::Kafka,
            TargetKind::MySql,
            TargetKind::Postgres,
            TargetKind::Search,
        ];
        // The model keeps `stdout`'s cursor outside the directory, so it neither holds history nor goes with a backup.
        kinds.extend((!replaces_log && !self.deletes_history()).then_some(TargetKind::Stdout));
        // The HTTP sink's outbox would be lost or restored with the directory.
        let keeps_directory = !loses_log && !matches!(self.acts[..], [Act::BackUp, ..]);
        kinds.extend(keeps_directory.then_some(TargetKind::Http));
        for nth in 0..if loses_log {
            2
        } else {
            rng.pick(&[1, 1, 1, 2])
        } {
            let kind = kinds.swap_remove(rng.index(kinds.len()));
            let sink = self.draw_sink(kind, replaces_log, rng);
            // A copy that starts late would need a dump of that moment.
            let may_be_late = !loses_log && (!kind.is_copy() || !self.deletes_history());
            match nth > 0 && may_be_late && rng.one_in(2) {
                true => self.acts.insert(0, Act::AddSink(sink)),
                false => self.sinks.push(sink),
            }
        }
        if self.mix.stock > 0
            && self.acts.is_empty()
            && self.sinks.iter().all(|it| it.kind.is_copy())
        {
            self.acts.push(Act::DeleteTargetTable);
        }
        for (act, odds) in [(Act::StartRival, 3), (Act::RemoveSink, 12)] {
            if rng.one_in(odds) {
                self.acts.insert(rng.index(self.acts.len() + 1), act);
            }
        }
    }

    pub fn with_iceberg(seed: u64) -> Self {
        let mut plans = (0..).map(|nth| Self::new(seed ^ nth << 48, true));
        let replace = |mut plan: Self| {
            let sink = plan
                .sinks
                .iter_mut()
                .find(|it| matches!(it.kind, TargetKind::MySql | TargetKind::Search))?;
            // An Iceberg commit takes dozens of requests, so each must fail less often.
            (sink.kind, sink.failures) = (TargetKind::Iceberg, sink.failures * 4);
            Some(plan)
        };
        plans.find_map(replace).expect("some plans have a copy")
    }

    /// Also leaves out of the history what the manual says that such a target cannot follow.
    pub fn draw_sink(&mut self, kind: TargetKind, replaces_log: bool, rng: &mut Rng) -> SinkPlan {
        let is_eager = !kind.is_copy() && kind != TargetKind::Http && rng.one_in(2);
        if is_eager && rng.one_in(2) {
            // Long transactions that arrive slowly, and are often taken back.
            (self.mix.rollback, self.mix.most_rows, self.longest_read) = (2, 8, 200);
            self.pace.network_read = Duration::from_millis(20);
        }
        if kind.is_copy() {
            self.mix.statement = 0;
            self.mix.xa *= u64::from(self.start == Start::Earliest || self.mix.copies_all);
            self.mix.ddl = self.mix.ddl.max(odds(rng, &[2]));
            self.mix.ddl = self.mix.ddl.min(if kind.is_sql() { 2 } else { 3 });
        }
        let has_rivals = !matches!(
            kind,
            TargetKind::Files | TargetKind::Stdout | TargetKind::Http
        ) && rng.one_in(2);
        if kind == TargetKind::Search {
            self.mix.minimal_image = 0;
        }
        // Other formats are compared with what `read` prints in the end.
        let may_vary = matches!(kind, TargetKind::Files | TargetKind::Http)
            && !is_eager
            && !replaces_log
            && !self.deletes_history()
            && rng.one_in(3);
        SinkPlan {
            kind,
            format: if may_vary {
                rng.pick(&[Format::Nifi, Format::Debezium])
            } else {
                Format::Json
            },
            is_eager,
            failures: rng.pick(&[0, 20, 60, 200]) * if kind.is_sql() { 2 } else { 1 },
            crashes: odds(rng, &[40, 150]),
            has_rivals,
            pace: Duration::from_micros(rng.pick(&[100, 10_000, 3_000_000])),
            is_backed_up_empty: matches!(self.acts[..], [.., Act::RestoreTarget]),
            keeps_journal: false,
        }
    }
}
