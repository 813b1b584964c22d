//! Runs `decode` over the server's files, which must give the history too.

use binspool_capture::decode::{DecodeOptions, Decoder};
use binspool_capture::spool::OnStatement;
use binspool_formats::{Destination, Encoder, EncoderOptions, encoder};
use binspool_log::disk::{Disk, MemoryDisk};
use binspool_log::read::{ReadOptions, ReadStep, Reader};
use binspool_log::storage::segment_name;
use binspool_types::error::Error;
use binspool_types::print::Output;

use super::{World, config};
use crate::model::event::HEADER;
use crate::model::history::{Coverage, History};
use crate::model::server::File;
use crate::oracle::feed::{self, Terms};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, tell};
use crate::verdict::{Invariant, Verdict};

/// What is wrong with the last file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flaw {
    None,
    CutInLastEvent,
    CutInFirstEvent,
    /// A server has only just created it.
    OnlyMagic,
    FlippedBit,
    /// The last event's header claims gigabytes.
    FalseSize,
    Text,
    ShortText,
}

impl Flaw {
    fn apply(self, file: &File, bytes: &mut Vec<u8>, rng: &mut Rng) {
        let last = file.events[file.events.len() - 1].position as usize;
        match self {
            Self::None => {}
            Self::CutInLastEvent => {
                bytes.truncate(rng.range(last as u64 + 1..=file.end - 1) as usize)
            }
            Self::CutInFirstEvent => bytes.truncate(rng.range(5..=70) as usize),
            Self::OnlyMagic => bytes.truncate(4),
            Self::FlippedBit => bytes[last + HEADER as usize] ^= 1,
            Self::FalseSize => bytes[last + 12] = 0x30,
            Self::Text => *bytes = vec![b'x'; 200],
            Self::ShortText => *bytes = vec![b'x'; 10],
        }
    }

    /// Whether the file ends inside an event, or else words of the refusal.
    fn ending(self) -> Result<bool, &'static str> {
        match self {
            Self::None | Self::OnlyMagic => Ok(false),
            Self::CutInLastEvent | Self::CutInFirstEvent => Ok(true),
            Self::FlippedBit | Self::FalseSize => Err("is damaged"),
            Self::Text | Self::ShortText => Err("is no binlog"),
        }
    }
}

/// Prints after each piece and deletes what is printed, as the command does.
struct Decoding {
    decoder: Decoder,
    log: MemoryDisk,
    reader: Reader,
    encoder: Box<dyn Encoder>,
    lines: Output<'static>,
    oldest_segment: u64,
}

impl Decoding {
    fn new(options: DecodeOptions) -> Result<Self, Error> {
        let mut log = MemoryDisk::default();
        let read = ReadOptions {
            read_size: 1024,
            ..ReadOptions::default()
        };
        Ok(Self {
            decoder: Decoder::new(&mut log, options)?,
            reader: Reader::open(&mut log, &read)?.expect("the decoder has made a log"),
            log,
            encoder: encoder(&EncoderOptions::default()),
            lines: Output::growing(),
            oldest_segment: 1,
        })
    }

    fn decode(&mut self, name: &str, bytes: &[u8], piece_size: usize) -> Result<bool, Error> {
        self.decoder.start_file(name);
        for mut piece in bytes.chunks(piece_size) {
            loop {
                let has_more = self.decoder.feed(&mut self.log, &mut piece);
                self.print()?;
                if !has_more? {
                    break;
                }
            }
        }
        self.decoder.end_file()
    }

    fn print(&mut self) -> Result<(), Error> {
        self.decoder.notices().for_each(drop);
        let mut step = || {
            self.reader.visit(&mut self.log, &mut |entry| {
                self.encoder
                    .encode(&mut entry.changes, Destination::Lines(&mut self.lines))
            })
        };
        while step().map_err(|error| error.with_remedy(""))? == ReadStep::Worked {}
        while self.oldest_segment < self.decoder.oldest_needed_segment() {
            let removed = self.log.remove(&segment_name(self.oldest_segment));
            removed.expect("the segment is there");
            self.oldest_segment += 1;
        }
        Ok(())
    }
}

impl World {
    pub(super) fn try_decode(&mut self) -> Verdict {
        let mix = &self.plan.mix;
        let suits = mix.bulk.is_none() && mix.padding.is_none() && mix.stock == 0 && !mix.failover;
        if !suits || !self.rng.one_in(10) {
            return Ok(());
        }
        count(Path::Decoded);
        let flaw = match self.rng.below(12) {
            0 => Flaw::CutInLastEvent,
            1 => Flaw::CutInFirstEvent,
            2 => Flaw::OnlyMagic,
            3 if self.source.server().current().checksum => Flaw::FlippedBit,
            4 => Flaw::FalseSize,
            5 => Flaw::Text,
            6 => Flaw::ShortText,
            _ => Flaw::None,
        };
        tell!("decode: reads the server's files, with the flaw {flaw:?}");
        let mut decoding = Decoding::new(DecodeOptions {
            filter: config::filter(&self.plan, false),
            on_statement: OnStatement::Skip,
            schema_file: Some(config::schema_file(&self.source.history.states[0])),
            limits: self.config.limits,
        })
        .expect("memory has no faults");
        let (files, mut ending) = (&self.source.server().files, Ok(false));
        for (left, file) in (0..files.len()).rev().zip(files) {
            let mut bytes = Vec::new();
            file.write(&mut bytes).expect("memory takes every byte");
            if left == 0 {
                flaw.apply(file, &mut bytes, &mut self.rng);
            }
            let piece_size = self.rng.skewed(2000) as usize + 8;
            ending = ending.and_then(|_| decoding.decode(&file.name, &bytes, piece_size));
        }
        let is_right = match (&ending, flaw.ending()) {
            (Err(error), Err(words)) => error.cause.contains(words),
            (ending, wanted) => ending.as_ref().ok() == wanted.as_ref().ok(),
        };
        if !is_right {
            return Err(Invariant::Refusal.broken(format!(
                "of files with the flaw {flaw:?}, decode says {ending:?}"
            )));
        }
        let mut history = History::clone(&self.source.history);
        history.cover(&Coverage::default());
        let terms = Terms {
            start: 0..=0,
            may_lack_copies: false,
            is_keyed: false,
            may_repeat: false,
            has_changed_logs: false,
        };
        feed::check(
            decoding.lines.buffered(),
            &history,
            &terms,
            flaw == Flaw::None,
        )
    }
}
