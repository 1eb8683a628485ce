//! All that the master keeps for one context.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUdevice_attribute::*;
use once_cell::sync::OnceCell;
use warpshim_common::{SealReason, info};
use warpshim_kernels::MAX_WORKER_BLOCKS;
use warpshim_ptx::TargetGpu;

use super::bodies::Bodies;
use super::deferred::Deferred;
use super::dispatcher::Dispatcher;
use super::guests::Guests;
use super::policy;
use super::prospect::RepeatedKernels;
use super::residencies::Residencies;
use super::tracing::ResidencyTrace;
use crate::driver::{self, Device};
use crate::jit;
use crate::state::{Context, Opening, Thread, sealing_calls};
use crate::sync::{Mutex, WaitBudget, poll_for, rank};
use crate::tuning::master::LOCK_TIMEOUT;

const OLDEST_ARCHITECTURE: u32 = 75;
/// In place of a carried lane's index.
const SHARED: usize = usize::MAX;

pub struct HostGpu {
    pub target: TargetGpu,
    pub sms: u32,
    /// Most blocks of a carried master.
    pub workers: u32,
    /// It drives a display, whose watchdog kills a kernel that runs for seconds.
    pub limits_kernel_time: bool,
    can_host: bool,
}

impl HostGpu {
    fn of(device: Device) -> driver::Result<Self> {
        let target = jit::target_of(device)?;
        let sms = device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok(Self {
            target,
            sms,
            workers: sms.min(MAX_WORKER_BLOCKS),
            limits_kernel_time: device.attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
            // Elsewhere the host may not touch managed memory while any kernel runs, as a master does.
            can_host: target.sm >= OLDEST_ARCHITECTURE
                && device.attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0
                // Other clients' kernels could keep every SM from it, unseen.
                && !device.may_be_under_mps(),
        })
    }
}

/// Its flags and counts guard no data.
pub struct Master {
    pub(super) context: Arc<Context>,
    pub(super) gpu: HostGpu,
    pub(super) bodies: Bodies,
    pub(super) repeated: Mutex<RepeatedKernels>,
    /// Held across driver calls and bounded waits, so no one waits long for it. Sealing needs none.
    pub(super) dispatcher: Mutex<Option<Dispatcher>, rank::MasterDispatch>,
    /// Once a master is loaded.
    lanes: OnceCell<(Arc<Residencies>, Arc<Guests>)>,
    /// The carried lane that was opened last, or `SHARED`. The safepoint's announcement publishes it.
    open_lane: AtomicUsize,
    /// Lets a thread that waited for the dispatcher see that another opened a shared master meanwhile.
    pub(super) shared_openings: AtomicU64,
    pub(super) deferred: Deferred,
    pub(super) trace: ResidencyTrace,
    budget: Mutex<WaitBudget>,
    /// Carried masters open only in idle streams, where they start at once.
    pub(super) is_idle_only: AtomicBool,
    /// A cluster has held up a launch that would have left room for any other master.
    pub(super) avoids_clusters: AtomicBool,
    is_unsupported: AtomicBool,
}

impl Master {
    pub(super) fn existing(context: &Arc<Context>) -> Option<Arc<Self>> {
        context.executor()
    }

    pub(super) fn of(context: &Arc<Context>) -> Option<Arc<Self>> {
        context.executor_or_add(|| {
            let gpu = HostGpu::of(context.device).ok()?;
            Some(Self {
                context: context.clone(),
                bodies: Bodies::default(),
                repeated: Mutex::default(),
                dispatcher: Mutex::default(),
                lanes: OnceCell::new(),
                open_lane: 0.into(),
                shared_openings: 0.into(),
                deferred: Deferred::default(),
                trace: ResidencyTrace::default(),
                budget: Mutex::new(WaitBudget::new(policy::join_budget(), Instant::now())),
                is_idle_only: false.into(),
                avoids_clusters: false.into(),
                is_unsupported: (!gpu.can_host || context.safepoint.context_index().is_none())
                    .into(),
                gpu,
            })
        })
    }

    #[inline]
    pub(super) fn is_unsupported(&self) -> bool {
        self.is_unsupported.load(Relaxed)
    }

    pub(super) fn give_up(&self, cause: &dyn std::fmt::Display) {
        info!("a context cannot host the master: {cause}");
        self.is_unsupported.store(true, Relaxed);
    }

    /// `None` if no master is loaded, or another thread keeps the dispatcher.
    #[inline]
    pub(super) fn with_dispatcher<T>(&self, work: impl FnOnce(&mut Dispatcher) -> T) -> Option<T> {
        self.dispatcher.lock_within(LOCK_TIMEOUT)?.as_mut().map(work)
    }

    /// `None` until a master is loaded.
    #[inline]
    pub(super) fn residencies(&self) -> Option<&Residencies> {
        self.lanes.get().map(|(residencies, _)| &**residencies)
    }

    /// The shared master's lanes, once a master is loaded.
    #[inline]
    pub(super) fn guests(&self) -> Option<&Guests> {
        self.lanes.get().map(|(_, guests)| &**guests)
    }

    #[inline]
    pub(super) fn open_guests(&self) -> Option<&Guests> {
        self.guests().filter(|guests| guests.is_open())
    }

    /// A master has been loaded and has passed its test, while the context is stopped.
    pub(super) fn begin_hosting(&self, dispatcher: &Dispatcher) {
        self.lanes
            .get_or_init(|| (dispatcher.residencies.clone(), dispatcher.shared.guests.clone()));
        self.context.begin_hosting();
    }

    /// Calls that enter from here on seal that carried lane, or with `None` the shared master.
    pub(super) fn announce(&self, opening: &Opening, lane: Option<usize>) {
        self.open_lane.store(lane.unwrap_or(SHARED), Relaxed);
        self.trace.opened();
        opening.announce();
    }

    /// Counts the residency's end, unless another thread has.
    pub(super) fn seal(&self, thread: &Thread, reason: SealReason) {
        let Some((residencies, guests)) = self.lanes.get() else { return };
        let had_closed_itself = match residencies.controls().get(self.open_lane.load(Relaxed)) {
            Some(control) => control.seal().then(|| control.has_closed_itself()),
            None => guests.seal(thread),
        };
        self.make_deferred_calls(thread);
        if let Some(had_closed_itself) = had_closed_itself {
            let reason = if had_closed_itself { SealReason::Idle } else { reason };
            thread.counters.seals(reason).count();
            sealing_calls::count(thread, reason);
            self.trace.sealed(&self.context, reason);
        }
    }

    /// Polls for something that a stream needs before a master can serve it, for as long as is allowed.
    pub(super) fn await_within_budget<T>(
        &self,
        mut poll: impl FnMut(Duration) -> Option<T>,
    ) -> Option<T> {
        poll(Duration::ZERO).or_else(|| {
            let began = Instant::now();
            let limit = self.budget.lock().available(began);
            let answer = poll_for(limit, poll);
            // `always` is after coverage, not speed, and rations only what was in vain.
            if answer.is_none() || !policy::is_eager() {
                self.budget.lock().spend(began.elapsed(), Instant::now());
            }
            answer
        })
    }
}
