//! Everything the driver knows, and the lock on it.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use softgpu_abi::{Address, Result};

use crate::capture::Capture;
use crate::code::{Function, Kernel, Library, Link, Module};
use crate::context::Context;
use crate::device::Device;
use crate::event::Event;
use crate::graph::{Executable, Graph, Node};
use crate::handles::Table;
use crate::memory::{Allocation, Array, Generic, Memory, MipmappedArray, Pool, Reservation};
use crate::settings::Settings;
use crate::stream::Stream;
use crate::thread::Thread;
use crate::work::Queue;

#[derive(Default)]
pub struct State {
    pub devices: Vec<Device>,
    pub contexts: Table<Context>,
    pub threads: HashMap<u64, Thread>,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub queue: Queue,
    /// Those that are open, by id.
    pub captures: BTreeMap<u64, Capture>,
    pub graphs: Table<Graph>,
    pub nodes: Table<Node>,
    pub executables: Table<Executable>,
    pub libraries: Table<Library>,
    pub kernels: Table<Kernel>,
    pub modules: Table<Module>,
    pub functions: Table<Function>,
    pub links: Table<Link>,
    pub memory: Arc<Memory>,
    pub pools: Table<Pool>,
    pub reservations: BTreeMap<Address, Reservation>,
    pub generics: Table<Generic>,
    pub graph_allocations: Vec<Arc<Allocation>>,
    pub arrays: Table<Array>,
    pub mipmapped_arrays: Table<MipmappedArray>,
    /// Memory from `cuMemCreate` has been exported or imported.
    pub has_shared_physical: bool,
    last_id: u64,
}

impl State {
    /// Unlike a handle, an id is never used twice.
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

static STATE: OnceLock<Mutex<State>> = OnceLock::new();

pub fn create(settings: &Settings) -> Result {
    let mut state = State { queue: Queue::new(settings.seed), ..State::default() };
    for gpu in (0..settings.devices()).map(|device| settings.gpu_of(device)) {
        state.add_device(&settings.machine, gpu)?;
    }
    STATE.get_or_init(|| Mutex::new(state));
    Ok(())
}

/// The locked state. Its own methods may let go of the lock, so handles can die across them;
/// those of [`State`] never do.
pub struct Driver(Option<MutexGuard<'static, State>>);

impl Driver {
    pub fn lock() -> Self {
        let state = STATE.get().expect("the driver has started");
        Self(Some(state.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn unlocked<T>(&mut self, action: impl FnOnce() -> T) -> T {
        self.0 = None;
        let result = action();
        *self = Self::lock();
        result
    }

    pub fn sleep(&mut self, until: &Condvar, at_most: Option<Duration>) {
        self.0 = self.0.take().map(|guard| match at_most {
            None => until.wait(guard).unwrap_or_else(PoisonError::into_inner),
            Some(time) => until.wait_timeout(guard, time).unwrap_or_else(PoisonError::into_inner).0,
        });
    }
}

impl Deref for Driver {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.as_ref().expect("the lock is held between calls")
    }
}

impl DerefMut for Driver {
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("the lock is held between calls")
    }
}
