//! Taking turns. A turn only delays submission.
//!
//! A call that queues work goes through [`admit`], is made, and ends with [`Admitted::done`]. `in_flight`
//! knows what has yet to finish, and the `turn` tells the ledger. Any thread brings both up to date, with
//! `SharedGpu::step`: one that waits for its turn, or else the GPU's own. While no job needs turns, none of
//! that happens, and the `sampler` measures.

mod admission;
mod costs;
mod gang;
mod in_flight;
mod outranked;
mod overdue;
mod progress;
mod sampler;
mod stream;
#[cfg(test)]
mod tests;
mod turn;
mod waits;
mod work;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use warpshim_common::Report;
use warpshim_ledger::policy::IDLE_POLL;
use warpshim_ledger::{Bounds, LedgerEntry, ShareStatus, TurnState, now};

use admission::Submission;
pub use admission::{Admitted, admit};
use gang::GangLedgers;
pub use outranked::Outranked;
use progress::StreamPoll;
use sampler::Sample;
use turn::{Trigger, Turn};
pub use waits::waited;
pub use work::Work;

use super::{SharedGpu, gpu, sharing};
use crate::driver::{Device, RawStream};
use crate::state::{Context, Flag, Raised, process};
use crate::sync::{Mutex, MutexGuard, rank};
use crate::tuning::share::EXIT_TIMEOUT;
use crate::tuning::share::turn::{GANG_SEARCH_INTERVAL, GRACE};

type LockedTurn<'a> = MutexGuard<'a, Turn>;

/// The process's turns on one GPU. Its atomics guard no data.
pub(super) struct Turns {
    /// Never held across a call of the driver, an entry into a safepoint or a wait.
    turn: Mutex<Turn, rank::GpuTurn>,
    /// Calls wait for turns.
    is_metered: AtomicBool,
    /// The sampler rests until a call lowers this.
    wants_waking: AtomicBool,
    /// When the GPU's thread will wake by itself. A stale value costs a late or needless wake-up.
    wakes_at: AtomicU64,
    /// Up while the GPU needs to see the program's calls.
    flag: Mutex<Option<Raised>, rank::TurnFlag>,
    /// A job of higher priority is on the GPU.
    is_outranked: AtomicBool,
}

impl Turns {
    pub fn new(entry: &LedgerEntry, status: ShareStatus) -> Self {
        Self {
            turn: Mutex::new(Turn::new(entry, status)),
            // Until the ledger has been read.
            is_metered: true.into(),
            wants_waking: false.into(),
            wakes_at: 0.into(),
            flag: Mutex::default(),
            is_outranked: false.into(),
        }
    }

    /// Says what the program's calls must do for this GPU.
    fn divert(&self, is_metered: bool, wants_waking: bool) {
        self.is_metered.store(is_metered, Relaxed);
        self.wants_waking.store(wants_waking, Relaxed);
        self.update_flag();
    }

    fn update_flag(&self) {
        let mut flag = self.flag.lock();
        let needs_calls = self.is_metered.load(Relaxed) || self.wants_waking.load(Relaxed);
        *flag = needs_calls.then(|| process().raise(Flag::Turns));
    }

    /// For a thread that may be exiting from a signal's handler, and so may hold the lock itself.
    fn lock_at_exit(&self) -> Option<LockedTurn<'_>> {
        self.turn.lock_within(EXIT_TIMEOUT)
    }
}

impl SharedGpu {
    pub(super) fn start_turns(&self) {
        self.turns.turn.lock().update(self);
    }

    /// Has the node's bounds published with the next update, and gives the status under them.
    pub(super) fn bind(&self, bounds: Bounds, gpu_bytes: u64) -> ShareStatus {
        let status = &mut self.turns.turn.lock().me.status;
        status.bind(bounds, gpu_bytes);
        *status
    }

