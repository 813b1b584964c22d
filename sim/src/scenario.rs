//! The classic incidents, with binspool's sizes as they are shipped.

use std::time::Duration;

use crate::link::NetworkFaults;
use crate::model::filler::Texture;
use crate::model::workload::{Bulk, Mix};
use crate::model::{Dialect, Flavor, LARGEST_PACKET};
use crate::plan::{Faults, Pace, Plan, Start};
use crate::reach::Path;
use crate::run::{Level, Report, run};
use crate::verdict::Invariant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    /// The power fails again and again while small transactions are appended.
    CrashMidAppend,
    /// One update of a gigabyte in events of 128 MiB, with crashes and resets.
    GiantUpdate,
    /// One cell of a gigabyte.
    GiantCell,
    /// A gigabyte in one compressed transaction.
    CompressedGiant,
    /// An event that fills two packets exactly, so that an empty one follows.
    PacketEdge,
    /// Connections keep falling while the disk and the reader crawl.
    ResetUnderSlowConsumer,
    /// MariaDB crashes as it writes, and then streams the halves of transactions.
    TornTransaction,
}

impl Scenario {
    /// The seed picks the server and the moments of the faults. What is giant has `giant` bytes.
    pub fn run(self, seed: u64, giant: u64, level: Level, tracing: bool) -> Report {
        let (plan, point) = self.plan(seed, giant);
        let mut report = run(&plan, level, tracing);
        if report.verdict.is_ok() && report.reach.times(point) == 0 {
            let evidence =
                format!("with this seed the scenario never came to its point, {point:?}");
            report.verdict = Err(Invariant::Progress.broken(evidence));
        }
        report
    }

    fn plan(self, seed: u64, giant: u64) -> (Plan, Path) {
        let quick = Duration::from_millis(1);
        let mut plan = Plan {
            mix: Mix {
                groups: 30,
                most_rows: 8,
                longest_cell: 100,
                captured_whole: true,
                rotation: 10,
                ..Mix::default()
            },
            start: Start::Earliest,
            head_start: 0,
            sizes: None,
            retention: None,
            longest_read: 256 << 10,
            pace: Pace {
                server_step: quick * 100,
                disk_step: quick,
                network_read: quick,
                reader_turn: quick,
            },
            faults: Faults {
                power_loss: 2,
                ..Faults::default()
            },
            twice: false,
            sinks: Vec::new(),
            acts: Vec::new(),
            mistake: None,
            decoy: None,
            ..Plan::of_seed(seed)
        };
        // The model holds a fragmented event whole.
        (plan.dialect.fragment_size, plan.dialect.galera) = (None, false);
        (plan.dialect.is_lone_node, plan.dialect.has_wide_labels) = (false, false);
        let resets = |span| NetworkFaults {
            reset: 1,
            span,
            ..NetworkFaults::default()
        };
        let cell = |texture, compressed| {
            Some(Bulk::Cell {
                length: giant,
                texture,
                compressed,
            })
        };
        let (mix, faults) = (&mut plan.mix, &mut plan.faults);
        let point = match self {
            Self::CrashMidAppend => {
                mix.groups = 500;
                (faults.crashes, faults.crash_span, faults.power_loss) = (50, 40, 1);
                Path::TailCut
            }
            Self::GiantUpdate => {
                mix.longest_cell = 2000;
                mix.bulk = Some(Bulk::Update {
                    events: 8,
                    event_size: giant / 8,
                });
                (faults.crashes, faults.crash_span) = (4, giant >> 21);
                (faults.network, faults.bad_connections) = (resets(giant / 3), 10);
                Path::ResumedInside
            }
            Self::GiantCell => {
                mix.bulk = cell(Texture::Varied, false);
                (faults.crashes, faults.crash_span) = (2, giant >> 22);
                Path::MultiPacketEvent
            }
            Self::CompressedGiant => {
                mix.bulk = cell(Texture::Flat, true);
                (faults.crashes, faults.crash_span) = (2, giant >> 22);
                Path::Compressed
            }
            Self::PacketEdge => {
                mix.bulk = Some(Bulk::Event {
                    size: 2 * LARGEST_PACKET - 1,
                });
                Path::EmptyPacket
            }
            Self::ResetUnderSlowConsumer => {
                mix.bulk = Some(Bulk::Update {
                    events: 4000,
                    event_size: 8 << 10,
                });
                (faults.network, faults.bad_connections) = (resets(3 << 20), 1000);
                (plan.pace.disk_step, plan.pace.reader_turn) = (quick * 5000, quick * 60_000);
                Path::ResumedInside
            }
            Self::TornTransaction => {
                mix.tear = 3;
                plan.dialect = Dialect {
                    flavor: Flavor::MariaDb,
                    gtids: true,
                    ..plan.dialect
                };
                Path::AbandonedTorn
            }
        };
        (plan, point)
    }
}
