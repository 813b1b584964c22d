//! The state that capture had at a reader's place, without the definitions of tables.

use std::collections::BTreeMap;

use binspool_mysql::position::SourceCursor;
use binspool_types::xa::XaId;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::disk::Disk;
use crate::storage::{
    Address, Commit, CopyChange, FrameReader, LogFailure, LogState, Mark, RecordKind, SegmentHeader,
};

/// An `Update` record without its definitions.
#[derive(Deserialize)]
pub(super) struct SourceUpdate {
    source: SourceCursor,
}

#[derive(Debug, Default)]
pub struct ReplayState {
    /// `None` until the reader has passed the log's beginning or a checkpoint.
    state: Option<LogState>,
    /// Until then, only its `last_txn` and its `digest`, from a segment's header.
    numbering: Option<LogState>,
    /// Where the source stood before each prepared XA transaction that the reader has passed.
    prepared_after: BTreeMap<XaId, SourceCursor>,
    /// What the reader has passed of [`Copies::answered`](crate::storage::Copies::answered) while it had no state.
    answered: BTreeMap<String, u64>,
    source_commits: u64,
}

impl ReplayState {
    pub(super) const UNKNOWN: &Self = &Self {
        state: None,
        numbering: None,
        prepared_after: BTreeMap::new(),
        answered: BTreeMap::new(),
        source_commits: 0,
    };

    /// The nearest place from the segment `oldest` up to `entry` from which the state can be known, else the start of the retained history.
    pub(super) fn start(
        disk: &mut dyn Disk,
        frames: &mut FrameReader,
        mark: &Mark,
        oldest: u64,
        entry: Address,
    ) -> Result<(Self, Address), LogFailure> {
        for segment in (oldest..=entry.segment).rev() {
            let start = SegmentHeader::first_frame(segment);
            let state = (segment == 1).then(LogState::default);
            if state.is_some()
                || start < mark.visible && frames.next(disk, start)?.kind == RecordKind::Checkpoint
            {
                let replay = Self {
                    state,
                    ..Self::default()
                };
                return Ok((replay, start));
            }
        }
        let header = SegmentHeader::read(disk, mark.log_id, mark.first_segment)?;
        let numbering = header.digest.map(|digest| LogState {
            last_txn: header.next_txn.saturating_sub(1),
            digest,
            ..LogState::default()
        });
        Ok((
            Self {
                numbering,
                ..Self::default()
            },
            header.entry,
        ))
    }

    pub fn state(&self) -> Option<&LogState> {
        self.state.as_ref()
    }

    /// The number of the last transaction that the reader has passed, and the log's digest up to it.
    pub fn numbering(&self) -> Option<(u64, u64)> {
        let state = self.state.as_ref().or(self.numbering.as_ref())?;
        Some((state.last_txn, state.digest))
    }

    pub fn source(&self) -> Option<&SourceCursor> {
        self.state.as_ref()?.source.as_ref()
    }

    /// How many commits the reader has passed that came from the binlog, and not from a snapshot.
    pub fn source_commits(&self) -> u64 {
        self.source_commits
    }

    /// Where a new log would have to start: before the oldest XA transaction that is still prepared.
    pub fn restart(&self) -> Option<&SourceCursor> {
        match self.state.as_ref()?.prepared.oldest() {
            Some((_, id)) => self.prepared_after.get(id),
            None => self.source(),
        }
    }

    /// The id of this sink's last request for copies that the log had recorded by here.
    pub fn answered(&self, sink: &str) -> Option<u64> {
        self.state
            .as_ref()
            .map_or(&self.answered, |it| &it.copies.answered)
            .get(sink)
            .copied()
    }

    pub(super) fn pass_checkpoint(&mut self, state: LogState<IgnoredAny>) {
        self.state = Some(state.without_catalog());
    }

    pub(super) fn pass_update(&mut self, update: SourceUpdate) {
        if let Some(state) = &mut self.state {
            state.source = Some(update.source);
        }
    }

    #[inline]
    pub(super) fn pass_commit(&mut self, mut commit: Commit) {
        self.source_commits += u64::from(!commit.effects.is_copy);
        let Some(state) = &mut self.state else {
            if let Some(numbering) = &mut self.numbering {
                numbering.count(&commit);
            }
            for change in commit.effects.copies {
                if let CopyChange::OwedTo {
                    sink, id: Some(id), ..
                } = change
                {
                    self.answered.insert(sink, id);
                }
            }
            return;
        };
        let effects = &mut commit.effects;
        effects.schema.clear();
        let prepares = effects.prepares.as_ref().map(|prepared| &prepared.id);
        if let Some(id) = effects.resolves.as_ref().or(prepares) {
            self.prepared_after.remove(id);
            self.prepared_after
                .extend(prepares.cloned().zip(state.source.clone()));
        }
        state.apply_commit(commit);
    }
}
