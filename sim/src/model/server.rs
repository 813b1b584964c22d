//! One server's binlog files.

use std::io::{self, Write};

use super::event::{self, Event, IGNORABLE, code};
use super::gtid::{Executed, Gtid, Origin};
use super::history::{Group, History, Shape};

use super::{Dialect, Flavor};

const MAGIC: &[u8] = b"\xfebin";
pub const FIRST_POSITION: u64 = MAGIC.len() as u64;

#[derive(Clone, Debug)]
pub struct Logged {
    pub event: Event,
    pub position: u64,
    /// What its header says of its end.
    pub log_pos: u64,
    /// The group that it belongs to.
    pub gtid: Option<Gtid>,
    pub ends_group: bool,
}

#[derive(Clone, Debug)]
pub struct File {
    pub name: String,
    pub checksum: bool,
    /// The server made it as it started again.
    pub follows_start: bool,
    pub executed_before: Executed,
    pub events: Vec<Logged>,
    /// Where its last whole event ends.
    pub end: u64,
    /// The bytes of half an event behind that.
    pub torn: u64,
}

impl File {
    /// The index of the event that starts at `position`, or that will.
    pub fn event_at(&self, position: u64) -> Option<usize> {
        let found = self.events.binary_search_by_key(&position, |e| e.position);
        found
            .ok()
            .or((position == self.end).then_some(self.events.len()))
    }

    /// Writes the file as it would lie on the server's disk, but for a torn event.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut result = out.write_all(MAGIC);
        let mut sink = |bytes: &[u8]| {
            if result.is_ok() {
                result = out.write_all(bytes);
            }
        };
        for logged in &self.events {
            let mut rest = logged.event.start(logged.log_pos, self.checksum, &mut sink);
            while rest.next(&mut sink) {}
        }
        result
    }

    fn push(&mut self, event: Event) -> &mut Logged {
        let position = self.end;
        self.end += event.size(self.checksum);
        self.events.push_mut(Logged {
            event,
            position,
            log_pos: self.end,
            gtid: None,
            ends_group: false,
        })
    }
}

/// Where a server logged a group.
#[derive(Clone, Debug)]
pub struct Place {
    pub file: usize,
    pub begin: u64,
    pub end: u64,
    /// Where the event of each entry starts.
    pub entries: Vec<u64>,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub origin: Origin,
    pub host: &'static str,
    pub dialect: Dialect,
    pub files: Vec<File>,
    /// The files before this one are purged.
    pub first_file: usize,
    /// The file that the last deletion of a domain began.
    pub deletion_file: Option<usize>,
    pub executed: Executed,
    /// The variables that differ from a usual server's.
    pub settings: Vec<(&'static str, &'static str)>,
    /// It has applied this as a replica, and its binlog lacks it.
    pub unlogged: Option<Gtid>,
    /// One for each group of the history that it has logged.
    pub places: Vec<Place>,
    pub clock: u32,
}

impl Server {
    pub fn new(role: Origin, history: &History, checksum: bool) -> Self {
        let mut server = Self {
            origin: if history.dialect.galera {
                Origin::Primary
            } else {
                role
            },
            host: ["first", "second", "third"][role as usize],
            dialect: history.dialect,
            files: Vec::new(),
            first_file: 0,
            deletion_file: None,
            executed: Executed::default(),
            settings: Vec::new(),
            unlogged: None,
            places: Vec::new(),
            clock: super::workload::FIRST_SECOND - 100 * role.server_id(),
        };
        server.open_file(checksum, false);
        server
    }

    /// A replica that has the first `groups` of the history.
    pub fn third(history: &History, groups: usize, checksum: bool) -> Self {
        let mut replica = Self::new(Origin::Third, history, checksum);
        history.groups[..groups]
            .iter()
            .for_each(|group| replica.commit(group));
        replica
    }

    pub fn current(&self) -> &File {
        &self.files[self.files.len() - 1]
    }

    pub fn file_named(&self, name: &[u8]) -> Option<usize> {
        (self.first_file..self.files.len()).find(|&index| self.files[index].name.as_bytes() == name)
    }

    pub fn commit(&mut self, group: &Group) {
        let (file, first) = (self.files.len() - 1, self.current().events.len());
        let homes = self.log(group, usize::MAX);
        let events = &self.files[file].events[first..];
        self.places.push(Place {
            file,
            begin: events[0].position,
            end: self.files[file].end,
            entries: homes.iter().map(|&home| events[home].position).collect(),
        });
        if self.dialect.gtids {
            self.executed.add(group.gtid);
        }
    }

