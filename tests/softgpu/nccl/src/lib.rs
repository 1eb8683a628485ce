//! The software GPU's `libnccl.so.2`, on top of the public driver API.
//!
//! Calls gather in a [`group`]. At its end each communicator's operations become one [`kernel`] in
//! the program's stream, which hands their inputs to the communicator's [`proxy`] thread and waits
//! for the outputs. Proxies talk over a [`mesh`] of sockets, and take as long as [`costs`] says.

#[macro_use]
#[expect(unused_macros, reason = "the runtime uses the rest")]
#[path = "../../runtime/src/driver.rs"]
mod driver;

mod api;
mod arithmetic;
mod communicator;
mod costs;
mod error;
mod group;
mod kernel;
mod mesh;
mod operation;
mod proxy;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A number in the environment.
fn setting(name: &str) -> Option<i32> {
    std::env::var(name).ok()?.parse().ok()
}

/// The release that is imitated, as `ncclGetVersion` gives it.
fn version() -> i32 {
    setting("SOFTGPU_NCCL_VERSION").unwrap_or(22809)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
