//! The program's plain events: those that hold no time, never sleep and stay in this process.

use std::collections::BTreeMap;
use std::sync::Mutex;

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;

use super::{contexts, lock};
use crate::driver::{Context, Event};

static PLAIN: Mutex<BTreeMap<Event, Context>> = Mutex::new(BTreeMap::new());

pub fn created(event: Event, flags: u32) {
    if flags == CU_EVENT_DISABLE_TIMING as u32
        && let Some(context) = contexts::current()
    {
        lock(&PLAIN).insert(event, context);
    }
}

pub fn forget(event: Event) {
    lock(&PLAIN).remove(&event);
}

pub(super) fn forget_context(context: Context) {
    lock(&PLAIN).retain(|_, owner| *owner != context);
}

pub fn is_plain(event: Event, context: Context) -> bool {
    lock(&PLAIN).get(&event) == Some(&context)
}
