//! Makes a history from a seed.

mod ddl;
mod dml;
mod gaps;
pub mod shards;

use std::rc::Rc;

use super::contents::Database;
use super::event::{self, HEADER};
use super::filler::Texture;
use super::gtid::{Executed, LANES, Origin};
use super::history::{Change, Coverage, Entry, Gap, Group, History, Shape, Step, Xid};

use super::rows::{Giant, Op, Rows};
use super::table::CAPTURED_DB;
use super::{Dialect, Flavor};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::count;

pub const FIRST_SECOND: u32 = 1_700_000_000;
pub const PADDING_GROUPS: usize = 4;

/// What a history is made of. Each of the odds is "one in", and 0 is never.
#[derive(Clone, Debug, Default)]
pub struct Mix {
    pub groups: usize,
    pub most_rows: u64,
    pub longest_cell: u64,
    /// One giant transaction, at a random place in the history.
    pub bulk: Option<Bulk>,
    /// The history opens with [`PADDING_GROUPS`] events of this size, which are not meant to be read.
    pub padding: Option<u64>,
    /// Whether capture starts at the first event, so that it sees every column get its name.
    pub captured_whole: bool,
    pub filters: bool,
    pub lanes: bool,
    pub annotations: bool,
    pub failover: bool,
    /// The replica logs a write of its own before the primary's last, if that is an ordinary transaction.
    pub reorders: bool,
    /// From the middle on, MariaDB writes in one domain less, and deletes that one.
    pub deletes_domain: bool,
    /// Whether there is a database that the operator filters out at times.
    pub optional_db: bool,
    /// The odds of a change whose rows the binlog lacks, such as one logged as a statement.
    pub statement: u64,
    pub ddl: u64,
    pub stray_ddl: u64,
    pub xa: u64,
    pub rollback: u64,
    pub myisam: u64,
    pub compression: u64,
    pub minimal_image: u64,
    pub json_edits: u64,
    pub empty_rows: u64,
    pub rotation: u64,
    pub checksum_switch: u64,
    pub no_checksum: u64,
    pub restart: u64,
    pub tear: u64,
    pub purge: u64,
    /// About how many rows there are for a snapshot to copy. With none, there is no snapshot.
    pub stock: u64,
    /// Snapshots copy every captured table, and not one alone.
    pub copies_all: bool,
    pub resnapshot: bool,
    /// Bytes a second. A low rate makes many small chunks.
    pub copy_rate: Option<u64>,
    /// How many connections a snapshot has beside its main one.
    pub extra_connections: u64,
}

impl Mix {
    /// XA and snapshots leave rows in the log that no commit follows at once.
    pub fn has_waiting_groups(&self) -> bool {
        self.xa != 0 || self.stock > 0
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Bulk {
    Cell {
        length: u64,
        texture: Texture,
        compressed: bool,
    },
    /// One row, in an event of exactly this size.
    Event { size: u64 },
    /// Many rows, in events of about this size.
    Update { events: u64, event_size: u64 },
}

pub fn generate(rng: Rng, dialect: Dialect, mix: &Mix) -> History {
    let mut author = Author::new(rng, dialect, mix);
    author.checksum = !author.rng.one_in(mix.no_checksum);
    let checksum = author.checksum;
    author.create_old_tables();
    author.states.push(author.database.clone());
    if let Some(size) = mix.padding {
        (0..PADDING_GROUPS).for_each(|_| author.bulk(Bulk::Event { size }));
    }
    let bulk_at = author.rng.index(mix.groups);
    let mut failover_at = mix.failover.then(|| author.rng.index(mix.groups));
    for turn in 0..mix.groups {
        if let Some(bulk) = mix.bulk.filter(|_| turn == bulk_at) {
            author.bulk(bulk);
        }
        if mix.deletes_domain && turn >= mix.groups / 3 {
            author.retire_lane();
        }
        author.write();
        if failover_at
            .take_if(|at| turn >= *at && author.last_gives_lines())
            .is_some()
        {
            author.fail_over();
        }
        author.administer();
    }
    author.finish(checksum)
}

/// A group in the making.
#[derive(Default)]
struct Draft {
    entries: Vec<Entry>,
    /// The entries that take effect.
    kept: Vec<usize>,
    /// The changes of the prepared XA transaction that this group commits.
    released: Vec<Change>,
    prepared_in: Option<usize>,
    lacks_rows: bool,
    lane: Option<usize>,
    compressed: bool,
}

impl Draft {
    fn ending_in(mut self, entry: Entry) -> Self {
        self.entries.push(entry);
        self
    }

    fn push(&mut self, entry: Entry) {
        self.kept.push(self.entries.len());
        self.entries.push(entry);
    }

    fn push_rows(&mut self, rows: Rows, ends_statement: bool) {
        self.push(Entry::Rows {
            rows: Rc::new(rows),
            ends_statement,
        });
    }
}

/// An XA transaction that holds its locks.
struct Prepared {
    xid: Xid,
    group: usize,
    changes: Vec<Change>,
}

struct Author<'a> {
    rng: Rng,
    dialect: Dialect,
    mix: &'a Mix,
    groups: Vec<Group>,
    steps: Vec<Step>,
    database: Database,
    /// The database's first tables are older than the binlog. DDL touches only the one that snapshots copy.
    old_tables: usize,
    executed: Executed,
    origin: Origin,
    /// How many GTID lanes are still written to.
    lanes: usize,
    checksum: bool,
    prepared: Vec<Prepared>,
    /// Rises with each new name and each DDL.
    version: u64,
    states: Vec<Database>,
}

impl<'a> Author<'a> {
    fn new(rng: Rng, dialect: Dialect, mix: &'a Mix) -> Self {
        Self {
            rng,
            dialect,
            mix,
            groups: Vec::with_capacity(mix.groups + 4),
            steps: Vec::with_capacity(mix.groups * 2),
            database: Vec::new(),
            old_tables: 0,
            executed: Executed::default(),
            origin: Origin::Primary,
            lanes: LANES,
            checksum: true,
            prepared: Vec::new(),
            version: 0,
            states: Vec::with_capacity(mix.groups + 4),
        }
    }

