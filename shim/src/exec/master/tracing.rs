//! Residencies and tasks in the trace. The host sees a task when it is queued, and a residency from
//! its opening to its seal.

use std::time::Duration;

use warpshim_common::timeline::{TraceEvent, TraceName};
use warpshim_common::{SealReason, settings};

use super::Master;
use crate::state::trace::{self, DeviceSpan, Topic};
use crate::state::{Context, StreamId};
use crate::sync::Mutex;

/// One context's open residency.
pub struct ResidencyTrace {
    is_on: bool,
    open: Mutex<Option<OpenSpan>>,
}

struct OpenSpan {
    start: Duration,
    last_task: Duration,
    tasks: u64,
}

impl Default for ResidencyTrace {
    fn default() -> Self {
        Self { is_on: trace::is_on(), open: Mutex::default() }
    }
}

impl Master {
    /// Before the master is launched in that stream.
    pub(super) fn device_span(&self, stream: StreamId) -> Option<DeviceSpan> {
        DeviceSpan::begin(&self.context, stream, || "master".into())
    }
}

impl ResidencyTrace {
    pub fn opened(&self) {
        if self.is_on {
            let start = trace::now();
            *self.open.lock() = Some(OpenSpan { start, last_task: start, tasks: 0 });
        }
    }

    pub fn sealed(&self, context: &Context, reason: SealReason) {
        let open = self.is_on.then(|| self.open.lock().take());
        let Some(Some(OpenSpan { start, last_task, tasks })) = open else { return };
        // The host learns of such an end only at its next call, which may come much later.
        let idle = Duration::from_micros(settings().idle_microseconds.into());
        let end = match reason {
            SealReason::Idle => trace::now().min(last_task + idle),
            _ => trace::now(),
        };
        let row = context.safepoint.context_index().unwrap_or(0) as u32;
        let (name, amount) = (format!("until {}", reason.name()).into(), Some(("tasks", tasks)));
        trace::record(
            Topic::Residencies,
            TraceEvent { end: Some(end), amount, ..TraceEvent::at(row, name, start) },
        );
    }

    #[inline(always)]
    pub fn queued(&self, context: &Context, stream: StreamId, name: impl FnOnce() -> TraceName) {
        if self.is_on {
            self.record_task(context, stream, name());
        }
    }

    #[cold]
    fn record_task(&self, context: &Context, stream: StreamId, name: TraceName) {
        let start = trace::now();
        if let Some(open) = &mut *self.open.lock() {
            (open.last_task, open.tasks) = (start, open.tasks + 1);
        }
        trace::record(Topic::Tasks, TraceEvent::at(trace::row_of(context, stream), name, start));
    }
}
