//! Events.

use std::sync::{Arc, OnceLock};

use softgpu_abi::{Handle, Result, Status};

use crate::graph::Action;
use crate::memory::SharedEvent;
use crate::state::{Driver, State};
use crate::work::{Ticket, Work};

pub const DISABLE_TIMING: u32 = 2;
pub const INTERPROCESS: u32 = 4;

#[derive(Clone)]
pub enum Record {
    Never,
    Queued {
        ticket: Ticket,
        nanoseconds: Arc<OnceLock<u64>>,
    },
    /// The nodes that it follows, in a capture.
    Captured {
        capture: u64,
        nodes: Vec<Handle>,
    },
}

pub struct Event {
    pub context: Handle,
    pub flags: u32,
    pub record: Record,
    /// Counts the records of every process that has the event.
    pub shared: Option<SharedEvent>,
}

impl Event {
    /// Makes the work that completes a new record, and has `queue` queue it.
    pub fn record(
        state: &mut State,
        event: Handle,
        queue: impl FnOnce(&mut State, Work) -> Ticket,
    ) -> Ticket {
        let nanoseconds = Arc::new(OnceLock::new());
        let work = match &state.events[event].shared {
            Some(shared) => shared.record(),
            None => Work::Stamp(nanoseconds.clone()),
        };
        let ticket = queue(state, work);
        state.events[event].record = Record::Queued { ticket, nanoseconds };
        ticket
    }

    /// The work that ends once the latest record has completed, and the work it must follow.
    pub fn awaited(&self) -> (Work, Ticket) {
        match (&self.shared, &self.record) {
            (Some(shared), _) => (Work::Await(shared.completion()), Ticket::NONE),
            (None, Record::Queued { ticket, .. }) => (Work::Nothing, *ticket),
            (None, _) => (Work::Nothing, Ticket::NONE),
        }
    }
}

impl State {
    /// An `external` record or wait becomes a node of the stream's capture, rather than an edge.
    pub fn record_event(&mut self, event: Handle, stream: Handle, external: bool) -> Result {
        if self.events.get(event)?.context != self.streams[stream].context {
            return Err(Status::INVALID_HANDLE);
        }
        match (self.is_captured(stream)?, external) {
            (true, true) => self.capture(stream, Action::Record(event)),
            (true, false) => self.events[event].record = self.captured_record(stream),
            (false, true) => return Err(Status::ILLEGAL_STATE),
            (false, false) => {
                Event::record(self, event, |state, work| state.enqueue(stream, work, &[]));
            }
        }
        Ok(())
    }

    pub fn await_event(&mut self, event: Handle, stream: Handle, external: bool) -> Result {
        match (self.events.get(event)?.record.clone(), self.is_captured(stream)?, external) {
            (_, true, true) => self.capture(stream, Action::Await(event)),
            (_, false, true) => return Err(Status::ILLEGAL_STATE),
            (Record::Captured { capture, nodes }, ..) => {
                self.join_capture(stream, capture, nodes)?
            }
            (Record::Never, true, _) => {}
            (Record::Queued { .. }, true, _) => {
                return Err(self.invalidate_capture_of(stream, Status::CAPTURE_ISOLATION));
            }
            (_, false, _) => {
                let (work, after) = self.events[event].awaited();
                self.enqueue(stream, work, &[after]);
            }
        }
        Ok(())
    }
}

impl Driver {
    /// Takes an event for a call that asks after it from the host, and gives its context.
    fn observe(&mut self, event: Handle) -> Result<Handle> {
        let context = self.usable(self.events.get(event)?.context)?;
        if let Record::Captured { capture, .. } = self.events.get(event)?.record {
            return Err(self.invalidate_capture(capture, Status::CAPTURED_EVENT));
        }
        self.unsafe_for_capture().map(|()| context)
    }

    pub fn query_event(&mut self, event: Handle) -> Result {
        let context = self.observe(event)?;
        self.health(context)?;
        match self.events[event].awaited() {
            (Work::Await(condition), _) if !condition.holds() => Err(Status::NOT_READY),
            (_, ticket) if self.queue.is_pending(ticket) => Err(Status::NOT_READY),
            _ => Ok(()),
        }
    }

    pub fn finish_event(&mut self, event: Handle) -> Result {
        let context = self.observe(event)?;
        let ticket = match self.events[event].awaited() {
            (Work::Nothing, ticket) => ticket,
            (work, _) => self.queue.add(context, work, 0, &[], Ticket::NONE),
        };
        self.advance();
        self.wait(context, &[ticket])
    }

    /// When the latest record completed.
    pub fn event_time(&mut self, event: Handle) -> Result<u64> {
        let completed = self.query_event(event);
        match self.events.get(event)? {
            Event { record: Record::Captured { .. }, .. } => completed.and(Err(Status::UNKNOWN)),
            Event { flags, record: Record::Queued { nanoseconds, .. }, .. }
                if flags & DISABLE_TIMING == 0 =>
            {
                completed.and_then(|()| nanoseconds.get().copied().ok_or(Status::NOT_READY))
            }
            _ => Err(Status::INVALID_HANDLE),
        }
    }
}
