//! Aims faults at the short windows in which they do most harm, and counts which fault has met which window.

use std::cell::RefCell;

use binspool_types::simulation::{self, Hooks, RareStep, Window};

use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{self, count, tell};

/// Where an operation happens. Each side counts its own operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Log,
    Target,
    /// A copy of the log's disk. No fault is aimed at it.
    Trial,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    PowerLoss,
    /// An operation reports an error.
    Failure,
}

pub const FAULTS: [Fault; 3] = [Fault::Kill, Fault::PowerLoss, Fault::Failure];

/// A point that the engine has marked, or an operation on the log's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Marked(Window),
    Truncated,
    Removed,
    Renamed,
    Created,
    MarkWritten,
    /// On the disk of a `file:` sink.
    TargetRenamed,
}

/// Each state, with its side, its name, how many operations it lasts, and about how often a run enters it.
pub const STATES: [(State, Side, &str, u64, u64); 22] = [
    (State::Truncated, Side::Log, "a truncation", 4, 6),
    (State::Removed, Side::Log, "a removal", 4, 3),
    (State::Renamed, Side::Log, "a rename", 2, 3),
    (State::Created, Side::Log, "a new file", 3, 8),
    (State::MarkWritten, Side::Log, "a write of the mark", 3, 40),
    (State::Marked(Window::Rewind), Side::Log, "a rewind", 8, 3),
    (
        State::Marked(Window::RewindOverSegments),
        Side::Log,
        "a rewind over segments",
        12,
        1,
    ),
    (
        State::Marked(Window::Checkpoint),
        Side::Log,
        "a checkpoint",
        12,
        2,
    ),
    (
        State::Marked(Window::Retention),
        Side::Log,
        "retention",
        10,
        3,
    ),
    (
        State::Marked(Window::ChunkInRetention),
        Side::Log,
        "retention beside a waiting chunk",
        10,
        1,
    ),
    (
        State::Marked(Window::AbandonedDdl),
        Side::Log,
        "abandoned DDL",
        10,
        1,
    ),
    (
        State::Marked(Window::Progress),
        Side::Log,
        "a progress record",
        8,
        8,
    ),
    (
        State::Marked(Window::MovedRows),
        Side::Log,
        "progress past rows that have moved",
        12,
        1,
    ),
    (
        State::Marked(Window::XaPrepared),
        Side::Log,
        "XA PREPARE",
        8,
        3,
    ),
    (
        State::Marked(Window::PinnedCopy),
        Side::Log,
        "a copy in one piece",
        8,
        1,
    ),
    (
        State::Marked(Window::Relocated),
        Side::Log,
        "a new position by GTIDs",
        6,
        1,
    ),
    (
        State::Marked(Window::SinkTakeover),
        Side::Target,
        "a sink's takeover",
        14,
        8,
    ),
    (
        State::Marked(Window::SinkCommit),
        Side::Target,
        "a sink's commit",
        6,
        30,
    ),
    (
        State::Marked(Window::SinkAhead),
        Side::Target,
        "a sink going ahead",
        12,
        2,
    ),
    (
        State::Marked(Window::SinkStatement),
        Side::Target,
        "the start of DDL on a target",
        28,
        4,
    ),
    (
        State::Marked(Window::SinkStatementDone),
        Side::Target,
        "the end of DDL on a target",
        2,
        4,
    ),
    (
        State::TargetRenamed,
        Side::Target,
        "a new checkpoint file",
        3,
        8,
    ),
];

/// How often a run injects aimed faults and rare steps.
#[derive(Clone, Copy, Debug, Default)]
pub struct AimPlan {
    /// The odds ("one in") that a state gets a fault; 0 is never. A sink's states have better odds, and
    /// a state that a run enters about once always gets one.
    pub states: u64,
    /// The engine takes a rare step at one in so many chances, for about half of the kinds of step.
    pub rare_steps: u64,
}

#[derive(Default)]
struct Aim {
    rng: Rng,
    /// For each state, how many more times it is entered before a fault is armed.
    entries_left: [u64; STATES.len()],
    /// How many more operations each state lasts.
    open_for: [u64; STATES.len()],
    /// For each side, the fault to come and after how many operations.
    armed: [Option<(Fault, u64)>; 3],
    crash: Option<Fault>,
    rare_odds: [u64; 9],
}

thread_local! {
    static AIM: RefCell<Aim> = RefCell::default();
}

pub fn begin(plan: AimPlan, mut rng: Rng) {
    simulation::install(Hooks {
        enter: |window| enter(State::Marked(window)),
        takes,
    });
    AIM.set(Aim {
        entries_left: STATES.map(|(_, side, .., entries)| {
            match rng.one_in(match side {
                _ if entries == 1 => plan.states.min(1),
                Side::Target => plan.states.min(2),
                _ => plan.states,
            }) {
                true => 1 + rng.below(entries),
                false => 0,
            }
        }),
        rare_odds: [(); 9].map(|()| rng.pick(&[0, plan.rare_steps])),
        rng,
        ..Aim::default()
    });
}

/// No more faults are aimed.
pub fn end() {
    AIM.with_borrow_mut(|aim| (aim.entries_left, aim.armed) = Default::default());
}

/// Runs a trial. No fault is aimed at the windows that it enters.
pub fn aside<T>(trial: impl FnOnce() -> T) -> T {
    let aim = AIM.take();
    let result = trial();
    AIM.set(aim);
    result
}

/// Closes all windows and disarms all faults, for the start of a new process.
pub fn forget_process() {
    AIM.with_borrow_mut(|aim| (aim.open_for, aim.armed, aim.crash) = Default::default());
}

pub fn enter(state: State) {
    let index = STATES
        .iter()
        .position(|it| it.0 == state)
        .expect("every state is listed");
    let (_, side, name, length, _) = STATES[index];
    AIM.with_borrow_mut(|aim| {
        aim.open_for[index] = length + 1;
        if aim.entries_left[index] == 1 {
            let fault = aim.rng.pick(&[
                Fault::Kill,
                Fault::PowerLoss,
                Fault::PowerLoss,
                Fault::Failure,
            ]);
            tell!("a fault is aimed at {name}: {fault:?}");
            aim.armed[side as usize] = Some((fault, aim.rng.below(length)));
        }
        aim.entries_left[index] = aim.entries_left[index].saturating_sub(1);
    });
}

/// Counts an operation that changes something, and says which fault it meets.
pub fn step(side: Side) -> Option<Fault> {
    AIM.with_borrow_mut(|aim| {
        for (left, _) in aim
            .open_for
            .iter_mut()
            .zip(&STATES)
            .filter(|(_, state)| state.1 == side)
        {
            *left = left.saturating_sub(1);
        }
        let (fault, left) = aim.armed[side as usize].take()?;
        aim.armed[side as usize] = left.checked_sub(1).map(|left| (fault, left));
        if left == 0 && fault != Fault::Failure {
            aim.crash = Some(fault);
        }
        (left == 0).then_some(fault)
    })
}

/// The aimed fault that has ended this process.
pub fn crash() -> Option<Fault> {
    AIM.with_borrow(|aim| aim.crash)
}

/// Counts a fault, aimed or not, for each window that is open.
pub fn record(fault: Fault) {
    let open_for = AIM.with_borrow(|aim| aim.open_for);
    (0..STATES.len())
        .filter(|&state| open_for[state] > 0)
        .for_each(|state| story::count_pair(state, fault));
}

fn takes(step: RareStep) -> bool {
    let takes = AIM.with_borrow_mut(|aim| aim.rng.one_in(aim.rare_odds[step as usize]));
    if takes {
        count(Path::RareStep);
    }
    takes
}
