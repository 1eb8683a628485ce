//! The driver's life in a process: `cuInit`, every call's way in, `fork` and exit.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use softgpu_abi::{Result, Status, say};
use softgpu_machine::Counter;

use crate::settings::{Settings, Trace};
use crate::state::{self, Driver};
use crate::work::model;
use crate::{checkpoint, thread};

static SETTINGS: OnceLock<Result<Settings>> = OnceLock::new();
/// What every call fails with in a forked child or after shutdown, else 0. Relaxed throughout: it
/// publishes nothing but itself.
static CLOSED: AtomicU32 = AtomicU32::new(0);

fn open() -> Result {
    Status(CLOSED.load(Ordering::Relaxed)).result()
}

extern "C" fn after_fork_in_child() {
    CLOSED.store(Status::NOT_INITIALIZED.0, Ordering::Relaxed);
}

/// Exit waits for no work. Later exit handlers may free memory that it uses, so it is stopped.
extern "C" fn at_exit() {
    if let Ok(mut driver) = driver() {
        CLOSED.store(Status::DEINITIALIZED.0, Ordering::Relaxed);
        driver.stop_all_work();
    }
}

pub fn start() -> Result {
    open()?;
    let started = SETTINGS.get_or_init(|| {
        let settings = Settings::from_environment()?;
        state::create(&settings)?;
        // SAFETY: the handlers are plain functions of a library that is never unloaded.
        unsafe {
            libc::pthread_atfork(None, None, Some(after_fork_in_child));
            libc::atexit(at_exit);
        }
        Ok(settings)
    });
    started.as_ref().map(drop).map_err(|status| *status)
}

fn started() -> Option<&'static Settings> {
    SETTINGS.get()?.as_ref().ok()
}

/// The settings. It panics unless [`ready`] has succeeded.
pub fn settings() -> &'static Settings {
    started().expect("the driver has started")
}

/// Whether this thread may call the driver.
pub fn ready() -> Result {
    open()?;
    started().ok_or(Status::NOT_INITIALIZED)?;
    if thread::runs_host_functions() { Err(Status::NOT_PERMITTED) } else { Ok(()) }
}

pub fn driver() -> Result<Driver> {
    ready().map(|()| Driver::lock())
}

/// Runs an exported function's body.
pub fn enter(name: &'static str, body: impl FnOnce() -> Result) -> Status {
    thread::CALL.set(name);
    let call = || inject_failure(name).and_then(|()| model::charging(name, body));
    let passes_lock =
        name.starts_with("cuCheckpoint") || open().is_err() || thread::runs_host_functions();
    let status = Status::from(if passes_lock { call() } else { checkpoint::while_running(call) });
    leave(name, status);
    status
}

fn inject_failure(name: &str) -> Result {
    if !started().is_some_and(|settings| settings.failures.strike(name)) {
        return Ok(());
    }
    driver()?.devices[0].shared.counters.add(Counter::InjectedFailures, 1);
    Err(Status::OUT_OF_MEMORY)
}

fn leave(name: &str, status: Status) {
    if started().is_some_and(|settings| settings.trace == Trace::Calls) {
        say(format_args!("thread {}: {name} = {}", thread::id(), status.0));
    }
    if status == Status::NOT_READY {
        // The caller is polling, and the device may need its core to get anywhere.
        std::thread::yield_now();
    }
}
