//! Keeps a kernel that may take the last empty SM from overtaking a master that has not started.
//!
//! The master's tasks would have run beside that kernel, and now could only run after it: never, if
//! it waits for one of them. A master cannot be taken back, and to order the kernel behind it could
//! close another cycle. So the launch waits on the host, for a bounded time.

use std::time::{Duration, Instant};

use super::caller::Caller;
use super::lanes::handshake::Control;
use super::site::Site;
use super::spin::{spin_for, spin_until};
use super::switch;
use crate::tracked::crowding;
use crate::tracked::streams::{self, StreamId};

const PATIENCE: Duration = Duration::from_secs(2);

impl Caller {
    /// Before such a kernel is launched in `stream`. The thread is inside, and has settled.
    pub fn give_way(&self, stream: StreamId) {
        self.in_current_site(|site| {
            let unstarted = take_unstarted(site, stream);
            let began = Instant::now();
            let have_started = spin_until(PATIENCE, || unstarted.iter().all(|it| it.has_started()));
            // The wait costs the program its overlap, so it is not to happen again.
            if !have_started || !self.is_eager && began.elapsed() > switch::join_terms().least {
                site.become_wary();
            }
        });
    }
}

/// Each master is waited for once.
fn take_unstarted(site: &Site, stream: StreamId) -> Vec<&'static Control> {
    // Whoever keeps the dispatcher for long may be waiting for this thread, and then opens nothing.
    let dispatcher = spin_for(switch::join_terms().least, |_| site.dispatcher.try_lock().ok());
    let Some(mut dispatcher) = dispatcher else { return Vec::new() };
    let is_beside = |carrier| {
        !streams::are_ordered(stream, carrier, site.context)
            && crowding::blocks_beside(carrier, site.context) >= site.gpu.sms.into()
    };
    let lanes = dispatcher.iter_mut().flat_map(|it| &mut it.lanes);
    lanes
        .filter(|it| it.carrier.is_some_and(is_beside) && !it.lane.control.has_started())
        .filter_map(|it| {
            (!std::mem::replace(&mut it.was_given_way, true)).then_some(it.lane.control)
        })
        .collect()
}
