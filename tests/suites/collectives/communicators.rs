//! What warpshim keeps for a communicator is made with it, and shares its fate.

use warpshim_tests::{Program, Run};

use super::{Collectives, case, expect, tally};

fn life(name: &str, ranks: u32) -> Run {
    case("communicators.cpp", name, ranks).collectives("ring")
}

#[test]
fn parent_and_child_both_reduce_after_a_split_that_leaves_a_rank_out() {
    for layout in ["processes", "pairs", "one-thread"] {
        expect(life("split_with_one_rank_left_out", 4).layout(layout), &[("ring", 11)]);
    }
}

#[test]
fn a_communicator_can_be_made_while_a_kernel_waits() {
    let run = case("beside_kernels.cu", "a_communicator_is_made_while_a_kernel_waits", 2);
    run.succeeds();
    for choice in ["ring", "direct"] {
        expect(run.clone().collectives(choice), &[(choice, 2)]);
    }
}

#[test]
fn the_first_one_then_keeps_nccls_collectives() {
    let outcome = case("beside_kernels.cu", "so_is_the_first", 2).collectives("direct").succeeds();
    assert_eq!(tally(&outcome), [("unprepared", 2)].into());
    assert!(outcome.stderr.contains("its GPU was never idle"), "{}", outcome.stderr);
}

#[test]
fn if_the_duplicate_cannot_be_made_nccls_collectives_are_kept_and_direct_needs_none() {
    let run = life("one_sum", 2).env("SOFTGPU_NCCL_SLOTS", "1");
    let outcome = run.succeeds();
    assert_eq!(tally(&outcome), [("unprepared", 2)].into());
    assert_eq!(outcome.stderr.matches("its duplicate cannot be made").count(), 2);
    expect(run.collectives("direct"), &[("direct", 2)]);
}

#[test]
fn a_rank_whose_gpu_is_full_can_still_tell_the_others() {
    expect(life("made_on_a_full_gpu", 2).collectives("direct"), &[("no-peer-access", 2)]);
}

#[test]
fn only_releases_whose_ways_are_known_are_replaced() {
    for (release, outcome) in
        [("22203", "old-nccl"), ("22304", "ring"), ("23007", "ring"), ("23100", "new-nccl")]
    {
        expect(life("one_sum", 2).env("SOFTGPU_NCCL_VERSION", release), &[(outcome, 2)]);
    }
}

#[test]
fn a_communicator_that_has_been_suspended_or_grown_stays_with_nccl() {
    let run =
        life("suspended_and_grown", 2).layout("one-thread").env("SOFTGPU_NCCL_VERSION", "22907");
    expect(run, &[("ring", 2), ("ended", 2), ("grown", 2)]);
}

#[test]
fn a_program_that_has_nccl_linked_in_is_told_so() {
    let run = Run::new(Program::new("collectives/linked_in.cu").build()).arg("launch");
    assert!(run.clone().collectives("auto").succeeds().stderr.contains("linked in statically"));
    assert_eq!(run.shim().succeeds().stderr, "");
}

#[test]
fn ranks_whose_settings_differ_all_get_an_error_that_names_both() {
    let run = life("refused_at_birth", 3).env("TEST_RANK_0", "WARPSHIM_COLLECTIVES=bruck:2");
    let outcome = run.succeeds();
    let mut lines: Vec<_> = outcome.stderr.lines().collect();
    lines.sort_unstable();
    let line = |what| {
        format!(
            "warpshim: error: WARPSHIM_COLLECTIVES is {what}; it must be the same on every rank"
        )
    };
    let differences = [
        "bruck:2 at rank 0 but ring at rank 1",
        "ring at rank 1 but bruck:2 at rank 0",
        "ring at rank 2 but bruck:2 at rank 0",
    ];
    assert_eq!(lines, differences.map(line));
}

#[test]
fn if_one_rank_has_no_room_for_scratch_all_keep_nccls_collectives() {
    let run = case("results.cu", "sizes", 2).collectives("ring");
    let outcome = run.env("TEST_RANK_0", "SOFTGPU_FAIL=cuMemCreate:3").succeeds();
    assert_eq!(tally(&outcome), [("unprepared", 24)].into());
    assert_eq!(outcome.stderr.matches("keeps NCCL's own collectives").count(), 1);
}

#[test]
fn memory_comes_back_however_a_communicator_ends() {
    for choice in ["ring", "direct"] {
        expect(
            life("memory_comes_back", 2).layout("one-thread").collectives(choice),
            &[(choice, 6)],
        );
    }
}

#[test]
fn an_abort_from_another_thread_ends_stuck_collectives() {
    for choice in ["ring", "direct"] {
        expect(
            life("aborted_by_a_watchdog", 2).collectives(choice),
            &[(choice, 6), ("other-collective", 3)],
        );
    }
}

#[test]
fn ending_a_communicator_fails_the_call_that_is_queueing_its_schedules() {
    let outcome = life("ended_while_queueing", 3).succeeds();
    assert!(tally(&outcome)["ring"] >= 4 * 2 * 3);
    assert!(!outcome.stderr.contains("warpshim"), "{}", outcome.stderr);
}

#[test]
fn an_abort_makes_no_context_on_another_ranks_gpu() {
    expect(life("aborted_on_its_own_gpu", 2), &[("ring", 4)]);
}

#[test]
fn revoking_ends_a_stuck_collective() {
    for choice in ["ring", "direct"] {
        expect(life("revoked", 2).collectives(choice), &[(choice, 5)]);
    }
}

#[test]
fn a_dead_rank_shows_as_an_asynchronous_error_and_the_rest_can_shrink() {
    let outcome = life("shrunk_after_a_rank_dies", 3).collectives("multiplying").succeeds();
    assert_eq!(tally(&outcome), [("multiplying", 6)].into());
}

#[test]
fn a_communicator_that_shares_its_connections_is_served() {
    expect(life("sharing_with_children", 2), &[("ring", 4)]);
}
