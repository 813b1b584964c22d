//! What happened in the run on this thread: the paths that it reached and, if asked for, its trace.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Write};
use std::time::Duration;

use crate::aim::Fault;
use crate::memory::{Account, charge};
use crate::reach::{Path, Reach};

thread_local! {
    static TRACING: Cell<bool> = const { Cell::new(false) };
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static TRACE: RefCell<String> = const { RefCell::new(String::new()) };
    static REACH: RefCell<Reach> = const { RefCell::new(Reach::NONE) };
}

pub fn begin(tracing: bool) {
    TRACING.set(tracing);
    NOW.set(Duration::ZERO);
}

pub fn end() -> (String, Reach) {
    (TRACE.take(), REACH.replace(Reach::NONE))
}

pub fn set_time(now: Duration) {
    NOW.set(now);
}

/// The time since 1970.
pub fn wall_clock() -> Duration {
    Duration::from_secs(1_700_000_000) + NOW.get()
}

#[inline]
pub fn tracing() -> bool {
    TRACING.get()
}

pub fn count(path: Path) {
    REACH.with_borrow_mut(|reach| reach.add(path));
}

pub fn count_pair(state: usize, fault: Fault) {
    REACH.with_borrow_mut(|reach| reach.add_pair(state, fault));
}

#[cold]
pub fn write_line(line: fmt::Arguments) {
    let (seconds, micros) = (NOW.get().as_secs(), NOW.get().subsec_micros());
    charge(Account::Simulator, || {
        TRACE.with_borrow_mut(|trace| writeln!(trace, "{seconds:5}.{micros:06}  {line}"))
    })
    .expect("a string takes any text");
}

/// Adds a line to the trace. Its arguments are not evaluated if there is no trace.
macro_rules! tell {
    ($($line:tt)+) => {
        if $crate::story::tracing() {
            $crate::story::write_line(format_args!($($line)+));
        }
    };
}

/// Counts a path, and tells of it.
macro_rules! reached {
    ($path:expr, $($line:tt)+) => {{
        $crate::story::count($path);
        $crate::story::tell!($($line)+);
    }};
}

pub(crate) use {reached, tell};

/// Keeps what `work` does out of the trace.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    let was_tracing = TRACING.replace(false);
    let result = work();
    TRACING.set(was_tracing);
    result
}
