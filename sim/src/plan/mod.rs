//! Everything that a seed decides before its run begins. Most features and faults are off in any one
//! seed, so that those which are on get to meet each other.

mod operations;
mod setup;

use std::time::Duration;

use binspool_log::storage::{LogSizes, Retention};

pub use self::operations::{Act, SinkPlan};
pub use self::setup::{Decoy, Mistake};
use crate::aim::AimPlan;
use crate::disk::DiskFaults;
use crate::link::NetworkFaults;
use crate::model::filler::Texture;
use crate::model::workload::{Bulk, Mix, PADDING_GROUPS};
use crate::model::{Dialect, Flavor, LARGEST_PACKET};
use crate::rng::Rng;

const SEEDS_PER_SNAPSHOT: u64 = 6;

/// Where the empty log starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Now,
    /// At the position behind the groups that are logged when binspool first runs.
    Position,
    /// After the GTIDs of those groups.
    Gtids,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub disk: DiskFaults,
    pub network: NetworkFaults,
    /// How many of the first connections can meet network faults.
    pub bad_connections: u64,
    /// One in so many of the disk's operations takes an hour.
    pub disk_hang: u64,
    pub crashes: u64,
    /// A crash comes within this many disk operations.
    pub crash_span: u64,
    /// One in so many crashes takes the power too.
    pub power_loss: u64,
    /// Whether a bit flips on the disk during one of the crashes.
    pub bit_rot: bool,
    /// One in so many of the reader's turns ends in a crash of the reader.
    pub reader_crash: u64,
    /// Whether the repair after `bit_rot` runs with `--renumber`.
    pub renumbers: bool,
    /// How many servers with another history, or with wrong settings, may answer for a while.
    pub impostors: u64,
    /// One in so many purges takes files that are still needed.
    pub careless_purge: u64,
    /// How many of a snapshot's selects may go wrong. Three in a row would be no accident.
    pub spoiled_reads: u64,
    pub aim: AimPlan,
}

/// The longest that each of these takes.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub server_step: Duration,
    pub disk_step: Duration,
    pub network_read: Duration,
    pub reader_turn: Duration,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub rng: Rng,
    pub dialect: Dialect,
    pub mix: Mix,
    pub start: Start,
    /// How many times `--source` names the one address.
    pub hosts: usize,
    /// How many of the history's steps come before binspool first runs.
    pub head_start: usize,
    /// `None` leaves the sizes as they are shipped.
    pub sizes: Option<LogSizes>,
    /// If set, the reader keeps a cursor.
    pub retention: Option<Retention>,
    pub longest_read: u64,
    pub pace: Pace,
    pub faults: Faults,
    pub sinks: Vec<SinkPlan>,
    /// What the operator does between processes, in this order.
    pub acts: Vec<Act>,
    /// What the operator gets wrong, until binspool says so.
    pub mistake: Option<Mistake>,
    /// The index of the host that does not lead to the true server, and what it leads to.
    pub decoy: Option<(usize, Decoy)>,
    /// Whether to run twice and compare.
    pub twice: bool,
}

impl Plan {
    pub fn of_seed(seed: u64) -> Self {
        Self::new(seed, false)
    }

