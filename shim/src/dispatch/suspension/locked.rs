//! The first half of a suspension, which can be taken back: the process is at rest, and the driver locked.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use warpshim_common::SealReason;
use warpshim_ledger::presence::{Occupants, Stage};

use super::gauge::Gauge;
use super::obstacles::{self, Obstacle};
use super::{is_abandoned, suspension, watch_for_exit};
use crate::driver::checkpoint::{self, ProcessState};
use crate::driver::{self, Device};
use crate::exec::queue;
use crate::memory;
use crate::share::{self, SharedGpu};
use crate::state::{Stopped, Thread};
use crate::sync::Pass;
use crate::tuning::suspension::LOCK_TIMEOUT;

/// What the process has on one GPU.
pub struct Holding {
    pub gpu: &'static SharedGpu,
    /// With the driver's overhead, once that is known.
    pub bytes: u64,
    pub is_exact: bool,
    /// Without it.
    pub counted: u64,
    pub has_context: bool,
    /// While the process was still there: the GPU's free memory, the ledger's other processes, and what they held.
    pub free: u64,
    pub others: u64,
    pub held_by_others: u64,
}

/// A device, as the driver described it before it was locked.
#[derive(Clone)]
pub struct KnownDevice {
    pub uuid: [u8; 16],
    pub kind: (String, u64),
}

/// Dropping it lets the process go on.
pub struct Locked {
    pub holdings: Vec<Holding>,
    /// By ordinal.
    pub devices: Vec<KnownDevice>,
    /// How many the machine has.
    pub gpus: usize,
    pub driver_version: u32,
    pub gauge: Gauge,
    _rest: Rest,
}

/// The program's calls are held back, and its work has ended.
struct Rest {
    _stopped: Stopped<'static>,
    _closed: Option<Pass<'static>>,
    _holding: HoldingCalls,
}

/// Keeps an exit waiting.
struct HoldingCalls;

impl Drop for HoldingCalls {
    fn drop(&mut self) {
        suspension().is_holding.store(false, SeqCst);
    }
}

impl Rest {
    fn reach(
        thread: &'static Thread,
        wakes_at_call: bool,
        timeout: Duration,
    ) -> Result<Self, Obstacle> {
        let (began, all) = (Instant::now(), thread.process.safepoint());
        let left = || timeout.saturating_sub(began.elapsed());
        suspension().is_holding.store(true, SeqCst);
        let _holding = HoldingCalls;
        // Queued calls would wake nobody, and the program may be watching host memory for their effect.
        let close = || suspension().calls.close(left()).filter(|_| queue::await_empty(all, left()));
        let _closed = wakes_at_call.then(|| close().ok_or(Obstacle::Busy)).transpose()?;
        let _stopped =
            all.stop_idle(thread, SealReason::OtherCall, left(), || {}).ok_or(Obstacle::Busy)??;
        Ok(Self { _stopped, _closed, _holding })
    }
}

impl Locked {
    /// It holds calls back for up to `timeout` to come to rest. The host must have room for `job_bytes` at least.
    pub fn new(
        thread: &'static Thread,
        wakes_at_call: bool,
        timeout: Duration,
        job_bytes: u64,
    ) -> Result<Self, Obstacle> {
        obstacles::check()?;
        // It may take seconds to start, and may call the driver.
        let mut gauge = Gauge::start();
        share::gpus()
            .try_for_each(|gpu| gauge.read(&gpu.name()).map(drop))
            .ok_or(Obstacle::NoNvml)?;
        let _rest = Rest::reach(thread, wakes_at_call, timeout)?;
        watch_for_exit();
        obstacles::check()?;

        let mut gpus = 0;
        let measure = |gpu: &'static SharedGpu| {
            let reading = gauge.read(&gpu.name()).ok_or(Obstacle::NoNvml)?;
            gpus = reading.gpus;
            let counted =
                gpu.counted_memory().saturating_sub(memory::counted_but_elsewhere(gpu.device));
            let occupants = gpu.occupants();
            // A process of that number in another namespace may be what NVML means.
            let exact = reading.own.filter(|&it| it >= counted);
            Ok(Holding {
                gpu,
                bytes: exact.unwrap_or(counted),
                is_exact: exact.is_some(),
                has_context: counted > 0
                    || reading.own.is_some()
                    || thread.process.contexts.on(gpu.device).is_some(),
                counted,
                free: reading.free,
                others: occupants.as_ref().map_or(0, Occupants::count_on_gpu),
                held_by_others: occupants.as_ref().map_or(0, Occupants::held_by_others),
            })
        };
        let holdings = share::gpus().map(measure).collect::<Result<Vec<_>, Obstacle>>()?;
        let (needed, spare) =
            (job_bytes.max(holdings.iter().map(|it| it.bytes).sum()), memory::spare_on_host());
        if needed > spare {
            return Err(Obstacle::HostMemory { needed, spare });
        }
        let describe = |it: Device| {
            Ok(KnownDevice { uuid: it.uuid()?, kind: (it.model()?, it.total_memory()?) })
        };
        let devices = Device::all().map(describe).collect::<driver::Result<_>>()?;

        let locked =
            Self { holdings, devices, gpus, driver_version: driver::version()?, gauge, _rest };
        // From here on the GPUs' threads leave the driver alone.
        locked.set_stage(Stage::Suspending);
        match checkpoint::lock(LOCK_TIMEOUT) {
            Err(cause) if cause.status == driver::NOT_READY => Err(Obstacle::Busy),
            answer => answer.map(|()| locked).map_err(Obstacle::Driver),
        }
    }

    pub fn set_stage(&self, stage: Stage) {
        for Holding { gpu, bytes, .. } in &self.holdings {
            gpu.publish_presence(|it| it.bytes = *bytes);
            memory::swap::note_suspended(gpu.device, stage != Stage::OnGpu);
            gpu.set_stage(stage);
        }
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        if is_abandoned() {
            return;
        }
        let unlock = (checkpoint::state() == ProcessState::Locked).then(checkpoint::unlock);
        if let Some(Err(cause)) = unlock {
            super::abandon_if_off(&cause.to_string());
        }
        self.set_stage(Stage::OnGpu);
    }
}