    /// `checksum` is that of the first file.
    fn finish(mut self, checksum: bool) -> History {
        // The oracle knows that the log has caught up by this last row.
        let mut draft = Draft::default();
        self.insert_new_row(&mut draft, 0);
        self.commit(Shape::Transaction, draft.ending_in(Entry::Xid));
        let is_unlogged = |entry: &Entry| match entry {
            Entry::Ddl { sql, .. } => sql.ends_with("PARTITION p0") || sql.contains(" MODIFY "),
            _ => false,
        };
        let mut history = History {
            dialect: self.dialect,
            checksum,
            has_plain_rows: !self.mix.filters && !self.mix.optional_db && self.mix.rollback == 0,
            has_unlogged_ddl: self
                .groups
                .iter()
                .flat_map(|it| &it.entries)
                .any(is_unlogged),
            groups: self.groups,
            steps: self.steps,
            states: self.states,
        };
        history.cover(&Coverage::default());
        history
    }

    fn write(&mut self) {
        if !self.prepared.is_empty() && self.rng.one_in(3) {
            return self.end_xa();
        }
        // A prepared transaction holds locks that DDL would wait for.
        if self.prepared.is_empty() && self.rng.one_in(self.mix.ddl) {
            return self.ddl();
        }
        if self.prepared.is_empty() && self.rng.one_in(self.mix.stray_ddl) {
            return self.stray_ddl();
        }
        if self.rng.one_in(self.mix.statement) {
            return self.gap();
        }
        let mut draft = self.transaction();
        if self.rng.one_in(self.mix.xa) && self.prepared.len() < 3 {
            self.prepare_xa(draft);
        } else if self.rng.one_in(self.mix.myisam) {
            count(Path::MyIsam);
            self.commit(
                Shape::MyIsam,
                draft.ending_in(Entry::Query("COMMIT".into())),
            );
        } else if self.rng.one_in(self.mix.rollback * 3) {
            count(Path::Rollback);
            draft.kept.clear();
            self.commit(
                Shape::Transaction,
                draft.ending_in(Entry::Query("ROLLBACK".into())),
            );
        } else {
            self.commit(Shape::Transaction, draft.ending_in(Entry::Xid));
        }
    }

    /// Whether the last group gives output, so that a step can wait until the reader has seen it.
    fn last_gives_lines(&self) -> bool {
        let is_captured = |change: &Change| {
            self.entry(*change)
                .table()
                .is_some_and(|it| it.db == CAPTURED_DB)
        };
        self.groups
            .last()
            .is_some_and(|group| group.committed.iter().any(is_captured))
    }

