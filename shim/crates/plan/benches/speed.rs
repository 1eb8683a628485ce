//! The time and memory of planning for 1,024 ranks, and the time of a call's lookup.

use std::fs;
use std::hint::black_box;
use std::time::Instant;

use warpshim_plan::{Collective, Model, Profile, Proposal, Topology, TrialTime};

const LOOKUPS: usize = 10_000_000;

fn report(measure: &str, figure: f64, unit: &str, target: f64) {
    let verdict = if figure < target { "met" } else { "MISSED" };
    println!("{measure:<44} {figure:>7.2} {unit:<3}  target {target} {unit}: {verdict}");
}

/// The least of three runs, since a busy host only ever adds time.
fn seconds<T>(work: impl Fn() -> T) -> f64 {
    let once = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64()
    };
    (0..3).map(once).fold(f64::INFINITY, f64::min)
}

fn main() {
    for (nodes, per_node) in [(1024, 1), (256, 4), (128, 8), (64, 16), (16, 64)] {
        let time = seconds(|| {
            Proposal::new(&Model::new(&Topology::uniform(nodes, per_node), &Profile::NOMINAL))
        });
        report(&format!("Planning for {nodes} nodes of {per_node}"), time, "s", 2.0);
    }
    let status = fs::read_to_string("/proc/self/status").expect("Linux has it");
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse::<f64>().ok()
    });
    report("Peak memory of the process", peak.expect("it has a peak") / 1024.0, "MiB", 256.0);

    let proposal = Proposal::new(&Model::new(&Topology::uniform(256, 4), &Profile::NOMINAL));
    let table =
        proposal.confirm(&vec![TrialTime { ours: 1.0, nccl: 2.0 }; proposal.trials().len()]);
    // Each size depends on the last answer, so that lookups neither overlap nor repeat.
    let look_up = |state: usize, _| {
        let state = state.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
        let choice =
            table.choose(Collective::SCHEDULED[state >> 63], (state >> 34) >> ((state >> 29) & 31));
        state + choice.map_or(0, |method| method.radix)
    };
    report(
        "One lookup, at a random size",
        seconds(|| (0..LOOKUPS).fold(1, look_up)) * 1e9 / LOOKUPS as f64,
        "ns",
        100.0,
    );
}
