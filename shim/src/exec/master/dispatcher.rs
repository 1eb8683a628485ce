//! A context's loaded master and carried lanes: opens residencies in the program's own streams.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warpshim_common::{NativeReason, SealReason, debug, settings};
use warpshim_kernels::{ARENA_BYTES, MASTER_THREADS, MasterArguments};

use super::bodies::self_test::LoadError;
use super::context::{HostGpu, Master};
use super::deferred::{Anchor, Anchoring};
use super::guests::SharedLauncher;
use super::lanes::lane::{Lane, Queued};
use super::lanes::memory::LaneMemory;
use super::policy::workers::{WorkerSizing, cluster_blocks};
use super::residencies::Residencies;
use super::task::Task;
use super::waiting::LastSync;
use crate::driver::{self, Function, Module, RawStream};
use crate::state::trace::DeviceSpan;
use crate::state::{Ending, Flag, Marker, Safepoint, StreamId, Thread, process};
use crate::sync::Backoff;
use crate::tuning::master::{CARRIED_AGE, FIRST_CARRIED_LANES};

#[derive(Clone, Copy)]
pub struct MasterKernel {
    pub module: Module,
    pub function: Function,
    /// The driver has said that a cluster of any size up to this fits the GPU.
    pub cluster_blocks: u8,
}

impl MasterKernel {
    pub fn new(module: Module, function: Function, gpu: &HostGpu) -> Self {
        let fits = |&blocks: &u8| function.fits_as_cluster(shape_of(blocks.into()));
        let cluster_blocks = (2..=cluster_blocks(gpu)).take_while(fits).last().unwrap_or(1);
        Self { module, function, cluster_blocks }
    }

    pub fn launch(
        &self,
        blocks: u32,
        stream: RawStream,
        arguments: MasterArguments,
    ) -> driver::Result<()> {
        // SAFETY: these are the master's arguments, and a test holds the two layouts equal.
        timed(|| unsafe { self.function.launch(shape_of(blocks), stream, arguments) })
    }

    pub fn launch_as_cluster(
        &self,
        blocks: u32,
        stream: RawStream,
        arguments: MasterArguments,
    ) -> driver::Result<()> {
        // SAFETY: as above.
        timed(|| unsafe { self.function.launch_as_cluster(shape_of(blocks), stream, arguments) })
    }
}

/// A program whose launches are all tasks has no others to learn their cost from.
fn timed(launch: impl FnOnce() -> driver::Result<()>) -> driver::Result<()> {
    let began = Instant::now();
    launch().inspect(|()| process().launch_cost.note_launch(began.elapsed()))
}

fn shape_of(blocks: u32) -> [u32; 3] {
    [blocks, MASTER_THREADS, ARENA_BYTES]
}

/// Gives a master the lifetime of one that serves the program.
pub fn with_lifetime(arguments: MasterArguments, age: Duration) -> MasterArguments {
    let idle_nanoseconds = settings().idle_microseconds.saturating_mul(1000);
    MasterArguments { idle_nanoseconds, age_nanoseconds: age.as_nanos() as u64, ..arguments }
}

pub struct CarriedLane {
    pub lane: Lane,
    /// Owns the lane's `end`.
    pub _end: Marker,
}

/// The context's most recent residency.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastResidency {
    None,
    /// Its lane is the back one.
    Carried {
        carrier: StreamId,
        tasks: u64,
    },
    Shared,
}

pub struct Dispatcher {
    pub safepoint: Safepoint,
    pub memory: LaneMemory,
    /// Spaces out the waits to pin more memory. `None` once pinning has failed.
    pub growth: Option<Backoff>,
    pub residencies: Arc<Residencies>,
    pub kernel: MasterKernel,
    /// Most blocks of a carried master.
    pub workers: u32,
    sizing: WorkerSizing,
    /// In order of last use.
    pub lanes: VecDeque<CarriedLane>,
    pub shared: SharedLauncher,
    pub latest: LastResidency,
    /// That of the latest carried residency, if it has one.
    pub anchor: Option<Arc<Anchor>>,
    pub anchoring: Anchoring,
    pub last_sync: Option<LastSync>,
    /// The first failure of one of our own calls. No residency opens after it.
    pub fault: Option<driver::Error>,
}

impl Dispatcher {
    /// The context is current, stopped and idle. After a failure nothing stays pinned.
    pub fn new(master: &Master, kernel: MasterKernel) -> driver::Result<Self> {
        let memory = LaneMemory::new(&master.context)?;
        let mut dispatcher = Self {
            safepoint: master.context.safepoint,
            growth: Some(Backoff::default()),
            residencies: Arc::new(Residencies::new(memory.block.clone())),
            kernel,
            workers: master.gpu.workers,
            sizing: WorkerSizing::new(master.gpu.workers as u8),
            lanes: VecDeque::new(),
            shared: SharedLauncher::new(&memory)?,
            memory,
            latest: LastResidency::None,
            anchor: None,
            anchoring: Anchoring::default(),
            last_sync: None,
            fault: None,
        };
        dispatcher.pin_carried_lanes(FIRST_CARRIED_LANES)?;
        Ok(dispatcher)
    }

    /// The lane of the latest residency, if `stream` carries that.
    #[inline(always)]
    pub fn lane_of(&mut self, stream: StreamId) -> Option<&mut Lane> {
        match self.latest {
            LastResidency::Carried { carrier, .. } if carrier == stream => {
                Some(&mut self.lanes.back_mut()?.lane)
            }
            _ => None,
        }
    }

