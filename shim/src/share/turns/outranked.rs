//! One stream's turns beside a job of higher priority, as work that goes in parts needs them.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;

use warpshim_ledger::now;

use super::Submission;
use crate::share::grant::work_of;
use crate::share::{SharedGpu, gpu};
use crate::state::{Flag, Op, StreamId, Thread};

pub struct Outranked {
    gpu: &'static SharedGpu,
    call: Submission,
}

impl Outranked {
    /// `None` also for work that is captured, or that needs no turn.
    pub fn of(thread: &Thread, op: &Op) -> Option<Self> {
        (thread.process.has(Flag::Outranked) && thread.nccl_depth.get() == 0).then_some(())?;
        let work = work_of(op).filter(|it| it.is_launch())?;
        let call = Submission::new(thread, work, StreamId::new(op.stream(), thread))?;
        let gpu = gpu(call.context.device).filter(|it| it.turns.is_outranked.load(Relaxed))?;
        Some(Self { gpu, call })
    }

    /// Waits as a call would. Says whether the job is still outranked, and its work in flight moves.
    pub fn await_room(&self) -> bool {
        self.gpu.wait_for_turn(&self.call).is_some_and(|turn| {
            self.gpu.turns.is_outranked.load(Relaxed)
                && !turn.in_flight.is_overdue(&self.call, now())
        })
    }

    pub fn times_of(&self, op: &Op) -> Option<RangeInclusive<u64>> {
        let work = work_of(op)?;
        self.gpu.turns.turn.lock().in_flight.costs.recent(&work)
    }

    pub fn forget(&self, op: &Op) {
        work_of(op).inspect(|work| self.gpu.turns.turn.lock().in_flight.costs.forget(work));
    }
}
