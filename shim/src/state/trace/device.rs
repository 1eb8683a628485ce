//! When work ran on the GPU, from a timed marker on either side of it. Nothing here waits for the GPU
//! before exit: a stream's markers are read at its later calls, once they have passed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use warpshim_common::timeline::{Topic, TraceEvent, TraceName};
use warpshim_common::{CollectiveMode, PeerLevel, Settings, settings};

use super::{now, record, row_of};
use crate::driver::{RawStream, hardware_queues};
use crate::state::{Context, Ending, Executor, Flag, Marker, StreamId};
use crate::sync::{Mutex, poll_until, rank};
use crate::tuning::trace::{GAP, LAST_WAIT, UNREAD_STREAMS};

/// Work that is being queued behind its first marker.
pub struct DeviceSpan {
    stream: StreamId,
    name: TraceName,
    /// The GPU cannot have passed `start` before this.
    queued_at: Duration,
    start: Marker,
    end: SpanEnd,
}

enum SpanEnd {
    Marked(Marker),
    /// The start of the stream's next work will bound it, unless a wait does first.
    Open,
    /// The program saw the stream idle then.
    Before(Duration),
}

#[derive(Default)]
struct DeviceTrace(Mutex<UnreadSpans, rank::DeviceTrace>);

/// It holds nothing that the program has asked for. As an executor it ends with its context.
impl Executor for DeviceTrace {}

#[derive(Default)]
struct UnreadSpans {
    streams: BTreeMap<StreamId, StreamSpans>,
    /// How many of the threads' own streams have come.
    threads_streams: usize,
    /// The marker that was read last, and its time on the host's clock. The driver gives only differences.
    reference: Option<(Marker, Duration)>,
}

#[derive(Default)]
struct StreamSpans {
    unread: VecDeque<DeviceSpan>,
    last_end: Duration,
}

impl StreamSpans {
    /// As far as it can be without a later call.
    fn is_read(&self) -> bool {
        self.unread.len() <= 1 && self.unread.iter().all(|it| matches!(it.end, SpanEnd::Open))
    }
}

impl DeviceSpan {
    /// Just before work is queued in one of the context's streams. `None` if it is not to be timed.
    #[inline]
    pub fn begin(
        context: &Arc<Context>,
        stream: StreamId,
        name: impl FnOnce() -> TraceName,
    ) -> Option<Self> {
        (context.process.has(Flag::Trace) && may_mark(context, stream)).then_some(())?;
        let queued_at = now();
        Some(Self {
            stream,
            name: name(),
            queued_at,
            start: mark(context, stream)?,
            end: SpanEnd::Open,
        })
    }

    /// Just after the call that queues it.
    #[inline]
    pub fn finish(span: Option<Self>, was_accepted: bool, ending: Ending) {
        if let Some(span) = span.filter(|_| was_accepted) {
            span.keep(ending);
        }
    }

    #[cold]
    fn keep(mut self, ending: Ending) {
        let context = self.start.context().clone();
        let Some(trace) = context.executor_or_add(|| Some(DeviceTrace::default())) else { return };
        // Behind work that waits for another stream, a marker could stall the hardware queue of that one.
        let is_safe = match ending {
            Ending::ByItself => true,
            Ending::MayWait { .. } if ending != Ending::UNKNOWN => false,
            _ => trace.0.lock().has_queue_for_each_stream(&context, self.stream),
        };
        // A record can block, so no lock is held.
        let marker = is_safe.then(|| mark(&context, self.stream)).flatten();
        self.end = marker.map_or(SpanEnd::Open, SpanEnd::Marked);
        trace.0.lock().add(&context, self);
    }
}

fn may_mark(context: &Context, stream: StreamId) -> bool {
    let process = context.process;
    // A marker would become a node of the program's graph.
    let is_captured = || process.is_capturing() && stream.handle.is_capturing() != Ok(false);
    // A tool may make launches block, and the stream must be idle after one.
    process.mode.is_tracking() && !process.mode.is_watched() && !is_captured()
}

/// Whether a marker in the stream would now order other streams, as one in the legacy stream does.
pub fn would_order_others(context: &Context, stream: StreamId) -> bool {
    let is_busy = |stream| context.poll_stream(stream) != Some(true);
    let has_threads_streams =
        || context.executor::<DeviceTrace>().is_some_and(|it| it.0.lock().threads_streams > 0);
    // Only a query of the legacy stream covers the threads' own.
    stream.handle == RawStream::LEGACY
        && (context.blocking_streams().into_iter().any(is_busy)
            || has_threads_streams() && is_busy(RawStream::LEGACY))
}

fn mark(context: &Arc<Context>, stream: StreamId) -> Option<Marker> {
    let _alive = context.keep_alive()?;
    context.timed_marker().ok()?.recorded_in(stream.handle).ok()
}

