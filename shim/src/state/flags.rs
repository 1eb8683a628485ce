//! One word that says whether a call can go straight to the driver. While it is zero, any can.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::SAFEPOINTS;
use crate::sync::Mutex;

/// Each has a bit above those of the safepoints.
#[derive(Clone, Copy)]
pub enum Flag {
    /// A safepoint is being stopped.
    Stop,
    /// A stream is being captured.
    Capture,
    /// A master may open beside a waiting kernel, until anything is queued behind that.
    Waiter,
    /// One of several contexts has a master, so a launch must say which context it is for.
    SeveralContexts,
    /// Calls must ask for the job's turn.
    Turns,
    /// Launches may be split.
    Split,
    /// Calls may be queued, or have been.
    Queue,
    /// The setting or `auto` wants all calls queued, and not only work that goes in slices.
    QueueChosen,
    /// A job of higher priority is on one of the process's GPUs.
    Outranked,
    /// Some thread is sending the parts of one launch, and nothing must get between them.
    Slices,
    /// Memory is swapped out.
    Swap,
    /// Every launch is wanted for the trace.
    Trace,
}

const FLAGS: usize = Flag::Trace as usize + 1;
const _: () = assert!(SAFEPOINTS + FLAGS <= u64::BITS as usize);

impl Flag {
    #[inline(always)]
    pub(super) const fn bit(self) -> u64 {
        1 << (SAFEPOINTS + self as usize)
    }
}

#[derive(Default)]
pub struct Flags {
    /// Its low bits name the contexts whose executors hold work. Every access is sequentially consistent
    /// and pairs with a thread's entry: either the thread sees the bit, or a census sees the thread.
    pub(super) word: AtomicU64,
    raised: Mutex<[usize; FLAGS]>,
}

/// Holds a flag up until it is dropped.
#[must_use]
pub struct Raised(&'static Flags, Flag);

impl Flags {
    #[inline(always)]
    pub(super) fn word(&self) -> u64 {
        self.word.load(SeqCst)
    }

    pub(super) fn raise(&'static self, flag: Flag) -> Raised {
        let mut raised = self.raised.lock();
        raised[flag as usize] += 1;
        self.word.fetch_or(flag.bit(), SeqCst);
        Raised(self, flag)
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        let Self(flags, flag) = *self;
        let mut raised = flags.raised.lock();
        raised[flag as usize] -= 1;
        if raised[flag as usize] == 0 {
            flags.word.fetch_and(!flag.bit(), SeqCst);
        }
    }
}
