//! The GPUs on which this process has an entry, and the thread that serves each.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64};

use once_cell::sync::OnceCell;
use warpshim_common::info;
use warpshim_ledger::presence::Presence;
use warpshim_ledger::{
    LedgerEntry, MemoryQuota, ShareStatus, Terms, directory, now, without_cancellation,
};

use super::notices::Notices;
use super::turns::Turns;
use super::usage::OwnUsage;
use super::{give_up, job, node_policy, outsiders, sharing};
use crate::driver::Device;
use crate::state::{Thread, process};
use crate::sync::{self, Mutex};
use crate::tuning::share::ENTRY_CHECK_INTERVAL;

/// More than a driver shows to one process.
const MOST_DEVICES: usize = 128;

/// By ordinal. One on which no entry could be taken holds `None`.
pub(super) struct SharedGpus([OnceCell<Option<Box<SharedGpu>>>; MOST_DEVICES]);

impl Default for SharedGpus {
    fn default() -> Self {
        Self([const { OnceCell::new() }; MOST_DEVICES])
    }
}

impl SharedGpus {
    pub fn all(&self) -> impl Iterator<Item = &SharedGpu> {
        self.0.iter().filter_map(|place| place.get()?.as_deref())
    }
}

pub struct SharedGpu {
    pub device: Device,
    pub entry: LedgerEntry,
    /// Its UUID in text, by which ledgers and NVML know it.
    name: Mutex<String>,
    pub(super) presence: Mutex<Presence>,
    /// The driver is locked, or soon will be. It guards no data.
    pub(super) is_off: AtomicBool,
    /// One more than a count of wakes at which no process was resuming and no sibling asleep, or 0. It guards no data.
    pub(super) none_absent_at: AtomicU64,
    pub(super) turns: Turns,
    /// Made when the process first counts memory on the GPU.
    quota: OnceCell<Mutex<MemoryQuota>>,
    pub(super) terms: Mutex<Terms>,
    pub(super) usage: OwnUsage,
    notices: Mutex<Notices>,
}

/// From here on, the other jobs on the current context's GPU know of this one.
pub fn join_current_gpu(thread: &Thread) {
    if thread.process.mode.is_tracking() {
        thread.with_context(|context| context.device).map(gpu);
    }
}

/// Takes an entry the first time. `None` if there is no such GPU, before `cuInit` and in a forked child.
#[inline]
pub fn gpu(device: Device) -> Option<&'static SharedGpu> {
    let place = sharing().gpus.0.get(usize::try_from(device.0).ok()?)?;
    place.get().map_or_else(|| join(device, place), Option::as_deref)
}

pub fn all() -> impl Iterator<Item = &'static SharedGpu> {
    sharing().gpus.all()
}

#[cold]
fn join(
    device: Device,
    place: &'static OnceCell<Option<Box<SharedGpu>>>,
) -> Option<&'static SharedGpu> {
    let name = directory::gpu_name(process().mode.has_started().then(|| device.uuid().ok())??);
    let mut is_new = false;
    let gpu = place.get_or_init(|| {
        is_new = true;
        without_cancellation(|| {
            let (entry, mut status) = job::take_entry(device, &name)?;
            let (usage, inherited) = OwnUsage::new(&name);
            status.resume_account(inherited);
            let mut notices = Notices::of_siblings(&entry);
            notices.give(&status);
            let gpu = SharedGpu::new(device, name, entry, status, usage);
            Some(Box::new(SharedGpu { notices: Mutex::new(notices), ..gpu }))
        })
    });
    gpu.as_deref().inspect(|gpu| _ = is_new.then(|| gpu.start()))
}

