//! Collectives in one kernel over peer memory.

use std::fs;

use warpshim_tests::{Program, Run, Schedule, root, seeds};

use super::{Collectives, LAYOUTS, case, expect, tally};

fn direct(source: &str, name: &str, ranks: u32) -> Run {
    case(source, name, ranks).collectives("direct")
}

#[test]
fn it_is_right_on_2_to_8_gpus_as_processes_or_threads() {
    for ranks in 2..=8 {
        let run = direct("direct.cu", "small_sizes", ranks).seed(ranks.into());
        expect(run.layout(LAYOUTS[ranks as usize % LAYOUTS.len()]), &[("direct", 11 * ranks)]);
    }
}

#[test]
fn large_calls_take_several_steps_and_cross_the_links_twice() {
    expect(direct("direct.cu", "large_sizes", 8).sms(2).layout("pairs"), &[("direct", 3 * 8)]);
}

#[test]
fn every_type_takes_every_operation_and_averages() {
    expect(
        direct("results.cu", "types_and_operations", 3).layout("one-thread"),
        &[("direct", 3 * 40)],
    );
    expect(direct("results.cu", "zeros_infinities_and_nans", 2), &[("direct", 2 * 12)]);
    expect(direct("direct.cu", "averages", 4).layout("one-thread"), &[("direct", 4 * 20)]);
}

#[test]
fn what_the_averages_are_checked_against_is_nccls_own_result() {
    case("direct.cu", "averages", 4).layout("one-thread").succeeds();
}

#[test]
fn a_slow_rank_is_waited_for_under_every_seed() {
    for (schedule, layout) in Schedule::several(4).zip(LAYOUTS.into_iter().cycle()) {
        let run = direct("direct.cu", "a_slow_rank", 3).layout(layout).schedule(schedule);
        expect(run, &[("direct", 3 * 40)]);
    }
}

#[test]
fn a_killed_rank_ends_every_spin_and_is_reported() {
    let run = direct("direct.cu", "a_killed_rank", 3);
    let runs = seeds(2).map(|seed| run.clone().seed(seed));
    for outcome in runs.chain([run.clone().env("TEST_NEVER_ASKS", "1")]).map(|it| it.succeeds()) {
        assert_eq!(outcome.stderr.matches("a rank has died or aborted in a collective").count(), 2);
    }
}

#[test]
fn peers_that_leave_after_their_calls_are_no_error() {
    expect(direct("direct.cu", "peers_that_have_left", 3), &[("direct", 3)]);
}

#[test]
fn two_ranks_that_pose_as_two_hosts_may_share_a_gpu() {
    let run = direct("direct.cu", "small_sizes", 2).gpus(1);
    expect(run.env("TEST_RANK_0", "NCCL_HOSTID=another"), &[("direct", 22)]);
}

#[test]
fn without_peer_access_or_with_too_many_ranks_nccl_is_kept() {
    let run = |ranks| direct("direct.cu", "peers_that_have_left", ranks).layout("one-thread");
    expect(run(2).softgpu(["--no-peer-access"]), &[("no-peer-access", 2)]);
    for (name, value) in [("NCCL_P2P_DISABLE", "1"), ("NCCL_P2P_LEVEL", "LOC")] {
        expect(run(2).env(name, value), &[("no-peer-access", 2)]);
    }
    expect(run(9), &[("no-peer-access", 9)]);
}

#[test]
fn a_link_that_loses_data_fails_the_self_test() {
    let outcome =
        direct("direct.cu", "small_sizes", 2).sms(1).env("SOFTGPU_LOSSY_LINKS", "1").succeeds();
    assert_eq!(tally(&outcome), [("no-peer-access", 22)].into());
    assert!(outcome.stderr.contains("does not arrive"), "{}", outcome.stderr);
}

#[test]
fn hierarchical_sends_no_message_inside_a_node() {
    let host_functions = |options: &[&str]| {
        let run = case("results.cu", "sizes", 3).layout("one-thread").collectives("hierarchical");
        let outcome = run.softgpu(options.iter().copied()).env("SOFTGPU_TRACE", "calls").succeeds();
        assert_eq!(tally(&outcome), [("hierarchical", 36)].into());
        // The software NCCL makes these for each message, and the program's own thread is the first.
        outcome.stderr.matches("thread 1: cuLaunchHostFunc").count()
    };
    assert_eq!(host_functions(&[]), 0);
    assert!(host_functions(&["--no-peer-access"]) > 0);
}

/// A case of `planted/direct_kernel.cu`, and a change to the kernel that it must catch.
const BUGS: [(&str, &str, &str); 6] = [
    ("blocks_that_start_in_any_order", "take_channel(counts.taken)", "blockIdx.x"),
    ("torn_stores", "low >> 32 == epoch && high >> 32 == epoch", "low >> 32 == epoch"),
    ("a_slow_rank", "half = epoch % 2", "half = 0"),
    ("a_rank_that_gets_nothing", "if (threadIdx.x == 0 || epoch", "if (epoch"),
    ("a_wrapped_epoch", " || epoch % DIRECT_REFRESH_PERIOD < 2", ""),
    ("a_killed_rank", "if (missing & gone) give_up(words, missing);", ""),
];

/// Built beside a copy of the kernel's sources, in which `old` has become `new`.
fn kernel_with(name: &str, old: &str, new: &str) -> Run {
    let directory = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("direct").join(name);
    fs::create_dir_all(&directory).unwrap();
    let headers = ["direct.cuh", "arithmetic.cuh", "collective_layout.cuh"]
        .map(|it| format!("kernels/cuda/{it}"));
    for path in
        headers.iter().map(String::as_str).chain(["tests/programs/planted/direct_kernel.cu"])
    {
        let text = fs::read_to_string(root().join(path)).unwrap();
        assert!(!path.ends_with("direct.cuh") || text.contains(old), "the kernel lacks {old:?}");
        fs::write(directory.join(path.rsplit('/').next().unwrap()), text.replace(old, new))
            .unwrap();
    }
    Run::new(Program::new(directory.join("direct_kernel.cu")).build()).gpus(2)
}

#[test]
fn a_planted_bug_of_each_kind_is_caught() {
    let correct = kernel_with("correct", "", "");
    for (case, old, new) in BUGS {
        seeds(2).for_each(|seed| _ = correct.clone().arg(case).seed(seed).succeeds());
        let buggy = kernel_with(case, old, new).arg(case).env("SOFTGPU_STALL_SECONDS", "2");
        assert!(
            (1..=20).any(|seed| !buggy.clone().seed(seed).outcome().status.success()),
            "{case}"
        );
    }
}
