//! Takes the process off its GPUs and back, by the driver's checkpoints. `docs/guide/suspending.md` has the rules.
//!
//! One thread, the `keeper`, does all of it. A process has that only while it is suspended or has an order, or with
//! `WARPSHIM_SUSPEND_AFTER`.

mod away;
pub mod calls;
mod gauge;
mod keeper;
mod locked;
mod obstacles;
mod orders;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use once_cell::sync::OnceCell;
use warpshim_common::{error, settings};

pub use obstacles::{Obstacle, note_obstacle};

use crate::driver::checkpoint::{self, ProcessState};
use crate::share;
use crate::state::{Thread, part, process};
use crate::sync::{self, poll_until};

#[derive(Default)]
struct Suspension {
    /// Makes every later call of the program's fail.
    shut_driver: OnceCell<fn()>,
    has_keeper: AtomicBool,
    /// The serial number of the last order that the keeper took up.
    last_order: AtomicU64,
    /// The first that was met, of those which last.
    obstacle: OnceCell<Obstacle>,
    calls: calls::CallGate,
    /// The program's calls are held back, or about to be.
    is_holding: AtomicBool,
    is_exiting: AtomicBool,
    /// The process will not be on its GPUs again, and must not call the driver.
    is_abandoned: AtomicBool,
    count: AtomicU64,
}

fn suspension() -> &'static Suspension {
    part()
}

pub fn start(shut_driver: fn()) {
    suspension().shut_driver.get_or_init(|| shut_driver);
}

/// For a GPU's thread, whenever it may have been rung by a command.
pub fn attend() {
    let (own, process) = (suspension(), process());
    let is_needed = || settings().suspend_after.is_some() || orders::new_order().is_some();
    if own.has_keeper.load(SeqCst) || !is_needed() || own.has_keeper.swap(true, SeqCst) {
        return;
    }
    let keep = move || {
        keeper::Keeper::new(Thread::attach_to(process)).serve();
        own.has_keeper.store(false, SeqCst);
    };
    // An order then runs out, and its command says so.
    if sync::spawn("warpshim-suspend", keep, || abandon_if_off("its thread has failed")).is_err() {
        own.has_keeper.store(false, SeqCst);
    }
}

fn wake_keeper() {
    share::gpus().next().inspect(|gpu| gpu.wake());
}

/// Exit handlers run last first, so one that is added now precedes all that might call the driver.
fn watch_for_exit() {
    extern "C" fn at_exit() {
        // A forked child has a part of its own, in which nothing is held.
        let own = suspension();
        own.is_exiting.store(true, SeqCst);
        wake_keeper();
        poll_until(Duration::MAX, || !own.is_holding.load(SeqCst) || is_abandoned());
    }
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(at_exit) };
}

fn is_exiting() -> bool {
    suspension().is_exiting.load(SeqCst) || process().mode.is_exiting()
}

fn abandon() {
    suspension().shut_driver.get().inspect(|shut| shut());
    suspension().is_abandoned.store(true, SeqCst);
}

fn abandon_if_off(cause: &str) {
    if checkpoint::state() != ProcessState::Running {
        error!("this process has lost its GPU, and its CUDA calls fail from here on: {cause}");
        abandon();
    }
    suspension().is_holding.store(false, SeqCst);
}

pub fn is_abandoned() -> bool {
    suspension().is_abandoned.load(SeqCst)
}

pub fn count() -> u64 {
    suspension().count.load(SeqCst)
}