    pub fn new(seed: u64, needs_sinks: bool) -> Self {
        let mut rng = Rng::at(0, seed);
        let dialect = dialect(&mut rng);
        let start = match rng.below(8) {
            0 | 1 => Start::Now,
            2 => Start::Position,
            3 if dialect.gtids => Start::Gtids,
            _ => Start::Earliest,
        };
        let mix = mix(&mut rng, dialect, start);
        let frame = rng.pick(&[64, 160, 256, 700, 4096]);
        let micros = |rng: &mut Rng, choices: &[u64]| Duration::from_micros(rng.pick(choices));
        let mut plan = Self {
            dialect,
            start,
            hosts: rng.pick(&[1, 1, 2]),
            head_start: rng.pick(&[0, 0, 2, 5, 30]),
            sizes: Some(LogSizes {
                frame,
                segment: rng.pick(&[1500, 4000, 4000, 10_000, 1 << 20]),
                batch: frame * rng.pick(&[1, 3, 8]),
            }),
            retention: None,
            longest_read: rng.pick(&[24, 200, 1500, 1500, 9000, 9000]),
            pace: Pace {
                server_step: micros(&mut rng, &[50, 5000, 5000, 3_000_000]),
                disk_step: micros(&mut rng, &[20, 2000, 2000, 400_000]),
                network_read: micros(&mut rng, &[10, 200, 2000]),
                reader_turn: micros(&mut rng, &[100, 10_000, 5_000_000]),
            },
            faults: faults(&mut rng, mix.groups as u64),
            sinks: Vec::new(),
            acts: Vec::new(),
            mistake: None,
            decoy: None,
            twice: rng.one_in(100),
            mix,
            rng: rng.fork(),
        };
        if needs_sinks {
            // Sinks need a history of ordinary size.
        } else if let Some(bulk) = bulk(seed, &mut rng) {
            plan.make_room_for(bulk);
            if let Bulk::Event { .. } = bulk {
                (plan.start, plan.mix.captured_whole) = (Start::Earliest, true);
            }
        } else if rng.one_in(40) {
            plan.make_storm(rng.range(2..=4));
        } else if dialect.gtids && rng.one_in(25) {
            plan.start_below_four_gib(rng.range(2500..=6000));
        } else if rng.one_in(150) {
            plan.longest_read = 1;
        }
        let has_long_connections =
            plan.faults.network.storm.is_none() && plan.mix.padding.is_none();
        plan.mix.extra_connections = seed / SEEDS_PER_SNAPSHOT % 4;
        if seed.is_multiple_of(SEEDS_PER_SNAPSHOT) && has_long_connections {
            plan.add_snapshot(&mut rng);
        }
        if plan.faults.bit_rot {
            // What is fetched again must have the positions that readers have seen.
            plan.mix.failover = false;
            if plan.mix.bulk.is_none() && rng.one_in(2) {
                // A log of many segments then meets the crash that brings the damage.
                (plan.faults.power_loss, plan.faults.crashes) = (1, 4);
                plan.sizes.iter_mut().for_each(|sizes| sizes.segment = 1500);
            }
        } else if plan.mix.bulk.is_none() && rng.one_in(if plan.mix.stock > 0 { 3 } else { 6 }) {
            plan.retention = Some(retention(&mut rng));
            if plan.mix.stock > 0 && rng.one_in(2) {
                // Retention then often runs while a chunk waits.
                plan.retention = Some(Retention {
                    bytes: Some(0),
                    ..Retention::default()
                });
                plan.faults.aim = AimPlan {
                    states: 12,
                    rare_steps: 6,
                };
                plan.sizes.iter_mut().for_each(|sizes| sizes.segment = 700);
            }
        }
        plan.vary_server(&mut rng);
        if has_long_connections && plan.mix.bulk.is_none() {
            plan.add_operations(needs_sinks, &mut rng);
            plan.vary_setup(&mut rng);
        }
        plan
    }

    /// A full disk takes history too, where no cursor holds it.
    pub fn deletes_history(&self) -> bool {
        self.retention.is_some() || self.faults.disk.full != 0 && !self.faults.bit_rot
    }

    fn vary_server(&mut self, rng: &mut Rng) {
        let (dialect, mix) = (&mut self.dialect, &mut self.mix);
        let is_mariadb = dialect.flavor == Flavor::MariaDb;
        // The features below need long connections, or must read all of the history again.
        let is_plain = self.faults.network.storm.is_none() && mix.padding.is_none();
        let may_purge = is_plain && !self.faults.bit_rot;
        dialect.proxied = rng.one_in(4);
        if is_mariadb && is_plain && !matches!(mix.bulk, Some(Bulk::Event { .. })) && rng.one_in(5)
        {
            let sizes = if mix.bulk.is_some() {
                [3000, 50_000]
            } else {
                [10, 90]
            };
            (dialect.fragment_size, dialect.sparse_positions) = (Some(rng.pick(&sizes)), true);
        }
        if is_mariadb && mix.failover && rng.one_in(3) {
            (dialect.galera, mix.lanes) = (true, false);
        } else if is_mariadb && may_purge && mix.lanes && rng.one_in(2) {
            mix.deletes_domain = true;
        }
        if dialect.is_old {
            mix.lanes = false;
        }
        dialect.omits_updates = !mix.failover && rng.one_in(8);
        if is_plain && !mix.deletes_domain {
            self.faults.impostors = odds(rng, &[2, 4]);
        }
        if is_plain {
            self.faults.careless_purge = odds(rng, &[1, 3]);
        }
        if mix.failover && !dialect.galera && mix.stock == 0 && rng.one_in(2) {
            // Purges, deleted domains and impostors assume the primary's order, so they are switched off.
            (
                mix.reorders,
                mix.purge,
                mix.deletes_domain,
                self.faults.impostors,
            ) = (true, 0, false, 0);
        }
        // A snapshot could not make up for the rows that the operator would skip.
        if mix.stock > 0 {
            mix.statement = 0;
            mix.xa *= u64::from(self.start == Start::Earliest || mix.copies_all);
        }
    }

