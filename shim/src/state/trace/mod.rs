//! What `WARPSHIM_TRACE` writes: what happened when, by the host's clock.
//!
//! Each topic keeps only its latest entries, so memory is bounded and a flood of tasks pushes out no
//! turn. With no trace asked for, nothing here reads a clock or takes a lock.

mod device;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use warpshim_common::settings;
pub use warpshim_common::timeline::Topic;
use warpshim_common::timeline::{KEPT_ENTRIES, TraceEvent, TraceName, Track};

use super::{Context, Op, StreamId, Thread, part, process};
use crate::driver::RawContext;
use crate::sync::Mutex;
use crate::tuning::trace::STREAMS;
pub use device::{DeviceSpan, read_last_spans, saw_idle, would_order_others};

#[derive(Default)]
struct TopicLog {
    entries: VecDeque<TraceEvent>,
    dropped: u64,
}

#[derive(Default)]
struct Trace {
    topics: [Mutex<TopicLog>; Topic::ALL.len()],
    rows: Mutex<BTreeMap<(RawContext, StreamId), u32>>,
}

#[inline]
pub fn is_on() -> bool {
    settings().trace.is_some()
}

/// The machine's monotonic clock, on which the traces of several processes line up.
pub fn now() -> Duration {
    Duration::from_nanos(warpshim_ledger::now())
}

/// Something that lasts until this is dropped, on any thread.
#[must_use]
pub struct Span(Option<(Topic, TraceEvent)>);

/// Begins a span. `row` is the GPU, lane or rank that it belongs to; see [`Topic`].
pub fn span(topic: Topic, row: u32, name: impl Into<TraceName>) -> Span {
    Span(is_on().then(|| (topic, TraceEvent::at(row, name.into(), now()))))
}

/// The same in every topic that has a row for each stream.
pub fn row_of(context: &Context, stream: StreamId) -> u32 {
    let (mut rows, stream) = (part::<Trace>().rows.lock(), (context.handle, stream));
    let next = rows.len() as u32;
    if rows.len() < STREAMS {
        *rows.entry(stream).or_insert(next)
    } else {
        *rows.get(&stream).unwrap_or(&next)
    }
}

/// `None` for what is no work for the GPU.
pub fn name_of(op: &Op) -> Option<TraceName> {
    Some(match op {
        Op::Launch(launch) => match process().code.look_up(launch.outline.function) {
            Some(found) => TraceName::Kernel(found.kernel.name.clone()),
            None => "kernel".into(),
        },
        Op::Transfer(_) | Op::Rows { .. } => "copy or fill".into(),
        Op::Graph { .. } => "graph".into(),
        Op::Record { .. } | Op::Wait { .. } => return None,
    })
}

/// The thread has been giving the operation to the driver since `start`. Only launches have true reasons.
#[cold]
pub fn native_op(thread: &Thread, op: &Op, start: Duration, reason: &'static str) {
    let Some(name) = name_of(op) else { return };
    let note = matches!(op, Op::Launch(_)).then_some(("reason", reason));
    let event = TraceEvent::at(thread.serial as u32, name, start);
    record(Topic::Native, TraceEvent { end: Some(now()), note, ..event });
}

impl Span {
    /// Attaches a figure, such as `("bytes", 4096)`.
    pub fn measure(&mut self, unit: &'static str, amount: u64) {
        if let Some((_, entry)) = &mut self.0 {
            entry.amount = Some((unit, amount));
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some((topic, entry)) = self.0.take() {
            record(topic, TraceEvent { end: Some(now()), ..entry });
        }
    }
}

pub fn record(topic: Topic, entry: TraceEvent) {
    let mut log = part::<Trace>().topics[topic as usize].lock();
    if log.entries.len() == KEPT_ENTRIES {
        log.entries.pop_front();
        log.dropped += 1;
    }
    log.entries.push_back(entry);
}

/// Takes all that was kept.
pub fn take() -> Vec<Track> {
    let take = |&topic: &Topic| {
        let mut log = part::<Trace>().topics[topic as usize].lock();
        Track { topic, entries: std::mem::take(&mut log.entries).into(), dropped: log.dropped }
    };
    Topic::ALL.iter().map(take).collect()
}
