//! The servers behind the source's address, as the history unfolds.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::gtid::Origin;
use super::history::{Group, History, Step};
use super::reads::Lag;
use super::server::Server;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, reached, tell};

#[derive(Debug)]
pub struct Source {
    pub history: Rc<History>,
    /// The primary, and after a failover the replica.
    pub servers: Vec<Server>,
    /// Takes the place of the last server, with other transactions under the GTIDs of its last ones.
    pub impostor: Option<Server>,
    /// Rises whenever the server drops all its connections.
    pub boots: u32,
    /// Whether the last such time was a clean shutdown.
    pub shut_down_cleanly: bool,
    /// How many events were damaged on their way out.
    pub flips: Cell<u64>,
    pub lag: RefCell<Lag>,
    next_step: usize,
}

impl Source {
    pub fn new(history: Rc<History>) -> Self {
        Self {
            servers: vec![Server::new(Origin::Primary, &history, history.checksum)],
            lag: RefCell::new(Lag::new(Rng::new(history.steps.len() as u64))),
            history,
            impostor: None,
            boots: 0,
            shut_down_cleanly: false,
            flips: Cell::new(0),
            next_step: 0,
        }
    }

    pub fn server(&self) -> &Server {
        &self.servers[self.servers.len() - 1]
    }

    pub fn upcoming(&self) -> Option<&Step> {
        self.history.steps.get(self.next_step)
    }

    /// Takes the next step. A purge spares what follows the first `delivered` groups.
    pub fn step(&mut self, delivered: usize) {
        let history = &*self.history.clone();
        let step = &history.steps[self.next_step];
        self.next_step += 1;
        let server = self.servers.last_mut().expect("a source has a server");
        match step {
            Step::Commit(last) => {
                for group in &history.groups[server.places.len()..=*last] {
                    tell!(
                        "server: logs {} at {}:{}, {:?} with {} entries",
                        group.gtid.text(history.dialect.flavor),
                        server.current().name,
                        server.current().end,
                        group.shape,
                        group.entries.len(),
                    );
                    server.commit(group);
                }
            }
            Step::Rotate { checksum } => {
                if *checksum != server.current().checksum {
                    reached!(
                        Path::ChecksumsSwitched,
                        "server: checksums are now {checksum}"
                    );
                }
                server.rotate(*checksum);
                reached!(
                    Path::Rotation,
                    "server: rotates to {}",
                    server.current().name
                );
            }
            Step::Restart { clean } => {
                server.restart(*clean);
                reached!(
                    Path::ServerRestart,
                    "server: restarts with {}",
                    server.current().name
                );
                self.reboot(*clean);
            }
            Step::Tear {
                group,
                kept,
                mid_event,
            } => {
                server.tear(group, *kept, *mid_event);
                reached!(
                    Path::TornTransaction,
                    "server: dies after {kept} events of a group"
                );
                self.reboot(false);
            }
            Step::Failover { groups, checksum } => {
                let mut replica = Server::new(Origin::Replica, history, *checksum);
                for (index, group) in history.groups[..*groups].iter().enumerate() {
                    if index % 7 == 3 {
                        replica.rotate(*checksum);
                    }
                    replica.commit(group);
                }
                let lag = server.places.len() - groups;
                reached!(
                    Path::Failover,
                    "server: fails over to a replica {lag} groups behind"
                );
                if history.dialect.galera {
                    count(Path::GaleraFailover);
                }
                self.servers.push(replica);
                self.reboot(false);
            }
            Step::Purge => purge(server, delivered),
            Step::DeleteDomain(lane) => {
                if server.delete_domain(*lane) {
                    reached!(Path::DomainDeleted, "server: deletes the domain {lane}");
                }
            }
            Step::ReuseGtids { lost, fails_over } => {
                let other = reuse_gtids(server, history, *lost, *fails_over);
                reached!(
                    Path::GtidsReused,
                    "server: loses {lost} groups, and uses their GTIDs again"
                );
                self.impostor = Some(other);
                self.reboot(false);
            }
        }
    }

    /// The server that answers at the source's address.
    pub fn answering(&self) -> &Server {
        self.impostor.as_ref().unwrap_or(self.server())
    }

    fn reboot(&mut self, clean: bool) {
        self.boots += 1;
        self.shut_down_cleanly = clean;
    }
}

fn purge(server: &mut Server, delivered: usize) {
    let Some(last) = delivered
        .checked_sub(1)
        .and_then(|last| server.places.get(last))
    else {
        return;
    };
    // Without GTIDs nothing can prove that a file held no more, so the client's own must stay.
    let needed = match server.places.get(delivered) {
        _ if !server.dialect.gtids => last.file,
        // Nor can anything prove how a deleted domain ended, to a client that has not seen the deletion.
        _ if server.deletion_file.is_some_and(|file| last.file <= file) => last.file,
        Some(next) => next.file,
        None => server.files.len() - 1,
    };
    if needed > server.first_file {
        server.first_file = needed;
        reached!(
            Path::Purge,
            "server: purges all before {}",
            server.files[needed].name
        );
    }
}

fn reuse_gtids(old: &Server, history: &History, lost: usize, fails_over: bool) -> Server {
    let checksum = old.current().checksum;
    let role = if fails_over {
        Origin::Replica
    } else {
        Origin::Primary
    };
    let mut server = Server::new(role, history, checksum);
    let (kept, lost) = history.groups.split_at(history.groups.len() - lost);
    kept.iter().for_each(|group| server.commit(group));
    if !fails_over {
        while server.files.len() <= old.files.len() {
            server.restart(false);
        }
        server.first_file = server.files.len() - 1;
    }
    for (index, group) in lost.iter().enumerate() {
        // Where the last one is the same again, only the files' numbers show the loss.
        let is_same = !fails_over && index > 0 && index + 1 == lost.len();
        server.commit(&Group {
            timestamp: group.timestamp + if is_same { 0 } else { 60 },
            ..group.clone()
        });
    }
    server
}
