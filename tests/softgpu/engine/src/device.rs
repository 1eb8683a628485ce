//! A device as the host sees it: launches go in, and completions come back on its own thread.

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::Duration;

use softgpu_machine::{Costs, Counters, Slices};

use crate::fault::Fault;
use crate::limits::{REGISTER_UNIT, WARP_SIZE};
use crate::memory::AddressSpace;
use crate::module::Kernel;
use crate::schedule::{Command, Mailbox, Modelled, Scheduler};

/// What a device shares with the other contexts on its GPU.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub slices: Slices,
    pub counters: Counters,
}

#[derive(Clone)]
pub struct Options {
    /// Without one, the device has all the time to itself, and counts nothing.
    pub gpu: Option<Gpu>,
    /// Chooses how harsh the device is, and all its choices. Without one it is mildly harsh.
    pub seed: Option<u64>,
    /// Runs one grid at a time.
    pub serial: bool,
    pub sm_count: u32,
    /// A grid fails once it has run for this long on the device's clock, as under a display.
    pub watchdog: Option<Duration>,
    /// `%globaltimer` stands still.
    pub frozen_timer: bool,
    /// At this [`Device::stalled_for`], the running grids fail as deadlocked.
    pub stall_limit: Duration,
    /// With these it follows the model of time: it has no thread, and [`Device::run_until`] runs it.
    pub costs: Option<&'static Costs>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            gpu: None,
            seed: None,
            serial: false,
            sm_count: softgpu_machine::DEFAULT_SMS,
            watchdog: None,
            frozen_timer: false,
            stall_limit: Duration::from_secs(60),
            costs: None,
        }
    }
}

pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    /// For each thread, as the assembler allocated them. They only limit what fits on an SM.
    pub registers: u8,
    pub parameters: Vec<u8>,
    /// A fault ends every unfinished grid that has this very `Arc`.
    pub memory: Arc<dyn AddressSpace>,
    /// All blocks are resident together.
    pub cooperative: bool,
    /// The shape of its clusters, which divides the grid's. Without one, each block is a cluster.
    pub cluster: Option<[u32; 3]>,
    /// Its stream's. Lower goes first.
    pub priority: i32,
    /// When it could first have started, by [`softgpu_machine::host_ns`]. Only under the model
    /// of time can that be in the future.
    pub ready_at: u64,
}

impl Launch {
    pub(crate) fn blocks(&self) -> u64 {
        self.grid.map(u64::from).into_iter().fold(1, u64::saturating_mul)
    }

    pub(crate) fn cluster_shape(&self) -> [u32; 3] {
        self.cluster.unwrap_or([1; 3])
    }

    pub(crate) fn cluster_blocks(&self) -> u32 {
        self.cluster_shape().into_iter().product()
    }

    /// The grid, counted in clusters.
    pub(crate) fn clusters(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.grid[axis] / self.cluster_shape()[axis])
    }

    pub(crate) fn threads(&self) -> u32 {
        self.block.into_iter().fold(1, u32::saturating_mul)
    }

    pub(crate) fn warps(&self) -> u32 {
        self.threads().div_ceil(WARP_SIZE)
    }

    pub(crate) fn block_registers(&self) -> u32 {
        let per_warp = u32::from(self.registers.max(1)) * WARP_SIZE;
        per_warp.next_multiple_of(REGISTER_UNIT).saturating_mul(self.warps())
    }

    pub(crate) fn shared_bytes(&self) -> u32 {
        self.kernel.static_shared.saturating_add(self.dynamic_shared)
    }
}

pub struct Completion {
    pub result: Result<(), Fault>,
    /// The output of `printf`.
    pub printed: Vec<u8>,
    /// On the same clock as [`Launch::ready_at`].
    pub ended_at: u64,
}

/// Runs one context's grids. It starts its thread at the first launch, and dropping it abandons
/// those that are unfinished.
pub struct Device {
    options: Options,
    mailbox: Arc<Mailbox>,
    started: Once,
    modelled: Option<Mutex<Modelled>>,
}

impl Device {
    pub fn new(options: Options) -> Self {
        let mailbox = Arc::<Mailbox>::default();
        let scheduler = options.costs.map(|_| Scheduler::new(options.clone(), mailbox.clone()));
        let modelled = scheduler.map(|scheduler| Mutex::new(Modelled::new(scheduler)));
        Self { options, mailbox, started: Once::new(), modelled }
    }

    /// Under the model of time, runs the grids up to `limit`, on the clock of [`Launch::ready_at`].
    /// Gives the time at which there is next anything to do. After a grid's end it stops short and
    /// gives 0, since what follows that grid may be the caller's to start.
    pub fn run_until(&self, limit: u64) -> u64 {
        let Some(modelled) = &self.modelled else { return u64::MAX };
        modelled.lock().unwrap_or_else(PoisonError::into_inner).run_until(limit)
    }

    /// Never blocks. The grid may run beside, before or after any other that is unfinished.
    ///
    /// It sees all that was written before this call, and all that it wrote is in memory before
    /// `done` is called. That happens on the device's thread, and `done` may launch again.
    pub fn launch(&self, launch: Launch, done: impl FnOnce(Completion) + Send + 'static) {
        self.mailbox.post(Command::Launch(launch, Box::new(done)));
        if self.modelled.is_some() {
            return;
        }
        self.started.call_once(|| {
            let (options, mailbox) = (self.options.clone(), self.mailbox.clone());
            let run = std::panic::AssertUnwindSafe(move || Scheduler::new(options, mailbox).run());
            // The host would wait for ever on a device whose thread has died.
            let run = || std::panic::catch_unwind(run).unwrap_or_else(|_| std::process::abort());
            let thread = std::thread::Builder::new().name("softgpu-device".to_owned());
            without_signals(|| thread.spawn(run)).expect("the device needs a thread");
        });
    }

    /// The host time for which grids have run with no block starting or ending, and no write to
    /// global memory. Zero when idle.
    pub fn stalled_for(&self) -> Duration {
        self.mailbox.stalled_for()
    }

    /// Later grids run on that GPU. None is unfinished.
    pub fn move_to(&self, gpu: Gpu) {
        self.mailbox.post(Command::Move(gpu));
    }

    /// Fails every grid launched so far.
    pub fn abort(&self, fault: Fault) {
        self.mailbox.post(Command::Abort(fault));
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.mailbox.post(Command::Stop);
    }
}

/// A thread inherits the signal mask, and the device's must never take the program's signals.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        spawned
    }
}
