//! How much of the program the library can see, and so what it may do. What is lost is lost for good.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

use warpshim_common::{NativeReason, QueueMode, ShareMode, settings, tools};

const STARTED: u8 = 1;
const STEPPED_ASIDE: u8 = 2;
const LOST_TRACK: u8 = 4;
const FORKED: u8 = 8;
const EXITING: u8 = 16;
const WATCHED: u8 = 32;
/// Any of these turns the master off.
const MASTER_OFF: u8 = !STARTED;

const NOT_WITHHELD: usize = usize::MAX;

/// No method takes a lock. Changes are sequentially consistent, and pair with a thread's entry.
pub struct Mode {
    bits: AtomicU8,
    /// Most threads in a narrow launch, or zero while the master is off.
    pub(super) narrow_threads: AtomicU32,
    /// The reason under which a launch over that limit is counted.
    pub(super) over_limit: AtomicUsize,
    /// The reason for which `auto` keeps all calls from the master, or [`NOT_WITHHELD`].
    pub(super) withheld: AtomicUsize,
}

impl Default for Mode {
    fn default() -> Self {
        let over_limit = (NativeReason::MasterOff as usize).into();
        Self { bits: 0.into(), narrow_threads: 0.into(), over_limit, withheld: NOT_WITHHELD.into() }
    }
}

impl Mode {
    pub(super) fn of_forked_child() -> Self {
        Self { bits: (FORKED | LOST_TRACK).into(), ..Self::default() }
    }

    /// After the first successful `cuInit`. `narrow_threads` is zero if the master is not wanted.
    pub fn start(&self, narrow_threads: u32, is_watched: bool) {
        if narrow_threads != 0 {
            self.over_limit.store(NativeReason::Wide as usize, SeqCst);
            self.narrow_threads.store(narrow_threads, SeqCst);
        }
        self.set(if is_watched { STARTED | WATCHED } else { STARTED });
    }

    /// Changes which calls are offered to the master, unless it is off. Either way is safe for any call.
    pub fn choose(&self, narrow_threads: u32, withheld: Option<NativeReason>) {
        // Every launch reads this line, so it is written only for a change.
        let differs = |old| (old != 0 && old != narrow_threads).then_some(narrow_threads);
        let _ = self.narrow_threads.fetch_update(SeqCst, SeqCst, differs);
        if self.withheld() != withheld {
            self.withheld.store(withheld.map_or(NOT_WITHHELD, |it| it as usize), Relaxed);
        }
    }

    /// Work may be queued unseen from here on.
    pub fn step_aside(&self) {
        self.set(STEPPED_ASIDE);
    }

    /// Contexts, streams or captures may change unseen from here on.
    pub fn lose_track(&self) {
        self.set(LOST_TRACK);
    }

    pub fn begin_exit(&self) {
        self.set(EXITING);
    }

    /// Of a start and an end that race, the later sees the other's bit.
    fn set(&self, bit: u8) {
        if (self.bits.fetch_or(bit, SeqCst) | bit) & MASTER_OFF != 0 {
            self.narrow_threads.store(0, SeqCst);
            self.over_limit.store(NativeReason::MasterOff as usize, SeqCst);
        }
    }

    fn has(&self, bits: u8) -> bool {
        self.bits.load(SeqCst) & bits != 0
    }

    pub fn has_started(&self) -> bool {
        self.has(STARTED)
    }

    pub fn has_stepped_aside(&self) -> bool {
        self.has(STEPPED_ASIDE)
    }

    /// A debugger or profiler must see the program's launches as they are.
    pub fn is_watched(&self) -> bool {
        self.has(WATCHED)
    }

    /// The parent had started CUDA, so none of its memory or turns are this process's.
    pub fn is_forked_child(&self) -> bool {
        self.has(FORKED)
    }

    /// Our threads must make no more calls of the driver, whose own exit handlers are about to run.
    pub fn is_exiting(&self) -> bool {
        self.has(EXITING)
    }

    /// Whether the program's contexts, streams and captures are known.
    pub fn is_tracking(&self) -> bool {
        self.has_started() && !self.has(LOST_TRACK)
    }

    /// Whether all that is queued in them is known too, and the process is not exiting.
    pub fn sees_all_work(&self) -> bool {
        self.bits.load(SeqCst) & !WATCHED == STARTED
    }

    #[inline]
    pub fn is_master_on(&self) -> bool {
        self.narrow_threads.load(SeqCst) != 0
    }

    #[inline(always)]
    pub fn may_queue(&self) -> bool {
        self.bits.load(SeqCst) == STARTED
            && (settings().queue != QueueMode::Off || self.may_slice())
    }

    /// A job of higher priority may come at any time, and slices need the queue.
    #[inline(always)]
    pub fn may_slice(&self) -> bool {
        self.bits.load(SeqCst) == STARTED && settings().share != ShareMode::Off
    }

    /// Whether any executor needs to know of the program's code and events.
    #[inline]
    pub fn has_executors(&self) -> bool {
        self.is_master_on() || self.may_queue()
    }

    #[inline(always)]
    pub fn narrow_threads(&self) -> u32 {
        self.narrow_threads.load(Relaxed)
    }

    #[inline(always)]
    pub fn over_limit(&self) -> NativeReason {
        NativeReason::ALL[self.over_limit.load(Relaxed)]
    }

    #[inline(always)]
    pub fn withheld(&self) -> Option<NativeReason> {
        NativeReason::ALL.get(self.withheld.load(Relaxed)).copied()
    }

    /// Names the debugger or profiler that is at work on the process.
    pub fn watching_tool() -> Option<&'static str> {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:"));
        let debugger = tracer.is_some_and(|pid| pid.trim() != "0").then_some("a debugger");
        tools::variables_set().next().or(debugger)
    }
}