    /// Adds the task to the open residency, if `stream` carries one that can take it.
    pub fn join(&mut self, stream: StreamId, task: &Task) -> Option<Queued> {
        self.lane_of(stream)?.push(task).inspect(|_| self.count_task())
    }

    #[inline(always)]
    pub fn count_task(&mut self) {
        if let LastResidency::Carried { tasks, .. } = &mut self.latest {
            *tasks += 1;
        }
    }

    /// Launches a master in `stream`, with the task as its first.
    pub fn open(
        &mut self,
        master: &Master,
        thread: &Thread,
        stream: StreamId,
        task: &Task,
    ) -> Result<Queued, NativeReason> {
        let reason = if self.lane_of(stream).is_some() {
            SealReason::LaneFull
        } else {
            SealReason::OtherStream
        };
        self.safepoint.flush(thread, reason);
        if reason == SealReason::LaneFull {
            self.await_predecessor(stream);
        }
        self.await_master_before_waiter(master, stream);
        let used = self.lanes.back().map_or(1, |last| last.lane.widest);
        self.prepare_anchor(master, thread).map_err(|failure| match failure {
            LoadError::Driver(cause) => self.fail(thread, cause),
            LoadError::Wrong(_) => {
                master.give_up(&failure);
                NativeReason::Unsupported
            }
        })?;
        self.take_free_lane(master, thread, stream, task)?;

        let opening = self.safepoint.begin_opening(thread);
        let epoch = self.safepoint.epoch_if_alone(thread).ok_or(NativeReason::Busy)?;
        self.check_obstacles(master, thread, stream, task.is_launch())?;
        let blocks = self.sizing.next(used, task.header.width);
        let is_cluster =
            (2..=self.kernel.cluster_blocks).contains(&blocks) && master.may_use_cluster();
        let lane = &mut self.lanes.back_mut().expect("a free lane was put there").lane;
        let worker_group = lane.index as u16;
        let arguments =
            with_lifetime(MasterArguments { worker_group, ..lane.reopen() }, CARRIED_AGE);
        self.anchor = self.push_anchor(master);
        let lane = &mut self.lanes.back_mut().expect("a free lane was put there").lane;
        lane.blocks = blocks;
        let queued = lane.push(task).ok_or(NativeReason::Busy)?;

        // A call that has entered since may have missed the lane, or wiped its announcement while
        // sealing the last one.
        master.announce(&opening, Some(lane.index));
        if self.safepoint.epoch_if_alone(thread) != Some(epoch)
            || !thread.process.mode.is_master_on()
        {
            // A seal that another thread counted has its residency, though an empty one.
            if !lane.control.seal() {
                thread.counters.residencies.count();
            }
            return Err(NativeReason::Busy);
        }
        let span = master.device_span(stream);
        self.anchor.take_if(|anchor| anchor.event().record(stream.handle).is_err());
        lane.control.expect_master();
        let launch =
            if is_cluster { MasterKernel::launch_as_cluster } else { MasterKernel::launch };
        let launched = launch(&self.kernel, blocks.into(), stream.handle, arguments);
        DeviceSpan::finish(span, launched.is_ok(), Ending::ByItself);
        if let Err(cause) = launched {
            lane.control.seal();
            return Err(self.fail(thread, cause));
        }

        self.residencies.add(lane.index, stream, lane.end, is_cluster);
        let recorded = lane.end.record(stream.handle);
        self.opened(thread, epoch, LastResidency::Carried { carrier: stream, tasks: 1 }, recorded);
        Ok(queued)
    }

    /// The master will run, even if its end could not be `recorded`.
    pub fn opened(
        &mut self,
        thread: &Thread,
        epoch: u64,
        latest: LastResidency,
        recorded: driver::Result<()>,
    ) {
        self.latest = latest;
        self.last_sync = self.last_sync.and_then(|it| it.after_opening(epoch, latest));
        thread.counters.residencies.count();
        if let Err(cause) = recorded {
            self.fail(thread, cause);
        }
    }

    /// For an opener that is alone in the context, so that what it finds still holds when the
    /// master is launched. `replaces_kernel` says that the program was launching one in `stream`.
    pub fn check_obstacles(
        &mut self,
        master: &Master,
        thread: &Thread,
        stream: StreamId,
        replaces_kernel: bool,
    ) -> Result<(), NativeReason> {
        let obstacle = || {
            // The driver is asked too, for captures begun by a call newer than this code.
            if thread.process.is_capturing() || stream.handle.is_capturing()? {
                return Ok(Some(NativeReason::Capture));
            }
            if thread.process.has(Flag::Slices) {
                return Ok(Some(NativeReason::Busy));
            }
            Ok((!master.is_sure_to_start(thread, replaces_kernel.then_some(stream))?)
                .then_some(NativeReason::Crowded))
        };
        obstacle().map_err(|cause| self.fail(thread, cause))?.map_or(Ok(()), Err)
    }

    /// Turns the context's masters off, after a call of ours has failed.
    pub fn fail(&mut self, thread: &Thread, cause: driver::Error) -> NativeReason {
        debug!("the context's launches stay native from here on: {cause}");
        self.fault.get_or_insert(cause);
        self.safepoint.flush(thread, SealReason::OtherCall);
        NativeReason::Faulted
    }
}
