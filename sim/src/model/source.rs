//! The servers behind the source's address, as the history unfolds.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::contents::Database;
use super::gtid::Origin;
use super::history::{Entry, Group, History, Shape, Step};
use super::reads::Lag;
use super::server::Server;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, reached, tell};

#[derive(Clone, Debug)]
pub struct Source {
    pub history: Rc<History>,
    /// The primary, and after a failover the replica.
    pub servers: Vec<Server>,
    /// Answers in the place of the last server, while the history stands still.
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

    /// A source at which `server` always answers, with the history's first tables.
    pub fn fixed(history: &History, server: &Server) -> Self {
        let history = History {
            groups: Vec::new(),
            steps: Vec::new(),
            states: history.states[..1].to_vec(),
            ..*history
        };
        Self {
            impostor: Some(server.clone()),
            ..Self::new(Rc::new(history))
        }
    }

    pub fn server(&self) -> &Server {
        &self.servers[self.servers.len() - 1]
    }

    pub fn upcoming(&self) -> Option<&Step> {
        self.history.steps.get(self.next_step)
    }

    /// The tables as they are now.
    pub fn database(&self) -> &Database {
        &self.history.states[self.server().places.len()]
    }

    /// Takes the next step. A purge deletes the files before `first_file`.
    pub fn step(&mut self, first_file: usize) {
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
                    for entry in &group.entries {
                        if let Entry::Ddl { sql, .. } = entry {
                            tell!("server: that is {sql}");
                        }
                    }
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
            Step::Failover {
                groups,
                is_reordered,
                checksum,
            } => {
                let mut replica = Server::new(Origin::Replica, history, *checksum);
                let mut order: Vec<_> = (0..*groups).collect();
                let last_two = groups - usize::from(*is_reordered) - 1..;
                order[last_two.clone()].reverse();
                for index in order {
                    if index % 7 == 3 {
                        replica.rotate(*checksum);
                    }
                    replica.commit(&history.groups[index]);
                }
                replica.places[last_two].reverse();
                let lag = server.places.len().saturating_sub(*groups);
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
            Step::Purge if first_file > server.first_file => {
                server.first_file = first_file;
                reached!(
                    Path::Purge,
                    "server: purges all before {}",
                    server.files[first_file].name
                );
            }
            Step::Purge => {}
            Step::DeleteDomain(lane) => {
                if server.delete_domain(*lane) {
                    reached!(Path::DomainDeleted, "server: deletes the domain {lane}");
                }
            }
        }
    }

    /// Adds a statement to the history and to the binlog. The tables stay as they are.
    pub fn log_ddl(&mut self, sql: &str) {
        let known = &*self.history;
        let server = self.servers.last_mut().expect("a source has a server");
        let last = &known.groups[known.groups.len() - 1];
        let group = Group {
            gtid: (server.executed).next(known.dialect.flavor, last.gtid.origin, 0),
            shape: Shape::Ddl,
            entries: vec![Entry::Query(sql.into())],
            ..last.clone()
        };
        server.commit(&group);
        let mut states = known.states.clone();
        states.extend(states.last().cloned());
        self.history = Rc::new(History {
            groups: [&known.groups[..], &[group]].concat(),
            steps: known.steps.clone(),
            states,
            ..*known
        });
    }

    /// The server that answers at the source's address.
    pub fn answering(&self) -> &Server {
        self.impostor.as_ref().unwrap_or(self.server())
    }

    /// Puts an impostor at the source's address, or the true server back.
    pub fn replace(&mut self, impostor: Option<Server>) {
        self.impostor = impostor;
        self.reboot(false);
    }

    /// Brings back the files that were purged, as from an archive.
    pub fn restore_files(&mut self) {
        self.servers
            .iter_mut()
            .chain(&mut self.impostor)
            .for_each(|server| server.first_file = 0);
    }

    /// The first file that a client needs which has the first `held` groups.
    pub fn needed_file(&self, held: usize) -> usize {
        let server = self.server();
        let Some(last) = held.checked_sub(1).and_then(|last| server.places.get(last)) else {
            return 0;
        };
        match server.places.get(held) {
            // Without GTIDs nothing can prove that a file held no more, so the client's own must stay.
            _ if !server.dialect.gtids => last.file,
            // Nor can anything prove how a deleted domain ended, to a client that has not seen the deletion.
            _ if server.deletion_file.is_some_and(|file| last.file <= file) => last.file,
            Some(next) => next.file,
            None => server.files.len() - 1,
        }
    }

    fn reboot(&mut self, clean: bool) {
        self.boots += 1;
        self.shut_down_cleanly = clean;
    }
}
