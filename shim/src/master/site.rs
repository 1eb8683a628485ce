//! All that the master keeps for one context.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cudarc::driver::sys::CUdevice_attribute::*;
use warpshim_common::{NativeReason, info};
use warpshim_kernels::MAX_CREW;
use warpshim_ptx::syntax::Version;

use super::dispatcher::Dispatcher;
use super::kernel::Kernel;
use super::loading::Dock;
use super::spin::spin_for;
use super::switch;
use super::workshop::Workshop;
use crate::driver::{self, Context, Device, Function};
use crate::tracked::{code, contexts, lock};

/// Launches, in runs, after which a kernel is worth compiling.
const HOT_LAUNCHES: u32 = 32;
const OLDEST_ARCHITECTURE: u32 = 75;
/// Long enough for another thread's task, and short beside the native launch that is the way out.
const LOCK_PATIENCE: Duration = Duration::from_micros(2);

static SITES: Mutex<Vec<Arc<Site>>> = Mutex::new(Vec::new());
/// Pairs with the background thread's flag, so that no order is left behind when that thread ends.
static HAS_ORDERS: AtomicBool = AtomicBool::new(false);

pub struct Gpu {
    /// 90 for sm_90.
    pub architecture: u32,
    /// Blocks of the master.
    pub crew: u32,
    pub newest_ptx: Version,
    can_host: bool,
}

impl Gpu {
    fn current() -> driver::Result<Self> {
        let device = Device::current()?;
        let architecture = device.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
            + device.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self {
            architecture,
            crew: device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.min(MAX_CREW),
            newest_ptx: Version::newest_for_driver(driver::version()? as _),
            // Elsewhere the host may not touch managed memory while any kernel runs, as a master does.
            can_host: architecture >= OLDEST_ARCHITECTURE
                && device.attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0,
        })
    }
}

pub struct Site {
    pub context: Context,
    pub gpu: Gpu,
    /// By the address of the tracked entry.
    kernels: Mutex<BTreeMap<usize, Arc<Kernel>>>,
    /// Hot kernels that the workshop has yet to see.
    orders: Mutex<Vec<Arc<Kernel>>>,
    workshop: Mutex<Workshop>,
    pub dock: Dock,
    /// Held across driver calls and bounded waits, so no one waits long for it. Sealing needs none.
    pub dispatcher: Mutex<Option<Dispatcher>>,
    is_unsupported: AtomicBool,
    is_gone: AtomicBool,
}

impl Site {
    pub fn existing(context: Context) -> Option<Arc<Self>> {
        lock(&SITES).iter().find(|site| site.context == context).cloned()
    }

    pub fn of_current_context() -> Option<Arc<Self>> {
        let (context, gpu) = (contexts::current()?, Gpu::current().ok()?);
        let mut sites = lock(&SITES);
        if !sites.iter().any(|site| site.context == context) {
            sites.push(Arc::new(Self {
                context,
                kernels: Mutex::default(),
                orders: Mutex::default(),
                workshop: Mutex::default(),
                dock: Dock::default(),
                dispatcher: Mutex::default(),
                is_unsupported: (!gpu.can_host).into(),
                is_gone: false.into(),
                gpu,
            }));
        }
        sites.iter().find(|site| site.context == context).cloned()
    }

    #[inline]
    pub fn is_unsupported(&self) -> bool {
        self.is_unsupported.load(Relaxed)
    }

    pub fn give_up(&self, cause: &dyn std::fmt::Display) {
        info!("a context cannot host the master: {cause}");
        self.is_unsupported.store(true, Relaxed);
    }

    /// Ordered by `teardown`.
    pub fn is_gone(&self) -> bool {
        self.is_gone.load(Relaxed)
    }

    /// `None` if no master is loaded, or another thread keeps the dispatcher.
    #[inline]
    pub fn with_dispatcher<T>(&self, work: impl FnOnce(&mut Dispatcher) -> T) -> Option<T> {
        spin_for(LOCK_PATIENCE, |_| self.dispatcher.try_lock().ok())?.as_mut().map(work)
    }

    pub fn kernel(&self, handle: Function) -> Result<Arc<Kernel>, NativeReason> {
        let binding = code::look_up(handle).ok_or(NativeReason::UnknownHandle)?;
        if binding.context.is_some_and(|context| context != self.context) {
            return Err(NativeReason::Invalid);
        }
        let (mut kernels, key) = (lock(&self.kernels), Arc::as_ptr(&binding.target).addr());
        if !kernels.contains_key(&key) {
            kernels.retain(|_, kernel| !kernel.entry.code.is_unloaded());
        }
        Ok(kernels.entry(key).or_insert_with(|| Arc::new(Kernel::new(handle, binding))).clone())
    }

    /// Counts a launch of a kernel whose fate is open, and orders its compilation once it is hot.
    /// Returns whether it is.
    pub fn warm(&self, kernel: &Arc<Kernel>) -> bool {
        let hot = if switch::is_eager() { 1 } else { HOT_LAUNCHES };
        let launches = kernel.count_launch(hot);
        if launches == hot {
            lock(&self.orders).push(kernel.clone());
            HAS_ORDERS.fetch_or(!switch::is_eager(), SeqCst);
        }
        launches >= hot
    }

    /// Waits for any compilation in progress, so a program's thread calls it only in `always`.
    pub fn compile_orders(&self) {
        let mut workshop = lock(&self.workshop);
        let kernels = std::mem::take(&mut *lock(&self.orders));
        match workshop.build(self, kernels) {
            Ok(Some(build)) => self.dock.deliver(build),
            Ok(None) => {}
            Err(cause) => self.give_up(&cause),
        }
    }
}

pub fn all() -> Vec<Arc<Site>> {
    lock(&SITES).clone()
}

/// After the context has ended, still within its teardown. The driver has freed what was its.
pub fn forget_context(context: Context) {
    let Some(site) = Site::existing(context) else { return };
    lock(&SITES).retain(|site| site.context != context);
    site.is_gone.store(true, Relaxed);
    // Threads' caches may keep the site for long, so its seat is given back here.
    if let Ok(mut dispatcher) = site.dispatcher.try_lock() {
        *dispatcher = None;
    }
}

/// Whether [`compile_orders`] has work.
pub fn has_orders() -> bool {
    HAS_ORDERS.load(SeqCst)
}

pub fn compile_orders() {
    HAS_ORDERS.store(false, SeqCst);
    all().iter().for_each(|site| site.compile_orders());
}
