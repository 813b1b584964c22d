//! Damages a copy of the directory. `repair` must keep all that is sound, and set the rest aside.

use binspool_log::disk::Disk;
use binspool_log::read::{ReadOptions, ReadStep, Reader};
use binspool_log::storage::{
    Address, MARK_FILE, Mark, Repaired, SegmentHeader, repair, segment_name, segments, summary,
    verify,
};
use binspool_types::error::Error;

use crate::disk::Directory;
use crate::rng::Rng;
use crate::verdict::{Invariant, Verdict};

const SOUND: &str = "the copy is sound, and has no faults";

/// The log must have all its history, and nothing past its mark. Its first commit ends at `begun`.
pub fn check(mut directory: Directory, mark: &Mark, begun: Address, rng: &mut Rng) -> Verdict {
    let headers: Vec<_> = (1..=mark.committed.segment)
        .map(|segment| SegmentHeader::read(&mut directory, mark.log_id, segment).expect(SOUND))
        .collect();
    let header = &headers[rng.index(headers.len())];
    let outcome = match rng.below(5) {
        0 => lose_mark(&mut directory, mark),
        1 | 2 if header.segment < mark.committed.segment => {
            delete_up_to(header.segment, &mut directory, mark, &headers)
        }
        _ => {
            let size = directory.size(&segment_name(header.segment)).expect(SOUND);
            let at = Address {
                segment: header.segment,
                offset: rng.below(size),
            };
            if !(begun..mark.committed).contains(&at) {
                return Ok(());
            }
            let mut reader = Interrupted::after(rng.skewed(60), &mut directory);
            flip(at, &mut directory, mark, header).and_then(|()| reader.go_on(&mut directory))
        }
    };
    outcome.map_err(|evidence| Invariant::Damage.broken(evidence))
}

fn require_sound(directory: &mut Directory) -> Result<(), String> {
    let verified = verify(directory, 4096).map(drop);
    verified.map_err(|failure| format!("after a repair, verify says {failure:?}"))
}

pub(super) fn lose_mark(directory: &mut Directory, mark: &Mark) -> Result<(), String> {
    directory.remove(MARK_FILE).expect(SOUND);
    match repair(directory, false, 4096) {
        Ok(Repaired::Cut { next_txn, .. }) if next_txn >= mark.next_txn => require_sound(directory),
        other => Err(format!("without the mark, repair says {other:?}")),
    }
}

fn delete_up_to(
    last: u64,
    directory: &mut Directory,
    mark: &Mark,
    headers: &[SegmentHeader],
) -> Result<(), String> {
    (1..=last).for_each(|segment| directory.remove(&segment_name(segment)).expect(SOUND));
    let start = headers.iter().find(|it| it.oldest_needed > last);
    let expected = start.filter(|_| mark.checkpoint.segment > last);
    let expected = expected.map(|it| Repaired::Trimmed {
        first_txn: it.next_txn,
    });
    match repair(directory, false, 4096) {
        Ok(repaired) if Some(&repaired) == expected.as_ref() => require_sound(directory),
        Err(_) if expected.is_none() => Ok(()),
        other => Err(format!(
            "without the segments up to {last}, repair says {other:?} in place of {expected:?}"
        )),
    }
}

fn flip(
    at: Address,
    directory: &mut Directory,
    mark: &Mark,
    header: &SegmentHeader,
) -> Result<(), String> {
    let file = directory.file(&segment_name(at.segment)).expect(SOUND);
    file.flip(at.offset as usize, 0);
    if summary(directory).is_ok() && at >= mark.checkpoint {
        return Err(format!("`status` overlooks the flipped bit at {at}"));
    }
    let mut damaged = directory.clone();
    let aside = match repair(directory, true, 4096) {
        Ok(Repaired::Cut { next_txn, aside }) if next_txn >= header.next_txn => aside,
        other => return Err(format!("of a flipped bit at {at}, repair says {other:?}")),
    };
    for name in segments(&mut damaged)
        .expect(SOUND)
        .into_iter()
        .map(segment_name)
    {
        let mut places = [format!("{aside}{name}"), name.clone()].into_iter();
        let kept = places.find(|it| directory.size(it).is_ok());
        if kept.is_none_or(|kept| directory.contents(&kept) != damaged.contents(&name)) {
            return Err(format!("a repair has lost bytes of {name}"));
        }
    }
    require_sound(directory)
}

/// A reader that is in the log while it is repaired.
struct Interrupted {
    reader: Reader,
    is_inside: bool,
}

impl Interrupted {
    fn after(steps: u64, directory: &mut Directory) -> Self {
        let options = ReadOptions {
            read_size: 16,
            ..ReadOptions::default()
        };
        let reader = Reader::open(directory, &options)
            .ok()
            .flatten()
            .expect(SOUND);
        let mut this = Self {
            reader,
            is_inside: false,
        };
        for _ in 0..steps {
            this.step(directory).expect(SOUND);
        }
        this
    }

    fn step(&mut self, directory: &mut Directory) -> Result<ReadStep, Error> {
        let step = self.reader.visit(directory, &mut |entry| {
            self.is_inside = !entry.changes.ordinal.last;
            Ok(())
        });
        step.map_err(|error| error.with_remedy(""))
    }

    /// It must start again between two transactions, or say that its own was cut.
    fn go_on(&mut self, directory: &mut Directory) -> Result<(), String> {
        loop {
            match self.step(directory) {
                Ok(ReadStep::Worked) => {}
                Ok(ReadStep::Reopen) if !self.is_inside => return Ok(()),
                Err(error) if self.is_inside && error.cause.starts_with("a repair has cut") => {
                    return Ok(());
                }
                other => return Err(format!("after a repair, a reader says {other:?}")),
            }
        }
    }
}
