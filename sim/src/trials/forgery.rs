//! Puts files into a copy of the directory that pass their checksums, and do not belong there.

use binspool_log::disk::Disk;

use binspool_log::storage::{Cursor, CursorOwner, MARK_FILE, Mark, segment_name, verify};
use binspool_types::error::Error;

use super::records::read_all;
use crate::disk::Directory;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::reached;
use crate::verdict::{Invariant, Verdict};

/// A segment's header, a mark and a cursor each have this size, with a CRC at the end.
const BLOCK: usize = 160;
const SECOND_COPY: u64 = 4096;
const VERSION_AT: usize = 8;
const LOG_ID_AT: usize = 12;
/// In the mark, the number of the last segment that readers may go to.
const VISIBLE_AT: usize = 80;

#[derive(Clone, Copy, Debug)]
enum Forgery {
    LaterFormat,
    MarkPastCommit,
    SegmentOfAnotherLog,
    SegmentOfAnotherPlace,
    CursorOfAnotherLog,
}

fn alter_block(directory: &mut Directory, name: &str, offset: u64, byte: usize) {
    let (file, mut block) = (directory.file(name).expect("it is there"), [0; BLOCK]);
    file.read(offset as usize, &mut block);
    block[byte] = block[byte].wrapping_add(1);
    let (covered, crc) = block.split_at_mut(BLOCK - 4);
    crc.copy_from_slice(&crc32fast::hash(covered).to_le_bytes());
    file.write(offset as usize, &block);
}

/// The log must be sound.
pub fn check(log: &Directory, mark: &Mark, rng: &mut Rng) -> Verdict {
    let directory = &mut log.clone();
    let segments = mark.first_segment..=mark.committed.segment;
    let [one, other] = [(); 2].map(|()| segment_name(rng.range(segments.clone())));
    let forgery = rng.pick(&[
        Forgery::LaterFormat,
        Forgery::MarkPastCommit,
        Forgery::SegmentOfAnotherLog,
        Forgery::SegmentOfAnotherPlace,
        Forgery::CursorOfAnotherLog,
    ]);
    let (words, result) = match forgery {
        Forgery::LaterFormat => {
            alter_block(
                directory,
                MARK_FILE,
                rng.pick(&[0, SECOND_COPY]),
                VERSION_AT,
            );
            ("format version", read_all(directory).map(drop))
        }
        Forgery::MarkPastCommit => {
            for copy in [0, SECOND_COPY] {
                alter_block(directory, MARK_FILE, copy, VISIBLE_AT);
            }
            (
                "damaged",
                Mark::read(directory).map(drop).map_err(Error::from),
            )
        }
        Forgery::SegmentOfAnotherLog => {
            alter_block(directory, &one, 0, LOG_ID_AT);
            let verified = verify(directory, 4096).map(drop);
            ("another log", verified.map_err(Error::from))
        }
        Forgery::SegmentOfAnotherPlace if one != other => {
            let contents = directory.contents(&other);
            let written = directory
                .create(&one)
                .and_then(|()| directory.write(&one, 0, &contents));
            written.expect("it has no faults");
            let verified = verify(directory, 4096).map(drop);
            ("damaged", verified.map_err(Error::from))
        }
        Forgery::SegmentOfAnotherPlace => return Ok(()),
        Forgery::CursorOfAnotherLog => {
            let owner = CursorOwner::Consumer("guest".into());
            Cursor::open(directory, [7; 16], owner.clone()).expect("it is new");
            let listed = Cursor::list(directory, mark.log_id).expect("it has no faults");
            if !listed.contains(&(owner.clone(), None)) {
                return Err(
                    Invariant::Damage.broken("retention would not wait for a damaged cursor")
                );
            }
            let opened = Cursor::open(directory, mark.log_id, owner).map(drop);
            ("another log", opened.map_err(Error::from))
        }
    };
    reached!(Path::RefusedForgery, "operator: brings in a {forgery:?}");
    match result.as_ref().is_err_and(|it| it.cause.contains(words)) {
        true => Ok(()),
        false => Err(Invariant::Damage.broken(format!("a {forgery:?} gives {result:?}"))),
    }
}
