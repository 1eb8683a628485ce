//! A context's lanes and loaded master: queues tasks, and opens residencies for them.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use warpshim_common::{NativeReason, SealReason, debug, settings};
use warpshim_kernels::{ARENA_BYTES, LANES, MASTER_THREADS, MasterArguments, Timing};

use super::admission::Task;
use super::lane::Lane;
use super::pinned::{MAX_BODIES, Mapped};
use super::seats::{Opener, Seat};
use super::spin::spin_until;
use super::spread::Spread;
use super::switch;
use super::waiting::Synchronized;
use crate::driver::{self, Context, Function, Module, Stream};
use crate::tracked::captures;
use crate::tracked::streams::{self, StreamId};
use crate::tracked::threads::Thread;

/// A master that is never sealed still ends, in case the driver waits for it where we cannot see.
const AGE: Duration = Duration::from_millis(20);
/// How long a launch waits for a running master to make room, as it would for the driver's queue.
const BACKPRESSURE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct LoadedMaster {
    pub module: Module,
    pub function: Function,
    pub blocks: u32,
}

impl LoadedMaster {
    /// Launches the master for `lane`, and records the lane's end behind it.
    pub fn launch(&self, lane: &Lane, stream: Stream, arguments: MasterArguments) -> Launched {
        let shape = [self.blocks, MASTER_THREADS, ARENA_BYTES];
        // SAFETY: these are the master's arguments, and a test holds the two layouts equal.
        unsafe { self.function.launch(shape, stream, arguments) }.map(|()| lane.end.record(stream))
    }
}

/// The outer error means that the master will not run. After the inner one, it will.
pub type Launched = driver::Result<driver::Result<()>>;

pub struct Dispatcher {
    context: Context,
    seat: Seat,
    pub memory: Mapped,
    pub master: LoadedMaster,
    /// Carries the self-test, and is ordered with none of the program's streams.
    pub private_stream: Stream,
    /// In order of last use, so the back one is the latest residency's.
    pub lanes: VecDeque<Lane>,
    spreads: Box<[Spread; MAX_BODIES]>,
    pub synchronized: Option<Synchronized>,
    /// The first failure of one of our own calls. No residency opens after it.
    pub fault: Option<driver::Error>,
}

impl Dispatcher {
    /// May wait for the context to drain.
    pub fn new(context: Context, seat: Seat, master: LoadedMaster) -> driver::Result<Self> {
        let memory = Mapped { host: seat.memory, device_start: driver::pin(seat.memory)? };
        let lanes = (0..LANES).map(|index| Lane::new(&memory, index)).collect::<Result<_, _>>()?;
        Ok(Self {
            context,
            seat,
            memory,
            master,
            private_stream: Stream::non_blocking()?,
            lanes,
            spreads: Box::new([Spread::default(); MAX_BODIES]),
            synchronized: None,
            fault: None,
        })
    }

    /// The latest residency's lane.
    #[inline]
    pub fn latest(&mut self) -> &mut Lane {
        &mut self.lanes[LANES - 1]
    }

    /// A new kernel has taken `slot`.
    pub fn forget_timings(&mut self, slot: u16) {
        self.spreads[usize::from(slot)] = Spread::new(self.timing(slot));
    }

    #[inline]
    fn timing(&self, slot: u16) -> Timing {
        self.memory.host.timings[usize::from(slot)].load(Relaxed).into()
    }

    /// Decides how far the task is spread, and whether it is timed.
    #[inline]
    pub fn plan(&mut self, task: &mut Task, is_eager: bool) -> Result<(), NativeReason> {
        let (slot, blocks) = (task.kernel.slot, task.header.blocks);
        let loses_nothing = blocks <= self.master.blocks && task.kernel.runs_at_full_speed;
        let (timing, widest) = (self.timing(slot), blocks.min(self.master.blocks) as u16);
        let plan =
            self.spreads[usize::from(slot)].plan(timing, widest, is_eager || loses_nothing)?;
        (task.header.width, task.header.timed) = (plan.width, plan.timed);
        Ok(())
    }

    pub fn withdraw_plan(&mut self, slot: u16) {
        self.spreads[usize::from(slot)].withdraw();
    }

    /// Adds the task to the open residency, if `stream` carries one that can take it.
    #[inline]
    pub fn join(&mut self, stream: StreamId, task: &Task) -> bool {
        let lane = self.latest();
        lane.carrier == Some(stream)
            && (lane.has_room(task) || await_room(lane, task))
            && lane.push(task)
    }

