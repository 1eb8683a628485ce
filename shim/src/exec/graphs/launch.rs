//! Launches of one executable run one after another, whatever their streams. The driver cannot see to that
//! where one of them went by executables of ours.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::FollowedGraphs;
use crate::driver::{self, ExecutableGraph, RawStream, SUCCESS, Status};
use crate::state::{Context, Marker, Safepoint, StreamId, Thread};

pub struct LastLaunch {
    stream: StreamId,
    end: Marker,
    was_ours: bool,
}

impl LastLaunch {
    /// Stands for all that is in the stream.
    pub fn behind(context: &Arc<Context>, stream: StreamId) -> Option<Self> {
        Some(Self { stream, end: context.mark(stream.handle).ok()?, was_ours: false })
    }

    /// Makes the stream's later work follow it. A default stream may be another context's by now.
    pub fn precede(&self, stream: StreamId) -> driver::Result<()> {
        let is_in_order = self.stream == stream && !stream.handle.is_default();
        if is_in_order { Ok(()) } else { stream.handle.wait_for(self.end.event()) }
    }

    /// Behind the last of our executables.
    pub fn mark_end(&self, stream: RawStream) -> driver::Result<()> {
        self.end.event().record(stream)
    }

    pub fn went_our_way(&mut self, stream: StreamId) {
        (self.stream, self.was_ours) = (stream, true);
    }
}

/// Whether the driver is sure to accept a launch, which concerns nothing but its stream.
pub fn may_queue(thread: &Thread, graph: ExecutableGraph, context: &Context) -> bool {
    let followed = FollowedGraphs::of(thread).get(graph);
    followed.is_some_and(|it| it.is_plain.load(Relaxed) && it.safepoint == context.safepoint)
}

/// That of the context in whose queue its launches may be.
pub fn safepoint_of(thread: &Thread, graph: ExecutableGraph) -> Option<Safepoint> {
    Some(FollowedGraphs::of(thread).get(graph)?.safepoint)
}

/// An upload follows the graph's launches, as the next launch would.
pub fn before_upload(thread: &Thread, graph: ExecutableGraph, stream: RawStream) {
    let Some(followed) = FollowedGraphs::of(thread).get(graph) else { return };
    if let Some(last) = followed.state.lock().last_launch.as_ref().filter(|it| it.was_ours) {
        // The upload then says what is wrong with the stream.
        let _ = stream.wait_for(last.end.event());
    }
}

/// Inside the program's own call.
#[inline]
pub fn launch_whole(
    thread: &Thread,
    graph: ExecutableGraph,
    stream: RawStream,
    forward: impl FnOnce() -> Status,
) -> Status {
    let graphs = FollowedGraphs::of(thread);
    let Some(followed) = graphs.is_in_use.load(Relaxed).then(|| graphs.get(graph)).flatten() else {
        return forward();
    };
    if thread.process.is_capturing() && stream.is_capturing() != Ok(false) {
        return forward();
    }
    let stream = StreamId::new(stream, thread);
    // The lock is not held across the launch, which may have to stop the context for memory.
    let (last, wants_marker, context) = {
        let followed = &mut *followed.state.lock();
        (
            followed.last_launch.take(),
            mem::take(&mut followed.wants_marker),
            followed.context.clone(),
        )
    };
    let status = match last.as_ref().filter(|it| it.was_ours).map(|it| it.precede(stream)) {
        None | Some(Ok(())) => forward(),
        Some(Err(cause)) => cause.status,
    };
    // After a launch in another context's stream, the next goes whole too, and the driver orders the two.
    let is_own =
        || thread.find_stream(stream.handle).is_some_and(|it| Arc::ptr_eq(&it.0, &context));
    let mark = || (wants_marker && is_own()).then(|| LastLaunch::behind(&context, stream))?;
    let last = if status == SUCCESS { mark() } else { last };
    followed.is_plain.store(last.is_some(), Relaxed);
    followed.state.lock().last_launch = last;
    status
}
