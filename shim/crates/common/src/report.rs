//! The counters that a process leaves at exit, and their JSON.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::{ForwardReason, NativeReason, SealReason, UnslicedReason, WholeReason};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    pub launches: Launches,
    #[serde(serialize_with = "every_native_reason")]
    pub native_reasons: BTreeMap<NativeReason, u64>,
    #[serde(serialize_with = "those_met")]
    pub whole_reasons: BTreeMap<WholeReason, u64>,
    pub graphs: GraphCounts,
    #[serde(serialize_with = "those_met")]
    pub unsliced_reasons: BTreeMap<UnslicedReason, u64>,
    pub residencies: u64,
    #[serde(serialize_with = "those_met")]
    pub seal_reasons: BTreeMap<SealReason, u64>,
    pub guests: u64,
    pub copies: Routed,
    pub events: Routed,
    pub synchronizations: Routed,
    pub queue: QueueCounts,
    pub auto: AutoReport,
    pub turns: TurnCounts,
    pub collectives: CollectiveCounts,
    /// Replaced collectives by the name of their algorithm, without zeros.
    pub algorithms: BTreeMap<&'static str, u64>,
    #[serde(serialize_with = "those_met")]
    pub forward_reasons: BTreeMap<ForwardReason, u64>,
    pub memory: MemoryReport,
    /// The kernels that ran natively. They appear in the summary, and not in the JSON.
    #[serde(skip)]
    pub native_kernels: Vec<NativeKernel>,
    /// The functions that ended residencies. They too appear only in the summary.
    #[serde(skip)]
    pub sealing_calls: Vec<SealingCall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SealingCall {
    pub name: &'static str,
    pub reason: SealReason,
    pub seals: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeKernel {
    /// The kernel's name, escaped for a terminal.
    pub name: String,
    pub reason: NativeReason,
    pub launches: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Launches {
    pub resident: u64,
    pub native: u64,
    pub split: u64,
    /// Of all those, the ones that went by way of the queue, and the ones that it sent in a graph.
    pub queued: u64,
    pub batched: u64,
    /// Of the native ones, those that went in slices, and how many slices that made.
    pub sliced: u64,
    pub slices: u64,
}

/// Launches of the program's graphs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct GraphCounts {
    pub segmented: u64,
    pub segments: u64,
    pub queued: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct QueueCounts {
    /// With fills.
    pub copies: u64,
    /// Records, and streams' waits.
    pub events: u64,
    /// Calls that had to wait for earlier ones to reach the driver.
    pub drains: u64,
    pub graphs: u64,
    pub updated_nodes: u64,
}

/// Calls that the master served, and calls that the driver served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Routed {
    pub resident: u64,
    pub native: u64,
}

/// How much faster the master or the queue must be for `auto` to use it.
pub const LEAST_GAIN: f64 = 0.03;

/// What `auto` measured, and what that made of the run's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct AutoReport {
    pub trials: u64,
    /// 1 if the last verdict is an earlier run's.
    pub cached: u64,
    /// Of the last verdict: the widest launch that it gives the master, which may be none.
    pub narrow_threads: u64,
    /// 1 if it queues calls, and 2 if it also makes graphs.
    pub queue: u64,
    /// Its pairs of windows, and the program's time for a call in them.
    pub pairs: u64,
    pub direct_nanoseconds: u64,
    pub offloaded_nanoseconds: u64,
    /// The least that the driver took for a launch.
    pub launch_nanoseconds: u64,
    pub saved_microseconds: u64,
    pub lost_microseconds: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CollectiveCounts {
    pub replaced: u64,
    pub forwarded: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TurnCounts {
    pub taken: u64,
    pub stalled: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct MemoryReport {
    pub peer_bytes: u64,
    pub host_bytes: u64,
    pub swapped_out_bytes: u64,
    /// Calls that the job's memory limit made fail.
    pub refused: u64,
    /// Calls that waited for other processes to free a GPU.
    pub waits: u64,
    pub suspensions: u64,
}

/// Zeros included, so that a script can read any reason without asking whether it is there.
fn every_native_reason<S: Serializer>(
    counts: &BTreeMap<NativeReason, u64>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let count = |reason| counts.get(reason).copied().unwrap_or(0);
    serializer.collect_map(NativeReason::ALL.iter().map(|reason| (reason, count(reason))))
}

fn those_met<S: Serializer>(
    counts: &BTreeMap<impl Serialize, u64>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(counts.iter().filter(|(_, count)| **count > 0))
}

impl Report {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string") + "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_names_every_native_reason_and_the_seal_reasons_met() {
        let report = Report {
            launches: Launches { resident: 90, native: 3, ..Launches::default() },
            native_reasons: [(NativeReason::Wide, 3)].into(),
            seal_reasons: [(SealReason::Copy, 2), (SealReason::Exit, 0)].into(),
            ..Report::default()
        };
        let json: serde_json::Value = serde_json::from_str(&report.to_json()).unwrap();
        assert_eq!(json["launches"]["resident"], 90);
        assert_eq!(json["native_reasons"]["wide"], 3);
        assert_eq!(json["native_reasons"]["no-ptx"], 0);
        assert_eq!(json["seal_reasons"], serde_json::json!({"copy": 2}));
    }

    #[test]
    fn the_guide_has_every_reason() {
        let page = include_str!("../../../../docs/guide/reasons.md");
        let reasons = (NativeReason::ALL.iter().map(|why| (why.name(), why.meaning())))
            .chain(SealReason::ALL.iter().map(|why| (why.name(), why.meaning())))
            .chain(UnslicedReason::ALL.iter().map(|why| (why.name(), why.meaning())))
            .chain(WholeReason::ALL.iter().map(|why| (why.name(), why.meaning())))
            .chain(ForwardReason::ALL.iter().map(|why| (why.name(), why.meaning())));
        for (name, meaning) in reasons {
            let row = format!("| `{name}` | {meaning} |");
            assert!(page.contains(&row), "docs/guide/reasons.md needs: {row}");
        }
    }
}
