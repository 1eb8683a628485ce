//! With `WARPSHIM_SUSPEND_AFTER`, every call of the driver passes a gate.
//!
//! A call that blocked inside a locked driver could not wake the process, and even a query may block there. The
//! safepoint would not do, since many calls never enter it, and others ask the driver something first.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::time::Duration;

use warpshim_common::settings;

use super::{is_abandoned, suspension, wake_keeper};
use crate::state::Thread;
use crate::sync::{Gate, Pass, poll_for};

#[derive(Default)]
pub(super) struct CallGate {
    gate: Gate,
    /// It guards no data.
    was_called: AtomicBool,
    waiting: AtomicUsize,
}

/// A call of the program's is in progress.
#[must_use]
pub struct InCall(Option<&'static Thread>);

impl Drop for InCall {
    fn drop(&mut self) {
        self.0.map(|thread| thread.call_pass.take());
    }
}

#[inline]
pub fn are_gated() -> bool {
    settings().suspend_after.is_some()
}

/// Wakes the process if it is suspended. `None` if it will not come back.
pub fn begin() -> Option<InCall> {
    let thread = Thread::current();
    let outer = thread.call_pass.take();
    let in_call = InCall(outer.is_none().then_some(thread));
    thread.call_pass.set(Some(outer.or_else(|| suspension().calls.enter())?));
    Some(in_call)
}

/// For a wait inside a call, during which the process may be suspended. `None` if it will not come back.
pub fn outside<T>(thread: &Thread, wait: impl FnOnce() -> T) -> Option<T> {
    let was_inside = thread.call_pass.take().is_some();
    let result = wait();
    if was_inside {
        thread.call_pass.set(Some(suspension().calls.enter()?));
    }
    Some(result)
}

impl CallGate {
    fn enter(&'static self) -> Option<Pass<'static>> {
        if !self.was_called.load(Relaxed) {
            self.was_called.store(true, Relaxed);
        }
        self.gate.enter().or_else(|| self.await_opening())
    }

    #[cold]
    fn await_opening(&'static self) -> Option<Pass<'static>> {
        self.waiting.fetch_add(1, SeqCst);
        wake_keeper();
        let enter = |_| if is_abandoned() { Some(None) } else { self.gate.enter().map(Some) };
        let pass = poll_for(Duration::MAX, enter).flatten();
        self.waiting.fetch_sub(1, SeqCst);
        pass
    }

    pub fn close(&self, timeout: Duration) -> Option<Pass<'_>> {
        self.gate.close(timeout)
    }

    /// Whether a call has begun since this was last asked.
    pub fn take_activity(&self) -> bool {
        self.was_called.swap(false, Relaxed)
    }

    pub fn has_waiting_call(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }
}