    fn entry(&self, change: Change) -> &Entry {
        &self.groups[change.group].entries[change.entry]
    }

    fn administer(&mut self) {
        if self.rng.one_in(self.mix.rotation) {
            self.checksum ^= self.rng.one_in(self.mix.checksum_switch);
            self.steps.push(Step::Rotate {
                checksum: self.checksum,
            });
        }
        if self.rng.one_in(self.mix.restart) {
            self.steps.push(Step::Restart {
                clean: self.rng.one_in(2),
            });
        }
        if self.dialect.flavor == Flavor::MariaDb && self.rng.one_in(self.mix.tear) {
            let (shape, draft) = match self.mix.ddl != 0 && self.rng.one_in(2) {
                true => (Shape::CreateAsSelect, self.create_as_select().0),
                false => (Shape::Transaction, self.transaction()),
            };
            let draft = draft.ending_in(Entry::Xid);
            let kept = 1 + self.rng.index(draft.entries.len());
            let group = self.group(shape, draft);
            let mid_event = !self.rng.one_in(4);
            self.steps.push(Step::Tear {
                group,
                kept,
                mid_event,
            });
        }
        if self.rng.one_in(self.mix.purge) {
            self.steps.push(Step::Purge);
        }
    }

    fn fail_over(&mut self) {
        let last = &self.groups[self.groups.len() - 1];
        if self.mix.reorders && last.shape == Shape::Transaction {
            let (mut draft, lane) = (Draft::default(), (last.gtid.lane + 1) % LANES);
            self.origin = Origin::Replica;
            self.insert_new_row(&mut draft, 0);
            self.steps.push(Step::Failover {
                groups: self.groups.len() + 1,
                is_reordered: true,
                checksum: self.checksum,
            });
            return self.commit(
                Shape::Transaction,
                Draft {
                    lane: Some(lane),
                    ..draft.ending_in(Entry::Xid)
                },
            );
        }
        let groups = self
            .groups
            .len()
            .saturating_sub(self.rng.pick(&[0, 0, 1, 3]))
            .max(1);
        self.steps.push(Step::Failover {
            groups,
            is_reordered: false,
            checksum: self.checksum,
        });
        self.steps.push(Step::Commit(self.groups.len() - 1));
        if !self.dialect.galera {
            self.origin = Origin::Replica;
        }
    }

    fn retire_lane(&mut self) {
        self.lanes = LANES - 1;
        self.steps.extend([
            Step::Rotate {
                checksum: self.checksum,
            },
            Step::Purge,
            Step::DeleteDomain(self.lanes),
        ]);
    }

    fn transaction(&mut self) -> Draft {
        let mut draft = Draft {
            compressed: self.rng.one_in(self.mix.compression),
            ..Draft::default()
        };
        self.statement(&mut draft);
        if self.rng.one_in(self.mix.rollback) {
            self.savepoints(&mut draft);
        } else if self.rng.one_in(4) {
            self.statement(&mut draft);
        }
        draft
    }

    fn savepoints(&mut self, draft: &mut Draft) {
        let mut savepoints: Vec<(&str, usize)> = Vec::new();
        for _ in 0..self.rng.range(2..=6) {
            if savepoints.is_empty() || self.rng.one_in(2) {
                let name = self.rng.pick(&["a", "b", "c d"]);
                savepoints.retain(|(other, _)| *other != name);
                savepoints.push((name, draft.kept.len()));
                draft
                    .entries
                    .push(Entry::Query(format!("SAVEPOINT `{name}`")));
            } else {
                count(Path::SavepointRollback);
                let target = self.rng.index(savepoints.len());
                savepoints.truncate(target + 1);
                let (name, kept) = savepoints[target];
                draft.kept.truncate(kept);
                let sql = format!("ROLLBACK TO `{}`", name.to_uppercase());
                draft.entries.push(Entry::Query(sql));
            }
            if !self.rng.one_in(3) {
                self.statement(draft);
            }
        }
    }

