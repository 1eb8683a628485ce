//! A point in a stream's timeline, by which we learn that the work before it has finished.

use std::sync::Arc;

use super::Context;
use crate::driver::{self, Event, RawStream};

/// An event from its context's pool, to which it returns. It may outlive the context.
pub struct Marker {
    context: Arc<Context>,
    event: Event,
    is_timed: bool,
}

impl Context {
    /// One that means nothing until it is recorded. The context is alive for the call.
    pub fn marker(self: &Arc<Self>) -> driver::Result<Marker> {
        self.take_marker(false)
    }

    /// The same, but it also holds the time at which it was passed.
    pub fn timed_marker(self: &Arc<Self>) -> driver::Result<Marker> {
        self.take_marker(true)
    }

    fn take_marker(self: &Arc<Self>, is_timed: bool) -> driver::Result<Marker> {
        let spare = self.spare_events[usize::from(is_timed)].lock().pop();
        let make = if is_timed { Event::timed } else { Event::untimed };
        let event = spare.map_or_else(|| self.handle.entered(make)?, Ok)?;
        Ok(Marker { context: self.clone(), event, is_timed })
    }

    /// Marks the end of what one of the context's streams holds. Behind work that may wait, that could
    /// stall a hardware queue, so it is only for a moment at which the program queues work there too.
    pub fn mark(self: &Arc<Self>, stream: RawStream) -> driver::Result<Marker> {
        self.marker()?.recorded_in(stream)
    }
}

impl Marker {
    /// See [`Context::mark`].
    pub fn recorded_in(self, stream: RawStream) -> driver::Result<Self> {
        self.context.handle.entered(|| self.event.record(stream))?.map(|()| self)
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// To record again, or to wait for, while the context is alive.
    pub fn event(&self) -> Event {
        self.event
    }

    /// For any thread at any time. After a fault or the context's end, nothing is left to run either.
    pub fn has_passed(&self) -> bool {
        match self.context.keep_alive() {
            Some(_alive) => self.event.has_passed() != Ok(false),
            None => self.context.has_ended(),
        }
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        self.context.spare_events[usize::from(self.is_timed)].lock().push(self.event);
    }
}
