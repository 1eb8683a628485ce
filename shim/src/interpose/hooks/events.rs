//! Events.

use std::ffi::c_uint;

use warpshim_common::SealReason;

use crate::driver::{Event, Stream};
use crate::interpose::hook::hooks;
use crate::route::{self, Kind, lifetimes};
use crate::tracked::events;

hooks! {
    fn cuEventCreate(call; event: *mut Event, flags: c_uint) {
        // SAFETY: the driver has written it.
        lifetimes::create(SealReason::Event, call.forward, || events::created(unsafe { *event }, flags))
    }

    fn cuEventDestroy | cuEventDestroy_v2 (call; event: Event) {
        lifetimes::destroy_event(event, call.forward)
    }

    fn cuEventRecord | cuEventRecord_ptsz (call; event: Event, stream: Stream) {
        route::record_event(event, stream.or_default(call.per_thread), call.forward)
    }

    fn cuStreamWaitEvent | cuStreamWaitEvent_ptsz (call; stream: Stream, event: Event, flags: c_uint) {
        route::make_stream_wait(stream.or_default(call.per_thread), event, flags, call.forward)
    }

    fn cuEventQuery(call; event: Event) {
        route::wait_for_event(event, Kind::Query, call.forward)
    }

    fn cuEventSynchronize(call; event: Event) {
        route::wait_for_event(event, Kind::Wait, call.forward)
    }
}
