//! The marked points at which the engine talks to the simulator. Without the feature `simulation`
//! they compile to nothing, and without a simulator they do nothing.

use std::sync::OnceLock;

/// A short-lived state in which a fault is most likely to do harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Rewind,
    RewindOverSegments,
    Checkpoint,
    Retention,
    /// Retention removes segments while a snapshot's chunk waits for its commit.
    ChunkInRetention,
    AbandonedDdl,
    Progress,
    /// A progress record follows rows that a partial image has moved while their table is copied.
    MovedRows,
    XaPrepared,
    /// A copy in one piece commits its markers and its rows.
    PinnedCopy,
    Relocated,
    SinkTakeover,
    SinkCommit,
    SinkAhead,
    SinkStatement,
    /// DDL has run on the target, and the checkpoint does not say so yet.
    SinkStatementDone,
}

/// A step that is right at any time, but that only large sizes or long times lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RareStep {
    Checkpoint,
    Review,
    Progress,
    SavepointSearch,
    /// Capture forgets what it has worked out of each table.
    CacheDrop,
    /// A table is copied in one piece, at one point of the binlog.
    Pin,
    /// The keys of a topic go to files, or those of an index take several pages, although they would fit in memory.
    Spill,
    SinkCommit,
    /// A sink gets a run of rows one by one, as in the search for a refused change.
    SingleChanges,
}

pub struct Hooks {
    pub enter: fn(Window),
    pub takes: fn(RareStep) -> bool,
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

#[cfg(feature = "simulation")]
pub fn install(hooks: Hooks) {
    HOOKS.get_or_init(|| hooks);
}

#[inline(always)]
pub fn hooks() -> Option<&'static Hooks> {
    if cfg!(feature = "simulation") {
        HOOKS.get()
    } else {
        None
    }
}

/// Invites a fault.
#[inline(always)]
pub fn enter(window: Window) {
    if let Some(hooks) = hooks() {
        (hooks.enter)(window);
    }
}

/// Whether to take the step although it is not due.
#[inline(always)]
pub fn takes(step: RareStep) -> bool {
    hooks().is_some_and(|hooks| (hooks.takes)(step))
}

/// An `assert!` that only the simulator evaluates. A forged data directory could break these, and
/// bytes from a disk must not cause a panic.
#[macro_export]
macro_rules! invariant {
    ($holds:expr, $claim:literal) => {
        if $crate::simulation::hooks().is_some() {
            assert!($holds, $claim);
        }
    };
}