/// A wait or query that began at `since` has found the stream idle, or with `None` the context.
#[cold]
pub fn saw_idle(context: &Context, stream: Option<StreamId>, since: Duration) {
    let Some(trace) = context.executor::<DeviceTrace>() else { return };
    let (mut spans, now) = (trace.0.lock(), now());
    let idle = spans.streams.iter_mut().filter(|(id, _)| stream.is_none_or(|it| it == **id));
    for last in idle.filter_map(|(_, it)| it.unread.back_mut()) {
        if matches!(last.end, SpanEnd::Open) && last.queued_at < since {
            last.end = SpanEnd::Before(now);
        }
    }
}

/// Before the context or the process ends. Work that does not end soon is left out.
pub fn read_last_spans(context: &Context) {
    let Some(trace) = context.executor::<DeviceTrace>() else { return };
    poll_until(LAST_WAIT, || {
        // A signal's handler may have interrupted the lock's holder.
        trace.0.try_lock().is_some_and(|mut spans| {
            spans.read_all(context);
            spans.streams.values().all(StreamSpans::is_read)
        })
    });
}

impl UnreadSpans {
    fn has_queue_for_each_stream(&self, context: &Context, stream: StreamId) -> bool {
        let Settings { peer, swap, collectives, .. } = settings();
        // These make streams of their own, which the context does not count.
        let has_others = *peer != PeerLevel::Off || *swap || *collectives != CollectiveMode::Off;
        let of_threads = self.threads_streams + usize::from(self.is_new_threads(stream));
        !has_others && context.streams_made.load(Relaxed) + of_threads < hardware_queues() as usize
    }

    fn is_new_threads(&self, stream: StreamId) -> bool {
        stream.handle == RawStream::PER_THREAD && !self.streams.contains_key(&stream)
    }

    fn add(&mut self, context: &Context, span: DeviceSpan) {
        let stream = span.stream;
        self.threads_streams += usize::from(self.is_new_threads(stream));
        // Streams and threads that have ended make no later call.
        if self.streams.len() >= UNREAD_STREAMS && !self.streams.contains_key(&stream) {
            self.read_all(context);
            self.streams.retain(|_, it| !it.is_read());
        }
        self.streams.entry(stream).or_default().unread.push_back(span);
        self.read(context, stream);
    }

    fn read_all(&mut self, context: &Context) {
        for stream in Vec::from_iter(self.streams.keys().copied()) {
            self.read(context, stream);
        }
    }

    /// Moves the stream's spans that have ended to the trace.
    fn read(&mut self, context: &Context, stream: StreamId) {
        let Some(StreamSpans { unread, last_end }) = self.streams.get_mut(&stream) else { return };
        let Some(_alive) = context.keep_alive() else { return };
        while let Some(first) = unread.front() {
            let end = match (&first.end, unread.get(1)) {
                (SpanEnd::Marked(end), _)
                | (SpanEnd::Open, Some(DeviceSpan { start: end, .. })) => end,
                (SpanEnd::Before(_), _) => &first.start,
                (SpanEnd::Open, None) => return,
            };
            let length = end.has_passed().then(|| seconds_between(&first.start, end));
            let Some((length, span)) = length.and_then(|it| Some((it, unread.pop_front()?))) else {
                return;
            };
            // After a fault the markers hold no time.
            let Some(length) = length.and_then(|it| Duration::try_from_secs_f64(it).ok()) else {
                continue;
            };
            // The two clocks drift apart, and these bounds tie them together again.
            let estimate = self.reference.as_ref().and_then(|(marker, time)| {
                let seconds = time.as_secs_f64() + seconds_between(marker, &span.start)?;
                Duration::try_from_secs_f64(seconds).ok()
            });
            let latest = now().saturating_sub(length);
            let began = estimate.unwrap_or_default().min(latest).max(span.queued_at);
            self.reference = Some((span.start, began));

            let (end, until) = match span.end {
                SpanEnd::Marked(_) => (began + length, None),
                SpanEnd::Open => (began + length, Some("the stream's next work")),
                SpanEnd::Before(seen) => (seen, Some("the program saw it had ended")),
            };
            let start = began.max(*last_end + GAP);
            *last_end = end.max(start);
            let (row, name, note) =
                (row_of(context, stream), span.name, until.map(|it| ("until", it)));
            record(
                Topic::Device,
                TraceEvent { end: Some(end), note, ..TraceEvent::at(row, name, start) },
            );
        }
    }
}

fn seconds_between(earlier: &Marker, later: &Marker) -> Option<f64> {
    let milliseconds = later.event().milliseconds_since_beside_captures(earlier.event()).ok()?;
    Some(f64::from(milliseconds) / 1e3)
}
