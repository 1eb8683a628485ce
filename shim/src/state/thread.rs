//! A thread that has called CUDA: what only it touches, and the record that others may read.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use warpshim_common::NativeReason;

use super::addresses::AddressCache;
use super::alarm::Alarm;
use super::cache::HandleCache;
use super::parts::Parts;
use super::safepoint::Calls;
use super::{Context, Counters, Outline, Process};
use crate::driver::{Function, RawContext, is_called_by_caching_allocator};
use crate::sync::Pass;

pub struct Thread {
    record: &'static ThreadRecord,
    /// The record's, one load nearer.
    pub process: &'static Process,
    /// Tells this thread from all others, past and present.
    pub serial: u64,
    /// How many of NCCL's calls it is inside. NCCL calls its own exports, and the driver's.
    pub nccl_depth: Cell<u32>,
    /// The call in progress may change what an address means.
    pub is_changing_memory: Cell<bool>,
    /// It is inside the driver's compiler, on our behalf.
    pub is_compiling: Cell<bool>,
    /// It is writing a queue's ring.
    pub is_queueing: Cell<bool>,
    /// It is reading one, and so making calls that any thread has queued.
    pub is_replaying: Cell<bool>,
    /// With `WARPSHIM_SUSPEND_AFTER`, it keeps the process on its GPUs while a call is in progress.
    pub call_pass: Cell<Option<Pass<'static>>>,
    /// Its allocator has been refused, and is trying again.
    pub was_refused: Cell<bool>,
    pub addresses: RefCell<AddressCache>,
    /// The context that was last current.
    context: RefCell<Option<Arc<Context>>>,
    parts: Parts<dyn Any>,
}

/// Only its thread writes it, but for emptying its caches. It is never freed, and serves a later thread.
#[repr(align(128))]
pub struct ThreadRecord {
    pub(super) calls: Calls,
    pub process: &'static Process,
    pub alarm: Alarm,
    pub counters: Counters,
    /// Kernels that can never be tasks, each with its reason.
    pub(super) refused: HandleCache,
    /// Kernels that end by themselves.
    pub(super) ending: HandleCache,
    /// Streams whose timelines already say the worst, so that a launch has nothing to add.
    pub(super) noted: HandleCache,
    /// Streams and contexts, each with the index of its safepoint.
    pub(super) safepoints: HandleCache,
    /// Its call in progress queues nothing.
    pub(super) is_waiting: AtomicBool,
    is_vacant: AtomicBool,
    next: AtomicPtr<ThreadRecord>,
}

impl Thread {
    pub(super) fn new(process: &'static Process, serial: Option<u64>) -> Self {
        Self {
            record: process.threads.claim(process),
            process,
            serial: serial.unwrap_or_else(|| process.threads.serials.fetch_add(1, Relaxed) + 1),
            nccl_depth: Cell::new(0),
            is_changing_memory: Cell::new(false),
            is_compiling: Cell::new(false),
            is_queueing: Cell::new(false),
            is_replaying: Cell::new(false),
            call_pass: Cell::new(None),
            was_refused: Cell::new(false),
            addresses: RefCell::default(),
            context: RefCell::default(),
            parts: Parts::default(),
        }
    }

    /// What a layer above keeps for the thread, found by its type.
    #[inline(always)]
    pub fn part<T: Default + 'static>(&self) -> &T {
        self.parts.get_or_insert(|| Box::new(T::default()))
    }

    /// Lends the current context, which is known from here on. That writes nothing that threads share.
    #[inline]
    pub fn with_context<T>(&self, work: impl FnOnce(&Arc<Context>) -> T) -> Option<T> {
        let handle = RawContext::current()?;
        if let Some(context) = self.context.borrow().as_ref().filter(|it| it.is(handle)) {
            return Some(work(context));
        }
        let context = self.process.contexts.notice_current(self.process, handle)?;
        if let Ok(mut cached) = self.context.try_borrow_mut() {
            *cached = Some(context.clone());
        }
        Some(work(&context))
    }

    /// For an allocation that does not fit. Says whether its caller will free what it keeps and try again, as
    /// PyTorch does outside a capture.
    pub fn refuses_once(&self) -> bool {
        let will_retry = || !self.process.is_capturing() && is_called_by_caching_allocator();
        !self.was_refused.get() && will_retry() && !self.was_refused.replace(true)
    }

    pub fn context(&self) -> Option<Arc<Context>> {
        self.with_context(Arc::clone)
    }
}

