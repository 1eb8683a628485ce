//! Calls on streams and events.

use std::ops::Range;

use bytemuck::Pod;
use cudarc::driver::sys::{
    CUevent_flags, CUgraphNodeParams, CUgraphNodeType, CUstream_flags, CUstreamCaptureStatus,
};

use super::raw::{self, NOT_READY, Result, fetch};
use super::{Device, Event, RawContext, RawStream, sparing_captures};

pub const USUAL_HARDWARE_QUEUES: u32 = 8;

impl RawStream {
    pub const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);

    /// Whether it is the null, legacy or per-thread stream, which each context has.
    #[inline]
    pub fn is_default(self) -> bool {
        self <= Self::PER_THREAD
    }

    /// Spells out what the null stream means to the call that was given it.
    #[inline]
    pub fn or_default(self, per_thread: bool) -> Self {
        match self {
            Self(0) if per_thread => Self::PER_THREAD,
            Self(0) => Self::LEGACY,
            _ => self,
        }
    }

    pub fn non_blocking(priority: i32) -> Result<Self> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as _;
        // SAFETY: it writes one handle.
        fetch(|stream| unsafe { raw::cuStreamCreateWithPriority(stream, flags, priority) })
    }

    pub fn priority(self) -> Result<i32> {
        // SAFETY: the handle is valid, and it writes one integer.
        fetch(|priority| unsafe { raw::cuStreamGetPriority(self, priority) })
    }

    pub fn wait_for(self, event: Event) -> Result<()> {
        // SAFETY: both handles are valid.
        unsafe { raw::cuStreamWaitEvent(self, event, 0) }
    }

    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the handle is valid.
        sparing_captures(|| unsafe { raw::cuStreamSynchronize(self) })
    }

    pub fn is_idle(self) -> Result<bool> {
        // SAFETY: the handle is valid.
        is_ready(sparing_captures(|| unsafe { raw::cuStreamQuery(self) }))
    }

    pub fn is_capturing(self) -> Result<bool> {
        // SAFETY: the handle is valid, and it writes one integer.
        let status = fetch(|status| unsafe { raw::cuStreamIsCapturing(self, status) })?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32)
    }

    pub fn context(self) -> Result<RawContext> {
        // SAFETY: the handle is valid, and it writes one handle.
        fetch(|context| unsafe { raw::cuStreamGetCtx(self, context) })
    }

    pub fn destroy(self) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { raw::cuStreamDestroy_v2(self) }
    }

    /// # Safety
    ///
    /// Both ranges stay mapped until the copy has ended, and nothing else uses the target.
    pub unsafe fn copy(self, to: u64, from: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { raw::cuMemcpyAsync(to, from, bytes as usize, self) }
    }

    /// With elements of `size` bytes, of which `word` is full.
    ///
    /// # Safety
    ///
    /// As for [`Self::copy`].
    pub unsafe fn fill(self, to: u64, word: u32, size: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe {
            match size {
                1 => raw::cuMemsetD8Async(to, word as u8, bytes, self),
                2 => raw::cuMemsetD16Async(to, word as u16, bytes / 2, self),
                _ => raw::cuMemsetD32Async(to, word, bytes / 4, self),
            }
        }
    }

    /// Waits for the stream.
    pub fn upload<T: Pod>(self, to: u64, values: &[T]) -> Result<()> {
        // SAFETY: the values outlive the copy, which is waited for.
        unsafe { self.copy(to, values.as_ptr() as u64, size_of_val(values) as u64) }?;
        self.synchronize()
    }

    /// Waits for the stream.
    pub fn download<T: Pod>(self, from: u64, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        let bytes = size_of_val(&values[..]);
        // SAFETY: the values outlive the copy, which is waited for, and any bytes are valid for them.
        unsafe { self.copy(values.as_mut_ptr() as u64, from, bytes as u64) }?;
        self.synchronize().map(|()| values)
    }

    /// It may belong to another GPU than the current context does.
    pub fn device(self) -> Result<Device> {
        self.context()?.device()
    }

    /// # Safety
    ///
    /// `address` is a stream-ordered allocation that nobody else knows of.
    pub unsafe fn free(self, address: u64) -> Result<()> {
        // SAFETY: the handle is valid, and the caller vouches for the address.
        unsafe { raw::cuMemFreeAsync(address, self) }
    }

    pub fn copy_across(self, to: (RawContext, u64), from: (RawContext, Range<u64>)) -> Result<()> {
        let ((to_context, to), (context, Range { start, end })) = (to, from);
        // SAFETY: the handles are valid, and the driver checks the addresses.
        unsafe { raw::cuMemcpyPeerAsync(to, to_context, start, context, (end - start) as _, self) }
    }
}

impl Event {
    pub fn untimed() -> Result<Self> {
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as _;
        // SAFETY: it writes one handle.
        fetch(|event| unsafe { raw::cuEventCreate(event, flags) })
    }

    pub fn record(self, stream: RawStream) -> Result<()> {
        // SAFETY: both handles are valid.
        unsafe { raw::cuEventRecord(self, stream) }
    }

    pub fn destroy(self) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { raw::cuEventDestroy_v2(self) }
    }

    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the handle is valid.
        sparing_captures(|| unsafe { raw::cuEventSynchronize(self) })
    }

    pub fn has_passed(self) -> Result<bool> {
        // SAFETY: the handle is valid.
        is_ready(sparing_captures(|| unsafe { raw::cuEventQuery(self) }))
    }

    pub fn timed() -> Result<Self> {
        // SAFETY: it writes one handle.
        fetch(|event| unsafe { raw::cuEventCreate(event, CUevent_flags::CU_EVENT_DEFAULT as _) })
    }

    /// Both events are timed and have passed.
    pub fn seconds_since(self, earlier: Self) -> Result<f64> {
        Ok(f64::from(self.milliseconds_since(earlier)?) / 1e3)
    }

    pub fn milliseconds_since(self, earlier: Self) -> Result<f32> {
        // SAFETY: the handles are valid or the program's, and it writes one float.
        fetch(|elapsed| unsafe { raw::cuEventElapsedTime(elapsed, earlier, self) })
    }

    pub fn milliseconds_since_beside_captures(self, earlier: Self) -> Result<f32> {
        sparing_captures(|| self.milliseconds_since(earlier))
    }

    /// Like the next, it meets an open capture as the program's own call would.
    pub fn query_as_the_program(self) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { raw::cuEventQuery(self) }
    }

    pub fn synchronize_as_the_program(self) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { raw::cuEventSynchronize(self) }
    }

    /// The event of a node that records one.
    ///
    /// # Safety
    ///
    /// The driver has accepted the node.
    pub unsafe fn recorded_by(node: *const CUgraphNodeParams) -> Option<Self> {
        // SAFETY: a node starts with its type, read as an integer since it may be a new one. The type says
        // which member is set, and that one starts with the event.
        unsafe {
            (*node.cast::<u32>() == CUgraphNodeType::CU_GRAPH_NODE_TYPE_EVENT_RECORD as u32)
                .then(|| *(&raw const (*node).__bindgen_anon_1).cast::<Self>())
        }
    }
}

/// As CUDA documents it: 32 at most.
pub fn hardware_queues() -> u32 {
    let set = std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok();
    set.and_then(|it| it.trim().parse().ok()).unwrap_or(USUAL_HARDWARE_QUEUES).min(32)
}

fn is_ready(query: Result<()>) -> Result<bool> {
    match query {
        Err(error) if error.status == NOT_READY => Ok(false),
        other => other.map(|()| true),
    }
}