    /// Scales the sizes and the faults to a bulky transaction.
    pub fn make_room_for(&mut self, bulk: Bulk) {
        let bytes = match bulk {
            Bulk::Cell { length, .. } => length,
            Bulk::Event { size } => size,
            Bulk::Update { events, event_size } => events * event_size,
        };
        let frame = (bytes as usize / 256).clamp(256, 64 << 10);
        self.sizes = Some(LogSizes {
            frame,
            segment: frame as u64 * 48,
            batch: frame * 4,
        });
        self.mix.bulk = Some(bulk);
        self.mix.groups = self.mix.groups.min(12);
        self.longest_read = frame as u64 * 2;
        self.faults.network.span = self.faults.network.span.max(bytes * 2);
        self.faults.crash_span += 100;
    }

    /// The server then takes most of its steps between the snapshot's questions.
    fn add_snapshot(&mut self, rng: &mut Rng) {
        (self.mix.stock, self.mix.resnapshot) = (rng.pick(&[4, 8, 16]), rng.one_in(3));
        self.mix.copy_rate = rng.pick(&[None, Some(200), Some(800), Some(4000)]);
        self.mix.groups += 8;
        self.mix.copies_all = rng.one_in(3);
        self.mix.longest_cell = self.mix.longest_cell.min(100);
        self.mix.minimal_image = odds(rng, &[1, 3]);
        self.head_start = self.head_start.min(6);
        self.pace.server_step = Duration::from_secs(3);
        self.faults.crash_span *= 2;
        // With few faults, more of the history passes while chunks are read.
        if rng.one_in(2) {
            (
                self.faults.disk,
                self.faults.bad_connections,
                self.faults.bit_rot,
            ) = (DiskFaults::default(), 0, false);
            (self.mix.groups, self.mix.copy_rate, self.mix.rollback) =
                (self.mix.groups + 8, Some(200), 0);
            if self.dialect.has_old_statements() && rng.one_in(2) {
                (self.start, self.mix.captured_whole, self.mix.xa) = (Start::Earliest, true, 2);
            } else {
                self.mix.minimal_image = 1;
            }
        } else if rng.one_in(2) {
            // A restart then often falls into a long transaction that moves rows.
            (self.mix.minimal_image, self.mix.most_rows) = (1, 8);
            (self.mix.copy_rate, self.faults.crashes) = (Some(200), 6);
        }
        if self.mix.copies_all && self.start != Start::Earliest && rng.one_in(2) {
            // An XA transaction is then often prepared before the start.
            (self.mix.xa, self.head_start) = (2, 6);
        }
    }

    /// Positions have 32 bits on the wire. Capture starts about `margin` bytes before they wrap.
    fn start_below_four_gib(&mut self, margin: u64) {
        self.mix.padding = Some(((1 << 32) - margin) / PADDING_GROUPS as u64);
        (self.start, self.head_start) = (Start::Gtids, PADDING_GROUPS);
        (self.mix.xa, self.mix.captured_whole) = (0, false);
        // On the replica, capture would have to read the padding to get to its place.
        self.mix.failover = false;
    }

    /// No connection lasts for more than `events` events, to the very end.
    fn make_storm(&mut self, events: u64) {
        self.faults.network.storm = Some(events);
        self.mix.groups = 4;
        // Each of these needs one long connection to find its place.
        (self.start, self.head_start) = (Start::Earliest, 0);
        (self.mix.tear, self.mix.purge, self.mix.failover) = (0, 0, false);
        self.faults.aim = AimPlan::default();
    }
}

/// Off in about half of the seeds, and otherwise one of these odds.
fn odds(rng: &mut Rng, choices: &[u64]) -> u64 {
    if rng.one_in(2) { 0 } else { rng.pick(choices) }
}

fn rare_odds(rng: &mut Rng, choices: &[u64]) -> u64 {
    if rng.one_in(2) { 0 } else { odds(rng, choices) }
}

fn dialect(rng: &mut Rng) -> Dialect {
    let flavor = rng.pick(&[Flavor::MySql, Flavor::MariaDb]);
    let (is_mysql, has_vectors) = (flavor == Flavor::MySql, rng.one_in(4));
    Dialect {
        flavor,
        gtids: flavor == Flavor::MariaDb || !rng.one_in(3),
        full_metadata: rng.one_in(4),
        sparse_positions: flavor == Flavor::MariaDb && rng.one_in(3),
        fragment_size: None,
        galera: false,
        proxied: false,
        is_lone_node: false,
        is_in_group: false,
        has_vectors: is_mysql && has_vectors,
        is_old: is_mysql && !has_vectors && rng.one_in(3),
        is_encrypted: is_mysql && rng.one_in(5),
        has_wide_labels: false,
        omits_updates: false,
        has_tls: rng.one_in(4),
    }
}

