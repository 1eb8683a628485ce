//! Starts the library's own threads.

use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::thread::Builder;
use std::{io, ptr};

use crate::tuning::share::TIMER_SLACK;

/// The driver's compiler and NCCL's search of the topology recurse, and expect a main thread's stack.
const STACK_BYTES: usize = 8 << 20;

/// The thread is never joined. If `work` panics, `give_up` turns its feature off.
pub fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
    give_up: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let run = || {
        // SAFETY: it sets a number for this thread.
        unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, TIMER_SLACK) };
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| give_up());
    };
    with_thread_builder(name, |builder| builder.spawn(run)).map(drop)
}

/// `start` spawns the thread, which never takes a signal that was meant for the program's.
pub fn with_thread_builder<T>(name: &str, start: impl FnOnce(Builder) -> T) -> T {
    let builder = Builder::new().name(name.into()).stack_size(STACK_BYTES);
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read. The new thread inherits the mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = start(builder);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        result
    }
}