    /// For the GPU's own thread. Gives the nanoseconds until more is due, unless the entry is woken first.
    pub(super) fn serve_turns(&self, was_woken: bool) -> u64 {
        let mut turn = self.turns.turn.lock();
        if turn.is_sampled() {
            let sample;
            (turn, sample) = self.unlocked(turn, || Sample::of(self));
            if turn.is_sampled() {
                let is_alone = turn.state() == TurnState::Alone;
                turn.sampler.add(sample, is_alone, &self.turns);
            }
        } else if turn.state().has_work() && now() >= turn.next_gang_search {
            let ledgers;
            (turn, ledgers) = self.unlocked(turn, || GangLedgers::find(self));
            (turn.gang_ledgers, turn.next_gang_search) = (ledgers, now() + GANG_SEARCH_INTERVAL);
        }
        let turn = self.step(turn, if was_woken { Trigger::Woken } else { Trigger::Time });
        let timeout = turn.due_in().min(IDLE_POLL);
        self.turns.wakes_at.store(now() + timeout, Relaxed);
        timeout
    }

    /// Learns what has finished, and reads the ledger if anything calls for that. The lock is released
    /// while the driver is asked.
    fn step<'a>(&'a self, mut turn: LockedTurn<'a>, trigger: Trigger) -> LockedTurn<'a> {
        loop {
            let is_urgent = trigger == Trigger::Event || turn.is_starting || !turn.may_queue();
            let polls = turn.in_flight.polls(is_urgent);
            if !polls.is_empty() && !is_stopped() && !self.is_off.load(Relaxed) {
                let answers: Vec<_>;
                (turn, answers) =
                    self.unlocked(turn, || polls.into_iter().map(StreamPoll::run).collect());
                answers.iter().for_each(|progress| turn.in_flight.apply(progress));
            }
            turn.in_flight.prune();
            if trigger == Trigger::Woken || turn.is_due_an_update() {
                turn.update(self);
            }
            if !turn.is_starting {
                return turn;
            }
        }
    }

    fn unlocked<T>(&self, turn: LockedTurn, work: impl FnOnce() -> T) -> (LockedTurn<'_>, T) {
        drop(turn);
        let result = work();
        (self.turns.turn.lock(), result)
    }

    /// Wakes the GPU's thread if it would sleep through what the turn now has to do.
    fn unlock_and_wake(&self, turn: LockedTurn) {
        let is_late = self.turns.wakes_at.load(Relaxed) > now() + 2 * turn.due_in() + GRACE / 2;
        drop(turn);
        if is_late {
            self.turns.wakes_at.store(0, Relaxed);
            self.wake();
        }
    }
}

/// On every GPU, since one whose sampler rests has the calls for all of them diverted.
fn wake_samplers() {
    for gpu in gpu::all().filter(|gpu| gpu.turns.wants_waking.load(Relaxed)) {
        gpu.turns.wants_waking.store(false, Relaxed);
        gpu.turns.update_flag();
        gpu.wake();
    }
}

/// Whether the process's calls wait for turns on some GPU.
pub fn are_taken() -> bool {
    gpu::all().any(|gpu| gpu.turns.is_metered.load(Relaxed))
}

/// At exit.
pub fn add_to(report: &mut Report) {
    for turn in gpu::all().filter_map(|gpu| gpu.turns.lock_at_exit()) {
        report.turns.taken += turn.counts.taken;
        report.turns.stalled += turn.counts.stalled;
    }
}

/// From here on no call waits for a turn, and no query or marker is begun. It waits up to `timeout` for
/// the queries in progress, and says whether turns had been on.
pub(super) fn stop(timeout: Duration) -> bool {
    let were_on = sharing().turns.close_for_good();
    let _ = sharing().turns.await_users(timeout);
    for gpu in gpu::all() {
        // The update withdraws the process, and charges its job for the last of its work.
        if let Some(mut turn) = gpu.turns.lock_at_exit() {
            turn.update(gpu);
        }
    }
    were_on
}

fn is_stopped() -> bool {
    !sharing().turns.is_open()
}

/// The streams to query for all of the process's work on the GPU.
fn streams_on(device: Device) -> Vec<(Arc<Context>, RawStream)> {
    let streams_of = |context: Arc<Context>| {
        context.all_streams().into_iter().map(move |stream| (context.clone(), stream))
    };
    process().contexts.matching(|it| it.device == device).into_iter().flat_map(streams_of).collect()
}
