//! What each host thread has of its own. No thread-local here has a destructor, so calls from exit
//! handlers still find them.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use softgpu_abi::Handle;

use crate::capture::Mode;
use crate::process;
use crate::state::State;

thread_local! {
    /// The top of the context stack, or 0.
    pub static CONTEXT: Cell<Handle> = const { Cell::new(0) };
    pub static CAPTURE_MODE: Cell<Mode> = const { Cell::new(Mode::Global) };
    /// The exported function in progress, for messages.
    pub static CALL: Cell<&'static str> = const { Cell::new("") };
    static ID: Cell<u64> = const { Cell::new(0) };
    static RUNS_HOST_FUNCTIONS: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct Thread {
    /// The context stack, below its top.
    pub contexts: Vec<Handle>,
}

pub fn id() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(1);
    if ID.get() == 0 {
        // Relaxed: only distinct values matter.
        ID.set(THREADS.fetch_add(1, Ordering::Relaxed));
    }
    ID.get()
}

pub fn runs_host_functions() -> bool {
    RUNS_HOST_FUNCTIONS.get()
}

pub fn dedicate_to_host_functions() {
    RUNS_HOST_FUNCTIONS.set(true);
}

/// Starts one of the driver's threads, which must never take the program's signals.
pub fn spawn(name: &str, body: fn()) {
    let builder = std::thread::Builder::new().name(name.into());
    // SAFETY: both sets are locals, for which zeroes are valid, and the old mask is put back.
    let spawned = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = builder.spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    };
    spawned.expect("the system has room for one more thread");
}

extern "C" fn at_thread_exit(id: *mut c_void) {
    if let Ok(mut driver) = process::driver() {
        driver.threads.remove(&(id as u64));
        driver.destroy_per_thread_streams(id as u64);
    }
}

/// A key's destructor, unlike a thread-local's, does not run ahead of the exit handlers.
fn clean_up_at_exit() {
    static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the destructor is a plain function of a library that is never unloaded.
        let failure = unsafe { libc::pthread_key_create(&mut key, Some(at_thread_exit)) };
        assert_eq!(failure, 0, "the process has a thread key to spare");
        key
    });
    // SAFETY: the key exists, and its value is a number that is never dereferenced.
    unsafe { libc::pthread_setspecific(*key, id() as *const c_void) };
}

impl State {
    /// The calling thread, which is cleaned up after from here on.
    pub fn thread(&mut self) -> &mut Thread {
        self.threads.entry(id()).or_insert_with(|| {
            clean_up_at_exit();
            Thread::default()
        })
    }
}
