//! Long work beside a job of higher priority: the slicer cuts it, and the job's turns release the parts.

use crate::driver::Status;
use crate::exec::sliced::{self, Pacer, Slicer};
use crate::exec::{direct, split};
use crate::memory::swap;
use crate::share::{Outranked, TurnGrant};
use crate::state::{Flag, Op, Thread};

struct TurnPacer<'a> {
    thread: &'a Thread,
    turns: Outranked,
}

impl<'a> TurnPacer<'a> {
    fn new(thread: &'a Thread, op: &Op) -> Option<Self> {
        Outranked::of(thread, op).map(|turns| Self { thread, turns })
    }
}

impl Pacer for TurnPacer<'_> {
    fn await_room(&self) -> bool {
        self.turns.await_room()
    }

    fn time_of(&self, op: &Op) -> Option<u64> {
        self.turns.times_of(op).map(|it| *it.start())
    }

    fn longest_time_of(&self, op: &Op) -> Option<u64> {
        self.turns.times_of(op).map(|it| *it.end())
    }

    fn forget(&self, op: &Op) {
        self.turns.forget(op);
    }

    fn send(&self, op: &Op, call: &dyn Fn() -> Status) -> Status {
        swap::bring_back(self.thread);
        if matches!(op, Op::Graph { .. }) {
            split::before_graph(self.thread);
        }
        let mut grant = TurnGrant::new(self.thread, op);
        let status = direct::submit(self.thread, op, &mut grant, call);
        grant.release(false);
        status
    }
}

/// Gives the status of work that went in parts.
#[inline(always)]
pub fn submit(thread: &Thread, op: &Op) -> Option<Status> {
    thread.process.has_either(Flag::Outranked, Flag::Slices).then(|| offer(thread, op))?
}

#[cold]
fn offer(thread: &Thread, op: &Op) -> Option<Status> {
    // Once it had its turn, this call would count as work in flight, and hold up the slices that it waits for.
    sliced::await_slices(thread, thread.process.safepoint(), Some(op.stream()));
    Slicer::submit(thread, op, &TurnPacer::new(thread, op)?)
}

pub fn may_be_cut(thread: &Thread, op: &Op) -> bool {
    TurnPacer::new(thread, op).is_some_and(|pacer| sliced::may_be_long(op, &pacer))
}
