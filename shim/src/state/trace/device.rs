//! When work ran on the GPU, from a timed marker on either side of it. Nothing here waits for the GPU
//! before exit: a stream's markers are read at its later calls, once they have passed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use warpshim_common::timeline::{Topic, TraceEvent, TraceName};

use super::{now, record, row_of};
use crate::driver::{RawStream, hardware_queues};
use crate::state::{Context, Ending, Executor, Flag, Marker, StreamId};
use crate::sync::{Mutex, poll_until, rank};
use crate::tuning::trace::{GAP, LAST_WAIT};

/// Work that is being queued behind its first marker.
pub struct DeviceSpan {
    stream: StreamId,
    name: TraceName,
    /// The GPU cannot have passed `start` before this.
    queued_at: Duration,
    start: Marker,
    /// Without one, the work is only known to have ended by the start of the stream's next.
    end: Option<Marker>,
}

#[derive(Default)]
struct DeviceTrace(Mutex<UnreadSpans, rank::DeviceTrace>);

/// It holds nothing that the program has asked for. As an executor it ends with its context.
impl Executor for DeviceTrace {}

#[derive(Default)]
struct UnreadSpans {
    streams: BTreeMap<StreamId, StreamSpans>,
    /// The marker that was read last, and its time on the host's clock. The driver gives only differences.
    reference: Option<(Marker, Duration)>,
}

#[derive(Default)]
struct StreamSpans {
    unread: VecDeque<DeviceSpan>,
    last_end: Duration,
}

impl DeviceSpan {
    /// Just before work is queued in one of the context's streams. `None` if it is not to be timed.
    #[inline]
    pub fn begin(
        context: &Arc<Context>,
        stream: StreamId,
        name: impl FnOnce() -> TraceName,
    ) -> Option<Self> {
        let process = context.process;
        let is_wanted = process.has(Flag::Trace) && process.mode.is_tracking();
        // A marker would become a node of the program's graph.
        (is_wanted && (!process.is_capturing() || stream.handle.is_capturing() == Ok(false)))
            .then_some(())?;
        let queued_at = now();
        Some(Self { stream, name: name(), queued_at, start: mark(context, stream)?, end: None })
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
        let mut spans = trace.0.lock();
        // Behind work that waits for another stream, a marker could stall the hardware queue of that one.
        let is_safe = match ending {
            Ending::UNKNOWN => spans.has_queue_for_each_stream(&context),
            Ending::MayWait { .. } => false,
            _ => true,
        };
        self.end = is_safe.then(|| mark(&context, self.stream)).flatten();
        let stream = self.stream;
        spans.streams.entry(stream).or_default().unread.push_back(self);
        spans.read(&context, stream);
    }
}

fn mark(context: &Arc<Context>, stream: StreamId) -> Option<Marker> {
    let _alive = context.keep_alive()?;
    context.timed_marker().ok()?.recorded_in(stream.handle).ok()
}

/// Before the context or the process ends. Work that does not end soon is left out.
pub fn read_last_spans(context: &Context) {
    let Some(trace) = context.executor::<DeviceTrace>() else { return };
    poll_until(LAST_WAIT, || {
        // A signal's handler may have interrupted the lock's holder.
        trace.0.try_lock().is_some_and(|mut spans| {
            for stream in Vec::from_iter(spans.streams.keys().copied()) {
                spans.read(context, stream);
            }
            spans.streams.values().flat_map(|it| &it.unread).all(|it| it.end.is_none())
        })
    });
}

impl UnreadSpans {
    fn has_queue_for_each_stream(&self, context: &Context) -> bool {
        let of_threads = self.streams.keys().filter(|it| it.handle == RawStream::PER_THREAD);
        context.streams_made.load(Relaxed) + of_threads.count() < hardware_queues() as usize
    }

    /// Moves the stream's spans that have ended to the trace.
    fn read(&mut self, context: &Context, stream: StreamId) {
        let Some(StreamSpans { unread, last_end }) = self.streams.get_mut(&stream) else { return };
        let Some(_alive) = context.keep_alive() else { return };
        while let Some(first) = unread.front()
            && let Some(end) = first.end.as_ref().or(unread.get(1).map(|next| &next.start))
            && end.has_passed()
        {
            let length = seconds_between(&first.start, end);
            let Some(span) = unread.pop_front() else { return };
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

            let (start, end) = (began.max(*last_end + GAP), began + length);
            *last_end = end.max(start);
            let (row, name) = (row_of(context, stream), span.name);
            let note = span.end.is_none().then_some(("until", "the stream's next work"));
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
