//! Non-blocking communicators are set up in the background, and replaced too.

use warpshim_tests::Run;

use super::{Collectives, case, expect};

fn non_blocking(name: &str) -> Run {
    case("non_blocking.cpp", name, 2)
}

#[test]
fn it_and_its_children_are_replaced() {
    non_blocking("with_children").layout("one-thread").succeeds();
    for (choice, layout) in
        [("direct", "processes"), ("direct", "one-thread"), ("ring", "one-thread")]
    {
        expect(non_blocking("with_children").layout(layout).collectives(choice), &[(choice, 6)]);
    }
}

#[test]
fn what_nccl_queues_later_keeps_its_place() {
    non_blocking("beside_forwarded_calls").succeeds();
    for layout in ["processes", "one-thread"] {
        let run = non_blocking("beside_forwarded_calls").layout(layout);
        expect(run.collectives("direct"), &[("direct", 4), ("other-collective", 2)]);
    }
}

#[test]
fn before_nccl_2_27_or_with_few_work_queues_it_stays_with_nccl() {
    for (name, value) in [("SOFTGPU_NCCL_VERSION", "22606"), ("CUDA_DEVICE_MAX_CONNECTIONS", "1")] {
        let run = non_blocking("with_children").env(name, value);
        expect(run.collectives("direct"), &[("non-blocking", 6)]);
    }
}

#[test]
fn so_does_one_that_blocks_at_some_ranks() {
    let run = non_blocking("beside_forwarded_calls").env("TEST_RANK_0", "NCCL_COMM_BLOCKING=1");
    expect(run.collectives("direct"), &[("non-blocking", 4), ("other-collective", 2)]);
}

#[test]
fn an_abort_ends_a_set_up_that_waits_for_a_rank_without_warpshim() {
    let run = non_blocking("aborted_in_its_set_up").collectives("off");
    assert_eq!(run.env("TEST_RANK_0", "WARPSHIM_COLLECTIVES=direct").succeeds().stderr, "");
}

#[test]
fn ranks_whose_settings_differ_hear_so_when_they_poll() {
    let run = non_blocking("refused_in_its_set_up").collectives("ring");
    let outcome = run.env("TEST_RANK_0", "WARPSHIM_COLLECTIVES=direct").succeeds();
    assert_eq!(outcome.stderr.matches("it must be the same on every rank").count(), 2);
}
