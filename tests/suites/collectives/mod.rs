//! Plain NCCL programs, whose collectives are replaced.

mod auto;
mod communicators;
mod direct;
mod graphs;
mod groups;
mod neighbours;
mod non_blocking;
mod nvidia;
mod results;

use std::collections::BTreeMap;
use std::path::PathBuf;

use warpshim_tests::{Outcome, Program, Run};

const LAYOUTS: [&str; 4] = ["processes", "one-thread", "pairs", "threads"];

/// One of those in `tests/programs/collectives`.
fn program(source: &str) -> PathBuf {
    Program::new(format!("collectives/{source}")).flags(["-O1", "-lnccl", "-lcuda"]).build()
}

/// A case of such a program, with a GPU and a process for each rank.
fn case(source: &str, name: &str, ranks: u32) -> Run {
    Run::new(program(source)).arg(name).gpus(ranks).env("TEST_RANKS", ranks.to_string())
}

trait Collectives {
    /// Under the shim, with this value of `WARPSHIM_COLLECTIVES`.
    fn collectives(self, choice: &str) -> Self;
    /// One of those in `tests/programs/collectives/ranks.h`.
    fn layout(self, layout: &str) -> Self;
    fn gpus_per_node(self, count: u32) -> Self;
}

impl Collectives for Run {
    fn collectives(self, choice: &str) -> Self {
        self.shim().env("WARPSHIM_COLLECTIVES", choice)
    }

    fn layout(self, layout: &str) -> Self {
        self.env("TEST_LAYOUT", layout)
    }

    fn gpus_per_node(self, count: u32) -> Self {
        self.softgpu(["--gpus-per-node", &count.to_string()])
    }
}

/// The collectives of all processes: by algorithm those replaced, and by reason the rest.
fn tally(outcome: &Outcome) -> BTreeMap<&str, u64> {
    let mut tally = BTreeMap::new();
    for report in &outcome.reports {
        assert_eq!(report.total("algorithms"), report.count("collectives.replaced"));
        assert_eq!(report.total("forward_reasons"), report.count("collectives.forwarded"));
        for (name, count) in report.table("algorithms").chain(report.table("forward_reasons")) {
            *tally.entry(name).or_default() += count;
        }
    }
    tally
}

/// The run succeeds in silence, and its [`tally`] is as given.
#[track_caller]
fn expect(run: Run, counts: &[(&str, u32)]) -> Outcome {
    let outcome = run.succeeds();
    let counts = counts.iter().filter(|(_, count)| *count > 0);
    assert_eq!(tally(&outcome), counts.map(|&(name, count)| (name, count.into())).collect());
    assert_eq!(outcome.stderr, "");
    outcome
}