impl SharedGpu {
    pub(super) fn new(
        device: Device,
        name: String,
        entry: LedgerEntry,
        status: ShareStatus,
        usage: OwnUsage,
    ) -> Self {
        let (turns, terms) = (Turns::new(&entry, status), Mutex::new(status.terms()));
        Self {
            device,
            entry,
            name: Mutex::new(name),
            presence: Mutex::default(),
            is_off: false.into(),
            none_absent_at: 0.into(),
            turns,
            quota: OnceCell::new(),
            terms,
            usage,
            notices: Mutex::default(),
        }
    }

    pub fn name(&self) -> String {
        self.name.lock().clone()
    }

    /// For a suspended process, whose ordinal will mean that GPU, and for one whose directory has changed. Its row
    /// goes along, and with that the job's terms, account and memory.
    pub fn move_to(&self, name: String) {
        self.save_usage();
        self.usage.move_to(&name);
        *self.name.lock() = name;
        job::keep_entry(&self.entry, &self.name());
    }

    /// What the process has allocated there.
    pub fn counted_memory(&self) -> u64 {
        self.with_quota(|quota, _| quota.held())
    }

    /// The job's terms as they stand, which `warpshim set` may change.
    pub fn terms(&self) -> Terms {
        *self.terms.lock()
    }

    #[inline]
    pub(super) fn with_quota<T>(
        &self,
        work: impl FnOnce(&mut MemoryQuota, &LedgerEntry) -> T,
    ) -> T {
        let quota = self.quota.get_or_init(|| Mutex::new(MemoryQuota::new(&self.entry)));
        work(&mut quota.lock(), &self.entry)
    }

    /// What the process holds, less what it has claimed and the driver may yet refuse. `None` while the
    /// quota is in use.
    pub(super) fn held_memory(&self) -> Option<u64> {
        let held = self.quota.get().and_then(Mutex::try_lock)?.held();
        Some(held.min(self.usage.most_held()))
    }

    /// Wakes the GPU's thread, and any that waits for a turn on it.
    pub fn wake(&self) {
        self.entry.wake(self.entry.slot());
    }

    fn start(&'static self) {
        // The memory limit still needs the thread once turns are off.
        let after_panic = || {
            give_up();
            self.serve();
        };
        // Without the thread, a turn would outlast its work and a newcomer would go unnoticed.
        if let Err(cause) = sync::spawn("warpshim-turns", || self.serve(), after_panic) {
            info!("no thread for turns, so none are taken: {cause}");
            give_up();
        }
        self.start_turns();
    }

    /// Does what falls due while the program makes no call. It never returns.
    fn serve(&'static self) {
        let gpu_bytes = self.entry.identity().gpu_bytes;
        let (mut last_wakes, mut next_check) = (self.entry.wake_count(), 0);
        let mut directory = job::directory();
        let mut outsiders = outsiders::OutsiderCheck::default();
        loop {
            let wakes = self.entry.wake_count();
            let is_due_a_check = now() >= next_check;
            if is_due_a_check {
                next_check = now() + ENTRY_CHECK_INTERVAL;
                job::look_for_shared_directory();
                if mem::replace(&mut directory, job::directory()) == directory {
                    job::keep_entry(&self.entry, &self.name());
                } else {
                    self.move_to(self.name());
                }
                let (status, mut notices) =
                    (self.bind(node_policy::bounds(), gpu_bytes), *self.notices.lock());
                notices.give(&status);
                *self.notices.lock() = notices;
            }
            let was_woken = mem::replace(&mut last_wakes, wakes) != wakes;
            let timeout = self.serve_turns(was_woken);
            if was_woken || is_due_a_check {
                sharing().attend.get().inspect(|attend| attend());
            }
            if is_due_a_check {
                self.save_usage();
            }
            // A claim may hold the quota while it waits. A sibling that needs an answer wakes us again.
            let limit = self.terms().memory_limit;
            if let Some(mut quota) = self.quota.get().and_then(Mutex::try_lock) {
                quota.refresh(&self.entry, limit);
            }
            outsiders.start_if_due(self);
            self.entry.wait_for_wake(wakes, timeout);
        }
    }
}
