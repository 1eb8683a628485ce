//! Streams: their lives, their captures, and waits for them.

use std::ffi::{c_int, c_uint, c_void};

use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;

use crate::api::hook::hooks;
use crate::collective;
use crate::dispatch::{self, lifetimes};
use crate::driver::{RawStream, Status};
use crate::state::WaitKind;

hooks! {
    fn cuStreamCreate(call; stream: *mut RawStream, flags: c_uint) {
        create(stream, flags, || call.forward())
    }

    fn cuStreamCreateWithPriority(call; stream: *mut RawStream, flags: c_uint, priority: c_int) {
        create(stream, flags, || call.forward())
    }

    fn cuStreamDestroy | cuStreamDestroy_v2 (call; stream: RawStream) {
        lifetimes::destroy_stream(stream, || call.forward())
    }

    fn cuStreamSynchronize | cuStreamSynchronize_ptsz (call; stream: RawStream) {
        dispatch::wait_for_stream(stream.or_default(call.per_thread), WaitKind::Wait, || call.forward())
    }

    fn cuStreamQuery | cuStreamQuery_ptsz (call; stream: RawStream) {
        dispatch::wait_for_stream(stream.or_default(call.per_thread), WaitKind::Query, || call.forward())
    }

    fn cuStreamBeginCapture | cuStreamBeginCapture_ptsz (call; stream: RawStream) {
        lifetimes::begin_capture(stream.or_default(call.per_thread), || call.forward())
    }

    fn cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz (call; stream: RawStream, mode: c_uint) {
        lifetimes::begin_capture(stream.or_default(call.per_thread), || call.forward())
    }

    fn cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz (
        call; stream: RawStream, graph: *mut c_void, dependencies: *const c_void,
        edges: *const c_void, count: usize, mode: c_uint,
    ) {
        lifetimes::begin_capture(stream.or_default(call.per_thread), || call.forward())
    }

    fn cuStreamEndCapture | cuStreamEndCapture_ptsz (call; stream: RawStream, graph: *mut c_void) {
        let stream = stream.or_default(call.per_thread);
        lifetimes::end_capture(stream, || collective::end_capture(stream, || call.forward()))
    }

    fn cuStreamBeginCaptureToCig | cuStreamBeginCaptureToCig_ptsz (
        call; stream: RawStream, parameters: *mut c_void,
    ) {
        lifetimes::leave_unfollowed("capture for graphics", || call.forward())
    }
}

fn create(stream: *mut RawStream, flags: c_uint, forward: impl FnOnce() -> Status) -> Status {
    let is_blocking = flags & CU_STREAM_NON_BLOCKING as c_uint == 0;
    // SAFETY: the driver has written it.
    lifetimes::create_stream(is_blocking, forward, || unsafe { *stream })
}