impl Deref for Thread {
    type Target = ThreadRecord;

    #[inline(always)]
    fn deref(&self) -> &ThreadRecord {
        self.record
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // A cancelled thread never returned from its call.
        self.calls.leave_all();
        self.is_waiting.store(false, Release);
        self.noted.clear();
        // Both pair with `claim`.
        self.is_vacant.store(true, Release);
        self.process.threads.vacancies.fetch_add(1, Release);
    }
}

impl ThreadRecord {
    /// Why the kernel can never be a task, if the thread knows.
    #[inline(always)]
    pub fn refusal_of(&self, kernel: Function) -> Option<NativeReason> {
        self.refused.get(kernel.0, NativeReason::ALL.len()).map(|index| NativeReason::ALL[index])
    }

    /// Why the launch is no task, if that is known without asking the master.
    #[inline(always)]
    pub fn sure_refusal(&self, outline: &Outline) -> Option<NativeReason> {
        let mode = &self.process.mode;
        if outline.threads() > mode.narrow_threads() {
            return Some(mode.over_limit());
        }
        self.refusal_of(outline.function).or_else(|| mode.withheld())
    }

    #[inline(always)]
    pub fn is_known_to_end(&self, kernel: Function) -> bool {
        self.ending.contains(kernel.0)
    }

    /// `changes` is the code's count from before the kernel was looked up, as for the next.
    pub fn remember_refusal(&self, kernel: Function, reason: NativeReason, changes: u64) {
        self.refused.insert(kernel.0, reason as u8);
        self.forget_if_stale(kernel, changes);
    }

    pub fn remember_end(&self, kernel: Function, changes: u64) {
        self.ending.insert(kernel.0, 0);
        self.forget_if_stale(kernel, changes);
    }

    /// Whoever changes a handle's meaning counts that and then empties the caches, so one of us does.
    fn forget_if_stale(&self, kernel: Function, changes: u64) {
        if self.process.code.changes() != changes {
            self.forget_kernel(kernel);
        }
    }

    pub(super) fn forget_kernel(&self, kernel: Function) {
        self.refused.remove(kernel.0);
        self.ending.remove(kernel.0);
    }
}

/// The records of all threads. The list only grows, so it needs no lock.
#[derive(Default)]
pub struct Threads {
    first: AtomicPtr<ThreadRecord>,
    /// Spares each of many new threads a search through all the others.
    vacancies: AtomicUsize,
    serials: AtomicU64,
}

impl Threads {
    pub fn all(&self) -> impl Iterator<Item = &'static ThreadRecord> + use<> {
        // SAFETY: records are leaked, and were complete before the store that linked them.
        let follow = |link: &AtomicPtr<ThreadRecord>| unsafe { link.load(SeqCst).as_ref() };
        std::iter::successors(follow(&self.first), move |record| follow(&record.next))
    }

    /// The process's launches so far: resident and native.
    pub fn launches(&self) -> (u64, u64) {
        let each = self.all().map(|record| record.counters.launches());
        each.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }

    fn claim(&self, process: &'static Process) -> &'static ThreadRecord {
        // Both pair with the drop of the `Thread` that left the record.
        let take =
            |it: &&ThreadRecord| it.is_vacant.load(Relaxed) && it.is_vacant.swap(false, Acquire);
        let vacancy = self.vacancies.fetch_update(Acquire, Relaxed, |it| it.checked_sub(1));
        vacancy.ok().and_then(|_| self.all().find(take)).unwrap_or_else(|| self.add(process))
    }

    fn add(&self, process: &'static Process) -> &'static ThreadRecord {
        let record: &ThreadRecord = Box::leak(Box::new(ThreadRecord {
            calls: Calls::default(),
            process,
            alarm: Alarm::default(),
            counters: Counters::default(),
            refused: HandleCache::default(),
            ending: HandleCache::default(),
            noted: HandleCache::default(),
            safepoints: HandleCache::default(),
            is_waiting: false.into(),
            is_vacant: false.into(),
            next: AtomicPtr::default(),
        }));
        // Ordered like an entry, so that a census that misses this thread precedes its first call.
        let _ = self.first.fetch_update(SeqCst, Acquire, |first| {
            record.next.store(first, Relaxed);
            Some(ptr::from_ref(record).cast_mut())
        });
        record
    }
}
