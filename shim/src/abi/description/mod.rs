//! What a function's name says about a call of it that has no hook.

mod names;

use warpshim_common::SealReason;

use crate::dispatch::CodeCall;
use crate::dispatch::suspension::Obstacle;
use crate::driver::{Api, Event, RawStream, family_of};
use crate::state::{Ending, Recorder};
use names::{
    ABOUT_LOADED_CODE, ABOUT_ONE_KERNEL, COLLECTIVES, EventArgument, GATES, HARMLESS,
    KernelArguments, OBSTACLES, REASONS, RECORDERS, SETTINGS, STREAMS,
};

/// Whether the function's export goes straight to the real one. Nothing newer than the table does.
pub fn is_harmless(api: Api) -> bool {
    HARMLESS.contains(&family_of(api.name()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// May queue work or wait, so the shim's pending work is flushed first.
    Careful(SealReason),
    /// A careful call of NCCL's.
    Nccl { is_collective: bool },
    /// Begins a capture and is newer than the table, as `cuStreamBeginRecaptureToGraph` is.
    Capture,
    /// Changes what the shim follows, in a way that it cannot read.
    Unreadable,
}

/// The work for which a call takes its job's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// A copy, fill or launch. Its size is not read.
    Unsized { is_blocking: bool },
    /// It only makes its stream wait.
    Wait,
}

/// The contexts that a call concerns. The masters of others stay open while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    AllContexts,
    /// It queues nothing. If its handle is another context's after all, it can at worst wait for that
    /// context's master to reach its age limit.
    CurrentContext,
    StreamsContext,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description {
    pub class: Class,
    pub reach: Reach,
    pub ending: Ending,
    pub workload: Option<Workload>,
    /// It may change which launches the driver accepts, or how it runs them.
    pub changes_launches: bool,
    /// What it makes of the process, as far as suspending it goes.
    pub obstacle: Option<Obstacle>,
    /// It tells others that earlier work is done.
    signals: bool,
    /// `None` for a call that has no stream, or whose signature is not known.
    stream_at: Option<usize>,
    kernel_at: Option<KernelArguments>,
    recorded_at: Option<EventArgument>,
    /// Whether the null stream means the calling thread's.
    is_per_thread: bool,
}

impl Description {
    pub fn of(api: Api) -> Self {
        let (name, family) = (api.name(), family_of(api.name()));
        let row = STREAMS.iter().find(|row| name.starts_with(row.0) && family.ends_with("Async"));
        let is_stream_first = family.starts_with("cuStream") || family == "cuLaunchHostFunc";
        let stream_at = row.map(|row| row.1).or(is_stream_first.then_some(0));
        let workload = if family.starts_with("cuStreamWaitValue") {
            Some(Workload::Wait)
        } else {
            queues_work(family).then_some(Workload::Unsized { is_blocking: stream_at.is_none() })
        };
        let reach = match () {
            // Managed memory belongs to every context.
            () if is_stream_first && family != "cuStreamAttachMemAsync" => Reach::StreamsContext,
            () if starts_with_any(family, ABOUT_LOADED_CODE) => Reach::CurrentContext,
            () => Reach::AllContexts,
        };
        let is_per_thread = api.is_per_thread();
        Self {
            class: class_of(family),
            reach,
            ending: ending_of(family),
            workload,
            changes_launches: starts_with_any(family, SETTINGS),
            obstacle: obstacle_of(family),
            signals: family.ends_with("CtxRecordEvent") || family.starts_with("cuSignal"),
            stream_at,
            kernel_at: ABOUT_ONE_KERNEL.iter().find(|row| row.0 == family).map(|row| row.1),
            recorded_at: RECORDERS.iter().find(|row| row.0 == family).map(|row| row.1),
            is_per_thread,
        }
    }

    /// For a driver function that the table lacks, which may launch anything. `is_hooked` says that
    /// another form of it has a hook.
    pub fn of_newer(name: &str, is_per_thread: bool, is_hooked: bool) -> Self {
        let family = family_of(name);
        // A capture for graphics cannot be followed.
        let is_followed = family.starts_with("cuStreamBegin") && !family.contains("Cig");
        let class = match may_begin_capture(name) {
            true if is_followed => Class::Capture,
            false if !is_hooked && !may_record_event(family) && !may_update_graph(family) => {
                class_of(family)
            }
            _ => Class::Unreadable,
        };
        let workload = queues_work(family).then_some(Workload::Unsized { is_blocking: true });
        let stream_at = (class == Class::Capture).then_some(0);
        Self {
            class,
            reach: Reach::AllContexts,
            ending: Ending::UNKNOWN,
            workload,
            changes_launches: true,
            obstacle: obstacle_of(family),
            signals: true,
            stream_at,
            kernel_at: None,
            recorded_at: None,
            is_per_thread,
        }
    }

    /// Whether it has a place in some stream's order.
    pub fn follows_work(&self) -> bool {
        self.workload.is_some()
            || self.ending != Ending::ByItself
            || self.stream_at.is_some()
            || self.signals
    }

    /// The call's stream, if it is known. `argument` gives the argument at a position.
    pub fn stream(&self, argument: impl FnOnce(usize) -> usize) -> Option<RawStream> {
        self.stream_at.map(|at| RawStream(argument(at)).or_default(self.is_per_thread))
    }

    /// The call, if it is about one kernel. `slot` is its function's.
    pub fn code_call(
        &self,
        slot: usize,
        argument: impl Fn(usize) -> usize,
    ) -> Option<CodeCall<'static>> {
        let (kernel, details, setting) = self.kernel_at?;
        let word = |at: usize| argument(at) as u32;
        Some(CodeCall {
            details: [0, 1].map(|index| details.get(index).copied().map_or(0, word)),
            setting: setting.map(word),
            ..CodeCall::new(Api::at(slot), argument(kernel))
        })
    }

    /// The event that the call has given the driver to record.
    ///
    /// # Safety
    ///
    /// The call has succeeded with these arguments.
    pub unsafe fn recorded_event(
        &self,
        argument: impl FnOnce(usize) -> usize,
    ) -> Option<(Event, Recorder)> {
        match self.recorded_at? {
            EventArgument::AtOnce(at) => Some((Event(argument(at)), Recorder::ThisCall)),
            EventArgument::Handle(at) => Some((Event(argument(at)), Recorder::Graph)),
            EventArgument::InNode(at) => {
                // SAFETY: the driver has accepted the node.
                unsafe { Event::recorded_by(argument(at) as _) }.zip(Some(Recorder::Graph))
            }
        }
    }

    pub fn default_stream(&self) -> RawStream {
        RawStream(0).or_default(self.is_per_thread)
    }
}

