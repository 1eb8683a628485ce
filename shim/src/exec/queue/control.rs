//! What holds for all of a process's queues: whether they are in use, and whether what they know is current.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ContextQueue, await_empty, drain, queues_in};
use crate::state::{Flag, Process, Raised, Thread};
use crate::sync::{Mutex, poll_until, rank};
use crate::tuning::state::EXIT_OPENING_TIMEOUT;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QueueUse {
    #[default]
    Off,
    Calls,
    Graphs,
}

/// A writer reads these under its ring's lock. So whoever changes one and then takes each such lock knows
/// that all later records were admitted under the new value.
#[derive(Default)]
pub struct QueueControl {
    is_open: AtomicBool,
    is_retired: AtomicBool,
    makes_graphs: AtomicBool,
    has_stream_attributes: AtomicBool,
    /// Counts the times that what the driver had accepted ceased to hold.
    generation: AtomicU64,
    /// Calls in progress that may cause that.
    changes: AtomicUsize,
    pub(super) threads: AtomicUsize,
    /// What the setting or `auto` asks for. Its lock is held while the queues open or close.
    chosen: Mutex<(QueueUse, Option<Raised>), rank::QueueDemand>,
    serves_slices: AtomicBool,
    /// Up from before the first record until the last has been run.
    flag: Mutex<Option<Raised>, rank::QueueFlag>,
}

impl QueueControl {
    pub fn of(process: &'static Process) -> &'static Self {
        process.part()
    }

    #[inline(always)]
    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// Whether a call that began in that generation shows what the driver accepts now.
    pub(super) fn is_current(&self, generation: u64) -> bool {
        self.is_open.load(SeqCst)
            && !self.is_retired()
            && self.changes.load(SeqCst) == 0
            && self.generation() == generation
    }

    pub(super) fn makes_graphs(&self) -> bool {
        self.makes_graphs.load(Relaxed) && !self.has_stream_attributes.load(Relaxed)
    }

    pub(super) fn serves_slices(&self) -> bool {
        self.serves_slices.load(Relaxed)
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }

    /// Until the driver has accepted a call, it is not queued.
    pub fn forget(&self) {
        self.generation.fetch_add(1, SeqCst);
    }

    /// Whether one more thread would have a core beside the program's, given affinity and control groups.
    pub fn has_spare_core(&self) -> bool {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        cores > self.threads.load(Relaxed) + 1
    }
}

pub fn choose(thread: &Thread, usage: QueueUse) {
    let mut chosen = QueueControl::of(thread.process).chosen.lock();
    if chosen.0 != usage {
        *chosen =
            (usage, (usage != QueueUse::Off).then(|| thread.process.raise(Flag::QueueChosen)));
    }
    open_or_close(thread, usage);
}

/// Opens the queues while the job is outranked, and closes them afterwards unless they are chosen.
pub fn follow_priority(thread: &Thread) {
    let control = QueueControl::of(thread.process);
    let is_settled = control.serves_slices() == thread.process.has(Flag::Outranked)
        && control.is_open.load(Relaxed);
    if let Some(chosen) = (!is_settled).then(|| control.chosen.try_lock()).flatten() {
        open_or_close(thread, chosen.0);
    }
}

/// It never waits for a ring, which may be waiting for the caller: the flag comes down at the first call
/// that finds them all empty.
fn open_or_close(thread: &Thread, usage: QueueUse) {
    let (process, control) = (thread.process, QueueControl::of(thread.process));
    let is_outranked = process.has(Flag::Outranked);
    for (flag, value) in
        [(&control.makes_graphs, usage == QueueUse::Graphs), (&control.serves_slices, is_outranked)]
    {
        // Every queued call reads this line, so it is written only for a change.
        if flag.load(Relaxed) != value {
            flag.store(value, Relaxed);
        }
    }
    let (was_open, is_open) =
        (control.is_open.load(SeqCst), usage != QueueUse::Off || is_outranked);
    if is_open && !was_open {
        control.flag.lock().get_or_insert_with(|| process.raise(Flag::Queue));
        control.is_open.store(true, SeqCst);
    } else if was_open && !is_open {
        control.is_open.store(false, SeqCst);
        // What is known of kernels still holds, but a fault may now pass unseen.
        queues_in(process.safepoint()).for_each(|queue| queue.forget_streams(thread));
    }
    if !is_open && process.has(Flag::Queue) && await_empty(process.safepoint(), Duration::ZERO) {
        *control.flag.lock() = None;
    }
}

/// Before each call of NCCL's. One GPU's ring may be held up by a collective that waits for another GPU's
/// thread, which must then never wait for that ring. So a process that has ranks on several queues no more.
pub fn before_nccl(process: &'static Process) {
    if process.mode.may_queue() && process.contexts.are_several() {
        let control = QueueControl::of(process);
        if !control.is_retired.load(SeqCst) {
            control.is_retired.store(true, SeqCst);
            control.forget();
        }
    }
}

/// Afterwards, only what the driver accepts anew is queued.
pub fn empty_all(thread: &Thread) {
    end_writing(thread);
    drain(thread, thread.process.safepoint());
}

/// Forgets what was accepted, and waits for the records that other threads are in the middle of.
fn end_writing(thread: &Thread) {
    QueueControl::of(thread.process).forget();
    queues_in(thread.process.safepoint()).for_each(|queue| _ = queue.with_writer(thread, |_| {}));
}

/// Says whether there were any, which the driver keeps in the GPU's memory too.
pub fn drop_graphs(thread: &Thread) -> bool {
    queues_in(thread.process.safepoint()).filter(|queue| queue.forget_graphs(thread)).count() > 0
}

/// While it lives, nothing is queued and no graph is kept.
#[must_use]
pub struct Change(&'static QueueControl);

impl Change {
    /// Before a call after which the driver may refuse what it has accepted, or a handle may mean another
    /// thing. `None` if the process has no use for queues.
    pub fn begin(thread: &Thread) -> Option<Self> {
        let process = thread.process;
        (process.mode.may_queue() || process.has(Flag::Queue)).then_some(())?;
        let change = Self(QueueControl::of(process));
        change.0.changes.fetch_add(1, SeqCst);
        empty_all(thread);
        drop_graphs(thread);
        Some(change)
    }

    /// A graph's nodes would not have the stream's attributes, as its launches do.
    pub fn sets_stream_attributes(&self) {
        self.0.has_stream_attributes.store(true, SeqCst);
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        self.0.forget();
        self.0.changes.fetch_sub(1, SeqCst);
    }
}

/// At exit, before the driver's own handlers run. What a stuck driver leaves in a ring is run by the next
/// call that needs it, if a later handler makes one.
pub fn finish(thread: &Thread) {
    let process = thread.process;
    let stop = |queue: &ContextQueue| {
        let cursors = &queue.ring.cursors;
        let moves =
            |head| poll_until(EXIT_OPENING_TIMEOUT, || cursors.head() > head || cursors.is_empty());
        while !cursors.is_empty() && moves(cursors.head()) {}
        queue.stop_thread();
        poll_until(EXIT_OPENING_TIMEOUT, || cursors.try_read().is_some());
    };
    if process.has(Flag::Queue) {
        end_writing(thread);
        queues_in(process.safepoint()).for_each(|queue| stop(&queue));
    }
}
