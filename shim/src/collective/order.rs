//! Keeps a communicator's calls in order, as NCCL does, whatever their streams and graphs.
//!
//! An event follows the latest call. A graph waits for it before its first call, and records it after its last.
//! In between, its calls are ordered by edges, which cost nothing.

use std::mem;

use once_cell::sync::OnceCell;

use crate::driver::{Event, Graph, Node, RawContext, RawStream, Result};
use crate::state::Marker;
use crate::sync::Mutex;

/// Where a call goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub stream: RawStream,
    /// The id of the capture that the stream is in.
    pub capture: Option<u64>,
}

pub struct CallOrder {
    pub latest: Marker,
    /// Unless so, the program has promised NCCL never to run a graph beside other calls.
    orders_graphs: bool,
    captures: Mutex<Vec<CapturedCalls>>,
    has_been_captured: OnceCell<()>,
    /// The streams of calls that a thread of NCCL's may have yet to queue. It is held while they are tied.
    unfinished: Mutex<Vec<Destination>>,
}

struct CapturedCalls {
    id: u64,
    latest: Event,
    graph: Graph,
    last_nodes: Vec<Node>,
}

impl CallOrder {
    /// `latest` has been recorded.
    pub fn new(latest: Marker, orders_graphs: bool) -> Self {
        let (captures, has_been_captured, unfinished) = Default::default();
        Self { latest, orders_graphs, captures, has_been_captured, unfinished }
    }

    pub fn has_been_captured(&self) -> bool {
        self.has_been_captured.get().is_some()
    }

    /// Whether the event follows every call.
    fn sees_all_calls(&self) -> bool {
        self.orders_graphs || !self.has_been_captured()
    }

    pub fn context(&self) -> RawContext {
        self.latest.context().handle
    }

    /// The default streams are those of the communicator's GPU.
    pub fn destination(&self, stream: RawStream) -> Result<Destination> {
        self.context()
            .entered(|| stream.capture_id())?
            .map(|capture| Destination { stream, capture })
    }

    /// Makes the stream wait for the communicator's earlier calls.
    pub fn follow(&self, Destination { stream, capture }: Destination) -> Result<()> {
        let in_capture =
            |id| self.captures.lock().iter().find(|it| it.id == id).map(|it| it.latest);
        self.context().entered(|| match capture.map(in_capture) {
            None => stream.wait_for(self.latest.event()),
            Some(Some(event)) => stream.wait_for(event),
            Some(None) if self.orders_graphs => stream.wait_at_replay_for(self.latest.event()),
            Some(None) => Ok(()),
        })?
    }

    /// Makes what is in the stream the communicator's latest call.
    pub fn mark(&self, Destination { stream, capture }: Destination) -> Result<()> {
        self.context().entered(|| {
            let Some(id) = capture else { return self.latest.event().record(stream) };
            self.has_been_captured.get_or_init(|| ());
            let latest = self.take_capture(id).map_or_else(Event::untimed, |it| Ok(it.latest))?;
            let (graph, last_nodes) =
                latest.record(stream).and_then(|()| stream.last_captured_nodes())?;
            self.captures.lock().push(CapturedCalls { id, latest, graph, last_nodes });
            Ok(())
        })?
    }

    /// Makes the communicator's next call wait for all that is in the streams.
    pub fn join(&self, all: &[Destination]) -> Result<()> {
        all.iter().try_for_each(|&it| self.follow(it).and_then(|()| self.mark(it)))
    }

    /// For calls that NCCL has yet to queue.
    pub fn finish_later(&self, all: Vec<Destination>) {
        self.unfinished.lock().extend(all);
    }

    /// Once NCCL has said that nothing is in progress, which the program must hear before it goes on.
    pub fn finish(&self) -> Result<()> {
        let mut unfinished = self.unfinished.lock();
        let all = mem::take(&mut *unfinished);
        self.join(&all)?;
        all.iter().rev().skip(1).try_for_each(|&it| self.follow(it))
    }

    pub fn capture_ended(&self, id: u64, has_succeeded: bool) -> Result<()> {
        let Some(calls) = self.take_capture(id) else { return Ok(()) };
        let _ = calls.latest.destroy();
        if !has_succeeded || !self.orders_graphs {
            return Ok(());
        }
        self.context().entered(|| calls.graph.add_record(self.latest.event(), &calls.last_nodes))?
    }

    /// Waits for every call so far.
    pub fn synchronize(&self) -> Result<()> {
        let Some(_alive) = self.latest.context().keep_alive() else { return Ok(()) };
        let context = self.context();
        if self.sees_all_calls() {
            context.entered(|| self.latest.event().synchronize())?
        } else {
            context.synchronize()
        }
    }

    /// Whether every call is known to have ended.
    pub fn is_idle(&self) -> bool {
        self.latest.has_passed() && (self.sees_all_calls() || self.latest.context().has_ended())
    }

    fn take_capture(&self, id: u64) -> Option<CapturedCalls> {
        self.captures.lock().extract_if(.., |it| it.id == id).next()
    }
}
