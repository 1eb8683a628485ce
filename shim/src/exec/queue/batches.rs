//! Sends the front of a backlog as one graph, if it repeats a known sequence.

use std::collections::VecDeque;
use std::sync::Arc;

use warpshim_common::{NativeReason, QueueMode, SealReason, debug, settings};

use super::record::QueuedLaunch;
use super::ring::RingBacklog;
use super::sequences::{Sequences, Step, Streak};
use crate::driver::{self, ExecutableGraph, Function, Graph, KernelCall, Node, RawStream};
use crate::state::trace::{self, DeviceSpan, Topic};
use crate::state::{Context, Ending, StreamId, Thread};
use crate::tuning::queue::{LONGEST_GRAPH, MOST_NODE_WORDS};

const TRACED_NAME: &str = "graph of queued launches";

pub struct Batches {
    /// The launches at the front that could be nodes of one graph, each with its end in the ring and with
    /// the reason that it is no task.
    steps: VecDeque<Step>,
    ends: VecDeque<(u64, NativeReason)>,
    stream: RawStream,
    sequences: Sequences<Chain>,
    /// Room for a launch's list of parameters.
    pub pointers: Vec<usize>,
}

impl Default for Batches {
    fn default() -> Self {
        Self {
            steps: VecDeque::new(),
            ends: VecDeque::new(),
            stream: RawStream::default(),
            sequences: Sequences::new(settings().queue == QueueMode::Always),
            pointers: Vec::new(),
        }
    }
}

impl Batches {
    /// Gives the end of the records that it has sent. The context is current.
    pub fn send(
        &mut self,
        thread: &Thread,
        context: &Arc<Context>,
        backlog: RingBacklog,
    ) -> Option<u64> {
        let is_complete = self.look_ahead(thread, backlog);
        let Self { steps, ends, stream, sequences, pointers } = self;
        let streak = Streak { stream: *stream, steps: steps.make_contiguous(), is_complete };
        let launches = || backlog.records().map_while(|(record, _)| record.launch());

        // A master must not be open while a graph is made, in case the driver waits for it.
        let safepoint = thread.safepoint_of(*stream);
        let enter = || safepoint.enter(thread, SealReason::Launch);
        let (length, graph) = sequences.choose(streak, |length| {
            let _inside = enter();
            let built = Chain::new(context, launches().take(length), pointers);
            thread.counters.queue.graphs.count();
            built.inspect_err(|cause| debug!("launches stay apart: {cause}")).ok()
        })?;

        let _inside = enter();
        safepoint.before_queueing(thread, Some(*stream), Ending::UNKNOWN);
        // Nothing has run, so each launch can still go alone, and meet its own error.
        let chain = graph.as_mut()?;
        let mut call = trace::span(Topic::Native, thread.serial as u32, TRACED_NAME);
        call.measure("launches", length as u64);
        let span =
            DeviceSpan::begin(context, StreamId::of_any_thread(*stream), || TRACED_NAME.into());
        let is_sent = chain.launch(thread, *stream, launches(), pointers).is_ok();
        DeviceSpan::finish(span, is_sent, Ending::UNKNOWN);
        if !is_sent {
            *graph = None;
            return None;
        }
        for (step, &(_, reason)) in streak.steps.iter().zip(&*ends).take(length) {
            thread.count_native(step.function, reason);
            thread.counters.queue.batched.count();
            thread.counters.queue.replayed.count();
        }
        Some(ends[length - 1].0)
    }

    /// Brings the steps up to date, and says whether a record of another kind follows them.
    fn look_ahead(&mut self, thread: &Thread, backlog: RingBacklog) -> bool {
        let sent = self.ends.partition_point(|&(end, _)| end <= backlog.head);
        self.steps.drain(..sent);
        self.ends.drain(..sent);
        // SAFETY: each of the ends that are left is that of a record behind the head.
        let unseen =
            unsafe { backlog.records_from(self.ends.back().map_or(backlog.head, |it| it.0)) };
        // One beyond the longest shows whether a loop begins again there.
        for (record, end) in unseen.take(LONGEST_GRAPH + 1 - self.steps.len()) {
            let is_plain = |it: &QueuedLaunch| {
                !it.header.has_attributes() && record.words() <= MOST_NODE_WORDS
            };
            let Some(launch) = record.launch().filter(is_plain) else { return true };
            let outline = &launch.header.outline;
            let (stream, reason) = (outline.stream.or_default(false), thread.sure_refusal(outline));
            let Some(reason) = reason.filter(|_| self.steps.is_empty() || stream == self.stream)
            else {
                return true;
            };
            self.stream = stream;
            self.steps
                .push_back(Step { function: outline.function, fingerprint: launch.fingerprint() });
            self.ends.push_back((end, reason));
        }
        false
    }

    /// Says whether there were any graphs.
    pub fn forget(&mut self) -> bool {
        self.sequences.clear()
    }
}

/// A graph of launches, each behind the last. Launches of one executable are serialised, so it serves one stream.
struct Chain {
    context: Arc<Context>,
    /// It keeps the nodes' handles valid.
    source: Graph,
    executable: Option<ExecutableGraph>,
    nodes: Vec<ChainNode>,
}

struct ChainNode {
    handle: Node,
    /// A node takes no `CUkernel` in its place.
    function: Function,
    sizes: [u32; 7],
    payload: Vec<u64>,
}

impl Chain {
    fn new<'a>(
        context: &Arc<Context>,
        launches: impl Iterator<Item = QueuedLaunch<'a>>,
        pointers: &mut Vec<usize>,
    ) -> driver::Result<Self> {
        let mut chain = Self {
            context: context.clone(),
            source: Graph::new()?,
            executable: None,
            nodes: Vec::new(),
        };
        for launch in launches {
            let (function, last) = (
                context.process.code.function_behind(launch.header.outline.function)?,
                chain.nodes.last(),
            );
            // SAFETY: the driver has accepted such a launch, which has no attributes.
            let handle = launch.with(pointers, |it| unsafe {
                KernelCall { function, ..it.as_call() }
                    .add_to(chain.source, last.map(|it| it.handle))
            })?;
            let (sizes, payload) = launch.contents();
            chain.nodes.push(ChainNode { handle, function, sizes, payload: payload.into() });
        }
        chain.executable = Some(chain.source.instantiate(0)?);
        Ok(chain)
    }

    /// The launches begin with those of its own kernels.
    fn launch<'a>(
        &mut self,
        thread: &Thread,
        stream: RawStream,
        launches: impl Iterator<Item = QueuedLaunch<'a>>,
        pointers: &mut Vec<usize>,
    ) -> driver::Result<()> {
        let executable = self.executable.expect("a chain is instantiated as it is made");
        for (node, launch) in self.nodes.iter_mut().zip(launches) {
            let (sizes, payload) = launch.contents();
            if (sizes, payload) != (node.sizes, &*node.payload) {
                // SAFETY: as in `new`.
                launch.with(pointers, |it| unsafe {
                    KernelCall { function: node.function, ..it.as_call() }
                        .replace(executable, node.handle)
                })?;
                node.sizes = sizes;
                payload.clone_into(&mut node.payload);
                thread.counters.queue.updated_nodes.count();
            }
        }
        executable.launch(stream)
    }
}

impl Drop for Chain {
    /// A launch that is under way runs to its end.
    fn drop(&mut self) {
        if let Some(_alive) = self.context.keep_alive() {
            let _ = self.executable.map(ExecutableGraph::destroy);
            let _ = self.source.destroy();
        }
    }
}
