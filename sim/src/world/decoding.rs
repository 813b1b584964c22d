//! Runs `decode` over the server's files, which must give the history too.

use binspool_capture::decode::{DecodeOptions, Decoder};
use binspool_capture::spool::OnStatement;
use binspool_formats::EncoderOptions;
use binspool_types::error::Error;

use super::{World, config, log_view};
use crate::disk::Directory;
use crate::model::history::{Coverage, History};
use crate::oracle::feed::{self, Terms};
use crate::reach::Path;
use crate::story::count;
use crate::verdict::{Invariant, Verdict};

impl World {
    pub(super) fn try_decode(&mut self) -> Verdict {
        let mix = &self.plan.mix;
        if mix.bulk.is_some()
            || mix.padding.is_some()
            || mix.stock > 0
            || mix.failover
            || !self.rng.one_in(10)
        {
            return Ok(());
        }
        count(Path::Decoded);
        let mut history = History::clone(&self.source.history);
        history.cover(&Coverage::default());
        let is_cut = self.rng.one_in(4);
        let mut log = Directory::default();
        let ending = self.decode(&mut log, is_cut);
        if ending != Ok(is_cut) {
            return Err(Invariant::Refusal.broken(format!(
                "of files that are cut ({is_cut}), decode says {ending:?}"
            )));
        }
        let terms = Terms {
            start: 0..=0,
            is_keyed: false,
            may_repeat: false,
            has_changed_logs: false,
        };
        feed::check(
            &log_view::lines(&mut log, &EncoderOptions::default()),
            &history,
            &terms,
            !is_cut,
        )
    }

    /// Says whether the last file has ended inside an event.
    fn decode(&mut self, log: &mut Directory, is_cut: bool) -> Result<bool, Error> {
        let options = DecodeOptions {
            filter: config::filter(&self.plan, false),
            on_statement: OnStatement::Skip,
            schema_file: Some(config::schema_file(&self.source.history.states[0])),
            limits: self.config.limits,
        };
        let (mut decoder, mut ending) = (Decoder::new(log, options)?, false);
        let files = &self.source.server().files;
        for (left, file) in (0..files.len()).rev().zip(files) {
            let mut bytes = Vec::new();
            file.write(&mut bytes).expect("memory takes every byte");
            bytes.truncate(bytes.len() - usize::from(is_cut && left == 0));
            decoder.start_file(&file.name);
            for mut piece in bytes.chunks(self.rng.skewed(2000) as usize + 8) {
                while decoder.feed(log, &mut piece)? | (decoder.notices().count() > 0)
                    || !piece.is_empty()
                {}
            }
            ending = decoder.end_file()?;
        }
        decoder.start_file("notes.txt");
        match decoder
            .feed(log, &mut &[b'x'; 200][..])
            .and_then(|_| decoder.end_file())
        {
            Ok(_) => Err(Error::usage(
                "a text file is taken for a binlog",
                "Refuse it",
            )),
            Err(_) => Ok(ending),
        }
    }
}
