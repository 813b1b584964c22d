//! Runs the snapshotter beside the dump.

use std::time::Duration;

use binspool_mysql::stream_error::StreamError;

use super::config::Config;
use super::inspect::refusal;
use super::{Capture, Command, Lane, SourceSession};
use crate::snapshot::{ConnectionAction, MAIN, Request, RowRepair, SnapshotSettings, Wishes};
use crate::transaction::Assembler;

impl Capture {
    /// Takes all that `resnapshot` has ever asked of this directory.
    pub fn handle_requests(&mut self, requests: Vec<Request>) {
        if let Some(assembler) = &mut self.storage.assembler {
            assembler.snapshot_context().add_requests(&requests);
        }
        self.requests = requests;
    }

    /// Takes all that each sink's checkpoint wants copied.
    pub fn handle_wishes(&mut self, wishes: Wishes) {
        if let Some(assembler) = &mut self.storage.assembler {
            assembler.snapshot_context().add_wishes(&wishes);
        }
        self.wishes = wishes;
    }

    /// Takes the latest request of `diff --repair`.
    pub fn handle_row_repair(&mut self, repair: RowRepair) {
        if let Some(assembler) = &mut self.storage.assembler {
            assembler.snapshot_context().add_row_repair(&repair);
        }
        self.row_repair = Some(repair);
    }

    fn is_following(&self) -> bool {
        self.session()
            .and_then(SourceSession::follow)
            .is_some_and(|follow| follow.has_passed())
    }

    pub(super) fn snapshotter_wake_at(&self) -> Option<Duration> {
        let assembler = self
            .storage
            .assembler
            .as_ref()
            .filter(|_| self.is_following())?;
        self.snapshotter
            .wake_at(settings(&self.config), assembler.snapshot_has_tail())
    }

    #[inline]
    pub(super) fn drive_snapshotter(&mut self, now: Duration) {
        let is_following = self.is_following();
        let Some(assembler) = self.storage.assembler.as_mut().filter(|_| is_following) else {
            return;
        };
        let had_work = assembler.snapshots().has_work(assembler.spool());
        assembler.spool_mut().log.clock = self.config.wall_clock.saturating_add(now.as_secs());
        let driven = self.snapshotter.drive(
            now,
            settings(&self.config),
            &mut assembler.snapshot_context(),
        );
        // With the last of its work done, the dump may have reached `--until end`.
        self.is_stalled |= had_work && !assembler.snapshots().has_work(assembler.spool());
        self.pass_on_actions();
        match driven {
            Ok(()) if self.is_stalled => self.drive_link(now),
            Ok(()) => {}
            Err(failure) => self.handle_failure(now, failure),
        }
    }

    pub(super) fn feed_snapshotter(&mut self, now: Duration, lane: usize, bytes: &[u8]) -> usize {
        let Some(assembler) = &mut self.storage.assembler else {
            return bytes.len();
        };
        let mut input = bytes;
        let fed = self.snapshotter.feed(
            now,
            lane,
            &mut input,
            settings(&self.config),
            &mut assembler.snapshot_context(),
        );
        self.counters.received_bytes += (bytes.len() - input.len()) as u64;
        // The dump waits while a chunk arrives, which must not count as a stall.
        if self.is_stalled {
            self.last_advanced = now;
        }
        self.pass_on_actions();
        if let Err(failure) = fed {
            self.handle_snapshot_failure(now, lane, failure);
        }
        bytes.len() - input.len()
    }

    pub(super) fn handle_snapshot_failure(
        &mut self,
        now: Duration,
        lane: usize,
        failure: StreamError,
    ) {
        let reason = match failure {
            // Such as at `max_user_connections`. If the cause is not this lane's alone, the main lane meets it too.
            StreamError::Refused(error) if lane != MAIN => {
                format!("the server answered with {error}")
            }
            StreamError::Refused(error) => {
                return self.handle_snapshot_failure(
                    now,
                    lane,
                    refusal(&error, &self.config.credentials.user),
                );
            }
            StreamError::Connection(reason) => reason,
            StreamError::Corrupt(why) => why.to_string(),
            failure => return self.handle_failure(now, failure),
        };
        if let Some(assembler) = &mut self.storage.assembler {
            self.snapshotter.fail(
                now,
                lane,
                reason,
                settings(&self.config),
                &mut assembler.snapshot_context(),
            );
        }
        self.pass_on_actions();
    }

    pub(super) fn interrupt_snapshotter(&mut self) {
        let mut context = self
            .storage
            .assembler
            .as_mut()
            .map(Assembler::snapshot_context);
        self.snapshotter.interrupt(context.as_mut());
        self.pass_on_actions();
    }

    fn pass_on_actions(&mut self) {
        for (number, action) in self.snapshotter.take_actions() {
            let lane = Lane::Snapshot(number);
            self.commands.push_back(match action {
                ConnectionAction::Connect => Command::Connect(lane, self.host),
                ConnectionAction::Send(bytes) => Command::Send(lane, bytes),
                ConnectionAction::StartTls(request) => Command::StartTls(lane, request),
                ConnectionAction::Disconnect => Command::Disconnect(lane),
            });
        }
    }
}

fn settings(config: &Config) -> SnapshotSettings<'_> {
    SnapshotSettings {
        options: &config.snapshot,
        user: &config.credentials.user,
        silence: config.limits.silence,
        tail_timeout: config.limits.heartbeat,
        backoff: config.limits.backoff,
    }
}
