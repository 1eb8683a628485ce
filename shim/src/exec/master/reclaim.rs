//! Gives a master's device memory back to a program that has run out.
//!
//! Unloading code and shrinking the stack may wait for all that is queued, like loading, so they too
//! happen only while the context is known to be idle. The master does not return, since it would take the
//! memory from under the program's next attempt.

use std::time::Duration;

use warpshim_common::{SealReason, info};

use super::Master;
use super::stopping::in_stops;
use crate::driver::{self, Api, Device, Module, OUT_OF_MEMORY, RawContext, Status};
use crate::exec::{self, queue};
use crate::state::Thread;
use crate::tuning::master::{RECLAIM_ROUNDING_BYTES, RECLAIM_TIMEOUT};

/// The driver keeps a stack for each thread that an SM can hold.
const THREADS_PER_SM: u64 = 2048;

/// What a context's master holds of its GPU's memory.
#[derive(Default)]
pub struct DeviceUsage {
    /// Each with the size of its image. A load that failed halfway leaves a second.
    modules: Vec<(Module, u64)>,
    /// The context's stack size before and after a master's launch made the driver raise it.
    stack: Option<(u64, u64)>,
    was_released: bool,
    /// A request has waited for the context to go idle, so later ones only look.
    was_awaited: bool,
}

impl DeviceUsage {
    /// After a master has been loaded and launched, while the context is still stopped.
    pub fn loaded(&mut self, module: Module, image_bytes: usize, stack_before: u64) {
        self.modules.push((module, image_bytes as u64));
        let stack = RawContext::stack_bytes().unwrap_or(0);
        if stack > stack_before {
            let earlier = self.stack.filter(|&(_, raised)| raised == stack_before);
            self.stack = Some((earlier.map_or(stack_before, |(first, _)| first), stack));
        }
    }

    /// The context is current and idle.
    pub fn unload(&mut self, module: Module) -> driver::Result<()> {
        self.modules.retain(|it| it.0 != module);
        module.unload()
    }

    fn most_bytes(&self, sms: u32) -> u64 {
        let stack = self.stack.map_or(0, |(first, raised)| raised - first);
        let modules = self.modules.iter().map(|(_, bytes)| bytes + RECLAIM_ROUNDING_BYTES);
        modules.sum::<u64>() + stack * THREADS_PER_SM * u64::from(sms)
    }

    /// The context is current and idle.
    fn release(&mut self) -> driver::Result<()> {
        self.was_released = true;
        self.modules.drain(..).try_for_each(|(module, _)| module.unload())?;
        // Any other size is one that the program has set, or that its own kernels need.
        match self.stack.take() {
            Some((first, raised)) if RawContext::stack_bytes() == Ok(raised) => {
                RawContext::set_stack_bytes(first)
            }
            _ => Ok(()),
        }
    }
}

/// Makes a driver call that takes memory on `device`, or on the current one. If the GPU is full, the
/// masters and the queues give back what they hold there and the call is made again. `bytes` gives the least that must
/// be free. The thread is inside a safepoint, and holds no lock.
#[inline]
pub fn reclaiming(
    device: Option<Device>,
    bytes: impl FnOnce() -> u64,
    call: impl Fn() -> Status,
) -> Status {
    match call() {
        OUT_OF_MEMORY if reclaim(device, bytes()) => call(),
        status => status,
    }
}

/// Says whether the call is worth making again.
#[cold]
fn reclaim(device: Option<Device>, bytes: u64) -> bool {
    let (thread, device) = (Thread::current(), device.or_else(|| Device::current().ok()));
    let had_graphs = queue::drop_graphs(thread) | exec::graphs::drop_executables(thread);
    // A master that is off may not have seen all the work, and cannot tell when the context is idle.
    let is_on = thread.process.mode.is_master_on();
    let there =
        thread.process.contexts.matching(|it| is_on && device.is_none_or(|gpu| it.device == gpu));
    let masters = Vec::from_iter(there.iter().filter_map(Master::existing));
    // Two threads that both waited inside for the context to stop would wait for each other.
    thread.outside(SealReason::Memory, || {
        let held: u64 = masters.iter().map(|it| it.device_usage().most_bytes(it.gpu.sms)).sum();
        let free = there.iter().find_map(|context| {
            let _alive = (held > 0).then(|| context.keep_alive_within(RECLAIM_TIMEOUT))??;
            context.handle.free_memory().ok()
        });
        // A request that could never fit leaves the master alone.
        if free.is_some_and(|free| bytes <= free.saturating_add(held)) {
            masters.iter().for_each(|master| master.give_up(&"the program needs its memory"));
            masters.iter().for_each(|master| master.give_memory_back(thread));
        }
    });
    // Another thread may have released it since the refusal.
    had_graphs || masters.iter().any(|master| master.device_usage().was_released)
}

impl Master {
    fn give_memory_back(&self, thread: &Thread) {
        let was_awaited = self.device_usage().was_awaited;
        let timeout = if was_awaited { Duration::ZERO } else { RECLAIM_TIMEOUT };
        in_stops(timeout, |_| self.try_unload(thread).then_some(()));
        self.device_usage().was_awaited = true;
    }

    /// Says whether there is nothing more to wait for.
    fn try_unload(&self, thread: &Thread) -> bool {
        let Some(mut dispatcher) = self.dispatcher.try_lock() else { return false };
        let (context, mode) = (&self.context, &thread.process.mode);
        let is_futile =
            thread.process.is_capturing() || !mode.is_master_on() || context.has_ended();
        if is_futile || self.device_usage().modules.is_empty() {
            return true;
        }
        let Some(_alive) = context.keep_alive() else { return false };
        let released = self.while_idle(thread, RECLAIM_TIMEOUT, || {
            // A launch that was admitted before the master gave up must not open one.
            let cause = driver::Error { api: Api::cuModuleUnload, status: OUT_OF_MEMORY };
            dispatcher.iter_mut().for_each(|dispatcher| _ = dispatcher.fail(thread, cause));
            context.handle.entered(|| self.device_usage().release())?
        });
        let Some(released) = released else { return false };
        released.unwrap_or_else(|cause| info!("cannot give back the master's memory: {cause}"));
        true
    }
}