    pub fn setting(&self, name: &str) -> Option<&'static str> {
        self.settings.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    /// Takes it back to the moment before it logged this group.
    pub fn roll_back(&mut self, group: usize) {
        let place = &self.places[group];
        self.files.truncate(place.file + 1);
        let file = &mut self.files[place.file];
        file.events.retain(|logged| logged.position < place.begin);
        (file.end, file.torn, self.executed) = (place.begin, 0, file.executed_before);
        for gtid in file
            .events
            .iter()
            .filter_map(|logged| logged.gtid)
            .filter(|_| self.dialect.gtids)
        {
            self.executed.add(gtid);
        }
        self.first_file = self.first_file.min(place.file);
        self.places.truncate(group);
    }

    /// Starts its binlog anew, as `RESET MASTER` does.
    pub fn reset(&mut self) {
        let checksum = self.current().checksum;
        (self.files, self.places, self.first_file) = (Vec::new(), Vec::new(), 0);
        self.executed = Executed::default();
        self.open_file(checksum, false);
    }

    pub fn rotate(&mut self, checksum: bool) {
        let next = self.file_name(self.files.len());
        self.note(code::ROTATE, 0, event::rotate_body(&next, FIRST_POSITION));
        self.open_file(checksum, false);
    }

    pub fn rotate_and_purge(&mut self) {
        self.rotate(self.current().checksum);
        self.first_file = self.files.len() - 1;
    }

    /// As `FLUSH BINARY LOGS DELETE_DOMAIN_ID`, which needs the domain's transactions to be purged.
    pub fn delete_domain(&mut self, lane: usize) -> bool {
        let mut kept = self.files[self.first_file..]
            .iter()
            .flat_map(|file| &file.events);
        let is_purged = !kept.any(|logged| logged.gtid.is_some_and(|gtid| gtid.lane == lane));
        let may_delete = is_purged && self.executed.lasts().any(|last| last.lane == lane);
        if may_delete {
            self.executed.forget(lane);
            self.rotate(self.current().checksum);
            self.deletion_file = Some(self.files.len() - 1);
        }
        may_delete
    }

    pub fn restart(&mut self, clean: bool) {
        if clean {
            self.note(code::STOP, 0, Vec::new());
        }
        if self.dialect.is_lone_node {
            self.host = if self.host == "first" {
                "first-b"
            } else {
                "first"
            };
        }
        self.open_file(self.current().checksum, true);
    }

    pub fn tear(&mut self, group: &Group, kept: usize, mid_event: bool) {
        self.log(group, kept);
        self.current_mut().torn = if mid_event { event::HEADER + 2 } else { 0 };
        self.restart(false);
    }

    fn current_mut(&mut self) -> &mut File {
        self.files.last_mut().expect("a server has a file")
    }

    /// Logs the first `kept` events of a group.
    pub fn log(&mut self, group: &Group, kept: usize) -> Vec<usize> {
        self.clock = self.clock.max(group.timestamp);
        let dialect = self.dialect;
        let file = self.current_mut();
        let encoded = event::encode(group, dialect, file.checksum);
        let last = encoded.events.len() - 1;
        for (index, event) in encoded.events.into_iter().take(kept).enumerate() {
            let logged = file.push(event);
            logged.gtid = Some(group.gtid);
            logged.ends_group = index == last;
            if dialect.sparse_positions && group.shape != Shape::Ddl && index != 0 && index != last
            {
                logged.log_pos = 0;
            }
        }
        encoded.homes
    }

    fn file_name(&self, index: usize) -> String {
        // The replica's names overlap with the primary's, as they do in real life.
        format!("binlog.{:06}", index + self.origin.server_id() as usize)
    }

    pub fn note(&mut self, code: u8, flags: u16, body: Vec<u8>) {
        let event = Event::new(code, self.clock, self.origin, body).flagged(flags);
        self.current_mut().push(event);
    }

    fn open_file(&mut self, checksum: bool, follows_start: bool) {
        self.clock += 1;
        let name = self.file_name(self.files.len());
        let checkpoint = [&(name.len() as u32).to_le_bytes(), name.as_bytes()].concat();
        self.files.push(File {
            name,
            checksum,
            follows_start,
            executed_before: self.executed,
            events: Vec::with_capacity(64),
            end: FIRST_POSITION,
            torn: 0,
        });
        self.note(
            code::FORMAT,
            0,
            event::format_body(self.dialect, checksum, follows_start),
        );
        let before = self.executed.event_body(self.dialect.flavor);
        match self.dialect.flavor {
            Flavor::MySql => self.note(code::PREVIOUS_GTIDS, IGNORABLE, before),
            Flavor::MariaDb => {
                self.note(code::GTID_LIST, 0, before);
                self.note(code::CHECKPOINT, 0, checkpoint);
            }
        }
    }
}
