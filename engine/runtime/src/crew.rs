//! Renders parcels of rows on several threads, which take turns at the output.
//!
//! A thread whose buffer fills waits for its turn, so memory does not depend on how far rows expand.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{mem, panic, thread};

use binspool_formats::{Output, Renderer};
use binspool_log::read::{Changes, Parcel};
use binspool_types::change::RenderError;
use binspool_types::error::Error;

use crate::output::Stdout;

/// One thread reads for all of them, and cannot feed more.
const MOST_THREADS: usize = 8;
const BUFFER_SIZE: usize = 512 << 10;
/// Fewer bytes of rows are rendered sooner than they are handed over.
const WORTH_A_PARCEL: usize = 1 << 10;

pub struct Crew {
    shared: Arc<Shared>,
    options: binspool_formats::Options,
    size: usize,
    started: usize,
    filling: Parcel,
    /// For the last parcel before a pause, which is not worth a change of thread.
    renderer: Renderer,
    sent: u64,
    is_busy: bool,
    has_failed: bool,
}

struct Shared {
    output: Stdout,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(u64, Parcel)>,
    spare: Vec<Parcel>,
    /// The number of the parcel that may be written.
    turn: u64,
    /// Nothing more may be written.
    is_over: bool,
    failure: Option<RenderError>,
}

impl Crew {
    /// `None` on a single core. The threads start when there is work for them.
    pub fn new(output: Stdout, options: &binspool_formats::Options) -> Option<Self> {
        let size = thread::available_parallelism().map_or(1, usize::from);
        (size > 1).then(|| Self {
            shared: Arc::new(Shared {
                output,
                state: Mutex::default(),
                changed: Condvar::new(),
            }),
            options: options.clone(),
            size: size.min(MOST_THREADS),
            started: 0,
            filling: Parcel::default(),
            renderer: Renderer::new(options.clone()),
            sent: 0,
            is_busy: false,
            has_failed: false,
        })
    }

    /// Whether changes that it took were not written.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Renders now or later, in order. `out` must lead to the crew's own output.
    #[inline]
    pub fn take(&mut self, changes: &mut Changes, out: &mut Output) -> Result<(), RenderError> {
        let is_worth_it = self.is_busy || changes.parcel_size() >= Some(WORTH_A_PARCEL);
        if !(is_worth_it && self.filling.add(changes)) {
            self.finish(out)?;
            return changes.render(out);
        }
        self.is_busy = true;
        if self.filling.is_full() {
            let sent = self.send(out);
            self.has_failed |= sent.is_err();
            sent?;
        }
        Ok(())
    }

    /// Returns once all that it took is in `out`, or written.
    #[inline]
    pub fn finish(&mut self, out: &mut Output) -> Result<(), RenderError> {
        if !mem::take(&mut self.is_busy) || self.has_failed {
            return Ok(());
        }
        let failure = self.shared.wait_for_turn(self.sent).failure.take();
        let finished = failure.map_or_else(|| self.filling.render(&mut self.renderer, out), Err);
        self.has_failed = finished.is_err();
        finished
    }

    fn send(&mut self, out: &mut Output) -> Result<(), RenderError> {
        out.flush().map_err(RenderError::Output)?;
        if self.started < self.size {
            let (shared, options) = (Arc::clone(&self.shared), self.options.clone());
            match thread::Builder::new().spawn(move || shared.work(options)) {
                Ok(_) => self.started += 1,
                Err(_) if self.started == 0 => return self.filling.render(&mut self.renderer, out),
                Err(_) => self.size = self.started,
            }
        }
        let mut state = self.shared.wait(|state| state.waiting.len() < self.size);
        if let Some(failure) = state.failure.take() {
            return Err(failure);
        }
        let parcel = mem::replace(&mut self.filling, state.spare.pop().unwrap_or_default());
        state.waiting.push_back((self.sent, parcel));
        self.sent += 1;
        self.shared.changed.notify_all();
        Ok(())
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.shared.wait(|_| true).is_over = true;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    /// Also returns when all is over.
    fn wait(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed
            .wait_while(state, |state| !state.is_over && !is_ready(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for_turn(&self, number: u64) -> MutexGuard<'_, State> {
        self.wait(|state| state.turn == number)
    }

    fn next_parcel(&self) -> Option<(u64, Parcel)> {
        let mut state = self.wait(|state| !state.waiting.is_empty());
        self.changed.notify_all();
        state.waiting.pop_front().filter(|_| !state.is_over)
    }

    fn work(&self, options: binspool_formats::Options) {
        let (number, mut renderer) = (Cell::new(0), Renderer::new(options));
        let mut out = Output::new(Box::new(InTurn(self, &number)), BUFFER_SIZE);
        while let Some((next, mut parcel)) = self.next_parcel() {
            number.set(next);
            // The others would wait for this turn for ever.
            let rendered = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                let rendered = parcel.render(&mut renderer, &mut out);
                rendered.and(out.flush().map_err(RenderError::Output))
            }));
            let rendered = rendered.unwrap_or_else(|_| {
                Err(Error::transient("a thread that renders has failed", "Report this bug").into())
            });
            let mut state = self.wait_for_turn(next);
            match rendered {
                _ if state.is_over => return,
                Ok(()) => state.turn += 1,
                Err(failure) => (state.is_over, state.failure) = (true, Some(failure)),
            }
            state.spare.push(parcel);
            self.changed.notify_all();
        }
    }
}

/// The output, for the parcel with this number.
struct InTurn<'a>(&'a Shared, &'a Cell<u64>);

impl Write for InTurn<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.wait_for_turn(self.1.get()).is_over {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        (&self.0.output).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