    /// Launches a master in `stream`, with the task as its first.
    pub fn open(
        &mut self,
        thread: &Thread,
        stream: StreamId,
        task: Task,
    ) -> Result<(), NativeReason> {
        if self.fault.is_some() {
            return Err(NativeReason::Faulted);
        }
        match streams::context_of(stream.handle, self.context) {
            None => return Err(NativeReason::UnknownHandle),
            Some(context) if context != self.context => return Err(NativeReason::Invalid),
            Some(_) => {}
        }
        let is_same_stream = self.latest().carrier == Some(stream);
        let reason = if is_same_stream { SealReason::LaneFull } else { SealReason::OtherStream };
        self.seat.seal(thread, reason);
        self.take_free_lane(thread, stream)?;

        let opener = Opener::begin(thread).ok_or(NativeReason::Busy)?;
        if let Some(obstacle) = self.obstacle(stream.handle).transpose() {
            return Err(obstacle.unwrap_or_else(|cause| self.fail(thread, cause)));
        }
        self.launch_master(thread, &opener, stream, task)?;
        self.synchronized = self.synchronized.and_then(|it| it.after_opening(opener.epoch, stream));
        thread.counters.residencies.count();
        Ok(())
    }

    /// For an opener, so that what it finds still holds when the master is launched.
    fn obstacle(&self, stream: Stream) -> driver::Result<Option<NativeReason>> {
        // The driver is asked too, for captures begun by a call newer than this code.
        if captures::is_any_open() || stream.is_capturing()? {
            return Ok(Some(NativeReason::Capture));
        }
        // A block of the master needs an empty SM, where a small kernel would slip in beside the
        // other stream's. That would make it wait, and forever if that kernel waits for it.
        Ok(streams::is_crowded_beside(stream, self.context)?.then_some(NativeReason::Crowded))
    }

    fn launch_master(
        &mut self,
        thread: &Thread,
        opener: &Opener,
        stream: StreamId,
        task: Task,
    ) -> Result<(), NativeReason> {
        let lane = &mut self.lanes[LANES - 1];
        let arguments = MasterArguments {
            idle_nanoseconds: settings().idle_microseconds.saturating_mul(1000),
            age_nanoseconds: AGE.as_nanos() as u64,
            ..lane.reopen(&self.memory, &[task])
        };
        let launched = (opener.announce(&self.seat, lane.index) && switch::is_on())
            .then(|| self.master.launch(lane, stream.handle, arguments));
        match launched {
            Some(Ok(recorded)) => {
                lane.carrier = Some(stream);
                if let Err(cause) = recorded {
                    self.fail(thread, cause);
                }
                Ok(())
            }
            Some(Err(cause)) => {
                lane.control.seal();
                Err(self.fail(thread, cause))
            }
            None => {
                // A seal that another thread counted has its residency, though an empty one.
                if !lane.control.seal() {
                    thread.counters.residencies.count();
                }
                Err(NativeReason::Busy)
            }
        }
    }

    /// Moves a free lane to the back.
    fn take_free_lane(&mut self, thread: &Thread, stream: StreamId) -> Result<(), NativeReason> {
        let mut free = Ok(None);
        let oldest = &self.lanes[0];
        let may_wait = oldest.carrier == Some(stream) && oldest.control.has_started();
        spin_until(if may_wait { BACKPRESSURE } else { Duration::ZERO }, || {
            let mut lanes = self.lanes.iter_mut().enumerate();
            free = lanes
                .find_map(|(at, lane)| lane.is_free().map(|it| it.then_some(at)).transpose())
                .transpose();
            free != Ok(None)
        });
        let at = free.map_err(|cause| self.fail(thread, cause))?;
        let lane = at.and_then(|at| self.lanes.remove(at)).ok_or(NativeReason::Busy)?;
        self.lanes.push_back(lane);
        Ok(())
    }

    pub fn fail(&mut self, thread: &Thread, cause: driver::Error) -> NativeReason {
        debug!("the context's launches stay native from here on: {cause}");
        self.fault.get_or_insert(cause);
        self.seat.seal(thread, SealReason::OtherCall);
        NativeReason::Faulted
    }
}

/// A master that has not started may be behind work that waits for this very thread.
#[cold]
fn await_room(lane: &mut Lane, task: &Task) -> bool {
    lane.control.has_started()
        && spin_until(BACKPRESSURE, || lane.control.is_sealed() || lane.has_room(task))
        && lane.has_room(task)
}
