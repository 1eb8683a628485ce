//! Contexts: their life, their lock, and their sticky error.

use std::collections::HashMap;
use std::sync::Arc;

use softgpu_abi::{Handle, Result, Status, require};

use crate::memory::{Owner, Space};
use crate::process::settings;
use crate::state::{Driver, State};
use crate::thread;
use crate::work::{Ticket, WAITERS};

/// Stack, printf buffer, heap, the two device-launch limits, and the two L2 limits.
const DEFAULT_LIMITS: [usize; 7] = [1024, 1 << 20, 8 << 20, 2, 2048, 64, 0];

#[derive(Default)]
pub struct Context {
    pub device: usize,
    pub flags: u32,
    /// A primary context keeps its handle while it is inactive.
    pub active: bool,
    pub id: u64,
    pub space: Arc<Space>,
    /// While it is active.
    pub engine: Option<Arc<softgpu_engine::Device>>,
    pub limits: [usize; DEFAULT_LIMITS.len()],
    pub cache_preference: u32,

    pub legacy_stream: Handle,
    /// Per-thread default streams, by thread.
    pub thread_streams: HashMap<u64, Handle>,
    /// By stream id, each blocking stream's last work, until the legacy stream follows it.
    pub blocking_tails: HashMap<u64, Ticket>,
    /// The last work in each hardware queue.
    pub connections: Vec<Ticket>,
    pub streams_made: usize,

    /// The thread that holds the context's lock while it loads code.
    pub loader: Option<u64>,
    pub fault: Option<Status>,
    /// Calls go on succeeding after a fault, until one waits for or asks about the device.
    pub fault_seen: bool,
    /// From `printf`, until the next synchronisation.
    pub printed: Vec<u8>,
}

pub fn check_flags(flags: u32) -> Result {
    require(flags <= 0xFF && (flags & 7).count_ones() <= 1)
}

impl State {
    pub fn add_context(&mut self, device: usize) -> Handle {
        self.contexts.insert(Context { device, ..Context::default() })
    }

    /// A context that exists, healthy or not.
    pub fn context(&mut self, context: Handle) -> Result<&mut Context> {
        match self.contexts.get_mut(context) {
            Ok(found) if found.active => Ok(found),
            Ok(_) => Err(Status::CONTEXT_IS_DESTROYED),
            Err(_) if context != 0 && context == thread::CONTEXT.get() => {
                Err(Status::CONTEXT_IS_DESTROYED)
            }
            Err(_) => Err(Status::INVALID_CONTEXT),
        }
    }

    /// Brings a fault to light, as a wait or a query does.
    pub fn health(&mut self, context: Handle) -> Result {
        let context = self.context(context)?;
        context.fault_seen = context.fault.is_some();
        context.fault.map_or(Ok(()), Err)
    }

    /// Tells the machine how many contexts this process has on a device.
    pub fn publish_contexts(&self, device: usize) {
        let live =
            self.contexts.handles_where(|context| context.active && context.device == device);
        self.devices[device].heap.tenancy().set_contexts(live.len());
    }

    pub fn push_context(&mut self, context: Handle) {
        let below = thread::CONTEXT.replace(context);
        if below != 0 {
            self.thread().contexts.push(below);
        }
    }

    pub fn pop_context(&mut self) -> Handle {
        thread::CONTEXT.replace(self.thread().contexts.pop().unwrap_or(0))
    }
}

/// The named context, or for null the thread's.
pub fn or_current(context: Handle) -> Handle {
    if context == 0 { thread::CONTEXT.get() } else { context }
}

impl Driver {
    /// Takes a context for a call that uses it: waits for its lock, and gives its sticky error.
    pub fn usable(&mut self, handle: Handle) -> Result<Handle> {
        loop {
            let context = self.context(handle)?;
            match (context.loader, context.fault) {
                (Some(loader), _) if loader != thread::id() => self.sleep(&WAITERS, None),
                (_, Some(fault)) if context.fault_seen => return Err(fault),
                _ => return Ok(handle),
            }
        }
    }

    pub fn current(&mut self) -> Result<Handle> {
        self.usable(thread::CONTEXT.get())
    }

    /// The current context, for a call that a capture forbids and that drains the device.
    pub fn current_drained(&mut self) -> Result<Handle> {
        let context = self.current()?;
        self.unsafe_for_capture()?;
        self.drain(context).map(|()| context)
    }

    /// Drains the device with the context's lock held, as loading code does: whichever thread would
    /// let the running work finish cannot use the context meanwhile.
    pub fn drain_for_loading(&mut self, context: Handle) -> Result {
        self.usable(context)?;
        self.contexts[context].loader = Some(thread::id());
        let drained = self.drain(context);
        self.context(context)?.loader = None;
        WAITERS.notify_all();
        drained
    }

    pub fn activate(&mut self, handle: Handle) {
        let id = self.new_id();
        let Context { device, flags, .. } = self.contexts[handle];
        self.contexts[handle] = Context {
            device,
            flags,
            active: true,
            id,
            space: Space::new(self.memory.clone(), handle, device).into(),
            engine: Some(self.devices[device].new_engine().into()),
            limits: DEFAULT_LIMITS,
            connections: vec![Ticket::NONE; settings().connections],
            ..Context::default()
        };
        self.contexts[handle].legacy_stream = self.add_stream(handle, 0, 0);
        self.publish_contexts(device);
        self.load_eagerly();
    }

    /// Destroys all that the context holds, once its work has ended.
    pub fn deactivate(&mut self, handle: Handle) {
        while self.context(handle).is_ok() && self.queue.last_of(handle, Ticket::ALL).is_some() {
            // Its fault dies with it.
            let _ = self.drain(handle);
        }
        let Ok(context) = self.context(handle) else { return };
        (context.active, context.loader, context.engine) = (false, None, None);
        self.publish_contexts(self.contexts[handle].device);
        self.flush_printed(handle);
        self.abandon_captures_in(handle);
        self.streams.remove_where(|stream| stream.context == handle);
        self.events.remove_where(|event| event.context == handle);
        for module in self.modules.handles_where(|module| module.context == handle) {
            self.remove_module(module);
        }
        self.arrays.remove_where(|array| array.context == handle);
        self.mipmapped_arrays.remove_where(|array| array.whole.context == handle);
        self.memory.remove_all(Owner::Context(handle));
        for other in self.contexts.handles_where(|other| other.active) {
            self.contexts[other].space.revoke(handle);
        }
        WAITERS.notify_all();
    }
}