fn has_any(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.contains(word))
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

fn is_copy(family: &str) -> bool {
    starts_with_any(family, &["cuMemcpy", "cuMemset"])
}

fn queues_work(family: &str) -> bool {
    let is_listed = STREAMS.iter().any(|row| family.starts_with(row.0));
    is_listed || is_copy(family) || family.starts_with("cuLaunch") && family != "cuLaunchHostFunc"
}

fn class_of(family: &str) -> Class {
    if family.starts_with("nccl") {
        Class::Nccl { is_collective: COLLECTIVES.contains(&family) }
    } else if is_copy(family) {
        Class::Careful(SealReason::Copy)
    } else {
        let row = REASONS.iter().find(|(_, words)| has_any(family, words));
        Class::Careful(row.map_or(SealReason::OtherCall, |&(reason, _)| reason))
    }
}

fn obstacle_of(family: &str) -> Option<Obstacle> {
    OBSTACLES.iter().find(|(_, words)| has_any(family, words)).map(|row| row.0)
}

fn ending_of(family: &str) -> Ending {
    match () {
        // NCCL's own calls of the driver are seen, and a graph's node runs only when it is launched.
        () if family.starts_with("nccl") || family.contains("Node") => Ending::ByItself,
        () if has_any(family, GATES) => Ending::GATED,
        () if family.contains("Launch") => Ending::UNKNOWN,
        () if family.starts_with("cuMemcpy") => Ending::AfterPeersIntoArray,
        () if family.contains("Prefetch") => Ending::AfterPeers,
        () => Ending::ByItself,
    }
}

/// Whether the function has to do with a capture, and is not known to do something else with it.
fn may_begin_capture(name: &str) -> bool {
    name.to_ascii_lowercase().contains("captur")
        && !has_any(name, &["Get", "IsCapturing", "End", "Update", "Exchange"])
}

fn may_update_graph(family: &str) -> bool {
    family.starts_with("cuGraph") && has_any(family, &["Exec", "Enable"]) && !family.contains("Get")
}

fn may_record_event(family: &str) -> bool {
    let is_named_so =
        family.contains("Event") && family.contains("Record") && !family.contains("Get");
    is_named_so || RECORDERS.iter().any(|row| row.0 == family)
}

#[cfg(test)]
mod tests;
