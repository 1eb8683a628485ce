//! The software GPU's `libnvidia-ml.so.1`: the part of NVML that names GPUs and tells who holds
//! their memory. Like NVIDIA's, it needs no `libcuda.so.1` and ignores `CUDA_VISIBLE_DEVICES`.

mod device;
mod system;

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use softgpu_abi::{Out, Result, Status, require, say};
use softgpu_machine::{Machine, Usage};

// Of `nvmlReturn_t`. The first two are CUDA's, which `enter` renumbers.
const UNINITIALIZED: Status = Status::NOT_INITIALIZED;
const INVALID_ARGUMENT: Status = Status::INVALID_VALUE;
const NOT_FOUND: Status = Status(6);
const INSUFFICIENT_SIZE: Status = Status(7);
const DRIVER_NOT_LOADED: Status = Status(9);
const VERSION_MISMATCH: Status = Status(25);

struct System {
    machine: Machine,
    gpus: Vec<Usage>,
}

static SYSTEM: OnceLock<Option<System>> = OnceLock::new();
/// Initialisations less shutdowns. Relaxed throughout: `SYSTEM` publishes itself.
static USERS: AtomicUsize = AtomicUsize::new(0);

fn open() -> Option<System> {
    let machine = Machine::from_environment().ok()?;
    let gpus: std::io::Result<_> =
        (0..machine.gpus).map(|gpu| Usage::open(&machine, gpu)).collect();
    let gpus = gpus.inspect_err(|error| say(format_args!("cannot open the GPUs' files: {error}")));
    Some(System { gpus: gpus.ok()?, machine })
}

fn start(needs_gpus: bool) -> Result {
    let system = SYSTEM.get_or_init(open).as_ref().ok_or(Status::UNKNOWN)?;
    if needs_gpus && system.gpus.is_empty() {
        return Err(DRIVER_NOT_LOADED);
    }
    USERS.fetch_add(1, Relaxed);
    Ok(())
}

fn stop() -> Result {
    let stopped = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1));
    stopped.map(drop).map_err(|_| UNINITIALIZED)
}

fn system() -> Result<&'static System> {
    SYSTEM.get().and_then(Option::as_ref).filter(|_| USERS.load(Relaxed) > 0).ok_or(UNINITIALIZED)
}

/// Unlike CUDA, NVML does not cut a text short.
fn tell(out: Out<u8>, capacity: u32, text: &str) -> Result {
    require(!out.is_null())?;
    if text.len() >= capacity as usize {
        return Err(INSUFFICIENT_SIZE);
    }
    out.set_text(text, capacity as usize).map(drop)
}

/// Nothing says whether NVML answers in a process that is checkpointed.
fn block_with_driver() {
    // SAFETY: the names are C strings, and that is the function's signature. The driver is never unloaded.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if !driver.is_null() {
            let symbol = libc::dlsym(driver, c"softgpu_await_unlock".as_ptr());
            std::mem::transmute::<*mut libc::c_void, extern "C" fn()>(symbol)();
        }
    }
}

/// Runs an exported function's body.
fn enter(_name: &str, body: impl FnOnce() -> Result) -> Status {
    if softgpu_machine::environment::is_set("SOFTGPU_LOCKS_NVML") {
        block_with_driver();
    }
    match Status::from(body()) {
        UNINITIALIZED => Status(1),
        INVALID_ARGUMENT => Status(2),
        status => status,
    }
}