    fn bulk(&mut self, bulk: Bulk) {
        let table = self.database[0].table.clone();
        let mut draft = Draft::default();
        draft.entries.push(Entry::Map(table.clone()));
        let one_row = Rows {
            count: 1,
            images: [0, table.all_columns()],
            ..self.rows(&table, Op::Insert)
        };
        let with_cell = |length, texture| Rows {
            giant: Some(Giant {
                column: 1,
                length,
                texture,
            }),
            ..one_row.clone()
        };
        match bulk {
            Bulk::Cell {
                length,
                texture,
                compressed,
            } => {
                count(Path::GiantCell);
                draft.compressed = compressed;
                draft.push_rows(with_cell(length, texture), true);
            }
            Bulk::Event { size } => {
                let empty = Rc::new(with_cell(0, Texture::Varied));
                let (_, body) = event::rows_body(&empty, true, self.dialect.flavor, false);
                let overhead = HEADER + body.size() + if self.checksum { 4 } else { 0 };
                draft.push_rows(with_cell(size - overhead, Texture::Varied), true);
            }
            Bulk::Update { events, event_size } => {
                let sample = Rows {
                    count: 200,
                    ..self.rows(&table, Op::Update)
                };
                let (_, body) =
                    event::rows_body(&Rc::new(sample.clone()), true, self.dialect.flavor, false);
                let rows_each = (event_size * sample.count).div_ceil(body.size());
                count(Path::GiantUpdate);
                for left in (0..events).rev() {
                    let rows = Rows {
                        count: rows_each,
                        seed: self.rng.bits(),
                        ..sample.clone()
                    };
                    draft.push_rows(rows, left == 0);
                }
            }
        }
        if self.rng.one_in(self.mix.xa) && self.prepared.len() < 3 {
            self.prepare_xa(draft);
        } else {
            self.commit(Shape::Transaction, draft.ending_in(Entry::Xid));
        }
    }

    fn prepare_xa(&mut self, mut draft: Draft) {
        let free = |xid: &Xid| self.prepared.iter().all(|it| it.xid != *xid);
        let xid = (b'a'..).map(Xid).find(free).expect("few are prepared");
        let one_phase = self.dialect.flavor == Flavor::MySql && self.rng.one_in(4);
        draft.entries.push(Entry::Query(xid.statement("END")));
        draft.entries.push(Entry::XaPrepare { xid, one_phase });
        if one_phase {
            count(Path::XaOnePhase);
        } else {
            let group = self.groups.len();
            let changes = draft
                .kept
                .drain(..)
                .map(|entry| Change { group, entry })
                .collect();
            self.prepared.push(Prepared {
                xid,
                group,
                changes,
            });
        }
        self.commit(Shape::XaPrepare(xid), draft);
    }

    fn end_xa(&mut self) {
        let Prepared {
            xid,
            group,
            changes,
        } = self.prepared.remove(self.rng.index(self.prepared.len()));
        let (path, verb, released, prepared_in) = match self.rng.one_in(3) {
            true => (Path::XaRollback, "ROLLBACK", Vec::new(), None),
            false => (Path::XaCommit, "COMMIT", changes, Some(group)),
        };
        count(path);
        let draft = Draft {
            released,
            prepared_in,
            ..Draft::default()
        };
        self.commit(
            Shape::XaEnd(xid),
            draft.ending_in(Entry::Query(xid.statement(verb))),
        );
    }

    fn group(&mut self, shape: Shape, draft: Draft) -> Group {
        let lane = if self.mix.lanes && self.dialect.gtids {
            self.rng.index(self.lanes)
        } else {
            0
        };
        let group = self.groups.len();
        let mut committed = draft.released;
        committed.extend(draft.kept.iter().map(|&entry| Change { group, entry }));
        if draft.compressed {
            count(Path::Compressed);
        }
        Group {
            gtid: self
                .executed
                .next(self.dialect.flavor, self.origin, draft.lane.unwrap_or(lane)),
            timestamp: FIRST_SECOND + group as u32 / 2,
            shape,
            compressed: draft.compressed,
            entries: draft.entries,
            committed,
            prepared_in: draft.prepared_in,
            lacks_rows: draft.lacks_rows,
            changes: Vec::new(),
            gap: Gap::None,
        }
    }

    fn commit(&mut self, shape: Shape, draft: Draft) {
        let group = self.group(shape, draft);
        self.executed.add(group.gtid);
        self.steps.push(Step::Commit(self.groups.len()));
        self.groups.push(group);
        for change in &self.groups[self.groups.len() - 1].committed {
            if let Entry::Rows { rows, .. } = &self.groups[change.group].entries[change.entry] {
                let contents = self
                    .database
                    .iter_mut()
                    .find(|it| it.table.serial == rows.table.serial);
                Rc::make_mut(contents.expect("DDL waits for open transactions")).apply(rows);
            }
        }
        self.states.push(self.database.clone());
    }
}
