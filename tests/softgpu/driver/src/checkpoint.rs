//! Locking a process out of the driver, and taking it off its GPUs.
//!
//! NVIDIA says only that calls "may block" meanwhile, so all do, and that an error may leave the process in a
//! bad state, so it fails for good.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use softgpu_abi::{Result, Status, require};

use crate::memory::Kind;
use crate::process::settings;
use crate::state::{Driver, State};
use crate::work::Ticket;

/// The values are `CUprocessState`'s.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Running,
    Locked,
    Checkpointed,
    Failed,
}

const POLL: Duration = Duration::from_micros(200);

static PHASE: AtomicU32 = AtomicU32::new(Phase::Running as u32);
/// Threads that are in a call. Each counts itself and then reads the phase, and a lock does the reverse.
static CALLERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

pub fn phase() -> Phase {
    [Phase::Running, Phase::Locked, Phase::Checkpointed, Phase::Failed][PHASE.load(SeqCst) as usize]
}

fn go(from: Phase, to: Phase) -> Result {
    PHASE
        .compare_exchange(from as u32, to as u32, SeqCst, SeqCst)
        .map(drop)
        .or(Err(Status::ILLEGAL_STATE))
}

/// Makes any other call than those of checkpoints.
pub fn while_running(call: impl FnOnce() -> Result) -> Result {
    if IS_IN_CALL.get() {
        return call();
    }
    loop {
        CALLERS.fetch_add(1, SeqCst);
        let phase = phase();
        if phase == Phase::Running {
            break;
        }
        CALLERS.fetch_sub(1, SeqCst);
        if phase == Phase::Failed {
            return Err(Status::UNKNOWN);
        }
        sleep(POLL);
    }
    IS_IN_CALL.set(true);
    let result = call();
    IS_IN_CALL.set(false);
    CALLERS.fetch_sub(1, SeqCst);
    result
}

/// For the software NVML.
#[unsafe(no_mangle)]
extern "C" fn softgpu_await_unlock() {
    let _ = while_running(|| Ok(()));
}

/// Waits for the calls in progress and for all queued work.
pub fn lock(timeout: Option<Duration>) -> Result {
    go(Phase::Running, Phase::Locked)?;
    let began = Instant::now();
    while CALLERS.load(SeqCst) > 0 || Driver::lock().has_work() {
        if timeout.is_some_and(|it| began.elapsed() > it) {
            return unlock().and(Err(Status::NOT_READY));
        }
        sleep(POLL);
    }
    Ok(())
}

pub fn unlock() -> Result {
    go(Phase::Locked, Phase::Running)
}

pub fn checkpoint() -> Result {
    change(Phase::Locked, Phase::Checkpointed, State::leave_gpus)
}

/// Each pair is a GPU's UUID, and that of the one that takes its place.
pub fn restore(pairs: &[[[u8; 16]; 2]]) -> Result {
    let places = Driver::lock().places(pairs)?;
    change(Phase::Checkpointed, Phase::Locked, |state| state.return_to(&places))
}

fn change(from: Phase, to: Phase, copy: impl FnOnce(&mut State) -> Result) -> Result {
    go(from, from)?;
    sleep(settings().checkpoint_time);
    let result = copy(&mut Driver::lock());
    go(from, if result.is_ok() { to } else { Phase::Failed }).and(result)
}

impl State {
    fn has_work(&self) -> bool {
        let contexts = self.contexts.handles_where(|it| it.active);
        contexts.into_iter().any(|it| self.queue.last_of(it, Ticket::ALL).is_some())
    }

    fn leave_gpus(&mut self) -> Result {
        let unsupported = self.memory.find(|it| {
            it.is_managed() || it.exported.load(SeqCst) || matches!(it.kind, Kind::Imported(_))
        });
        let shares_events = !self.events.handles_where(|it| it.shared.is_some()).is_empty();
        if unsupported.is_some() || shares_events || self.has_shared_physical {
            return Err(Status::NOT_SUPPORTED);
        }
        self.devices.iter_mut().for_each(|it| it.checkpointed_bytes = it.heap.tenancy().vacate());
        Ok(())
    }

    /// For each device, the one whose GPU it gets. The pairs must have every GPU of the machine, visible or not.
    fn places(&self, pairs: &[[[u8; 16]; 2]]) -> Result<Vec<usize>> {
        let (machine, count) = (&settings().machine, self.devices.len());
        if pairs.is_empty() {
            return Ok(Vec::from_iter(0..count));
        }
        let uuids = Vec::from_iter(self.devices.iter().map(|it| machine.uuid(it.gpu)));
        let place = |old: &[u8; 16]| {
            let [_, new] = pairs.iter().find(|it| it[0] == *old)?;
            uuids.iter().position(|it| it == new)
        };
        let places = Vec::from_iter(uuids.iter().filter_map(place));
        let is_whole = [pairs.len(), machine.gpus as usize] == [count; 2];
        require(is_whole && (0..count).all(|it| places.contains(&it))).map(|()| places)
    }

    fn return_to(&mut self, places: &[usize]) -> Result {
        let gpus =
            Vec::from_iter(self.devices.iter().map(|it| (it.gpu, it.shared, it.heap.tenancy())));
        for (at, &place) in places.iter().enumerate() {
            let (device, (gpu, shared, tenancy)) = (&mut self.devices[at], gpus[place]);
            (device.gpu, device.shared) = (gpu, shared);
            device.heap.move_to(tenancy);
            settings().place(at, gpu);
            tenancy.charge(device.checkpointed_bytes)?;
            self.publish_contexts(at);
            for context in self.contexts.handles_where(|it| it.device == at) {
                self.contexts[context].engine.as_ref().inspect(|it| it.move_to(shared));
            }
        }
        Ok(())
    }
}
