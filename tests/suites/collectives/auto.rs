//! `auto` measures, agrees, and replaces only what is faster.

use std::time::Duration;

use warpshim_tests::{Machine, Run, command};

use super::{Collectives, case, expect, program, tally};

/// On two nodes. The costs are large enough to drown the noise of a loaded host.
fn sweep(ranks: u32, slowdown: &str, cost_of_nccls_own: &str) -> Run {
    let run = case("results.cu", "sweep", ranks).gpus_per_node(ranks / 2).collectives("auto");
    // Most of a run is spent asleep, on the slow links.
    let run = run.time_limit(Duration::from_secs(600));
    run.env("SOFTGPU_NCCL_SLOWDOWN", slowdown)
        .env("SOFTGPU_NCCL_COLLECTIVE_COST", cost_of_nccls_own)
}

#[test]
fn nccl_keeps_its_collectives_where_it_is_faster() {
    expect(sweep(2, "500", "0.001").layout("one-thread"), &[("no-gain", 2 * 34)]);
}

#[test]
fn ranks_that_measure_differently_choose_alike_at_every_size_and_save_one_profile() {
    let scratch = tempfile::tempdir().unwrap();
    let profile = scratch.path().join("my machine.json");
    let run = sweep(4, "20", "50").env("TEST_RANK_0", "SOFTGPU_NCCL_SLOWDOWN=40");
    let outcome = run.env("WARPSHIM_COLLECTIVES_PROFILE", &profile).succeeds();
    assert_eq!(tally(&outcome).values().sum::<u64>(), 4 * 34);
    let ranks: Vec<_> =
        outcome.reports.iter().filter(|it| it.count("collectives.replaced") > 0).collect();
    assert_eq!(ranks.len(), 4);
    // The trials run out of time below the largest size.
    assert!(ranks.iter().all(|it| it.count("forward_reasons.no-gain") > 0));
    assert!(ranks.iter().all(|it| it.0["algorithms"] == ranks[0].0["algorithms"]));

    let plan = Run::without_gpu(command()).args([
        "plan",
        "--nodes",
        "2",
        "--gpus-per-node",
        "2",
        "--profile",
    ]);
    assert!(plan.arg(&profile).succeeds().stdout.to_lowercase().contains("allgather"));
}

#[test]
fn inside_a_node_direct_wins_and_later_runs_take_that_from_the_cache_unless_a_rank_lacks_it() {
    let (machine, scratch) = (Machine::new(&["--gpus", "2"]), tempfile::tempdir().unwrap());
    // With one slot, a duplicate would show as a warning.
    let run =
        machine.run(program("communicators.cpp")).arg("one_sum").env("SOFTGPU_NCCL_SLOTS", "1");
    let run = run.collectives("auto").cache_in(scratch.path()).env("WARPSHIM_LOG", "debug");
    let trials = |run: &Run| {
        let outcome = run.clone().env("SOFTGPU_NCCL_COLLECTIVE_COST", "100000").succeeds();
        assert_eq!(tally(&outcome), [("direct", 2)].into());
        outcome.stderr.matches("by NCCL").count()
    };
    assert!(trials(&run) > 0);
    assert_eq!(trials(&run), 0);
    assert!(trials(&run.env("TEST_RANK_0", "WARPSHIM_CACHE=off")) > 0);
}
