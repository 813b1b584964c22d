//! Runs the snapshot's copier beside the dump.

use std::time::Duration;

use binspool_mysql::fault::Fault;

use super::config::Config;
use super::inspect::refusal;
use super::{Capture, Command, Lane, Session};
use crate::snapshot::{Action, Setting};
use crate::spool::Request;

impl Capture {
    /// Takes all that `resnapshot` has ever asked of this directory.
    pub fn handle_requests(&mut self, requests: Vec<Request>) {
        if let Some(spooler) = &mut self.storage.spooler {
            spooler.add_requests(&requests);
        }
        self.requests = requests;
    }

    fn is_following(&self) -> bool {
        self.session()
            .and_then(Session::follow)
            .is_some_and(|follow| follow.has_passed())
    }

    pub(super) fn copier_wake_at(&self) -> Option<Duration> {
        let spooler = self
            .storage
            .spooler
            .as_ref()
            .filter(|_| self.is_following())?;
        self.copier.wake_at(setting(&self.config), spooler)
    }

    #[inline]
    pub(super) fn drive_copier(&mut self, now: Duration) {
        let is_following = self.is_following();
        let Some(spooler) = self.storage.spooler.as_mut().filter(|_| is_following) else {
            return;
        };
        let had_work = spooler.has_copy_work();
        spooler.log.clock = self.config.wall_clock.saturating_add(now.as_secs());
        let driven = self.copier.drive(now, setting(&self.config), spooler);
        // With the last of its work done, the dump may have reached `--until end`.
        self.is_stalled |= had_work && !spooler.has_copy_work();
        self.pass_on_actions();
        match driven {
            Ok(()) if self.is_stalled => self.drive_link(now),
            Ok(()) => {}
            Err(fault) => self.handle_fault(now, fault),
        }
    }

    pub(super) fn feed_copier(&mut self, now: Duration, bytes: &[u8]) -> usize {
        let Some(spooler) = &mut self.storage.spooler else {
            return bytes.len();
        };
        let mut input = bytes;
        let fed = self
            .copier
            .feed(now, &mut input, setting(&self.config), spooler);
        self.counters.received_bytes += (bytes.len() - input.len()) as u64;
        // The dump waits while a chunk arrives, and is not stuck for that.
        if self.is_stalled {
            self.last_advanced = now;
        }
        self.pass_on_actions();
        if let Err(fault) = fed {
            self.handle_copy_fault(now, fault);
        }
        bytes.len() - input.len()
    }

    pub(super) fn handle_copy_fault(&mut self, now: Duration, fault: Fault) {
        let reason = match fault {
            Fault::Refused(error) => {
                return self.handle_copy_fault(now, refusal(&error, &self.config.credentials.user));
            }
            Fault::Link(reason) => reason,
            Fault::Corrupt(why) => why.to_string(),
            fault => return self.handle_fault(now, fault),
        };
        if let Some(spooler) = &mut self.storage.spooler {
            self.copier
                .fail(now, reason, setting(&self.config), spooler);
        }
        self.pass_on_actions();
    }

    pub(super) fn interrupt_copier(&mut self) {
        self.copier.interrupt(self.storage.spooler.as_mut());
        self.pass_on_actions();
    }

    fn pass_on_actions(&mut self) {
        self.commands
            .extend(self.copier.actions.drain(..).map(|action| match action {
                Action::Connect => Command::Connect(Lane::Snapshot, self.host),
                Action::Send(bytes) => Command::Send(Lane::Snapshot, bytes),
                Action::StartTls(request) => Command::StartTls(Lane::Snapshot, request),
                Action::Disconnect => Command::Disconnect(Lane::Snapshot),
            }));
    }
}

fn setting(config: &Config) -> Setting<'_> {
    Setting {
        options: &config.snapshot,
        user: &config.credentials.user,
        silence: config.limits.silence,
        patience: config.limits.heartbeat,
        backoff: config.limits.backoff,
    }
}
