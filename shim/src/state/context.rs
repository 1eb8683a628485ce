//! One of the program's contexts, and all that ends with it.

use std::any::Any;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use cudarc::driver::sys::CUevent_flags::{CU_EVENT_DISABLE_TIMING, CU_EVENT_INTERPROCESS};

use super::timeline::Timelines;
use super::{Executor, Process, Raised, Safepoint, Stream, StreamId, Table, new_table};
use crate::driver::{Device, Event, RawContext, RawStream};
use crate::sync::{Gate, Mutex, Pass, RwLock, poll_for, rank};

/// Among an event's flags: the driver may record it without a call that names it.
const NEVER_KEPT: u32 = 1 << 31;

pub struct Context {
    pub process: &'static Process,
    pub handle: RawContext,
    pub device: Device,
    /// It is the device's primary context, or a part of that.
    pub is_primary: bool,
    pub safepoint: Safepoint,
    /// Closed around each call that may end the context. See [`Self::keep_alive`].
    pub lifetime: Gate,
    /// Like the next, it is sequentially consistent, and guards no data.
    has_ended: AtomicBool,
    is_hosting: AtomicBool,
    pub(super) streams: Table<RawStream, Stream>,
    /// How many it has had, the legacy stream among them. It guards no data.
    pub(super) streams_made: AtomicUsize,
    /// Streams that the program destroyed while they were busy. An event behind their work could stall a
    /// hardware queue, so they are kept, to be asked, until they are idle.
    pub(super) orphans: Mutex<Vec<RawStream>>,
    pub(super) timelines: Mutex<Timelines, rank::ContextTimelines>,
    /// The stream on which each open capture began.
    pub(super) captures: Mutex<Vec<(StreamId, Raised)>, rank::ContextTimelines>,
    /// The program's events that stay in this process, each with its flags.
    events: Table<Event, u32>,
    /// A timed one has been made or recorded since this was last taken. It is a hint.
    has_timed_use: AtomicBool,
    /// Our own events that no marker is using: those that hold no time, and those that do.
    pub(super) spare_events: [Mutex<Vec<Event>>; 2],
    executors: RwLock<Vec<Arc<dyn Executor>>>,
}

impl Context {
    pub(super) fn new(
        safepoint: Safepoint,
        handle: RawContext,
        device: Device,
        is_primary: bool,
    ) -> Self {
        Self {
            process: safepoint.process,
            handle,
            device,
            is_primary,
            safepoint,
            lifetime: Gate::default(),
            has_ended: false.into(),
            is_hosting: false.into(),
            streams: new_table(),
            streams_made: 1.into(),
            orphans: Mutex::default(),
            timelines: Mutex::default(),
            captures: Mutex::default(),
            events: new_table(),
            has_timed_use: false.into(),
            spare_events: Default::default(),
            executors: RwLock::default(),
        }
    }

    /// Whether the handle means this context, and not a later one.
    #[inline]
    pub fn is(&self, handle: RawContext) -> bool {
        self.handle == handle && !self.has_ended()
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    /// The context does not end while the result lives. That matters wherever the program has not made it
    /// current on this thread. `None` if it has ended, or may be ending.
    pub fn keep_alive(&self) -> Option<Pass<'_>> {
        self.lifetime.enter().filter(|_| !self.has_ended())
    }

    /// The same, but it waits out a call that may leave the context alive after all.
    pub fn keep_alive_within(&self, timeout: Duration) -> Option<Pass<'_>> {
        poll_for(timeout, |_| {
            Some(self.keep_alive()).filter(|it| it.is_some() || self.has_ended())
        })?
    }

    /// Threads' caches may keep this value for long, so it lets go of what others can feel.
    pub(super) fn end(&self) {
        self.has_ended.store(true, SeqCst);
        drop(self.executors.write(mem::take));
        *self.timelines.lock() = Timelines::default();
        self.captures.lock().clear();
        self.process.code.context_ended(self);
    }

    pub fn executor<T: Executor>(&self) -> Option<Arc<T>> {
        self.executors.read(|all| find(all))
    }

    /// Racing threads may each `make` one. `None` if that fails, or the context has ended.
    pub fn executor_or_add<T: Executor>(&self, make: impl FnOnce() -> Option<T>) -> Option<Arc<T>> {
        self.executor().or_else(|| {
            let new = Arc::new(make()?);
            self.executors.write(|all| {
                if find::<T>(all).is_none() && !self.has_ended() {
                    all.push(new.clone());
                }
                find(all)
            })
        })
    }

    pub(super) fn executors(&self) -> Vec<Arc<dyn Executor>> {
        self.executors.read(Vec::clone)
    }

    /// Whether a master has been loaded, so that work which may wait must keep out of its way.
    #[inline]
    pub fn is_hosting(&self) -> bool {
        self.is_hosting.load(SeqCst)
    }

    /// While the context is stopped.
    pub fn begin_hosting(&self) {
        if !self.is_hosting.swap(true, SeqCst) {
            self.process.contexts.update_flag(self.process);
        }
    }

    pub fn add_event(&self, event: Event, flags: u32) {
        if flags & CU_EVENT_INTERPROCESS as u32 == 0 {
            self.events.insert(event, flags);
            self.note_use(event);
        }
    }

    pub fn note_use(&self, event: Event) {
        if self.events.get(&event).is_some_and(|flags| *flags & CU_EVENT_DISABLE_TIMING as u32 == 0)
        {
            self.note_timed_use();
        }
    }

    pub fn note_timed_use(&self) {
        if !self.has_timed_use.load(Relaxed) {
            self.has_timed_use.store(true, Relaxed);
        }
    }

    pub fn take_timed_use(&self) -> bool {
        self.has_timed_use.load(Relaxed) && self.has_timed_use.swap(false, Relaxed)
    }

    pub fn never_keep(&self, event: Event) {
        self.events.entry(event).and_modify(|flags| *flags |= NEVER_KEPT);
    }

    /// The event's flags, if it is this context's and every record of it is a call that we see.
    pub fn flags_if_ours_to_keep(&self, event: Event) -> Option<u32> {
        self.events.get(&event).map(|flags| *flags).filter(|flags| flags & NEVER_KEPT == 0)
    }

    pub fn remove_event(&self, event: Event) {
        self.events.remove(&event);
    }

    /// Whether the event can stand for this context's work, and for no other's.
    pub fn owns(&self, event: Event) -> bool {
        self.events.contains_key(&event)
    }

    /// Whether it also holds no time and never sleeps.
    pub fn owns_plain(&self, event: Event) -> bool {
        self.events.get(&event).is_some_and(|flags| *flags == CU_EVENT_DISABLE_TIMING as u32)
    }
}

fn find<T: Executor>(all: &[Arc<dyn Executor>]) -> Option<Arc<T>> {
    all.iter().find_map(|it| (it.clone() as Arc<dyn Any + Send + Sync>).downcast().ok())
}
