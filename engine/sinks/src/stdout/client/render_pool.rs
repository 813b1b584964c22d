//! Renders batches of rows on several threads, which take turns at the output.
//!
//! A thread whose buffer fills waits for its turn, so memory does not depend on how far rows expand.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{mem, panic, thread};

use binspool_formats::{Destination, Encoder, EncoderOptions, encoder};
use binspool_io::stdout::Stdout;
use binspool_log::read::{Entry, RowBatch};
use binspool_types::error::{ChangeError, Error};
use binspool_types::print::Output;
use binspool_types::value::RowBuffers;

/// One thread reads for all of them, and cannot feed more.
const MOST_THREADS: usize = 8;
const BUFFER_SIZE: usize = 512 << 10;
/// Fewer bytes of rows are rendered sooner than they are handed over.
const WORTH_A_BATCH: usize = 1 << 10;

pub struct RenderPool {
    shared: Arc<PoolShared>,
    options: EncoderOptions,
    size: usize,
    started: usize,
    filling: RowBatch,
    /// For the last batch before a pause, which is not worth a change of thread.
    buffers: RowBuffers,
    sent: u64,
    is_busy: bool,
    has_failed: bool,
}

struct PoolShared {
    output: Stdout,
    state: Mutex<PoolState>,
    changed: Condvar,
}

#[derive(Default)]
struct PoolState {
    waiting: VecDeque<(u64, RowBatch)>,
    spare: Vec<RowBatch>,
    /// The number of the batch that may be written.
    turn: u64,
    /// Nothing more may be written.
    is_over: bool,
    failure: Option<ChangeError>,
}

impl RenderPool {
    /// `None` on a single core, and for a format that needs rows in order. The threads start when there is work for them.
    pub fn new(output: Stdout, options: &EncoderOptions) -> Option<Self> {
        let size = thread::available_parallelism().map_or(1, usize::from);
        (size > 1 && encoder(options).is_stateless()).then(|| Self {
            shared: Arc::new(PoolShared {
                output,
                state: Mutex::default(),
                changed: Condvar::new(),
            }),
            options: options.clone(),
            size: size.min(MOST_THREADS),
            started: 0,
            filling: RowBatch::default(),
            buffers: RowBuffers::default(),
            sent: 0,
            is_busy: false,
            has_failed: false,
        })
    }

    /// Whether changes that it took were not written.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Renders now or later, in order. `out` must lead to the pool's own output.
    #[inline]
    pub fn take(
        &mut self,
        entry: &mut Entry,
        encoder: &mut dyn Encoder,
        out: &mut Output,
    ) -> Result<(), ChangeError> {
        let is_worth_it = self.is_busy || RowBatch::size_of(entry) >= Some(WORTH_A_BATCH);
        if !(is_worth_it && self.filling.add(entry)) {
            self.finish(encoder, out)?;
            return encoder.encode(&mut entry.changes, Destination::Lines(out));
        }
        self.is_busy = true;
        if self.filling.is_full() {
            let sent = self.send(encoder, out);
            self.has_failed |= sent.is_err();
            sent?;
        }
        Ok(())
    }

    /// Returns once all that it took is in `out`, or written.
    #[inline]
    pub fn finish(
        &mut self,
        encoder: &mut dyn Encoder,
        out: &mut Output,
    ) -> Result<(), ChangeError> {
        if !mem::take(&mut self.is_busy) || self.has_failed {
            return Ok(());
        }
        let failure = self.shared.wait_for_turn(self.sent).failure.take();
        let finished = failure.map_or_else(
            || render(&mut self.filling, &mut self.buffers, encoder, out),
            Err,
        );
        self.has_failed = finished.is_err();
        finished
    }

    fn send(&mut self, encoder: &mut dyn Encoder, out: &mut Output) -> Result<(), ChangeError> {
        out.flush().map_err(ChangeError::Output)?;
        if self.started < self.size {
            let (shared, options) = (Arc::clone(&self.shared), self.options.clone());
            match thread::Builder::new().spawn(move || shared.work(options)) {
                Ok(_) => self.started += 1,
                Err(_) if self.started == 0 => {
                    return render(&mut self.filling, &mut self.buffers, encoder, out);
                }
                Err(_) => self.size = self.started,
            }
        }
        let mut state = self.shared.wait(|state| state.waiting.len() < self.size);
        if let Some(failure) = state.failure.take() {
            return Err(failure);
        }
        let batch = mem::replace(&mut self.filling, state.spare.pop().unwrap_or_default());
        state.waiting.push_back((self.sent, batch));
        self.sent += 1;
        self.shared.changed.notify_all();
        Ok(())
    }
}

impl Drop for RenderPool {
    fn drop(&mut self) {
        self.shared.wait(|_| true).is_over = true;
        self.shared.changed.notify_all();
    }
}

impl PoolShared {
    /// Also returns when all is over.
    fn wait(&self, is_ready: impl Fn(&PoolState) -> bool) -> MutexGuard<'_, PoolState> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed
            .wait_while(state, |state| !state.is_over && !is_ready(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for_turn(&self, number: u64) -> MutexGuard<'_, PoolState> {
        self.wait(|state| state.turn == number)
    }

    fn next_batch(&self) -> Option<(u64, RowBatch)> {
        let mut state = self.wait(|state| !state.waiting.is_empty());
        self.changed.notify_all();
        state.waiting.pop_front().filter(|_| !state.is_over)
    }

    fn work(&self, options: EncoderOptions) {
        let (number, mut encoder, mut buffers) =
            (Cell::new(0), encoder(&options), RowBuffers::default());
        let mut out = Output::new(Box::new(OrderedOutput(self, &number)), BUFFER_SIZE);
        while let Some((next, mut batch)) = self.next_batch() {
            number.set(next);
            // The others would wait for this turn for ever.
            let rendered = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                let rendered = render(&mut batch, &mut buffers, &mut *encoder, &mut out);
                rendered.and(out.flush().map_err(ChangeError::Output))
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
            state.spare.push(batch);
            self.changed.notify_all();
        }
    }
}

fn render(
    batch: &mut RowBatch,
    buffers: &mut RowBuffers,
    encoder: &mut dyn Encoder,
    out: &mut Output,
) -> Result<(), ChangeError> {
    batch.drain(buffers, |changes| {
        encoder.encode(changes, Destination::Lines(out))
    })
}

/// The output, for the batch with this number.
struct OrderedOutput<'a>(&'a PoolShared, &'a Cell<u64>);

impl Write for OrderedOutput<'_> {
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
