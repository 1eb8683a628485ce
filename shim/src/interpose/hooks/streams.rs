//! Streams: their lives, their captures, and waits for them.

use std::ffi::{c_int, c_uint, c_void};

use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use warpshim_common::SealReason::OtherCall;

use crate::driver::Stream;
use crate::interpose::Status;
use crate::interpose::hook::hooks;
use crate::route::{self, Kind, lifetimes};
use crate::tracked::streams;

hooks! {
    fn cuStreamCreate(call; stream: *mut Stream, flags: c_uint) {
        create(stream, flags, || call.forward())
    }

    fn cuStreamCreateWithPriority(call; stream: *mut Stream, flags: c_uint, priority: c_int) {
        create(stream, flags, || call.forward())
    }

    fn cuStreamDestroy | cuStreamDestroy_v2 (call; stream: Stream) {
        lifetimes::destroy_stream(stream, || call.forward())
    }

    fn cuStreamSynchronize | cuStreamSynchronize_ptsz (call; stream: Stream) {
        route::wait_for_stream(stream.or_default(call.per_thread), Kind::Wait, || call.forward())
    }

    fn cuStreamQuery | cuStreamQuery_ptsz (call; stream: Stream) {
        route::wait_for_stream(stream.or_default(call.per_thread), Kind::Query, || call.forward())
    }

    fn cuStreamBeginCapture | cuStreamBeginCapture_ptsz (call; stream: Stream) {
        lifetimes::begin_capture(stream.or_default(call.per_thread), || call.forward())
    }

    fn cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz (call; stream: Stream, mode: c_uint) {
        lifetimes::begin_capture(stream.or_default(call.per_thread), || call.forward())
    }

    fn cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz (
        call; stream: Stream, graph: *mut c_void, dependencies: *const c_void,
        edges: *const c_void, count: usize, mode: c_uint,
    ) {
        lifetimes::begin_capture(stream.or_default(call.per_thread), || call.forward())
    }

    fn cuStreamEndCapture | cuStreamEndCapture_ptsz (call; stream: Stream, graph: *mut c_void) {
        lifetimes::end_capture(stream.or_default(call.per_thread), || call.forward())
    }

    fn cuStreamBeginCaptureToCig | cuStreamBeginCaptureToCig_ptsz (
        call; stream: Stream, parameters: *mut c_void,
    ) {
        lifetimes::leave_unfollowed("capture for graphics", || call.forward())
    }
}

fn create(stream: *mut Stream, flags: c_uint, forward: impl FnOnce() -> Status) -> Status {
    let is_blocking = flags & CU_STREAM_NON_BLOCKING as c_uint == 0;
    // SAFETY: the driver has written it.
    lifetimes::create(OtherCall, forward, || streams::created(unsafe { *stream }, is_blocking))
}
