//! A context's streams, and the captures that are open on them.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Context, Flag, Thread};
use crate::driver::{self, RawStream};

/// Names one stream of a context, though every thread's own stream has the same handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    /// Not null.
    pub handle: RawStream,
    owner: u64,
}

impl StreamId {
    /// A null `handle` is the legacy stream.
    #[inline]
    pub fn new(handle: RawStream, thread: &Thread) -> Self {
        let owner = if handle == RawStream::PER_THREAD { thread.serial } else { 0 };
        Self { handle: handle.or_default(false), owner }
    }

    /// For a stream that every thread calls the same.
    pub fn of_any_thread(handle: RawStream) -> Self {
        Self { handle, owner: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Stream {
    pub priority: i32,
    /// It is ordered with the legacy stream.
    pub is_blocking: bool,
}

impl Thread {
    /// `None` for a stream that we did not see created. A default stream is the current context's.
    pub fn find_stream(&self, handle: RawStream) -> Option<(Arc<Context>, Stream)> {
        let context = match handle.is_default() {
            true => self.context()?,
            false => self.process.contexts.find(|it| it.streams.contains_key(&handle))?,
        };
        context.stream(handle).map(|stream| (context, stream))
    }
}

impl Context {
    /// `None` for another context's stream.
    pub fn stream(&self, handle: RawStream) -> Option<Stream> {
        let default = Stream { priority: 0, is_blocking: true };
        if handle.is_default() { Some(default) } else { self.streams.get(&handle).map(|it| *it) }
    }

    pub fn add_stream(&self, handle: RawStream, stream: Stream) {
        self.streams_made.fetch_add(1, Relaxed);
        self.streams.insert(handle, stream);
    }

    /// The created streams that are ordered with the legacy stream.
    pub fn blocking_streams(&self) -> Vec<RawStream> {
        self.streams.iter().filter(|it| it.is_blocking).map(|it| *it.key()).collect()
    }

    /// The streams to query for all of the context's work. A query of the legacy stream also covers the
    /// threads' own streams, which have no handle.
    pub fn all_streams(&self) -> Vec<RawStream> {
        [RawStream::LEGACY].into_iter().chain(self.streams.iter().map(|it| *it.key())).collect()
    }

    /// Whether work in the two streams never runs side by side.
    pub fn are_ordered(&self, one: StreamId, other: StreamId) -> bool {
        let is_blocking = |it: StreamId| self.stream(it.handle).is_some_and(|it| it.is_blocking);
        let has_legacy = one.handle == RawStream::LEGACY || other.handle == RawStream::LEGACY;
        one == other || has_legacy && is_blocking(one) && is_blocking(other)
    }

    /// Whether nothing is queued. No stream may be destroyed or captured meanwhile.
    pub fn is_idle(&self) -> driver::Result<bool> {
        let Some(_alive) = self.keep_alive() else { return Ok(self.has_ended()) };
        self.handle.entered(|| {
            for stream in self.all_streams() {
                if !stream.is_idle()? {
                    return Ok(false);
                }
            }
            Ok(!self.has_lost_work())
        })?
    }

    /// Whether the driver has finished the stream's work, for any thread at any time. That is so of one
    /// that has been destroyed, or has met a fault. `None` if it cannot be asked just now.
    pub fn poll_stream(&self, handle: RawStream) -> Option<bool> {
        let Some(_alive) = self.keep_alive() else { return self.has_ended().then_some(true) };
        let (process, _may_query) = (self.process, self.process.queries.enter()?);
        let may_ask = process.mode.is_tracking() && !process.mode.is_exiting();
        (may_ask && !process.is_capturing()).then(|| {
            self.stream(handle).is_none()
                || self.handle.entered(|| handle.is_idle()) != Ok(Ok(false))
        })
    }

    /// The program is destroying the stream, while no other is queried. Says whether the driver is to do
    /// that now, or else we will later.
    pub fn release_stream(&self, handle: RawStream) -> bool {
        self.captures.lock().retain(|(origin, _)| origin.handle != handle);
        let is_idle = (handle.is_capturing() == Ok(false)).then(|| handle.is_idle().ok()).flatten();
        if is_idle == Some(false) {
            self.destroy_idle_orphans();
            self.orphans.lock().push(handle);
            return false;
        }
        self.remove_stream(handle, is_idle.is_some());
        true
    }

    fn remove_stream(&self, handle: RawStream, is_idle: bool) {
        self.streams.remove(&handle);
        self.remove_timeline(handle, is_idle);
        self.process.threads.all().for_each(|record| record.safepoints.remove(handle.0));
    }

    /// Each is asked about, so that waits until their number has doubled.
    fn destroy_idle_orphans(&self) {
        let due = |all: &mut Vec<_>| all.len().is_power_of_two().then(|| mem::take(all));
        let orphans = due(&mut self.orphans.lock()).unwrap_or_default();
        for orphan in orphans {
            if orphan.is_idle() == Ok(true) {
                self.remove_stream(orphan, true);
                let _ = orphan.destroy();
            } else {
                self.orphans.lock().push(orphan);
            }
        }
    }

    pub fn capture_began(&self, origin: StreamId) {
        self.captures.lock().push((origin, self.process.raise(Flag::Capture)));
    }

    /// A call to end a capture can fail and end it all the same, so the driver is asked.
    pub fn capture_may_have_ended(&self, origin: StreamId) {
        let is_known = self.captures.lock().iter().any(|it| it.0 == origin);
        if is_known && origin.handle.is_capturing() == Ok(false) {
            let mut captures = self.captures.lock();
            captures.iter().position(|it| it.0 == origin).map(|at| captures.swap_remove(at));
        }
    }
}
