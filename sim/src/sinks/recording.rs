//! A log as capture wrote it, which can be shown growing again.

use binspool_formats::{Destination, EncoderOptions, encoder};
use binspool_log::disk::{self, Disk};
use binspool_log::read::{Entry, ReadOptions, ReadStep, Reader};
use binspool_log::storage::{LogSizes, MARK_FILE, Mark};
use binspool_types::print::Output;

use crate::disk::Directory;
use crate::plan::{Faults, Plan, Start};
use crate::verdict::Verdict;
use crate::{pure, story};

#[derive(Clone)]
pub struct Recording {
    pub directory: Directory,
    /// The marks that are still to come, the last one first.
    marks: Vec<Vec<u8>>,
}

impl Recording {
    /// Captures the plan's whole history without faults. Other `sizes` cut its rows into other records.
    pub fn capture(plan: &Plan, log_id: u8, sizes: Option<LogSizes>) -> Verdict<Self> {
        let mut plan = plan.clone();
        (plan.faults, plan.retention, plan.sizes) = (Faults::default(), None, sizes);
        (plan.start, plan.head_start) = (Start::Earliest, 0);
        // With these, the history would depend on capture's pace.
        (plan.mix.tear, plan.mix.purge, plan.mix.failover) = (0, 0, false);
        (plan.mix.deletes_domain, plan.mix.reuses_gtids) = (false, false);
        (plan.mix.padding, plan.mix.bulk) = (None, None);
        (plan.mix.stock, plan.mix.resnapshot, plan.mix.copy_rate) = (0, false, None);
        plan.mix.captured_whole = true;
        let (mut seen, mut marks, mut directory) = (None, Vec::new(), Directory::default());
        let watch = |now: &mut Directory| {
            let visible = Mark::read(now).ok().flatten().map(|mark| mark.visible);
            if visible > seen {
                let mut bytes = vec![0; now.size(MARK_FILE).expect("it was read") as usize];
                now.read(MARK_FILE, 0, &mut bytes).expect("it was read");
                marks.insert(0, bytes);
                (seen, directory) = (visible, now.clone());
            }
        };
        story::quietly(|| pure::run_watched(&plan, |it| it.entropy = [log_id; 16], watch))?;
        Ok(Self { directory, marks })
    }

    /// Shows the next commit, and says whether there was one.
    pub fn grow(&mut self) -> bool {
        let mark = self.marks.pop();
        mark.inspect(|mark| {
            disk::write_all(&mut self.directory, MARK_FILE, 0, mark).expect("it has no faults");
        })
        .is_some()
    }

    /// What `binspool read` prints, which the other levels check against the source.
    pub fn lines(&self, format: &EncoderOptions) -> Vec<u8> {
        lines_of(&mut self.directory.clone(), format)
    }
}

pub fn lines_of(directory: &mut Directory, format: &EncoderOptions) -> Vec<u8> {
    let (mut encoder, out) = (encoder(format), &mut Output::growing());
    let options = ReadOptions {
        statements: encoder.statements(),
        read_size: 1024,
        ..ReadOptions::default()
    };
    let reader = Reader::open(directory, &options).expect("the log is sound");
    let mut reader = reader.expect("there is a log");
    let visitor =
        &mut |entry: &mut Entry| encoder.encode(&mut entry.changes, Destination::Lines(out));
    while reader.visit(directory, visitor).expect("it is encoded") == ReadStep::Worked {}
    out.buffered().to_vec()
}

#[cfg(test)]
mod tests {
    use binspool_log::storage::{Repaired, SegmentHeader, repair, segment_name};
    use binspool_types::error::ChangeError;

    use super::*;

    #[test]
    fn a_repair_stops_only_a_reader_that_has_passed_on_part_of_a_transaction() {
        let sizes = LogSizes {
            frame: 64,
            segment: 1500,
            batch: 64,
        };
        let recording = Recording::capture(&Plan::of_seed(1), 1, Some(sizes));
        let mut sound = recording.ok().unwrap().directory;
        let mut repaired = sound.clone();
        let damaged = repaired.file(&segment_name(4)).unwrap();
        damaged.flip(SegmentHeader::SIZE + 1, 0);
        let outcome = repair(&mut repaired, false, 4096).unwrap();
        assert_ne!(outcome, Repaired::Sound);

        let options = ReadOptions {
            read_size: 64,
            ..ReadOptions::default()
        };
        let mut stops = 0;
        for steps_before in 0..300 {
            let mut reader = Reader::open(&mut sound, &options).unwrap().unwrap();
            let mut last_seen = 0;
            let end = (0..).find_map(|step| {
                let disk = if step < steps_before {
                    &mut sound
                } else {
                    &mut repaired
                };
                let result = reader.visit(disk, &mut |entry| {
                    last_seen = entry.changes.transaction.txn;
                    Ok(())
                });
                let goes_on = matches!(result, Ok(ReadStep::Worked | ReadStep::CaughtUp));
                (!goes_on).then_some(result)
            });
            let is_inside = last_seen >= reader.next_txn().max(1);
            match end.unwrap() {
                Ok(_) => assert!(!is_inside),
                Err(ChangeError::Failed(error)) => {
                    assert!(
                        is_inside && error.cause.starts_with("a repair has cut"),
                        "{error}"
                    );
                    stops += 1;
                }
                Err(other) => panic!("{other}"),
            }
        }
        assert!((1..300).contains(&stops));
    }
}
