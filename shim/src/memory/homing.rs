//! The thread that brings spilled memory to its own GPU once there is room, whoever has made that.

use std::thread::sleep;

use warpshim_common::{SealReason, info};

use super::capacity::spare_on;
use super::swap::Swapper;
use super::{change, job, placed};
use crate::driver::Device;
use crate::state::{Thread, process};
use crate::sync::{self, Backoff, Mutex};
use crate::tuning::memory::{HOMING_DRAIN_TIMEOUT, HOMING_POLL};

pub(super) fn start() {
    let process = process();
    if let Err(cause) =
        sync::spawn("warpshim-homing", move || serve(Thread::attach_to(process)), || {})
    {
        info!("no thread to bring spilled memory home: {cause}");
    }
}

fn serve(thread: &Thread) {
    let backoff = Mutex::default();
    loop {
        sleep(HOMING_POLL);
        if thread.process.mode.is_exiting() {
            return;
        }
        let homes = Some(placed().heap.lock())
            .filter(|it| it.totals.spilled > 0)
            .map(|it| it.users.clone());
        for home in homes.into_iter().flatten().filter(|&it| has_room(thread, it) == Some(true)) {
            let stop = |timeout| {
                thread
                    .process
                    .safepoint()
                    .stop_idle(thread, SealReason::Memory, timeout, || {})?
                    .ok()
            };
            if let Some(_stopped) = Backoff::within(&backoff, HOMING_DRAIN_TIMEOUT, stop) {
                change(|heap| heap.bring_home(home));
            }
        }
    }
}

/// Among jobs that swap, free room may have been made for another.
fn has_room(thread: &Thread, home: Device) -> Option<bool> {
    (!Swapper::on(home).is_some_and(Swapper::has_neighbours)).then_some(())?;
    // That keeps this thread out of a driver which is locked for a checkpoint.
    let _inside = thread.process.safepoint().try_enter(thread, SealReason::Memory)?;
    let context = process().contexts.on(home).filter(|_| !process().is_capturing())?;
    let spare = context.keep_alive().map(|_alive| spare_on(home, context.handle))?;
    let allowed = (spare > 0 && !job::is_room_claimed(home)).then(|| job::allowed(home))?;
    Some(placed().heap.lock().can_bring_home(home, spare, allowed))
}
