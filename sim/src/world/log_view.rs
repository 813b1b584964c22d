//! What a data directory says of itself, in the history's terms.

use binspool_formats::{Destination, EncoderOptions, Format, encoder};
use binspool_log::read::{Entry, ReadOptions, ReadStep, Reader, RowBatch};
use binspool_log::storage::{Mark, summary};
use binspool_mysql::position::{Point, Position, SourceCursor};
use binspool_types::change::Changes;
use binspool_types::gtid::GtidSet;
use binspool_types::print::Output;
use binspool_types::value::RowBuffers;

use crate::disk::Directory;
use crate::model::server::Server;
use crate::model::source::Source;

/// A mark that is missing or damaged vouches for nothing.
pub fn mark(directory: &mut Directory) -> Mark {
    Mark::read(directory).ok().flatten().unwrap_or_default()
}

fn open(directory: &mut Directory) -> Option<Reader> {
    let options = ReadOptions {
        read_size: 1024,
        ..ReadOptions::default()
    };
    Reader::open(directory, &options).ok()?
}

/// How many groups lie before the log's start. `None` if it has not begun.
pub fn start(directory: &mut Directory, source: &Source) -> Option<usize> {
    let mut reader = open(directory)?.with_replay_state(directory).ok()?;
    while reader.replay_state().source().is_none()
        && reader.visit(directory, &mut |_| Ok(())).ok()? == ReadStep::Worked
    {}
    before_cursor(reader.replay_state().source()?, source)
}

/// Where a reader of the whole log ends. `None` if it meets damage.
pub fn next_txn(directory: &mut Directory) -> Option<u64> {
    let mut reader = open(directory)?;
    while reader.visit(directory, &mut |_| Ok(())).ok()? == ReadStep::Worked {}
    Some(reader.next_txn())
}

/// How many groups lie before the log's end.
pub fn end(directory: &mut Directory, source: &Source) -> Option<usize> {
    before_cursor(&summary(directory).ok()??.source?, source)
}

pub fn before_point(point: &Point, source: &Source) -> Option<usize> {
    let history = &source.history;
    match point {
        Point::Position(position) => before_position(position, source.server()),
        Point::Gtids(gtids) => Some(history.groups.partition_point(|group| {
            let one: GtidSet = group
                .gtid
                .text(history.dialect.flavor)
                .parse()
                .expect("it is well-formed");
            gtids.covers(&one)
        })),
    }
}

pub fn before_cursor(cursor: &SourceCursor, source: &Source) -> Option<usize> {
    let is_named = |server: &&Server| match &cursor.node {
        // A host keeps the start of its name.
        Some(node) => node.get(..5) == server.host.get(..5),
        None => [
            server.origin.uuid_text(),
            &server.origin.server_id().to_string(),
        ]
        .contains(&&*cursor.server),
    };
    before_position(&cursor.position(), source.servers.iter().find(is_named)?)
}

fn before_position(position: &Position, server: &Server) -> Option<usize> {
    let file = server
        .files
        .iter()
        .position(|file| file.name == position.file)?;
    Some(
        server
            .places
            .partition_point(|place| (place.file, place.end) <= (file, position.offset)),
    )
}

/// What `binspool read` prints.
pub fn lines(directory: &mut Directory, format: &EncoderOptions) -> Vec<u8> {
    let (mut encoder, out) = (encoder(format), &mut Output::growing());
    let options = ReadOptions {
        statements: encoder.statements(),
        read_size: 4096,
        ..ReadOptions::default()
    };
    let mut reader = Reader::open(directory, &options)
        .ok()
        .flatten()
        .expect("the log is sound");
    // As `read` does for its other threads, but for `nifi`, whose lines depend on those before them.
    let (mut batch, buffers) = (RowBatch::default(), &mut RowBuffers::default());
    let mut print = |changes: &mut Changes| encoder.encode(changes, Destination::Lines(out));
    let visitor = &mut |entry: &mut Entry| {
        if format.format != Format::Nifi && !batch.is_full() && batch.add(entry) {
            return Ok(());
        }
        batch.drain(buffers, &mut print)?;
        print(&mut entry.changes)
    };
    while reader.visit(directory, visitor).expect("it is encoded") == ReadStep::Worked {}
    batch.drain(buffers, &mut print).expect("it is encoded");
    out.buffered().to_vec()
}