fn mix(rng: &mut Rng, dialect: Dialect, start: Start) -> Mix {
    Mix {
        groups: 5 + rng.skewed(24) as usize,
        most_rows: rng.pick(&[1, 2, 2, 3, 8]),
        longest_cell: rng.pick(&[8, 30, 30, 100, 500]),
        bulk: None,
        padding: None,
        captured_whole: start == Start::Earliest,
        filters: rng.one_in(3),
        lanes: rng.one_in(3),
        annotations: rng.one_in(3),
        failover: dialect.gtids && rng.one_in(4),
        deletes_domain: false,
        optional_db: false,
        reorders: false,

        statement: rare_odds(rng, &[8, 30]),
        ddl: odds(rng, &[3, 8]),
        stray_ddl: rare_odds(rng, &[4]),
        xa: odds(rng, &[2, 6]),
        rollback: rare_odds(rng, &[2, 6]),
        myisam: odds(rng, &[8]),
        compression: rare_odds(rng, &[2, 6]),
        minimal_image: odds(rng, &[3]),
        json_edits: odds(rng, &[2]) * u64::from(dialect.flavor == Flavor::MySql),
        empty_rows: rare_odds(rng, &[4]),
        rotation: rng.pick(&[0, 3, 8, 8]),
        checksum_switch: odds(rng, &[2]),
        no_checksum: 6,
        restart: rare_odds(rng, &[6, 12]),
        tear: rare_odds(rng, &[5, 12]),
        purge: rare_odds(rng, &[3]),
        stock: 0,
        copies_all: false,
        resnapshot: false,
        copy_rate: None,
        extra_connections: 0,
    }
}

fn faults(rng: &mut Rng, groups: u64) -> Faults {
    Faults {
        disk: DiskFaults {
            failed_sync: rare_odds(rng, &[10, 40]),
            failed_write: rare_odds(rng, &[20, 60]),
            short_write: odds(rng, &[3, 20]),
            full: rare_odds(rng, &[20, 60]),
        },
        network: NetworkFaults {
            refusal: odds(rng, &[3, 8]),
            reset: rng.pick(&[1, 1, 2]),
            stall: rare_odds(rng, &[2, 5]),
            half_open: rare_odds(rng, &[3, 6]),
            usurper: rare_odds(rng, &[4]),
            kill: rare_odds(rng, &[2]),
            flip: rare_odds(rng, &[3]),
            span: 2000 + groups * rng.pick(&[100, 300, 600]),
            storm: None,
        },
        bad_connections: rng.range(3..=9),
        disk_hang: if rng.one_in(40) { 30 } else { 0 },
        crashes: rng.range(1..=4),
        crash_span: rng.pick(&[20, 40, 80]),
        power_loss: rng.pick(&[1, 2, 2, 4]),
        bit_rot: rng.one_in(10),
        reader_crash: odds(rng, &[3, 10]),
        renumbers: rng.one_in(4),
        impostors: 0,
        careless_purge: 0,
        spoiled_reads: odds(rng, &[2]),
        aim: AimPlan {
            states: odds(rng, &[3, 6]),
            rare_steps: rare_odds(rng, &[6, 16]),
        },
    }
}

fn retention(rng: &mut Rng) -> Retention {
    Retention {
        bytes: rng.pick(&[None, Some(0), Some(5000)]),
        time: rng.pick(&[None, Some(Duration::ZERO), Some(Duration::from_secs(2))]),
        max_bytes: rng.pick(&[None, Some(12_000), Some(25_000)]),
        sinks: 0,
    }
}

fn bulk(seed: u64, rng: &mut Rng) -> Option<Bulk> {
    // The seed itself picks the two slowest cases, so that any 6,000 seeds in a row have both.
    Some(match (seed % 6000, rng.below(6000)) {
        // The message has one byte more than the event.
        (5997, _) => Bulk::Event {
            size: LARGEST_PACKET - 1,
        },
        (5998, _) => Bulk::Event {
            size: LARGEST_PACKET + rng.below(24),
        },
        (_, 2..42) => Bulk::Cell {
            length: rng.range(100_000..=600_000),
            texture: rng.pick(&[Texture::Varied, Texture::Flat]),
            compressed: false,
        },
        (_, 42..57) => Bulk::Cell {
            length: rng.range(100_000..=600_000),
            texture: Texture::Flat,
            compressed: true,
        },
        (_, 57..77) => {
            let events = rng.skewed(200);
            Bulk::Update {
                events,
                event_size: 300_000 / events,
            }
        }
        _ => return None,
    })
}
